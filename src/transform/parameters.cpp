#include <algorithm>

#include "ir/size_literal.hpp"
#include "support/format.hpp"
#include "transform/definition.hpp"
#include "transform/editing.hpp"
#include "transform/rule_uses.hpp"
#include "treadle/analysis/integers.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/parse/expression.hpp"
#include "treadle/support/error.hpp"
#include "treadle/transform/settings.hpp"

namespace treadle {
namespace {

struct FixArguments {
  std::string within;
  std::vector<std::pair<std::string, Expr>> values;
};

bool is_size(const Kernel& kernel, Symbol name) {
  const auto has_it = [&](const Axis& axis) {
    return !axis.extent.null() && mentions(axis.extent, name);
  };
  return !kernel.domains_using(name).empty() ||
         std::ranges::any_of(kernel.arguments(), [&](const Variable* array) {
           return std::ranges::any_of(array->axes, has_it);
         });
}

/// `given` as the literal that stands where `argument` did.
Expr literal_for(const Kernel& kernel, const Variable& argument, const Expr& given) {
  if (argument.kind != VariableKind::value) {
    refuse(kernel, fmt::format("'{}' is not a value argument", argument.name),
           "fix_arrays fixes an array");
  }
  if (given.null() || !free_names(given).empty()) {
    refuse(kernel, fmt::format("the value for '{}' is not a number", argument.name));
  }
  const std::optional<std::int64_t> whole = constant_index(given);
  const DType type = argument.dtype;
  if (type.is_integer() || !kernel.domains_using(argument.name).empty()) {
    if (!whole) {
      refuse(kernel, fmt::format("'{}' is an integer, and {} is not", argument.name, given));
    }
    return is_size(kernel, argument.name) ? size_literal(*whole, type) : integer(*whole, type);
  }
  return type.known() ? cast(type, given) : given;
}

void fix_in_layouts(const Kernel& kernel, KernelEditor& editor, const Substitution& values) {
  for (const Variable* each : kernel.variables()) {
    bool changed = false;
    Variable fixed = map_layout(*each, [&](const Expr& expr) {
      const Expr result = substitute(expr, values);
      changed = changed || !result.same_node(expr);
      return result.same_node(expr) ? expr : simplify_index(result);
    });
    if (changed) {
      editor.set(std::move(fixed));
    }
  }
}

void fix_in_domains(const Kernel& kernel, KernelEditor& editor, const Symbols& names,
                    const Substitution& values) {
  for (const Symbol name : names) {
    for (const Domain* each : kernel.domains_using(name)) {
      Domain domain = *each;
      for (Expr& constraint : domain.constraints) {
        constraint = simplify_condition(substitute(constraint, values));
      }
      if (has_wide_bound(domain.constraints)) {
        editor.settings().index_dtype = int64;
      }
      if (!domain.inames.empty()) {
        editor.replace_domain(each->inames.front(), std::move(domain));
      }
    }
  }
}

Exprs fix_in_assumptions(const Kernel& kernel, const Substitution& values) {
  Exprs remaining;
  for (const Expr& assumption : kernel.settings().assumptions) {
    const Expr fixed = simplify_condition(substitute(assumption, values));
    if (!free_names(fixed).empty()) {
      remaining.push_back(fixed);
    } else if (evaluate(fixed, {}) == 0) {
      throw Error(ErrorCode::argument_value,
                  fmt::format("kernel '{}': {} breaks the assumption {}", kernel.name(),
                              current_step(), assumption));
    }
  }
  return remaining;
}

Kernel fix(const Kernel& kernel, const FixArguments& arguments) {
  Substitution values;
  Symbols names;
  for (const auto& [name, value] : arguments.values) {
    if (kernel.find_variable(name) != nullptr || kernel.base().find_variable(name) == nullptr) {
      values[name] = literal_for(kernel, kernel.variable(name), value);
      names.emplace_back(name);
    } else {
      refuse(kernel, fmt::format("'{}' is no longer an argument", name), "fix it only once");
    }
  }
  const auto is_loop = [&](Symbol name) { return kernel.find_loop(name) != nullptr; };
  const ExprMap fixed = [&](const Expr& expr) {
    const Expr result = substitute(expr, values);
    return result.same_node(expr) ? expr : simplify_subscripts(with_plain_sizes(result, is_loop));
  };
  KernelEditor editor(kernel);
  if (!arguments.within.empty()) {
    for (const Statement* statement : selected(kernel, arguments.within)) {
      editor.set(
          map_expressions(expand_only(kernel, *statement, rules_naming(kernel, names)), fixed));
    }
    return editor.finish();
  }
  // Origins and moved accesses may name a size that the statement itself does not.
  Symbols named = names;
  for (const Symbol name : names) {
    for (const Domain* domain : kernel.domains_using(name)) {
      append(named, domain->inames);
    }
  }
  map_users(kernel, editor, named, fixed);
  for (auto& [name, value] : values) {
    value = is_size_literal(value) ? Expr(value->integer) : value;
  }
  fix_in_layouts(kernel, editor, values);
  fix_in_domains(kernel, editor, names, values);
  editor.settings().assumptions = fix_in_assumptions(kernel, values);
  for (const Symbol name : names) {
    editor.remove_variable(name);
  }
  return editor.finish();
}

const Definition<FixArguments> fix_definition{
    "fix_parameters",
    Role::meaning,
    "Replaces value arguments by constants, such as n=16.",
    fix,
    {{"within", &FixArguments::within}, {"value_dict", &FixArguments::values, Need::keywords}}};

struct AssumeArguments {
  std::string assumptions;
};

Kernel add_assumptions(const Kernel& kernel, const AssumeArguments& arguments) {
  KernelEditor editor(kernel);
  Exprs& assumptions = editor.settings().assumptions;
  for (const Expr& condition : parse_conditions(arguments.assumptions)) {
    for (const Symbol name : free_names(condition)) {
      if (kernel.find_loop(name) != nullptr || kernel.variable(name).kind != VariableKind::value) {
        refuse(kernel, fmt::format("'{}' is not a size, so nothing can be assumed of it", name));
      }
    }
    assumptions.push_back(condition);
  }
  if (contradictory(assumptions)) {
    refuse(kernel, fmt::format("the assumptions cannot all hold: {}", all_of(assumptions)));
  }
  return editor.finish();
}

const Definition<AssumeArguments> assume_definition{
    "assume",
    Role::meaning,
    "Adds conditions on the sizes, which are checked at each call.",
    add_assumptions,
    {{"assumptions", &AssumeArguments::assumptions, Need::required}}};

}  // namespace

Kernel fix_parameters(const Kernel& kernel,
                      const std::vector<std::pair<std::string, Expr>>& values) {
  return fix_definition(kernel, {{}, values});
}

Kernel assume(const Kernel& kernel, const std::string& assumptions) {
  return assume_definition(kernel, {assumptions});
}

}  // namespace treadle
