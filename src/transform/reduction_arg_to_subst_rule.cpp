#include <algorithm>

#include "support/format.hpp"
#include "transform/definition.hpp"
#include "transform/editing.hpp"
#include "treadle/transform/rules.hpp"

namespace treadle {
namespace {

struct Arguments {
  Names inames;
  std::string match;
  Symbol name;
};

Kernel name_operands(const Kernel& kernel, const Arguments& arguments) {
  const Symbols inames = present_loops(kernel, arguments.inames);
  const Selection selection(kernel, arguments.match);
  KernelEditor editor(kernel);
  bool is_found = false;
  const auto with_rule = [&](const Expr& node) {
    if (!node.is(Op::reduce) || node->operands.size() != 1 ||
        !std::ranges::is_permutation(node->inames, inames)) {
      return node;
    }
    is_found = true;
    const Symbol name =
        new_name(kernel, editor, arguments.name, "red_" + join(inames, "_") + "_arg");
    editor.set(Rule{name, inames, node.operand(0)});
    return with_operands(node, {call(name, variables_named(inames))});
  };
  for (const Statement* user : inames.empty() ? kernel.statements() : kernel.users_of(inames[0])) {
    if (selection.has(*user) && !user->value.null()) {
      Statement statement = *user;
      statement.value = rewrite(statement.value, with_rule);
      editor.set(std::move(statement));
    }
  }
  if (!is_found) {
    refuse(kernel, fmt::format("no reduction of one value runs over exactly {}", join(inames)));
  }
  return editor.finish();
}

const Definition<Arguments> definition{"reduction_arg_to_subst_rule",
                                       Role::schedule,
                                       "Makes a rule of what a reduction sums, for precompute.",
                                       name_operands,
                                       {{"inames", &Arguments::inames, Need::required},
                                        {"insn_match", &Arguments::match},
                                        {"subst_rule_name", &Arguments::name}}};

}  // namespace

Kernel reduction_arg_to_subst_rule(const Kernel& kernel, const Names& inames,
                                   const std::string& insn_match, Symbol subst_rule_name) {
  return definition(kernel, {inames, insn_match, subst_rule_name});
}

}  // namespace treadle
