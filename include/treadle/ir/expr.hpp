#pragma once

#include <complex>
#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "treadle/support/dtype.hpp"
#include "treadle/support/symbol.hpp"

namespace treadle {

enum class Op : std::uint8_t {
  // Literals. One with an unknown type is weak: it takes the other operand's.
  integer,  ///< `integer`; also the booleans, and the bits of a uint64.
  real,     ///< `number.real()`
  complex,  ///< `number`

  variable,   ///< `name`: a loop, a size or a scalar.
  subscript,  ///< `name[operands...]`
  flat,       ///< `name[[operand]]`, counted in elements from the array's first.
  member,     ///< `operand.name`: a lane of a vector or a field of a record.
  call,       ///< `name(operands...)`: a function, a rule or a callee.
  cast,       ///< The operand as `type`. A scalar cast to a vector fills every lane.
  reduce,     ///< `name(inames, operands...)`, such as `sum((i, j), e)`.
  slice,      ///< `[inames]: operand`, a part of an array passed to a callee.
  select,     ///< `operands[1] if operands[0] else operands[2]`. Only one side is evaluated.

  negate,
  bit_not,
  logical_not,

  add,
  subtract,
  multiply,
  divide,        ///< True division.
  floor_divide,  ///< Python's `//`.
  modulo,        ///< Python's `%`.
  power,
  minimum,
  maximum,
  shift_left,
  shift_right,
  bit_and,
  bit_or,
  bit_xor,
  less,
  less_equal,
  greater,
  greater_equal,
  equal,
  not_equal,
  logical_and,  ///< Stops at a false left side.
  logical_or,   ///< Stops at a true left side.

  // Only in lowered programs.
  quotient,   ///< `//` of an integer that is not negative by a positive one.
  remainder,  ///< `%` of the same.
  group_id,   ///< The group's number along axis `integer`.
  local_id,   ///< The work item's number in its group along axis `integer`.
  /// `operands[0]` if it lies in [0, `operands[1]`); otherwise 0, and fault `integer` is reported.
  checked,
  intrinsic,  ///< `name(operands...)`, agreed between one target's passes and its dialect.
};

class Expr;
using Exprs = std::vector<Expr>;
struct ExprNode;

/// An immutable expression. Copies share the node; a default-made one is null.
class Expr {
 public:
  Expr() = default;
  /// Throws Error past `limits::expression_depth`.
  explicit Expr(ExprNode node);
  template <std::integral T>
  Expr(T value) : Expr(from_integer(static_cast<std::int64_t>(value))) {}  // NOLINT(*-explicit-*)
  Expr(double value);                                                      // NOLINT(*-explicit-*)

  const ExprNode* operator->() const { return node_.get(); }
  const ExprNode& operator*() const { return *node_; }
  [[nodiscard]] bool null() const { return node_ == nullptr; }
  [[nodiscard]] bool is(Op op) const;
  [[nodiscard]] const Expr& operand(std::size_t index) const;
  /// The same node, which is a cheap way to see that a rewrite changed nothing.
  [[nodiscard]] bool same_node(const Expr& other) const { return node_ == other.node_; }

  /// Structural equality. To build a comparison, call `equal`.
  friend bool operator==(const Expr& a, const Expr& b);

 private:
  static Expr from_integer(std::int64_t value);
  std::shared_ptr<const ExprNode> node_;
};

struct ExprNode {
  Op op = Op::integer;
  DType type{};  ///< Known for casts and typed literals, and everywhere in a lowered program.
  Symbol name{};
  Exprs operands{};
  std::int64_t integer = 0;
  std::complex<double> number{};
  Symbols inames{};  ///< The loops that a reduction or a slice binds.
  Symbol tag{};      ///< The `t` of `a$t[i]` or `f$t(i)`; "simul" for `simul_reduce`.
  // Set by Expr's constructor.
  std::size_t hash = 0;
  int depth = 0;
};

inline bool Expr::is(Op op) const { return node_ != nullptr && node_->op == op; }
inline const Expr& Expr::operand(std::size_t index) const { return node_->operands[index]; }

[[nodiscard]] Expr integer(std::int64_t value, DType type = {});
[[nodiscard]] Expr real(double value, DType type = {});
[[nodiscard]] Expr complex(std::complex<double> value, DType type = {});
[[nodiscard]] Expr truth(bool value);
[[nodiscard]] Expr variable(Symbol name, DType type = {});
[[nodiscard]] Expr subscript(Symbol array, Exprs indices);
[[nodiscard]] Expr flat(Symbol array, Expr index, DType type = {});
[[nodiscard]] Expr member(Expr aggregate, Symbol field, DType type = {});
[[nodiscard]] Expr call(Symbol function, Exprs operands, DType type = {});
[[nodiscard]] Expr cast(DType type, Expr operand);
[[nodiscard]] Expr reduce(Symbol operation, Symbols inames, Exprs operands);
[[nodiscard]] Expr sum(Names inames, Expr operand);

// These build exactly the node asked for: nothing is folded. The result of a comparison or a
// logical operator is bool if an operand has a type; any other has the type that its operands
// share, which keeps lowered expressions typed.
[[nodiscard]] Expr select(Expr condition, Expr if_true, Expr if_false);
[[nodiscard]] Expr unary(Op op, Expr operand);
[[nodiscard]] Expr binary(Op op, Expr left, Expr right);
[[nodiscard]] Expr operator-(Expr a);
[[nodiscard]] Expr operator!(Expr a);
[[nodiscard]] Expr operator+(Expr a, Expr b);
[[nodiscard]] Expr operator-(Expr a, Expr b);
[[nodiscard]] Expr operator*(Expr a, Expr b);
[[nodiscard]] Expr operator/(Expr a, Expr b);
[[nodiscard]] Expr operator%(Expr a, Expr b);
[[nodiscard]] Expr operator<(Expr a, Expr b);
[[nodiscard]] Expr operator<=(Expr a, Expr b);
[[nodiscard]] Expr operator>(Expr a, Expr b);
[[nodiscard]] Expr operator>=(Expr a, Expr b);
[[nodiscard]] Expr operator&&(Expr a, Expr b);
[[nodiscard]] Expr operator||(Expr a, Expr b);
[[nodiscard]] Expr equal(Expr a, Expr b);
[[nodiscard]] Expr not_equal(Expr a, Expr b);
[[nodiscard]] Expr floor_divide(Expr a, Expr b);
[[nodiscard]] Expr minimum(Expr a, Expr b);
[[nodiscard]] Expr maximum(Expr a, Expr b);
/// `conditions` joined by `and`; true if there are none.
[[nodiscard]] Expr all_of(const Exprs& conditions);

[[nodiscard]] bool is_literal(const Expr& expr);
[[nodiscard]] bool is_comparison(Op op);
/// A variable, a subscript or a flat subscript.
[[nodiscard]] bool is_access(const Expr& expr);
[[nodiscard]] std::optional<std::int64_t> as_integer(const Expr& expr);
/// `target` without the members taken from it: `a[i]` for `a[i].x`, and for `[j]: a[i]`.
[[nodiscard]] const Expr& base_access(const Expr& target);

/// `expr` with other operands; `expr` itself if they are the same nodes.
[[nodiscard]] Expr with_operands(const Expr& expr, Exprs operands);
[[nodiscard]] Expr with_name(const Expr& expr, Symbol name);
[[nodiscard]] Expr with_type(const Expr& expr, DType type);
[[nodiscard]] Expr map_operands(const Expr& expr, const std::function<Expr(const Expr&)>& map);
/// Applies `rule` to every node, operands first.
[[nodiscard]] Expr rewrite(const Expr& expr, const std::function<Expr(const Expr&)>& rule);
/// Calls `action` on every node, operands last.
void visit(const Expr& expr, const std::function<void(const Expr&)>& action);
[[nodiscard]] bool any_node(const Expr& expr, const std::function<bool(const Expr&)>& test);

using Substitution = std::unordered_map<Symbol, Expr>;
/// Replaces variables, all at once. The loops that reductions bind are not renamed.
[[nodiscard]] Expr substitute(const Expr& expr, const Substitution& values);
[[nodiscard]] Expr substitute(const Expr& expr, Symbol name, const Expr& value);
/// Whether a variable or an array of this name occurs.
[[nodiscard]] bool mentions(const Expr& expr, Symbol name);
[[nodiscard]] bool mentions_any(const Expr& expr, const Symbols& names);
/// The variables and arrays that occur and are not bound inside, in order of first use.
[[nodiscard]] Symbols free_names(const Expr& expr);

/// The kernel language's spelling, which parses back to the same expression.
[[nodiscard]] std::string to_string(const Expr& expr);

}  // namespace treadle

template <>
struct std::hash<treadle::Expr> {
  std::size_t operator()(const treadle::Expr& expr) const noexcept { return expr->hash; }
};
