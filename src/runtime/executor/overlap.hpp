#pragma once

#include "treadle/runtime/array.hpp"

namespace treadle::runtime {

/// False only if the two have no byte in common. Tells apart interleaved views and the blocks of
/// one matrix, whose ranges meet.
[[nodiscard]] bool may_share_elements(const Array& a, const Array& b);

}  // namespace treadle::runtime
