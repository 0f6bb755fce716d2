#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "treadle/support/dtype.hpp"

/// OpenCL's vector types, as array elements and as arguments by value, on every device.
namespace treadle::cltypes {

template <class T, std::size_t Lanes>
struct alignas(sizeof(T) * (Lanes == 3 ? 4 : Lanes)) Vector {
  static constexpr DType dtype = dtype_of<T>().with_lanes(Lanes);
  std::array<T, Lanes> s{};

  constexpr T& operator[](std::size_t lane) { return s[lane]; }
  constexpr const T& operator[](std::size_t lane) const { return s[lane]; }
  friend constexpr bool operator==(const Vector&, const Vector&) = default;
};

// For example `float4` and `make_float4(1, 2, 3, 4)`. Lanes that are left out are zero.
#define TREADLE_VECTOR(name, T, lanes)                       \
  using name##lanes = Vector<T, lanes>;                      \
  template <class... Values>                                 \
  constexpr name##lanes make_##name##lanes(Values... lane) { \
    return {{static_cast<T>(lane)...}};                      \
  }
// clang-format off
#define TREADLE_VECTORS(name, T) \
  TREADLE_VECTOR(name, T, 2) TREADLE_VECTOR(name, T, 3) TREADLE_VECTOR(name, T, 4) \
  TREADLE_VECTOR(name, T, 8) TREADLE_VECTOR(name, T, 16)
// clang-format on

TREADLE_VECTORS(char, std::int8_t)
TREADLE_VECTORS(uchar, std::uint8_t)
TREADLE_VECTORS(short, std::int16_t)
TREADLE_VECTORS(ushort, std::uint16_t)
TREADLE_VECTORS(int, std::int32_t)
TREADLE_VECTORS(uint, std::uint32_t)
TREADLE_VECTORS(long, std::int64_t)
TREADLE_VECTORS(ulong, std::uint64_t)
TREADLE_VECTORS(float, float)
TREADLE_VECTORS(double, double)

#undef TREADLE_VECTORS
#undef TREADLE_VECTOR

}  // namespace treadle::cltypes
