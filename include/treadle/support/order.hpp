#pragma once

#include <cstdint>

namespace treadle {

/// Which axis of a dense array is the fastest: the last, or the first.
enum class Order : std::uint8_t { row_major, column_major };

}  // namespace treadle
