#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "treadle/support/dtype.hpp"
#include "treadle/support/shape.hpp"

namespace treadle {

/// A dense row-major array in host memory. Copies share the elements.
class HostArray {
 public:
  HostArray() = default;
  /// Zeros, aligned to 64 bytes. Throws Error if the size is negative or cannot be had.
  HostArray(DType dtype, Shape shape);
  /// A copy of the elements at `data`.
  HostArray(DType dtype, Shape shape, const void* data);
  template <class T>
  HostArray(const std::vector<T>& values, Shape shape)
      : HostArray(dtype_of<T>(), std::move(shape), values.data(), values.size()) {}
  template <class T>
  explicit HostArray(const std::vector<T>& values)
      : HostArray(values, {static_cast<std::int64_t>(values.size())}) {}

  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] const Shape& shape() const { return shape_; }
  [[nodiscard]] std::int64_t size() const;
  [[nodiscard]] std::int64_t bytes() const { return size() * dtype_.bytes(); }
  [[nodiscard]] std::byte* data() const { return data_.get(); }
  /// Throws Error unless `T` is the element type.
  template <class T>
  [[nodiscard]] std::span<T> values() const {
    expect(dtype_of<std::remove_const_t<T>>());
    return {reinterpret_cast<T*>(data()), static_cast<std::size_t>(size())};
  }
  explicit operator bool() const { return dtype_.known(); }

  /// The same type, shape and bits.
  friend bool operator==(const HostArray& a, const HostArray& b);

 private:
  HostArray(DType dtype, Shape shape, const void* data, std::size_t count);
  void expect(DType dtype) const;

  DType dtype_;
  Shape shape_;
  std::shared_ptr<std::byte> data_;
};

}  // namespace treadle
