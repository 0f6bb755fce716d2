#include "ir/size_literal.hpp"

#include <utility>

#include "treadle/ir/linear.hpp"

namespace treadle {

Expr size_literal(std::int64_t value, DType type) {
  static const Symbol narrow = "z";
  static const Symbol wide = "lz";
  return Expr(
      {.op = Op::integer, .integer = value, .tag = type.bytes() > int32.bytes() ? wide : narrow});
}

bool is_size_literal(const Expr& expr) { return expr.is(Op::integer) && !expr->tag.empty(); }

Expr with_plain_sizes(const Expr& expr, const std::function<bool(Symbol)>& is_loop) {
  if (!any_node(expr, is_size_literal)) {
    return expr;
  }
  const auto is_data = [&](const Expr& node) {
    return node->type.known() || node.is(Op::call) || node.is(Op::select) ||
           (is_access(node) && !is_loop(node->name));
  };
  const auto needs_64_bits = [](const Expr& node) { return node->tag.str() == "lz"; };
  const bool is_index = (is_comparison(expr->op) || any_node(expr, is_access)) &&
                        !any_node(expr, is_data) && !any_node(expr, needs_64_bits);
  if (is_access(expr) || is_index) {
    return rewrite(
        expr, [](const Expr& node) { return is_size_literal(node) ? Expr(node->integer) : node; });
  }
  return map_operands(expr, [&](const Expr& part) { return with_plain_sizes(part, is_loop); });
}

bool has_wide_bound(const Exprs& constraints) {
  return any_node(all_of(constraints), [](const Expr& node) {
    return is_comparison(node->op) &&
           !std::in_range<std::int32_t>(linear_of(node.operand(1) - node.operand(0)).constant);
  });
}

}  // namespace treadle
