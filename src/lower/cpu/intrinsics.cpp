#include "lower/cpu/intrinsics.hpp"

#include <algorithm>
#include <array>
#include <utility>

namespace treadle::cpu {
namespace {

const auto& names() {
  static const auto table = std::to_array<Symbol>(
      {"first_group",  "last_group",   "load",          "store",       "stream",
       "misalignment", "strided_load", "strided_store", "gather",      "pick",
       "scatter",      "pack",         "lane",          "shuffle",     "permute",
       "hold",         "blend",        "any",           "first_lanes", "part"});
  static_assert(table.size() == static_cast<std::size_t>(Intrinsic::part) + 1);
  return table;
}

}  // namespace

Expr intrinsic(Intrinsic kind, Exprs operands, DType type) {
  return Expr(ExprNode{.op = Op::intrinsic,
                       .type = type,
                       .name = names()[static_cast<std::size_t>(kind)],
                       .operands = std::move(operands)});
}

std::optional<Intrinsic> intrinsic_of(const Expr& expr) {
  if (!expr.is(Op::intrinsic)) {
    return std::nullopt;
  }
  const auto* found = std::ranges::find(names(), expr->name);
  if (found == names().end()) {
    return std::nullopt;
  }
  return static_cast<Intrinsic>(found - names().begin());
}

bool is_store(const Expr& expr) {
  const auto kind = intrinsic_of(expr);
  return kind == Intrinsic::store || kind == Intrinsic::stream ||
         kind == Intrinsic::strided_store || kind == Intrinsic::scatter;
}

}  // namespace treadle::cpu
