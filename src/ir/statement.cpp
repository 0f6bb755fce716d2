#include "treadle/ir/statement.hpp"

#include "support/format.hpp"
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

std::string place_of(const Statement& statement) {
  return fmt::format("{}  {{id={}}}", show_place(statement.line, summary(statement)), statement.id);
}

}  // namespace treadle
