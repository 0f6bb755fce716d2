#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "treadle/ops/array_math.hpp"

/// What the operations on arrays share.
namespace treadle::ops {

/// The kernel that `make` gave for this key, which keeps its compiled code.
[[nodiscard]] Kernel remembered_kernel(const std::string& key, const std::function<Kernel()>& make);

/// Turns arrays of the shape of `leader` into views with as few axes as they and it allow, at
/// least one, in its order from slowest to fastest. Elements keep their partners.
void merge_axes(std::span<Array> arrays, Layout leader);

/// "{[i0, i1]: 0 <= i0 < n0 and 0 <= i1 < n1}", "i0, i1" and "n0, n1".
struct Box {
  explicit Box(std::size_t rank);
  std::string domain;
  std::string indices;
  std::string extents;
};

}  // namespace treadle::ops
