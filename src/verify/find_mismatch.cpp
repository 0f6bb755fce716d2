#include <algorithm>
#include <cmath>

#include "support/format.hpp"
#include "treadle/verify/auto_test.hpp"
#include "verify/cell.hpp"

namespace treadle {
namespace {

using verify::Cell;

/// One scalar of each element of an array.
class Column {
 public:
  Column(const HostArray& array, const verify::Leaf& leaf)
      : first_(array.data() + leaf.offset),
        step_(array.dtype().bytes()),
        load_(verify::codec_of(leaf.type).load) {}
  Cell operator[](std::int64_t index) const { return load_(first_ + index * step_); }

 private:
  const std::byte* first_;
  std::int64_t step_;
  Cell (*load_)(const std::byte*);
};

double magnitude(Cell cell) { return std::max(std::fabs(cell.real), std::fabs(cell.imag)); }
bool is_finite(Cell cell) { return std::isfinite(cell.real) && std::isfinite(cell.imag); }

double mean_magnitude(const Column& column, std::int64_t count) {
  double mean = 0;
  for (std::int64_t k = 0; k < count; ++k) {
    mean += is_finite(column[k]) ? magnitude(column[k]) / static_cast<double>(count) : 0;
  }
  return mean;
}

/// By how much two floats differ past what is allowed; not positive if they agree.
double excess(Cell got, Cell expected, DType type, double tolerance, double mean) {
  if (is_finite(got) && is_finite(expected)) {
    return magnitude(verify::float_cell(got.number() - expected.number())) -
           tolerance * (magnitude(expected) + mean);
  }
  // Which parts of a complex result overflow depends on the formula.
  const bool agree = type.is_complex() ? is_finite(got) == is_finite(expected)
                                       : got.real == expected.real ||
                                             (std::isnan(got.real) && std::isnan(expected.real));
  return agree ? 0 : HUGE_VAL;
}

std::string show(Cell cell, DType type) {
  if (type.is_complex()) {
    return fmt::format("({}{:+}j)", cell.real, cell.imag);
  }
  return type.is_float()  ? fmt::to_string(cell.real)
         : type == uint64 ? fmt::to_string(static_cast<std::uint64_t>(cell.integer))
                          : fmt::to_string(cell.integer);
}

Shape subscripts_of(std::int64_t index, Shape shape) {
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    const std::int64_t extent = shape[axis];
    shape[axis] = index % extent;
    index /= extent;
  }
  return shape;
}

}  // namespace

double tolerance_of(DType type) {
  switch (type.real_part().scalar) {
    case Scalar::bfloat16:
      return 5e-2;
    case Scalar::float16:
      return 1e-2;
    case Scalar::float32:
      return 2e-4;
    case Scalar::float64:
      return 1e-10;
    default:
      return 0;
  }
}

std::optional<std::string> find_mismatch(const HostArray& got, const HostArray& expected,
                                         std::optional<double> tolerance) {
  if (got.dtype() != expected.dtype() || got.shape() != expected.shape()) {
    return fmt::format("it is {} of shape ({}) instead of {} of shape ({})", got.dtype(),
                       fmt::join(got.shape(), ", "), expected.dtype(),
                       fmt::join(expected.shape(), ", "));
  }
  const std::int64_t count = got.size();
  for (const verify::Leaf& leaf : verify::leaves_of(got.dtype())) {
    const Column ours(got, leaf);
    const Column theirs(expected, leaf);
    const bool is_exact = !leaf.type.is_float() && !leaf.type.is_complex();
    const double allowed = tolerance.value_or(tolerance_of(leaf.type));
    const double mean = is_exact ? 0 : mean_magnitude(theirs, count);
    std::int64_t wrong = 0;
    std::pair<double, std::int64_t> worst{0, 0};
    for (std::int64_t k = 0; k < count; ++k) {
      const double by = is_exact ? (ours[k].integer == theirs[k].integer ? 0 : 1)
                                 : excess(ours[k], theirs[k], leaf.type, allowed, mean);
      wrong += by > 0 ? 1 : 0;
      worst = by > worst.first ? std::pair(by, k) : worst;
    }
    if (wrong > 0) {
      return fmt::format("{} of {} elements differ; [{}] holds {} instead of {}", wrong, count,
                         fmt::join(subscripts_of(worst.second, got.shape()), ", "),
                         show(ours[worst.second], leaf.type),
                         show(theirs[worst.second], leaf.type));
    }
  }
  return std::nullopt;
}

}  // namespace treadle
