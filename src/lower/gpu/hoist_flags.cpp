#include <algorithm>
#include <optional>
#include <utility>

#include "lower/gpu/passes.hpp"

namespace treadle::gpu {
namespace {

/// A condition on fixed elements of arrays that the launch does not write.
bool is_flag(const Work& work, const Expr& condition) {
  const Expr on_values = rewrite(condition, [&](const Expr& node) {
    const bool is_fixed = work.is_global(node) && !work.parameter(node->name)->is_written &&
                          node.operand(0).is(Op::integer);
    return is_fixed ? zero_of(node->type) : node;
  });
  return reads_memory(condition) && work.is_invariant(on_values);
}

/// Narrows `common` to the flags under which each effect in the block lies.
void find_common(const Work& work, const Block& block, const Exprs& open,
                 std::optional<Exprs>& common) {
  for (const Node& node : block) {
    if (const auto* loop = as<For>(node)) {
      find_common(work, loop->body, open, common);
    } else if (const auto* branch = as<If>(node)) {
      Exprs flags = open;
      std::ranges::copy_if(conjuncts(branch->condition), std::back_inserter(flags),
                           [&](const Expr& part) { return is_flag(work, part); });
      find_common(work, branch->then_body, flags, common);
      find_common(work, branch->else_body, open, common);
    } else if (as<Barrier>(node) == nullptr && as<Declare>(node) == nullptr) {
      common = common.value_or(open);
      std::erase_if(*common, [&](const Expr& flag) { return std::ranges::count(open, flag) == 0; });
    }
  }
}

}  // namespace

void hoist_flags(Work& work) {
  std::optional<Exprs> flags;
  find_common(work, work.body(), {}, flags);
  if (!flags || flags->empty()) {
    return;
  }
  map_nodes(work.body(), [&](Node&& node, Block& result) {
    auto* branch = as<If>(node);
    if (branch == nullptr || !branch->else_body.empty()) {
      result.push_back(std::move(node));
      return;
    }
    Exprs rest = conjuncts(branch->condition);
    std::erase_if(rest, [&](const Expr& part) { return std::ranges::count(*flags, part) > 0; });
    append(result, guarded(std::move(rest), std::move(branch->then_body)));
  });
  work.body() = block_of(If{all_of(*flags), std::move(work.body())});
}

}  // namespace treadle::gpu
