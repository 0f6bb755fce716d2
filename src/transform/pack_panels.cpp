#include <algorithm>
#include <unordered_map>
#include <utility>

#include "support/format.hpp"
#include "transform/definition.hpp"
#include "transform/editing.hpp"
#include "treadle/analysis/accesses.hpp"
#include "treadle/analysis/contraction.hpp"
#include "treadle/analysis/integers.hpp"
#include "treadle/analysis/iteration.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/transform/panels.hpp"
#include "treadle/transform/rules.hpp"

namespace treadle {
namespace {

constexpr std::int64_t largest_option = 1 << 16;
constexpr std::int64_t rows_ahead = 8;

/// One of the three loops that are tiled.
struct Side {
  Symbol iname;
  Expr first;
  Expr count;
};

/// A row and a column within the register tile, with their loops.
struct Tile {
  Expr row;
  Expr column;
  Symbols loops;
};

class Packer {
 public:
  Packer(const Kernel& kernel, Contraction contraction, const PanelOptions& options)
      : kernel_(kernel),
        contraction_(std::move(contraction)),
        options_(options),
        width_(std::int64_t{options.lanes} * options.vectors),
        editor_(kernel),
        rows_(side(contraction_.rows.back())),
        columns_(side(contraction_.columns.back())),
        terms_(side(contraction_.summed.back())) {}

  Kernel run() && {
    if (contraction_.summed.size() > 1 ||
        (!terms_.count.is(Op::variable) && as_integer(terms_.count) < 0)) {
      refuse(kernel_, "panels need one summed loop whose length is a number or a size",
             "use split_iname and add_prefetch, or auto_schedule");
    }
    for (const Side& tiled : {rows_, columns_, terms_}) {
      retire(tiled.iname);
    }
    add_groups();
    add_passes();
    if (options_.pack_right) {
      pack_right();
    }
    add_row_tiles();
    panel_ = add_loop("panel", options_.panels, TagKind::sequential, [&](const Expr& panel) {
      return Exprs{first_column(panel) < columns_.count};
    });
    enter(panel_);
    total_ = declare("tile", {options_.rows, width_}, AddressSpace::private_, true);
    start_tile();
    for (int vectors = options_.vectors; vectors > 0; --vectors) {
      add_terms(vectors);
    }
    finish_tile();
    editor_.set_nestings(nestings_);
    return editor_.finish();
  }

 private:
  [[nodiscard]] Side side(Symbol iname) const {
    const LoopExtent extent = extent_of(kernel_, iname);
    return {iname, extent.first, simplify_index(extent.last - extent.first + 1)};
  }

  void retire(Symbol iname) {
    Domain domain = editor_.finish().domain_of(iname);
    std::erase(domain.inames, iname);
    std::erase_if(domain.constraints,
                  [&](const Expr& constraint) { return mentions(constraint, iname); });
    editor_.replace_domain(iname, std::move(domain));
  }

  /// A loop from 0 with a domain of its own, or 0 if it would run once. `length` may be unbounded.
  Expr add_loop(std::string_view stem, std::optional<std::int64_t> length, Tag tag,
                const std::function<Exprs(const Expr&)>& bounds = {}) {
    if (length == 1) {
      return 0;
    }
    const Symbol name = editor_.fresh_name(stem);
    Domain domain{{name}, {variable(name) >= 0}};
    if (length) {
      domain.constraints.push_back(variable(name) < *length);
    }
    for (const Expr& bound : bounds ? bounds(variable(name)) : Exprs{}) {
      domain.constraints.push_back(simplify_condition(bound));
    }
    editor_.add_domain(std::move(domain));
    editor_.set(Loop{.name = name, .tag = tag, .cause = current_step()});
    return variable(name);
  }

  Expr add_loop(std::string_view stem, std::optional<std::int64_t> length, TagKind kind,
                const std::function<Exprs(const Expr&)>& bounds = {}) {
    return add_loop(stem, length, Tag{kind}, bounds);
  }

  static Symbols loops_in(const Exprs& values) {
    Symbols names;
    for (const Expr& value : values) {
      add_all(names, free_names(value));
    }
    return names;
  }

  /// Puts the statements that follow inside this loop.
  void enter(const Expr& loop) { add_all(open_, free_names(loop)); }

  Symbol declare(std::string_view stem, const Exprs& extents, AddressSpace space,
                 bool is_accumulator = false) {
    const Symbol name = editor_.fresh_name(stem);
    editor_.set(Variable{.name = name,
                         .kind = VariableKind::temporary,
                         .axes = axes_of(extents),
                         .address_space = space,
                         .is_accumulator = is_accumulator});
    return name;
  }

  /// Adds a statement after those before it.
  void add(Statement statement, const Symbols& own_loops) {
    statement = map_expressions(std::move(statement),
                                [](const Expr& expr) { return simplify_subscripts(expr); });
    statement.id = editor_.fresh_id(
        statement.targets.empty() ? "prefetch" : "set_" + statement.targets[0]->name.str());
    statement.within = open_;
    add_all(statement.within, own_loops);
    statement.depends_on = std::exchange(latest_, {statement.id});
    statement.derived = true;
    statement.line = kernel_.statement(contraction_.statement).line;
    editor_.insert_before(kernel_.statements().front()->id, std::move(statement));
  }

  [[nodiscard]] static std::optional<std::int64_t> blocks(const Expr& count, std::int64_t size) {
    const auto known = as_integer(count);
    return known > 0 ? std::optional(ceil_div(*known, size)) : std::nullopt;
  }

  /// Blocks of columns are the fastest axis, so that neighbouring groups share their left operands.
  void add_groups() {
    int axis = 0;
    const auto add_blocks = [&](const Side& tiled, std::int64_t size) {
      const Expr block = add_loop(
          tiled.iname.str() + "_block", blocks(tiled.count, size), Tag{TagKind::group, axis},
          [&](const Expr& number) { return Exprs{size * number < tiled.count}; });
      axis += static_cast<int>(block.is(Op::variable));
      enter(block);
      return simplify_index(size * block);
    };
    block_column_ = add_blocks(columns_, options_.panels * width_);
    block_row_ = add_blocks(rows_, options_.row_tiles * options_.rows);
    for (const Symbols& group : {contraction_.batch, contraction_.rows, contraction_.columns}) {
      std::ranges::copy_if(group, std::back_inserter(others_), [&](Symbol iname) {
        return iname != rows_.iname && iname != columns_.iname;
      });
    }
    const auto spread = std::min<std::size_t>(others_.size(), static_cast<std::size_t>(3 - axis));
    for (std::size_t k = 0; k < others_.size(); ++k) {
      Loop loop = kernel_.loop(others_[k]);
      loop.tag = k < spread ? Tag{TagKind::group, axis + static_cast<int>(spread - 1 - k)}
                            : Tag{TagKind::sequential};
      editor_.set(std::move(loop));
    }
    add_all(open_, others_);
  }

  /// There is a pass even for an empty sum, which has a result too.
  void add_passes() {
    const std::int64_t depth = options_.depth;
    const auto count = as_integer(terms_.count);
    const std::int64_t short_by = count ? 1 : 0;
    const auto passes =
        count ? std::optional(std::max<std::int64_t>(ceil_div(*count, depth), 1)) : std::nullopt;
    pass_ = add_loop("pass", passes, TagKind::sequential, [&](const Expr& pass) {
      return Exprs{depth * pass <= terms_.count - short_by};
    });
    enter(pass_);
    is_last_pass_ = simplify_condition(depth * (pass_ + 1) > terms_.count - short_by);
  }

  Expr add_term_loop(TagKind kind) {
    return add_loop(terms_.iname.str() + "_term", std::max<std::int64_t>(options_.depth, 2), kind,
                    [&](const Expr& term) {
                      return Exprs{options_.depth * pass_ + term < terms_.count,
                                   term < options_.depth};
                    });
  }

  [[nodiscard]] Expr first_column(const Expr& panel) const {
    return simplify_index(block_column_ + width_ * panel);
  }

  [[nodiscard]] Expr at(const Expr& expr, const Expr& row, const Expr& column,
                        const Expr& term) const {
    return substitute(
        expr, {{rows_.iname, simplify_index(rows_.first + row)},
               {columns_.iname, simplify_index(columns_.first + column)},
               {terms_.iname, simplify_index(terms_.first + options_.depth * pass_ + term)}});
  }

  /// Zero past the last column, so that whole vectors can be summed.
  [[nodiscard]] Expr right_at(const Expr& operand, const Expr& column, const Expr& term) const {
    const Expr value = at(operand, 0, column, term);
    return select(simplify_condition(column < columns_.count), value, 0);
  }

  /// The rows past the last repeat it, so that whole tiles can be summed.
  [[nodiscard]] Expr clamped(const Expr& row) const {
    const bool is_whole = as_integer(rows_.count) && rows_.count->integer % options_.rows == 0;
    return is_whole ? row : minimum(simplify_index(row), simplify_index(rows_.count - 1));
  }

  void pack_right() {
    for (const Expr& operand : contraction_.right) {
      const Symbol panels =
          declare("right_panels", {options_.panels, options_.depth, width_}, AddressSpace::local);
      const Expr term = add_term_loop(TagKind::none);
      const Expr panel = add_loop("panel", options_.panels, TagKind::none, [&](const Expr& number) {
        return Exprs{first_column(number) < columns_.count};
      });
      const bool reads_rows = is_contiguous_along(kernel_, operand, columns_.iname);
      const Expr column = add_loop("column", width_, reads_rows ? TagKind::vector : TagKind::none);
      // Rows of the operand are far apart, which the processor's own prefetching does not follow.
      visit(operand, [&](const Expr& part) {
        if (reads_rows && part.is(Op::subscript) && mentions(part, columns_.iname) &&
            std::ranges::all_of(part->operands,
                                [&](const Expr& index) { return is_static(kernel_, index); })) {
          add({.kind = StatementKind::prefetch,
               .value = at(part, 0, first_column(panel) + column, term + rows_ahead)},
              loops_in({term, panel, column}));
        }
      });
      add({.targets = {subscript(panels, {panel, term, column})},
           .value = right_at(operand, first_column(panel) + column, term)},
          loops_in({term, panel, column}));
      order(reads_rows ? Exprs{term, panel, column} : Exprs{panel, column, term});
      packed_.emplace(operand, panels);
    }
  }

  void order(const Exprs& loops) {
    Symbols inames = open_;
    add_all(inames, loops_in(loops));
    nestings_.push_back({.inames = std::move(inames), .cause = current_step()});
  }

  void add_row_tiles() {
    const std::int64_t together = options_.pack_left > 0
                                      ? std::min(options_.pack_left, options_.row_tiles)
                                      : options_.row_tiles;
    const auto exists = [&](const Expr& tile) {
      return Exprs{block_row_ + options_.rows * tile < rows_.count, tile < options_.row_tiles};
    };
    const Expr strip =
        add_loop("strip", ceil_div(options_.row_tiles, together), TagKind::sequential,
                 [&](const Expr& number) { return exists(together * number); });
    enter(strip);
    for (const Expr& operand : options_.pack_left > 0 ? contraction_.left : Exprs{}) {
      pack_left(operand, together * strip, together);
    }
    tile_in_strip_ = add_loop("row_tile", together, TagKind::sequential, [&](const Expr& number) {
      return exists(together * strip + number);
    });
    enter(tile_in_strip_);
    row_tile_ = simplify_index(together * strip + tile_in_strip_);
  }

  /// The copy keeps the operand's order, so that it is made in whole vectors.
  void pack_left(const Expr& operand, const Expr& first_tile, std::int64_t tiles) {
    const bool by_rows = !is_contiguous_along(kernel_, operand, rows_.iname);
    const std::int64_t height = tiles * options_.rows;
    const Symbol strip = declare(
        "left_strip", by_rows ? Exprs{height, options_.depth} : Exprs{options_.depth, height},
        AddressSpace::local);
    const Expr first = simplify_index(block_row_ + options_.rows * first_tile);
    const Expr term = add_term_loop(TagKind::none);
    const Expr row = add_loop("row", height, by_rows ? TagKind::none : TagKind::vector);
    const Expr value =
        select(simplify_condition(first + row < rows_.count), at(operand, first + row, 0, term), 0);
    const Exprs indices = by_rows ? Exprs{row, term} : Exprs{term, row};
    add({.targets = {subscript(strip, indices)}, .value = value}, loops_in(indices));
    order(indices);
    packed_.emplace(operand, strip);
  }

  Tile add_tile_loops(int vectors) {
    const Expr row = add_loop("row", options_.rows, TagKind::ilp);
    const Expr vector = add_loop("vector", vectors, TagKind::ilp);
    const Expr lane = add_loop("lane", options_.lanes, TagKind::vector);
    order({row, vector, lane});
    return {row, simplify_index(options_.lanes * vector + lane), loops_in({row, vector, lane})};
  }

  [[nodiscard]] Expr total(const Tile& tile) const {
    return subscript(total_, {tile.row, tile.column});
  }
  [[nodiscard]] Expr carried(const Tile& tile) const {
    return subscript(carried_, {row_tile_, panel_, tile.row, tile.column});
  }
  [[nodiscard]] Expr row_of(const Expr& row) const {
    return block_row_ + options_.rows * row_tile_ + row;
  }

  void start_tile() {
    const bool has_passes = pass_.is(Op::variable);
    const Tile tile = add_tile_loops(options_.vectors);
    if (has_passes) {
      carried_ = declare("block", {options_.row_tiles, options_.panels, options_.rows, width_},
                         AddressSpace::local);
    }
    add({.targets = {total(tile)}, .value = 0}, tile.loops);
    if (has_passes) {
      const Tile again = add_tile_loops(options_.vectors);
      add({.targets = {total(again)}, .value = carried(again), .predicates = {pass_ > 0}},
          again.loops);
    }
  }

  /// The loop over the terms, for a panel of which this many vectors hold columns.
  void add_terms(int vectors) {
    const Expr left_over = simplify_index(columns_.count - first_column(panel_));
    Exprs conditions;
    if (vectors > 1) {
      conditions.push_back(simplify_condition(left_over > options_.lanes * (vectors - 1)));
    }
    if (vectors < options_.vectors) {
      conditions.push_back(simplify_condition(left_over <= options_.lanes * vectors));
    }
    if (const auto count = as_integer(columns_.count)) {
      const bool is_last = ceil_div((*count - 1) % width_ + 1, options_.lanes) == vectors;
      if (!is_last && (vectors < options_.vectors || *count < width_)) {
        return;
      }
    }
    const Symbols outer = open_;
    const Expr term = add_term_loop(TagKind::sequential);
    enter(term);
    prefetch_batch(term, conditions);
    std::unordered_map<Expr, Symbol> held;
    for (const Expr& operand : options_.pack_right ? Exprs{} : contraction_.right) {
      const Expr column =
          add_loop("column", std::int64_t{options_.lanes} * vectors, TagKind::vector);
      held[operand] = declare("right_row", {options_.lanes * vectors}, AddressSpace::private_);
      add({.targets = {subscript(held[operand], {column})},
           .value = right_at(operand, first_column(panel_) + column, term),
           .predicates = conditions},
          loops_in({column}));
    }
    const Tile tile = add_tile_loops(vectors);
    const auto fetch = [&](const auto& self, const Expr& part) -> Expr {
      if (std::ranges::find(contraction_.right, part) != contraction_.right.end()) {
        return options_.pack_right ? subscript(packed_.at(part), {panel_, term, tile.column})
                                   : subscript(held.at(part), {tile.column});
      }
      if (const auto strip = packed_.find(part); strip != packed_.end()) {
        const Expr row = options_.rows * tile_in_strip_ + tile.row;
        return subscript(strip->second, is_contiguous_along(kernel_, part, rows_.iname)
                                            ? Exprs{term, row}
                                            : Exprs{row, term});
      }
      return map_operands(part, [&](const Expr& operand) { return self(self, operand); });
    };
    const Expr summand = at(fetch(fetch, contraction_.sum.operand(0)), clamped(row_of(tile.row)),
                            first_column(panel_) + tile.column, term);
    add({.targets = {total(tile)}, .value = total(tile) + summand, .predicates = conditions},
        tile.loops);
    open_ = outer;
  }

  /// Spreads the requests for a later matrix among the terms of this one.
  void prefetch_batch(const Expr& term, const Exprs& conditions) {
    if (options_.prefetch == 0 || others_.empty()) {
      return;
    }
    const Symbol batch = others_.back();
    visit(contraction_.sum, [&](const Expr& part) {
      if (!part.is(Op::subscript) || !mentions(part, batch)) {
        return;
      }
      const Expr ahead = substitute(part, batch, variable(batch) + options_.prefetch);
      const Expr lane = add_loop("ahead", width_, TagKind::vector);
      // The sides are taken for alike: a request outside the array does no harm.
      const Expr across = first_column(panel_) + lane;
      const bool is_left = mentions(part, rows_.iname);
      const bool is_flipped =
          !is_contiguous_along(kernel_, part, is_left ? terms_.iname : columns_.iname);
      const Expr element =
          is_left == is_flipped ? at(ahead, across, across, term) : at(ahead, term, term, across);
      Exprs when = conditions;
      when.push_back(simplify_condition(
          equal(row_tile_, is_left ? 0 : std::min<std::int64_t>(1, options_.row_tiles - 1))));
      add({.kind = StatementKind::prefetch, .value = element, .predicates = when},
          loops_in({lane}));
    });
  }

  /// The kernel's own statements go last, with the tile in place of the sum.
  void finish_tile() {
    if (pass_.is(Op::variable)) {
      const Tile tile = add_tile_loops(options_.vectors);
      add({.targets = {carried(tile)}, .value = total(tile), .predicates = {!is_last_pass_}},
          tile.loops);
    }
    const Tile tile = add_tile_loops(options_.vectors);
    const Expr row = row_of(tile.row);
    const Expr column = first_column(panel_) + tile.column;
    for (const Statement* original : kernel_.statements()) {
      Statement statement = map_expressions(*original, [&](const Expr& expr) {
        const Expr held = rewrite(
            expr, [&](const Expr& part) { return part.is(Op::reduce) ? total(tile) : part; });
        return simplify_subscripts(at(held, row, column, 0));
      });
      statement.within = open_;
      add_all(statement.within, tile.loops);
      Exprs conditions{simplify_condition(row < rows_.count),
                       simplify_condition(column < columns_.count)};
      if (pass_.is(Op::variable)) {
        conditions.insert(conditions.begin(), is_last_pass_);
      }
      statement.predicates.insert(statement.predicates.begin(), conditions.begin(),
                                  conditions.end());
      add_all(statement.depends_on, latest_);
      editor_.set(std::move(statement));
    }
  }

  const Kernel& kernel_;
  Contraction contraction_;
  PanelOptions options_;
  std::int64_t width_;
  KernelEditor editor_;
  Side rows_;
  Side columns_;
  Side terms_;

  Symbols others_;  ///< The statement's loops that are not tiled.
  Symbols open_;    ///< The loops around the next statement, outermost first.
  Symbols latest_;
  std::vector<Nesting> nestings_;
  std::unordered_map<Expr, Symbol> packed_;
  Symbol total_;
  Symbol carried_;
  Expr block_row_;
  Expr block_column_;
  Expr pass_;
  Expr is_last_pass_;
  Expr row_tile_;
  Expr tile_in_strip_;
  Expr panel_;
};

Kernel pack(const Kernel& kernel, const PanelOptions& options) {
  const auto [least, most] = std::minmax<std::int64_t>(
      {options.lanes, options.vectors, options.rows, options.panels, options.row_tiles,
       options.depth, options.pack_left + 1, options.prefetch + 1});
  if (least < 1 || most > largest_option) {
    refuse(kernel,
           fmt::format("the sizes of panels and tiles must lie between 1 and {}", largest_option));
  }
  const Kernel plain = expand_subst(kernel);
  const bool has_tags =
      std::ranges::any_of(plain.loops(), [](const Loop* loop) { return loop->tag != Tag{}; });
  auto contraction = has_tags ? std::nullopt : find_contraction(plain);
  if (!contraction) {
    refuse(kernel, "it is not one contraction with no schedule",
           "write one sum over operands that the kernel does not change, in independent loops with "
           "bounds of their own");
  }
  return Packer(plain, std::move(*contraction), options).run();
}

const Definition<PanelOptions> definition{
    "pack_panels",
    Role::schedule,
    "Schedules a contraction for a CPU, with register tiles and operands packed into panels.",
    pack,
    {{"lanes", &PanelOptions::lanes},
     {"vectors", &PanelOptions::vectors},
     {"rows", &PanelOptions::rows},
     {"panels", &PanelOptions::panels},
     {"row_tiles", &PanelOptions::row_tiles},
     {"depth", &PanelOptions::depth},
     {"pack_right", &PanelOptions::pack_right},
     {"pack_left", &PanelOptions::pack_left},
     {"prefetch", &PanelOptions::prefetch}}};

}  // namespace

Kernel pack_panels(const Kernel& kernel, const PanelOptions& options) {
  return definition(kernel, options);
}

}  // namespace treadle
