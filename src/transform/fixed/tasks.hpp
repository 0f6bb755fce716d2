#pragma once

#include <vector>

#include "transform/fixed/column.hpp"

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

/// Cuts a column into blocks of at most `rows` rows and the arithmetic between them, by rising
/// level. Loads that `pack_from` blocks share, on average, are first copied by tasks of their own.
[[nodiscard]] std::vector<Task> cut_into_tasks(Column& column, int rows, int pack_from);

}  // namespace treadle::fixed
