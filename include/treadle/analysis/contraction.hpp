#pragma once

#include <optional>

#include "treadle/ir/kernel.hpp"

namespace treadle {

/// A sum whose operands are each shared by many results, as in a matrix product:
///
///   c[e, i, j] = relu(sum(k, 2*a[e, i, k] * b[e, k, j]) + bias[j])
///
/// has batch `e`, rows `i`, columns `j`, summed `k`, left `2*a[e, i, k]` and right `b[e, k, j]`.
/// Each list of loops has its fastest last: by the layout of the result, and for the summed loops
/// by that of the left operand.
struct Contraction {
  Symbol statement;   ///< The id of the statement that holds the sum.
  Expr sum;           ///< The `Op::reduce` node within its value.
  Symbols batch{};    ///< Loops of the statement that are neither rows nor columns.
  Symbols rows{};     ///< No right operand names these.
  Symbols columns{};  ///< No left operand names these. They are faster than the rows.
  Symbols summed{};
  /// The largest parts of the summand that read arrays, and name rows but no column.
  Exprs left{};
  Exprs right{};  ///< The same with columns and no row.
  /// Whether the summand is exactly `left[0] * right[0]`, in either order. Otherwise it is any
  /// function of them, such as `(a[i, k] - b[j, k])**2`.
  bool is_product = false;
};

/// The contraction that a kernel consists of. Besides the statement that holds the only sum, it may
/// have statements in the same loops that come after it, such as element-wise work on its result.
///
/// Nothing unless there are rows and columns, every loop runs between bounds that depend on sizes
/// alone, all iterations of the statement's loops are independent, and the kernel writes nothing
/// that the sum reads. Rules must be expanded. Cost: linear in the statements.
[[nodiscard]] std::optional<Contraction> find_contraction(const Kernel& kernel);

/// Whether the arrays in `operand` that depend on `iname` all have it on their fastest axis alone,
/// with a step of one.
[[nodiscard]] bool is_contiguous_along(const Kernel& kernel, const Expr& operand, Symbol iname);

}  // namespace treadle
