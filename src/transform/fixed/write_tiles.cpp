#include "transform/fixed/write_tiles.hpp"

#include <algorithm>
#include <unordered_map>

#include "support/format.hpp"
#include "transform/definition.hpp"
#include "transform/editing.hpp"
#include "transform/fixed/holes.hpp"
#include "treadle/analysis/integers.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/ir/matrix_instruction.hpp"

namespace treadle::fixed {
namespace {

// With a matrix instruction, a warp is `l.0` by `l.1` work items.
constexpr std::int64_t quad = 4;
constexpr std::int64_t quads = MatrixInstruction::lanes / quad;

/// Where the statements of one phase stand.
struct Place {
  Symbols loops;       ///< Outermost first.
  Symbols step_loops;  ///< Inside them.
  Exprs guards;        ///< Of all that is stored, or that another work item may be writing.
  Expr task = 0;
  Expr column = 0;  ///< Within the tile.
  Expr step = 0;
};

class Writer {
 public:
  Writer(const Column& column, Symbol iname, const OperatorTiling& tiling)
      : column_(column),
        kernel_(column.kernel),
        tiling_(tiling),
        iname_(iname),
        width_(std::int64_t{tiling.lanes} * tiling.columns),
        editor_(kernel_),
        tables_{[this](Symbol stem, const HostArray& values) { return add_table(stem, values); },
                !has_vectors()} {}

  Kernel run(const Phases& phases) && {
    for (const Statement* statement : kernel_.statements()) {
      editor_.remove_statement(statement->id);
    }
    for (const Variable* variable : kernel_.variables()) {
      prepare(*variable);
    }
    add_tile_loop();
    // The lanes of a matrix instruction read four slots at once, which must be in different banks.
    const std::int64_t stride = width_ + (has_instruction() ? quad : 0);
    for (const auto& [type, slots] : phases.slots) {
      scratch_[scratch_name(type)] = declare({.name = "passed",
                                              .dtype = {type},
                                              .axes = axes_of({slots, stride}),
                                              .alignment = 64,
                                              .address_space = AddressSpace::local,
                                              .is_accumulator = true});
    }
    int level = phases.phases.empty() ? 0 : phases.phases.front().level;
    for (const Phase& phase : phases.phases) {
      if (std::exchange(level, phase.level) != phase.level && shares_work()) {
        append({.kind = StatementKind::local_barrier}, {});
        first_worker_ = 0;
        level_accesses_.clear();
      }
      if (has_instruction() && phase.instances.front().steps > 0) {
        write_with_instruction(phase);
      } else {
        write_by_columns(phase);
      }
    }
    return editor_.finish();
  }

 private:
  [[nodiscard]] bool has_vectors() const { return tiling_.lane_tag == "vec"; }
  [[nodiscard]] bool has_instruction() const { return !tiling_.instruction.empty(); }
  [[nodiscard]] bool shares_work() const { return tiling_.workers > 1 || has_instruction(); }

  void prepare(const Variable& variable) {
    if (!kernel_.is_written(variable.name)) {
      return;
    }
    if (!variable.is_argument()) {
      editor_.remove_variable(variable.name);
      return;
    }
    const bool is_read = std::ranges::any_of(column_.nodes, [&](const Node& node) {
      return node.kind == Node::Kind::load && node.expr->name == variable.name;
    });
    Variable output = variable;
    output.streaming = tiling_.stream && !is_read;
    editor_.set(std::move(output));
  }

  Symbol declare(Variable temporary) {
    const Symbol name = temporary.name = editor_.fresh_name(temporary.name.str());
    temporary.kind = VariableKind::temporary;
    editor_.set(std::move(temporary));
    return name;
  }

  Expr add_scalar(Symbol stem, DType type) {
    return variable(
        declare({.name = stem, .dtype = type, .address_space = AddressSpace::private_}));
  }

  Symbol add_table(Symbol stem, const HostArray& values) {
    return declare({.name = stem,
                    .dtype = values.dtype(),
                    .axes = axes_of(Exprs(values.shape().begin(), values.shape().end())),
                    .alignment = 16,
                    .address_space = AddressSpace::global,
                    .initializer = values,
                    .read_only = true});
  }

  void add_tile_loop() {
    tile_ = editor_.fresh_name(fmt::format("{}_tile", iname_));
    Domain domain = kernel_.domain_of(iname_);
    std::ranges::copy_if(domain.constraints, std::back_inserter(bounds_),
                         [&](const Expr& constraint) { return mentions(constraint, iname_); });
    for (const Domain* other : kernel_.domains_using(iname_)) {
      if (!contains(other->inames, iname_)) {
        refuse(kernel_,
               fmt::format("the bounds of {} depend on '{}'", join(other->inames), iname_));
      }
    }
    const Expr start = width_ * variable(tile_);
    domain.constraints.push_back(start <= variable(iname_));
    domain.constraints.push_back(variable(iname_) < start + width_);
    domain.constraints = project_out(domain.constraints, {iname_});
    std::ranges::replace(domain.inames, iname_, tile_);
    editor_.replace_domain(iname_, std::move(domain));
    editor_.set_nestings({});

    std::ranges::copy_if(column_.loops, std::back_inserter(outer_),
                         [&](Symbol n) { return n != iname_; });
    outer_.push_back(tile_);
    // Guards between a work item's columns would keep their loads apart. Vectors get masks instead.
    const bool peels = !has_vectors() && (tiling_.columns > 1 || has_instruction());
    for (int axis = 0; axis < std::min<std::ptrdiff_t>(3, std::ssize(outer_)); ++axis) {
      editor_.set(Loop{.name = outer_.rbegin()[axis],
                       .tag = {TagKind::group, axis},
                       .trailing_slabs = axis == 0 && peels ? 1 : 0,
                       .cause = current_step()});
    }
  }

  /// Adds `stem` to `domain` as a loop over [0, length). Gives it, or 0 if one is not needed.
  Expr add_loop(Domain& domain, std::string_view stem, std::int64_t length, Tag tag) {
    if (length == 1) {
      return 0;
    }
    const Symbol name = editor_.fresh_name(stem);
    domain.inames.push_back(name);
    domain.constraints.push_back(variable(name) >= 0);
    domain.constraints.push_back(variable(name) < length);
    editor_.set(Loop{.name = name, .tag = tag, .cause = current_step()});
    return variable(name);
  }

  void enter(Symbols& loops, Domain domain) {
    add_all(loops, domain.inames);
    if (!domain.inames.empty()) {
      editor_.add_domain(std::move(domain));
    }
  }

  /// Deals tasks out to the workers in turn. Those left without one skip the last round. With
  /// `in_step` they repeat another's and store nothing, which keeps branches away from the loads.
  void add_task_loops(Place& place, std::int64_t tasks, std::int64_t most_unrolled, bool in_step) {
    Domain domain;
    const std::int64_t workers = tiling_.workers;
    const std::int64_t first = in_step ? 0 : first_worker_;
    const std::int64_t rounds = ceil_div(first + tasks, workers);
    const Expr round = add_loop(domain, "block", rounds,
                                unrolled(ceil_div(rounds, ceil_div(rounds, most_unrolled))));
    const Expr worker =
        add_loop(domain, "worker", workers, {TagKind::local, has_instruction() ? 2 : 1});
    place.task = simplify_index(workers * round + worker - first);
    const Exprs exists = without_implied({place.task >= 0, place.task < tasks}, domain.constraints);
    treadle::append(in_step ? place.guards : domain.constraints, exists);
    place.task = place.guards.empty() ? place.task : minimum(place.task, tasks - 1);
    first_worker_ = (first + tasks) % workers;
    enter(place.loops, std::move(domain));
  }

  /// A work item has only as many loads in flight as it has in a row.
  [[nodiscard]] Tag unrolled(std::int64_t times) const {
    return has_vectors() || times < 2 ? Tag{TagKind::sequential}
                                      : Tag{TagKind::unroll_hint, static_cast<int>(times)};
  }

  /// Whether an access is to scratch memory or to an output.
  [[nodiscard]] bool is_mutable(const Expr& access) const {
    return access.is(Op::subscript) &&
           (kernel_.is_written(access->name) || std::ranges::any_of(scratch_, [&](auto& names) {
              return names.first == access->name || names.second == access->name;
            }));
  }

  [[nodiscard]] Expr column_at(const Place& place) const {
    return simplify_index(width_ * variable(tile_) + place.column);
  }

  /// `lanes` has the length and the tag of each loop over neighbouring columns, the fastest last.
  void add_column_loops(Place& place, Tag runs,
                        const std::vector<std::pair<std::int64_t, Tag>>& lanes) {
    std::int64_t count = width_;
    for (const auto& lane : lanes) {
      count /= lane.first;
    }
    Domain domain;
    const auto split = [&](std::string_view part, std::int64_t length, Tag tag) {
      const Expr loop = add_loop(domain, fmt::format("{}_{}", iname_, part), length, tag);
      place.column = simplify_index(length * place.column + loop);
    };
    if (runs.kind == TagKind::ilp && tiling_.register_columns > 0) {
      const std::int64_t parts = tiling_.columns / tiling_.register_columns;
      split("part", parts, {TagKind::sequential});
      count /= parts;
    }
    split("run", count, runs);
    for (const auto& [length, tag] : lanes) {
      split("lane", length, tag);
    }
    for (const Expr& bound : bounds_) {
      domain.constraints.push_back(simplify_condition(substitute(bound, iname_, column_at(place))));
    }
    enter(place.loops, std::move(domain));
  }

  /// The entry of `counts` for the present task.
  Expr count_at(const Place& place, const std::vector<std::int32_t>& counts) {
    if (std::ranges::min(counts) == std::ranges::max(counts)) {
      return counts.front();
    }
    return subscript(add_table("counts", HostArray(counts)), {place.task});
  }

  void write_by_columns(const Phase& phase) {
    std::vector<std::int32_t> counts;
    for (const Instance& instance : phase.instances) {
      counts.push_back(static_cast<std::int32_t>(instance.steps));
    }
    const std::int32_t most = std::ranges::max(counts);
    constexpr std::int64_t lines_in_flight = 72;
    const std::int64_t together = most > 0 ? 1 : lines_in_flight / std::ssize(phase.code.lines);
    const bool is_copy =
        together > 8 && std::ranges::none_of(phase.code.lines, [&](const Line& line) {
          return line.target.null() || is_mutable(line.value);
        });
    Place place;
    add_task_loops(place, std::ssize(counts), is_copy ? together : 1, is_copy);
    Domain steps;
    place.step = most > 0 ? add_loop(steps, "term", std::max(most, 2), unrolled(4)) : 0;
    if (Expr count = count_at(place, counts); !count.is(Op::integer)) {
      const Expr held = add_scalar("terms", int32);
      append({.targets = {held}, .value = std::move(count)}, place.loops);
      steps.constraints.push_back(place.step < held);
    } else if (most > 0) {
      steps.constraints.push_back(place.step < most);
    }
    const bool is_tile = !has_vectors() || most > 0;
    const Tag runs = is_tile ? Tag{TagKind::ilp} : Tag{TagKind::unroll_hint, 1};
    if (has_instruction()) {
      add_column_loops(place, runs, {{quads, {TagKind::local, 1}}, {quad, {TagKind::local, 0}}});
    } else {
      add_column_loops(place, runs, {{tiling_.lanes, parse_tag(tiling_.lane_tag)}});
    }
    enter(place.step_loops, std::move(steps));
    write(phase.code, place, fill_holes(phase, place.task, place.step, tables_));
  }

  /// Each warp takes a block of rows, whose work items differ in their rows as in their columns.
  void write_with_instruction(const Phase& phase) {
    const std::int64_t depth = matrix_instruction(tiling_.instruction).depth;
    const MatrixBlocks blocks = as_matrix_blocks(phase, tiling_.rows, depth);
    Place place;
    add_task_loops(place, std::ssize(blocks.real_rows), 1, true);

    Domain rows;
    const Expr run = add_loop(rows, "row_run", blocks.rows / quad, {TagKind::ilp});
    const Expr row = quad * run + add_loop(rows, "row_lane", quad, {TagKind::local, 0});
    enter(place.loops, std::move(rows));
    if (std::ranges::min(blocks.real_rows) < blocks.rows) {
      place.guards.push_back(row < count_at(place, blocks.real_rows));
    }
    add_column_loops(place, {TagKind::ilp}, {{quads, {TagKind::local, 1}}});

    Domain steps;
    const std::int64_t terms = blocks.phase.instances.front().steps;
    const Expr chunk = add_loop(steps, "term_chunk", terms / depth, {TagKind::unroll_hint, 3});
    place.step = depth * chunk + add_loop(steps, "term", depth, {TagKind::unroll});
    enter(place.step_loops, std::move(steps));
    write(phase.code, place, fill_holes(blocks, place.task, row, place.step, tables_));
  }

  void write(const Code& code, const Place& place, Substitution values) {
    Symbols with_steps = place.loops;
    add_all(with_steps, place.step_loops);
    Symbols nest = outer_;
    add_all(nest, with_steps);
    editor_.add_nesting({nest, Nesting::Source::block});

    const auto placed = [&](const Expr& expr) {
      return simplify_subscripts(rewrite(substitute(expr, values), [&](const Expr& node) {
        const auto found = node.is(Op::subscript) ? scratch_.find(node->name) : scratch_.end();
        return found == scratch_.end() ? node
                                       : subscript(found->second, {node.operand(0), place.column});
      }));
    };
    std::size_t locals = 0;
    for (const auto& [target, value, in_loop] : code.lines) {
      values[iname_] = column_at(place) + (target.null() ? tiling_.prefetch * width_ : 0);
      const bool is_new = target.is(Op::variable) && !values.contains(target->name);
      const DType type = is_new ? code.locals[locals++] : DType{};
      // A matrix instruction fetches its factors itself.
      if (is_new && in_loop && has_instruction()) {
        values[target->name] = placed(value);
        continue;
      }
      if (is_new) {
        values[target->name] = add_scalar("value", type);
      }
      const bool is_guarded = !place.guards.empty() && !in_loop && is_mutable(value);
      append({.kind = target.null() ? StatementKind::prefetch : StatementKind::assign,
              .targets = target.null() ? Exprs{} : Exprs{placed(target)},
              .value = is_guarded ? select(all_of(place.guards), placed(value), 0) : placed(value),
              .predicates = target.is(Op::subscript) ? place.guards : Exprs{},
              .instruction = in_loop ? Symbol(tiling_.instruction) : Symbol()},
             in_loop ? with_steps : place.loops);
    }
  }

  void append(Statement statement, const Symbols& loops) {
    statement.id = editor_.fresh_id("tiled");
    statement.within = outer_;
    add_all(statement.within, loops);
    for (const Symbol loop : statement.within) {
      statement.origins.push_back({loop, variable(loop)});
    }
    statement.depends_on = std::exchange(last_, {statement.id});
    if (shares_work() && statement.kind == StatementKind::assign) {
      promise_no_race(statement, statement.targets.front(), true);
      visit(statement.value, [&](const Expr& node) { promise_no_race(statement, node, false); });
    }
    editor_.set(std::move(statement));
  }

  /// No task touches what another of its level writes, which the tables hide from the checks.
  void promise_no_race(Statement& statement, const Expr& access, bool writes) {
    if (!is_mutable(access)) {
      return;
    }
    auto& accesses = level_accesses_[access->name];
    accesses.emplace_back(statement.id, writes);
    for (const auto& [other, other_writes] : accesses) {
      if (writes || other_writes) {
        statement.no_sync_with.push_back({other, SyncScope::local});
      }
    }
  }

  const Column& column_;
  const Kernel& kernel_;
  const OperatorTiling& tiling_;
  Symbol iname_;
  std::int64_t width_;
  KernelEditor editor_;
  HoleTables tables_;

  Symbol tile_;
  Symbols outer_;
  Exprs bounds_;  ///< The constraints on a column.
  std::unordered_map<Symbol, Symbol> scratch_;
  std::int64_t first_worker_ = 0;  ///< Who takes the next task of this level.
  /// For each array, the statements of this level that touch it, and whether they write it.
  std::unordered_map<Symbol, std::vector<std::pair<Symbol, bool>>> level_accesses_;
  Symbols last_;
};

}  // namespace

Kernel write_tiles(const Column& column, const Phases& phases, Symbol iname,
                   const OperatorTiling& tiling) {
  return Writer(column, iname, tiling).run(phases);
}

}  // namespace treadle::fixed
