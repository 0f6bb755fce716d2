#include <algorithm>
#include <mutex>
#include <unordered_set>

#include "treadle/analysis/call.hpp"
#include "treadle/analysis/dependences.hpp"
#include "treadle/transform/rules.hpp"

namespace treadle {
namespace {

struct CachedUses {
  std::once_flag once;
  std::vector<ArgumentUse> uses;
};

/// The names whose values decide which elements are touched.
std::unordered_set<Symbol> indexing_names(const Kernel& kernel) {
  std::unordered_set<Symbol> names;
  const auto add = [&](const Expr& expr) {
    if (!expr.null()) {
      visit(expr, [&](const Expr& node) {
        if (node.is(Op::variable)) {
          names.insert(node->name);
        }
      });
    }
  };
  std::ranges::for_each(kernel.settings().assumptions, add);
  for (const Domain* domain : kernel.domains()) {
    std::ranges::for_each(domain->constraints, add);
  }
  for (const Variable* variable : kernel.variables()) {
    add(variable->offset);
    for (const Axis& axis : variable->axes) {
      add(axis.extent);
      add(axis.stride);
    }
  }
  for (const Statement* statement : kernel.statements()) {
    std::ranges::for_each(statement->predicates, add);
    for_each_expression(*statement, [&](const Expr& expr) {
      visit(expr, [&](const Expr& node) {
        if (node.is(Op::subscript) || node.is(Op::flat) || is_comparison(node->op)) {
          add(node);
        } else if (node.is(Op::select) || node.is(Op::logical_and) || node.is(Op::logical_or)) {
          add(node.operand(0));
        }
      });
    });
  }
  // Through scalars that only name an index, as in `<> at = i*ld + j`.
  const auto is_data = [](const Expr& node) {
    return node.is(Op::subscript) || node.is(Op::flat) || node.is(Op::call) || node.is(Op::real);
  };
  for (std::size_t known = 0, round = 0; known < names.size() && round < 4; ++round) {
    known = names.size();
    for (const Statement* statement : kernel.statements()) {
      if (statement->targets.size() == 1 && statement->targets[0].is(Op::variable) &&
          names.contains(statement->targets[0]->name) && !any_node(statement->value, is_data)) {
        add(statement->value);
      }
    }
  }
  return names;
}

std::vector<ArgumentUse> find_uses(const Kernel& kernel) {
  const std::unordered_set<Symbol> indexing = indexing_names(kernel);
  std::vector<ArgumentUse> uses;
  for (const Variable* argument : kernel.arguments()) {
    const Symbol name = argument->name;
    const std::vector<const Statement*> users = kernel.users_of(name);
    ArgumentUse use;
    use.is_written = kernel.is_written(name);
    use.is_used = !users.empty() || indexing.contains(name);
    if (argument->kind == VariableKind::value) {
      use.is_size =
          indexing.contains(name) && (!argument->dtype.known() || argument->dtype.is_integer());
      use.is_input = use.is_used;
    } else {
      use.is_output = argument->is_output.value_or(use.is_written);
      const bool is_read = std::ranges::any_of(
          users, [&](const Statement* user) { return contains(read_names(*user), name); });
      use.is_input = argument->is_input.has_value()
                         ? *argument->is_input && (use.is_used || use.is_output)
                         : is_read && (!use.is_written || needs_initial_values(kernel, name));
    }
    uses.push_back(use);
  }
  return uses;
}

}  // namespace

const std::vector<ArgumentUse>& argument_uses(const Kernel& kernel) {
  auto& cached = kernel.attachment<CachedUses>();
  std::call_once(cached.once, [&] { cached.uses = find_uses(expand_subst(kernel)); });
  return cached.uses;
}

}  // namespace treadle
