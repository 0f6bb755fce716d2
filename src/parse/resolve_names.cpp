#include <algorithm>
#include <utility>

#include "ir/size_literal.hpp"
#include "parse/inference.hpp"
#include "support/format.hpp"
#include "treadle/analysis/functions.hpp"
#include "treadle/ir/linear.hpp"

namespace treadle {
namespace {

/// `min(x, e)` or `max(x, e)` as the parser leaves it.
bool is_undecided(const Expr& expr) {
  return expr.is(Op::call) && expr->operands.size() == 2 && expr.operand(0).is(Op::variable) &&
         (expr->name.str() == "min" || expr->name.str() == "max");
}

Expr as_reduction(const Expr& extremum) {
  return reduce(extremum->name, {extremum.operand(0)->name}, {extremum.operand(1)});
}

class Resolver {
 public:
  Resolver(const Scope& scope, const Substitution& fixed) : scope_(scope), fixed_(fixed) {}

  void resolve(Statement& statement) {
    Exprs parts = statement.targets;
    if (!statement.value.null()) {
      parts.push_back(statement.value);
    }
    parts.insert(parts.end(), statement.predicates.begin(), statement.predicates.end());
    if (start(parts, {}, statement.within)) {
      statement = map_expressions(std::move(statement), [this](const Expr& e) { return whole(e); });
    }
  }

  void resolve(Rule& rule) {
    if (start({rule.body}, rule.parameters, {})) {
      rule.body = whole(rule.body);
    }
  }

 private:
  /// Tells whether there is anything to resolve.
  bool start(const Exprs& parts, const Symbols& parameters, const Symbols& within) {
    parameters_ = parameters;
    const auto needs_work = [&](const Expr& part) {
      return any_node(part, [&](const Expr& node) {
        return is_undecided(node) || (node.is(Op::variable) && !meaning_of(node).null());
      });
    };
    if (std::ranges::none_of(parts, needs_work)) {
      return false;
    }
    // A loop that is named elsewhere is one that the statement runs in, and cannot be reduced.
    running_ = free_names(rewrite(call({}, parts), [&](const Expr& node) {
      return is_undecided(node) && may_reduce(node) ? as_reduction(node) : node;
    }));
    running_.insert(running_.end(), within.begin(), within.end());
    return true;
  }

  [[nodiscard]] bool may_reduce(const Expr& extremum) const {
    const Symbol iname = extremum.operand(0)->name;
    const auto may_vary = [&](const Expr& node) {
      const Variable* variable = scope_.variable(node->name);
      return node->name == iname || scope_.kind(node->name) == Scope::Kind::rule ||
             (variable != nullptr && !variable->is_argument());
    };
    return scope_.is_loop(iname) && !contains(parameters_, iname) &&
           any_node(extremum.operand(1), may_vary);
  }

  /// What a name stands for, if not for itself.
  [[nodiscard]] Expr meaning_of(const Expr& name) const {
    if (contains(parameters_, name->name)) {
      return {};
    }
    if (const auto found = fixed_.find(name->name); found != fixed_.end()) {
      return found->second;
    }
    const Scope::Kind kind = scope_.kind(name->name);
    if (kind == Scope::Kind::rule) {
      return Expr({.op = Op::call, .name = name->name, .tag = name->tag});
    }
    return kind == Scope::Kind::none ? named_constant(name->name) : Expr{};
  }

  Expr whole(const Expr& expr) {
    return with_plain_sizes(resolved(expr), [&](Symbol name) {
      return scope_.is_loop(name) && !contains(parameters_, name);
    });
  }

  Expr resolved(const Expr& expr) {
    if (expr.is(Op::variable)) {
      const Expr meaning = meaning_of(expr);
      return meaning.null() ? expr : meaning;
    }
    if (is_undecided(expr)) {
      const bool reduces = may_reduce(expr) && !contains(running_, expr.operand(0)->name);
      const Op op = expr->name.str() == "min" ? Op::minimum : Op::maximum;
      return resolved(reduces ? as_reduction(expr) : binary(op, expr.operand(0), expr.operand(1)));
    }
    running_.insert(running_.end(), expr->inames.begin(), expr->inames.end());
    Expr result = map_operands(expr, [this](const Expr& operand) { return resolved(operand); });
    running_.resize(running_.size() - expr->inames.size());
    return result;
  }

  const Scope& scope_;
  const Substitution& fixed_;
  Symbols parameters_;
  Symbols running_;
};

bool is_size(const Outline& outline, Symbol name) {
  const auto names_it = [&](const Expr& expr) { return !expr.null() && mentions(expr, name); };
  return std::ranges::any_of(
             outline.domains,
             [&](const Domain& each) { return std::ranges::any_of(each.constraints, names_it); }) ||
         std::ranges::any_of(outline.variables, [&](const Variable& each) {
           return std::ranges::any_of(each.axes, names_it, &Axis::extent);
         });
}

void fix_sizes(Outline& outline, const Substitution& fixed) {
  const auto fix = [&](Expr& size) {
    size = size.null() ? size : simplify_index(substitute(size, fixed));
  };
  const auto fix_conditions = [&](Exprs& conditions) {
    for (Expr& condition : conditions) {
      condition = substitute(condition, fixed);
    }
  };
  for (Variable& variable : outline.variables) {
    fix(variable.offset);
    for (Axis& axis : variable.axes) {
      fix(axis.extent);
      fix(axis.stride);
    }
  }
  for (Domain& domain : outline.domains) {
    fix_conditions(domain.constraints);
  }
  fix_conditions(outline.assumptions);
}

}  // namespace

void resolve_names(Outline& outline, const Scope& scope) {
  Substitution fixed;
  for (const auto& [name, value] : outline.options.fixed_parameters) {
    if (scope.kind(name) != Scope::Kind::none) {
      throw Error(ErrorCode::definition,
                  fmt::format("cannot fix '{}': it is not a size or a value argument", name));
    }
    fixed.emplace(name, value);
  }
  if (!fixed.empty()) {
    const Substitution plain = fixed;
    for (auto& [name, value] : fixed) {
      if (value.is(Op::integer) && !value->type.known() && is_size(outline, name)) {
        value = size_literal(value->integer, outline.options.index_dtype);
      }
    }
    fix_sizes(outline, plain);
  }
  Resolver resolver(scope, fixed);
  for (Rule& rule : outline.rules) {
    resolver.resolve(rule);
  }
  for (Draft& draft : outline.entries) {
    resolver.resolve(draft.statement);
  }
}

}  // namespace treadle
