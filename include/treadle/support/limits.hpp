#pragma once

#include <cstdint>

/// Sizes past which input is refused. docs/limits.md lists them for users.
namespace treadle::limits {

inline constexpr int expression_depth = 2000;
inline constexpr int loop_nesting = 64;
inline constexpr std::int64_t statements = 2'000'000;
/// Copies of statements that unrolling may make in one launch.
inline constexpr std::int64_t unrolled_statements = 500'000;
/// isl's operations on one question, after which the answer is Unknown.
inline constexpr unsigned long solver_operations = 2'000'000;

}  // namespace treadle::limits
