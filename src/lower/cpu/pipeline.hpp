#pragma once

#include <vector>

#include "lower/cpu/passes.hpp"
#include "treadle/lower/program.hpp"

namespace treadle::cpu {

/// Turns the work items of every launch into plain loops, cut at the barriers. What is left is the
/// work of one group, in terms of `Op::group_id`, with 64-bit loops and no intrinsic.
void serialize_work_items(lowered::Program& program);

/// Runs every pass on each launch, whose body then does the work of a range of groups. Gives the
/// functions that each launch calls.
[[nodiscard]] std::vector<std::vector<Part>> optimize(lowered::Program& program);

}  // namespace treadle::cpu
