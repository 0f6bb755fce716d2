#include "treadle/analysis/contraction.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <functional>
#include <ranges>
#include <set>
#include <utility>

#include "treadle/analysis/accesses.hpp"
#include "treadle/analysis/dependences.hpp"
#include "treadle/analysis/iteration.hpp"
#include "treadle/ir/linear.hpp"

namespace treadle {
namespace {

using Users = std::set<std::size_t>;

Exprs parts_where(const Expr& expr, const std::function<bool(const Expr&)>& test) {
  Exprs found;
  const auto search = [&](const auto& self, const Expr& part) -> void {
    if (!test(part)) {
      std::ranges::for_each(part->operands, [&](const Expr& operand) { self(self, operand); });
    } else if (std::ranges::find(found, part) == found.end()) {
      found.push_back(part);
    }
  };
  search(search, expr);
  return found;
}

bool is_element(const Expr& expr) { return expr.is(Op::subscript) || expr.is(Op::flat); }

/// How far apart in memory neighbouring iterations are, with a large number for each size.
double distance(const Kernel& kernel, const Expr& element, Symbol iname) {
  constexpr double far = 1000;
  const Variable& array = kernel.variable(element->name);
  const Exprs strides = element.is(Op::flat) ? Exprs{1} : strides_of(array);
  double total = 0;
  for (std::size_t axis = 0; axis < std::min(strides.size(), element->operands.size()); ++axis) {
    const Expr& index = element.operand(axis);
    if (!mentions(index, iname)) {
      continue;
    }
    const std::int64_t step =
        is_static(kernel, index) ? std::abs(linear_of(index).coefficient(iname)) : 0;
    double stride = far * static_cast<double>(strides.size() - axis);
    if (!strides[axis].null()) {
      stride = static_cast<double>(std::abs(constant_index(strides[axis]).value_or(0)));
      stride = stride > 0 ? stride
                          : std::pow(far, static_cast<double>(free_names(strides[axis]).size())) +
                                static_cast<double>(strides[axis]->depth);
    }
    total += stride * (step != 0 ? static_cast<double>(step) : far);
  }
  return total;
}

Symbols slowest_first(const Kernel& kernel, Symbols inames, const Exprs& elements) {
  std::ranges::stable_sort(inames, std::greater{}, [&](Symbol iname) {
    const auto user = std::ranges::find_if(
        elements, [&](const Expr& element) { return mentions(element, iname); });
    return user != elements.end() ? distance(kernel, *user, iname) : 1e30;
  });
  return inames;
}

/// Whether each loop has bounds of its own, in terms of sizes.
bool is_box(const Kernel& kernel, const Symbols& inames) {
  return std::ranges::all_of(iteration_constraints(kernel, inames), [&](const Expr& constraint) {
    const auto is_own = [&](Symbol name) { return contains(inames, name); };
    const bool is_inequality = is_comparison(constraint->op) && !constraint.is(Op::not_equal);
    const bool divides = any_node(constraint, [&](const Expr& part) {
      return (part.is(Op::modulo) || part.is(Op::floor_divide)) && mentions_any(part, inames);
    });
    return is_inequality && !divides && is_static(kernel, constraint) &&
           std::ranges::count_if(free_names(constraint), is_own) == 1;
  });
}

/// The statement with the kernel's only sum, if all others follow it in the same loops.
std::optional<Contraction> find_sum(const Kernel& kernel) {
  std::optional<Contraction> found;
  for (const Statement* statement : kernel.statements()) {
    int count = 0;
    for_each_expression(*statement, [&](const Expr& expr) {
      visit(expr, [&](const Expr& part) {
        count += static_cast<int>(part.is(Op::reduce) || part.is(Op::slice));
      });
    });
    if (statement->kind != StatementKind::assign || statement->atomic || count > (found ? 0 : 1)) {
      return std::nullopt;
    }
    if (const Exprs sums =
            parts_where(statement->value, [](const Expr& part) { return part.is(Op::reduce); });
        count == 1 && !sums.empty()) {
      found = {statement->id, sums[0]};
    } else if (count == 1) {
      return std::nullopt;
    }
  }
  if (!found || found->sum->name.str() != "sum" || found->sum->operands.size() != 1) {
    return std::nullopt;
  }
  const Statement& own = kernel.statement(found->statement);
  const auto is_alike = [&](const Statement* other) {
    return std::ranges::is_permutation(other->within, own.within);
  };
  const bool is_conditional = !own.predicates.empty() || any_node(own.value, [&](const Expr& part) {
    return (part.is(Op::select) || part.is(Op::logical_and) || part.is(Op::logical_or)) &&
           std::ranges::any_of(part->operands | std::views::drop(1), [&](const Expr& side) {
             return any_node(side, [&](const Expr& inner) { return inner.is(Op::reduce); }) &&
                    !any_node(part.operand(0),
                              [](const Expr& inner) { return inner.is(Op::reduce); });
           });
  });
  return !is_conditional && std::ranges::all_of(kernel.statements(), is_alike) ? found
                                                                               : std::nullopt;
}

/// Chooses the fastest two loops that no array shares, and puts the others with them.
bool classify(const Symbols& inames, const Exprs& elements, Contraction& contraction) {
  const auto users_of = [&](Symbol iname) {
    Users users;
    for (std::size_t k = 0; k < elements.size(); ++k) {
      if (mentions(elements[k], iname)) {
        users.insert(k);
      }
    }
    return users;
  };
  for (const Symbol column : inames | std::views::reverse) {
    const Users right = users_of(column);
    for (const Symbol row : inames | std::views::reverse) {
      const Users left = users_of(row);
      if (left.empty() || right.empty() ||
          std::ranges::any_of(left, [&](std::size_t k) { return right.contains(k); })) {
        continue;
      }
      for (const Symbol iname : inames) {
        const Users own = users_of(iname);
        const auto within = [&](const Users& side) {
          return !own.empty() && std::ranges::includes(side, own);
        };
        (within(left)    ? contraction.rows
         : within(right) ? contraction.columns
                         : contraction.batch)
            .push_back(iname);
      }
      return true;
    }
  }
  return false;
}

/// Nothing if an operand is read only on a condition, or names the other side's loops.
std::optional<Exprs> operands_of(const Expr& summand, const Symbols& own, const Symbols& other) {
  const auto is_operand = [&](const Expr& part) {
    return !mentions_any(part, other) && any_node(part, [&](const Expr& inner) {
      return is_element(inner) && mentions_any(inner, own);
    });
  };
  const bool is_guarded = any_node(summand, [&](const Expr& part) {
    const bool branches =
        part.is(Op::select) || part.is(Op::logical_and) || part.is(Op::logical_or);
    return (branches || is_element(part)) && mentions_any(part, own) && mentions_any(part, other);
  });
  return is_guarded ? std::nullopt : std::optional(parts_where(summand, is_operand));
}

}  // namespace

std::optional<Contraction> find_contraction(const Kernel& kernel) {
  std::optional<Contraction> found = find_sum(kernel);
  if (!found) {
    return std::nullopt;
  }
  const Statement& statement = kernel.statement(found->statement);
  const Expr summand = found->sum.operand(0);
  Symbols all = statement.within;
  all.insert(all.end(), found->sum->inames.begin(), found->sum->inames.end());
  Exprs results;
  for (const Statement* each : kernel.statements()) {
    std::ranges::copy_if(each->targets, std::back_inserter(results), is_element);
  }
  const Exprs elements = parts_where(summand, is_element);
  if (!classify(slowest_first(kernel, statement.within, results), elements, *found) ||
      !is_box(kernel, all) ||
      std::ranges::any_of(free_names(summand),
                          [&](Symbol name) { return kernel.is_written(name); }) ||
      std::ranges::any_of(statement.within, [&](Symbol iname) {
        return carried_dependence(kernel, iname).has_value();
      })) {
    return std::nullopt;
  }
  auto left = operands_of(summand, found->rows, found->columns);
  auto right = operands_of(summand, found->columns, found->rows);
  if (!left || !right) {
    return std::nullopt;
  }
  found->left = std::move(*left);
  found->right = std::move(*right);
  Exprs by_preference = parts_where(found->left[0], is_element);
  by_preference.insert(by_preference.end(), elements.begin(), elements.end());
  found->summed = slowest_first(kernel, found->sum->inames, by_preference);
  const Exprs sides{found->left[0], found->right[0]};
  found->is_product =
      summand.is(Op::multiply) && std::ranges::is_permutation(summand->operands, sides);
  return found;
}

bool is_contiguous_along(const Kernel& kernel, const Expr& operand, Symbol iname) {
  return mentions(operand, iname) && !any_node(operand, [&](const Expr& part) {
           return is_element(part) && mentions(part, iname) && distance(kernel, part, iname) != 1;
         });
}

}  // namespace treadle
