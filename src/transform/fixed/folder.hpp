#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <unordered_map>
#include <utility>
#include <vector>

#include "transform/fixed/rows.hpp"
#include "treadle/transform/fixed_arrays.hpp"

namespace treadle::fixed {

/// Gives names to the parts of a statement that is being folded.
class Hoister {
 public:
  virtual ~Hoister() = default;
  /// A temporary that holds `value` by the time the statement runs. If it is the row that
  /// `reduction` became, that is given too.
  [[nodiscard]] virtual Expr hoist(const Expr& value, const Expr& reduction) = 0;
};

/// Evaluates what is constant in expressions once some loops have values.
class Folder {
 public:
  /// `type_of` must know the temporaries that hoisting makes.
  Folder(const Kernel& kernel, Symbols loops, TypeOf type_of, const FixOptions& options);

  /// Calls `action` for each value of the loop, inside the loops that have values and `around`.
  void for_each_value(Symbol loop, const Symbols& around, const std::function<void()>& action);

  /// `expr` at the present values, in a statement inside the loops `around`. Given a hoister, it
  /// names each row and each of their operands that needs arithmetic, unless they are conditional.
  [[nodiscard]] Expr fold(const Expr& expr, const Symbols& around, Hoister* hoister = nullptr);

  /// Whether `expr` is a sum over unrolled loops alone.
  [[nodiscard]] bool becomes_row(const Expr& expr) const;
  /// As `fold` for such a sum, which itself gets no name.
  [[nodiscard]] Expr fold_row(const Expr& sum, const Symbols& around, Hoister* hoister);

 private:
  struct Values {
    std::int64_t first = 0;
    std::int64_t last = -1;
    Exprs conditions;
  };
  /// An addend of a reduction's operand, as the factors that it multiplies.
  struct Product {
    double sign = 1;
    Exprs constants;  ///< Those that may fold to literals.
    Exprs others;
  };

  [[nodiscard]] const std::int64_t* find_value(Symbol loop) const;
  const Values& values_of(Symbol loop, const Symbols& around);
  void for_each_point(const Symbols& loops, std::size_t first, const Symbols& around,
                      const std::function<void()>& action);
  [[nodiscard]] bool reads_table(const Expr& expr) const;
  [[nodiscard]] Product product_of(const Expr& addend, double sign) const;
  [[nodiscard]] std::vector<Product> products_of(const Expr& operand, double sign) const;
  void add_term(Row& row, const Product& product, const Symbols& around, Hoister* hoister);

  Expr fold_access(const Expr& access, const Symbols& around);
  Expr fold_reduction(const Expr& reduction, const Symbols& around, Hoister* hoister);
  Expr fold_choice(const Expr& choice, const Symbols& around, Hoister* hoister);
  [[nodiscard]] Expr simplified(const Expr& before, const Expr& after) const;

  const Kernel& kernel_;
  Symbols loops_;
  TypeOf type_of_;
  FixOptions options_;
  std::vector<std::pair<Symbol, std::int64_t>> present_;
  std::map<Symbols, Values> values_;
};

}  // namespace treadle::fixed
