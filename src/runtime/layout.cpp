#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "support/format.hpp"
#include "treadle/runtime/array.hpp"
#include "treadle/support/error.hpp"

namespace treadle {
namespace {

[[noreturn]] void refuse_size(const Layout& layout) {
  throw Error(ErrorCode::out_of_memory,
              fmt::format("an array of shape ({}) is larger than any memory",
                          fmt::join(layout.shape, ", ")));
}

[[noreturn]] void refuse_axes(const Layout& layout) {
  throw Error(ErrorCode::argument_value,
              fmt::format("no array has shape ({}) and strides ({})", fmt::join(layout.shape, ", "),
                          fmt::join(layout.strides, ", ")));
}

void check_axis(const Array& array, std::size_t axis) {
  if (axis >= array.ndim()) {
    throw Error(ErrorCode::bounds,
                fmt::format("an array with {} axes has no axis {}", array.ndim(), axis));
  }
}

void check_index(const Array& array, std::size_t axis, std::int64_t index) {
  if (index < 0 || index >= array.shape()[axis]) {
    throw Error(ErrorCode::bounds, fmt::format("index {} is outside axis {}, of length {}", index,
                                               axis, array.shape()[axis]));
  }
}

}  // namespace

Layout Layout::dense(DType dtype, Shape shape, Order order) {
  const std::size_t rank = shape.size();
  Layout layout{dtype, std::move(shape), Shape(rank)};
  if (!dtype.known()) {
    throw Error(ErrorCode::argument_type, "an array needs a type");
  }
  std::int64_t stride = dtype.bytes();
  for (std::size_t k = 0; k < rank; ++k) {
    const std::size_t axis = order == Order::row_major ? rank - 1 - k : k;
    const std::int64_t extent = layout.shape[axis];
    if (extent < 0) {
      throw Error(ErrorCode::argument_value, fmt::format("the shape ({}) has a negative extent",
                                                         fmt::join(layout.shape, ", ")));
    }
    layout.strides[axis] = stride;
    if (__builtin_mul_overflow(stride, std::max<std::int64_t>(extent, 1), &stride)) {
      refuse_size(layout);
    }
  }
  return layout;
}

std::int64_t Layout::size() const {
  return std::accumulate(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies());
}

bool Layout::is_contiguous(Order order) const {
  std::int64_t stride = dtype.bytes();
  for (std::size_t k = 0; k < shape.size(); ++k) {
    const std::size_t axis = order == Order::row_major ? shape.size() - 1 - k : k;
    if (shape[axis] != 1 && strides[axis] != stride) {
      return size() == 0;
    }
    stride *= shape[axis];
  }
  return true;
}

Order Layout::order() const {
  return !is_contiguous() && is_contiguous(Order::column_major) ? Order::column_major
                                                                : Order::row_major;
}

Layout::Range Layout::range() const {
  if (strides.size() != shape.size()) {
    refuse_axes(*this);
  }
  std::int64_t first = offset;
  std::int64_t last = 0;
  bool overflows = __builtin_add_overflow(offset, dtype.bytes(), &last);
  bool is_empty = false;
  const std::int64_t* stride = strides.data();
  for (const std::int64_t extent : shape) {
    if (extent < 0) {
      refuse_axes(*this);
    }
    std::int64_t reach = 0;
    is_empty |= extent == 0;
    overflows |= __builtin_mul_overflow(extent - 1, *stride++, &reach);
    overflows |= __builtin_add_overflow(first, std::min<std::int64_t>(reach, 0), &first);
    overflows |= __builtin_add_overflow(last, std::max<std::int64_t>(reach, 0), &last);
  }
  if (overflows && !is_empty) {
    refuse_size(*this);
  }
  return is_empty ? Range{} : Range{first, last};
}

Array Array::slice(std::size_t axis, std::int64_t first, std::int64_t count,
                   std::int64_t step) const {
  check_axis(*this, axis);
  Layout part = layout_;
  if (count > 0) {
    check_index(*this, axis, first);
    part.offset += first * part.strides[axis];
  }
  if (count > 1) {
    check_index(*this, axis, std::abs(step) < shape()[axis] ? first + (count - 1) * step : step);
    part.strides[axis] *= step;
  }
  part.shape[axis] = count;
  return with_layout(std::move(part));
}

Array Array::at(std::size_t axis, std::int64_t index) const {
  check_axis(*this, axis);
  const std::int64_t extent = shape()[axis];
  Layout part = slice(axis, index < 0 && index >= -extent ? index + extent : index, 1).layout();
  part.shape.erase(part.shape.begin() + static_cast<std::ptrdiff_t>(axis));
  part.strides.erase(part.strides.begin() + static_cast<std::ptrdiff_t>(axis));
  return with_layout(std::move(part));
}

Array Array::transpose(const std::vector<int>& axes) const {
  const int rank = static_cast<int>(ndim());
  Shape all(rank);
  std::iota(all.rbegin(), all.rend(), 0);
  Shape order = axes.empty() ? all : Shape(axes.begin(), axes.end());
  for (std::int64_t& axis : order) {
    axis += axis < 0 ? rank : 0;
  }
  if (!std::ranges::is_permutation(order, all)) {
    throw Error(ErrorCode::argument_value, fmt::format("({}) does not name each of {} axes once",
                                                       fmt::join(axes, ", "), rank));
  }
  Layout turned = layout_;
  for (int k = 0; k < rank; ++k) {
    turned.shape[k] = shape()[order[k]];
    turned.strides[k] = strides()[order[k]];
  }
  return with_layout(std::move(turned));
}

Array Array::reshape(Shape shape, Order order) const {
  Shape extents = shape;
  if (const auto open = std::ranges::find(extents, -1); open != extents.end()) {
    *open = 1;
    *open = size() / std::max<std::int64_t>(1, Layout::dense(dtype(), extents).size());
  }
  Layout shaped = Layout::dense(dtype(), std::move(extents), order);
  if (shaped.shape == layout_.shape) {
    return *this;
  }
  if (shaped.size() != size()) {
    throw Error(ErrorCode::argument_value,
                fmt::format("cannot reshape {} elements to ({})", size(), fmt::join(shape, ", ")));
  }
  if (!layout_.is_contiguous(order)) {
    throw Error(ErrorCode::argument_value, "cannot reshape an array that is not contiguous",
                "reshape a copy() of it");
  }
  shaped.offset = offset();
  return with_layout(std::move(shaped));
}

Array Array::view_as(DType dtype) const {
  Layout other = layout_;
  other.dtype = dtype;
  const std::int64_t old_bytes = layout_.dtype.bytes();
  if (dtype.bytes() != old_bytes) {
    if (ndim() == 0 || dtype.bytes() == 0 ||
        (shape().back() != 1 && strides().back() != old_bytes) ||
        shape().back() * old_bytes % dtype.bytes() != 0) {
      throw Error(ErrorCode::argument_value,
                  fmt::format("cannot view this array of {} as {}", layout_.dtype, dtype),
                  "the last axis must be contiguous and hold a whole number of the new elements");
    }
    other.shape.back() = shape().back() * old_bytes / dtype.bytes();
    other.strides.back() = dtype.bytes();
  }
  return with_layout(std::move(other));
}

Array Array::broadcast_to(const Shape& shape) const {
  Layout wide{dtype(), shape, Shape(shape.size()), offset()};
  bool fits = shape.size() >= ndim();
  for (std::size_t axis = 0; fits && axis < ndim(); ++axis) {
    const std::size_t place = shape.size() - ndim() + axis;
    fits = layout_.shape[axis] == shape[place] || layout_.shape[axis] == 1;
    wide.strides[place] = layout_.shape[axis] == shape[place] ? strides()[axis] : 0;
  }
  if (!fits) {
    throw Error(ErrorCode::argument_value,
                fmt::format("cannot broadcast shape ({}) to ({})", fmt::join(layout_.shape, ", "),
                            fmt::join(shape, ", ")));
  }
  return with_layout(std::move(wide));
}

}  // namespace treadle
