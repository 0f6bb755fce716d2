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
#include "treadle/analysis/types.hpp"
#include "treadle/ir/linear.hpp"

namespace treadle {
namespace {

using Statements = std::vector<const Statement*>;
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

Symbols without(Symbols names, const Symbols& others) {
  std::erase_if(names, [&](Symbol name) { return contains(others, name); });
  return names;
}

bool is_written_by(const Statements& members, const Expr& expr) {
  return std::ranges::any_of(
      members, [&](const Statement* member) { return mentions_any(expr, written_names(*member)); });
}

bool is_reduction(const Expr& expr) { return expr.is(Op::reduce) || expr.is(Op::slice); }

bool is_sum(const Expr& expr) {
  return expr.is(Op::reduce) && expr->name.str() == "sum" && expr->operands.size() == 1;
}

bool branches(const Expr& expr) {
  return expr.is(Op::select) || expr.is(Op::logical_and) || expr.is(Op::logical_or);
}

/// Whether `part` is evaluated whenever `expr` is.
bool always_evaluates(const Expr& expr, const Expr& part) {
  return expr == part ||
         std::ranges::any_of(
             expr->operands | std::views::take(branches(expr) ? 1 : std::ssize(expr->operands)),
             [&](const Expr& operand) { return always_evaluates(operand, part); });
}

/// The only sum of `owner`.
std::optional<Contraction> find_sum(const Statement& owner) {
  const Exprs sums = parts_where(owner.value, is_reduction);
  if (sums.size() != 1 || !is_sum(sums[0]) || any_node(sums[0].operand(0), is_reduction) ||
      any_node(all_of(owner.targets), is_reduction) || !always_evaluates(owner.value, sums[0])) {
    return std::nullopt;
  }
  return Contraction{.statement = owner.id,
                     .sum = sums[0],
                     .step = running_total() + sums[0].operand(0),
                     .summed = sums[0]->inames};
}

/// Whether nothing sees the target between its first value and its total.
bool has_no_onlookers(const Kernel& kernel, const Statements& members, const Contraction& update) {
  const Symbol first = update.first_statement.empty() ? update.statement : update.first_statement;
  return std::ranges::all_of(kernel.users_of(update.sum->name), [&](const Statement* user) {
    return user->id == first || user->id == update.statement ||
           depends_on(kernel, user->id, update.statement) ||
           (std::ranges::count(members, user) == 0 && depends_on(kernel, first, user->id));
  });
}

std::optional<Contraction> find_update(const Kernel& kernel, const Statements& members,
                                       const Statement& owner, const Symbols& outer) {
  const Expr step = step_of(owner);
  if (step.null()) {
    return std::nullopt;
  }
  const Expr& target = owner.targets[0];
  Contraction found{
      .statement = owner.id, .sum = target, .start = target, .step = step, .is_ordered = true};
  Symbols kept = free_names(target);
  for (const Statement* other : members) {
    kept = other == &owner ? kept : other->within;
    if (other->targets == owner.targets && other->predicates.empty() && other != &owner &&
        depends_on(kernel, owner.id, other->id)) {
      found.first_statement = other->id;
      found.start = other->value;
    }
  }
  found.summed = without(without(reference_nest(kernel, owner), outer), kept);
  const Expr others = rewrite(found.start, [&](const Expr& part) {
    return part == target && part.is(Op::subscript) ? 0 : part;
  });
  // The first value is read before any other member runs.
  Statements earlier = members;
  std::erase_if(earlier, [&](const Statement* member) {
    return member != &owner && depends_on(kernel, member->id, owner.id);
  });
  const bool is_plain = !found.summed.empty() && !mentions_any(target, found.summed) &&
                        !is_written_by(earlier, others) &&
                        !is_written_by(members, all_of(target->operands));
  return is_plain && has_no_onlookers(kernel, members, found) ? std::optional(found) : std::nullopt;
}

/// The sum or the update, if all other statements lie in the loops of its result.
std::optional<Contraction> find_total(const Kernel& kernel, const Statements& members,
                                      const Symbols& outer) {
  Statements reducing;
  for (const Statement* member : members) {
    if (member->kind != StatementKind::assign || member->atomic || !member->moved.empty()) {
      return std::nullopt;
    }
    if (!bound_inames(*member).empty()) {
      reducing.push_back(member);
    }
  }
  if (members.empty() || reducing.size() > 1) {
    return std::nullopt;
  }
  const Statement& owner =
      reducing.empty() ? *std::ranges::max(members, {}, [](auto* s) { return s->within.size(); })
                       : *reducing[0];
  Statement last = owner;
  last.value = with_sums_joined(owner.value);
  auto found = reducing.empty() ? find_update(kernel, members, owner, outer) : find_sum(last);
  if (!found || !owner.predicates.empty()) {
    return std::nullopt;
  }
  if (found->is_ordered) {
    last.value = found->sum;
    last.within = without(owner.within, found->summed);
    std::erase_if(last.origins,
                  [&](const Origin& origin) { return mentions_any(origin.value, found->summed); });
  }
  for (const Statement* member : members) {
    if (member != &owner && !std::ranges::is_permutation(member->within, last.within)) {
      return std::nullopt;
    }
    if (member->id != found->first_statement) {
      found->finish.push_back(member == &owner ? last : *member);
    }
  }
  found->outer = outer;
  return found;
}

/// Whether the other statements keep out of the contraction's loops, as they are and as they were
/// first written, and write its operands only before or after it.
bool stands_apart(const Kernel& kernel, const Statements& members, const Contraction& contraction,
                  const Symbols& inames) {
  const Statement& owner = kernel.statement(contraction.statement);
  const auto is_member = [&](const Statement* user) {
    return std::ranges::count(members, user) > 0;
  };
  const auto is_apart = [&](const Statement* writer) {
    const auto is_shared = [&](const Origin& origin) {
      return mentions_any(origin.value, inames) &&
             std::ranges::count(writer->origins, origin.iname, &Origin::iname) > 0;
    };
    return !is_member(writer) && std::ranges::none_of(owner.origins, is_shared) &&
           (depends_on(kernel, owner.id, writer->id) || depends_on(kernel, writer->id, owner.id));
  };
  return std::ranges::all_of(inames,
                             [&](Symbol iname) {
                               return std::ranges::all_of(kernel.users_of(iname), is_member);
                             }) &&
         std::ranges::all_of(free_names(contraction.step), [&](Symbol name) {
           return std::ranges::all_of(kernel.writers_of(name), is_apart);
         });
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
std::optional<Exprs> operands_of(const Expr& summand, const Symbols& own, Symbols other) {
  other.push_back(running_total()->name);
  const auto is_operand = [&](const Expr& part) {
    return !mentions_any(part, other) && any_node(part, [&](const Expr& inner) {
      return is_element(inner) && mentions_any(inner, own);
    });
  };
  const bool is_guarded = any_node(summand, [&](const Expr& part) {
    return (branches(part) || is_element(part)) && mentions_any(part, own) &&
           mentions_any(part, other);
  });
  return is_guarded ? std::nullopt : std::optional(parts_where(summand, is_operand));
}

/// Adds the products that `term` is a sum of. False if it is anything else.
bool add_products(const Kernel& typed, const Expr& term, bool is_subtracted, Contraction& found) {
  if (term.is(Op::cast) && term->type == type_of(typed, term.operand(0))) {
    return add_products(typed, term.operand(0), is_subtracted, found);
  }
  if ((term.is(Op::add) || term.is(Op::subtract)) && !found.is_ordered) {
    return type_of(typed, term.operand(0)) == type_of(typed, term.operand(1)) &&
           add_products(typed, term.operand(0), is_subtracted, found) &&
           add_products(typed, term.operand(1), is_subtracted != term.is(Op::subtract), found);
  }
  for (std::size_t side = 0; side < 2 && term.is(Op::multiply); ++side) {
    const auto left = std::ranges::find(found.left, term.operand(side));
    const auto right = std::ranges::find(found.right, term.operand(1 - side));
    if (left != found.left.end() && right != found.right.end()) {
      found.products.push_back({static_cast<std::size_t>(left - found.left.begin()),
                                static_cast<std::size_t>(right - found.right.begin()),
                                is_subtracted});
      return true;
    }
  }
  return false;
}

void find_products(const Kernel& kernel, Contraction& found) {
  const Expr& step = found.step;
  const bool total_is_first =
      (step.is(Op::add) || step.is(Op::subtract)) && step.operand(0) == running_total();
  const bool adds = total_is_first || (step.is(Op::add) && step.operand(1) == running_total());
  if (!adds || !add_products(infer_known_types(kernel), step.operand(total_is_first ? 1 : 0),
                             step.is(Op::subtract), found)) {
    found.products.clear();
  }
}

}  // namespace

Expr running_total() { return variable("running.total"); }

std::optional<Contraction> find_contraction(const Kernel& kernel, const Statements& members,
                                            const Symbols& outer) {
  std::optional<Contraction> found = find_total(kernel, members, outer);
  if (!found) {
    return std::nullopt;
  }
  const Symbols loops = without(found->finish[0].within, outer);
  Symbols own = loops;
  own.insert(own.end(), found->summed.begin(), found->summed.end());
  Symbols all = own;
  all.insert(all.end(), outer.begin(), outer.end());
  Exprs results;
  for (const Statement* each : members) {
    std::ranges::copy_if(each->targets, std::back_inserter(results), is_element);
  }
  const Exprs elements = parts_where(found->step, is_element);
  if (!classify(slowest_first(kernel, loops, results), elements, *found) || !is_box(kernel, all) ||
      !stands_apart(kernel, members, *found, own) || std::ranges::any_of(loops, [&](Symbol iname) {
        return carried_dependence(kernel, iname, outer).has_value();
      })) {
    return std::nullopt;
  }
  auto left = operands_of(found->step, found->rows, found->columns);
  auto right = operands_of(found->step, found->columns, found->rows);
  if (!left || !right) {
    return std::nullopt;
  }
  found->left = std::move(*left);
  found->right = std::move(*right);
  if (!found->is_ordered) {
    Exprs by_preference = parts_where(found->left[0], is_element);
    by_preference.insert(by_preference.end(), elements.begin(), elements.end());
    found->summed = slowest_first(kernel, found->summed, by_preference);
  }
  find_products(kernel, *found);
  return found;
}

Expr with_sums_joined(const Expr& expr) {
  return rewrite(expr, [](const Expr& part) {
    if (!is_sum(part) || !is_sum(part.operand(0))) {
      return part;
    }
    Symbols inames = part->inames;
    std::ranges::copy(part.operand(0)->inames, std::back_inserter(inames));
    return reduce(part->name, std::move(inames), part.operand(0)->operands);
  });
}

bool has_rows_and_columns(const Expr& term, const Symbols& inames) {
  Contraction unused;
  return classify(inames, parts_where(term, is_element), unused);
}

Expr step_of(const Statement& statement) {
  if (statement.targets.size() != 1 || !is_access(statement.targets[0])) {
    return {};
  }
  const Expr& target = statement.targets[0];
  const Expr step = rewrite(
      statement.value, [&](const Expr& part) { return part == target ? running_total() : part; });
  return step == statement.value || mentions(step, target->name) ? Expr() : step;
}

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

bool is_contiguous_along(const Kernel& kernel, const Expr& operand, Symbol iname) {
  return mentions(operand, iname) && !any_node(operand, [&](const Expr& part) {
           return is_element(part) && mentions(part, iname) && distance(kernel, part, iname) != 1;
         });
}

}  // namespace treadle
