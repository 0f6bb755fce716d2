#include <algorithm>
#include <unordered_set>

#include "parse/kernel_text.hpp"
#include "parse/outline.hpp"

namespace treadle {

Symbols named_loops(const Kernel& kernel) {
  Symbols names;
  std::unordered_set<Symbol> seen;
  const auto add = [&](Symbol name) {
    if (!name.empty() && kernel.has_name(name) && kernel.find_variable(name) == nullptr &&
        seen.insert(name).second) {
      names.push_back(name);
    }
  };
  for (const Loop* loop : kernel.loops()) {
    add(loop->name);
    add(loop->root);
  }
  for (const Statement* statement : kernel.statements()) {
    std::ranges::for_each(statement->origins, add, &Origin::iname);
  }
  for (const Nesting& nesting : kernel.nestings()) {
    std::ranges::for_each(nesting.inames, add);
  }
  std::ranges::stable_sort(names, {}, [&](Symbol name) { return kernel.declaration_order(name); });
  return names;
}

Outline outline_of(const Kernel& kernel) {
  const Settings& settings = kernel.settings();
  Outline outline{.options = {.name = settings.name,
                              .options = settings.options,
                              .target = settings.target,
                              .index_dtype = settings.index_dtype,
                              .silenced_warnings = settings.silenced_warnings,
                              .preambles = settings.preambles,
                              .tags = settings.tags,
                              .functions = settings.functions,
                              .is_callee = settings.is_callee},
                  .assumptions = settings.assumptions,
                  .nestings = kernel.nestings(),
                  .callees = settings.callees};
  const auto copy = [](const auto& pointers, auto& to) {
    for (const auto* item : pointers) {
      to.push_back(*item);
    }
  };
  copy(kernel.domains(), outline.domains);
  copy(kernel.variables(), outline.variables);
  copy(kernel.rules(), outline.rules);
  for (const Statement* statement : kernel.statements()) {
    outline.entries.push_back({{*statement, true, true}});
  }
  for (const Symbol name : named_loops(kernel)) {
    const Loop* loop = kernel.find_loop(name);
    outline.loops.push_back(loop != nullptr
                                ? Outline::LoopRecord{*loop}
                                : Outline::LoopRecord{{name}, true, kernel.parts_of(name)});
  }
  return outline;
}

}  // namespace treadle
