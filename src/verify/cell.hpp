#pragma once

#include <complex>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "treadle/ir/expr.hpp"

/// The interpreter's scalars and their arithmetic.
namespace treadle::verify {

/// A scalar of any type, widened: an integer or a bool to 64 bits, a float to double.
struct Cell {
  union {
    std::int64_t integer;
    double real;
  };
  double imag;

  [[nodiscard]] std::complex<double> number() const { return {real, imag}; }
};

inline Cell integer_cell(std::int64_t value) { return {.integer = value, .imag = 0}; }
inline Cell float_cell(std::complex<double> value) {
  return {.real = value.real(), .imag = value.imag()};
}

using Unary = Cell (*)(Cell);
using Binary = Cell (*)(Cell, Cell);

/// How a scalar type lies in memory. `narrow` wraps or rounds a wide result to the type.
struct Codec {
  Cell (*load)(const std::byte*);
  void (*store)(std::byte*, Cell);
  Unary narrow;
};
[[nodiscard]] Codec codec_of(DType scalar);

/// As NumPy's `astype`. A float outside an integer type's range has no defined result.
[[nodiscard]] Cell convert(Cell value, DType from, DType to);

/// One scalar of a vector or a record.
struct Leaf {
  DType type;
  std::int64_t offset = 0;
};
[[nodiscard]] std::vector<Leaf> leaves_of(DType type);

// For operands of scalar type `type`. The results are still to be narrowed.
[[nodiscard]] Unary unary_operator(Op op, DType type);
[[nodiscard]] Binary binary_operator(Op op, DType type);

/// A scalar row of `builtin_functions()` on up to three operands, of which the first has `type`.
using Function = Cell (*)(const Cell* operands, DType type);
[[nodiscard]] Function builtin_function(Symbol name, DType type);

/// The bits of a random row, from the lanes of its counter followed by those of its key.
using Generator = std::uint64_t (*)(const std::uint64_t* words, std::size_t lane);
[[nodiscard]] Generator random_generator(Symbol name);

}  // namespace treadle::verify
