#include "treadle/ir/expr.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <unordered_set>
#include <utility>

#include "treadle/support/error.hpp"
#include "treadle/support/limits.hpp"

namespace treadle {
namespace {

void mix(std::size_t& hash, std::size_t part) {
  hash = (std::rotl(hash, 23) ^ part) * 0x9E3779B97F4A7C15ULL;
}

/// Literals compare by their bits, so that NaN equals itself and -0.0 is not 0.0.
std::pair<std::uint64_t, std::uint64_t> bits_of(std::complex<double> number) {
  return {std::bit_cast<std::uint64_t>(number.real()), std::bit_cast<std::uint64_t>(number.imag())};
}

template <class... Parts>
Exprs list(Parts... parts) {
  Exprs operands;
  operands.reserve(sizeof...(parts));
  (operands.push_back(std::move(parts)), ...);
  return operands;
}

/// A weak literal takes the type of a typed operand beside it, unless that changes its kind.
void adopt(Expr& operand, DType type) {
  if (operand.null() || operand->type.known() || type.is_vector()) {
    return;
  }
  const bool fits =
      operand.is(Op::integer)
          ? type == int64 || (type == int32 && std::in_range<std::int32_t>(operand->integer))
          : operand.is(Op::real) && type.is_float();
  if (fits) {
    operand = with_type(operand, type);
  }
}

/// The type of both, once a weak literal among them has adopted the other's.
DType unify(Expr& a, Expr& b) {
  if (a.null() || b.null()) {
    internal_error("an expression has a null operand");
  }
  adopt(a, b->type);
  adopt(b, a->type);
  return a->type == b->type ? a->type : DType{};
}

void collect_free_names(const Expr& expr, Symbols& bound, std::unordered_set<Symbol>& seen,
                        Symbols& names) {
  constexpr std::size_t short_list = 16;
  if (is_access(expr) && !contains(bound, expr->name)) {
    if (names.size() < short_list) {
      add_unique(names, expr->name);
    } else {
      seen.insert(names.begin(), seen.empty() ? names.end() : names.begin());
      if (seen.insert(expr->name).second) {
        names.push_back(expr->name);
      }
    }
  }
  bound.insert(bound.end(), expr->inames.begin(), expr->inames.end());
  for (const Expr& operand : expr->operands) {
    collect_free_names(operand, bound, seen, names);
  }
  bound.resize(bound.size() - expr->inames.size());
}

template <class Map>
Expr mapped(const Expr& expr, const Map& map) {
  const Exprs& old = expr->operands;
  for (std::size_t k = 0; k < old.size(); ++k) {
    Expr changed = map(old[k]);
    if (!changed.same_node(old[k])) {
      Exprs operands;
      operands.reserve(old.size());
      operands.assign(old.begin(), old.begin() + static_cast<std::ptrdiff_t>(k));
      operands.push_back(std::move(changed));
      while (++k < old.size()) {
        operands.push_back(map(old[k]));
      }
      return with_operands(expr, std::move(operands));
    }
  }
  return expr;
}

/// Index arithmetic makes the same few names and numbers over and over, so recent ones are shared.
Expr leaf(Op op, DType type, Symbol name, std::int64_t value) {
  constexpr unsigned bits = 10;
  thread_local std::vector<Expr> recent(std::size_t{1} << bits);
  std::size_t hash = name.hash() + static_cast<std::size_t>(type.scalar);
  mix(hash, static_cast<std::size_t>(value));
  Expr& slot = recent[hash >> (64 - bits)];
  if (!slot.is(op) || slot->name != name || slot->integer != value || slot->type != type) {
    slot = Expr(ExprNode{.op = op, .type = type, .name = name, .integer = value});
  }
  return slot;
}

}  // namespace

Expr::Expr(ExprNode node) {
  node.depth = 1;
  node.hash = static_cast<std::size_t>(node.op) | static_cast<std::size_t>(node.type.scalar) << 8U;
  mix(node.hash, node.name.hash() + static_cast<std::size_t>(node.integer));
  mix(node.hash, bits_of(node.number).first);
  for (const Expr& operand : node.operands) {
    if (operand.null()) {
      internal_error("an expression has a null operand");
    }
    mix(node.hash, operand->hash);
    node.depth = std::max(node.depth, operand->depth + 1);
  }
  if (node.depth > limits::expression_depth) {
    throw Error(ErrorCode::limit,
                fmt::format("an expression is nested more than {} deep", limits::expression_depth),
                "assign parts of it to temporaries, or write a long sum as a reduction");
  }
  node_ = std::make_shared<const ExprNode>(std::move(node));
}

Expr::Expr(double value) : Expr(real(value)) {}

Expr Expr::from_integer(std::int64_t value) { return integer(value); }

bool operator==(const Expr& a, const Expr& b) {
  if (a.same_node(b) || a.null() || b.null()) {
    return a.same_node(b);
  }
  return a->hash == b->hash && a->op == b->op && a->type == b->type && a->name == b->name &&
         a->integer == b->integer && bits_of(a->number) == bits_of(b->number) &&
         a->inames == b->inames && a->tag == b->tag && a->operands == b->operands;
}

Expr integer(std::int64_t value, DType type) { return leaf(Op::integer, type, {}, value); }
Expr real(double value, DType type) {
  return Expr(ExprNode{.op = Op::real, .type = type, .number = value});
}
Expr complex(std::complex<double> value, DType type) {
  return Expr(ExprNode{.op = Op::complex, .type = type, .number = value});
}
Expr truth(bool value) { return integer(value ? 1 : 0, boolean); }
Expr variable(Symbol name, DType type) { return leaf(Op::variable, type, name, 0); }
Expr subscript(Symbol array, Exprs indices) {
  return Expr(ExprNode{.op = Op::subscript, .name = array, .operands = std::move(indices)});
}
Expr flat(Symbol array, Expr index, DType type) {
  return Expr(
      ExprNode{.op = Op::flat, .type = type, .name = array, .operands = list(std::move(index))});
}
Expr member(Expr aggregate, Symbol field, DType type) {
  return Expr(ExprNode{
      .op = Op::member, .type = type, .name = field, .operands = list(std::move(aggregate))});
}
Expr call(Symbol function, Exprs operands, DType type) {
  return Expr(
      ExprNode{.op = Op::call, .type = type, .name = function, .operands = std::move(operands)});
}
Expr cast(DType type, Expr operand) {
  return Expr(ExprNode{.op = Op::cast, .type = type, .operands = list(std::move(operand))});
}
Expr reduce(Symbol operation, Symbols inames, Exprs operands) {
  return Expr(ExprNode{.op = Op::reduce,
                       .name = operation,
                       .operands = std::move(operands),
                       .inames = std::move(inames)});
}
Expr sum(Names inames, Expr operand) {
  return reduce("sum", std::move(inames), list(std::move(operand)));
}

Expr select(Expr condition, Expr if_true, Expr if_false) {
  const DType type = unify(if_true, if_false);
  return Expr(
      ExprNode{.op = Op::select,
               .type = type,
               .operands = list(std::move(condition), std::move(if_true), std::move(if_false))});
}

Expr unary(Op op, Expr operand) {
  const DType type = operand->type;
  return Expr(ExprNode{
      .op = op,
      .type = op == Op::logical_not && type.known() ? boolean.with_lanes(type.lanes) : type,
      .operands = list(std::move(operand))});
}

Expr binary(Op op, Expr left, Expr right) {
  DType type = unify(left, right);
  if (is_comparison(op) || op == Op::logical_and || op == Op::logical_or) {
    const bool typed = left->type.known() || right->type.known();
    type = typed ? boolean.with_lanes(std::max(left->type.lanes, right->type.lanes)) : DType{};
  }
  return Expr(
      ExprNode{.op = op, .type = type, .operands = list(std::move(left), std::move(right))});
}

Expr operator-(Expr a) { return unary(Op::negate, std::move(a)); }
Expr operator!(Expr a) { return unary(Op::logical_not, std::move(a)); }
Expr operator+(Expr a, Expr b) { return binary(Op::add, std::move(a), std::move(b)); }
Expr operator-(Expr a, Expr b) { return binary(Op::subtract, std::move(a), std::move(b)); }
Expr operator*(Expr a, Expr b) { return binary(Op::multiply, std::move(a), std::move(b)); }
Expr operator/(Expr a, Expr b) { return binary(Op::divide, std::move(a), std::move(b)); }
Expr operator%(Expr a, Expr b) { return binary(Op::modulo, std::move(a), std::move(b)); }
Expr operator<(Expr a, Expr b) { return binary(Op::less, std::move(a), std::move(b)); }
Expr operator<=(Expr a, Expr b) { return binary(Op::less_equal, std::move(a), std::move(b)); }
Expr operator>(Expr a, Expr b) { return binary(Op::greater, std::move(a), std::move(b)); }
Expr operator>=(Expr a, Expr b) { return binary(Op::greater_equal, std::move(a), std::move(b)); }
Expr operator&&(Expr a, Expr b) { return binary(Op::logical_and, std::move(a), std::move(b)); }
Expr operator||(Expr a, Expr b) { return binary(Op::logical_or, std::move(a), std::move(b)); }
Expr equal(Expr a, Expr b) { return binary(Op::equal, std::move(a), std::move(b)); }
Expr not_equal(Expr a, Expr b) { return binary(Op::not_equal, std::move(a), std::move(b)); }
Expr floor_divide(Expr a, Expr b) { return binary(Op::floor_divide, std::move(a), std::move(b)); }
Expr minimum(Expr a, Expr b) { return binary(Op::minimum, std::move(a), std::move(b)); }
Expr maximum(Expr a, Expr b) { return binary(Op::maximum, std::move(a), std::move(b)); }

Expr all_of(const Exprs& conditions) {
  Expr all;
  for (const Expr& condition : conditions) {
    all = all.null() ? condition : all && condition;
  }
  return all.null() ? truth(true) : all;
}

bool is_literal(const Expr& expr) {
  return expr.is(Op::integer) || expr.is(Op::real) || expr.is(Op::complex);
}

bool is_comparison(Op op) { return Op::less <= op && op <= Op::not_equal; }

bool is_access(const Expr& expr) {
  return expr.is(Op::variable) || expr.is(Op::subscript) || expr.is(Op::flat);
}

std::optional<std::int64_t> as_integer(const Expr& expr) {
  return expr.is(Op::integer) ? std::optional(expr->integer) : std::nullopt;
}

const Expr& base_access(const Expr& target) {
  return target.is(Op::member) || target.is(Op::slice) ? base_access(target.operand(0)) : target;
}

Expr with_operands(const Expr& expr, Exprs operands) {
  if (std::ranges::equal(operands, expr->operands, &Expr::same_node)) {
    return expr;
  }
  return Expr(ExprNode{expr->op, expr->type, expr->name, std::move(operands), expr->integer,
                       expr->number, expr->inames, expr->tag});
}

Expr with_name(const Expr& expr, Symbol name) {
  ExprNode node = *expr;
  node.name = name;
  return Expr(std::move(node));
}

Expr with_type(const Expr& expr, DType type) {
  if (expr->type == type) {
    return expr;
  }
  if ((expr.is(Op::integer) || expr.is(Op::variable)) && expr->tag.empty()) {
    return leaf(expr->op, type, expr->name, expr->integer);
  }
  ExprNode node = *expr;
  node.type = type;
  return Expr(std::move(node));
}

Expr map_operands(const Expr& expr, const std::function<Expr(const Expr&)>& map) {
  return mapped(expr, map);
}

Expr rewrite(const Expr& expr, const std::function<Expr(const Expr&)>& rule) {
  if (expr.null()) {
    return expr;
  }
  return rule(mapped(expr, [&](const Expr& operand) { return rewrite(operand, rule); }));
}

void visit(const Expr& expr, const std::function<void(const Expr&)>& action) {
  if (expr.null()) {
    return;
  }
  action(expr);
  for (const Expr& operand : expr->operands) {
    visit(operand, action);
  }
}

bool any_node(const Expr& expr, const std::function<bool(const Expr&)>& test) {
  return !expr.null() &&
         (test(expr) || std::ranges::any_of(expr->operands, [&](const Expr& operand) {
            return any_node(operand, test);
          }));
}

Expr substitute(const Expr& expr, const Substitution& values) {
  return rewrite(expr, [&](const Expr& node) {
    const auto found = node.is(Op::variable) ? values.find(node->name) : values.end();
    return found != values.end() ? found->second : node;
  });
}

Expr substitute(const Expr& expr, Symbol name, const Expr& value) {
  return rewrite(expr, [&](const Expr& node) {
    return node.is(Op::variable) && node->name == name ? value : node;
  });
}

bool mentions(const Expr& expr, Symbol name) {
  return !expr.null() && ((expr->name == name && is_access(expr)) ||
                          std::ranges::any_of(expr->operands, [&](const Expr& operand) {
                            return mentions(operand, name);
                          }));
}

bool mentions_any(const Expr& expr, const Symbols& names) {
  return any_node(expr,
                  [&](const Expr& node) { return is_access(node) && contains(names, node->name); });
}

Symbols free_names(const Expr& expr) {
  Symbols bound;
  std::unordered_set<Symbol> seen;
  Symbols names;
  if (!expr.null()) {
    names.reserve(4);
    collect_free_names(expr, bound, seen, names);
  }
  return names;
}

}  // namespace treadle
