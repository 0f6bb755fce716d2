#include <algorithm>

#include "support/format.hpp"
#include "transform/definition.hpp"
#include "transform/loop_change.hpp"
#include "transform/rule_uses.hpp"

namespace treadle {
namespace {

struct Arguments {
  Names inames;
  std::string match;
};

Kernel add_loops(const Kernel& kernel, const Arguments& arguments) {
  KernelEditor editor(kernel);
  for (const Statement* each : selected(kernel, arguments.match)) {
    Statement statement = *each;
    enter_loops(kernel, statement, arguments.inames);
    editor.set(std::move(statement));
  }
  return editor.finish();
}

Kernel remove_loops(const Kernel& kernel, const Arguments& arguments) {
  const Symbols inames = present_loops(kernel, arguments.inames);
  KernelEditor editor(kernel);
  for (const Statement* each : selected(kernel, arguments.match)) {
    Statement statement = *each;
    for_each_expression(expand_rules(kernel, statement), [&](const Expr& expr) {
      if (contains_any(free_names(expr), inames)) {
        refuse(kernel, *each, fmt::format("the statement needs a loop among {}", join(inames)));
      }
    });
    std::erase_if(statement.within, [&](Symbol iname) { return contains(inames, iname); });
    std::erase_if(statement.origins, [&](const Origin& origin) {
      const bool goes = mentions_any(origin.value, inames);
      statement.derived =
          statement.derived || (goes && mentions_any(origin.value, statement.within));
      return goes;
    });
    editor.set(std::move(statement));
  }
  return editor.finish();
}

Kernel remove_unused(const Kernel& kernel, const Arguments& arguments) {
  Symbols inames = arguments.inames;
  if (inames.empty()) {
    for (const Loop* loop : kernel.loops()) {
      inames.push_back(loop->name);
    }
  }
  return without_loops(kernel, inames);
}

Kernel check_match(const Kernel& kernel, const Arguments& arguments) {
  static_cast<void>(Selection(kernel, arguments.match));
  return kernel;
}

const std::vector<Definition<Arguments>::Field> fields{
    {"inames", &Arguments::inames, Need::required},
    {"insn_match", &Arguments::match, Need::required}};

const Definition<Arguments> add_definition{"add_inames_to_insn", Role::meaning,
                                           "Puts statements inside more loops.", add_loops, fields};
const Definition<Arguments> remove_definition{
    "remove_inames_from_insn", Role::meaning,
    "Takes statements out of loops that they do not name.", remove_loops, fields};
const Definition<Arguments> unused_definition{"remove_unused_inames",
                                              Role::schedule,
                                              "Removes the loops that nothing uses.",
                                              remove_unused,
                                              {{"inames", &Arguments::inames}}};
const Definition<Arguments> axes_definition{
    "add_inames_for_unused_hw_axes",
    Role::schedule,
    "Changes nothing: a statement may lack hardware axes, and takes effect once along them.",
    check_match,
    {{"within", &Arguments::match}}};

}  // namespace

Kernel add_inames_to_insn(const Kernel& kernel, const Names& inames,
                          const std::string& insn_match) {
  return add_definition(kernel, {inames, insn_match});
}

Kernel remove_inames_from_insn(const Kernel& kernel, const Names& inames,
                               const std::string& insn_match) {
  return remove_definition(kernel, {inames, insn_match});
}

Kernel remove_unused_inames(const Kernel& kernel, const Names& inames) {
  return unused_definition(kernel, {inames, {}});
}

Kernel add_inames_for_unused_hw_axes(const Kernel& kernel, const std::string& within) {
  return axes_definition(kernel, {{}, within});
}

}  // namespace treadle
