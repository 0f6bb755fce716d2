#pragma once

#include <optional>

#include "analysis/integer_model.hpp"
#include "analysis/survey.hpp"

namespace treadle {

/// The pairs of instances of two sites that touch one element. In the model, the first site is
/// instance 1 and the second instance 2.
class Conflict {
 public:
  /// Only the pairs that agree in the loops `equal`, which both sites must have.
  Conflict(Survey& survey, const Site& first, const Site& second, Symbols equal);

  /// Whether all pairs agree in a loop, as far as the subscripts show it at a glance. This settles
  /// most questions, and the model is then never built.
  [[nodiscard]] bool agrees_in(Symbol iname) const { return contains(equal_, iname); }
  /// The same for an expression of each.
  [[nodiscard]] bool agrees_in(const Expr& of_first, const Expr& of_second) const;

  [[nodiscard]] IntegerModel& model();
  /// Whether a pair may be left, with what the model has been told since.
  [[nodiscard]] bool is_possible();

  void assume_equal(const Expr& of_first, const Expr& of_second);
  /// `of_first < of_second` if `sign` is positive, and the reverse otherwise.
  void assume_ordered(const Expr& of_first, const Expr& of_second, int sign);
  [[nodiscard]] bool may_differ(const Expr& of_first, const Expr& of_second);

 private:
  [[nodiscard]] bool is_fixed(const Expr& expr) const;
  void learn_from_origins(const Exprs& subscripts);
  void learn_from_digits(const Expr& subscript);
  bool learn_from_function(const Expr& atom);

  Survey& survey_;
  const Site& first_;
  const Site& second_;
  Symbols equal_;
  std::optional<IntegerModel> model_;
};

/// The loops that both nests have, in the reference order.
[[nodiscard]] Symbols shared_loops(const Nest& a, const Nest& b);

/// Whether `index` is free of narrow and unsigned data. Such types wrap around, so what is proved
/// about integers need not hold for them.
[[nodiscard]] bool never_wraps(const Kernel& kernel, const Expr& index);

/// Whether the order of two sites does not matter: both are part of atomic updates of one kind, or
/// they are one store of a constant into an argument.
[[nodiscard]] bool commute(const Survey& survey, const Site& a, const Site& b);

}  // namespace treadle
