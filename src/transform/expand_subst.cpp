#include "transform/definition.hpp"
#include "transform/rule_uses.hpp"
#include "treadle/parse/match.hpp"
#include "treadle/transform/rules.hpp"

namespace treadle {
namespace {

struct Arguments {
  std::string within;
};

Kernel expand(const Kernel& kernel, const Arguments& arguments) {
  const Selection selection(kernel, arguments.within);
  Symbols rules;
  for (const Rule* rule : kernel.rules()) {
    rules.push_back(rule->name);
  }
  KernelEditor editor(kernel);
  for (const Statement* user : users_through_rules(kernel, rules)) {
    if (selection.has(*user)) {
      editor.set(expand_rules(kernel, *user));
    }
  }
  return without_unused_rules(editor.finish(), rules);
}

const Definition<Arguments> definition{"expand_subst",
                                       Role::schedule,
                                       "Replaces each use of a substitution rule by its body.",
                                       expand,
                                       {{"within", &Arguments::within}}};

}  // namespace

Kernel expand_subst(const Kernel& kernel, const std::string& within) {
  return kernel.rules().empty() ? kernel : definition(kernel, {within});
}

std::vector<Rule> find_rules_matching(const Kernel& kernel, const std::string& pattern) {
  std::vector<Rule> rules;
  for (const Rule* rule : kernel.rules()) {
    if (fits_glob(pattern, rule->name.str())) {
      rules.push_back(*rule);
    }
  }
  return rules;
}

}  // namespace treadle
