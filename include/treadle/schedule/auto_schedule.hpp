#pragma once

#include <cstdint>
#include <map>

#include "treadle/ir/kernel.hpp"
#include "treadle/support/target.hpp"

namespace treadle {

/// The usual values of a kernel's sizes. One that is left out is taken from `approximately`, or
/// else to be large.
using Sizes = std::map<Symbol, std::int64_t>;

/// The value that stands for all sizes that get the same schedule as `size`.
[[nodiscard]] std::int64_t size_class(std::int64_t size);

/// Whether a loop is split or tagged. A call schedules a kernel for which this is false.
[[nodiscard]] bool has_schedule(const Kernel& kernel);

/// `kernel` with ordinary transformations applied that make it fast on `target`. Nothing is
/// measured, so the same input gives the same schedule, and the result is right for all sizes. A
/// loop that cannot run in parallel stays sequential; a kernel that has a schedule is returned
/// as it is. The types of the inputs should be known, or the schedule assumes float64.
///
/// Cost: linear in the statements.
[[nodiscard]] Kernel auto_schedule(const Kernel& kernel, const Target& target,
                                   const Sizes& sizes = {});

}  // namespace treadle
