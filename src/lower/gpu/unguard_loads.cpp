#include <utility>

#include "lower/gpu/passes.hpp"

namespace treadle::gpu {
namespace {

/// Declares in `block` the loads that `expr` makes whatever their values, and gives the rest.
Expr without_loads(Work& work, const Expr& expr, const Expr& exists, Block& block) {
  const DType type = expr->type;
  const Expr& element = is(expr, Intrinsic::wide) ? expr.operand(0) : expr;
  if (work.is_global(element) && !work.parameter(element->name)->is_written &&
      !reads_memory(element.operand(0)) && type.bytes() >= 2 && type.bytes() <= widest_bytes &&
      !type.is_record()) {
    Expr loaded = work.fresh("loaded", type);
    block.emplace_back(
        declare_value(loaded->name, intrinsic(Intrinsic::load_if, {element, exists}, type)));
    return loaded;
  }
  if (expr.is(Op::select) || expr.is(Op::logical_and) || expr.is(Op::logical_or) ||
      expr.is(Op::intrinsic)) {
    return expr;
  }
  return map_operands(expr,
                      [&](const Expr& part) { return without_loads(work, part, exists, block); });
}

}  // namespace

void unguard_loads(Work& work) {
  map_nodes(work.body(), [&](Node&& node, Block& result) {
    auto* fill = as<Assign>(node);
    if (fill != nullptr && fill->asynchronous && is_padded(fill->value)) {
      const Expr exists = fill->value.operand(0);
      const Expr value = without_loads(work, fill->value.operand(1), exists, result);
      const bool is_plain = value.is(Op::variable) && !value.same_node(fill->value.operand(1));
      fill->value = is_plain ? value : select(exists, value, fill->value.operand(2));
    }
    result.push_back(std::move(node));
  });
}

}  // namespace treadle::gpu
