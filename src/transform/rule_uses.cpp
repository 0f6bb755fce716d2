#include "transform/rule_uses.hpp"

#include <algorithm>
#include <unordered_map>

#include "support/format.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/support/error.hpp"
#include "treadle/support/limits.hpp"
#include "treadle/transform/rules.hpp"

namespace treadle {
namespace {

/// What a rule's body names or binds, but for its parameters.
Symbols names_in(const Rule& rule) {
  Symbols names;
  visit(rule.body, [&](const Expr& node) {
    if (node.is(Op::call) || (is_access(node) && !contains(rule.parameters, node->name))) {
      add_unique(names, node->name);
    }
    add_all(names, node->inames);
  });
  return names;
}

class Expander {
 public:
  /// Expands `rules`, or all if that is null.
  Expander(const Kernel& kernel, const Symbols* rules) : kernel_(kernel), rules_(rules) {}

  Expr operator()(const Expr& expr) {
    const Expr expanded = expand(expr);
    return expanded.same_node(expr) ? expr : simplify_subscripts(expanded);
  }

 private:
  Expr expand(const Expr& expr) {
    return rewrite(expr, [&](const Expr& node) {
      if (!active_.empty() && ++nodes_ > 10 * limits::statements) {
        throw Error(ErrorCode::limit,
                    fmt::format("rule '{}' expands to too large an expression", active_.front()),
                    "assign the parts that repeat to temporaries");
      }
      const Rule* rule = rule_used(kernel_, node);
      const bool wanted = rule != nullptr && (rules_ == nullptr || contains(*rules_, rule->name));
      return wanted ? expand_use(*rule, node) : node;
    });
  }

  Expr expand_use(const Rule& rule, const Expr& use) {
    if (contains(active_, rule.name)) {
      throw Error(ErrorCode::definition, fmt::format("rule '{}' uses itself", rule.name));
    }
    if (std::ssize(active_) > limits::expression_depth) {
      throw Error(ErrorCode::limit, fmt::format("rule '{}' is nested too deeply", rule.name));
    }
    active_.push_back(rule.name);
    Expr body = expand(instantiate(kernel_, rule, use->operands));
    active_.pop_back();
    return body;
  }

  const Kernel& kernel_;
  const Symbols* rules_;
  Symbols active_;
  std::int64_t nodes_ = 0;
};

/// `body` with each parameter replaced where no reduction binds its name.
Expr with_arguments(const Kernel& kernel, const Rule& rule, const Expr& body,
                    const Substitution& values) {
  if (!body->inames.empty()) {
    Substitution inner = values;
    std::erase_if(inner, [&](const auto& entry) {
      return contains(body->inames, entry.first) || !mentions(body, entry.first);
    });
    for (const auto& entry : inner) {
      if (contains_any(free_names(entry.second), body->inames)) {
        refuse(kernel,
               fmt::format("rule '{}' reduces over '{}', which an argument names as well",
                           rule.name, join(body->inames)),
               "give the rule's reduction a loop of its own");
      }
    }
    return map_operands(
        body, [&](const Expr& part) { return with_arguments(kernel, rule, part, inner); });
  }
  const auto found = is_access(body) ? values.find(body->name) : values.end();
  if (found != values.end() && body.is(Op::variable)) {
    return found->second;
  }
  Expr bound = map_operands(
      body, [&](const Expr& part) { return with_arguments(kernel, rule, part, values); });
  if (found == values.end()) {
    return bound;
  }
  if (!found->second.is(Op::variable)) {
    refuse(kernel, fmt::format("rule '{}' subscripts '{}', for which it is given {}", rule.name,
                               body->name, found->second));
  }
  return with_name(bound, found->second->name);
}

}  // namespace

const Rule* rule_used(const Kernel& kernel, const Expr& expr) {
  return expr.is(Op::call) || expr.is(Op::variable) ? kernel.find_rule(expr->name) : nullptr;
}

Expr instantiate(const Kernel& kernel, const Rule& rule, const Exprs& arguments) {
  if (arguments.size() != rule.parameters.size()) {
    throw Error(ErrorCode::definition,
                fmt::format("kernel '{}': rule '{}' takes {} arguments and is given {}",
                            kernel.name(), rule.name, rule.parameters.size(), arguments.size()));
  }
  Substitution values;
  for (std::size_t k = 0; k < arguments.size(); ++k) {
    values.emplace(rule.parameters[k], arguments[k]);
  }
  return values.empty() ? rule.body : with_arguments(kernel, rule, rule.body, values);
}

Expr expand_rules(const Kernel& kernel, const Expr& expr) {
  return kernel.rules().empty() ? expr : Expander(kernel, nullptr)(expr);
}

Statement expand_rules(const Kernel& kernel, const Statement& statement) {
  return map_expressions(statement, [&](const Expr& expr) { return expand_rules(kernel, expr); });
}

Expr expand_only(const Kernel& kernel, const Expr& expr, const Symbols& rules) {
  return rules.empty() ? expr : Expander(kernel, &rules)(expr);
}

Statement expand_only(const Kernel& kernel, const Statement& statement, const Symbols& rules) {
  return map_expressions(statement,
                         [&](const Expr& expr) { return expand_only(kernel, expr, rules); });
}

Symbols rules_naming(const Kernel& kernel, const Symbols& names) {
  std::unordered_map<Symbol, Symbols> naming;
  for (const Rule* rule : kernel.rules()) {
    for (const Symbol name : names_in(*rule)) {
      naming[name].push_back(rule->name);
    }
  }
  Symbols found;
  SymbolSet seen;
  for (Symbols pending = naming.empty() ? Symbols{} : names; !pending.empty();) {
    const Symbols& rules = naming[pending.back()];
    pending.pop_back();
    for (const Symbol rule : rules) {
      if (seen.insert(rule).second) {
        found.push_back(rule);
        pending.push_back(rule);
      }
    }
  }
  return found;
}

std::vector<const Statement*> users_through_rules(const Kernel& kernel, const Symbols& names) {
  Symbols all = names;
  append(all, rules_naming(kernel, names));
  if (all.size() == 1) {
    return kernel.users_of(all.front());
  }
  std::vector<const Statement*> users;
  SymbolSet seen;
  for (const Symbol name : all) {
    for (const Statement* user : kernel.users_of(name)) {
      if (seen.insert(user->id).second) {
        users.push_back(user);
      }
    }
  }
  return users;
}

Expr map_body(const Rule& rule, const ExprMap& map) {
  // A parameter that a reduction rebinds is that loop inside it, so only free ones are hidden.
  Symbols hidden;
  for (const Symbol parameter : rule.parameters) {
    hidden.emplace_back("#" + parameter.str());
  }
  const Kernel none;
  const Expr mapped = map(instantiate(none, rule, variables_named(hidden)));
  const Symbols named = free_names(mapped);
  std::unordered_map<Symbol, Symbol> back;
  for (std::size_t k = 0; k < hidden.size(); ++k) {
    if (contains(named, rule.parameters[k])) {
      throw Error(ErrorCode::transform,
                  fmt::format("rule '{}' has a parameter '{}' that hides the name it would need",
                              rule.name, rule.parameters[k]),
                  "rename the parameter, or call expand_subst first");
    }
    back.emplace(hidden[k], rule.parameters[k]);
  }
  return rename_all(mapped, back);
}

Kernel without_unused_rules(const Kernel& kernel, const Symbols& candidates) {
  if (candidates.empty()) {
    return kernel;
  }
  const SymbolSet removable(candidates.begin(), candidates.end());
  SymbolSet kept;
  Symbols pending;
  for (const Rule* rule : kernel.rules()) {
    if (!removable.contains(rule->name) || !kernel.users_of(rule->name).empty()) {
      pending.push_back(rule->name);
    }
  }
  while (!pending.empty()) {
    const Rule* rule = kernel.find_rule(pending.back());
    pending.pop_back();
    if (rule != nullptr && kept.insert(rule->name).second) {
      append(pending, names_in(*rule));
    }
  }
  KernelEditor editor(kernel);
  for (const Symbol name : candidates) {
    if (!kept.contains(name) && kernel.find_rule(name) != nullptr) {
      editor.remove_rule(name);
    }
  }
  return editor.finish();
}

}  // namespace treadle
