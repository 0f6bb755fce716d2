#include <utility>

#include "lower/gpu/passes.hpp"
#include "treadle/analysis/functions.hpp"

namespace treadle::gpu {

void unguard_loads(Work& work) {
  const auto has_computed_subscript = [](const Expr& part) {
    return part.is(Op::subscript) || (part.is(Op::flat) && reads_memory(part.operand(0))) ||
           (part.is(Op::call) && find_builtin(part->name) == nullptr);
  };
  map_nodes(work.body(), [&](Node&& node, Block& result) {
    auto* fill = as<Assign>(node);
    if (fill != nullptr && fill->asynchronous && is_padded(fill->value) &&
        !any_node(fill->value, has_computed_subscript)) {
      const Expr exists = fill->value.operand(0);
      const Expr loaded = work.fresh("loaded", fill->value->type);
      result.emplace_back(declare_value(
          loaded->name, rewrite(fill->value.operand(1), [&](const Expr& part) {
            return part.is(Op::flat)
                       ? with_operands(part, {select(exists, part.operand(0), work.index(0))})
                       : part;
          })));
      fill->value = select(exists, loaded, fill->value.operand(2));
    }
    result.push_back(std::move(node));
  });
}

}  // namespace treadle::gpu
