#pragma once

#include "lower/cpu/vectors.hpp"

namespace treadle::cpu {

/// The ten rounds of Philox4x32 as scalar arithmetic, which can run in lanes. `counter` has four
/// words and `key` two. See Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as
/// 1, 2, 3" (2011).
[[nodiscard]] Exprs philox4x32(VectorBuilder& builder, Exprs counter, Exprs key);

}  // namespace treadle::cpu
