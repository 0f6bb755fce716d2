#include "verify/cell.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>

#include "treadle/support/error.hpp"

namespace treadle::verify {
namespace {

template <class T>
Cell widen(T value) {
  if constexpr (std::is_integral_v<T>) {
    return integer_cell(static_cast<std::int64_t>(value));
  } else {
    return float_cell(value);
  }
}

template <class T>
T value_of(Cell cell) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(cell.integer);
  } else if constexpr (std::is_floating_point_v<T>) {
    return static_cast<T>(cell.real);
  } else {
    return static_cast<T>(cell.number());
  }
}

template <class T>
T read(const std::byte* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
void write(std::byte* to, T value) {
  std::memcpy(to, &value, sizeof value);
}

template <class T, class Stored = T>
constexpr Codec native_codec{
    [](const std::byte* from) { return widen(static_cast<T>(read<Stored>(from))); },
    [](std::byte* to, Cell cell) { write<Stored>(to, value_of<T>(cell)); },
    [](Cell cell) { return widen(value_of<T>(cell)); }};

/// A float of 16 bits, of which `fraction` follow the point.
template <int fraction>
struct ShortFloat {
  static constexpr int infinite = (0x7FFF >> fraction) << fraction;
  static constexpr int sign = 0x8000;
  static constexpr int lowest_exponent = 1 - (0x3FFF >> fraction);

  static std::uint16_t encode(double value) {
    const double size = std::fabs(value);
    int bits = std::isnan(value) ? infinite | 1 << (fraction - 1) : infinite;
    if (std::isfinite(size)) {
      const int exponent = std::max(std::ilogb(size), lowest_exponent);
      // Rounding up to the next power of two carries into the exponent.
      const auto digits = static_cast<int>(std::nearbyint(std::ldexp(size, fraction - exponent)));
      bits = std::min(((exponent - lowest_exponent) << fraction) + digits, infinite);
    }
    return static_cast<std::uint16_t>(bits | (std::signbit(value) ? sign : 0));
  }

  static Cell decode(std::uint16_t stored) {
    const int bits = stored & ~sign;
    const int scale = std::max((bits >> fraction) - 1, 0);
    double size = std::ldexp(bits - (scale << fraction), scale + lowest_exponent - fraction);
    if (bits >= infinite) {
      size = bits == infinite ? HUGE_VAL : std::numeric_limits<double>::quiet_NaN();
    }
    return float_cell(stored == bits ? size : -size);
  }

  static constexpr Codec codec{
      [](const std::byte* from) { return decode(read<std::uint16_t>(from)); },
      [](std::byte* to, Cell cell) { write(to, encode(cell.real)); },
      [](Cell cell) { return decode(encode(cell.real)); }};
};

template <class T>
Cell integer_to(Cell value, DType from) {
  return float_cell(from == uint64 ? static_cast<T>(static_cast<std::uint64_t>(value.integer))
                                   : static_cast<T>(value.integer));
}

Cell truncated(double value) {
  if (value >= 0 && value < 0x1p64) {
    return widen(static_cast<std::uint64_t>(value));
  }
  return integer_cell(value < 0 && value > -0x1p63 ? static_cast<std::int64_t>(value) : INT64_MIN);
}

}  // namespace

Codec codec_of(DType scalar) {
  switch (scalar.scalar) {
    case Scalar::boolean:
      return native_codec<bool, std::uint8_t>;
    case Scalar::int8:
      return native_codec<std::int8_t>;
    case Scalar::int16:
      return native_codec<std::int16_t>;
    case Scalar::int32:
      return native_codec<std::int32_t>;
    case Scalar::int64:
    case Scalar::uint64:
      return native_codec<std::int64_t>;
    case Scalar::uint8:
      return native_codec<std::uint8_t>;
    case Scalar::uint16:
      return native_codec<std::uint16_t>;
    case Scalar::uint32:
      return native_codec<std::uint32_t>;
    case Scalar::float16:
      return ShortFloat<10>::codec;
    case Scalar::bfloat16:
      return ShortFloat<7>::codec;
    case Scalar::float32:
      return native_codec<float>;
    case Scalar::float64:
      return native_codec<double>;
    case Scalar::complex64:
      return native_codec<std::complex<float>>;
    case Scalar::complex128:
      return native_codec<std::complex<double>>;
    default:
      internal_error("the interpreter met a value with no scalar type");
  }
}

Cell convert(Cell value, DType from, DType to) {
  const bool from_float = from.is_float() || from.is_complex();
  const bool to_float = to.is_float() || to.is_complex();
  if (from_float && to.is_bool()) {
    return widen(value.number() != 0.0);
  }
  if (from_float && !to_float) {
    value = truncated(value.real);
  } else if (to_float && !from_float) {
    // By way of double, a large integer would be rounded twice.
    value = to.real_part() == float32 ? integer_to<float>(value, from)
                                      : integer_to<double>(value, from);
  }
  return codec_of(to).narrow(value);
}

std::vector<Leaf> leaves_of(DType type) {
  std::vector<Leaf> leaves;
  if (type.is_record()) {
    for (const Record::Field& field : type.record->fields) {
      for (const Leaf& leaf : leaves_of(field.type)) {
        leaves.push_back({leaf.type, field.offset + leaf.offset});
      }
    }
    return leaves;
  }
  for (int lane = 0; lane < type.lanes; ++lane) {
    leaves.push_back({type.element(), lane * type.element().bytes()});
  }
  return leaves;
}

}  // namespace treadle::verify
