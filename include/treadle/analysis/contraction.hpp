#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "treadle/ir/kernel.hpp"

namespace treadle {

/// A sum whose operands are each shared by many results, as in a matrix product:
///
///   c[e, i, j] = relu(sum(k, 2*a[e, i, k] * b[e, k, j]) + bias[j])
///
/// has batch `e`, rows `i`, columns `j`, summed `k`, left `2*a[e, i, k]` and right `b[e, k, j]`.
/// It may also be written as an update, with or without a statement that gives the first value:
///
///   c[i, j] = beta*c[i, j];  for k: c[i, j] = c[i, j] + a[i, k] * b[k, j]
///
/// Each list of loops has its fastest last: by the layout of the result, and for the summed loops
/// by that of the left operand, or else in the order of the update.
struct Contraction {
  /// `left[left] * right[right]`
  struct Product {
    std::size_t left = 0;
    std::size_t right = 0;
    bool is_subtracted = false;
  };

  Symbol statement;  ///< The id of the statement that holds the sum, or of the update.
  Expr sum;          ///< The `Op::reduce` node within its value, or the update's target.
  /// What is left to do once the total is known. In the value of `statement`, `sum` stands for it.
  std::vector<Statement> finish{};
  Symbol first_statement{};  ///< The id of the one that `start` comes from, if any.
  Expr start = 0;            ///< The total before the first term.
  Expr step{};               ///< The total after a term, from `running_total()`.
  bool is_ordered = false;   ///< An update: its terms must not be regrouped.

  Symbols outer{};    ///< Loops around all of this, which stay as they are.
  Symbols batch{};    ///< Loops of the result that are neither rows nor columns.
  Symbols rows{};     ///< No right operand names these.
  Symbols columns{};  ///< No left operand names these. They are faster than the rows.
  Symbols summed{};
  /// The largest parts of the step that read arrays, and name rows but no column.
  Exprs left{};
  Exprs right{};  ///< The same with columns and no row.
  /// What the step adds. Empty if it is another function of the operands, such as
  /// `(a[i, k] - b[j, k])**2`.
  std::vector<Product> products{};
};

[[nodiscard]] Expr running_total();

/// The contraction that `members` consist of, inside the loops `outer`. Besides the only sum or the
/// update, they may be statements in the loops of its result, such as element-wise work on it.
///
/// Nothing unless there are rows and columns, every loop runs between bounds that depend on sizes
/// alone and has no other statements, all iterations of the result's loops are independent, and the
/// members write no operand. Rules must be expanded. Cost: linear in the statements.
[[nodiscard]] std::optional<Contraction> find_contraction(
    const Kernel& kernel, const std::vector<const Statement*>& members, const Symbols& outer = {});

/// `expr` with each `sum(k, sum(l, e))` as `sum((k, l), e)`.
[[nodiscard]] Expr with_sums_joined(const Expr& expr);

/// Whether two of `inames` could be the rows and the columns of a sum of `term`.
[[nodiscard]] bool has_rows_and_columns(const Expr& term, const Symbols& inames);

/// The value of an assignment that reads its own target, with `running_total()` in place of that.
/// Null for any other statement.
[[nodiscard]] Expr step_of(const Statement& statement);

/// Whether each loop has bounds of its own, in terms of sizes.
[[nodiscard]] bool is_box(const Kernel& kernel, const Symbols& inames);

/// Whether the arrays in `operand` that depend on `iname` all have it on their fastest axis alone,
/// with a step of one.
[[nodiscard]] bool is_contiguous_along(const Kernel& kernel, const Expr& operand, Symbol iname);

}  // namespace treadle
