#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "treadle/runtime/buffer.hpp"
#include "treadle/support/host_array.hpp"
#include "treadle/support/order.hpp"

namespace treadle {

/// Where an array's elements lie in its buffer. Strides and offset are in bytes, as in NumPy.
struct Layout {
  DType dtype{};
  Shape shape{};
  Shape strides{};          ///< Any sign.
  std::int64_t offset = 0;  ///< Of the element whose subscripts are all 0.

  /// Throws Error for a negative extent and for a size that does not fit in 63 bits.
  [[nodiscard]] static Layout dense(DType dtype, Shape shape, Order order = Order::row_major);

  [[nodiscard]] std::int64_t size() const;
  /// Strides of axes of length 1 do not count, and an empty array is contiguous.
  [[nodiscard]] bool is_contiguous(Order order = Order::row_major) const;
  /// Column-major if the elements are contiguous in that order alone.
  [[nodiscard]] Order order() const;
  /// The bytes [first, last) of the buffer that hold all the elements.
  struct Range {
    std::int64_t first = 0;
    std::int64_t last = 0;
  };
  [[nodiscard]] Range range() const;

  friend bool operator==(const Layout&, const Layout&) = default;
};

/// A strided array on a device, with the queue that its operations go to. Copies and views share
/// the elements. An array on `cpu` is host memory, so it also stands for a host array of any
/// layout.
class Array {
 public:
  /// Uninitialised and dense, from the context's pool.
  Array(const CommandQueue& queue, Shape shape, DType dtype, Order order = Order::row_major);
  /// Uninitialised, with these strides, from the context's pool. The offset is chosen to fit.
  Array(const CommandQueue& queue, const Layout& layout);
  /// A view of `buffer`. Throws Error if it reaches outside, or the buffer is of another context.
  Array(CommandQueue queue, Buffer buffer, Layout layout);
  /// A view of host memory, on `cpu`. `data` is the element whose subscripts are all 0, and the
  /// layout's offset is ignored. Without an `owner`, the memory must outlive the view.
  [[nodiscard]] static Array view(void* data, Layout layout, std::shared_ptr<void> owner = {},
                                  MemoryAccess access = MemoryAccess::read_write);
  [[nodiscard]] static Array view(const HostArray& host);
  /// The same for an address on the queue's device, which is `cpu` or CUDA.
  [[nodiscard]] static Array view(const CommandQueue& queue, void* data, Layout layout,
                                  std::shared_ptr<void> owner = {},
                                  MemoryAccess access = MemoryAccess::read_write);

  [[nodiscard]] const CommandQueue& queue() const { return queue_; }
  [[nodiscard]] const Context& context() const { return buffer_.context(); }
  [[nodiscard]] const Buffer& buffer() const { return buffer_; }
  [[nodiscard]] const Layout& layout() const { return layout_; }
  [[nodiscard]] DType dtype() const { return layout_.dtype; }
  [[nodiscard]] const Shape& shape() const { return layout_.shape; }
  [[nodiscard]] const Shape& strides() const { return layout_.strides; }
  [[nodiscard]] std::int64_t offset() const { return layout_.offset; }
  [[nodiscard]] std::size_t ndim() const { return layout_.shape.size(); }
  [[nodiscard]] std::int64_t size() const { return layout_.size(); }
  [[nodiscard]] std::int64_t nbytes() const { return size() * dtype().bytes(); }
  [[nodiscard]] bool is_host() const;
  [[nodiscard]] bool is_writable() const { return buffer_.access() != MemoryAccess::read_only; }
  /// The address of the first element on `cpu` and CUDA. On OpenCL it is only the offset, which
  /// still tells the alignment.
  [[nodiscard]] std::byte* address() const;
  /// Whether the two may have an element in common. Compares only their ranges.
  [[nodiscard]] bool may_overlap(const Array& other) const;

  /// Waits, and gives the elements in row-major order.
  [[nodiscard]] HostArray get() const;
  template <class T>
  [[nodiscard]] std::vector<T> get() const {
    const HostArray host = get();
    const auto values = host.values<T>();
    return {values.begin(), values.end()};
  }
  /// Copies the elements of an array with the same shape and type, of any layout, on any device.
  /// The two may overlap. Waits if they are in different contexts.
  Event set(const Array& source) const;
  Event set(const HostArray& source) const { return set(view(source)); }
  /// A dense copy.
  [[nodiscard]] Array copy(Order order = Order::row_major) const;

  // Views. Each throws Error for an axis or an index out of range.

  [[nodiscard]] Array with_queue(CommandQueue queue) const;
  [[nodiscard]] Array with_layout(Layout layout) const&;
  [[nodiscard]] Array with_layout(Layout layout) &&;
  /// `count` entries along `axis`, from `first`, `step` apart.
  [[nodiscard]] Array slice(std::size_t axis, std::int64_t first, std::int64_t count,
                            std::int64_t step = 1) const;
  /// Entry `index` along `axis`, which disappears. A negative index counts from the end.
  [[nodiscard]] Array at(std::size_t axis, std::int64_t index) const;
  /// With the axes in this order; reversed if none are given.
  [[nodiscard]] Array transpose(const std::vector<int>& axes = {}) const;
  /// One extent may be -1. Throws Error unless the array is contiguous in that order.
  [[nodiscard]] Array reshape(Shape shape, Order order = Order::row_major) const;
  /// The same bytes as another type; the last axis takes up the change of size.
  [[nodiscard]] Array view_as(DType dtype) const;
  /// Repeated along new leading axes and along those of length 1, as in NumPy.
  [[nodiscard]] Array broadcast_to(const Shape& shape) const;

 private:
  Array(const CommandQueue& queue, const Layout& layout, Layout::Range range);

  CommandQueue queue_;
  Buffer buffer_;
  Layout layout_;
};

[[nodiscard]] Array empty(const CommandQueue& queue, Shape shape, DType dtype,
                          Order order = Order::row_major);
[[nodiscard]] Array zeros(const CommandQueue& queue, Shape shape, DType dtype,
                          Order order = Order::row_major);
void set_to_zero(const Array& array);
/// Dense, and column-major if the model is.
[[nodiscard]] Array empty_like(const Array& model);
[[nodiscard]] Array zeros_like(const Array& model);
/// A dense copy on the queue's device, column-major if the source is.
[[nodiscard]] Array to_device(const CommandQueue& queue, const Array& source);
[[nodiscard]] Array to_device(const CommandQueue& queue, const HostArray& source);
template <class T>
[[nodiscard]] Array to_device(const CommandQueue& queue, const std::vector<T>& values) {
  return to_device(queue, HostArray(values));
}

}  // namespace treadle
