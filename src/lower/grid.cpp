#include <algorithm>
#include <map>

#include "lower/plan.hpp"
#include "support/format.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/support/error.hpp"

namespace treadle::lowering {
namespace {

/// Groups come before work items.
using AxisKey = std::pair<bool, int>;

AxisKey key_of(Tag tag) { return {tag.kind != TagKind::group, tag.axis}; }

[[noreturn]] void refuse(const Plan& plan, const Loop& loop, std::string_view fault,
                         std::string help) {
  throw Error({.code = ErrorCode::transform,
               .message = fmt::format("kernel '{}': the loop '{}' is tagged {}, but {}",
                                      plan.kernel().name(), loop.name, loop.tag, fault),
               .note = loop.cause,
               .help = std::move(help)});
}

/// The first value and the count of a hardware loop in one launch.
std::pair<Expr, Expr> span_of_loop(Plan& plan, const Loop& loop, const Position& position) {
  const Kernel& kernel = plan.kernel();
  LoopExtent extent = plan.survey.extent(loop.name);
  if (loop.tag.kind == TagKind::local && !extent.most) {
    refuse(plan, loop, "has no constant bound", "split it and tag the inner part");
  }
  // The grid may follow the loops of the host.
  Symbols known{loop.name};
  for (const Level& level : position.path) {
    if (const Scope& scope = plan.scopes[level.scope]; !scope.grid && !scope.iname.empty()) {
      known.push_back(scope.iname);
    }
  }
  if (known.size() > 1 && loop.tag.kind == TagKind::group) {
    const Bounds bounds = bounds_of(variable(loop.name), facts_within(kernel, known), {});
    const Bounds usual = bounds_of(variable(loop.name), facts_within(kernel, {loop.name}), {});
    const bool holds_for_all = std::ranges::all_of(kernel.users_of(loop.name), [&](auto* user) {
      return std::ranges::all_of(known, [&](Symbol i) { return contains(user->within, i); });
    });
    if (holds_for_all && bounds.lower.size() == 1 && bounds.upper.size() == 1 &&
        usual.upper != bounds.upper) {
      extent = {bounds.lower[0], bounds.upper[0], {}};
    }
  }
  const Expr count = loop.tag.kind == TagKind::local
                         ? Expr(std::max<std::int64_t>(extent.most.value_or(1), 1))
                         : simplify_index(extent.last - extent.first + 1);
  for (const Symbol name : free_names(extent.first + count)) {
    if (kernel.is_written(name)) {
      refuse(plan, loop, fmt::format("its bounds depend on '{}', which the kernel computes", name),
             "split it and tag the inner part l.N");
    }
  }
  return {extent.first, count};
}

void add_loop(Plan& plan, HardwareAxis& axis, const Loop& loop, const Position& position) {
  if (std::ranges::count(axis.loops, loop.name, &std::pair<Symbol, Expr>::first) == 0) {
    const auto [first, count] = span_of_loop(plan, loop, position);
    axis.loops.emplace_back(loop.name, first);
    axis.count =
        axis.count.null() || axis.count == count
            ? count
            : simplify_under(maximum(axis.count, count), plan.kernel().settings().assumptions);
  }
}

/// Whether every iteration of a hardware loop stores the same value in the same element.
bool repeats_itself(const Plan& plan, std::size_t number, Symbol iname, const Expr& first) {
  const Kernel& kernel = plan.kernel();
  const Statement& statement = plan.statement(number);
  if (statement.targets.size() != 1 || mentions(statement.targets[0], iname)) {
    return false;
  }
  const auto varies = [&](Symbol name) {
    return name == iname || std::ranges::any_of(kernel.writers_of(name), [&](auto* writer) {
             return contains(writer->within, iname);
           });
  };
  const Nest& nest = *plan.positions[number].nest;
  if (std::ranges::any_of(read_names(statement), varies) ||
      std::ranges::any_of(nest.bounding_scalars, varies)) {
    return false;
  }
  return implies(nest.constraints, substitute(all_of(nest.constraints), iname, first));
}

void check_group_size(const Plan& plan, const Grid& grid) {
  std::int64_t size = 1;
  for (const HardwareAxis& axis : grid.axes) {
    size *= axis.is_group ? 1 : std::min<std::int64_t>(axis.count->integer, std::int64_t{1} << 31);
    if (size > plan.target.max_group_size && !plan.options.exported) {
      const Loop& loop = plan.kernel().loop(axis.loops.front().first);
      throw Error({.code = ErrorCode::limit,
                   .message = fmt::format("kernel '{}': with the loop '{}' a group has {} work "
                                          "items, but the device allows {}",
                                          plan.kernel().name(), loop.name, size,
                                          plan.target.max_group_size),
                   .note = loop.cause,
                   .help = "split the loops tagged l.N into smaller parts"});
    }
  }
}

void lay_out(Plan& plan, Grid& grid) {
  const Kernel& kernel = plan.kernel();
  const Scope& scope = plan.scopes[grid.scope];
  std::vector<std::size_t> working;
  std::map<AxisKey, HardwareAxis> axes;
  for (std::size_t k = scope.first; k < scope.last; ++k) {
    const Statement& statement = plan.statement(plan.ordered[k]);
    if (statement.kind != StatementKind::assign && statement.kind != StatementKind::prefetch) {
      continue;
    }
    working.push_back(plan.ordered[k]);
    for (const Symbol iname : statement.within) {
      if (const Loop& loop = kernel.loop(iname); loop.tag.is_hardware()) {
        add_loop(plan, axes[key_of(loop.tag)], loop, plan.positions[plan.ordered[k]]);
      }
    }
  }
  for (auto& [key, axis] : axes) {
    axis.is_group = !key.first;
    axis.id = variable(fmt::format("axis.{}", grid.axes.size()));
    bool is_lacked = false;
    for (const std::size_t number : working) {
      Position& position = plan.positions[number];
      Symbol& own = position.on_axis.emplace_back();
      for (const auto& [iname, first] : axis.loops) {
        if (!contains(position.nest->inames, iname)) {
          continue;
        }
        if (!own.empty()) {
          refuse(plan, kernel.loop(iname),
                 fmt::format("so is '{}', and the statement '{}' is inside both", own,
                             plan.statement(number).id),
                 "give them different axes");
        }
        own = iname;
        if (repeats_itself(plan, number, iname, first)) {
          position.first_only.push_back(iname);
        }
      }
      is_lacked = is_lacked || own.empty();
    }
    if (is_lacked) {
      axis.count = simplify_under(maximum(axis.count, 1), kernel.settings().assumptions);
    }
    grid.axes.push_back(axis);
  }
  check_group_size(plan, grid);
}

}  // namespace

void lay_out_grids(Plan& plan) {
  for (Grid& grid : plan.grids) {
    lay_out(plan, grid);
  }
}

}  // namespace treadle::lowering
