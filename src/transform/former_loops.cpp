// The part of loop_change.hpp that lets a new loop take the name of a former one.

#include <algorithm>

#include "analysis/loop_order.hpp"
#include "parse/kernel_text.hpp"
#include "transform/loop_change.hpp"

namespace treadle {
namespace {

bool is_former_loop(const Kernel& kernel, Symbol name) {
  return kernel.has_name(name) && kernel.find_loop(name) == nullptr &&
         kernel.find_variable(name) == nullptr && kernel.find_rule(name) == nullptr;
}

/// Gives the former loop `name` another name, in `change` too.
Kernel with_name_freed(const Kernel& kernel, Symbol name, LoopChange& change) {
  KernelEditor editor(kernel);
  const Symbol former = editor.fresh_name(name.str() + "_former");
  const auto rename = [&](Symbol& iname) { iname = iname == name ? former : iname; };
  for (const Symbol iname : named_loops(kernel)) {
    if (const Loop* present = kernel.find_loop(iname); present == nullptr) {
      editor.set_parts(iname, kernel.parts_of(iname));
    } else if (present->root == name) {
      Loop loop = *present;
      loop.root = former;
      editor.set(std::move(loop));
    }
  }
  editor.set_parts(former, kernel.parts_of(name));
  editor.set_parts(name, {});
  std::vector<Nesting> nestings = kernel.nestings();
  const LoopRanks ranks = reference_ranks(kernel);
  for (const Statement* each : kernel.statements()) {
    Symbols origins(each->origins.size());
    std::ranges::transform(each->origins, origins.begin(), &Origin::iname);
    if (!contains(origins, name)) {
      continue;
    }
    Statement statement = *each;
    std::ranges::for_each(statement.origins, rename, &Origin::iname);
    editor.set(std::move(statement));
    // The new name is declared last, so its place among the loops has to be stated.
    origins = each->derived ? Symbols{} : sorted_by(ranks, origins);
    if (origins.size() > 1 && (nestings.empty() || nestings.back().inames != origins)) {
      nestings.push_back({origins, Nesting::Source::block});
    }
  }
  for (Nesting& nesting : nestings) {
    std::ranges::for_each(nesting.inames, rename);
  }
  editor.set_nestings(nestings);
  for (LoopChange::Group& group : change.groups) {
    std::ranges::for_each(group.to, rename, &Loop::root);
  }
  return editor.finish();
}

}  // namespace

Symbol new_loop_name(const Kernel& kernel, KernelEditor& editor, Symbol given,
                     std::string_view fallback) {
  // The editor gives no name twice, so a stand-in tells whether this one was asked for before.
  const std::string stand_in = "#" + given.str();
  const bool is_free =
      is_former_loop(kernel, given) && editor.fresh_name(stand_in).str() == stand_in;
  return is_free ? given : new_name(kernel, editor, given, fallback);
}

Kernel with_names_freed(Kernel kernel, LoopChange& change) {
  for (const LoopChange::Group& group : change.groups) {
    for (const Loop& loop : group.to) {
      if (is_former_loop(kernel, loop.name)) {
        kernel = with_name_freed(kernel, loop.name, change);
      }
    }
  }
  return kernel;
}

}  // namespace treadle
