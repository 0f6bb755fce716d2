#include "schedule/expose_scans.hpp"

#include <algorithm>

#include "schedule/restructure.hpp"
#include "support/format.hpp"
#include "transform/editing.hpp"
#include "transform/reduction/scan.hpp"
#include "treadle/analysis/accesses.hpp"
#include "treadle/analysis/dependences.hpp"
#include "treadle/analysis/iteration.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/transform/loops.hpp"
#include "treadle/transform/reductions.hpp"

namespace treadle::schedule {
namespace {

void visit_reductions(const Expr& expr, Symbols around,
                      const std::function<void(const Expr&, const Symbols&)>& action) {
  if (expr.is(Op::reduce)) {
    action(expr, around);
    append(around, expr->inames);
  }
  for (const Expr& operand : expr->operands) {
    visit_reductions(operand, around, action);
  }
}

/// The loops that the bounds of a reduction name, unless its terms name one of them too.
Symbols sweeps_of(const Kernel& kernel, const Expr& node, const Symbols& around) {
  const Symbols sweeps = reduction::possible_sweeps(kernel, {around, {}}, node);
  return node->operands.size() == 1 && !mentions_any(node.operand(0), sweeps) ? sweeps : Symbols{};
}

bool is_scan(const Kernel& kernel, const Expr& node, const Symbols& around) {
  const Symbols sweeps = sweeps_of(kernel, node, around);
  return sweeps.size() == 1 && reduction::find_scan(kernel, {around, {}}, node, sweeps[0]).scan;
}

/// Counts down from `last`.
Kernel backwards(const Kernel& kernel, Symbol iname, const Expr& last) {
  const Symbol reversed = KernelEditor(kernel).fresh_name(iname.str() + "_back");
  return affine_map_inames(kernel, {iname}, {reversed},
                           {fmt::format("{} = {}", reversed, last - variable(iname))});
}

/// With the loop and its reduction reversed, if that makes a scan of a statement's only one.
Kernel with_suffixes_reversed(const Kernel& kernel, const Statement& statement, const Expr& node) {
  const Symbols sweeps = sweeps_of(kernel, node, statement.within);
  if (sweeps.size() != 1 || is_scan(kernel, node, statement.within) ||
      kernel.users_of(sweeps[0]).size() > 1 || kernel.users_of(node->inames[0]).size() > 1 ||
      !is_static(kernel, extent_of(kernel, node->inames[0]).last) ||
      node->name.str().starts_with("segmented") || carried_dependence(kernel, sweeps[0])) {
    return kernel;
  }
  const Expr last = extent_of(kernel, node->inames[0]).last;
  const Kernel reversed = backwards(backwards(kernel, node->inames[0], last), sweeps[0], last);
  bool works = false;
  for_each_reduction(
      reversed.statement(statement.id),
      [&](const Expr& each, const Symbols& around) { works = is_scan(reversed, each, around); });
  return works ? reversed : kernel;
}

Kernel with_scans_apart(Kernel kernel, Symbol id) {
  const Kernel given = kernel;
  for_each_reduction(given.statement(id), [&](const Expr& node, const Symbols& around) {
    for (std::size_t k = 0; k + 1 < node->inames.size() &&
                            sweeps_of(given, node, around).size() == node->inames.size();
         ++k) {
      kernel = split_reduction_outward(kernel, {node->inames[k]}, "id:" + id.str());
    }
  });
  Symbols inner;
  const Statement& statement = kernel.statement(id);
  for_each_reduction(statement, [&](const Expr& node, const Symbols& around) {
    if (around.size() > statement.within.size() && is_scan(kernel, node, around)) {
      append(inner, node->inames);
    }
  });
  return inner.empty() ? given : hoist_reductions(kernel, "id:" + id.str(), inner);
}

}  // namespace

void for_each_reduction(const Statement& statement,
                        const std::function<void(const Expr&, const Symbols&)>& action) {
  if (!statement.value.null()) {
    visit_reductions(statement.value, statement.within, action);
  }
}

Problem expose_scans(const Problem& problem) {
  Kernel kernel = problem.kernel;
  for (const Statement* statement : problem.kernel.statements()) {
    const std::size_t loops = bound_inames(*statement).size();
    if (loops > 1) {
      kernel = with_scans_apart(kernel, statement->id);
    } else if (loops == 1) {
      for_each_reduction(*statement, [&](const Expr& node, const Symbols& /*around*/) {
        if (kernel.find_loop(node->inames[0]) != nullptr) {
          kernel = with_suffixes_reversed(kernel, *statement, node);
        }
      });
    }
  }
  return with_kernel(problem, kernel);
}

}  // namespace treadle::schedule
