#pragma once

#include <cstdint>

#include "treadle/ir/expr.hpp"

namespace treadle::gpu {

/// What the passes for GPUs ask of their dialects, each with its operands.
enum class Intrinsic : std::uint8_t {
  wide,  ///< `(element)`: the aligned vector that starts there. It can be assigned to.
};

[[nodiscard]] Expr intrinsic(Intrinsic kind, Exprs operands, DType type = {});
[[nodiscard]] Intrinsic kind_of(const Expr& intrinsic);
[[nodiscard]] inline bool is(const Expr& expr, Intrinsic kind) {
  return expr.is(Op::intrinsic) && kind_of(expr) == kind;
}

}  // namespace treadle::gpu
