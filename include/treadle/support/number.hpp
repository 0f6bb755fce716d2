#pragma once

#include <array>
#include <complex>
#include <cstddef>
#include <cstdint>
#include <string>
#include <type_traits>

#include "treadle/support/dtype.hpp"

namespace treadle {

template <class T>
concept NumberLike = std::is_arithmetic_v<T> || std::is_same_v<T, std::complex<float>> ||
                     std::is_same_v<T, std::complex<double>> || requires { DType{T::dtype}; };

/// One value of any type, as a kernel's value argument takes it.
class Number {
 public:
  static constexpr std::size_t most_bytes = 128;

  Number() = default;
  template <NumberLike T>
  Number(const T& value) : Number(dtype_of<T>(), &value) {}  // NOLINT(*-explicit-*)
  /// A copy of the value at `data`. Throws Error if it is longer than `most_bytes`.
  Number(DType dtype, const void* data);

  /// A number that takes the type of what it is combined with, as Python's do in NumPy.
  template <NumberLike T>
  [[nodiscard]] static Number weak(const T& value) {
    Number result(value);
    result.is_weak_ = true;
    return result;
  }

  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] bool is_weak() const { return is_weak_; }
  [[nodiscard]] const std::byte* data() const { return bytes_.data(); }

  /// The same value in another type; a scalar fills a vector. Floats are rounded. Throws Error
  /// if an integer type cannot hold it, or if it would lose an imaginary part.
  [[nodiscard]] Number as(DType type) const;
  /// Whether this is an integer that the integer type can hold.
  [[nodiscard]] bool fits(DType type) const;
  [[nodiscard]] std::int64_t to_integer() const;
  [[nodiscard]] std::complex<double> to_complex() const;

 private:
  alignas(16) std::array<std::byte, most_bytes> bytes_;
  DType dtype_;
  bool is_weak_ = false;
};

[[nodiscard]] std::string to_string(const Number& number);

}  // namespace treadle
