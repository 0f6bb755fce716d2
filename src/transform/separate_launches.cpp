#include "transform/definition.hpp"
#include "transform/editing.hpp"
#include "treadle/transform/launches.hpp"

namespace treadle {
namespace {

struct Arguments {
  Strings parts;
  Names within_inames;
};

Kernel separate(const Kernel& kernel, const Arguments& arguments) {
  const Symbols host_loops = present_loops(kernel, arguments.within_inames);
  KernelEditor editor(kernel);
  SymbolSet seen;
  Symbol previous;
  for (std::size_t k = 0; k < arguments.parts.size(); ++k) {
    Statement barrier{.kind = StatementKind::global_barrier, .within = host_loops, .derived = true};
    for (const Statement* member : selected(kernel, arguments.parts[k])) {
      if (!seen.insert(member->id).second) {
        refuse(kernel, *member, "the statement is in two of the launches");
      }
      barrier.depends_on.push_back(member->id);
      if (!previous.empty()) {
        Statement statement = *member;
        statement.depends_on.push_back(previous);
        editor.set(std::move(statement));
      }
    }
    // In a loop, the last launch is followed by the first.
    if (k + 1 < arguments.parts.size() || !host_loops.empty()) {
      previous = barrier.id = editor.fresh_id(barrier.depends_on.back().str() + "_done");
      editor.set(std::move(barrier));
    }
  }
  return editor.finish();
}

const Definition<Arguments> definition{
    "separate_launches",
    Role::schedule,
    "Runs sets of statements in launches of their own, in order.",
    separate,
    {{"parts", &Arguments::parts, Need::required}, {"within_inames", &Arguments::within_inames}}};

}  // namespace

Kernel separate_launches(const Kernel& kernel, const std::vector<std::string>& parts,
                         const Names& within_inames) {
  return definition(kernel, {{parts}, within_inames});
}

}  // namespace treadle
