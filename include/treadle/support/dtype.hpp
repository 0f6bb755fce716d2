#pragma once

#include <array>
#include <complex>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "treadle/support/symbol.hpp"

namespace treadle {

enum class Scalar : std::uint8_t {
  unknown,
  boolean,
  int8,
  int16,
  int32,
  int64,
  uint8,
  uint16,
  uint32,
  uint64,
  float16,
  bfloat16,
  float32,
  float64,
  complex64,
  complex128,
  record,
};

struct Record;

/// The type of a value or an array element: a scalar, a vector of scalars or a record.
struct DType {
  Scalar scalar = Scalar::unknown;
  std::uint16_t lanes = 1;         ///< Three lanes take the room of four, as in OpenCL.
  const Record* record = nullptr;  ///< Interned by `record_type`.

  [[nodiscard]] constexpr bool known() const { return scalar != Scalar::unknown; }
  [[nodiscard]] constexpr bool is_bool() const { return scalar == Scalar::boolean; }
  [[nodiscard]] constexpr bool is_signed() const { return in(Scalar::int8, Scalar::int64); }
  [[nodiscard]] constexpr bool is_unsigned() const { return in(Scalar::uint8, Scalar::uint64); }
  [[nodiscard]] constexpr bool is_integer() const { return is_signed() || is_unsigned(); }
  [[nodiscard]] constexpr bool is_float() const { return in(Scalar::float16, Scalar::float64); }
  [[nodiscard]] constexpr bool is_complex() const {
    return in(Scalar::complex64, Scalar::complex128);
  }
  [[nodiscard]] constexpr bool is_vector() const { return lanes > 1; }
  [[nodiscard]] constexpr bool is_record() const { return scalar == Scalar::record; }
  [[nodiscard]] constexpr DType with_lanes(int count) const {
    return {scalar, static_cast<std::uint16_t>(count), record};
  }
  [[nodiscard]] constexpr DType element() const { return with_lanes(1); }
  /// The type of a complex number's parts; any other type itself.
  [[nodiscard]] DType real_part() const;
  [[nodiscard]] std::int64_t bytes() const;
  [[nodiscard]] constexpr bool in(Scalar first, Scalar last) const {
    return first <= scalar && scalar <= last;
  }

  friend constexpr bool operator==(const DType&, const DType&) = default;
};

/// The layout of a NumPy structured type.
struct Record {
  struct Field {
    Symbol name;
    DType type;
    std::int64_t offset = 0;
    friend bool operator==(const Field&, const Field&) = default;
  };
  std::vector<Field> fields;
  std::int64_t bytes = 0;
  friend bool operator==(const Record&, const Record&) = default;
};

inline std::int64_t DType::bytes() const {
  static constexpr std::array<std::int64_t, 16> sizes{0, 1, 1, 2, 4, 8, 1, 2,
                                                      4, 8, 2, 2, 4, 8, 8, 16};
  static_assert(sizes.size() == static_cast<std::size_t>(Scalar::record));
  return is_record() ? record->bytes
                     : sizes[static_cast<std::size_t>(scalar)] * (lanes == 3 ? 4 : lanes);
}

inline constexpr DType boolean{Scalar::boolean};
inline constexpr DType int8{Scalar::int8};
inline constexpr DType int16{Scalar::int16};
inline constexpr DType int32{Scalar::int32};
inline constexpr DType int64{Scalar::int64};
inline constexpr DType uint8{Scalar::uint8};
inline constexpr DType uint16{Scalar::uint16};
inline constexpr DType uint32{Scalar::uint32};
inline constexpr DType uint64{Scalar::uint64};
inline constexpr DType float16{Scalar::float16};
inline constexpr DType bfloat16{Scalar::bfloat16};
inline constexpr DType float32{Scalar::float32};
inline constexpr DType float64{Scalar::float64};
inline constexpr DType complex64{Scalar::complex64};
inline constexpr DType complex128{Scalar::complex128};

[[nodiscard]] DType record_type(const Record& record);

/// NumPy's name for a scalar, "float32x4" for a vector, "{x:float32@0;y:int32@4}8" for a record.
[[nodiscard]] std::string to_string(DType type);
/// The inverse of `to_string`. Also takes OpenCL's names, such as "uint" and "float4".
[[nodiscard]] std::optional<DType> parse_dtype(std::string_view name);

/// NumPy 2's promotion of two known types, lane by lane.
/// Throws Error for records and for vectors of different lengths.
[[nodiscard]] DType promote(DType a, DType b);

template <class T>
[[nodiscard]] constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, bool>) {
    return boolean;
  } else if constexpr (std::is_integral_v<T>) {
    constexpr auto first = std::is_signed_v<T> ? Scalar::int8 : Scalar::uint8;
    constexpr int step = sizeof(T) == 8 ? 3 : sizeof(T) / 2;
    return {static_cast<Scalar>(static_cast<int>(first) + step)};
  } else if constexpr (std::is_same_v<T, float>) {
    return float32;
  } else if constexpr (std::is_same_v<T, double>) {
    return float64;
  } else if constexpr (std::is_same_v<T, std::complex<float>>) {
    return complex64;
  } else if constexpr (std::is_same_v<T, std::complex<double>>) {
    return complex128;
  } else {
    return T::dtype;  // Vector types name their own.
  }
}

}  // namespace treadle
