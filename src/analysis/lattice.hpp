#pragma once

#include <cstdint>

#include "treadle/ir/expr.hpp"

namespace treadle {

/// The expressions that are not negative where a comparison holds; none for any other condition.
[[nodiscard]] Exprs slacks_of(const Expr& condition);

/// How many integer values of `names` make no slack negative. The slacks are quasi-affine in
/// `names` and have no other variable. Throws Error if there are too many to count.
[[nodiscard]] std::int64_t count_points(const Symbols& names, const Exprs& slacks);

/// These throw Error past 64 bits.
[[nodiscard]] std::int64_t add_counts(std::int64_t a, std::int64_t b);
[[nodiscard]] std::int64_t multiply_counts(std::int64_t a, std::int64_t b);

}  // namespace treadle
