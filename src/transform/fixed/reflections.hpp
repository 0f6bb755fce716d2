#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "transform/fixed/rows.hpp"

namespace treadle::fixed {

struct Matrix {
  Matrix(std::size_t rows, std::size_t columns)
      : rows(rows), columns(columns), entries(rows * columns) {}
  [[nodiscard]] Coefficient& at(std::size_t row, std::size_t column) {
    return entries[row * columns + column];
  }
  [[nodiscard]] Coefficient at(std::size_t row, std::size_t column) const {
    return entries[row * columns + column];
  }

  std::size_t rows;
  std::size_t columns;
  std::vector<Coefficient> entries;
};

/// A permutation with signs that is its own inverse.
struct Mirror {
  std::vector<std::size_t> image;
  std::vector<double> sign;

  /// The first of each pair, and those that are their own image with this sign.
  [[nodiscard]] std::vector<std::size_t> representatives(double parity) const;
};

/// `a[rows.image[i], columns.image[j]] = rows.sign[i] * columns.sign[j] * a[i, j]`
struct Reflection {
  Mirror rows;
  Mirror columns;
};

/// The block that takes the even (`parity` 1) or odd (-1) parts of the operands to those of the
/// results, over the representatives of that parity. Entries up to `tolerance` become zero.
[[nodiscard]] Matrix half_of(const Matrix& matrix, const Reflection& reflection, double parity,
                             double tolerance);

/// The reflection that saves the most operations, if one saves any. The matrix must be connected,
/// and entries are equal within `tolerance`. The search gives up after a fixed amount of work.
[[nodiscard]] std::optional<Reflection> best_reflection(const Matrix& matrix, double tolerance);

}  // namespace treadle::fixed
