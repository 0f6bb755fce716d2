#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "treadle/ir/expr.hpp"

namespace treadle {

/// An integer expression as `constant + sum(coefficient * atom)`. An atom is a variable or
/// anything else that is not linear, such as `n*i`, `i // 4` or `a[i]`.
struct Linear {
  struct Term {
    Expr atom;
    std::int64_t coefficient = 0;
  };
  std::vector<Term> terms;  ///< In order of first use. No coefficient is zero.
  std::int64_t constant = 0;

  [[nodiscard]] std::int64_t coefficient(Symbol name) const;
  /// Adds `factor * other`. Throws Error if a coefficient leaves 64 bits.
  Linear& add(const Linear& other, std::int64_t factor = 1);
};

/// Only for expressions known to be integers: it regroups sums and folds constants.
[[nodiscard]] Linear linear_of(const Expr& index);
[[nodiscard]] Expr to_expr(const Linear& linear);
/// `to_expr(linear_of(index))`: equal terms collected and constants folded.
[[nodiscard]] Expr simplify_index(const Expr& index);
/// The value of `index` if it folds to a constant.
[[nodiscard]] std::optional<std::int64_t> constant_index(const Expr& index);
/// Simplifies the subscripts inside any expression and leaves the rest as it is.
[[nodiscard]] Expr simplify_subscripts(const Expr& expr);

/// Whether `index` is built from variables by sums, constant factors, and `//` or `%` by a
/// positive constant.
[[nodiscard]] bool is_quasi_affine(const Expr& index);

/// The value of an integer expression or a condition (as 0 or 1), in 64 bits.
/// Throws Error on overflow, on division by zero and for a node that is not integer arithmetic.
[[nodiscard]] std::int64_t evaluate(const Expr& index,
                                    const std::function<std::int64_t(Symbol)>& value_of);

[[nodiscard]] constexpr std::int64_t floor_div(std::int64_t a, std::int64_t b) {
  return a / b - static_cast<std::int64_t>(a % b != 0 && (a < 0) != (b < 0));
}
[[nodiscard]] constexpr std::int64_t ceil_div(std::int64_t a, std::int64_t b) {
  return -floor_div(-a, b);
}

}  // namespace treadle
