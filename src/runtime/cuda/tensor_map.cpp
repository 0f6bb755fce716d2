#include <array>
#include <cstring>
#include <string>

#include "runtime/cuda/api.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/support/error.hpp"

namespace treadle::runtime::cuda {

EncodedMap encode(const TensorMap& map, Address array, std::span<const LaunchArgument> arguments) {
  const auto value_of = [&](const Expr& expr) {
    return evaluate(expr, [&](Symbol position) {
      const LaunchArgument& argument = arguments[std::stoul(position.str())];
      std::int64_t bits = 0;
      std::memcpy(&bits, argument.data, static_cast<std::size_t>(argument.bytes));
      const std::int64_t spare = 64 - 8 * argument.bytes;
      return bits << spare >> spare;
    });
  };
  const std::int64_t row_bytes = 2 * value_of(map.row_stride);
  const std::int64_t columns = value_of(map.columns);
  const std::int64_t rows = value_of(map.rows);
  EncodedMap encoded{};
  // The function tests the same, and then copies without the map.
  if (reinterpret_cast<std::uintptr_t>(array) % 16 != 0 || row_bytes % 16 != 0 || row_bytes <= 0 ||
      columns <= 0 || rows <= 0) {
    return encoded;
  }
  if (cu().TensorMapEncodeTiled == nullptr) {
    throw Error(ErrorCode::unsupported, "products of halves on this GPU need a driver for CUDA 12");
  }
  constexpr int of_uint16 = 1;
  constexpr int swizzle_128_bytes = 3;
  constexpr int fetch_128_bytes = 2;
  const std::array extents{static_cast<std::uint64_t>(columns), static_cast<std::uint64_t>(rows),
                           std::uint64_t{1} << 28U};
  const std::array<std::uint64_t, 2> strides{static_cast<std::uint64_t>(row_bytes), 16};
  const std::array<unsigned, 3> box{64, static_cast<unsigned>(map.box_rows), 1};
  const std::array<unsigned, 3> steps{1, 1, 1};
  check(
      cu().TensorMapEncodeTiled(&encoded, of_uint16, 3, array, extents.data(), strides.data(),
                                box.data(), steps.data(), 0, swizzle_128_bytes, fetch_128_bytes, 0),
      "describe a matrix");
  return encoded;
}

}  // namespace treadle::runtime::cuda
