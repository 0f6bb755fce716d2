#include <algorithm>
#include <utility>

#include "support/format.hpp"
#include "treadle/analysis/integers.hpp"
#include "treadle/analysis/iteration.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/support/error.hpp"
#include "verify/machine.hpp"

namespace treadle::verify {
namespace {

/// `factor * iname + rest >= 0`
struct Limit {
  std::int64_t factor;
  Index rest;
};

/// The constraints on one loop, by when they can be tested.
struct LoopPlan {
  Codes on_entry;
  std::vector<Limit> limits;
  Codes on_each;

  [[nodiscard]] bool is_bounded() const {
    return std::ranges::any_of(limits, [](const Limit& limit) { return limit.factor > 0; }) &&
           std::ranges::any_of(limits, [](const Limit& limit) { return limit.factor < 0; });
  }

  void add(const Scope& scope, const Expr& constraint) {
    if (!mentions(constraint, scope.nest.back())) {
      on_entry.push_back(compile_constraint(scope, constraint));
    } else if (!add_limits(scope, constraint)) {
      on_each.push_back(compile_constraint(scope, constraint));
    }
  }

 private:
  bool add_limits(const Scope& scope, const Expr& constraint) {
    if (!is_comparison(constraint->op) || constraint.is(Op::not_equal)) {
      return false;
    }
    const Symbol iname = scope.nest.back();
    Linear difference = linear_of(constraint.operand(0) - constraint.operand(1));
    const std::int64_t factor = difference.coefficient(iname);
    const Expr rest = to_expr(difference.add(linear_of(variable(iname)), -factor));
    if (factor == 0 || mentions(rest, iname)) {
      return false;
    }
    const int margin = constraint.is(Op::less) || constraint.is(Op::greater) ? 1 : 0;
    if (!constraint.is(Op::less) && !constraint.is(Op::less_equal)) {
      limits.push_back({factor, {scope, rest - margin}});
    }
    if (!constraint.is(Op::greater) && !constraint.is(Op::greater_equal)) {
      limits.push_back({-factor, {scope, -rest - margin}});
    }
    return true;
  }
};

bool all_hold(const Codes& conditions) {
  return std::ranges::all_of(conditions, [](const Code& code) { return code().integer != 0; });
}

LoopPlan plan_loop(const Scope& scope) {
  const Kernel& kernel = scope.machine->kernel;
  const Expr iname = variable(scope.nest.back());
  const Exprs constraints = iteration_constraints(kernel, scope.nest);
  LoopPlan plan;
  for (const Expr& constraint : constraints) {
    plan.add(scope, constraint);
  }
  if (!plan.is_bounded()) {
    const Bounds bounds = bounds_of(iname, constraints, {iname->name});
    std::ranges::for_each(bounds.lower, [&](const Expr& low) { plan.add(scope, iname >= low); });
    std::ranges::for_each(bounds.upper, [&](const Expr& high) { plan.add(scope, iname <= high); });
  }
  if (!plan.is_bounded()) {
    throw Error(ErrorCode::definition,
                fmt::format("kernel '{}': loop '{}' is unbounded", kernel.name(), iname),
                "give it a lower and an upper bound in its domain");
  }
  return plan;
}

}  // namespace

Action compile_loop(const Scope& scope, Action body) {
  return [plan = plan_loop(scope), body = std::move(body), machine = scope.machine,
          iname = &scope.machine->integers[scope.nest.back()]] {
    if (!all_hold(plan.on_entry)) {
      return;
    }
    std::int64_t first = INT64_MIN;
    std::int64_t last = INT64_MAX - 1;
    for (const auto& [factor, rest] : plan.limits) {
      if (factor > 0) {
        first = std::max(first, -floor_div(rest(), factor));
      } else {
        last = std::min(last, floor_div(rest(), -factor));
      }
    }
    // A reduction may bind the name of a loop around it.
    const std::int64_t outer = *iname;
    for (*iname = first; *iname <= last; ++*iname) {
      if (++machine->iterations == 0 && machine->poll) {
        machine->poll();
      }
      if (plan.on_each.empty() || all_hold(plan.on_each)) {
        body();
      }
    }
    *iname = outer;
  };
}

}  // namespace treadle::verify
