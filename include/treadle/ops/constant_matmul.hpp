#pragma once

#include <complex>
#include <cstdint>
#include <string>

#include "treadle/transform/fixed_arrays.hpp"

namespace treadle {

struct ConstantMatmulOptions {
  std::complex<double> alpha = 1;
  std::complex<double> beta = 0;  ///< With 0, `c` is never read.
  /// Of `b` and `c`: float32, float64, complex64 or complex128. By default that of A, with float64
  /// for integers, and complex if `alpha` or `beta` is.
  DType dtype{};
  std::string name = "constant_matmul";
  FixOptions fixing{};
  bool symmetries = false;  ///< Also apply `factor_symmetries`.
};

/// The kernel `c = alpha*A*b + beta*c` for arrays `b[k, n]` and `c[m, n]`, specialised on the
/// m-by-k matrix A by `fix_arrays`. Its loop over the columns is `e`, and it has no schedule.
/// Each `alpha*A[i, j]` is rounded once.
///
/// Throws Error unless A is a matrix within `limits::operator_extent`, and for complex numbers in
/// a real kernel.
[[nodiscard]] Kernel make_constant_matmul(const HostArray& a,
                                          const ConstantMatmulOptions& options = {});

namespace limits {
/// Rows or columns of a constant matrix.
inline constexpr std::int64_t operator_extent = 4096;
}  // namespace limits

/// Throws the Error of `make_constant_matmul` for a matrix of this shape.
void check_operator_shape(const Shape& shape);

}  // namespace treadle
