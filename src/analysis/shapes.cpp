#include "analysis/shapes.hpp"

#include <algorithm>
#include <utility>

#include "support/format.hpp"
#include "treadle/analysis/accesses.hpp"
#include "treadle/analysis/integers.hpp"
#include "treadle/analysis/iteration.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/support/error.hpp"

namespace treadle {

bool has_open_rank(const Variable& array) {
  return array.infer_shape ? array.axes.size() <= 1
                           : array.axes.size() == 1 && array.axes[0].extent.null();
}

void set_rank(Variable& array, std::size_t rank) {
  const bool is_column_major = !array.axes.empty() && array.axes[0].level == 0;
  array.axes.resize(rank);
  for (std::size_t k = 0; k < rank && is_column_major; ++k) {
    array.axes[k].level = static_cast<int>(k);
  }
}

void ShapeFinder::add(const Statement& statement) {
  Symbols inames = statement.within;
  if (statement.kind != StatementKind::prefetch) {
    for_each_expression(statement, [&](const Expr& expr) { add(expr, statement, inames); });
  }
}

void ShapeFinder::add(const Expr& expr, const Statement& statement, Symbols& inames) {
  inames.insert(inames.end(), expr->inames.begin(), expr->inames.end());
  if (is_access(expr)) {
    add_access(expr, statement, inames);
  }
  for (const Expr& operand : expr->operands) {
    add(operand, statement, inames);
  }
  inames.resize(inames.size() - expr->inames.size());
}

void ShapeFinder::add_access(const Expr& access, const Statement& statement,
                             const Symbols& inames) {
  const Variable* variable = kernel_.find_variable(access->name);
  if (variable == nullptr || (!variable->infer_shape && !has_open_rank(*variable))) {
    return;
  }
  ArrayNeeds& array = arrays_[access->name];
  const std::size_t rank = access->operands.size();
  if (access.is(Op::flat)) {
    return;
  }
  if (array.first_user == nullptr) {
    array.first_user = &statement;
    array.axes.resize(has_open_rank(*variable) ? rank : variable->axes.size());
  }
  if (array.axes.size() != rank) {
    throw Error({.code = ErrorCode::shape,
                 .message = fmt::format("'{}' has rank {} in one place, but {} in '{}'",
                                        access->name, array.axes.size(), rank, access),
                 .place = show_place(statement.line, summary(statement)),
                 .note = fmt::format("it is first used in '{}'", summary(*array.first_user)),
                 .help = "give it the same number of subscripts everywhere"});
  }
  for (std::size_t k = 0; k < rank && variable->infer_shape; ++k) {
    AxisNeeds& axis = array.axes[k];
    const Expr last = largest(access.operand(k), inames);
    if (last.null()) {
      axis.depends_on_data = true;
      continue;
    }
    axis.add({simplify_index(last + 1), inames});
  }
}

/// Only what holds at both accesses may be used to drop the need that stands for both.
void ShapeFinder::Need::absorb(const Need& other) {
  std::erase_if(inames, [&](Symbol iname) { return !contains(other.inames, iname); });
}

void ShapeFinder::AxisNeeds::add(Need need) {
  for (Need& other : needs) {
    const std::optional<std::int64_t> excess =
        other.extent == need.extent ? 0 : constant_index(need.extent - other.extent);
    if (excess) {
      other.extent = *excess > 0 ? need.extent : other.extent;
      other.absorb(need);
      return;
    }
  }
  needs.push_back(std::move(need));
}

bool ShapeFinder::is_of_sizes(const Expr& expr) const {
  return !any_node(expr, [&](const Expr& node) {
    const Variable* variable = is_access(node) ? kernel_.find_variable(node->name) : nullptr;
    return is_access(node) && (variable == nullptr || variable->kind != VariableKind::value);
  });
}

const std::optional<ShapeFinder::Box>& ShapeFinder::box_of(Symbol iname) {
  const auto [found, is_new] = boxes_.try_emplace(iname);
  const Domain& domain = kernel_.domain_of(iname);
  if (!is_new || domain.inames.size() != 1 || domain.constraints.size() != 2) {
    return found->second;
  }
  Box box;
  for (const Expr& constraint : domain.constraints) {
    const bool is_strict = constraint.is(Op::less) || constraint.is(Op::greater);
    const bool rises = constraint.is(Op::less) || constraint.is(Op::less_equal);
    for (const std::size_t side : {0, 1}) {
      const Expr& other = constraint.operand(1 - side);
      if (!constraint.is(Op::equal) && constraint.operand(side).is(Op::variable) &&
          constraint.operand(side)->name == iname && is_of_sizes(other)) {
        const bool is_upper = rises == (side == 0);
        (is_upper ? box.last : box.first) = is_strict ? other + (is_upper ? -1 : 1) : other;
      }
    }
  }
  if (!box.first.null() && !box.last.null()) {
    found->second = std::move(box);
  }
  return found->second;
}

Expr ShapeFinder::largest_in_boxes(const Expr& index) {
  const Linear linear = linear_of(index);
  Expr total = linear.constant;
  for (const auto& [atom, coefficient] : linear.terms) {
    if (atom.is(Op::variable) && kernel_.find_loop(atom->name) != nullptr) {
      const std::optional<Box>& box = box_of(atom->name);
      if (!box) {
        return {};
      }
      total = total + coefficient * (coefficient > 0 ? box->last : box->first);
    } else if (is_of_sizes(atom)) {
      total = total + coefficient * atom;
    } else {
      return {};
    }
  }
  return total;
}

/// Null if it is not known from the sizes alone.
Expr ShapeFinder::largest(const Expr& index, const Symbols& inames) {
  if (index.is(Op::integer)) {
    return index;
  }
  if (index.is(Op::modulo) && !constant_index(index.operand(1)) && is_of_sizes(index.operand(1)) &&
      is_static(kernel_, index.operand(1))) {
    return index.operand(1) - 1;
  }
  if (!is_static(kernel_, index) ||
      any_node(index, [](const Expr& e) { return e.is(Op::select); })) {
    return {};
  }
  Expr least = largest_in_boxes(index);
  if (!least.null()) {
    return least;
  }
  const Exprs facts = facts_within(kernel_, inames);
  Symbols varying = free_names(call({}, facts));
  std::erase_if(varying, [&](Symbol name) { return is_of_sizes(variable(name)); });
  for (const Symbol iname : inames) {
    add_unique(varying, iname);
  }
  for (const Expr& bound : bounds_of(index, facts, varying).upper) {
    if (is_of_sizes(bound)) {
      least = least.null() ? bound : minimum(least, bound);
    }
  }
  return least;
}

Expr ShapeFinder::extent_of(const AxisNeeds& axis) const {
  std::vector<Need> needs = axis.needs;
  for (std::size_t k = needs.size(); k-- > 0 && needs.size() > 1;) {
    const Exprs facts = facts_within(kernel_, needs[k].inames);
    const auto covering = std::ranges::find_if(needs, [&](const Need& other) {
      return &other != &needs[k] && implies(facts, needs[k].extent <= other.extent);
    });
    if (covering != needs.end()) {
      covering->absorb(needs[k]);
      needs.erase(needs.begin() + static_cast<std::ptrdiff_t>(k));
    }
  }
  Expr extent;
  for (const Need& need : needs) {
    extent = extent.null() ? need.extent : maximum(extent, need.extent);
  }
  return !extent.null() && as_integer(extent).value_or(0) < 0 ? Expr(0) : extent;
}

std::vector<Variable> ShapeFinder::shaped_variables() const {
  std::vector<Variable> shaped;
  for (const Variable* declared : kernel_.variables()) {
    const auto found = arrays_.find(declared->name);
    if (!declared->infer_shape && found == arrays_.end()) {
      continue;
    }
    Variable& variable = shaped.emplace_back(*declared);
    const ArrayNeeds* array = found != arrays_.end() ? &found->second : nullptr;
    if (array == nullptr || array->first_user == nullptr) {
      // It has only flat subscripts, or is not used.
      const bool is_scalar = array == nullptr && variable.axes.empty();
      variable.axes.resize(std::max<std::size_t>(variable.axes.size(), is_scalar ? 0 : 1));
    } else if (has_open_rank(variable)) {
      set_rank(variable, array->axes.size());
    }
    for (std::size_t k = 0; variable.infer_shape && k < variable.axes.size(); ++k) {
      // A temporary is as long as its known subscripts need, and the others are checked.
      const bool is_known = array != nullptr && k < array->axes.size() &&
                            !(array->axes[k].depends_on_data && variable.is_argument());
      Expr& extent = variable.axes[k].extent;
      extent = is_known ? extent_of(array->axes[k]) : array == nullptr ? Expr(0) : Expr{};
      if (extent.null() && !variable.is_argument()) {
        throw Error(ErrorCode::shape,
                    fmt::format("kernel '{}': cannot infer the extent of axis {} of the temporary "
                                "'{}' from its subscripts",
                                kernel_.name(), k, variable.name),
                    "declare it with a shape");
      }
    }
    variable.infer_shape = false;
  }
  return shaped;
}

}  // namespace treadle
