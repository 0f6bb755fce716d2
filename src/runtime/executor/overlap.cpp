#include "runtime/executor/overlap.hpp"

#include <algorithm>
#include <cstdlib>
#include <numeric>

namespace treadle::runtime {
namespace {

/// The bytes of an array as runs of `length` from `start`, a multiple of `period` apart.
struct Runs {
  std::int64_t start = 0;
  std::int64_t length = 0;
  std::int64_t period = 0;
};

/// Axes whose strides are below `threshold` lie within a run.
Runs runs_of(const Array& array, std::int64_t threshold) {
  Runs runs{reinterpret_cast<std::intptr_t>(array.address()), array.dtype().bytes(), 0};
  for (std::size_t axis = 0; axis < array.ndim(); ++axis) {
    const std::int64_t stride = array.strides()[axis];
    const std::int64_t reach = stride * (array.shape()[axis] - 1);
    if (std::abs(stride) < threshold) {
      runs.start += std::min<std::int64_t>(reach, 0);
      runs.length += std::abs(reach);
    } else if (reach != 0) {
      runs.period = std::gcd(runs.period, stride);
    }
  }
  return runs;
}

}  // namespace

bool may_share_elements(const Array& a, const Array& b) {
  if (!a.may_overlap(b)) {
    return false;
  }
  const auto separates = [&](std::int64_t stride) {
    const Runs first = runs_of(a, std::abs(stride));
    const Runs second = runs_of(b, std::abs(stride));
    const std::int64_t period = std::gcd(first.period, second.period);
    if (period == 0) {
      return false;
    }
    const std::int64_t gap = ((second.start - first.start) % period + period) % period;
    return gap >= first.length && gap + second.length <= period;
  };
  return std::ranges::none_of(a.strides(), separates) &&
         std::ranges::none_of(b.strides(), separates);
}

}  // namespace treadle::runtime
