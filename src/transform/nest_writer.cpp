#include "transform/nest_writer.hpp"

#include <utility>

#include "transform/contraction_edits.hpp"
#include "transform/definition.hpp"
#include "transform/editing.hpp"
#include "treadle/ir/linear.hpp"

namespace treadle {

NestWriter::NestWriter(KernelEditor& editor, const Statement& model)
    : editor_(editor),
      first_(model.id),
      line_(model.line),
      open_(model.within),
      latest_(model.depends_on) {}

Expr NestWriter::add_loop(std::string_view stem, std::optional<std::int64_t> length, Tag tag,
                          const Bounds& bounds) {
  if (length == 1) {
    return 0;
  }
  const Symbol name = editor_.fresh_name(stem);
  Domain domain{{name}, {variable(name) >= 0}};
  if (length) {
    domain.constraints.push_back(variable(name) < *length);
  }
  for (const Expr& bound : bounds ? bounds(variable(name)) : Exprs{}) {
    domain.constraints.push_back(simplify_condition(bound));
  }
  editor_.add_domain(std::move(domain));
  editor_.set(Loop{.name = name, .tag = tag, .cause = current_step()});
  return variable(name);
}

void NestWriter::enter(const Exprs& loops) {
  for (const Expr& loop : loops) {
    add_all(open_, free_names(loop));
  }
}

void NestWriter::leave(const Exprs& loops) {
  for (const Expr& loop : loops) {
    std::erase(open_, loop->name);
  }
}

Symbol NestWriter::declare(std::string_view stem, const Exprs& extents, Variable temporary) {
  return add_temporary(editor_, stem, extents, std::move(temporary));
}

void NestWriter::place(Statement& statement, const Exprs& loops) {
  statement = map_expressions(std::move(statement),
                              [](const Expr& expr) { return simplify_subscripts(expr); });
  statement.within = open_;
  for (const Expr& loop : loops) {
    add_all(statement.within, free_names(loop));
  }
  add_all(statement.depends_on, latest_);
  editor_.add_nesting({.inames = statement.within, .cause = current_step()});
}

void NestWriter::add(Statement statement, const Exprs& loops) {
  place(statement, loops);
  statement.id = editor_.fresh_id(
      statement.targets.empty() ? "prefetch" : "set_" + statement.targets[0]->name.str());
  statement.derived = true;
  statement.line = line_;
  latest_ = {statement.id};
  editor_.insert_before(first_, std::move(statement));
}

}  // namespace treadle
