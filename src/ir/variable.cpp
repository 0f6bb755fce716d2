#include "treadle/ir/variable.hpp"

#include <algorithm>
#include <numeric>

#include "treadle/ir/linear.hpp"

namespace treadle {
namespace {

/// The room that an axis takes: a vector of three takes that of four.
Expr padded_extent(const Axis& axis) {
  const bool is_padded = axis.kind == Axis::Kind::vector && constant_index(axis.extent) == 3;
  return is_padded ? Expr(4) : axis.extent;
}

}  // namespace

Exprs strides_of(const Variable& array) {
  const std::vector<Axis>& axes = array.axes;
  std::vector<std::size_t> fastest_first(axes.size());
  std::iota(fastest_first.rbegin(), fastest_first.rend(), 0);
  std::ranges::stable_sort(fastest_first, {}, [&](std::size_t k) {
    const int tier = axes[k].kind == Axis::Kind::vector    ? 0
                     : axes[k].kind == Axis::Kind::strided ? 1
                                                           : 2;
    return std::pair(tier, axes[k].level);
  });
  Exprs strides(axes.size());
  Expr dense = 1;
  for (const std::size_t k : fastest_first) {
    strides[k] = axes[k].stride.null() ? dense : axes[k].stride;
    const bool is_known = !strides[k].null() && !axes[k].extent.null();
    dense = is_known && k != fastest_first.back()
                ? simplify_index(strides[k] * padded_extent(axes[k]))
                : Expr();
  }
  return strides;
}

Expr span_of(const Variable& array) {
  const Exprs strides = strides_of(array);
  const bool is_dense =
      std::ranges::all_of(array.axes, [](const Axis& axis) { return axis.stride.null(); });
  Expr span = 1;
  for (std::size_t k = 0; k < strides.size(); ++k) {
    const Expr extent = padded_extent(array.axes[k]);
    if (extent.null() || strides[k].null()) {
      return {};
    }
    span = is_dense ? span * extent : span + strides[k] * (extent - 1);
  }
  return simplify_index(span);
}

std::vector<Axis> axes_of(const Exprs& extents) {
  std::vector<Axis> axes;
  axes.reserve(extents.size());
  for (const Expr& extent : extents) {
    axes.push_back({.extent = extent});
  }
  return axes;
}

}  // namespace treadle
