#pragma once

#include <cstdint>

#include "treadle/ir/expr.hpp"

namespace treadle {

/// The expressions that are not negative where a comparison holds; none for any other condition.
[[nodiscard]] Exprs slacks_of(const Expr& condition);

/// How many integer values of `names` make no slack negative. The slacks are quasi-affine in
/// `names` and have no other variable. Throws Error if there are too many to count.
[[nodiscard]] std::int64_t count_points(const Symbols& names, const Exprs& slacks);

}  // namespace treadle
