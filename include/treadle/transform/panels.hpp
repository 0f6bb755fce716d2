#pragma once

#include <cstdint>
#include <string>

#include "treadle/ir/kernel.hpp"

namespace treadle {

struct PanelOptions {
  int lanes = 8;            ///< Columns in a vector.
  int vectors = 2;          ///< Vectors in a row of the register tile, which is as wide as a panel.
  int rows = 4;             ///< Rows in the register tile.
  std::int64_t panels = 4;  ///< Panels in a group's block of the result.
  std::int64_t row_tiles = 64;  ///< Register tiles down that block.
  std::int64_t depth = 257;     ///< Terms that are summed in one pass over the block.
  /// Where several loops are rows, columns or summed, those above concern the fastest. These are
  /// how many iterations of the second fastest a block or a pass takes.
  std::int64_t outer_rows = 1;
  std::int64_t outer_columns = 1;
  std::int64_t outer_depth = 3;
  std::int64_t third_depth = 1;  ///< The same for the third fastest summed loop.
  bool pack_right = true;        ///< Copy the right operands into panels once a pass.
  std::int64_t pack_left = 0;    ///< Copy the left operands for this many tiles at a time.
  std::int64_t prefetch = 0;     ///< Ask the cache for the operands of the batch this far ahead.
  /// Groups that share the passes of a sum. A second launch adds up their totals.
  std::int64_t parts = 1;
  std::string within{};  ///< The contraction's statements, if the kernel has others.
};

/// Schedules the kernel's contraction (see analysis/contraction.hpp) for a CPU. Each group computes
/// one block of the result from operands that lie in the order in which they are read:
///
///   for each pass over `depth` terms:
///     right_panels[panel, k, column] = b[k, j]
///     for each tile of rows, for each panel:
///       tile = 0, or what the pass before left
///       for k: tile[row, column] += a[i, k] * right_panels[panel, k, column]
///       c[i, j] = tile[row, column] in the last pass
///
/// Element-wise work on an operand is done as it is packed, and that on the result as it is
/// stored. Local memory holds the panels and, unless one pass is known to be enough, the block.
///
/// Sums of halves are kept in float32. An update keeps its type and the order of its terms.
///
/// Throws Error unless the statements are one contraction with no schedule. Cost: linear in the
/// statements.
[[nodiscard]] Kernel pack_panels(const Kernel& kernel, const PanelOptions& options = {});

}  // namespace treadle
