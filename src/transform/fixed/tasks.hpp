#pragma once

#include <vector>

#include "transform/fixed/column.hpp"
#include "treadle/transform/fixed_arrays.hpp"

namespace treadle::fixed {

/// Nodes that are computed together, in registers. Values pass between tasks through memory.
struct Task {
  int level = 0;  ///< Tasks of one level do not need each other.
  /// Rows that are summed first, by one loop over `loop_operands`. These have one type, and are
  /// all loads of one pattern or all values of other tasks.
  NodeIds loop_rows{};
  NodeIds loop_operands{};
  NodeIds nodes{};  ///< The others, each after its operands. Leaves are left out.
};

/// Cuts a column into blocks of rows and the arithmetic between them, by rising level. For a matrix
/// instruction, each row of a block that is summed by a loop is a task of its own.
[[nodiscard]] std::vector<Task> cut_into_tasks(Column& column, const OperatorTiling& tiling);

}  // namespace treadle::fixed
