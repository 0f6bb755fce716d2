#pragma once

#include "schedule/strategy.hpp"

namespace treadle::schedule {

/// The problem after the changes that come before any loop is tagged: reductions hoisted,
/// producers inlined or fused into their consumers, and shared loops copied.
[[nodiscard]] Problem restructured(const Problem& problem);

/// The problem with transposed copies of the inputs that lanes would read often, and far apart,
/// and with the costly values kept that it would compute twice.
[[nodiscard]] Problem packed(const Problem& problem);

/// The problem with `kernel`, a transformation of its own.
[[nodiscard]] Problem with_kernel(const Problem& problem, const Kernel& kernel);

}  // namespace treadle::schedule
