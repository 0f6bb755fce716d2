#include "transform/product_tiles.hpp"

#include <algorithm>
#include <limits>
#include <numeric>
#include <ranges>

#include "transform/contraction_edits.hpp"
#include "transform/definition.hpp"
#include "transform/loop_change.hpp"
#include "treadle/analysis/types.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/ir/matrix_instruction.hpp"

namespace treadle {
namespace {

/// The terms that neighbouring work items copy while they transpose a tile: a sector of memory, and
/// few enough for different banks.
constexpr std::int64_t transposed_run = 8;
/// Smaller tiles of halves serve long sums, beside which their stores do not count.
constexpr int least_traded_tile = 64 * 128;

struct TileLayout {
  TileAxes stored;  ///< Slowest first.
  TileAxes copied;  ///< The fill's loops, outermost first.
  std::int64_t padding = 0;
};

/// A private scalar, and the id of the last statement that has written it.
struct Total {
  Expr value;
  Symbol writer;
};

/// `1j*value`, but with no NaN in the real part for an infinite value.
Expr imaginary(const Expr& value, DType type) {
  const auto times = [&](double factor) { return complex({0, factor}, type); };
  const double endless = std::numeric_limits<double>::infinity();
  return select(call("isinf", {value}), select(value > 0, times(endless), times(-endless)),
                times(1) * value);
}

class Tiler {
 public:
  Tiler(const Kernel& kernel, const ProductSum& sum, const TileOptions& options)
      : kernel_(kernel),
        typed_(infer_known_types(kernel)),
        sum_(sum),
        contraction_(sum.contraction),
        options_(options),
        loops_(tiled_loops(kernel, contraction_, options)),
        editor_(kernel),
        writer_(kernel, editor_, model_for(kernel, sum)),
        instruction_(options.instruction.empty() ? nullptr
                                                 : &matrix_instruction(options.instruction)),
        type_(total_type(typed_, contraction_)) {}

  Kernel run() {
    check_options();
    cut_loops();
    const Expr total = accumulate();
    rewrite_statements(trades() ? exchanged(total) : total);
    Symbols retired;
    for (const Side* side : {&rows_, &columns_, &terms_, &batch_}) {
      std::ranges::transform(side->cuts, std::back_inserter(retired), &Side::Cut::iname);
    }
    KernelEditor editor(without_loops(editor_.finish(), retired));
    for (const Side* side : {&rows_, &columns_, &terms_, &batch_}) {
      for (const Side::Cut& cut : side->cuts) {
        editor.set_parts(
            cut.iname, joined({{cut.outer}, &cut == &side->cuts.back() ? side->inner : Symbols{}}));
      }
    }
    return editor.finish();
  }

 private:
  void check_options() const {
    if (contraction_.is_ordered && options_.sums_tiles) {
      refuse(kernel_, "an update takes its terms in order, so `sums_tiles` does not suit it");
    }
    if (instruction_ != nullptr && !type_.known()) {
      refuse(kernel_, "a matrix instruction needs the types of the operands",
             "call add_dtypes first");
    }
    if (instruction_ != nullptr && contraction_.products.empty()) {
      refuse(kernel_, kernel_.statement(contraction_.statement),
             "a matrix instruction sums only left*right");
    }
  }

  [[nodiscard]] bool uses_warpgroups() const { return is_for_warpgroups(options_); }

  /// Whether the real and the imaginary part each have a sum of real products.
  [[nodiscard]] bool splits_complex() const {
    return type_.is_complex() && !contraction_.products.empty() && !contraction_.is_ordered;
  }

  [[nodiscard]] DType sum_type() const {
    const bool is_half = type_ == float16 || type_ == bfloat16;
    return splits_complex()                      ? type_.real_part()
           : is_half && !contraction_.is_ordered ? float32
                                                 : type_;
  }

  /// Whether operands that run along the terms lie that way in their tiles.
  [[nodiscard]] bool keeps_order(const Side& side) const {
    return instruction_ != nullptr ||
           (&side == &rows_ && !options_.transpose_left && sum_.left[0].packed.empty() &&
            is_contiguous_along(kernel_, sum_.left[0].value, loops_.terms.back().iname));
  }

  /// The elements that make 16 bytes.
  [[nodiscard]] std::int64_t vector_length() const {
    return type_.known() ? std::max<std::int64_t>(16 / type_.bytes(), 1) : 2;
  }

  void cut_loops() {
    const Tag ilp{TagKind::ilp};
    const auto local = [](int axis) { return Tag{TagKind::local, axis}; };
    int axis = 0;
    const auto group = [&] { return Tag{TagKind::group, axis++}; };
    Symbols others = loops_.other_results;
    if (options_.batch > 0 && !others.empty()) {
      batch_ = writer_.cut({{others.back(), options_.batch}}, group);
      writer_.add_digits(batch_, {{"_item", options_.batch, local(2)}});
      others.pop_back();
    }

    // Neighbouring work items have neighbouring runs, which they read and store as vectors.
    const std::int64_t row_run =
        keeps_order(rows_) ? 1 : std::gcd<std::int64_t>(options_.item_rows, vector_length());
    const std::int64_t column_run = std::gcd<std::int64_t>(
        options_.item_columns, instruction_ != nullptr ? 2 : vector_length());
    const std::int64_t row_items = options_.rows / options_.item_rows;
    columns_ = writer_.cut(loops_.columns, group);
    writer_.add_digits(columns_, {{"_run", options_.item_columns / column_run, ilp},
                                  {"_item", options_.columns / options_.item_columns, local(0)},
                                  {"_lane", column_run, ilp}});
    rows_ = writer_.cut(loops_.rows, group);
    using Digits = std::vector<Digit>;
    writer_.add_digits(rows_, uses_warpgroups()
                                  ? Digits{{"_run", options_.item_rows / 2, ilp},
                                           {"_warp", row_items / 8, local(2)},
                                           {"_half", 2, ilp},
                                           {"_item", 8, local(1)}}
                                  : Digits{{"_run", options_.item_rows / row_run, ilp},
                                           {"_item", row_items, local(1)},
                                           {"_lane", row_run, ilp}});
    terms_ = writer_.cut(loops_.terms, [] { return Tag{}; });
    writer_.add_digits(terms_, {{"_inner", options_.depth, {TagKind::unroll}}});

    for (const Symbol iname : others | std::views::reverse) {
      Loop loop = kernel_.loop(iname);
      loop.tag = group();
      loop.cause = current_step();
      editor_.set(std::move(loop));
    }
    groups_ = others;
    for (const Side* side : {&batch_, &rows_, &columns_}) {
      append(groups_, side->outer());
      append(items_, side->inner);
    }
    // Of two loops the faster is the short one, and only the innermost has its tiles fetched ahead.
    steps_ = loops_.other_terms;
    std::ranges::reverse_copy(terms_.outer(), std::back_inserter(steps_));
    writer_.nest(joined({steps_, terms_.inner, items_}));
  }

  /// What makes a row an odd number of vectors, so that a column spreads over the banks.
  [[nodiscard]] std::int64_t odd_padding(std::int64_t length) const {
    return (ceil_div(length, vector_length()) | 1) * vector_length() - length;
  }

  /// The padding puts the elements that a warp touches at once in different banks.
  [[nodiscard]] std::int64_t padding_for_instruction(DType stored, bool runs_along_terms) const {
    if (stored == complex128) {
      return runs_along_terms ? 4 : 2;
    }
    return stored.bytes() == 8 || (stored.bytes() == 4 && runs_along_terms) ? 4 : 8;
  }

  [[nodiscard]] TileLayout layout_for(const TiledOperand& operand, const Side& side,
                                      DType stored) const {
    const bool runs_along_terms =
        is_contiguous_along(kernel_, operand.value, terms_.cuts.back().iname);
    const bool is_kept = keeps_order(side);
    TileLayout layout{stored_axes(options_, side, terms_, runs_along_terms && is_kept)};
    layout.copied = layout.stored;
    if (instruction_ != nullptr) {
      layout.padding = uses_warpgroups() ? 0 : padding_for_instruction(stored, runs_along_terms);
    } else if (runs_along_terms && is_kept) {
      layout.padding = odd_padding(terms_.length);
    } else if (runs_along_terms && operand.packed.empty()) {
      const std::int64_t common = std::gcd(terms_.cuts.back().length, transposed_run);
      const std::int64_t run = 2 * common < transposed_run ? terms_.cuts.back().length : common;
      layout.copied = {{&terms_, terms_.length / run, run}, {&side, side.length}, {&terms_, run}};
      layout.padding = odd_padding(side.length);
    }
    if (!batch_.inner.empty() && batch_.is_named_by(operand.value)) {
      for (auto* axes : {&layout.stored, &layout.copied}) {
        axes->insert(axes->begin(), {&batch_, batch_.length});
      }
    }
    return layout;
  }

  [[nodiscard]] Expr packed_element(const TiledOperand& operand, const Side& side,
                                    const Exprs& in_tile) const {
    Exprs indices;
    for (const Symbol iname : loops_.others_in(operand.value)) {
      indices.push_back(simplify_index(variable(iname) - whole_range(kernel_, iname).first));
    }
    append(indices, variables_named(joined({side.outer(), terms_.outer()})));
    append(indices, in_tile);
    return subscript(operand.packed, std::move(indices));
  }

  /// Adds the operand's tile and its fill, and gives the element that the update reads.
  Expr stage(const TiledOperand& operand, const Side& side, const std::string& stem) {
    const bool is_packed = !operand.packed.empty();
    const DType stored =
        is_packed ? typed_.variable(operand.packed).dtype : type_of(typed_, operand.value);
    const TileLayout layout = layout_for(operand, side, stored);
    Exprs extents;
    for (const TileAxis& axis : layout.stored) {
      extents.emplace_back(axis.length + (&axis == &layout.stored.back() ? layout.padding : 0));
    }
    const Symbol tile = writer_.declare(stem + "_tile", extents,
                                        {.dtype = stored,
                                         .alignment = 16,
                                         .address_space = AddressSpace::local,
                                         .swizzle_bytes = uses_warpgroups() ? 128 : 0,
                                         .stages = options_.stages});
    std::vector<const Side*> sides{&side, &terms_};
    if (batch_.is_named_by(operand.value)) {
      sides.insert(sides.begin(), &batch_);
    }
    Symbols loops;
    const Places places = writer_.add_copying_loops(tile, layout.copied, sides,
                                                    is_packed ? Expr() : operand.value, loops);
    writer_.nest(joined({steps_, loops}));
    const Exprs indices = writer_.indices_at(layout.stored, places);
    const TilePoint point = writer_.point_at(places);
    const Expr source =
        is_packed ? packed_element(operand, side, indices)
                  : select(all_of(point.exist),
                           simplify_subscripts(substitute(operand.value, point.values)), 0);
    fills_.push_back(writer_.add(tile.str() + "_fill", {.targets = {subscript(tile, indices)},
                                                        .value = source,
                                                        .within = joined({groups_, steps_, loops}),
                                                        .asynchronous = true}));
    const Expr element =
        subscript(tile, writer_.indices_at(layout.stored, own_places({&batch_, &side, &terms_})));
    return operand.converted.known() ? cast(operand.converted, element) : element;
  }

  static Places own_places(std::initializer_list<const Side*> sides) {
    Places places;
    for (const Side* side : sides) {
      places.emplace_back(side, side->place);
    }
    return places;
  }

  [[nodiscard]] TilePoint result_point() const {
    return writer_.point_at(own_places({&batch_, &rows_, &columns_}));
  }

  void assign(Total& total, std::string_view name, Statement statement) {
    statement.targets = {total.value};
    if (!total.writer.empty()) {
      statement.depends_on.push_back(total.writer);
    }
    total.writer = writer_.add(name, std::move(statement));
  }

  /// A private scalar that starts at `start` inside `loops`, or at zero past the edges.
  Total start_sum(std::string_view name, const Symbols& loops, const Expr& start = 0) {
    Total total{variable(writer_.declare(
        name, {},
        {.dtype = sum_type(), .address_space = AddressSpace::private_, .is_accumulator = true}))};
    const std::string id = total.value->name.str() + "_start";
    assign(total, id, {.value = is_literal(start) ? start : 0, .within = loops});
    if (!is_literal(start)) {
      const TilePoint point = result_point();
      assign(total, id,
             {.value = simplify_subscripts(substitute(start, point.values)),
              .within = loops,
              .predicates = point.exist});
    }
    return total;
  }

  /// A factor as the real numbers, of the sum's type, that are multiplied.
  [[nodiscard]] Exprs parts_of(const Expr& factor, const Expr& original) const {
    if (splits_complex() && type_of(typed_, original).is_complex()) {
      return {cast(sum_type(), call("real", {factor})), cast(sum_type(), call("imag", {factor}))};
    }
    return {sum_type() != type_ ? cast(sum_type(), factor) : factor};
  }

  void add_products(std::vector<Total>& sums, const Exprs& lefts, const Exprs& rights,
                    Statement update) {
    update.instruction = options_.instruction;
    for (const auto& [left, right, is_subtracted] : contraction_.products) {
      const Exprs left_parts = parts_of(lefts[left], sum_.left[left].value);
      const Exprs right_parts = parts_of(rights[right], sum_.right[right].value);
      for (std::size_t a = 0; a < left_parts.size(); ++a) {
        for (std::size_t b = 0; b < right_parts.size(); ++b) {
          Total& sum = sums[(a + b) % 2];
          const Expr term = left_parts[a] * right_parts[b];
          update.value = is_subtracted == (a + b == 2) ? sum.value + term : sum.value - term;
          assign(sum, "update", update);
          update.depends_on = joined({fills_, {sum.writer}});
        }
      }
    }
  }

  /// Zeros past the end do not make any other summand zero, so each term is tested.
  void add_step(Total& sum, const Exprs& lefts, const Exprs& rights, Statement update) {
    const std::function<Expr(const Expr&)> from_tiles = [&](const Expr& part) {
      for (const auto& [operands, tiles] :
           {std::pair(&contraction_.left, &lefts), std::pair(&contraction_.right, &rights)}) {
        if (const auto found = std::ranges::find(*operands, part); found != operands->end()) {
          return (*tiles)[static_cast<std::size_t>(found - operands->begin())];
        }
      }
      return part == running_total() ? sum.value : map_operands(part, from_tiles);
    };
    update.value = simplify_subscripts(
        substitute(from_tiles(contraction_.step),
                   writer_.point_at(own_places({&batch_, &rows_, &columns_, &terms_})).values));
    update.predicates = writer_.point_at(own_places({&batch_, &terms_})).exist;
    assign(sum, "update", std::move(update));
  }

  /// Gives the total, which the statements `last_` complete.
  Expr accumulate() {
    const Symbols in_item = joined({groups_, items_});
    std::vector<Total> totals{start_sum("total", in_item, contraction_.start)};
    if (splits_complex()) {
      totals.push_back(start_sum("imaginary_total", in_item));
    }
    Exprs lefts;
    Exprs rights;
    for (const TiledOperand& operand : sum_.left) {
      lefts.push_back(stage(operand, rows_, "left"));
    }
    for (const TiledOperand& operand : sum_.right) {
      rights.push_back(stage(operand, columns_, "right"));
    }
    const Symbols in_step = joined({in_item, steps_});
    std::vector<Total> sums = totals;
    for (std::size_t k = 0; k < sums.size() && options_.sums_tiles; ++k) {
      sums[k] = start_sum("tile_total", in_step);
    }
    const Statement update{.within = joined({in_step, terms_.inner}), .depends_on = fills_};
    if (contraction_.products.empty()) {
      add_step(sums[0], lefts, rights, update);
    } else {
      add_products(sums, lefts, rights, update);
    }
    for (std::size_t k = 0; k < sums.size() && options_.sums_tiles; ++k) {
      assign(totals[k], "add_tile",
             {.value = totals[k].value + sums[k].value,
              .within = in_step,
              .depends_on = {sums[k].writer}});
    }
    return whole_total(options_.sums_tiles ? totals : sums);
  }

  Expr whole_total(const std::vector<Total>& totals) {
    const Total& total = totals[0];
    last_ = {total.writer};
    if (splits_complex()) {
      last_.push_back(totals[1].writer);
      return total.value + imaginary(totals[1].value, type_);
    }
    if (type_ == float32 && instruction_ == nullptr) {
      // A total that is stored as it is must share a vector's registers, whose banks then collide
      // in the multiply-adds. Adding zero frees it, and is worth 8% on Hopper.
      return total.value + real(0, float32);
    }
    return sum_type() != type_ ? cast(type_, total.value) : total.value;
  }

  /// Whether the totals pass through local memory to work items that store them better: two
  /// neighbouring halves are too few, and so are the single elements of unaligned rows.
  [[nodiscard]] bool trades() const {
    if (uses_warpgroups()) {
      return type_.bytes() == 2 && options_.rows * options_.columns >= least_traded_tile;
    }
    return !options_.stores_vectors && options_.batch == 0 &&
           options_.rows % (options_.columns / options_.item_columns) == 0 &&
           options_.columns % (options_.rows / options_.item_rows) == 0;
  }

  /// From here on, the places in the tile are those of the new owners.
  Expr exchanged(const Expr& total) {
    const Symbol tile =
        writer_.declare("result_tile", {rows_.length, columns_.length + vector_length()},
                        {.dtype = type_, .alignment = 16, .address_space = AddressSpace::local});
    const auto element = [&] { return subscript(tile, {rows_.place, columns_.place}); };
    last_ = {writer_.add("trade", {.targets = {element()},
                                   .value = total,
                                   .within = joined({groups_, items_}),
                                   .depends_on = last_})};
    uses_warpgroups() ? deal_rows_to_warps() : deal_columns_to_items();
    items_ = joined({rows_.inner, columns_.inner});
    return element();
  }

  /// A warp has eight neighbours on `l.1` and four on `l.0`, so `l.1` takes neighbouring columns.
  void deal_columns_to_items() {
    const Tag ilp{TagKind::ilp};
    const std::int64_t across = options_.columns / options_.item_columns;
    const std::int64_t down = options_.rows / options_.item_rows;
    writer_.add_digits(rows_, {{"_result_run", rows_.length / across, ilp},
                               {"_result_item", across, {TagKind::local, 0}}});
    writer_.add_digits(columns_, {{"_result_run", columns_.length / down, ilp},
                                  {"_result_item", down, {TagKind::local, 1}}});
  }

  void deal_rows_to_warps() {
    const std::int64_t warps = rows_.length / options_.item_rows / 8;
    const std::int64_t lanes = !options_.stores_vectors ? 1 : columns_.length > 128 ? 8 : 4;
    const Tag ilp{TagKind::ilp};
    writer_.add_digits(rows_, {{"_result_run", rows_.length / warps, ilp},
                               {"_result_warp", warps, {TagKind::local, 2}}});
    const std::int64_t runs = ceil_div(columns_.length, 32 * lanes);
    writer_.add_digits(columns_, {{"_result_run", runs, ilp},
                                  {"_result_four", 8, {TagKind::local, 1}},
                                  {"_result_item", 4, {TagKind::local, 0}},
                                  {"_result_lane", lanes, ilp}});
    // A work item past the edge then skips all its lanes at once.
    const Expr first = simplify_index(
        lanes > 1 ? substitute(columns_.place, columns_.inner.back(), 0) : columns_.place);
    has_result_ = writer_.point_at({{&columns_, first}}).exist;
    has_result_.insert(has_result_.begin(), first < columns_.length);
  }

  void rewrite_statements(const Expr& total) {
    TilePoint point = result_point();
    point.exist.insert(point.exist.begin(), has_result_.begin(), has_result_.end());
    for (Statement& statement :
         finishing(kernel_, editor_, contraction_, sum_.result ? sum_.result(total) : total)) {
      statement = map_expressions(std::move(statement), [&](const Expr& expr) {
        return simplify_subscripts(substitute(expr, point.values));
      });
      statement.within = joined({contraction_.outer, groups_, items_});
      statement.predicates.insert(statement.predicates.begin(), point.exist.begin(),
                                  point.exist.end());
      statement.predicates.insert(statement.predicates.begin(), sum_.predicates.begin(),
                                  sum_.predicates.end());
      append(statement.depends_on, joined({sum_.depends_on, last_}));
      editor_.set(std::move(statement));
    }
  }

  const Kernel& kernel_;
  Kernel typed_;
  const ProductSum& sum_;
  const Contraction& contraction_;
  const TileOptions& options_;
  TiledLoops loops_;
  KernelEditor editor_;
  TileWriter writer_;
  const MatrixInstruction* instruction_;
  DType type_;

  Side rows_;
  Side columns_;
  Side terms_;
  Side batch_;
  Symbols groups_;    ///< The loops that pick a group,
  Symbols items_;     ///< those that pick a result within it,
  Symbols steps_;     ///< and those that pick a tile of terms.
  Exprs has_result_;  ///< What holds of the items that have a result, if not all do.
  Symbols fills_;
  Symbols last_;
};

}  // namespace

Kernel tile_sum(const Kernel& kernel, const ProductSum& sum, const TileOptions& options) {
  return Tiler(kernel, sum, options).run();
}

}  // namespace treadle
