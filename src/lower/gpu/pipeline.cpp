#include <algorithm>

#include "lower/gpu/passes.hpp"
#include "treadle/ir/linear.hpp"

namespace treadle::gpu {
namespace {

bool has_anywhere(const Work& work, bool (*test)(const Assign&)) {
  return std::ranges::any_of(work.body(),
                             [&](const Node& node) { return has_assignment(node, test); });
}

bool has_barrier(const Work& work) {
  return std::ranges::any_of(work.body(), [](const Node& node) {
    return cpu::any_of_nodes(node, [](const Node& part) { return as<Barrier>(part) != nullptr; });
  });
}

/// A warp that is compact in a tile reads fewer different elements of its operands.
void arrange_for_tiles(Work& work) {
  const auto& size = work.launch().group_size;
  if (size[0] % 4 == 0 && size[1] % 8 == 0) {
    arrange_warps(work, 0, 1);
  }
}

void optimize(Work& work) {
  const bool has_products =
      work.target().backend == Backend::cuda && has_anywhere(work, is_matrix_update);
  // A processor gains nothing from fills ahead of time.
  const bool has_fills = work.target().is_gpu && has_anywhere(work, is_asynchronous);
  if (has_products || has_fills) {
    inline_indices(work);
    hoist_flags(work);
  } else if (!work.target().is_gpu && has_barrier(work)) {
    // On a processor, a variable that outlives a barrier becomes an array over the work items.
    inline_indices(work);
  }
  if (has_fills) {
    share_fills(work);
  }
  if (has_products) {
    use_matrix_instructions(work);
  } else if (has_fills) {
    arrange_for_tiles(work);
  }
  if (work.target().is_gpu) {
    widen_accesses(work);
  }
  if (work.target().is_gpu && !has_products && !has_fills) {
    advance_loads(work);
  }
  swizzle_local_arrays(work);
  if (has_fills) {
    rotate_buffers(work);
  }
  if (has_fills && work.target().backend == Backend::cuda) {
    unguard_loads(work);
  }
  if (has_products || has_fills) {
    lowered::map_expressions(work.body(), simplify_subscripts);
  }
  work.finish();
}

}  // namespace

void optimize(lowered::Program& program, const PassOptions& options) {
  for (lowered::Launch& launch : program.launches) {
    Work work(program, launch, options);
    optimize(work);
  }
}

}  // namespace treadle::gpu
