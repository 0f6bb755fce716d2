#include "schedule/gpu/forms.hpp"
#include "schedule/wavefront.hpp"

namespace treadle::schedule {

Mapped map_for_gpu(Steps& steps, const Problem& problem, const Nest& nest, const Lanes& lanes,
                   const Knobs& knobs) {
  GpuGrid grid(steps, problem, nest, knobs);
  if (!lanes.empty() && (lanes.size() > 1 || !lanes[0]->is_free)) {
    share_rows(grid, lanes);
    return {.shares_scratch = true};
  }
  const bool is_nearly_serial = 64 * nest.parallelism() < grid.capacity;
  if (is_nearly_serial && knobs.restructure &&
      skew_rows(steps, nest, grid.allowed(2 * grid.usual_group), "l.0")) {
    grid.finish();
    return {.shares_scratch = true};
  }
  if (grid.open_loops().empty()) {
    steps.unroll_short_loops(nest);
    return {};
  }
  const NestLoop* along = lanes.empty() ? grid.open_loops().back() : lanes[0];
  const bool is_staged =
      knobs.stage && (try_private_sums(grid, along) || try_transposing(grid, along) ||
                      try_staged_walks(grid, along));
  if (!is_staged) {
    spread_band(grid, along);
  }
  return {};
}

}  // namespace treadle::schedule
