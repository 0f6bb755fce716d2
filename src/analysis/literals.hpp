#pragma once

#include <cstdint>

#include "treadle/ir/expr.hpp"

namespace treadle {

/// Whether the integer type `type` holds `value`.
[[nodiscard]] bool fits(std::int64_t value, DType type);

/// `literal` as a literal of the scalar type `type`; null if that takes a cast at run time.
[[nodiscard]] Expr literal_as(const Expr& literal, DType type);

/// What Python makes of two plain numbers, as a literal with no type; null if it is not folded.
[[nodiscard]] Expr folded(Op op, const Expr& left, const Expr& right);

}  // namespace treadle
