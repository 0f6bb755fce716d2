#include "treadle/analysis/integers.hpp"

#include <algorithm>
#include <utility>

#include "analysis/integer_model.hpp"
#include "ir/chains.hpp"
#include "treadle/ir/linear.hpp"

namespace treadle {
namespace {

using poly::Row;

std::vector<bool> unknowns_naming(const IntegerModel& model, const Symbols& names) {
  std::vector<bool> marks(model.atoms().size() + 1);
  for (std::size_t k = 1; k < marks.size(); ++k) {
    marks[k] = mentions_any(model.atoms()[k - 1].expr, names);
  }
  return marks;
}

poly::System as_inequalities(poly::System system) {
  for (std::size_t k = 0, count = system.size(); k < count; ++k) {
    if (std::exchange(system[k].is_equality, false)) {
      system.push_back({IntegerModel::difference({}, system[k].row)});
    }
  }
  return system;
}

std::int64_t entry(const poly::Constraint& constraint, std::size_t column) {
  return column < constraint.row.size() ? constraint.row[column] : 0;
}

/// Drops the bounds on `column` that the rest imply, but keeps one on each side.
void drop_redundant_bounds(poly::System& system, std::size_t column) {
  for (std::size_t k = system.size(); k-- > 0;) {
    const std::int64_t side = entry(system[k], column);
    const auto on_this_side = [&](const auto& other) {
      return entry(other, column) != 0 && (entry(other, column) > 0) == (side > 0);
    };
    if (side == 0 || std::ranges::count_if(system, on_this_side) == 1) {
      continue;
    }
    Row kept = std::exchange(system[k].row, IntegerModel::difference({}, system[k].row, 1));
    if (poly::feasibility(system) == poly::Feasibility::empty) {
      system.erase(system.begin() + static_cast<std::ptrdiff_t>(k));
    } else {
      system[k].row = std::move(kept);
    }
  }
}

/// The bound that `coefficient*x + rest >= 0` puts on x.
Expr bound_from(std::int64_t coefficient, const Expr& rest) {
  return simplify_index(coefficient > 0 ? floor_divide(coefficient - 1 - rest, coefficient)
                                        : floor_divide(rest, -coefficient));
}

/// `exists name: facts`, if `name` occurs only in linear terms of equalities and inequalities.
std::optional<Exprs> eliminate_one(const Exprs& facts, Symbol name) {
  Exprs result;
  Bounds bounds;
  for (const Expr& fact : facts) {
    if (!mentions(fact, name)) {
      result.push_back(fact);
      continue;
    }
    if (!is_comparison(fact->op) || fact.is(Op::not_equal)) {
      return std::nullopt;
    }
    const bool is_reversed = fact.is(Op::less) || fact.is(Op::less_equal);
    const int strictness = fact.is(Op::less) || fact.is(Op::greater) ? 1 : 0;
    const Expr gap = fact.operand(is_reversed ? 1 : 0) - fact.operand(is_reversed ? 0 : 1);
    const std::int64_t coefficient = linear_of(gap).coefficient(name);
    const Expr rest = simplify_index(gap - strictness - coefficient * variable(name));
    if (mentions(rest, name)) {
      return std::nullopt;
    }
    if (coefficient == 0) {
      result.push_back(fact.is(Op::equal) ? equal(rest, 0) : rest >= 0);
      continue;
    }
    if (fact.is(Op::equal)) {
      const Expr multiple = simplify_index(coefficient > 0 ? -rest : rest);
      const Expr value = simplify_index(floor_divide(multiple, std::abs(coefficient)));
      Exprs solved{equal(simplify_index(multiple % std::abs(coefficient)), 0)};
      for (const Expr& other : facts) {
        if (!other.same_node(fact)) {
          solved.push_back(substitute(other, name, value));
        }
      }
      return without_implied(solved, {});
    }
    (coefficient > 0 ? bounds.lower : bounds.upper).push_back(bound_from(coefficient, rest));
  }
  for (const Expr& lower : bounds.lower) {
    for (const Expr& upper : bounds.upper) {
      result.push_back(lower <= upper);
    }
  }
  return result;
}

}  // namespace

Verdict prove(const Exprs& facts, const Expr& claim) {
  IntegerModel model(facts);
  if (model.implies(claim)) {
    return {Answer::proved};
  }
  model.assume(!claim);
  const poly::Sample found = model.sample();
  if (found.feasibility == poly::Feasibility::empty) {
    return {Answer::proved};
  }
  if (found.feasibility == poly::Feasibility::unknown || !model.is_exact()) {
    return {};
  }
  Verdict verdict{Answer::refuted};
  for (std::size_t k = 0; k < model.atoms().size(); ++k) {
    if (const Expr& atom = model.atoms()[k].expr; atom.is(Op::variable)) {
      verdict.witness.emplace_back(atom->name, found.point[k + 1]);
    }
  }
  return verdict;
}

bool implies(const Exprs& facts, const Expr& claim) { return IntegerModel(facts).implies(claim); }

bool contradictory(const Exprs& facts) { return IntegerModel(facts).contradictory(); }

Exprs project_out(const Exprs& facts, const Symbols& eliminated) {
  Exprs kept;
  IntegerModel model;
  for (const Expr& fact : facts) {
    if (mentions_any(fact, eliminated)) {
      model.assume(fact);
    } else {
      kept.push_back(fact);
    }
  }
  if (model.constraints().empty()) {
    return kept;
  }
  Exprs shadow;
  for (const auto& constraint :
       poly::project(model.constraints(), unknowns_naming(model, eliminated))) {
    shadow.push_back(model.to_condition(constraint));
  }
  shadow = without_implied(shadow, kept);
  kept.insert(kept.end(), shadow.begin(), shadow.end());
  return kept;
}

std::optional<Exprs> eliminate_exists(const Exprs& facts, const Symbols& names) {
  Exprs conditions;
  for (const Expr& fact : facts) {
    add_conjuncts(fact, conditions);
  }
  // The smallest digits go first: a larger one would put them inside a division.
  const auto weight = [&](Symbol name) {
    std::int64_t largest = 0;
    for (const Expr& condition : conditions) {
      if (is_comparison(condition->op) && mentions(condition, name)) {
        largest = std::max(
            largest,
            std::abs(linear_of(condition.operand(0) - condition.operand(1)).coefficient(name)));
      }
    }
    return largest;
  };
  for (Symbols left = names; !left.empty();) {
    std::ranges::stable_sort(left, {}, weight);
    const auto eliminated = std::ranges::find_if(left, [&](Symbol name) {
      const auto result = eliminate_one(conditions, name);
      conditions = result.value_or(conditions);
      return result.has_value();
    });
    if (eliminated == left.end()) {
      return std::nullopt;
    }
    left.erase(eliminated);
  }
  return conditions;
}

Exprs without_implied(const Exprs& conditions, const Exprs& facts) {
  Exprs kept = conditions;
  IntegerModel model(conditions.empty() ? Exprs{} : facts);
  for (std::size_t k = kept.size(); k-- > 0;) {
    const IntegerModel::Scope scope(model);
    for (std::size_t other = 0; other < kept.size(); ++other) {
      if (other != k) {
        model.assume(kept[other]);
      }
    }
    if (model.implies(kept[k])) {
      kept.erase(kept.begin() + static_cast<std::ptrdiff_t>(k));
    }
  }
  return kept;
}

Bounds bounds_of(const Expr& index, const Exprs& facts, const Symbols& eliminated) {
  IntegerModel model(facts);
  Row row = model.row_of(index);
  const std::size_t value = model.add_unknown();
  row.resize(value + 1);
  row[value] = -1;
  model.assume({std::move(row), true});
  Symbols gone = eliminated;
  if (index.is(Op::variable)) {
    add_unique(gone, index->name);
  }
  const std::vector<bool> marks = unknowns_naming(model, gone);
  poly::System system = as_inequalities(poly::project(model.constraints(), marks));
  if (system.size() == 1 && system[0].row.size() == 1) {
    return {{0}, {-1}};
  }
  drop_redundant_bounds(system, value);
  Bounds bounds;
  for (poly::Constraint& constraint : system) {
    if (entry(constraint, value) != 0) {
      const std::int64_t coefficient = std::exchange(constraint.row[value], 0);
      (coefficient > 0 ? bounds.lower : bounds.upper)
          .push_back(bound_from(coefficient, model.to_expr(constraint.row)));
    }
  }
  return bounds;
}

Range range_of(const Expr& index, const Exprs& facts) {
  return IntegerModel(facts).range_of(index);
}

Expr simplify_under(const Expr& index, const Exprs& facts) {
  const Linear linear = linear_of(index);
  const bool is_affine = std::ranges::all_of(
      linear.terms, [](const auto& term) { return term.atom.is(Op::variable); });
  return is_affine ? to_expr(linear) : IntegerModel(facts).simplify(index);
}

}  // namespace treadle
