#pragma once

#include <cstddef>
#include <vector>

/// Covering the entries of a sparse matrix by blocks that are nearly dense.
namespace treadle::fixed {

/// Numbers of rows or of columns, rising.
using Support = std::vector<std::size_t>;

struct Block {
  Support rows;
  Support columns;
  /// Blocks of one pass have no row in common.
  int pass = 0;
  /// Written out entry by entry. Any other block is a loop over its columns, zeros included.
  bool is_small = false;
};

/// Blocks that hold each entry once, by rising pass. `supports` has the columns of each row. A
/// block that is not small has at most `most_rows` rows, and small ones come in few patterns.
[[nodiscard]] std::vector<Block> find_blocks(const std::vector<Support>& supports,
                                             std::size_t most_rows);

}  // namespace treadle::fixed
