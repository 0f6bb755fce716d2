#pragma once

#include <cstddef>
#include <cstdint>

#include "treadle/runtime/array.hpp"

namespace treadle::runtime {

/// `memcpy`, on all threads if it is long.
void copy_bytes(std::byte* to, const std::byte* from, std::int64_t bytes);

/// Copies between host arrays of one shape and type that do not overlap, in any two layouts.
void copy_on_host(const Array& to, const Array& from);
/// The same for two arrays of one context, by a generated kernel on the destination's queue.
Event copy_on_device(const Array& to, const Array& from);

}  // namespace treadle::runtime
