#include <algorithm>
#include <utility>

#include "parse/inference.hpp"
#include "treadle/transform/rules.hpp"

namespace treadle {
namespace {

void rename(Symbols& names, const Substitution& copies) {
  for (Symbol& name : names) {
    if (const auto found = copies.find(name); found != copies.end()) {
      name = found->second->name;
    }
  }
}

Expr renamed(const Expr& expr, const Substitution& copies) {
  return rewrite(expr, [&](const Expr& node) {
    if (node->inames.empty()) {
      return node.is(Op::variable) ? substitute(node, copies) : node;
    }
    ExprNode binder = *node;
    rename(binder.inames, copies);
    return Expr(std::move(binder));
  });
}

void duplicate(Outline::Entry& entry, Scope& scope, const Kernel& rules) {
  Substitution copies;
  Symbols originals;
  std::vector<Domain*> domains;
  for (const auto& [iname, wanted] : entry.duplicates) {
    scope.expect_loop(iname, entry.statement);
    const Symbol copy = wanted.empty() ? scope.fresh(iname.str()) : wanted;
    scope.add_beside(iname, copy);
    copies[iname] = variable(copy);
    originals.push_back(iname);
    if (std::ranges::find(domains, &scope.domain_of(iname)) == domains.end()) {
      domains.push_back(&scope.domain_of(iname));
    }
  }
  for (Domain* domain : domains) {
    for (std::size_t k = 0, count = domain->constraints.size(); k < count; ++k) {
      if (mentions_any(domain->constraints[k], originals)) {
        domain->constraints.push_back(substitute(domain->constraints[k], copies));
      }
    }
  }
  entry.statement = map_expressions(std::move(entry.statement), [&](const Expr& expr) {
    // A rule that names one of the loops must be expanded, since others may use it too.
    const Expr plain = renamed(expr, copies);
    const Expr expanded = renamed(expand_rules(rules, expr), copies);
    return expand_rules(rules, plain) == expanded ? plain : expanded;
  });
  rename(entry.statement.within, copies);
  rename(entry.blocks, copies);
}

}  // namespace

void duplicate_loops(Outline& outline, Scope& scope, const Kernel& rules) {
  for (Outline::Entry& entry : outline.entries) {
    if (!entry.duplicates.empty()) {
      duplicate(entry, scope, rules);
    }
  }
}

}  // namespace treadle
