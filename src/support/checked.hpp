#pragma once

#include <cstdint>

#include "treadle/support/error.hpp"

/// Arithmetic on sizes, indices and counts, which throws Error past 64 bits.
namespace treadle {

[[noreturn]] inline void refuse_overflow() {
  throw Error(ErrorCode::limit, "a size, an index or a count does not fit in 64 bits");
}

[[nodiscard]] inline std::int64_t checked_sum(std::int64_t a, std::int64_t b) {
  std::int64_t result = 0;
  if (__builtin_add_overflow(a, b, &result)) {
    refuse_overflow();
  }
  return result;
}

[[nodiscard]] inline std::int64_t checked_product(std::int64_t a, std::int64_t b) {
  std::int64_t result = 0;
  if (__builtin_mul_overflow(a, b, &result)) {
    refuse_overflow();
  }
  return result;
}

}  // namespace treadle
