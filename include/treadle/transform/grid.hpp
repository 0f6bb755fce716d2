#pragma once

#include "treadle/ir/kernel.hpp"

namespace treadle {

/// One entry for each hardware axis, in terms of the sizes.
struct GridSize {
  Exprs groups;
  Exprs work_items;  ///< In one group.
};

/// The longest loop on each axis, over all launches and callees, as on a GPU.
/// Cost: linear in the kernel.
[[nodiscard]] GridSize get_grid_size_upper_bounds(const Kernel& kernel);

}  // namespace treadle
