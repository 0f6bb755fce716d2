#pragma once

#include <vector>

#include "treadle/ir/kernel.hpp"

namespace treadle {

/// One read or write of a variable by a statement.
struct Access {
  Expr expr;  ///< A variable, a subscript or a flat subscript.
  bool is_write = false;
  Symbols inames;  ///< The statement's loops, then those of the reductions and slices around it.
  Exprs guards;    ///< The predicates and the conditions of selects that it lies under.

  [[nodiscard]] Symbol name() const { return expr->name; }
};

/// Reads first, then writes. Loops are not variables. Rules are not expanded.
[[nodiscard]] std::vector<Access> accesses_of(const Kernel& kernel, const Statement& statement);

/// Whether `expr` is a quasi-affine expression, or a condition on such, of loops and integer
/// arguments alone, so that `analysis/integers.hpp` may take it as a fact.
[[nodiscard]] bool is_static(const Kernel& kernel, const Expr& expr);

/// All that is known where `access` happens: `facts_within` its loops, and its static guards.
[[nodiscard]] Exprs facts_at(const Kernel& kernel, const Access& access);

}  // namespace treadle
