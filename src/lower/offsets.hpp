#pragma once

#include "lower/plan.hpp"

namespace treadle::lowering {

/// Sets the program's `offset_type` and `narrow_offsets`: 32 bits if they hold every offset, every
/// loop and all arithmetic on loops and sizes, or can be found to at the call.
void choose_offset_type(Plan& plan, lowered::Program& program);

}  // namespace treadle::lowering
