#include <algorithm>

#include "support/format.hpp"
#include "transform/definition.hpp"
#include "transform/editing.hpp"

namespace treadle {
namespace {

struct Arguments {
  Names inames;
};

/// Whether `name` is one that loopy gives to a part of an `l.auto` loop, which has none yet.
bool is_automatic_part(const Kernel& kernel, const std::string& name) {
  if (kernel.has_name(name) || !(name.ends_with("_outer") || name.ends_with("_inner"))) {
    return false;
  }
  const Loop* loop = kernel.find_loop(name.substr(0, name.size() - 6));
  return loop != nullptr && loop->tag.kind == TagKind::local_auto;
}

Kernel nest(const Kernel& kernel, Symbols inames, Nesting::Source source) {
  std::erase_if(inames, [&](Symbol name) { return is_automatic_part(kernel, name.str()); });
  for (const Symbol iname : inames) {
    static_cast<void>(present_loops(kernel, {iname}));
    if (std::ranges::count(inames, iname) > 1) {
      refuse(kernel, fmt::format("loop '{}' is listed twice", iname));
    }
  }
  KernelEditor editor(kernel);
  editor.add_nesting({std::move(inames), source, current_step()});
  return editor.finish();
}

Kernel prioritize(const Kernel& kernel, const Arguments& arguments) {
  const Kernel base = kernel.base();
  const bool as_written = std::ranges::all_of(arguments.inames, [&](Symbol iname) {
    const Loop* loop = base.find_loop(iname);
    const Loop* present = kernel.find_loop(iname);
    return loop != nullptr && loop->path.empty() &&
           (present == nullptr || present->root == loop->root);
  });
  return nest(kernel, arguments.inames,
              as_written ? Nesting::Source::priority : Nesting::Source::schedule);
}

Kernel reorder(const Kernel& kernel, const Arguments& arguments) {
  return nest(kernel, arguments.inames, Nesting::Source::schedule);
}

const Definition<Arguments> prioritize_definition{
    "prioritize_loops",
    Role::meaning,
    "Nests each loop outside the next.",
    prioritize,
    {{"loop_priority", &Arguments::inames, Need::required}}};

const Definition<Arguments> reorder_definition{
    "reorder_loops",
    Role::schedule,
    "Nests each loop outside the next, provided that the results stay the same.",
    reorder,
    {{"inames", &Arguments::inames, Need::required}}};

}  // namespace

Kernel prioritize_loops(const Kernel& kernel, const Names& loop_priority) {
  return prioritize_definition(kernel, {loop_priority});
}

Kernel reorder_loops(const Kernel& kernel, const Names& inames) {
  return reorder_definition(kernel, {inames});
}

}  // namespace treadle
