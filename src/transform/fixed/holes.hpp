#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "transform/fixed/phases.hpp"

namespace treadle::fixed {

struct HoleTables {
  /// Declares a read-only table, and gives its name.
  std::function<Symbol(Symbol stem, const HostArray& values)> add;
  bool in_vectors = false;  ///< Coefficients have a vector type, which a GPU loads whole.
};

/// The value of each hole at instance `task` and step `step`: a literal, an index that rises
/// evenly, or else an element of a table.
[[nodiscard]] Substitution fill_holes(const Phase& phase, const Expr& task, const Expr& step,
                                      const HoleTables& tables);

/// A phase of single rows, in blocks of one size for a matrix instruction.
struct MatrixBlocks {
  Phase phase;  ///< `rows` instances for each block. Added rows repeat one, and added terms are 0.
  std::int64_t rows = 0;
  std::vector<std::int32_t> real_rows;  ///< For each block.
};

/// Neighbouring instances that read the same operands form a block, of at most `most_rows`.
[[nodiscard]] MatrixBlocks as_matrix_blocks(const Phase& phase, std::int64_t most_rows,
                                            std::int64_t depth);

/// `fill_holes` for a row of a block. Operands are the same for all rows, and the coefficients that
/// a warp loads together lie together.
[[nodiscard]] Substitution fill_holes(const MatrixBlocks& blocks, const Expr& block,
                                      const Expr& row, const Expr& step, const HoleTables& tables);

}  // namespace treadle::fixed
