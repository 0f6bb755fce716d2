#include <algorithm>
#include <map>

#include "schedule/gpu/forms.hpp"
#include "transform/editing.hpp"

namespace treadle::schedule {
namespace {

/// Up to here, a size class is the size itself.
constexpr std::int64_t longest_usual = 16;
constexpr std::int64_t longest_constant = 32;
constexpr double most_operations = 400;

bool is_short(const NestLoop& loop) {
  if (loop.in_band || !loop.is_static || loop.is_sweep) {
    return false;
  }
  if (loop.most) {
    return loop.most == loop.trips && loop.trips <= longest_constant;
  }
  for (const NestLoop* outer = loop.parent; outer != nullptr; outer = outer->parent) {
    if (outer->bounds_inner) {
      return false;
    }
  }
  return loop.trips <= longest_usual;
}

/// Whether the loop and its parent are those of one reduction that commutes.
bool continues_a_sum(const Kernel& kernel, const NestLoop& loop) {
  const auto has_both = [&](const Expr& node) {
    return contains(node->inames, loop.name) && contains(node->inames, loop.parent->name);
  };
  return loop.parent != nullptr && loop.is_parallel && !loop.holds_statements &&
         std::ranges::any_of(kernel.users_of(loop.name), [&](const Statement* statement) {
           return !statement->value.null() && any_node(statement->value, has_both);
         });
}

}  // namespace

std::vector<const NestLoop*> short_loops(const Nest& nest) {
  std::vector<const NestLoop*> found;
  std::map<const NestLoop*, double> inside;
  for (auto loop = nest.loops.rbegin(); loop != nest.loops.rend(); ++loop) {
    const double size = (inside[&*loop] + loop->operations + 1) * static_cast<double>(loop->trips);
    const bool unrolls = is_short(*loop) && size <= most_operations;
    if (unrolls) {
      found.push_back(&*loop);
    }
    inside[loop->parent] += unrolls ? size : most_operations;
  }
  std::ranges::reverse(found);
  return found;
}

void unroll(GpuGrid& grid, const std::vector<const NestLoop*>& loops) {
  // Of a sum over several loops, the parts that usually run once go outside the unrolled ones.
  Symbols once;
  Symbols unrolled;
  for (const NestLoop* loop : loops) {
    const Steps::Parts parts = grid.steps.split(loop->name, loop->trips, "", "unr");
    if (!continues_a_sum(grid.problem.typed, *loop)) {
      once = unrolled = {};
    }
    once.push_back(parts.outer);
    unrolled.push_back(parts.inner);
    if (loop->is_leaf && unrolled.size() > 1 && !parts.outer.empty()) {
      append(once, unrolled);
      grid.steps.nest(once);
    }
  }
}

}  // namespace treadle::schedule
