#include <array>

#include "lower/gpu/passes.hpp"

namespace treadle::gpu {

void arrange_warps(Work& work, std::size_t column_axis, std::size_t row_axis) {
  std::array<Expr, 3> ids;
  std::int64_t unit = warp_size;
  for (std::size_t axis = 0; axis < ids.size(); ++axis) {
    const std::int64_t in_warp = axis == column_axis ? 4 : axis == row_axis ? 8 : 1;
    const std::int64_t warps = work.launch().group_size[axis] / in_warp;
    ids[axis] = work.item_digit(axis == row_axis ? 4 : 1, in_warp) +
                work.index(in_warp) * work.item_digit(unit, warps);
    unit *= warps;
  }
  lowered::map_expressions(work.body(), [&](const Expr& expr) {
    return rewrite(expr, [&](const Expr& node) {
      return node.is(Op::local_id) ? ids.at(static_cast<std::size_t>(node->integer)) : node;
    });
  });
}

}  // namespace treadle::gpu
