#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "treadle/support/dtype.hpp"

namespace treadle {

/// An element of a matrix.
struct Place {
  int row = 0;
  int column = 0;
};

/// An instruction with which the 32 lanes of a warp add `left * right` to an accumulator, each
/// lane holding some elements of each matrix. `left` is `rows` by `depth`, and `right` is `depth`
/// by 8.
struct MatrixInstruction {
  enum class Unit : std::uint8_t {
    warp,  ///< `mma.sync`, on operands in registers.
    /// `wgmma`: four warps, each with `rows` of their own, take up to 32 right operands at once.
    /// Both operands lie in swizzled local memory.
    warpgroup,
  };
  static constexpr int lanes = 32;
  static constexpr int columns = 8;

  std::string_view name;
  Unit unit = Unit::warp;
  int rows = 16;
  int depth = 8;
  DType operand{};
  DType accumulator{};
  std::string_view operand_format;  ///< As PTX spells it. tf32 keeps 11 bits of a float32.
  int compute_capability = 0;       ///< The least that has it; for `wgmma`, the only one.

  [[nodiscard]] constexpr int left_elements() const { return rows * depth / lanes; }
  [[nodiscard]] constexpr int right_elements() const { return depth * columns / lanes; }
  [[nodiscard]] constexpr int accumulator_elements() const { return rows * columns / lanes; }
  /// How many neighbours along the sum share a register.
  [[nodiscard]] constexpr int packing() const {
    return operand == float16 || operand == bfloat16 ? 2 : 1;
  }

  // Where a lane's element lies in its matrix.
  [[nodiscard]] constexpr Place left_place(int lane, int element) const {
    const int word = element / packing();
    return {lane / 4 + word % (rows / 8) * 8,
            (word / (rows / 8) * 4 + lane % 4) * packing() + element % packing()};
  }
  [[nodiscard]] constexpr Place right_place(int lane, int element) const {
    return {(element / packing() * 4 + lane % 4) * packing() + element % packing(), lane / 4};
  }
  [[nodiscard]] static constexpr Place accumulator_place(int lane, int element) {
    return {lane / 4 + element / 2 * 8, lane % 4 * 2 + element % 2};
  }

  [[nodiscard]] constexpr bool runs_on(int capability) const {
    return unit == Unit::warpgroup ? capability == compute_capability
                                   : capability >= compute_capability;
  }
};

/// For each operand type, the fastest comes first.
[[nodiscard]] std::span<const MatrixInstruction> matrix_instructions();
/// Throws Error, naming the nearest, if there is none of this name.
[[nodiscard]] const MatrixInstruction& matrix_instruction(std::string_view name);

}  // namespace treadle
