#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "poly/system.hpp"
#include "treadle/analysis/integers.hpp"

namespace treadle {

/// Facts about integer expressions, as constraints for `poly`. Converting is the larger part of a
/// question's cost, so keep a model where many questions share their facts.
///
/// An expression can be taken in several instances, such as two iterations of a loop. Instance 0
/// has the variables that all share.
class IntegerModel {
 public:
  using Row = poly::Row;
  using Sharing = std::function<bool(Symbol)>;

  /// What an unknown stands for: a variable, or a part that is not linear.
  struct Atom {
    Expr expr;
    int instance = 0;
  };

  IntegerModel() = default;
  explicit IntegerModel(const Exprs& facts) { assume(facts); }
  /// `is_shared` tells which variables and arrays are the same in every instance.
  explicit IntegerModel(Sharing is_shared) : is_shared_(std::move(is_shared)) {}

  [[nodiscard]] Row row_of(const Expr& index, int instance = 0);
  /// `a - b - offset`
  [[nodiscard]] static Row difference(Row a, const Row& b, std::int64_t offset = 0);
  /// A new unknown that stands for no expression.
  [[nodiscard]] std::size_t add_unknown();

  void assume(const Expr& condition, int instance = 0);
  void assume(const Exprs& conditions, int instance = 0);
  void assume(poly::Constraint constraint);

  /// Undoes, at the end of its scope, what was assumed after it was made.
  class Scope {
   public:
    explicit Scope(IntegerModel& model);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    IntegerModel& model_;
    std::size_t atoms_;
    std::size_t constraints_;
    std::size_t choices_;
    bool is_exact_;
  };

  /// By the fast solver alone.
  [[nodiscard]] bool contradictory() const;
  [[nodiscard]] bool implies(const Expr& claim, int instance = 0);
  [[nodiscard]] Range range_of(const Expr& index, int instance = 0);
  [[nodiscard]] Expr simplify(const Expr& index);

  /// A point at which the facts hold, by isl where the fast solver cannot rule one out. If the
  /// model is not exact, the point may give impossible values to parts that are not affine.
  [[nodiscard]] poly::Sample sample() const;
  [[nodiscard]] bool is_exact() const { return is_exact_; }

  /// The conjunction of what is assumed, without the disjunctions.
  [[nodiscard]] const poly::System& constraints() const { return facts_.constraints; }
  /// Unknown k is entry k - 1.
  [[nodiscard]] const std::vector<Atom>& atoms() const { return atoms_; }
  [[nodiscard]] Expr to_expr(const Row& row) const;
  /// As a comparison with positive coefficients on both sides.
  [[nodiscard]] Expr to_condition(const poly::Constraint& constraint) const;

 private:
  /// Constraints, and choices of which at least one alternative holds.
  struct Conjunction {
    poly::System constraints;
    std::vector<std::vector<Conjunction>> choices;
  };
  class Search;

  void add_row(Row& row, const Expr& index, std::int64_t factor, int instance);
  std::size_t unknown_of(const Expr& atom, int instance);
  void define(std::size_t unknown, const Expr& atom, int instance);
  void add(Conjunction& into, const Expr& condition, bool holds, int instance);
  void add_comparison(Conjunction& into, const Expr& comparison, bool holds, int instance);
  [[nodiscard]] poly::System related_to(std::size_t first_constraint) const;

  Sharing is_shared_;
  std::vector<Atom> atoms_;
  Conjunction facts_;
  bool is_exact_ = true;
};

}  // namespace treadle
