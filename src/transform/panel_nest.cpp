#include "transform/panel_nest.hpp"

#include <algorithm>
#include <array>
#include <ranges>
#include <unordered_map>
#include <utility>
#include <vector>

#include "support/format.hpp"
#include "transform/contraction_edits.hpp"
#include "transform/editing.hpp"
#include "transform/nest_writer.hpp"
#include "treadle/analysis/accesses.hpp"
#include "treadle/analysis/iteration.hpp"
#include "treadle/analysis/types.hpp"
#include "treadle/ir/linear.hpp"

namespace treadle {
namespace {

/// Rows of an operand are far apart, which the processor's own prefetching does not follow.
constexpr std::int64_t rows_ahead = 8;

constexpr Tag in_order{TagKind::sequential};
constexpr Tag in_lanes{TagKind::vector};

/// A loop of the contraction that is cut into blocks. One that the kernel lacks runs once.
struct Side {
  Symbol iname{};
  Expr first = 0;
  Expr count = 1;
  std::int64_t size = 1;  ///< Of a block.
  Expr start = 0;         ///< Of the present block.

  [[nodiscard]] Expr holds(const Expr& offset) const {
    return simplify_condition(start + offset < count);
  }
};

/// Offsets within the present blocks.
struct Point {
  Expr outer_row = 0;
  Expr row = 0;
  Expr outer_column = 0;
  Expr column = 0;
  Exprs terms{};
};

/// A row and a column within the register tile, with their loops.
struct Tile {
  Expr row;
  Expr column;
  Exprs loops;
};

class Packer {
 public:
  Packer(const Kernel& kernel, Contraction contraction, const PanelOptions& options, Expr part)
      : kernel_(kernel),
        contraction_(std::move(contraction)),
        options_(options),
        width_(std::int64_t{options.lanes} * options.vectors),
        part_(std::move(part)),
        type_(total_type(infer_known_types(kernel), contraction_)),
        editor_(kernel),
        writer_(editor_, model_for(kernel, contraction_)),
        others_{contraction_.batch, contraction_.rows, contraction_.columns},
        rows_(take(others_[1], options.row_tiles * options.rows)),
        outer_rows_(take(others_[1], options.outer_rows)),
        columns_(take(others_[2], options.panels * width_)),
        outer_columns_(take(others_[2], options.outer_columns)) {}

  Kernel run() && {
    forget_nestings();
    widen_halves();
    add_groups();
    add_passes();
    for (const Expr& operand : options_.pack_right ? contraction_.right : Exprs{}) {
      pack_right(operand);
    }
    add_row_tiles();
    outer_column_ = add_offsets(outer_columns_, in_order);
    panel_ = add_panels(in_order);
    writer_.enter({outer_column_, panel_});
    start_tile();
    for (int vectors = options_.vectors; vectors > 0; --vectors) {
      add_terms(vectors);
    }
    finish_tile();
    return editor_.finish();
  }

 private:
  void forget_nestings() {
    const Symbols own = kernel_.statement(contraction_.statement).within;
    std::vector<Nesting> nestings = kernel_.nestings();
    for (Nesting& nesting : nestings) {
      std::erase_if(nesting.inames, [&](Symbol iname) {
        return contains(contraction_.summed, iname) ||
               (contains(own, iname) && !contains(contraction_.outer, iname));
      });
    }
    editor_.set_nestings(nestings);
  }

  [[nodiscard]] DType sum_type() const {
    return (type_ == float16 || type_ == bfloat16) && !contraction_.is_ordered ? float32 : type_;
  }

  /// Products of halves are exact in float32, so the panels hold that.
  void widen_halves() {
    if (sum_type() == type_ || contraction_.products.empty()) {
      return;
    }
    for (Exprs* operands : {&contraction_.left, &contraction_.right}) {
      for (Expr& operand : *operands) {
        operand = cast(float32, operand);
      }
    }
    Expr& step = contraction_.step = running_total();
    for (const auto& [left, right, is_subtracted] : contraction_.products) {
      step = binary(is_subtracted ? Op::subtract : Op::add, step,
                    contraction_.left[left] * contraction_.right[right]);
    }
  }

  /// Takes the last of `inames` out of the kernel.
  Side take(Symbols& inames, std::int64_t size) {
    if (inames.empty()) {
      return {};
    }
    const Symbol iname = inames.back();
    inames.pop_back();
    Domain domain = editor_.finish().domain_of(iname);
    std::erase(domain.inames, iname);
    std::erase_if(domain.constraints,
                  [&](const Expr& constraint) { return mentions(constraint, iname); });
    editor_.replace_domain(iname, std::move(domain));
    const LoopExtent extent = extent_of(kernel_, iname);
    const Expr count = simplify_index(extent.last - extent.first + 1);
    return {iname, extent.first, count, size};
  }

  /// Blocks of columns are the fastest axis, so that neighbouring groups share their left operands.
  /// Where the three axes are too few, they go to the outer loops, which tend to have more blocks.
  void add_groups() {
    const std::vector<Side*> sides{&columns_, &outer_columns_, &rows_, &outer_rows_};
    const auto blocks = [](const Side* side) {
      return as_integer(side->count) > 0 ? std::optional(ceil_div(side->count->integer, side->size))
                                         : std::nullopt;
    };
    Symbols batch;
    std::ranges::for_each(others_, [&](const Symbols& inames) { append(batch, inames); });
    std::int64_t excess =
        std::ssize(batch) - 3 +
        std::ranges::count_if(sides, [&](const Side* side) { return blocks(side) != 1; });
    int axis = 0;
    Exprs loops;
    for (Side* side : sides) {
      const bool yields = excess > 0 && ((side == &columns_ && !outer_columns_.iname.empty()) ||
                                         (side == &rows_ && !outer_rows_.iname.empty()));
      const Tag tag = yields || axis == 3 ? in_order : Tag{TagKind::group, axis};
      loops.push_back(writer_.add_loop(
          side->iname.str() + "_block", blocks(side), tag,
          [&](const Expr& block) { return Exprs{side->size * block < side->count}; }));
      side->start = simplify_index(side->size * loops.back());
      axis += static_cast<int>(blocks(side) != 1 && tag != in_order);
      excess -= static_cast<int>(blocks(side) != 1 && yields);
    }
    const auto spread = std::min<std::size_t>(batch.size(), static_cast<std::size_t>(3 - axis));
    for (std::size_t k = 0; k < batch.size(); ++k) {
      Loop loop = kernel_.loop(batch[k]);
      loop.tag =
          k < spread ? Tag{TagKind::group, axis + static_cast<int>(spread - 1 - k)} : in_order;
      editor_.set(std::move(loop));
      batch_ = batch[k];
    }
    writer_.enter(variables_named(batch));
    writer_.enter({loops.rbegin(), loops.rend()});
  }

  /// A bound on the last term that is never negative, so that even an empty sum has a pass.
  [[nodiscard]] Expr last_term(const Side& side) const {
    Linear last = linear_of(side.count);
    last.constant = std::max<std::int64_t>(last.constant - (last.terms.empty() ? 1 : 0), 0);
    std::erase_if(last.terms, [](const Linear::Term& term) { return term.coefficient < 0; });
    const auto is_size = [](const Linear::Term& term) {
      return term.atom.is(Op::variable) ||
             (term.atom.is(Op::floor_divide) && term.atom.operand(0).is(Op::variable));
    };
    if (!std::ranges::all_of(last.terms, is_size)) {
      refuse(kernel_, fmt::format("the length of the summed loop '{}' is not linear", side.iname),
             "use split_iname and add_prefetch, or auto_schedule");
    }
    return to_expr(last);
  }

  void add_passes() {
    for (Symbols summed = contraction_.summed; !summed.empty();) {
      const std::array depths{options_.depth, options_.outer_depth, options_.third_depth};
      const bool is_single = terms_.size() >= (contraction_.is_ordered ? 1 : depths.size());
      terms_.insert(terms_.begin(), take(summed, is_single ? 1 : depths.at(terms_.size())));
    }
    Expr passes_before = 0;
    for (Side& side : terms_) {
      const bool is_shared = &side == &terms_.back();
      const std::int64_t stride = side.size * (is_shared ? options_.parts : 1);
      const Expr last = last_term(side);
      const auto passes =
          last.is(Op::integer) ? std::optional(last->integer / stride + 1) : std::nullopt;
      const Expr pass = writer_.add_loop("pass", passes, in_order, [&](const Expr& number) {
        return Exprs{stride * number <= last};
      });
      side.start = simplify_index(stride * pass + (is_shared ? side.size * part_ : 0));
      writer_.enter({pass});
      if (passes != 1) {
        passes_before = passes_before + pass;
        is_last_pass_.push_back(simplify_condition(stride * pass + stride > last));
      }
    }
    is_later_pass_ = simplify_condition(passes_before > 0);
  }

  /// A loop over the part of the present block that exists.
  Expr add_offsets(const Side& side, Tag tag) {
    // A sum may be empty even in a block of one, so that keeps its loop.
    const bool is_certain = side.size == 1 && (as_integer(side.count) > 0 ||
                                               &side == &outer_rows_ || &side == &outer_columns_);
    return is_certain ? 0
                      : writer_.add_loop(side.iname.str() + "_offset", std::nullopt, tag,
                                         [&](const Expr& offset) {
                                           return Exprs{offset < side.size, side.holds(offset)};
                                         });
  }

  Exprs add_term_loops(Tag tag) {
    Exprs loops;
    std::ranges::transform(terms_, std::back_inserter(loops),
                           [&](const Side& side) { return add_offsets(side, tag); });
    return loops;
  }

  Expr add_panels(Tag tag) {
    return writer_.add_loop("panel", options_.panels, tag, [&](const Expr& panel) {
      return Exprs{columns_.holds(width_ * panel)};
    });
  }

  [[nodiscard]] Exprs depths() const {
    Exprs sizes;
    std::ranges::transform(terms_, std::back_inserter(sizes),
                           [](const Side& side) { return Expr(side.size); });
    return sizes;
  }

  [[nodiscard]] Expr at(const Expr& expr, const Point& point) const {
    Substitution values;
    const auto put = [&](const Side& side, const Expr& offset) {
      values.emplace(side.iname, simplify_index(side.first + side.start + offset));
    };
    put(outer_rows_, point.outer_row);
    put(rows_, point.row);
    put(outer_columns_, point.outer_column);
    put(columns_, point.column);
    for (std::size_t k = 0; k < point.terms.size(); ++k) {
      put(terms_[k], point.terms[k]);
    }
    return substitute(expr, values);
  }

  /// Zero past the last column, so that whole vectors can be summed.
  [[nodiscard]] Expr right_at(const Expr& operand, const Point& point) const {
    return select(columns_.holds(point.column), at(operand, point), 0);
  }

  /// The elements in `operand` that depend on `iname` and that are safe to name anywhere.
  [[nodiscard]] Exprs elements_along(const Expr& operand, Symbol iname) const {
    Exprs elements;
    visit(operand, [&](const Expr& part) {
      if (part.is(Op::subscript) && mentions(part, iname) &&
          std::ranges::all_of(part->operands,
                              [&](const Expr& index) { return is_static(kernel_, index); })) {
        elements.push_back(part);
      }
    });
    return elements;
  }

  void pack_right(const Expr& operand) {
    const Symbol panels = writer_.declare(
        "right_panels", joined({{outer_columns_.size, options_.panels}, depths(), {width_}}),
        {.address_space = AddressSpace::local});
    const bool reads_rows = is_contiguous_along(kernel_, operand, columns_.iname);
    const Exprs terms = add_term_loops({});
    const Exprs place{add_offsets(outer_columns_, {}), add_panels({})};
    const Expr column = writer_.add_loop("column", width_, reads_rows ? in_lanes : Tag{});
    const Exprs loops =
        reads_rows ? joined({terms, place, {column}}) : joined({place, {column}, terms});
    const Point point{
        .outer_column = place[0], .column = width_ * place[1] + column, .terms = terms};
    Point later = point;
    later.terms.back() = terms.back() + rows_ahead;
    for (const Expr& element : reads_rows ? elements_along(operand, columns_.iname) : Exprs{}) {
      writer_.add({.kind = StatementKind::prefetch, .value = at(element, later)}, loops);
    }
    writer_.add({.targets = {subscript(panels, joined({place, terms, {column}}))},
                 .value = right_at(operand, point)},
                loops);
    packed_.emplace(operand, panels);
  }

  void add_row_tiles() {
    const std::int64_t together = options_.pack_left > 0
                                      ? std::min(options_.pack_left, options_.row_tiles)
                                      : options_.row_tiles;
    const auto exists = [&](const Expr& tile) {
      return Exprs{rows_.holds(options_.rows * tile), tile < options_.row_tiles};
    };
    outer_row_ = add_offsets(outer_rows_, in_order);
    const Expr strip =
        writer_.add_loop("strip", ceil_div(options_.row_tiles, together), in_order,
                         [&](const Expr& number) { return exists(together * number); });
    writer_.enter({outer_row_, strip});
    for (const Expr& operand : options_.pack_left > 0 ? contraction_.left : Exprs{}) {
      pack_left(operand, options_.rows * together * strip, options_.rows * together);
    }
    tile_in_strip_ = writer_.add_loop("row_tile", together, in_order, [&](const Expr& number) {
      return exists(together * strip + number);
    });
    writer_.enter({tile_in_strip_});
    row_tile_ = simplify_index(together * strip + tile_in_strip_);
  }

  /// The copy of a left operand keeps its order, so that it is made in whole vectors.
  [[nodiscard]] Exprs in_strip(const Expr& operand, const Expr& row, const Exprs& terms) const {
    return is_contiguous_along(kernel_, operand, rows_.iname) ? joined({terms, {row}})
                                                              : joined({{row}, terms});
  }

  void pack_left(const Expr& operand, const Expr& first, std::int64_t height) {
    const Symbol strip = writer_.declare("left_strip", in_strip(operand, height, depths()),
                                         {.address_space = AddressSpace::local});
    const bool reads_columns = is_contiguous_along(kernel_, operand, rows_.iname);
    const Expr row = writer_.add_loop("row", height, reads_columns ? in_lanes : Tag{});
    Point point{.outer_row = outer_row_, .row = first + row, .terms = add_term_loops({})};
    const Exprs loops = in_strip(operand, row, point.terms);
    writer_.add({.targets = {subscript(strip, loops)},
                 .value = select(rows_.holds(point.row), at(operand, point), 0)},
                loops);
    point.terms.back() = point.terms.back() + rows_ahead;
    for (const Expr& element : reads_columns ? elements_along(operand, rows_.iname) : Exprs{}) {
      writer_.add({.kind = StatementKind::prefetch, .value = at(element, point)}, loops);
    }
    packed_.emplace(operand, strip);
  }

  Tile add_tile_loops(int vectors) {
    const Expr row = writer_.add_loop("row", options_.rows, {TagKind::ilp});
    const Expr vector = writer_.add_loop("vector", vectors, {TagKind::ilp});
    const Expr lane = writer_.add_loop("lane", options_.lanes, in_lanes);
    return {row, options_.lanes * vector + lane, {row, vector, lane}};
  }

  [[nodiscard]] Point point_of(const Tile& tile, const Exprs& terms = {}) const {
    return {outer_row_, options_.rows * row_tile_ + tile.row, outer_column_,
            width_ * panel_ + tile.column, terms};
  }
  [[nodiscard]] Expr total(const Tile& tile) const {
    return subscript(total_, {tile.row, tile.column});
  }
  [[nodiscard]] Expr carried(const Tile& tile) const {
    return subscript(carried_,
                     {outer_row_, row_tile_, outer_column_, panel_, tile.row, tile.column});
  }

  void start_tile() {
    total_ = writer_.declare(
        "tile", {options_.rows, width_},
        {.dtype = sum_type(), .address_space = AddressSpace::private_, .is_accumulator = true});
    const Tile tile = add_tile_loops(options_.vectors);
    const Expr& start = contraction_.start;
    writer_.add({.targets = {total(tile)}, .value = is_literal(start) ? start : 0}, tile.loops);
    if (!is_literal(start)) {
      const Tile first = add_tile_loops(options_.vectors);
      const Point point = point_of(first);
      writer_.add({.targets = {total(first)},
                   .value = at(start, point),
                   .predicates = joined({is_last_pass_.empty() ? Exprs{} : Exprs{!is_later_pass_},
                                         {rows_.holds(point.row), columns_.holds(point.column)}})},
                  first.loops);
    }
    if (!is_last_pass_.empty()) {
      carried_ = writer_.declare("block",
                                 {outer_rows_.size, options_.row_tiles, outer_columns_.size,
                                  options_.panels, options_.rows, width_},
                                 {.address_space = AddressSpace::local});
      const Tile again = add_tile_loops(options_.vectors);
      writer_.add(
          {.targets = {total(again)}, .value = carried(again), .predicates = {is_later_pass_}},
          again.loops);
    }
  }

  /// When exactly this many vectors of the panel hold columns; nothing if they never do.
  [[nodiscard]] std::optional<Exprs> conditions_for(int vectors) const {
    const auto count = as_integer(columns_.count);
    if (count && ceil_div((*count - 1) % width_ + 1, options_.lanes) != vectors &&
        (vectors < options_.vectors || *count < width_)) {
      return std::nullopt;
    }
    Exprs conditions;
    if (vectors > 1) {
      conditions.push_back(columns_.holds(width_ * panel_ + options_.lanes * (vectors - 1)));
    }
    if (vectors < options_.vectors) {
      conditions.push_back(simplify_condition(
          columns_.start + width_ * panel_ + options_.lanes * vectors >= columns_.count));
    }
    return conditions;
  }

  void add_terms(int vectors) {
    const auto conditions = conditions_for(vectors);
    if (!conditions) {
      return;
    }
    const Exprs terms = add_term_loops(in_order);
    writer_.enter(terms);
    prefetch_batch(terms, *conditions);
    const Tile tile = add_tile_loops(vectors);
    std::unordered_map<Expr, Expr> fetched;
    for (const Expr& operand : contraction_.right) {
      fetched[operand] =
          options_.pack_right
              ? subscript(packed_.at(operand),
                          joined({{outer_column_, panel_}, terms, {tile.column}}))
              : subscript(hold_row(operand, vectors, terms, *conditions), {tile.column});
    }
    for (const Expr& operand : options_.pack_left > 0 ? contraction_.left : Exprs{}) {
      fetched[operand] = subscript(
          packed_.at(operand), in_strip(operand, options_.rows * tile_in_strip_ + tile.row, terms));
    }
    const auto fetch = [&](const auto& self, const Expr& part) -> Expr {
      const auto found = fetched.find(part);
      return found != fetched.end()
                 ? found->second
                 : map_operands(part, [&](const Expr& operand) { return self(self, operand); });
    };
    const Point point = point_of(tile, terms);
    Expr summand = fetch(fetch, contraction_.step);
    // The rows past the last repeat it, so that whole tiles can be summed.
    if (!as_integer(rows_.count) || rows_.count->integer % options_.rows != 0) {
      summand = substitute(summand, rows_.iname,
                           minimum(simplify_index(rows_.first + rows_.start + point.row),
                                   simplify_index(rows_.first + rows_.count - 1)));
    }
    writer_.add({.targets = {total(tile)},
                 .value = substitute(at(summand, point), running_total()->name, total(tile)),
                 .predicates = *conditions},
                tile.loops);
    writer_.leave(terms);
  }

  /// Reads one row of a panel that is not packed.
  Symbol hold_row(const Expr& operand, int vectors, const Exprs& terms, const Exprs& conditions) {
    const Expr column = writer_.add_loop("column", options_.lanes * vectors, in_lanes);
    const Symbol row = writer_.declare("right_row", {options_.lanes * vectors},
                                       {.address_space = AddressSpace::private_});
    writer_.add({.targets = {subscript(row, {column})},
                 .value = right_at(operand, point_of({0, column}, terms)),
                 .predicates = conditions},
                {column});
    return row;
  }

  /// Spreads the requests for a later matrix among the terms of this one. Its sides are taken for
  /// alike, since a request outside the array does no harm.
  void prefetch_batch(const Exprs& terms, const Exprs& conditions) {
    for (const Expr& element :
         options_.prefetch > 0 ? elements_along(contraction_.step, batch_) : Exprs{}) {
      const Expr lane = writer_.add_loop("ahead", width_, in_lanes);
      const bool is_left = mentions(element, rows_.iname);
      Point point = point_of({0, lane}, terms);
      point.row = point.column;
      if (is_contiguous_along(kernel_, element, terms_.back().iname)) {
        std::swap(is_left ? point.row : point.column, point.terms.back());
      }
      const Expr turn = simplify_condition(
          equal(row_tile_, is_left ? 0 : std::min<std::int64_t>(1, options_.row_tiles - 1)));
      const Expr ahead = substitute(element, batch_, variable(batch_) + options_.prefetch);
      writer_.add({.kind = StatementKind::prefetch,
                   .value = at(ahead, point),
                   .predicates = joined({conditions, {turn}})},
                  {lane});
    }
  }

  /// The kernel's own statements go last, with the tile in place of the sum.
  void finish_tile() {
    if (!is_last_pass_.empty()) {
      const Tile tile = add_tile_loops(options_.vectors);
      writer_.add({.targets = {carried(tile)},
                   .value = total(tile),
                   .predicates = {!all_of(is_last_pass_)}},
                  tile.loops);
    }
    const Tile tile = add_tile_loops(options_.vectors);
    const Point point = point_of(tile);
    const Expr result = sum_type() != type_ ? cast(type_, total(tile)) : total(tile);
    for (const Statement& original : finishing(kernel_, editor_, contraction_, result)) {
      Statement statement =
          map_expressions(original, [&](const Expr& expr) { return at(expr, point); });
      statement.predicates = joined({is_last_pass_,
                                     {rows_.holds(point.row), columns_.holds(point.column)},
                                     statement.predicates});
      writer_.place(statement, tile.loops);
      editor_.set(std::move(statement));
    }
  }

  const Kernel& kernel_;
  Contraction contraction_;
  PanelOptions options_;
  std::int64_t width_;
  Expr part_;
  DType type_;
  KernelEditor editor_;
  NestWriter writer_;
  std::array<Symbols, 3> others_;  ///< The batch, and the rows and columns that join it.
  Side rows_;
  Side outer_rows_;
  Side columns_;
  Side outer_columns_;
  std::vector<Side> terms_;  ///< Fastest last.

  Symbol batch_;  ///< The fastest loop of the batch.
  std::unordered_map<Expr, Symbol> packed_;
  Symbol total_;
  Symbol carried_;
  Expr is_later_pass_;
  Exprs is_last_pass_;  ///< Empty if there is only one.
  Expr outer_row_;
  Expr row_tile_;
  Expr tile_in_strip_;
  Expr outer_column_;
  Expr panel_;
};

}  // namespace

Kernel write_panel_nest(const Kernel& kernel, Contraction contraction, const PanelOptions& options,
                        const Expr& part) {
  return Packer(kernel, std::move(contraction), options, part).run();
}

}  // namespace treadle
