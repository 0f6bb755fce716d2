#include "transform/contraction_edits.hpp"

#include <algorithm>

#include "support/format.hpp"
#include "transform/definition.hpp"
#include "transform/editing.hpp"
#include "treadle/analysis/dependences.hpp"
#include "treadle/analysis/integers.hpp"
#include "treadle/analysis/iteration.hpp"
#include "treadle/analysis/types.hpp"
#include "treadle/ir/linear.hpp"

namespace treadle {

Symbols members_of(const Contraction& contraction) {
  Symbols ids;
  std::ranges::transform(contraction.finish, std::back_inserter(ids), &Statement::id);
  if (!contraction.first_statement.empty()) {
    ids.push_back(contraction.first_statement);
  }
  return ids;
}

Contraction selected_contraction(const Kernel& kernel, const std::string& within) {
  const std::vector<const Statement*> members = selected(kernel, within);
  Symbols outer = reference_nest(kernel, *members.front());
  std::erase_if(outer, [&](Symbol iname) {
    return std::ranges::all_of(kernel.users_of(iname), [&](const Statement* user) {
      return std::ranges::count(members, user) > 0;
    });
  });
  for (const Statement* member : members) {
    Symbols inames = bound_inames(*member);
    append(inames, member->within);
    for (const Symbol iname : inames) {
      if (const Tag tag = kernel.loop(iname).tag; tag != Tag{}) {
        refuse(kernel, fmt::format("the loop '{}' is tagged already", iname), "call untag_inames");
      }
    }
  }
  auto contraction = find_contraction(kernel, members, outer);
  if (!contraction) {
    refuse(kernel, "it is not one contraction, such as a matrix product",
           "write one sum or update over loops with bounds of their own, in which each operand "
           "lacks a loop of the other; for several, call separate_products and give `within`");
  }
  return std::move(*contraction);
}

DType total_type(const Kernel& typed, const Contraction& contraction) {
  const DType type = type_of(typed, contraction.sum);
  if (!type.known() && contraction.is_ordered &&
      typed.variable(contraction.sum->name).is_argument()) {
    refuse(typed, fmt::format("the type of '{}' is not known", contraction.sum->name),
           "call add_dtypes first");
  }
  return type;
}

Statement model_for(const Kernel& kernel, const Contraction& contraction) {
  const Symbols members = members_of(contraction);
  Symbols awaited;
  for (const Symbol id : members) {
    add_all(awaited, kernel.statement(id).depends_on);
  }
  std::erase_if(awaited, [&](Symbol id) { return contains(members, id); });
  return {.id = contraction.finish[0].id,
          .within = contraction.outer,
          .depends_on = std::move(awaited),
          .line = kernel.statement(contraction.statement).line};
}

std::vector<Statement> finishing(const Kernel& kernel, KernelEditor& editor,
                                 const Contraction& contraction, const Expr& total) {
  const Symbol first = contraction.first_statement;
  const auto without_first = [&](Statement statement) {
    if (std::erase(statement.depends_on, first) > 0) {
      add_all(statement.depends_on, kernel.statement(first).depends_on);
    }
    return statement;
  };
  if (!first.empty()) {
    editor.remove_statement(first);
    for (const Statement* dependent : kernel.dependents_of(first)) {
      editor.set(without_first(*dependent));
    }
  }
  std::vector<Statement> statements;
  for (const Statement& statement : contraction.finish) {
    statements.push_back(without_first(statement));
    if (statement.id == contraction.statement) {
      statements.back().value = rewrite(statement.value, [&](const Expr& part) {
        return part == contraction.sum ? total : part;
      });
    }
  }
  return statements;
}

std::pair<Expr, Expr> whole_range(const Kernel& kernel, Symbol iname) {
  const Bounds bounds = bounds_of(variable(iname), iteration_constraints(kernel, {iname}), {});
  if (bounds.lower.size() != 1 || bounds.upper.size() != 1) {
    refuse(kernel, fmt::format("the loop '{}' must have one lower and one upper bound", iname));
  }
  return {bounds.lower[0], simplify_index(bounds.upper[0] - bounds.lower[0] + 1)};
}

Symbol copy_loop(const Kernel& kernel, KernelEditor& editor, Symbol iname,
                 const std::string& suffix) {
  const auto [first, count] = whole_range(kernel, iname);
  const Symbol copy = editor.fresh_name(iname.str() + suffix);
  editor.add_domain(
      {{copy}, {first <= variable(copy), variable(copy) < simplify_index(first + count)}});
  return copy;
}

Symbol add_temporary(KernelEditor& editor, std::string_view stem, const Exprs& extents,
                     Variable temporary) {
  const Symbol name = temporary.name = editor.fresh_name(stem);
  temporary.kind = VariableKind::temporary;
  temporary.axes = axes_of(extents);
  editor.set(std::move(temporary));
  return name;
}

HoistedSum hoist_sum(KernelEditor& editor, const Statement& model, const Expr& sum,
                     const Symbols& swept) {
  const Kernel kernel = editor.finish();
  Statement statement{.id = editor.fresh_id("sum_" + join(sum->inames, "_")),
                      .within = model.within,
                      .depends_on = model.depends_on,
                      .derived = true,
                      .line = model.line};
  Renaming copies;
  Exprs extents;
  Exprs indices;
  for (const Symbol iname : swept) {
    const auto [first, count] = whole_range(kernel, iname);
    statement.within.push_back(copies[iname] = copy_loop(kernel, editor, iname));
    extents.push_back(count);
    indices.push_back(simplify_index(variable(iname) - first));
  }
  for (const Symbol iname : sum->inames) {
    copies[iname] = copy_loop(kernel, editor, iname);
  }
  const Symbol name = editor.fresh_name(statement.id.str());
  editor.set(Variable{.name = name,
                      .kind = VariableKind::temporary,
                      .dtype = type_of(kernel, sum),
                      .axes = axes_of(extents),
                      .address_space = AddressSpace::global});
  const HoistedSum hoisted{statement.id, element_of(name, std::move(indices))};
  statement.targets = {rename_all(hoisted.element, copies)};
  statement.value = rename_all(sum, copies);
  editor.insert_before(model.id, std::move(statement));
  return hoisted;
}

}  // namespace treadle
