#pragma once

#include "transform/fixed/phases.hpp"
#include "treadle/transform/fixed_arrays.hpp"

namespace treadle::fixed {

/// The column's kernel with its statements replaced by `phases`, on tiles of the loop `iname`.
[[nodiscard]] Kernel write_tiles(const Column& column, const Phases& phases, Symbol iname,
                                 const OperatorTiling& tiling);

}  // namespace treadle::fixed
