#pragma once

#include "lower/plan.hpp"

namespace treadle::lowering {

/// Sets the program's `offset_type` and `narrow_offsets`: 32 bits if every array and every loop is
/// short enough, or can be found so at the call.
void choose_offset_type(Plan& plan, lowered::Program& program);

}  // namespace treadle::lowering
