#pragma once

#include <cstdint>

#include "transform/fixed/column.hpp"

namespace treadle::fixed {

struct StraightOrder {
  NodeIds nodes;
  std::int64_t live_bytes = 0;  ///< The most that is held at once.
};

/// An order for straight-line code that holds few values at once. Either each row is computed
/// whole when it is needed, or the last operator takes its operands as they come and keeps all its
/// sums, for which its rows are cut into parts.
[[nodiscard]] StraightOrder order_straight(Column& column);

}  // namespace treadle::fixed
