#include <vector>

#include <algorithm>

#include "lower/gpu/passes.hpp"

namespace treadle::gpu {
namespace {

/// Returns whether the block holds a barrier. All work items reach such a block together.
bool separate(lowered::Block& block, bool is_inner) {
  std::vector<bool> has_barrier;
  for (lowered::Node& node : block) {
    bool has_one = std::holds_alternative<lowered::Barrier>(node);
    if (auto* loop = std::get_if<lowered::For>(&node)) {
      has_one = separate(loop->body, true);
    } else if (auto* branch = std::get_if<lowered::If>(&node)) {
      has_one = separate(branch->then_body, true);
      has_one = separate(branch->else_body, true) || has_one;
    }
    has_barrier.push_back(has_one);
  }
  if (std::ranges::count(has_barrier, true) == 0) {
    return false;
  }
  lowered::Block result;
  bool has_branched = false;  // Since the last barrier.
  for (std::size_t k = 0; k < block.size(); ++k) {
    const bool is_if = std::holds_alternative<lowered::If>(block[k]);
    const bool branches = is_if || std::holds_alternative<lowered::For>(block[k]);
    const bool follows_a_barrier =
        !result.empty() && std::holds_alternative<lowered::Barrier>(result.back());
    if (has_barrier[k] ? branches && !follows_a_barrier : is_if && has_branched) {
      result.emplace_back(lowered::Barrier{});
    }
    has_branched = !has_barrier[k] && (branches || has_branched);
    result.push_back(std::move(block[k]));
  }
  if (has_branched && is_inner) {
    result.emplace_back(lowered::Barrier{});
  }
  block = std::move(result);
  return true;
}

}  // namespace

void separate_branches(Work& work) { separate(work.body(), false); }

}  // namespace treadle::gpu
