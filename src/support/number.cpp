#include "treadle/support/number.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <utility>

#include "support/format.hpp"
#include "treadle/support/error.hpp"

namespace treadle {
namespace {

/// A 16-bit float with this many bits after the point.
struct ShortFloat {
  int fraction_bits;

  [[nodiscard]] int top_exponent() const { return (1 << (15 - fraction_bits)) - 1; }
  [[nodiscard]] int lowest_power() const { return 1 - top_exponent() / 2 - fraction_bits; }

  [[nodiscard]] double decode(int bits) const {
    const int exponent = (bits & 0x7FFF) >> fraction_bits;
    const int fraction = bits & ((1 << fraction_bits) - 1);
    double magnitude = std::ldexp(fraction + (exponent > 0 ? 1 << fraction_bits : 0),
                                  lowest_power() + std::max(exponent - 1, 0));
    if (exponent == top_exponent()) {
      magnitude = fraction == 0 ? INFINITY : NAN;
    }
    return bits > 0x7FFF ? -magnitude : magnitude;
  }

  [[nodiscard]] std::uint16_t encode(double value) const {
    const int infinite = top_exponent() << fraction_bits;
    int bits = std::isnan(value) ? 0x7FFF : (std::isinf(value) ? infinite : 0);
    if (std::isfinite(value) && value != 0) {
      const int power = std::max(std::ilogb(value) - fraction_bits, lowest_power());
      const auto digits = static_cast<int>(std::nearbyint(std::ldexp(std::abs(value), -power)));
      bits = std::min(((power - lowest_power()) << fraction_bits) + digits, infinite);
    }
    return static_cast<std::uint16_t>(bits + (std::signbit(value) ? 0x8000 : 0));
  }
};

ShortFloat short_float(DType type) { return {type == float16 ? 10 : 7}; }

template <class T>
T load(const std::byte* data) {
  T value;
  std::memcpy(&value, data, sizeof value);
  return value;
}

/// Calls `action` with a zero of the C++ type for an integer type.
template <class Action>
auto with_integer(DType type, const Action& action) {
  switch (type.scalar) {
      // clang-format off
    case Scalar::int8: return action(std::int8_t{});
    case Scalar::int16: return action(std::int16_t{});
    case Scalar::int32: return action(std::int32_t{});
    case Scalar::int64: return action(std::int64_t{});
    case Scalar::uint16: return action(std::uint16_t{});
    case Scalar::uint32: return action(std::uint32_t{});
    case Scalar::uint64: return action(std::uint64_t{});
    default: return action(std::uint8_t{});
      // clang-format on
  }
}

[[noreturn]] void does_not_fit(const Number& number, DType type) {
  throw Error(ErrorCode::argument_value,
              fmt::format("{} cannot be held by type {}", to_string(number), type));
}

Number as_integer_type(const Number& number, DType type) {
  return with_integer(type, [&]<class To>(To) -> Number {
    if (number.dtype().is_integer()) {
      return with_integer(number.dtype(), [&]<class From>(From) -> Number {
        const auto value = load<From>(number.data());
        if (!std::in_range<To>(value)) {
          does_not_fit(number, type);
        }
        return static_cast<To>(value);
      });
    }
    const double value = number.to_complex().real();
    if (value != std::trunc(value) || value < static_cast<double>(std::numeric_limits<To>::min()) ||
        value >= std::ldexp(1.0, std::numeric_limits<To>::digits)) {
      does_not_fit(number, type);
    }
    return static_cast<To>(value);
  });
}

}  // namespace

Number::Number(DType dtype, const void* data) : dtype_(dtype) {
  const auto bytes = static_cast<std::size_t>(dtype.bytes());
  if (bytes > most_bytes) {
    throw Error(ErrorCode::limit,
                fmt::format("a value of {} bytes is longer than the {} that an argument may be",
                            bytes, most_bytes),
                "pass it as an array");
  }
  std::memcpy(bytes_.data(), data, bytes);
}

std::complex<double> Number::to_complex() const {
  if (dtype_.is_vector() || dtype_.is_record()) {
    throw Error(ErrorCode::argument_type, fmt::format("a value of type {} is no scalar", dtype_));
  }
  switch (dtype_.scalar) {
    case Scalar::float16:
    case Scalar::bfloat16:
      return short_float(dtype_).decode(load<std::uint16_t>(data()));
    case Scalar::float32:
      return load<float>(data());
    case Scalar::float64:
      return load<double>(data());
    case Scalar::complex64:
      return load<std::complex<float>>(data());
    case Scalar::complex128:
      return load<std::complex<double>>(data());
    default:
      return with_integer(dtype_, [&]<class T>(T) { return static_cast<double>(load<T>(data())); });
  }
}

bool Number::fits(DType type) const {
  return dtype_.is_integer() && with_integer(type, [&]<class To>(To) {
           return with_integer(
               dtype_, [&]<class From>(From) { return std::in_range<To>(load<From>(data())); });
         });
}

std::int64_t Number::to_integer() const {
  return load<std::int64_t>(dtype_ == int64 ? data() : as(int64).data());
}

Number Number::as(DType type) const {
  if (type == dtype_) {
    return {type, data()};
  }
  if (type.is_record()) {
    does_not_fit(*this, type);
  }
  const std::complex<double> value = to_complex();
  if (type.is_vector()) {
    const Number lane = as(type.element());
    std::array<std::byte, most_bytes> lanes{};
    const std::int64_t step = lane.dtype().bytes();
    for (std::int64_t k = 0; k < type.lanes && (k + 1) * step <= std::ssize(lanes); ++k) {
      std::memcpy(lanes.data() + k * step, lane.data(), static_cast<std::size_t>(step));
    }
    return {type, lanes.data()};
  }
  if (type.is_complex()) {
    return type == complex64 ? Number(std::complex<float>(value)) : Number(value);
  }
  if (value.imag() != 0) {
    does_not_fit(*this, type);
  }
  if (type.is_integer()) {
    return as_integer_type(*this, type);
  }
  if (type.in(Scalar::float16, Scalar::bfloat16)) {
    const std::uint16_t bits = short_float(type).encode(value.real());
    return {type, &bits};
  }
  if (type.is_bool()) {
    return value.real() != 0;
  }
  return type == float32 ? Number(static_cast<float>(value.real())) : Number(value.real());
}

std::string to_string(const Number& number) {
  const DType type = number.dtype();
  if (type.is_vector() || type.is_record()) {
    return fmt::format("a value of type {}", type);
  }
  if (type.is_integer()) {
    return with_integer(type, [&]<class T>(T) { return std::to_string(load<T>(number.data())); });
  }
  const std::complex<double> value = number.to_complex();
  return type.is_complex() ? fmt::format("({}{:+}j)", value.real(), value.imag())
                           : fmt::format("{}", value.real());
}

}  // namespace treadle
