#include "transform/product_tiles.hpp"

#include <algorithm>
#include <numeric>

#include "support/format.hpp"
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

/// A loop that gives one digit of the place within a tile.
struct Digit {
  const char* suffix;
  std::int64_t length;
  Tag tag;
};

/// One of the contraction's loops, cut into tiles.
struct Side {
  Symbol iname;
  Expr first;
  Expr count;
  std::int64_t length = 1;
  Symbol outer;
  Symbols inner;
  Expr place = 0;  ///< Within the tile, in terms of `inner`.

  [[nodiscard]] Expr value(const Expr& at) const {
    return simplify_index(first + length * variable(outer) + at);
  }
  [[nodiscard]] Expr exists(const Expr& at) const {
    return simplify_index(length * variable(outer) + at) < count;
  }
};

/// An axis of a tile: the digit `place / unit % length` of a side.
struct TileAxis {
  const Side* side;
  std::int64_t length;
  std::int64_t unit = 1;
};

struct TileLayout {
  std::vector<TileAxis> stored;  ///< Slowest first.
  std::vector<TileAxis> copied;  ///< The fill's loops, outermost first.
  std::int64_t padding = 0;
};

class Tiler {
 public:
  Tiler(const Kernel& kernel, const ProductSum& sum, const TileOptions& options)
      : kernel_(kernel),
        typed_(infer_known_types(kernel)),
        sum_(sum),
        options_(options),
        owner_(kernel.statement(sum.contraction.statement)),
        editor_(kernel),
        instruction_(options.instruction.empty() ? nullptr
                                                 : &matrix_instruction(options.instruction)),
        type_(type_of(typed_, sum.contraction.sum)) {}

  Kernel run() {
    check_tile(kernel_, options_);
    if (instruction_ != nullptr && !type_.known()) {
      refuse(kernel_, "a matrix instruction needs the types of the operands",
             "call add_dtypes first");
    }
    if (instruction_ != nullptr && !sum_.contraction.is_product) {
      refuse(kernel_, owner_, "a matrix instruction sums only left*right");
    }
    cut_loops();
    const Expr total = accumulate();
    rewrite_statements(uses_warpgroups() && type_.bytes() == 2 ? exchanged(total) : total);
    Kernel result = without_loops(editor_.finish(), retired_);
    KernelEditor editor(result);
    for (const Side* side : {&rows_, &columns_, &terms_, &batch_}) {
      if (!side->iname.empty()) {
        Symbols parts{side->outer};
        append(parts, side->inner);
        editor.set_parts(side->iname, std::move(parts));
      }
    }
    return editor.finish();
  }

 private:
  [[nodiscard]] bool uses_warpgroups() const { return is_for_warpgroups(options_); }

  /// The elements that make 16 bytes.
  [[nodiscard]] std::int64_t vector_length() const {
    return type_.known() ? std::max<std::int64_t>(16 / type_.bytes(), 1) : 2;
  }

  Symbol add_loop(Loop loop, const Expr& scale, const Expr& count) {
    const Expr iname = variable(loop.name);
    editor_.add_domain({{loop.name}, {0 <= iname, simplify_index(scale * iname) < count}});
    editor_.set(std::move(loop));
    return iname->name;
  }

  Side cut(Symbol iname, Tag outer_tag, const std::vector<Digit>& digits) {
    const auto [first, count] = whole_range(kernel_, iname);
    Side side{iname, first, count};
    for (const Digit& digit : digits) {
      side.length *= digit.length;
    }
    side.outer = add_loop(part_of(side, "_outer", outer_tag), side.length, side.count);
    add_digits(side, digits);
    retired_.push_back(iname);
    return side;
  }

  Loop part_of(const Side& side, const char* suffix, Tag tag) {
    return successor(kernel_.loop(side.iname), editor_.fresh_name(side.iname.str() + suffix), tag,
                     parts_++);
  }

  void add_digits(Side& side, const std::vector<Digit>& digits) {
    side.inner.clear();
    side.place = 0;
    for (const Digit& digit : digits) {
      if (digit.length > 1) {
        side.inner.push_back(add_loop(part_of(side, digit.suffix, digit.tag), 1, digit.length));
        side.place = simplify_index(digit.length * side.place + variable(side.inner.back()));
      }
    }
  }

  void cut_loops() {
    const Contraction& contraction = sum_.contraction;
    const Tag ilp{TagKind::ilp};
    const auto local = [](int axis) { return Tag{TagKind::local, axis}; };
    Symbols others = contraction.batch;
    others.insert(others.end(), contraction.rows.begin(), contraction.rows.end() - 1);
    others.insert(others.end(), contraction.columns.begin(), contraction.columns.end() - 1);
    int axis = 0;
    const auto group = [&] { return Tag{TagKind::group, axis++}; };
    if (options_.batch > 0 && !others.empty()) {
      batch_ = cut(others.back(), group(), {{"_item", options_.batch, local(2)}});
      others.pop_back();
    }

    // Neighbouring work items have neighbouring runs, which they read and store as vectors.
    const std::int64_t row_run =
        instruction_ != nullptr ? 1 : std::gcd<std::int64_t>(options_.item_rows, vector_length());
    const std::int64_t column_run = std::gcd<std::int64_t>(
        options_.item_columns, instruction_ != nullptr ? 2 : vector_length());
    const std::int64_t row_items = options_.rows / options_.item_rows;
    columns_ = cut(contraction.columns.back(), group(),
                   {{"_run", options_.item_columns / column_run, ilp},
                    {"_item", options_.columns / options_.item_columns, local(0)},
                    {"_lane", column_run, ilp}});
    using Digits = std::vector<Digit>;
    rows_ = cut(contraction.rows.back(), group(),
                uses_warpgroups() ? Digits{{"_run", options_.item_rows / 2, ilp},
                                           {"_warp", row_items / 8, local(2)},
                                           {"_half", 2, ilp},
                                           {"_item", 8, local(1)}}
                                  : Digits{{"_run", options_.item_rows / row_run, ilp},
                                           {"_item", row_items, local(1)},
                                           {"_lane", row_run, ilp}});
    terms_ = cut(contraction.summed.back(), {}, {{"_inner", options_.depth, {TagKind::unroll}}});

    for (auto iname = others.rbegin(); iname != others.rend(); ++iname) {
      Loop loop = kernel_.loop(*iname);
      loop.tag = group();
      loop.cause = current_step();
      editor_.set(std::move(loop));
    }
    groups_ = others;
    for (const Side* side : {&batch_, &rows_, &columns_}) {
      if (!side->iname.empty()) {
        groups_.push_back(side->outer);
        append(items_, side->inner);
      }
    }
    steps_ = contraction.summed;
    steps_.back() = terms_.outer;
    Symbols order = joined({steps_, terms_.inner, items_});
    std::erase_if(order,
                  [&](Symbol iname) { return editor_.finish().loop(iname).tag.is_hardware(); });
    editor_.add_nesting({order, Nesting::Source::schedule, current_step()});
  }

  static Symbols joined(std::initializer_list<Symbols> lists) {
    Symbols all;
    for (const Symbols& list : lists) {
      append(all, list);
    }
    return all;
  }

  Symbol add_statement(std::string_view name, Statement statement) {
    statement.id = editor_.fresh_id(name);
    statement.derived = true;
    statement.line = owner_.line;
    append(statement.depends_on, joined({owner_.depends_on, sum_.depends_on}));
    append(statement.predicates, sum_.predicates);
    const Symbol id = statement.id;
    editor_.insert_before(owner_.id, std::move(statement));
    return id;
  }

  [[nodiscard]] TileLayout layout_for(const Expr& operand, const Side& side) const {
    const Exprs& own_operands = &side == &rows_ ? sum_.contraction.left : sum_.contraction.right;
    const bool runs_along_terms =
        is_contiguous_along(kernel_, sum_.is_padded ? own_operands[0] : operand, terms_.iname);
    const TileAxis own{&side, side.length};
    const TileAxis terms{&terms_, terms_.length};
    TileLayout layout;
    if (uses_warpgroups() && !runs_along_terms) {
      layout.stored = {
          {&side, side.length / line_length, line_length}, terms, {&side, line_length}};
    } else if (instruction_ != nullptr && runs_along_terms) {
      layout.stored = {own, terms};
    } else {
      layout.stored = {terms, own};
    }
    layout.copied = layout.stored;
    // The padding puts the elements that a warp touches at once in different banks.
    if (instruction_ == nullptr && runs_along_terms) {
      const std::int64_t run = std::gcd(terms_.length, transposed_run);
      layout.copied = {{&terms_, terms_.length / run, run}, own, {&terms_, run}};
      layout.padding = vector_length();
    } else if (instruction_ != nullptr && !uses_warpgroups()) {
      layout.padding =
          instruction_->operand == float64 || (instruction_->operand == float32 && runs_along_terms)
              ? 4
              : 8;
    }
    if (!batch_.inner.empty() && mentions(operand, batch_.iname)) {
      for (auto* axes : {&layout.stored, &layout.copied}) {
        axes->insert(axes->begin(), {&batch_, batch_.length});
      }
    }
    return layout;
  }

  template <class PlaceOf>
  static Expr tile_element(Symbol tile, const TileLayout& layout, PlaceOf place_of) {
    Exprs indices;
    for (const auto& [side, length, unit] : layout.stored) {
      const Expr digit = unit == 1 ? place_of(side) : floor_divide(place_of(side), unit);
      indices.push_back(simplify_index(length * unit == side->length ? digit : digit % length));
    }
    return subscript(tile, std::move(indices));
  }

  /// Adds the operand's tile and its fill, and gives the element that the update reads.
  Expr stage(const Expr& operand, const Side& side, const std::string& stem) {
    // A tile holds halves as they are.
    if (operand.is(Op::cast) &&
        type_of(typed_, operand.operand(0)).in(Scalar::float16, Scalar::bfloat16)) {
      return with_operands(operand, {stage(operand.operand(0), side, stem)});
    }
    const TileLayout layout = layout_for(operand, side);
    const Symbol tile = editor_.fresh_name(stem + "_tile");
    Exprs extents;
    for (const TileAxis& axis : layout.stored) {
      extents.emplace_back(axis.length + (&axis == &layout.stored.back() ? layout.padding : 0));
    }
    editor_.set(Variable{.name = tile,
                         .kind = VariableKind::temporary,
                         .dtype = type_of(typed_, operand),
                         .axes = axes_of(extents),
                         .alignment = 16,
                         .address_space = AddressSpace::local,
                         .swizzle_bytes = uses_warpgroups() ? 128 : 0,
                         .stages = options_.stages});

    std::unordered_map<const Side*, Expr> places{{&side, 0}, {&terms_, 0}, {&batch_, 0}};
    Symbols loops;
    for (const auto& [along, length, unit] : layout.copied) {
      if (length > 1) {
        const Symbol name = editor_.fresh_name(fmt::format("{}_dim_{}", tile, loops.size()));
        loops.push_back(add_loop({.name = name, .cause = current_step()}, 1, length));
        places[along] = simplify_index(places[along] + unit * variable(name));
      }
    }
    editor_.add_nesting({joined({steps_, loops}), Nesting::Source::schedule, current_step()});
    Substitution values;
    Exprs exist;
    for (const Side* each : std::initializer_list<const Side*>{&batch_, &side, &terms_}) {
      if (!each->iname.empty() && (each != &batch_ || mentions(operand, each->iname))) {
        values[each->iname] = each->value(places[each]);
        exist.push_back(each->exists(places[each]));
      }
    }
    const Expr element = simplify_subscripts(editor_.finish(), substitute(operand, values));
    fills_.push_back(add_statement(
        tile.str() + "_fill",
        {.targets = {tile_element(tile, layout, [&](const Side* each) { return places[each]; })},
         .value = sum_.is_padded ? element : select(all_of(exist), element, 0),
         .within = joined({groups_, steps_, loops}),
         .asynchronous = true}));
    return tile_element(tile, layout, [](const Side* each) { return each->place; });
  }

  /// A private scalar that starts at zero inside `loops`, and the id of that statement.
  std::pair<Expr, Symbol> start_sum(std::string_view name, const Symbols& loops) {
    const Symbol sum = editor_.fresh_name(name);
    editor_.set(Variable{.name = sum,
                         .kind = VariableKind::temporary,
                         .dtype = sum_type(),
                         .address_space = AddressSpace::private_,
                         .is_accumulator = true});
    return {variable(sum),
            add_statement(sum.str() + "_start",
                          {.targets = {variable(sum)}, .value = 0, .within = loops})};
  }

  [[nodiscard]] DType sum_type() const {
    return type_ == float16 || type_ == bfloat16 ? float32 : type_;
  }

  /// A statement for each term to add, with only its value and conditions.
  [[nodiscard]] std::vector<Statement> updates(const Exprs& lefts, const Exprs& rights) const {
    const auto widened = [&](const Expr& factor) {
      return sum_type() != type_ || sum_.adds_by_tiles ? cast(sum_type(), factor) : factor;
    };
    std::vector<Statement> all;
    if (sum_.contraction.is_product) {
      for (const auto& [left, right] : sum_.products) {
        all.push_back({.value = widened(lefts[left]) * widened(rights[right]),
                       .instruction = options_.instruction});
      }
      return all;
    }
    const std::function<Expr(const Expr&)> from_tiles = [&](const Expr& part) {
      for (const auto& [operands, tiles] :
           {std::pair(&sum_.left, &lefts), std::pair(&sum_.right, &rights)}) {
        if (const auto found = std::ranges::find(*operands, part); found != operands->end()) {
          return (*tiles)[static_cast<std::size_t>(found - operands->begin())];
        }
      }
      return map_operands(part, from_tiles);
    };
    // Zeros past the end do not make any other summand zero.
    const Expr summand = from_tiles(sum_.contraction.sum.operand(0));
    Statement& update = all.emplace_back();
    update.value = widened(
        simplify_subscripts(substitute(summand, values_of({&batch_, &rows_, &columns_, &terms_}))));
    update.predicates = bounds_of({&batch_, &terms_});
    return all;
  }

  /// The loops as first written, in terms of the present ones.
  static Substitution values_of(std::initializer_list<const Side*> sides) {
    Substitution values;
    for (const Side* side : sides) {
      if (!side->iname.empty()) {
        values[side->iname] = side->value(side->place);
      }
    }
    return values;
  }

  static Exprs bounds_of(std::initializer_list<const Side*> sides) {
    Exprs conditions;
    for (const Side* side : sides) {
      if (!side->iname.empty()) {
        conditions.push_back(side->exists(side->place));
      }
    }
    return conditions;
  }

  /// Gives the total, which the statement `last_` completes.
  Expr accumulate() {
    const auto [total, start] = start_sum("total", joined({groups_, items_}));
    Exprs lefts;
    Exprs rights;
    for (const Expr& operand : sum_.left) {
      lefts.push_back(stage(operand, rows_, "left"));
    }
    for (const Expr& operand : sum_.right) {
      rights.push_back(stage(operand, columns_, "right"));
    }
    const Symbols in_step = joined({groups_, items_, steps_});
    Expr sum = total;
    last_ = start;
    if (sum_.adds_by_tiles) {
      std::tie(sum, last_) = start_sum("tile_total", in_step);
    }
    for (Statement& update : updates(lefts, rights)) {
      update.targets = {sum};
      update.value = sum + update.value;
      update.within = joined({in_step, terms_.inner});
      update.depends_on = joined({fills_, {last_}});
      last_ = add_statement("update", std::move(update));
    }
    if (sum_.adds_by_tiles) {
      last_ = add_statement("add_tile", {.targets = {total},
                                         .value = total + sum,
                                         .within = in_step,
                                         .depends_on = {start, last_}});
    }
    if (type_ == float32 && instruction_ == nullptr) {
      // A total that is stored as it is must share a vector's registers, whose banks then collide
      // in the multiply-adds. Adding zero frees it, and is worth 8% on Hopper.
      return total + real(0, float32);
    }
    return sum_type() != type_ ? cast(type_, total) : total;
  }

  /// Two neighbouring halves are too few to store well, so the work items of a row trade totals.
  /// From here on, the places in the tile are those of the new owners.
  Expr exchanged(const Expr& total) {
    const Symbol tile = editor_.fresh_name("result_tile");
    editor_.set(Variable{.name = tile,
                         .kind = VariableKind::temporary,
                         .dtype = type_,
                         .axes = axes_of({rows_.length, columns_.length + vector_length()}),
                         .alignment = 16,
                         .address_space = AddressSpace::local});
    const auto element = [&] { return subscript(tile, {rows_.place, columns_.place}); };
    last_ = add_statement("trade", {.targets = {element()},
                                    .value = total,
                                    .within = joined({groups_, items_}),
                                    .depends_on = {last_}});
    const std::int64_t lanes = vector_length();
    const Tag ilp{TagKind::ilp};
    add_digits(rows_, {{"_result_run", options_.item_rows, ilp},
                       {"_result_warp", rows_.length / options_.item_rows / 8, {TagKind::local, 2}},
                       {"_result_item", 8, {TagKind::local, 1}}});
    add_digits(columns_, {{"_result_run", options_.item_columns / lanes, ilp},
                          {"_result_item", 4, {TagKind::local, 0}},
                          {"_result_lane", lanes, ilp}});
    items_ = joined({rows_.inner, columns_.inner});
    return element();
  }

  void rewrite_statements(const Expr& total) {
    const Substitution values = values_of({&batch_, &rows_, &columns_});
    const Exprs exist = bounds_of({&batch_, &rows_, &columns_});
    const Expr result = sum_.result ? sum_.result(total) : total;
    for (const Symbol id : sum_.statements) {
      Statement statement = map_expressions(kernel_.statement(id), [&](const Expr& expr) {
        const Expr plain =
            rewrite(expr, [&](const Expr& node) { return node.is(Op::reduce) ? result : node; });
        return simplify_subscripts(substitute(plain, values));
      });
      statement.within = joined({groups_, items_});
      statement.predicates.insert(statement.predicates.begin(), exist.begin(), exist.end());
      statement.predicates.insert(statement.predicates.begin(), sum_.predicates.begin(),
                                  sum_.predicates.end());
      append(statement.depends_on, sum_.depends_on);
      if (id == owner_.id) {
        statement.depends_on.push_back(last_);
      }
      editor_.set(std::move(statement));
    }
  }

  const Kernel& kernel_;
  Kernel typed_;
  const ProductSum& sum_;
  const TileOptions& options_;
  const Statement& owner_;
  KernelEditor editor_;
  const MatrixInstruction* instruction_;
  DType type_;

  Side rows_;
  Side columns_;
  Side terms_;
  Side batch_;
  Symbols groups_;  ///< The loops that pick a group,
  Symbols items_;   ///< those that pick a result within it,
  Symbols steps_;   ///< and those that pick a tile of terms.
  Symbols retired_;
  Symbols fills_;
  Symbol last_;
  int parts_ = 0;
};

}  // namespace

Kernel tile_sum(const Kernel& kernel, const ProductSum& sum, const TileOptions& options) {
  return Tiler(kernel, sum, options).run();
}

}  // namespace treadle
