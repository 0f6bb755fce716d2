#pragma once

#include <functional>
#include <string>
#include <vector>

#include "transform/editing.hpp"

namespace treadle {

/// One place where an array or a rule is used, seen through the rules around it.
struct UseSite {
  const Statement* statement = nullptr;
  Expr expr{};
  Exprs indices{};  ///< The subscripts or arguments, with rules expanded.
  Symbols loops{};  ///< The statement's, then those of the reductions around it.
  Exprs guards{};
  bool is_write = false;
  /// Of a stated footprint: variables that run over whatever the guards allow.
  Symbols ranges{};
};

/// The uses of one array, scalar or rule, and their replacement. Flat subscripts, `indexof`,
/// cache prefetches and the reads of an atomic update are not uses.
class Uses {
 public:
  enum class Writes : std::uint8_t { skipped, included };

  Uses(const Kernel& kernel, Symbol name, Writes writes = Writes::skipped);

  [[nodiscard]] const std::vector<UseSite>& chosen() const { return chosen_; }
  /// Drops the other uses, and those spelled like one of them in its statement.
  void keep_if(const std::function<bool(const UseSite&)>& test);
  /// Keeps those in the statements that `within` selects, with `tag` unless that is empty.
  void keep_matching(const std::string& within, Symbol tag = {});
  /// The statements of the chosen uses, each once.
  [[nodiscard]] std::vector<const Statement*> statements() const;
  /// The loops around every chosen use, in the order of the first.
  [[nodiscard]] Symbols common_loops() const;
  /// The rules through which it is used.
  [[nodiscard]] const Symbols& carriers() const { return carriers_; }

  /// Refuses if, in a loop around the chosen uses, a buffer already holds `array`, or a prefetch
  /// does and the uses write. The checks cannot follow a value through two copies.
  void expect_no_other_copy(Symbol array) const;

  /// Replaces each chosen use by `replacement` of it, which may bring in the names `introduced`,
  /// and calls `amend` on each changed statement. Rules are rewritten where all their uses
  /// change, and expanded otherwise.
  void replace(KernelEditor& editor, const ExprMap& replacement, const Symbols& introduced,
               const std::function<void(Statement&)>& amend) const;

 private:
  [[nodiscard]] bool is_use(const Expr& expr) const;
  void collect(const Expr& expr, UseSite context);
  [[nodiscard]] bool can_keep_rules(const Symbols& introduced) const;
  [[nodiscard]] Statement replaced(Statement statement,
                                   const std::function<bool(const Expr&)>& is_chosen,
                                   const ExprMap& replacement) const;

  const Kernel& kernel_;
  Symbol name_;
  Writes writes_;
  Symbols carriers_;
  std::vector<UseSite> chosen_;
  bool is_complete_ = true;
};

/// What is known where a use happens: the facts within its loops, and its static guards.
[[nodiscard]] Exprs facts_of(const Kernel& kernel, const UseSite& use);

/// The constraints that tie the reductions in `expr`, which has no rules, to the loops `around` it
/// or to sizes and scalars. Its value depends on what they name. Each is wrapped in an `all` over
/// the reductions' loops.
[[nodiscard]] Exprs reduction_bounds(const Kernel& kernel, const Expr& expr, const Symbols& around);

/// The subscripts of variables that the kernel writes, and such scalars, in an expression with no
/// rules.
[[nodiscard]] Exprs changing_reads(const Kernel& kernel, const Expr& expr);

}  // namespace treadle
