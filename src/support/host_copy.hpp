#pragma once

#include <cstddef>
#include <cstdint>

#include "treadle/support/host_array.hpp"

namespace treadle {

/// Uninitialised. One long block is kept from call to call, since fresh pages cost more than a
/// copy.
[[nodiscard]] HostArray array_to_fill(DType dtype, Shape shape);

/// `memcpy`, on all threads if it is long.
void copy_bytes(std::byte* to, const std::byte* from, std::int64_t bytes);

/// Copies the elements of `shape`, of `bytes` each, between two places that do not overlap.
/// Strides are in bytes.
void copy_strided(std::byte* to, const Shape& to_strides, const std::byte* from,
                  const Shape& from_strides, const Shape& shape, std::int64_t bytes);

}  // namespace treadle
