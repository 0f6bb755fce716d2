#include <vector>

#include "lower/gpu/passes.hpp"

namespace treadle::gpu {
namespace {

/// Returns whether the block holds a barrier. All work items reach such a block together.
bool separate(lowered::Block& block) {
  lowered::Block result;
  bool has_barrier = false;
  std::vector<bool> diverges;
  for (lowered::Node& node : block) {
    bool is_uniform = std::holds_alternative<lowered::Barrier>(node);
    if (auto* loop = std::get_if<lowered::For>(&node)) {
      is_uniform = separate(loop->body);
    } else if (auto* branch = std::get_if<lowered::If>(&node)) {
      is_uniform = separate(branch->then_body);
      is_uniform = separate(branch->else_body) || is_uniform;
    }
    has_barrier = has_barrier || is_uniform;
    diverges.push_back(!is_uniform && std::holds_alternative<lowered::If>(node));
  }
  if (!has_barrier) {
    return false;
  }
  bool follows_a_branch = false;
  for (std::size_t k = 0; k < block.size(); ++k) {
    if (diverges[k] && follows_a_branch) {
      result.emplace_back(lowered::Barrier{});
    }
    follows_a_branch =
        diverges[k] || (follows_a_branch && !std::holds_alternative<lowered::Barrier>(block[k]));
    result.push_back(std::move(block[k]));
  }
  block = std::move(result);
  return true;
}

}  // namespace

void separate_branches(Work& work) { separate(work.body()); }

}  // namespace treadle::gpu
