#include <algorithm>

#include "analysis/lattice.hpp"
#include "support/checked.hpp"
#include "support/format.hpp"
#include "treadle/analysis/counts.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/support/error.hpp"

namespace treadle {
namespace {

/// Whether a slack is quasi-affine in `inames` once the sizes are numbers.
bool is_countable(const Expr& slack, const Symbols& inames) {
  const bool reads_data =
      any_node(slack, [](const Expr& e) { return !e->name.empty() && !e.is(Op::variable); });
  Substitution sizes;
  for (const Symbol name : free_names(slack)) {
    if (!contains(inames, name)) {
      sizes.emplace(name, 1 << 10);
    }
  }
  return !reads_data && is_quasi_affine(simplify_index(substitute(slack, sizes)));
}

void add_slacks(const Expr& condition, Exprs& slacks) {
  const Exprs own = slacks_of(condition);
  slacks.insert(slacks.end(), own.begin(), own.end());
  if (condition.is(Op::logical_and)) {
    add_slacks(condition.operand(0), slacks);
    add_slacks(condition.operand(1), slacks);
  } else if (condition.is(Op::logical_not) && slacks_of(condition.operand(0)).size() == 1) {
    slacks.push_back(-1 - slacks_of(condition.operand(0))[0]);
  } else if (condition.is(Op::less) || condition.is(Op::less_equal)) {
    // `max(a, b) <= min(c, d)`, as the bounds of a lowered loop have it.
    for (std::size_t side = 0; side < 2; ++side) {
      if (condition.operand(side).is(side == 0 ? Op::maximum : Op::minimum)) {
        for (const Expr& part : condition.operand(side)->operands) {
          Exprs sides = condition->operands;
          sides[side] = part;
          add_slacks(with_operands(condition, sides), slacks);
        }
        break;
      }
    }
  }
}

/// Undoes a split: `outer` comes to stand for `length*outer + inner`, if the slacks allow.
bool join_parts(Symbol outer, Symbol inner, Exprs& slacks) {
  Exprs rest = slacks;
  std::int64_t length = 0;
  std::erase_if(rest, [&](const Expr& slack) {
    const auto top = constant_index(slack + variable(inner));
    length = top && length == 0 ? *top + 1 : length;
    return top == length - 1;
  });
  if (length < 1 || std::erase(rest, variable(inner)) == 0) {
    return false;
  }
  for (Expr& slack : rest) {
    const Expr joined = simplify_index(substitute(slack, {{outer, 0}, {inner, variable(outer)}}));
    if (constant_index(substitute(joined, outer, length * variable(outer) + variable(inner)) -
                       slack) != 0) {
      return false;
    }
    slack = joined;
  }
  slacks = std::move(rest);
  return true;
}

/// The length of a loop that has one bound on each side and no tie to another; null otherwise.
Expr length_of(Symbol iname, const Symbols& inames, const Exprs& slacks) {
  Exprs own = slacks;
  std::erase_if(own, [&](const Expr& slack) { return !mentions(slack, iname); });
  if (own.size() != 2 || std::abs(linear_of(own[0]).coefficient(iname)) != 1) {
    return {};
  }
  const Expr length = simplify_index(own[0] + own[1] + 1);
  const auto is_tied = [&](Symbol other) { return other != iname && mentions(own[0], other); };
  return mentions_any(length, inames) || std::ranges::any_of(inames, is_tied) ? Expr() : length;
}

}  // namespace

Count::Count(Symbols inames, const Exprs& constraints) {
  Exprs slacks;
  for (const Expr& constraint : constraints) {
    add_slacks(constraint, slacks);
  }
  std::erase_if(slacks, [&](const Expr& slack) { return !is_countable(slack, inames); });
  std::ranges::transform(slacks, slacks.begin(), simplify_index);
  for (std::size_t k = inames.size(); k-- > 0;) {
    const auto joins = [&](Symbol outer) {
      return outer != inames[k] && join_parts(outer, inames[k], slacks);
    };
    if (std::ranges::any_of(inames, joins)) {
      inames.erase(inames.begin() + static_cast<std::ptrdiff_t>(k));
      k = inames.size();
    }
  }
  terms_.push_back({1, std::move(inames), std::move(slacks)});
}

Count& Count::operator+=(const Count& other) {
  for (const Term& term : std::vector(other.terms_)) {
    const auto like = std::ranges::find_if(terms_, [&](const Term& each) {
      return each.inames == term.inames && each.slacks == term.slacks;
    });
    if (like == terms_.end()) {
      terms_.push_back(term);
    } else {
      like->factor = checked_sum(like->factor, term.factor);
    }
  }
  return *this;
}

Count Count::operator*(std::int64_t factor) const {
  Count product = *this;
  for (Term& term : product.terms_) {
    term.factor = checked_product(term.factor, factor);
  }
  return product;
}

Symbols Count::parameters() const {
  Symbols names;
  for (const Term& term : terms_) {
    for (const Symbol name : free_names(all_of(term.slacks))) {
      if (!contains(term.inames, name)) {
        add_unique(names, name);
      }
    }
  }
  return names;
}

std::int64_t Count::evaluate(const Sizes& sizes) const {
  Substitution values;
  for (const Symbol name : parameters()) {
    if (!sizes.contains(name)) {
      throw Error(ErrorCode::missing_argument, fmt::format("the count depends on '{}'", name),
                  fmt::format("give values for {}", join(parameters())));
    }
    values.emplace(name, sizes.at(name));
  }
  std::int64_t total = 0;
  for (const Term& term : terms_) {
    Exprs slacks = term.slacks;
    for (Expr& slack : slacks) {
      slack = substitute(slack, values);
    }
    total = checked_sum(total, checked_product(term.factor, count_points(term.inames, slacks)));
  }
  return total;
}

std::string to_string(const Count& count) {
  std::vector<std::string> terms;
  for (const Count::Term& term : count.terms_) {
    std::int64_t constant = term.factor;
    std::vector<std::string> factors;
    Symbols tied;
    for (const Symbol iname : term.inames) {
      const Expr length = length_of(iname, term.inames, term.slacks);
      if (length.null()) {
        tied.push_back(iname);
      } else if (const auto number = as_integer(length)) {
        constant = checked_product(constant, std::max<std::int64_t>(*number, 0));
      } else {
        factors.push_back(length.is(Op::variable) ? to_string(length)
                                                  : fmt::format("({})", length));
      }
    }
    Exprs conditions;
    for (const Expr& slack : term.slacks) {
      if (mentions_any(slack, tied)) {
        conditions.push_back(slack >= 0);
      }
    }
    if (!tied.empty()) {
      factors.push_back(fmt::format("count({{[{}]: {}}})", join(tied), all_of(conditions)));
    }
    if (constant != 1 || factors.empty()) {
      factors.insert(factors.begin(), std::to_string(constant));
    }
    terms.push_back(fmt::to_string(fmt::join(factors, "*")));
  }
  return terms.empty() ? "0" : fmt::to_string(fmt::join(terms, " + "));
}

}  // namespace treadle
