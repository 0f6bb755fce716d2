#include <algorithm>
#include <map>
#include <tuple>

#include "support/format.hpp"
#include "transform/definition.hpp"
#include "transform/editing.hpp"
#include "transform/fixed/phases.hpp"
#include "transform/fixed/straight.hpp"
#include "treadle/analysis/integers.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/support/number.hpp"
#include "treadle/transform/fixed_arrays.hpp"

namespace treadle {
namespace {

using fixed::Filling;
using fixed::Instance;
using fixed::Phase;

struct Arguments : OperatorTiling {
  Symbol iname;
};

/// Where the statements of one phase stand.
struct Place {
  Symbols task_loops;
  Symbols column_loops;
  Symbol step_loop;
  Expr task = 0;
  Expr column = 0;  ///< Within the tile.
};

/// What a hole holds, if that is one value or an integer that rises evenly; otherwise null.
Expr closed_form(const Phase& phase, std::size_t hole, const Place& place) {
  const Filling& first = phase.instances.front().holes[hole];
  const fixed::Coefficient start = first.values.front();
  const bool is_index = first.type.is_integer();
  const auto& second = phase.instances[std::min<std::size_t>(1, phase.instances.size() - 1)];
  const double by_task = is_index ? (second.holes[hole].values.front() - start).real() : 0;
  const double by_step = is_index && first.values.size() > 1 ? (first.values[1] - start).real() : 0;
  for (std::size_t task = 0; task < phase.instances.size(); ++task) {
    const auto& values = phase.instances[task].holes[hole].values;
    for (std::size_t step = 0; step < values.size(); ++step) {
      const double rise = by_task * static_cast<double>(task) + by_step * static_cast<double>(step);
      if (values[step] != start + rise || values.size() != first.values.size()) {
        return {};
      }
    }
  }
  if (!is_index) {
    return fixed::literal_of(start, first.type);
  }
  const auto whole = [](double value) { return Expr(static_cast<std::int64_t>(value)); };
  const Expr step = first.in_loop ? variable(place.step_loop) : 0;
  return simplify_index(whole(start.real()) + whole(by_task) * place.task + whole(by_step) * step);
}

class Writer {
 public:
  Writer(const fixed::Column& column, const Arguments& arguments)
      : column_(column),
        kernel_(column.kernel),
        tiling_(arguments),
        iname_(arguments.iname),
        width_(std::int64_t{arguments.lanes} * arguments.columns),
        editor_(kernel_) {}

  Kernel run(const fixed::Phases& phases) && {
    for (const Statement* statement : kernel_.statements()) {
      editor_.remove_statement(statement->id);
    }
    for (const Variable* variable : kernel_.variables()) {
      prepare(*variable);
    }
    add_tile_loop();
    for (const auto& [type, slots] : phases.slots) {
      scratch_[fixed::scratch_name(type)] = declare({.name = "passed",
                                                     .dtype = {type},
                                                     .axes = axes_of({slots, width_}),
                                                     .alignment = 64,
                                                     .address_space = AddressSpace::local,
                                                     .is_accumulator = true});
    }
    int level = phases.phases.empty() ? 0 : phases.phases.front().level;
    for (const Phase& phase : phases.phases) {
      if (std::exchange(level, phase.level) != phase.level && tiling_.workers > 1) {
        append({.kind = StatementKind::local_barrier}, {});
        first_worker_ = 0;
        level_accesses_.clear();
      }
      write(phase);
    }
    return editor_.finish();
  }

 private:
  void prepare(const Variable& variable) {
    if (!kernel_.is_written(variable.name)) {
      return;
    }
    if (!variable.is_argument()) {
      editor_.remove_variable(variable.name);
      return;
    }
    const bool is_read = std::ranges::any_of(column_.nodes, [&](const fixed::Node& node) {
      return node.kind == fixed::Node::Kind::load && node.expr->name == variable.name;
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

  void tag(Symbol loop, Tag tag) {
    editor_.set(Loop{.name = loop, .tag = tag, .cause = current_step()});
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
    for (int axis = 0; axis < std::min<std::ptrdiff_t>(3, std::ssize(outer_)); ++axis) {
      tag(outer_.rbegin()[axis], {TagKind::group, axis});
    }
  }

  /// Adds `stem` to `domain` as a loop over [0, length). Gives it, or 0 if one is not needed.
  Expr add_loop(Domain& domain, std::string_view stem, std::int64_t length, Tag kind) {
    if (length == 1 && !kind.is_hardware()) {
      return 0;
    }
    const Symbol name = editor_.fresh_name(stem);
    domain.inames.push_back(name);
    domain.constraints.push_back(variable(name) >= 0);
    domain.constraints.push_back(variable(name) < length);
    tag(name, kind);
    return variable(name);
  }

  Symbols finish_domain(Domain domain) {
    const Symbols inames = domain.inames;
    if (!inames.empty()) {
      editor_.add_domain(std::move(domain));
    }
    return inames;
  }

  [[nodiscard]] bool has_vectors() const { return parse_tag(tiling_.lane_tag).is_lane(); }

  void add_task_loops(const Phase& phase, Place& place) {
    Domain domain;
    const std::int64_t tasks = std::ssize(phase.instances);
    const std::int64_t workers = tiling_.workers;
    // A work item has only as many loads in flight as it has in a row.
    const int together = static_cast<int>(24 / phase.code.lines.size());
    const bool is_short = !has_vectors() && together > 1 && phase.instances.front().steps == 0;
    place.task =
        add_loop(domain, "block", ceil_div(first_worker_ + tasks, workers),
                 is_short ? Tag{TagKind::unroll_hint, together} : Tag{TagKind::sequential});
    if (workers > 1) {
      const Expr worker = add_loop(domain, "worker", workers, {TagKind::local, 1});
      place.task = simplify_index(workers * place.task + worker - first_worker_);
      domain.constraints.push_back(place.task >= 0);
      domain.constraints.push_back(place.task < tasks);
      first_worker_ = (first_worker_ + tasks) % workers;
    }
    place.task_loops = finish_domain(std::move(domain));
  }

  void add_column_loops(const Phase& phase, Place& place) {
    Domain domain;
    const bool is_tile = !has_vectors() || phase.instances.front().steps > 0;
    const Expr run = add_loop(domain, fmt::format("{}_run", iname_), tiling_.columns,
                              is_tile ? Tag{TagKind::ilp} : Tag{TagKind::unroll_hint, 1});
    const Expr lane = add_loop(domain, fmt::format("{}_lane", iname_), tiling_.lanes,
                               parse_tag(tiling_.lane_tag));
    place.column = simplify_index(tiling_.lanes * run + lane);
    for (const Expr& bound : domain.inames.empty() ? Exprs{} : bounds_) {
      domain.constraints.push_back(simplify_condition(substitute(bound, iname_, column_at(place))));
    }
    place.column_loops = finish_domain(std::move(domain));
  }

  [[nodiscard]] Expr column_at(const Place& place) const {
    return simplify_index(width_ * variable(tile_) + place.column);
  }

  void add_step_loop(const Phase& phase, Place& place) {
    const auto [fewest, most] = std::ranges::minmax_element(phase.instances, {}, &Instance::steps);
    if (most->steps == 0) {
      return;
    }
    place.step_loop = editor_.fresh_name("term");
    const Expr step = variable(place.step_loop);
    Domain domain{{place.step_loop}, {step >= 0, step < most->steps}};
    if (fewest->steps != most->steps) {
      std::vector<std::int32_t> counts;
      for (const Instance& instance : phase.instances) {
        counts.push_back(static_cast<std::int32_t>(instance.steps));
      }
      const Symbol count =
          declare({.name = "terms", .dtype = int32, .address_space = AddressSpace::private_});
      append({.targets = {variable(count)},
              .value = subscript(add_table("term_counts", HostArray(counts)), {place.task})},
             place.task_loops);
      domain.constraints.push_back(step < variable(count));
    }
    editor_.add_domain(std::move(domain));
    tag(place.step_loop, has_vectors() ? Tag{TagKind::sequential} : Tag{TagKind::unroll_hint, 4});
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

  /// Fills `holes`, which are of one kind, from a table with an axis for tasks, steps and holes.
  void fill_from_table(const Phase& phase, const std::vector<std::size_t>& holes,
                       const Place& place, Substitution& values) {
    const Filling& kind = phase.instances.front().holes[holes.front()];
    const std::int64_t steps =
        kind.in_loop ? std::ranges::max(phase.instances, {}, &Instance::steps).steps : 1;
    const HostArray table(kind.type, {std::ssize(phase.instances), steps, std::ssize(holes)});
    std::byte* next = table.data();
    for (const Instance& instance : phase.instances) {
      for (std::size_t step = 0; std::cmp_less(step, steps); ++step) {
        for (const std::size_t hole : holes) {
          const auto& filling = instance.holes[hole].values;
          const fixed::Coefficient value = filling[std::min(step, filling.size() - 1)];
          const Number number =
              (kind.type.is_complex() ? Number(value) : Number(value.real())).as(kind.type);
          next = std::copy_n(number.data(), kind.type.bytes(), next);
        }
      }
    }
    const Symbol name = add_table(kind.type.is_integer() ? "places" : "coefficients", table);
    const Expr step = kind.in_loop ? variable(place.step_loop) : 0;
    for (std::size_t k = 0; k < holes.size(); ++k) {
      values[fixed::hole_name(holes[k])] = subscript(name, {place.task, step, k});
    }
  }

  Substitution names_in(const Phase& phase, const Place& place) {
    Substitution values;
    std::map<std::tuple<Scalar, bool, std::string>, std::vector<std::size_t>> tabled;
    const std::vector<Filling>& holes = phase.instances.front().holes;
    for (std::size_t hole = 0; hole < holes.size(); ++hole) {
      if (Expr value = closed_form(phase, hole, place); !value.null()) {
        values[fixed::hole_name(hole)] = std::move(value);
      } else {
        tabled[{holes[hole].type.scalar, holes[hole].in_loop, holes[hole].axis}].push_back(hole);
      }
    }
    for (const auto& entry : tabled) {
      fill_from_table(phase, entry.second, place, values);
    }
    for (std::size_t k = 0; k < phase.code.locals.size(); ++k) {
      values[fixed::local_name(k)] = variable(declare({.name = "value",
                                                       .dtype = phase.code.locals[k],
                                                       .address_space = AddressSpace::private_}));
    }
    return values;
  }

  void write(const Phase& phase) {
    Place place;
    add_task_loops(phase, place);
    add_column_loops(phase, place);
    add_step_loop(phase, place);
    Symbols loops = place.task_loops;
    add_all(loops, place.column_loops);
    Symbols with_step = loops;
    if (!place.step_loop.empty()) {
      with_step.push_back(place.step_loop);
    }
    Symbols nest = outer_;
    add_all(nest, with_step);
    editor_.add_nesting({nest, Nesting::Source::block});

    Substitution values = names_in(phase, place);
    const auto placed = [&](const Expr& expr) {
      return simplify_subscripts(rewrite(substitute(expr, values), [&](const Expr& node) {
        const auto found = node.is(Op::subscript) ? scratch_.find(node->name) : scratch_.end();
        return found == scratch_.end() ? node
                                       : subscript(found->second, {node.operand(0), place.column});
      }));
    };
    for (const auto& [target, value, in_loop] : phase.code.lines) {
      values[iname_] =
          target.null() ? column_at(place) + tiling_.prefetch * width_ : column_at(place);
      append({.kind = target.null() ? StatementKind::prefetch : StatementKind::assign,
              .targets = target.null() ? Exprs{} : Exprs{placed(target)},
              .value = placed(value)},
             in_loop ? with_step : loops);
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
    if (tiling_.workers > 1 && statement.kind == StatementKind::assign) {
      promise_no_race(statement);
    }
    editor_.set(std::move(statement));
  }

  /// No task touches what another of its level writes, which the tables hide from the checks.
  void promise_no_race(Statement& statement) {
    const bool writes = statement.targets.front().is(Op::subscript);
    const Expr& access = writes ? statement.targets.front() : statement.value;
    if (!access.is(Op::subscript)) {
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

  const fixed::Column& column_;
  const Kernel& kernel_;
  const OperatorTiling& tiling_;
  Symbol iname_;
  std::int64_t width_;
  KernelEditor editor_;

  Symbol tile_;
  Symbols outer_;
  Exprs bounds_;  ///< The constraints on a column.
  std::unordered_map<Symbol, Symbol> scratch_;
  std::int64_t first_worker_ = 0;  ///< Who takes the next task of this level.
  /// For each array, the statements of this level that touch it, and whether they write it.
  std::unordered_map<Symbol, std::vector<std::pair<Symbol, bool>>> level_accesses_;
  Symbols last_;
};

void check_tiling(const Kernel& kernel, const OperatorTiling& tiling) {
  constexpr int most = 4096;
  const auto fits = [](int value, int least) { return least <= value && value <= most; };
  if (!fits(tiling.lanes, 1) || !fits(tiling.columns, 1) || !fits(tiling.workers, 1) ||
      !fits(tiling.rows, 0) || !fits(tiling.pack_from, 0) || !fits(tiling.prefetch, 0)) {
    refuse(kernel, fmt::format("a number of the tiling is too small, or above {}", most));
  }
  if (tiling.lane_tag != "l.0" && tiling.lane_tag != "vec") {
    refuse(kernel, fmt::format("lanes cannot be tagged '{}'", tiling.lane_tag), "use l.0 or vec");
  }
  if (tiling.workers > 1 && (tiling.rows == 0 || tiling.lane_tag != "l.0")) {
    refuse(kernel, "workers share blocks, and are work items", "give 'rows', and tag lanes l.0");
  }
}

Kernel tile(const Kernel& kernel, const Arguments& arguments) {
  check_tiling(kernel, arguments);
  const Symbol iname = whole_loop(kernel, arguments.iname).name;
  fixed::Column column = fixed::read_column(kernel);
  if (!contains(column.loops, iname)) {
    refuse(kernel, fmt::format("an output is written outside the loop '{}'", iname));
  }
  std::vector<fixed::Task> tasks(1);
  if (arguments.rows > 0) {
    tasks = fixed::cut_into_tasks(column, arguments.rows, arguments.pack_from);
  } else {
    tasks.front().nodes = fixed::order_straight(column).nodes;
    std::erase_if(tasks.front().nodes, [&](auto id) { return column.nodes[id].is_leaf(); });
  }
  fixed::Phases phases = fixed::group_into_phases(column, tasks);
  if (arguments.prefetch > 0) {
    Exprs inputs;
    for (const fixed::NodeId id : column.needed()) {
      const fixed::Node& node = column.nodes[id];
      if (node.kind == fixed::Node::Kind::load && mentions(node.expr, iname) &&
          std::ranges::all_of(node.expr->operands, is_quasi_affine)) {
        inputs.push_back(node.expr);
      }
    }
    fixed::add_prefetches(phases.phases, inputs);
  }
  return Writer(column, arguments).run(phases);
}

const Definition<Arguments> definition{
    "tile_operators",
    Role::schedule,
    "Schedules fixed operators, and the arithmetic between them, on tiles of columns.",
    tile,
    {{"iname", &Arguments::iname, Need::required},
     {"lanes", &Arguments::lanes},
     {"lane_tag", &Arguments::lane_tag},
     {"columns", &Arguments::columns},
     {"rows", &Arguments::rows},
     {"workers", &Arguments::workers},
     {"pack_from", &Arguments::pack_from},
     {"prefetch", &Arguments::prefetch},
     {"stream", &Arguments::stream}}};

}  // namespace

Kernel tile_operators(const Kernel& kernel, Symbol iname, const OperatorTiling& tiling) {
  return definition(kernel, {tiling, iname});
}

}  // namespace treadle
