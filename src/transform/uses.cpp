#include "transform/uses.hpp"

#include <algorithm>
#include <unordered_map>

#include "ir/chains.hpp"
#include "support/format.hpp"
#include "transform/rule_uses.hpp"
#include "treadle/analysis/accesses.hpp"
#include "treadle/analysis/functions.hpp"
#include "treadle/analysis/iteration.hpp"
#include "treadle/transform/rules.hpp"

namespace treadle {
namespace {

using ExprTest = std::function<bool(const Expr&)>;

/// Replaces the chosen nodes of `expr`, but for the node `kept`.
Expr replace_in(const Expr& expr, const ExprTest& is_chosen, const ExprMap& replacement,
                const Expr& kept) {
  const Expr& spared = is_indexof(expr) && !expr->operands.empty() ? expr.operand(0) : kept;
  const Expr inner = map_operands(
      expr, [&](const Expr& part) { return replace_in(part, is_chosen, replacement, spared); });
  return !expr.same_node(kept) && is_chosen(expr) ? replacement(inner) : inner;
}

}  // namespace

Uses::Uses(const Kernel& kernel, Symbol name, Writes writes)
    : kernel_(kernel), name_(name), writes_(writes), carriers_(rules_naming(kernel, {name})) {
  for (const Statement* user : users_through_rules(kernel, {name})) {
    if (user->kind == StatementKind::prefetch ||
        (user->atomic && contains(written_names(*user), name))) {
      is_complete_ = false;
      continue;
    }
    const Statement statement = expand_only(kernel, *user, carriers_);
    UseSite context{.statement = user, .loops = statement.within};
    for (const Expr& predicate : statement.predicates) {
      collect(predicate, context);
      add_conjuncts(expand_rules(kernel, predicate), context.guards);
    }
    if (!statement.value.null()) {
      collect(statement.value, context);
    }
    context.is_write = true;
    for (const Expr& target : statement.targets) {
      collect(target, context);
    }
  }
}

bool Uses::is_use(const Expr& expr) const {
  return expr->name == name_ &&
         (expr.is(Op::variable) || expr.is(Op::subscript) || expr.is(Op::call));
}

void Uses::collect(const Expr& expr, UseSite context) {
  if (!any_node(expr, [&](const Expr& node) { return is_use(node); })) {
    return;
  }
  append(context.loops, expr->inames);
  if (is_use(expr) && (!context.is_write || writes_ == Writes::included)) {
    UseSite& use = chosen_.emplace_back(context);
    use.expr = expr;
    for (const Expr& index : expr->operands) {
      use.indices.push_back(expand_rules(kernel_, index));
    }
  }
  context.is_write = context.is_write && !is_access(expr);
  const Exprs& parts =
      is_indexof(expr) && !expr->operands.empty() ? expr.operand(0)->operands : expr->operands;
  const bool is_lazy = expr.is(Op::select) || expr.is(Op::logical_and) || expr.is(Op::logical_or);
  for (std::size_t k = 0; k < parts.size(); ++k) {
    UseSite inner = context;
    if (is_lazy && k > 0) {
      const Expr condition = expand_rules(kernel_, parts[0]);
      add_conjuncts(k == 2 || expr.is(Op::logical_or) ? !condition : condition, inner.guards);
    }
    collect(parts[k], std::move(inner));
  }
}

void Uses::keep_if(const std::function<bool(const UseSite&)>& test) {
  std::unordered_map<Symbol, std::unordered_set<Expr>> dropped;
  for (const UseSite& use : chosen_) {
    if (!test(use)) {
      dropped[use.statement->id].insert(use.expr);
      is_complete_ = false;
    }
  }
  std::erase_if(chosen_,
                [&](const UseSite& use) { return dropped[use.statement->id].contains(use.expr); });
}

void Uses::keep_matching(const std::string& within, Symbol tag) {
  const Selection selection(kernel_, within);
  keep_if([&](const UseSite& use) {
    return selection.has(*use.statement) && (tag.empty() || use.expr->tag == tag);
  });
}

std::vector<const Statement*> Uses::statements() const {
  std::vector<const Statement*> all;
  for (const UseSite& use : chosen_) {
    if (all.empty() || all.back() != use.statement) {
      all.push_back(use.statement);
    }
  }
  return all;
}

Symbols Uses::common_loops() const {
  Symbols loops = chosen_.empty() ? Symbols{} : chosen_.front().loops;
  for (const UseSite& use : chosen_) {
    std::erase_if(loops, [&](Symbol iname) { return !contains(use.loops, iname); });
  }
  return loops;
}

void Uses::expect_no_other_copy(Symbol array) const {
  const auto clashes = [&](const MovedAccess& moved) {
    return moved.access->name == array && (moved.is_write || writes_ == Writes::included);
  };
  for (const Symbol iname : kernel_.is_written(array) ? common_loops() : Symbols{}) {
    for (const Statement* other : kernel_.users_of(iname)) {
      if (std::ranges::any_of(other->moved, clashes)) {
        refuse(kernel_, *other, fmt::format("'{}' has a copy in loop '{}' already", array, iname),
               "apply the transformation to that copy");
      }
    }
  }
}

bool Uses::can_keep_rules(const Symbols& introduced) const {
  return is_complete_ && std::ranges::none_of(carriers_, [&](Symbol name) {
           const Symbols& parameters = kernel_.rule(name).parameters;
           return contains_any(parameters, introduced) || contains(parameters, name_);
         });
}

Statement Uses::replaced(Statement statement, const ExprTest& is_chosen,
                         const ExprMap& replacement) const {
  for (Expr& target : statement.targets) {
    const Expr kept = writes_ == Writes::included ? Expr() : base_access(target);
    target = replace_in(target, is_chosen, replacement, kept);
  }
  for (Expr& predicate : statement.predicates) {
    predicate = replace_in(predicate, is_chosen, replacement, {});
  }
  if (!statement.value.null()) {
    statement.value = replace_in(statement.value, is_chosen, replacement, {});
  }
  return statement;
}

void Uses::replace(KernelEditor& editor, const ExprMap& replacement, const Symbols& introduced,
                   const std::function<void(Statement&)>& amend) const {
  const bool keeps_rules = can_keep_rules(introduced);
  const ExprTest is_any = [&](const Expr& expr) { return is_use(expr); };
  for (const Symbol name : keeps_rules ? carriers_ : Symbols{}) {
    Rule rule = kernel_.rule(name);
    rule.body = replace_in(rule.body, is_any, replacement, {});
    editor.set(std::move(rule));
  }
  std::unordered_map<Symbol, std::unordered_set<Expr>> spellings;
  for (const UseSite& use : chosen_) {
    spellings[use.statement->id].insert(use.expr);
  }
  for (const Statement* user : statements()) {
    const auto is_chosen = [&](const Expr& expr) { return spellings[user->id].contains(expr); };
    Statement statement =
        keeps_rules ? replaced(*user, is_any, replacement)
                    : replaced(expand_only(kernel_, *user, carriers_), is_chosen, replacement);
    amend(statement);
    editor.set(std::move(statement));
  }
}

Exprs facts_of(const Kernel& kernel, const UseSite& use) {
  if (!use.ranges.empty()) {
    Exprs facts = facts_within(kernel, use.loops);
    append(facts, use.guards);
    return facts;
  }
  return facts_at(kernel, {use.expr, use.is_write, use.loops, use.guards});
}

Exprs reduction_bounds(const Kernel& kernel, const Expr& expr, const Symbols& around) {
  Symbols bound;
  visit(expr, [&](const Expr& node) { add_all(bound, node->inames); });
  const auto is_absent = [&](Symbol name) {
    return kernel.find_loop(name) != nullptr && !contains(bound, name) && !contains(around, name);
  };
  Exprs constraints;
  for (const Symbol iname : bound) {
    for (const Domain* domain : kernel.domains_using(iname)) {
      std::ranges::copy_if(
          domain->constraints, std::back_inserter(constraints), [&](const Expr& each) {
            return mentions(each, iname) && std::ranges::none_of(free_names(each), is_absent) &&
                   std::ranges::find(constraints, each) == constraints.end();
          });
    }
  }
  for (Expr& constraint : constraints) {
    constraint = reduce("all", bound, {constraint});
  }
  return constraints;
}

Exprs changing_reads(const Kernel& kernel, const Expr& expr) {
  Exprs reads;
  visit(expr, [&](const Expr& node) {
    if (is_access(node) && kernel.is_written(node->name) &&
        std::ranges::find(reads, node) == reads.end()) {
      reads.push_back(node);
    }
  });
  return reads;
}

}  // namespace treadle
