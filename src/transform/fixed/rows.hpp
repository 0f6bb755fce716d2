#pragma once

#include <complex>
#include <functional>
#include <optional>
#include <vector>

#include "treadle/ir/kernel.hpp"

/// Rows: the sums with constant coefficients that `fix_arrays` makes of reductions. Only these may
/// be regrouped. A statement whose value is a row has a tag that all rows of its operator share.
namespace treadle::fixed {

using Coefficient = std::complex<double>;

struct Term {
  Coefficient coefficient;
  Expr operand;  ///< Null for a constant.
};

struct Row {
  DType type{};  ///< Of the coefficients. Unknown if they are all 1 or -1 and widen nothing.
  std::vector<Term> terms{};
};

using TypeOf = std::function<DType(const Expr&)>;

/// `infer_known_types`, unless an untyped argument is both read and written: inference would give
/// it its writers' type, but a call gives it that of the array passed.
[[nodiscard]] Kernel with_certain_types(const Kernel& kernel);

/// The value of a literal, if a Coefficient holds it exactly.
[[nodiscard]] std::optional<Coefficient> value_of(const Expr& literal);
/// A literal of `type`, or a weak one if that is unknown.
[[nodiscard]] Expr literal_of(Coefficient value, DType type);

/// `value` in the type that it would have if it were multiplied by a number of type `type`.
[[nodiscard]] Expr widened(const Expr& value, DType type, const TypeOf& type_of);

/// The sum, with 1 and -1 as signs alone. With `factor_equal`, terms whose coefficients are finite
/// and equal but for the sign share a multiplication.
[[nodiscard]] Expr write_row(const Row& row, const TypeOf& type_of, bool factor_equal = true);
/// The inverse of `write_row`.
[[nodiscard]] Row read_row(const Expr& sum);

/// The tag for the rows of operator `name`.
[[nodiscard]] Symbol operator_tag(Symbol name);
/// The statement's operator tag; empty if its value is no row.
[[nodiscard]] Symbol operator_of(const Statement& statement);

}  // namespace treadle::fixed
