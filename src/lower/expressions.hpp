#pragma once

#include <string>
#include <unordered_map>

#include "analysis/integer_model.hpp"
#include "lower/plan.hpp"

namespace treadle::lowering {

/// Turns a kernel's expressions into those of the loop tree, at a place in it where certain facts
/// hold. Each subscript is proved in bounds, becomes a requirement on the sizes, or is checked.
class ExpressionLowerer {
 public:
  ExpressionLowerer(Plan& plan, lowered::Program& program);

  /// Forgets, at the end of its scope, what was assumed after it was made.
  class Region {
   public:
    explicit Region(ExpressionLowerer& lowerer);
    Region(const Region&) = delete;
    Region& operator=(const Region&) = delete;
    ~Region();

   private:
    ExpressionLowerer& lowerer_;
    IntegerModel::Scope scope_;
    std::size_t guards_;
  };

  /// A fact about loops, sizes and the scalars that bound loops.
  void assume(const Expr& fact);
  /// A predicate of the user's, which may be about any data.
  void assume_guard(const Expr& predicate);
  [[nodiscard]] bool implies(const Expr& claim);
  [[nodiscard]] Expr simplify(const Expr& index) { return model_.simplify(index); }
  /// The statement to blame for what follows.
  void enter(std::size_t statement) { statement_ = statement; }

  /// Integer arithmetic on loops and sizes, or a condition on it, in the type of offsets.
  [[nodiscard]] Expr index(const Expr& expr);
  [[nodiscard]] Expr value(const Expr& expr);
  /// `value`, converted to `type`.
  [[nodiscard]] Expr value_as(DType type, const Expr& expr);
  /// An element that may lie outside its array.
  [[nodiscard]] Expr address(const Expr& access);

  /// The extent that each subscript of `access` must stay below.
  [[nodiscard]] Exprs limits_of(const Expr& access);
  [[nodiscard]] bool checks_at_run_time() const;
  [[nodiscard]] std::int64_t add_fault(const Expr& access);

 private:
  /// What has been worked out under the present facts.
  struct Memo {
    std::unordered_map<Expr, bool> implied;
    std::unordered_map<Expr, Expr> elements;
  };

  [[nodiscard]] Expr add_types(const Expr& expr) const;
  Expr lower_typed(const Expr& typed);
  Expr lower_under(const Expr& condition, const Expr& typed);
  Expr element(const Expr& access, DType type, bool is_checked);
  Expr copy_offset(const Home& home, const Expr& within_copy);
  /// Null if the subscript needs no check in the kernel, and otherwise the checked one.
  Expr checked(const Expr& access, std::size_t axis, const Expr& limit);
  bool require(const Expr& access, const Expr& claim);
  void assume_table_ranges(const Expr& expr);
  const Variable& with_extents(Symbol array);
  [[nodiscard]] bool is_index_arithmetic(const Expr& expr) const;

  Plan& plan_;
  const Kernel& kernel_;
  lowered::Program& program_;
  IntegerModel model_;
  Exprs guards_;
  std::vector<Memo> memos_{1};
  std::size_t statement_ = 0;
  std::unordered_map<Symbol, Variable> completed_;
  std::unordered_map<Symbol, Range> table_ranges_;
};

}  // namespace treadle::lowering
