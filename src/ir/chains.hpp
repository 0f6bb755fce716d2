#pragma once

#include "treadle/ir/expr.hpp"

namespace treadle {

/// Appends the operands of a chain of `and`, or the condition itself if it is none.
inline void add_conjuncts(const Expr& condition, Exprs& conjuncts) {
  if (condition.is(Op::logical_and)) {
    add_conjuncts(condition.operand(0), conjuncts);
    add_conjuncts(condition.operand(1), conjuncts);
  } else {
    conjuncts.push_back(condition);
  }
}

/// `values`, of which there is at least one, joined from the left by a binary operator.
[[nodiscard]] inline Expr chained(Op op, const Exprs& values) {
  Expr result = values.front();
  for (std::size_t k = 1; k < values.size(); ++k) {
    result = binary(op, result, values[k]);
  }
  return result;
}

}  // namespace treadle
