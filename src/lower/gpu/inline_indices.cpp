#include <utility>

#include "lower/gpu/passes.hpp"

namespace treadle::gpu {
namespace {

/// `values` is a copy, since a name may be declared again in another scope.
void inline_in(Block& block, Substitution values, NameSet& variables) {
  Block kept;
  for (Node& node : block) {
    cpu::map_own_expressions(node, [&](const Expr& expr) { return substitute(expr, values); });
    if (const auto* declared = as<Declare>(node)) {
      const Expr& value = declared->value;
      if (!value.null() && value->type.is_integer() && !reads_memory(value) &&
          !mentions_any(value, variables)) {
        values[declared->storage.name] = value;
        continue;
      }
      variables.insert(declared->storage.name);
    }
    for_each_body(node, [&](Block& body) { inline_in(body, values, variables); });
    kept.push_back(std::move(node));
  }
  block = std::move(kept);
}

}  // namespace

void inline_indices(Work& work) {
  NameSet variables;
  inline_in(work.body(), {}, variables);
}

}  // namespace treadle::gpu
