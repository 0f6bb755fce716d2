#include "treadle/ir/statement.hpp"

#include "ir/first_written.hpp"
#include "support/format.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/support/error.hpp"

namespace treadle {

Statement map_expressions(Statement statement, const std::function<Expr(const Expr&)>& map) {
  const auto update = [&](Expr& expr) {
    if (!expr.null()) {
      expr = map(expr);
    }
  };
  for (Expr& target : statement.targets) {
    update(target);
  }
  update(statement.value);
  for (Expr& predicate : statement.predicates) {
    update(predicate);
  }
  for (Origin& origin : statement.origins) {
    update(origin.value);
  }
  for (MovedAccess& moved : statement.moved) {
    update(moved.access);
  }
  return statement;
}

void for_each_expression(const Statement& statement,
                         const std::function<void(const Expr&)>& action) {
  for (const Expr& target : statement.targets) {
    action(target);
  }
  if (!statement.value.null()) {
    action(statement.value);
  }
  for (const Expr& predicate : statement.predicates) {
    action(predicate);
  }
}

Symbols bound_inames(const Statement& statement) {
  Symbols inames;
  for_each_expression(statement, [&](const Expr& expr) {
    visit(expr, [&](const Expr& node) {
      for (const Symbol iname : node->inames) {
        add_unique(inames, iname);
      }
    });
  });
  return inames;
}

Symbols written_names(const Statement& statement) {
  Symbols names;
  for (const Expr& target : statement.targets) {
    add_unique(names, base_access(target)->name);
  }
  return names;
}

Symbols read_names(const Statement& statement) {
  Exprs read;
  for (const Expr& target : statement.targets) {
    read.emplace_back(ExprNode{
        .op = Op::call, .operands = base_access(target)->operands, .inames = target->inames});
  }
  if (!statement.value.null()) {
    read.push_back(statement.value);
  }
  read.insert(read.end(), statement.predicates.begin(), statement.predicates.end());
  return free_names(call({}, std::move(read)));
}

std::string summary(const Statement& statement) {
  switch (statement.kind) {
    case StatementKind::local_barrier:
      return "... lbarrier";
    case StatementKind::global_barrier:
      return "... gbarrier";
    case StatementKind::nop:
      return "... nop";
    case StatementKind::prefetch:
      return fmt::format("... prefetch {}", statement.value);
    case StatementKind::assign:
      break;
  }
  return statement.targets.empty()
             ? to_string(statement.value)
             : fmt::format("{} = {}", fmt::join(statement.targets, ", "), statement.value);
}

Expr as_first_written(const Statement& statement, const Expr& expr) {
  const auto restore = [&](const Expr& index) {
    Linear linear = linear_of(index);
    bool is_changed = false;
    for (const auto& [iname, value] : statement.origins) {
      const Linear parts = linear_of(value);
      if (statement.derived || parts.terms.size() < 2) {
        continue;
      }
      const auto& [atom, weight] = parts.terms.front();
      const std::int64_t factor = linear.coefficient(atom->name) / weight;
      if (Linear rest = Linear(linear).add(parts, -factor);
          rest.terms.size() + parts.terms.size() == linear.terms.size()) {
        linear = rest.add(linear_of(variable(iname)), factor);
        is_changed = true;
      }
    }
    return is_changed ? to_expr(linear) : index;
  };
  return rewrite(
      expr, [&](const Expr& node) { return is_access(node) ? map_operands(node, restore) : node; });
}

std::string place_of(const Statement& statement) {
  const Statement written = map_expressions(
      statement, [&](const Expr& expr) { return as_first_written(statement, expr); });
  return fmt::format("{}  {{id={}}}", show_place(statement.line, summary(written)), statement.id);
}

}  // namespace treadle
