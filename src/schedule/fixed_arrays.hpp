#pragma once

#include <vector>

#include "schedule/strategy.hpp"

namespace treadle::schedule {

/// Schedules by `tile_operators`, the most promising first; none for a kernel that has no rows.
/// Throws Error if it has some and cannot be tiled.
[[nodiscard]] std::vector<Kernel> tiled_operators(const Problem& problem);

}  // namespace treadle::schedule
