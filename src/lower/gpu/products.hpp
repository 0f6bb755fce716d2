#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "lower/gpu/work.hpp"
#include "treadle/ir/matrix_instruction.hpp"

namespace treadle::gpu {

/// A tensorized update `accumulator += left * right`, with the loops around it up to the summed
/// one.
///
/// Each work item keeps the accumulators that the ordinary nest gives it. The instruction does not
/// care which rows and columns those are, as long as the operands are loaded to match: so a warp is
/// any 8 neighbours on the row axis by 4 on the column axis, and a work item's rows and columns
/// pair up in the order of their loops.
struct Product {
  const MatrixInstruction* instruction = nullptr;
  Expr accumulator;
  Expr left;  ///< Of the instruction's operand type, and zero where the nest skips it.
  Expr right;
  bool is_subtracted = false;
  std::vector<Substitution> rows;  ///< The values of the loops that only `left` names.
  std::vector<Substitution> columns;
  std::size_t row_axis = 1;
  std::size_t column_axis = 0;
  Symbol summed;
  std::int64_t first = 0;
  std::int64_t depth = 0;

  [[nodiscard]] Expr accumulator_at(std::size_t row, std::size_t column) const;
  [[nodiscard]] Expr instruction_number() const;
};

[[noreturn]] void refuse(const Work& work, const Expr& accumulator, const std::string& condition,
                         std::string help = {});

/// Loads of fragments, and `mma.sync`, in one loop for all the products.
[[nodiscard]] Block warp_products(Work& work, const std::vector<Product>& products);
/// One batch of `wgmma` for all the products, and the wait for it.
[[nodiscard]] Block warpgroup_products(Work& work, const std::vector<Product>& products);

}  // namespace treadle::gpu
