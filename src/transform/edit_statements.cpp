#include <algorithm>

#include "ir/size_literal.hpp"
#include "support/format.hpp"
#include "transform/definition.hpp"
#include "transform/editing.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/parse/match.hpp"
#include "treadle/transform/statements.hpp"

namespace treadle {
namespace {

struct Arguments {
  std::string match;
  Symbol tag;
  int priority = 0;
  Exprs predicates;
  Strings ids;
  std::vector<std::pair<Symbol, Names>> replacements;
};

Kernel edit_each(const Kernel& kernel, const std::vector<const Statement*>& statements,
                 const std::function<void(Statement&)>& edit) {
  KernelEditor editor(kernel);
  for (const Statement* each : statements) {
    Statement statement = *each;
    edit(statement);
    editor.set(std::move(statement));
  }
  return editor.finish();
}

Kernel add_tag(const Kernel& kernel, const Arguments& arguments) {
  return edit_each(kernel, matching(kernel, arguments.match),
                   [&](Statement& statement) { add_unique(statement.tags, arguments.tag); });
}

Kernel set_priority(const Kernel& kernel, const Arguments& arguments) {
  return edit_each(kernel, selected(kernel, arguments.match),
                   [&](Statement& statement) { statement.priority = arguments.priority; });
}

Kernel remove_predicates(const Kernel& kernel, const Arguments& arguments) {
  return edit_each(kernel, selected(kernel, arguments.match), [&](Statement& statement) {
    for (const Expr& predicate : arguments.predicates) {
      std::erase(statement.predicates, predicate);
    }
  });
}

/// Points what refers to `old` at other statements, and drops the promises about it if `renamed`
/// is empty.
Kernel redirect(const Kernel& kernel, Symbol old, const Symbols& dependencies, Symbol renamed) {
  std::vector<const Statement*> referring = kernel.statements();
  std::erase_if(referring, [&](const Statement* each) {
    return !contains(each->depends_on, old) &&
           std::ranges::count(each->no_sync_with, old, &NoSync::statement) == 0 &&
           std::ranges::count(each->moved, old, &MovedAccess::statement) == 0;
  });
  return edit_each(kernel, referring, [&](Statement& statement) {
    if (std::erase(statement.depends_on, old) > 0) {
      add_all(statement.depends_on, dependencies);
    }
    const auto update = [&](auto& references) {
      for (auto& reference : references) {
        reference.statement = reference.statement == old ? renamed : reference.statement;
      }
      std::erase_if(references, [](const auto& each) { return each.statement.empty(); });
    };
    update(statement.no_sync_with);
    update(statement.moved);
  });
}

Kernel remove_statements(const Kernel& kernel, const Arguments& arguments) {
  Symbols ids;
  for (const std::string& match : arguments.ids) {
    append(ids, ids_of(selected(kernel, match)));
  }
  Kernel result = kernel;
  for (const Symbol id : ids) {
    if (const Statement* statement = result.find_statement(id)) {
      KernelEditor editor(redirect(result, id, statement->depends_on, {}));
      editor.remove_statement(id);
      result = editor.finish();
    }
  }
  return result;
}

Kernel replace_ids(const Kernel& kernel, const Arguments& arguments) {
  Kernel result = kernel;
  for (const auto& [old, ids] : arguments.replacements) {
    const Statement* statement = result.find_statement(old);
    if (statement != nullptr &&
        (ids.empty() || (ids[0] != old && result.find_statement(ids[0]) != nullptr))) {
      refuse(kernel, *statement, fmt::format("'{}' needs a new id that is not taken", old));
    }
    result = redirect(result, old, ids, ids.empty() ? Symbol() : ids[0]);
    if (statement != nullptr && ids[0] != old) {
      Statement renamed = result.statement(old);
      renamed.id = ids[0];
      KernelEditor editor(result);
      editor.insert_before(old, std::move(renamed));
      editor.remove_statement(old);
      result = editor.finish();
    }
  }
  return result;
}

Kernel map_all(const Kernel& kernel, const ExprMap& map) {
  return edit_each(kernel, kernel.statements(),
                   [&](Statement& statement) { statement = map_expressions(statement, map); });
}

Kernel simplify(const Kernel& kernel, const Arguments& /*arguments*/) {
  return map_all(kernel, [&](const Expr& expr) { return simplify_subscripts(kernel, expr); });
}

Expr folded(const Expr& node) {
  const auto is_plain = [](const Expr& part) {
    return part.is(Op::integer) && !part->type.known() && !is_size_literal(part);
  };
  const bool is_exact = node.is(Op::add) || node.is(Op::subtract) || node.is(Op::multiply) ||
                        node.is(Op::negate) || node.is(Op::floor_divide) || node.is(Op::modulo);
  return is_exact && std::ranges::all_of(node->operands, is_plain) ? simplify_index(node) : node;
}

Kernel fold(const Kernel& kernel, const Arguments& /*arguments*/) {
  return map_all(kernel,
                 [](const Expr& expr) { return simplify_subscripts(rewrite(expr, folded)); });
}

const Definition<Arguments> tag_definition{
    "tag_instructions",
    Role::meaning,
    "Adds a tag to statements, by which match strings can select them.",
    add_tag,
    {{"new_tag", &Arguments::tag, Need::required}, {"within", &Arguments::match}}};
const Definition<Arguments> priority_definition{
    "set_instruction_priority",
    Role::schedule,
    "Makes statements run earlier, where dependencies leave a choice.",
    set_priority,
    {{"insn_match", &Arguments::match, Need::required},
     {"priority", &Arguments::priority, Need::required}}};
const Definition<Arguments> predicates_definition{
    "remove_predicates_from_insn",
    Role::meaning,
    "Removes conditions from statements.",
    remove_predicates,
    {{"predicates", &Arguments::predicates, Need::required},
     {"insn_match", &Arguments::match, Need::required}}};
const Definition<Arguments> remove_definition{"remove_instructions",
                                              Role::meaning,
                                              "Removes statements.",
                                              remove_statements,
                                              {{"insn_ids", &Arguments::ids, Need::required}}};
const Definition<Arguments> ids_definition{
    "replace_instruction_ids",
    Role::meaning,
    "Renames statements, and the dependencies on them.",
    replace_ids,
    {{"replacements", &Arguments::replacements, Need::required}}};
const Definition<Arguments> simplify_definition{"simplify_indices",
                                                Role::schedule,
                                                "Simplifies subscripts by the loops' bounds.",
                                                simplify,
                                                {}};
const Definition<Arguments> fold_definition{
    "fold_constants", Role::schedule, "Evaluates integer arithmetic on literals.", fold, {}};

}  // namespace

Kernel tag_instructions(const Kernel& kernel, Symbol new_tag, const std::string& within) {
  return tag_definition(kernel, {.match = within, .tag = new_tag});
}

Kernel set_instruction_priority(const Kernel& kernel, const std::string& insn_match, int priority) {
  return priority_definition(kernel, {.match = insn_match, .priority = priority});
}

Kernel remove_predicates_from_insn(const Kernel& kernel, const Exprs& predicates,
                                   const std::string& insn_match) {
  return predicates_definition(kernel, {.match = insn_match, .predicates = predicates});
}

Kernel remove_instructions(const Kernel& kernel, const std::vector<std::string>& insn_ids) {
  return remove_definition(kernel, {.ids = {insn_ids}});
}

Kernel replace_instruction_ids(const Kernel& kernel,
                               const std::vector<std::pair<Symbol, Names>>& replacements) {
  return ids_definition(kernel, {.replacements = replacements});
}

Kernel simplify_indices(const Kernel& kernel) { return simplify_definition(kernel, {}); }

Kernel fold_constants(const Kernel& kernel) { return fold_definition(kernel, {}); }

}  // namespace treadle
