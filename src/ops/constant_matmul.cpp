#include "treadle/ops/constant_matmul.hpp"

#include <algorithm>

#include "support/format.hpp"
#include "transform/fixed/rows.hpp"
#include "treadle/parse/make_kernel.hpp"
#include "treadle/support/error.hpp"
#include "treadle/support/number.hpp"

namespace treadle {
namespace {

DType dtype_for(const HostArray& a, const ConstantMatmulOptions& options) {
  const bool has_complex_factor = options.alpha.imag() != 0 || options.beta.imag() != 0;
  DType type = options.dtype;
  if (!type.known()) {
    type = a.dtype().is_float() || a.dtype().is_complex() ? promote(a.dtype(), float32) : float64;
    type = has_complex_factor ? promote(type, complex64) : type;
  }
  if ((type.real_part() != float32 && type.real_part() != float64) || a.dtype().is_vector() ||
      a.dtype().is_record()) {
    throw Error(
        ErrorCode::argument_type,
        fmt::format("there is no constant product of dtype {} for an A of {}", type, a.dtype()),
        "use float32, float64, complex64 or complex128");
  }
  if (!type.is_complex() && (a.dtype().is_complex() || has_complex_factor)) {
    const char* culprit = a.dtype().is_complex()      ? "A"
                          : options.alpha.imag() != 0 ? "alpha"
                                                      : "beta";
    throw Error(ErrorCode::argument_type,
                fmt::format("{} is complex, but the kernel's dtype is {}", culprit, type),
                fmt::format("use dtype {}", promote(type, complex64)));
  }
  return type;
}

/// `alpha*a`, which stays real where it can, since that halves the work.
HostArray scaled(const HostArray& a, std::complex<double> alpha, DType kernel_type) {
  const DType from = a.dtype();
  const DType to = from.is_complex() || alpha.imag() != 0 ? kernel_type : kernel_type.real_part();
  if (from == to && alpha == 1.0) {
    return a;
  }
  const HostArray result(to, a.shape());
  for (std::int64_t k = 0, size = a.size(); k < size; ++k) {
    const std::complex<double> entry = Number(from, a.data() + k * from.bytes()).to_complex();
    const std::complex<double> product = alpha.imag() == 0 ? entry * alpha.real() : entry * alpha;
    const Number number = (to.is_complex() ? Number(product) : Number(product.real())).as(to);
    std::copy_n(number.data(), to.bytes(), result.data() + k * to.bytes());
  }
  return result;
}

std::string old_value(std::complex<double> beta, DType type) {
  if (beta == 0.0) {
    return "";
  }
  if (beta == 1.0 || beta == -1.0) {
    return beta == 1.0 ? " + c[i, e]" : " - c[i, e]";
  }
  return fmt::format(" + ({})*c[i, e]",
                     fixed::literal_of(beta, beta.imag() == 0 ? type.real_part() : type));
}

}  // namespace

void check_operator_shape(const Shape& shape) {
  if (shape.size() != 2) {
    throw Error(ErrorCode::shape,
                fmt::format("A must be a matrix, but has shape ({})", fmt::join(shape, ", ")));
  }
  if (std::ranges::max(shape) > limits::operator_extent) {
    throw Error(ErrorCode::limit,
                fmt::format("A is {} by {}, past the limit of {} rows or columns", shape[0],
                            shape[1], limits::operator_extent),
                "pass it as an argument of a kernel, or use a sparse matrix");
  }
}

Kernel make_constant_matmul(const HostArray& a, const ConstantMatmulOptions& options) {
  check_operator_shape(a.shape());
  const DType type = dtype_for(a, options);
  const HostArray values = scaled(a, options.alpha, type);
  const std::int64_t rows = a.shape()[0];
  const std::int64_t terms = a.shape()[1];

  Variable b = global_arg("b", type, {terms, variable("n")});
  b.is_input = true;
  Variable c = global_arg("c", type, {rows, variable("n")});
  c.is_input = options.beta != 0.0;
  c.is_output = true;
  Variable width = value_arg("n", int32);
  width.approximately = std::int64_t{1} << 20;
  const Kernel product = make_kernel(
      {"{[e]: 0 <= e < n}", fmt::format("{{[i]: 0 <= i < {}}}", rows),
       fmt::format("{{[j]: 0 <= j < {}}}", terms)},
      "c[i, e] = sum(j, A[i, j]*b[j, e])" + old_value(options.beta, type),
      {global_arg("A", values.dtype(), {rows, terms}), b, c, width}, {.name = options.name});
  const Kernel fixed = fix_arrays(product, {{"A", values}}, options.fixing);
  return options.symmetries ? factor_symmetries(fixed) : fixed;
}

}  // namespace treadle
