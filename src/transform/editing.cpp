#include "transform/editing.hpp"

#include <algorithm>

#include "parse/lexer.hpp"
#include "parse/text.hpp"
#include "support/format.hpp"
#include "transform/definition.hpp"
#include "transform/rule_uses.hpp"
#include "treadle/analysis/integers.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/parse/match.hpp"
#include "treadle/support/error.hpp"

namespace treadle {
namespace {

Diagnostic refusal(const Kernel& kernel, std::string_view message, std::string help) {
  const std::string step = current_step();
  return {.code = ErrorCode::transform,
          .message = fmt::format("kernel '{}': {}", kernel.name(), message),
          .note = step.empty() ? step : "in " + step,
          .help = std::move(help)};
}

/// The value of a loop as first written in terms of its parts; null if no statement has it.
Expr origin_value(const Kernel& kernel, Symbol iname, const Symbols& parts) {
  for (const Statement* user : kernel.users_of(parts.front())) {
    const auto found = std::ranges::find(user->origins, iname, &Origin::iname);
    if (found != user->origins.end() && contains_all(parts, free_names(found->value))) {
      return found->value;
    }
  }
  return {};
}

}  // namespace

void refuse(const Kernel& kernel, std::string_view message, std::string help) {
  throw Error(refusal(kernel, message, std::move(help)));
}

void refuse(const Kernel& kernel, const Statement& statement, std::string_view message,
            std::string help) {
  Diagnostic diagnostic = refusal(kernel, message, std::move(help));
  diagnostic.place = place_of(statement);
  throw Error(std::move(diagnostic));
}

Selection::Selection(const Kernel& kernel, const std::string& match) : all_(match.empty()) {
  if (!all_) {
    for (const Statement* statement : matching(kernel, match)) {
      ids_.insert(statement->id);
    }
  }
}

std::vector<const Statement*> selected(const Kernel& kernel, const std::string& match) {
  if (is_identifier(match)) {
    return {&kernel.statement(match)};
  }
  std::vector<const Statement*> statements = matching(kernel, match);
  if (statements.empty()) {
    if (match.starts_with("id:") && is_identifier(match.substr(3))) {
      return {&kernel.statement(match.substr(3))};
    }
    Diagnostic diagnostic = refusal(kernel, fmt::format("no statement matches '{}'", match), {});
    diagnostic.code = ErrorCode::unknown_name;
    throw Error(std::move(diagnostic));
  }
  return statements;
}

Symbols present_loops(const Kernel& kernel, const Symbols& names) {
  Symbols loops;
  for (const Symbol name : names) {
    const Symbols parts = kernel.parts_of(name);
    add_all(loops, parts.empty() ? Symbols{kernel.loop(name).name} : parts);
  }
  return loops;
}

const Loop& whole_loop(const Kernel& kernel, Symbol iname) {
  const Symbols parts = present_loops(kernel, {iname});
  if (parts.size() > 1) {
    refuse(kernel, fmt::format("loop '{}' was split", iname),
           fmt::format("name one of its parts: {}", join(parts)));
  }
  return kernel.loop(iname);
}

Symbol new_name(const Kernel& kernel, KernelEditor& editor, Symbol given,
                std::string_view fallback) {
  if (given.empty()) {
    return editor.fresh_name(fallback);
  }
  if (!is_identifier(given.str())) {
    refuse(kernel, fmt::format("'{}' is not a name", given), "use letters, digits and '_'");
  }
  if (editor.fresh_name(given.str()) != given) {
    const bool is_retired = kernel.find_loop(given) == nullptr && !kernel.parts_of(given).empty();
    refuse(kernel, fmt::format("the name '{}' is taken", given),
           is_retired ? "it still stands for the loops that it became; choose another name"
                      : "choose another name");
  }
  return given;
}

Tag resolve_tag(const Kernel& kernel, std::string_view text, Symbol iname) {
  if (text.starts_with("like.")) {
    return whole_loop(kernel, text.substr(5)).tag;
  }
  if (text.starts_with("unused.")) {
    return find_unused_axis_tag(kernel, text.substr(7),
                                iname.empty() ? std::string() : "iname:" + iname.str());
  }
  return parse_tag(text);
}

void enter_loops(const Kernel& kernel, Statement& statement, const Symbols& inames) {
  for (const Symbol iname : inames) {
    const Symbols parts = present_loops(kernel, {iname});
    if (contains_all(statement.within, parts)) {
      continue;
    }
    if (contains_any(bound_inames(statement), parts)) {
      refuse(kernel, statement, fmt::format("the statement reduces over '{}'", iname));
    }
    const Loop* loop = kernel.find_loop(iname);
    const Expr value = loop != nullptr && loop->root.empty() ? variable(iname)
                                                             : origin_value(kernel, iname, parts);
    if (value.null() || contains_any(statement.within, parts)) {
      statement.derived = true;
    } else {
      statement.origins.push_back({iname, value});
    }
    add_all(statement.within, parts);
  }
}

bool is_spread_over_group(const Kernel& kernel, Symbol temporary) {
  return std::ranges::any_of(kernel.writers_of(temporary), [&](const Statement* writer) {
    return std::ranges::any_of(writer->within, [&](Symbol iname) {
      const Tag tag = kernel.loop(iname).tag;
      return tag.is_hardware() && tag.kind != TagKind::group &&
             mentions(all_of(writer->targets), iname);
    });
  });
}

bool is_weak(const Kernel& kernel, const Expr& expr) {
  return !any_node(expr, [&](const Expr& node) {
    return node->type.known() || (is_access(node) && kernel.find_variable(node->name) != nullptr &&
                                  kernel.domains_using(node->name).empty());
  });
}

Expr simplify_condition(const Expr& condition) {
  return map_operands(condition,
                      is_comparison(condition->op) ? simplify_index : simplify_condition);
}

Expr simplify_subscripts(const Kernel& kernel, const Expr& expr) {
  const auto simplify = [&](const Expr& index) {
    const Symbols names = free_names(index);
    const auto is_known = [&](Symbol name) {
      return contains(names, name) ||
             (kernel.find_loop(name) == nullptr && !kernel.is_written(name));
    };
    Exprs facts = kernel.settings().assumptions;
    for (const Symbol name : names) {
      if (kernel.find_loop(name) != nullptr) {
        std::ranges::copy_if(
            kernel.domain_of(name).constraints, std::back_inserter(facts), [&](const Expr& each) {
              return mentions(each, name) && std::ranges::all_of(free_names(each), is_known);
            });
      }
    }
    return simplify_under(index, facts);
  };
  return rewrite(expr, [&](const Expr& node) {
    return node.is(Op::subscript) || node.is(Op::flat) ? map_operands(node, simplify) : node;
  });
}

bool follows(const Exprs& facts, const Expr& claim) {
  return implies(facts, claim) || prove(facts, claim).answer == Answer::proved;
}

bool equivalent(const Exprs& a, const Exprs& b, const Exprs& facts) {
  const auto entails = [&](Exprs given, const Exprs& claims) {
    append(given, facts);
    return std::ranges::all_of(claims, [&](const Expr& claim) { return follows(given, claim); });
  };
  return a == b || (entails(a, b) && entails(b, a));
}

std::vector<const Statement*> users_with_moved(const Kernel& kernel, const Symbols& names) {
  std::vector<const Statement*> users = users_through_rules(kernel, names);
  if (std::ranges::none_of(users, &Statement::derived)) {
    return users;
  }
  const auto names_one = [&](const MovedAccess& moved) {
    return mentions_any(moved.access, names);
  };
  for (const Statement* statement : kernel.statements()) {
    if (std::ranges::any_of(statement->moved, names_one) &&
        std::ranges::count(users, statement) == 0) {
      users.push_back(statement);
    }
  }
  return users;
}

void map_users(const Kernel& kernel, KernelEditor& editor, const Symbols& names,
               const ExprMap& map) {
  for (const Statement* user : users_with_moved(kernel, names)) {
    editor.set(map_expressions(*user, map));
  }
  for (const Symbol name : rules_naming(kernel, names)) {
    const Rule& rule = kernel.rule(name);
    editor.set(Rule{name, rule.parameters, map_body(rule, map)});
  }
}

Variable map_layout(Variable variable, const ExprMap& map) {
  const auto update = [&](Expr& expr) { expr = expr.null() ? expr : map(expr); };
  for (Axis& axis : variable.axes) {
    update(axis.extent);
    update(axis.stride);
  }
  update(variable.offset);
  return variable;
}

Expr rename_all(const Expr& expr, const Renaming& names) {
  const auto renamed = [&](Symbol name) {
    const auto found = names.find(name);
    return found == names.end() ? name : found->second;
  };
  return rewrite(expr, [&](const Expr& node) {
    if (!node->inames.empty()) {
      ExprNode copy = *node;
      std::ranges::transform(copy.inames, copy.inames.begin(), renamed);
      return Expr(std::move(copy));
    }
    const bool is_named = is_access(node) || node.is(Op::call);
    return is_named && names.contains(node->name) ? with_name(node, renamed(node->name)) : node;
  });
}

std::vector<std::string> split_outside_brackets(std::string_view text, char separator) {
  std::vector<std::string> pieces;
  std::size_t start = 0;
  int depth = 0;
  for (std::size_t k = 0; k < text.size(); ++k) {
    depth += static_cast<int>(text[k] == '(' || text[k] == '[');
    depth -= static_cast<int>(text[k] == ')' || text[k] == ']');
    if (text[k] == separator && depth == 0) {
      pieces.emplace_back(trimmed(text.substr(start, k - start)));
      start = k + 1;
    }
  }
  pieces.emplace_back(trimmed(text.substr(start)));
  return pieces;
}

Expr element_of(Symbol array, Exprs indices) {
  return indices.empty() ? variable(array) : subscript(array, std::move(indices));
}

Symbols ids_of(const std::vector<const Statement*>& statements) {
  Symbols ids(statements.size());
  std::ranges::transform(statements, ids.begin(), &Statement::id);
  return ids;
}

Exprs variables_named(const Symbols& names) {
  Exprs variables;
  variables.reserve(names.size());
  for (const Symbol name : names) {
    variables.push_back(variable(name));
  }
  return variables;
}

bool contains_all(const Symbols& names, const Symbols& wanted) {
  return std::ranges::all_of(wanted, [&](Symbol name) { return contains(names, name); });
}

bool contains_any(const Symbols& names, const Symbols& wanted) {
  return std::ranges::any_of(wanted, [&](Symbol name) { return contains(names, name); });
}

void add_all(Symbols& names, const Symbols& more) {
  for (const Symbol name : more) {
    add_unique(names, name);
  }
}

Value Convert<Strings>::to(const Strings& argument) {
  return Convert<std::vector<std::string>>::to(argument);
}

Strings Convert<Strings>::from(const Value& value) {
  if (std::holds_alternative<Value::List>(value.data)) {
    return {Convert<std::vector<std::string>>::from(value)};
  }
  return {{Convert<std::string>::from(value)}};
}

InameTags::InameTags(std::string_view text) {
  for (const std::string& entry : split_outside_brackets(text, ',')) {
    const std::vector<std::string> halves = split_outside_brackets(entry, ':');
    if (halves.size() == 2) {
      emplace_back(halves[0], halves[1]);
    } else if (!entry.empty()) {
      throw Error(ErrorCode::syntax, fmt::format("'{}' is not a loop and its tag", entry),
                  "write pairs such as \"i:g.0, j:unr\"");
    }
  }
}

Value Convert<InameTags>::to(const InameTags& argument) {
  return Convert<std::vector<InameTags::value_type>>::to(argument);
}

InameTags Convert<InameTags>::from(const Value& value) {
  if (!std::holds_alternative<Value::List>(value.data)) {
    return Convert<std::string>::from(value);
  }
  InameTags tags;
  for (const Value& entry : entries_of(value)) {
    if (const auto* text = std::get_if<std::string>(&entry.data)) {
      append(tags, InameTags(*text));
      continue;
    }
    const auto [name, several] = Convert<std::pair<std::string, Strings>>::from(entry);
    for (const std::string& tag : several) {
      tags.emplace_back(name, tag);
    }
  }
  return tags;
}

}  // namespace treadle
