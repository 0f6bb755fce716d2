#include "analysis/integer_model.hpp"

#include <algorithm>
#include <utility>

#include "treadle/ir/linear.hpp"
#include "treadle/support/error.hpp"

namespace treadle {
namespace {

using poly::Feasibility;
using poly::Row;

thread_local SolverCalls calls;

void add_entry(Row& row, std::size_t column, std::int64_t a, std::int64_t b) {
  if (row.size() <= column) {
    row.resize(column + 1);
  }
  std::int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product) ||
      __builtin_add_overflow(row[column], product, &product)) {
    throw Error(ErrorCode::limit, "a size or an index does not fit in 64 bits");
  }
  row[column] = product;
}

Row unit(std::size_t column, std::int64_t coefficient = 1) {
  Row row(column + 1);
  row[column] = coefficient;
  return row;
}

Op negated(Op comparison) {
  switch (comparison) {
      // clang-format off
    case Op::less: return Op::greater_equal;
    case Op::less_equal: return Op::greater;
    case Op::greater: return Op::less_equal;
    case Op::greater_equal: return Op::less;
    case Op::equal: return Op::not_equal;
    default: return Op::equal;
      // clang-format on
  }
}

std::optional<std::int64_t> positive_divisor(const Expr& node) {
  const auto divisor = constant_index(node.operand(1));
  return divisor > 0 ? divisor : std::nullopt;
}

/// Whether a comparison is between numbers that need not be integers.
bool is_fractional(const Expr& comparison) {
  return any_node(comparison, [](const Expr& node) {
    return node.is(Op::real) || node.is(Op::complex) || node.is(Op::divide) ||
           node->type.is_float();
  });
}

/// Whether `strong >= 0` gives `weak >= 0` at a glance.
bool dominates(const Row& strong, const Row& weak) {
  for (std::size_t k = std::max(strong.size(), weak.size()); k-- > 1;) {
    if ((k < strong.size() ? strong[k] : 0) != (k < weak.size() ? weak[k] : 0)) {
      return false;
    }
  }
  return strong[0] <= weak[0];
}

}  // namespace

SolverCalls solver_calls() { return calls; }

/// Looks for a point, trying each alternative of each choice.
class IntegerModel::Search {
 public:
  /// With `unknowns`, isl finds the point; without, it is only known that there may be one.
  Search(poly::System system, const Conjunction& facts, std::optional<std::size_t> unknowns)
      : system_(std::move(system)), unknowns_(unknowns) {
    for (const auto& choice : facts.choices) {
      open_.push_back(&choice);
    }
  }

  poly::Sample run() {
    ++calls.fast;
    if (poly::feasibility(system_) == Feasibility::empty) {
      return {Feasibility::empty};
    }
    if (--branches_left_ < 0 || (open_.empty() && !unknowns_)) {
      return {};
    }
    if (open_.empty() && unknowns_) {
      ++calls.exact;
      return poly::sample(system_, *unknowns_);
    }
    const auto* choice = open_.back();
    const std::size_t constraints = system_.size();
    const std::size_t others = open_.size() - 1;
    poly::Sample found{Feasibility::empty};
    for (std::size_t k = 0; k < choice->size() && found.feasibility == Feasibility::empty; ++k) {
      const Conjunction& alternative = (*choice)[k];
      open_.resize(others);
      for (const auto& inner : alternative.choices) {
        open_.push_back(&inner);
      }
      system_.insert(system_.end(), alternative.constraints.begin(), alternative.constraints.end());
      found = run();
      system_.resize(constraints);
    }
    open_.resize(others);
    open_.push_back(choice);
    return found;
  }

 private:
  poly::System system_;
  std::optional<std::size_t> unknowns_;
  std::vector<const std::vector<Conjunction>*> open_;
  int branches_left_ = 200;
};

IntegerModel::Scope::Scope(IntegerModel& model)
    : model_(model),
      atoms_(model.atoms_.size()),
      constraints_(model.facts_.constraints.size()),
      choices_(model.facts_.choices.size()),
      is_exact_(model.is_exact_) {}

IntegerModel::Scope::~Scope() {
  model_.atoms_.resize(atoms_);
  model_.facts_.constraints.resize(constraints_);
  model_.facts_.choices.resize(choices_);
  model_.is_exact_ = is_exact_;
}

Row IntegerModel::row_of(const Expr& index, int instance) {
  Row row(atoms_.size() + 1);
  add_row(row, index, 1, instance);
  return row;
}

Row IntegerModel::difference(Row a, const Row& b, std::int64_t offset) {
  for (std::size_t k = b.size(); k-- > 0;) {
    add_entry(a, k, b[k], -1);
  }
  add_entry(a, 0, offset, -1);
  return a;
}

std::size_t IntegerModel::add_unknown() {
  atoms_.emplace_back();
  return atoms_.size();
}

void IntegerModel::add_row(Row& row, const Expr& index, std::int64_t factor, int instance) {
  const auto times = [&](std::int64_t other) {
    Row product(1);
    add_entry(product, 0, factor, other);
    return product[0];
  };
  switch (index->op) {
    case Op::integer:
      return add_entry(row, 0, factor, index->integer);
    case Op::variable:
      return add_entry(row, unknown_of(index, instance), factor, 1);
    case Op::add:
    case Op::subtract:
      add_row(row, index.operand(0), factor, instance);
      return add_row(row, index.operand(1), index.is(Op::add) ? factor : -factor, instance);
    case Op::multiply:
      if (index.operand(0).is(Op::integer) && (factor == 1 || factor == -1)) {
        return add_row(row, index.operand(1), factor * index.operand(0)->integer, instance);
      }
      break;
    default:
      break;
  }
  const Linear linear = linear_of(index);
  add_entry(row, 0, factor, linear.constant);
  for (const auto& [atom, coefficient] : linear.terms) {
    const auto divisor = atom.is(Op::modulo) ? positive_divisor(atom) : std::nullopt;
    if (divisor) {
      const Expr& dividend = atom.operand(0);
      add_row(row, dividend - *divisor * floor_divide(dividend, *divisor), times(coefficient),
              instance);
    } else {
      add_entry(row, unknown_of(atom, instance), factor, coefficient);
    }
  }
}

std::size_t IntegerModel::unknown_of(const Expr& atom, int instance) {
  const bool is_variable = atom.is(Op::variable);
  if (instance != 0 && is_shared_ &&
      (is_variable ? is_shared_(atom->name) : std::ranges::all_of(free_names(atom), is_shared_))) {
    instance = 0;
  }
  for (std::size_t k = 0; k < atoms_.size(); ++k) {
    const Expr& known = atoms_[k].expr;
    if (atoms_[k].instance == instance &&
        (is_variable ? known.is(Op::variable) && known->name == atom->name : known == atom)) {
      return k + 1;
    }
  }
  atoms_.push_back({atom, instance});
  const std::size_t unknown = atoms_.size();
  if (!is_variable) {
    define(unknown, atom, instance);
  }
  return unknown;
}

void IntegerModel::define(std::size_t unknown, const Expr& atom, int instance) {
  const auto operand = [&](std::size_t k) { return row_of(atom.operand(k), instance); };
  const auto either = [&](const Expr& first, const Expr& second) {
    assume(first || second, instance);
  };
  const auto divisor = atom.is(Op::floor_divide) ? positive_divisor(atom) : std::nullopt;
  if (divisor) {
    const Row dividend = operand(0);
    assume({difference(dividend, unit(unknown, *divisor))});
    assume({difference(unit(unknown, *divisor), dividend, 1 - *divisor)});
  } else if (atom.is(Op::minimum) || atom.is(Op::maximum)) {
    const Op within = atom.is(Op::minimum) ? Op::less_equal : Op::greater_equal;
    assume(binary(within, atom, atom.operand(0)) && binary(within, atom, atom.operand(1)),
           instance);
    either(equal(atom, atom.operand(0)), equal(atom, atom.operand(1)));
  } else if (atom.is(Op::select)) {
    either(atom.operand(0) && equal(atom, atom.operand(1)),
           !atom.operand(0) && equal(atom, atom.operand(2)));
  } else if (atom.is(Op::call) && atom->name == Symbol("abs") && atom->operands.size() == 1) {
    assume(atom >= atom.operand(0) && atom >= -atom.operand(0), instance);
    either(equal(atom, atom.operand(0)), equal(atom, -atom.operand(0)));
  } else {
    is_exact_ = false;
    if (atom.is(Op::modulo)) {
      // Exact within one period of the range, as periodic subscripts such as (i + 1) % n are.
      const Expr& value = atom.operand(0);
      const Expr& period = atom.operand(1);
      either(period <= 0,
             atom >= 0 && atom < period &&
                 (equal(atom, value) || equal(atom, value - period) ||
                  equal(atom, value + period) || value >= 2 * period || value < -period));
    } else if (atom.is(Op::floor_divide)) {
      either(atom.operand(1) <= 0 || atom.operand(0) < 0, atom >= 0 && atom <= atom.operand(0));
    } else if (atom.is(Op::bit_and) && constant_index(atom.operand(1)) >= 0) {
      assume(atom >= 0 && atom <= atom.operand(1), instance);
    }
  }
}

void IntegerModel::add_comparison(Conjunction& into, const Expr& comparison, bool holds,
                                  int instance) {
  const Op op = holds ? comparison->op : negated(comparison->op);
  const bool is_reversed = op == Op::less || op == Op::less_equal;
  Row row(atoms_.size() + 1);
  add_row(row, comparison.operand(0), is_reversed ? -1 : 1, instance);
  add_row(row, comparison.operand(1), is_reversed ? 1 : -1, instance);
  if (op == Op::not_equal) {
    into.choices.push_back(
        {{.constraints = {{difference(row, {}, 1)}}}, {.constraints = {{difference({}, row, 1)}}}});
    return;
  }
  add_entry(row, 0, op == Op::less || op == Op::greater ? 1 : 0, -1);
  into.constraints.push_back({std::move(row), op == Op::equal});
}

void IntegerModel::add(Conjunction& into, const Expr& condition, bool holds, int instance) {
  if (condition.is(Op::logical_not)) {
    add(into, condition.operand(0), !holds, instance);
  } else if (condition.is(holds ? Op::logical_and : Op::logical_or)) {
    add(into, condition.operand(0), holds, instance);
    add(into, condition.operand(1), holds, instance);
  } else if (condition.is(holds ? Op::logical_or : Op::logical_and)) {
    std::vector<Conjunction> alternatives(2);
    add(alternatives[0], condition.operand(0), holds, instance);
    add(alternatives[1], condition.operand(1), holds, instance);
    into.choices.push_back(std::move(alternatives));
  } else if (is_fractional(condition)) {
    is_exact_ = false;
  } else {
    add_comparison(into, is_comparison(condition->op) ? condition : not_equal(condition, 0), holds,
                   instance);
  }
}

void IntegerModel::assume(const Expr& condition, int instance) {
  add(facts_, condition, true, instance);
}

void IntegerModel::assume(const Exprs& conditions, int instance) {
  for (const Expr& condition : conditions) {
    assume(condition, instance);
  }
}

void IntegerModel::assume(poly::Constraint constraint) {
  facts_.constraints.push_back(std::move(constraint));
}

/// The constraints from `first_constraint` on, and those that a chain of unknowns links to them.
poly::System IntegerModel::related_to(std::size_t first_constraint) const {
  const poly::System& all = facts_.constraints;
  std::vector<char> reached(atoms_.size() + 1);
  std::vector<char> taken(all.size());
  poly::System related;
  related.reserve(all.size());
  for (bool grew = true; std::exchange(grew, false);) {
    for (std::size_t c = all.size(); c-- > 0;) {
      const Row& row = all[c].row;
      bool touches = c >= first_constraint;
      for (std::size_t k = 1; k < row.size() && taken[c] == 0 && !touches; ++k) {
        touches = row[k] != 0 && reached[k] != 0;
      }
      if (touches && taken[c] == 0) {
        for (std::size_t k = 1; k < row.size(); ++k) {
          grew = (row[k] != 0 && std::exchange(reached[k], 1) == 0) || grew;
        }
        taken[c] = 1;
        related.push_back(all[c]);
      }
    }
  }
  return related;
}

bool IntegerModel::contradictory() const {
  return Search(facts_.constraints, facts_, {}).run().feasibility == Feasibility::empty;
}

bool IntegerModel::implies(const Expr& claim, int instance) {
  if (claim.is(Op::logical_and)) {
    return implies(claim.operand(0), instance) && implies(claim.operand(1), instance);
  }
  const Scope scope(*this);
  const std::size_t known = facts_.constraints.size();
  add(facts_, claim, false, instance);
  if (facts_.constraints.size() == known + 1 && !facts_.constraints.back().is_equality) {
    const Row claimed = difference({}, facts_.constraints.back().row, 1);
    if (dominates({0}, claimed) ||
        std::any_of(facts_.constraints.begin(), facts_.constraints.end() - 1,
                    [&](const poly::Constraint& fact) { return dominates(fact.row, claimed); })) {
      return true;
    }
  }
  return Search(related_to(facts_.choices.empty() ? known : 0), facts_, {}).run().feasibility ==
         Feasibility::empty;
}

Range IntegerModel::range_of(const Expr& index, int instance) {
  const Scope scope(*this);
  Row row = row_of(index, instance);
  const std::size_t value = add_unknown();
  assume({difference(std::move(row), unit(value)), true});
  std::vector<bool> eliminated(value + 1, true);
  eliminated[value] = false;
  ++calls.fast;
  Range range;
  for (const auto& [bound, is_equality] :
       poly::project(related_to(facts_.constraints.size() - 1), eliminated)) {
    if (bound.size() <= value) {
      return {0, -1};
    }
    const std::int64_t limit = -bound[0] * bound[value];
    if (is_equality || bound[value] > 0) {
      range.lowest = std::max(range.lowest.value_or(limit), limit);
    }
    if (is_equality || bound[value] < 0) {
      range.highest = std::min(range.highest.value_or(limit), limit);
    }
  }
  return range;
}

Expr IntegerModel::simplify(const Expr& index) {
  const auto is_piecewise = [](const Expr& node) {
    return node.is(Op::floor_divide) || node.is(Op::modulo) || node.is(Op::minimum) ||
           node.is(Op::maximum);
  };
  const Linear plain = linear_of(index);
  Linear result{.terms = {}, .constant = plain.constant};
  for (const auto& [atom, coefficient] : plain.terms) {
    Expr term = atom;
    if (is_piecewise(atom)) {
      const Expr a = simplify(atom.operand(0));
      const Expr b = simplify(atom.operand(1));
      term = binary(atom->op, a, b);
      if (atom.is(Op::minimum) || atom.is(Op::maximum)) {
        const bool least = atom.is(Op::minimum);
        term = implies(a <= b) ? (least ? a : b) : implies(b <= a) ? (least ? b : a) : term;
      } else if (const auto divisor = positive_divisor(term)) {
        const auto [lowest, highest] = range_of(a);
        if (lowest && highest && floor_div(*lowest, *divisor) == floor_div(*highest, *divisor)) {
          const std::int64_t quotient = floor_div(*lowest, *divisor);
          term = atom.is(Op::modulo) ? a - quotient * *divisor : Expr(quotient);
        }
      } else if (implies(a >= 0 && a < b)) {
        term = atom.is(Op::modulo) ? a : Expr(0);
      }
    }
    result.add(linear_of(term), coefficient);
  }
  return treadle::to_expr(result);
}

poly::Sample IntegerModel::sample() const {
  return Search(facts_.constraints, facts_, atoms_.size()).run();
}

Expr IntegerModel::to_expr(const Row& row) const {
  Linear linear{.terms = {}, .constant = row[0]};
  for (std::size_t k = 1; k < row.size(); ++k) {
    if (row[k] != 0) {
      linear.terms.push_back({atoms_[k - 1].expr, row[k]});
    }
  }
  return treadle::to_expr(linear);
}

Expr IntegerModel::to_condition(const poly::Constraint& constraint) const {
  Row greater = constraint.row;
  Row lesser(greater.size());
  for (std::size_t k = 0; k < greater.size(); ++k) {
    lesser[k] = greater[k] < 0 ? -std::exchange(greater[k], 0) : 0;
  }
  const bool is_strict =
      !constraint.is_equality && lesser[0] > 0 && !dominates(lesser, {lesser[0]});
  lesser[0] -= is_strict ? 1 : 0;
  const Op op = constraint.is_equality ? Op::equal : is_strict ? Op::less : Op::less_equal;
  return binary(op, to_expr(lesser), to_expr(greater));
}

}  // namespace treadle
