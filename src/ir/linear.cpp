#include "treadle/ir/linear.hpp"

#include <algorithm>
#include <utility>

#include "support/checked.hpp"
#include "support/format.hpp"
#include "treadle/support/error.hpp"

namespace treadle {
namespace {

std::int64_t power(std::int64_t base, std::int64_t exponent) {
  std::int64_t result = 1;
  for (; exponent > 0; exponent /= 2) {
    result = exponent % 2 == 1 ? checked_product(result, base) : result;
    base = exponent > 1 ? checked_product(base, base) : base;
  }
  return result;
}

/// Nothing where the operator has no integer result.
std::optional<std::int64_t> apply(Op op, std::int64_t a, std::int64_t b) {
  const auto unless = [](bool undefined, auto compute) {
    return undefined ? std::nullopt : std::optional<std::int64_t>(compute());
  };
  const auto quotient = [&] { return b == -1 ? checked_product(a, -1) : floor_div(a, b); };
  switch (op) {
      // clang-format off
    case Op::add: return checked_sum(a, b);
    case Op::subtract: return checked_sum(a, checked_product(b, -1));
    case Op::multiply: return checked_product(a, b);
    case Op::floor_divide: case Op::quotient: return unless(b == 0, quotient);
    case Op::modulo: case Op::remainder:
      return unless(b == 0, [&] { return a - checked_product(b, quotient()); });
    case Op::power: return unless(b < 0, [&] { return power(a, b); });
    case Op::minimum: return std::min(a, b);
    case Op::maximum: return std::max(a, b);
    case Op::shift_left: return unless(b < 0, [&] { return checked_product(a, power(2, b)); });
    case Op::shift_right: return unless(b < 0, [&] { return a >> std::min<std::int64_t>(b, 63); });
    case Op::bit_and: return a & b;
    case Op::bit_or: return a | b;
    case Op::bit_xor: return a ^ b;
    case Op::less: return a < b;
    case Op::less_equal: return a <= b;
    case Op::greater: return a > b;
    case Op::greater_equal: return a >= b;
    case Op::equal: return a == b;
    case Op::not_equal: return a != b;
    default: return std::nullopt;
      // clang-format on
  }
}

void add_term(Linear& linear, const Expr& atom, std::int64_t coefficient) {
  const auto found = std::ranges::find_if(linear.terms, [&](const Linear::Term& term) {
    return atom.is(Op::variable) ? term.atom.is(Op::variable) && term.atom->name == atom->name
                                 : term.atom == atom;
  });
  if (found == linear.terms.end()) {
    if (coefficient != 0) {
      linear.terms.reserve(4);
      linear.terms.push_back({atom, coefficient});
    }
    return;
  }
  found->coefficient = checked_sum(found->coefficient, coefficient);
  if (found->coefficient == 0) {
    linear.terms.erase(found);
  }
}

/// `dividend // divisor` or `dividend % divisor`, with the multiples of `divisor` taken out.
Linear divided(Op op, const Linear& dividend, std::int64_t divisor) {
  Linear whole;
  Linear rest;
  for (const auto& [atom, coefficient] : dividend.terms) {
    if (coefficient % divisor == 0) {
      whole.terms.push_back({atom, coefficient / divisor});
    } else {
      rest.terms.push_back({atom, coefficient});
    }
  }
  // Constants stay inside, as in (n + 3) // 4, unless nothing else does.
  if (rest.terms.empty() || dividend.constant % divisor == 0) {
    whole.constant = floor_div(dividend.constant, divisor);
  }
  rest.constant = dividend.constant - whole.constant * divisor;
  if (rest.terms.empty()) {
    return op == Op::modulo ? rest : whole;
  }
  Linear result = op == Op::modulo ? Linear{} : whole;
  add_term(result, binary(op, to_expr(rest), divisor), 1);
  return result;
}

void accumulate_binary(Linear& total, const Expr& index, std::int64_t factor) {
  const Op op = index->op;
  const Linear left = linear_of(index.operand(0));
  const Linear right = linear_of(index.operand(1));
  if (left.terms.empty() && right.terms.empty()) {
    if (const auto value = apply(op, left.constant, right.constant)) {
      total.constant = checked_sum(total.constant, checked_product(*value, factor));
      return;
    }
  }
  if (op == Op::minimum || op == Op::maximum) {
    if (const Linear gap = Linear(left).add(right, -1); gap.terms.empty()) {
      total.add((gap.constant < 0) == (op == Op::minimum) ? left : right, factor);
      return;
    }
  }
  if (op == Op::multiply && left.terms.empty()) {
    total.add(right, checked_product(factor, left.constant));
  } else if (op == Op::multiply && right.terms.empty()) {
    total.add(left, checked_product(factor, right.constant));
  } else if ((op == Op::floor_divide || op == Op::modulo) && right.terms.empty() &&
             right.constant > 0) {
    total.add(divided(op, left, right.constant), factor);
  } else {
    add_term(total, binary(op, to_expr(left), to_expr(right)), factor);
  }
}

void accumulate(Linear& total, const Expr& index, std::int64_t factor) {
  switch (index->op) {
    case Op::integer:
      total.constant = checked_sum(total.constant, checked_product(index->integer, factor));
      return;
    case Op::negate:
      accumulate(total, index.operand(0), checked_product(factor, -1));
      return;
    case Op::add:
    case Op::subtract:
      accumulate(total, index.operand(0), factor);
      accumulate(total, index.operand(1), index.is(Op::add) ? factor : checked_product(factor, -1));
      return;
    case Op::multiply:
      if (const auto constant = as_integer(index.operand(0))) {
        accumulate(total, index.operand(1), checked_product(factor, *constant));
        return;
      }
      [[fallthrough]];
    case Op::floor_divide:
    case Op::modulo:
    case Op::power:
    case Op::minimum:
    case Op::maximum:
    case Op::shift_left:
    case Op::shift_right:
      accumulate_binary(total, index, factor);
      return;
    default:
      add_term(total, index.is(Op::variable) ? index : simplify_subscripts(index), factor);
  }
}

}  // namespace

std::int64_t Linear::coefficient(Symbol name) const {
  for (const Term& term : terms) {
    if (term.atom.is(Op::variable) && term.atom->name == name) {
      return term.coefficient;
    }
  }
  return 0;
}

Linear& Linear::add(const Linear& other, std::int64_t factor) {
  for (const Term& term : other.terms) {
    add_term(*this, term.atom, checked_product(term.coefficient, factor));
  }
  constant = checked_sum(constant, checked_product(other.constant, factor));
  return *this;
}

Linear linear_of(const Expr& index) {
  Linear linear;
  accumulate(linear, index, 1);
  return linear;
}

Expr to_expr(const Linear& linear) {
  const auto scaled = [](const Expr& atom, std::int64_t factor) {
    return factor == 1 ? atom : factor * atom;
  };
  Expr total;
  for (const auto& [atom, coefficient] : linear.terms) {
    if (coefficient > 0) {
      total = total.null() ? scaled(atom, coefficient) : total + scaled(atom, coefficient);
    }
  }
  std::int64_t constant = linear.constant;
  if (total.null() && (constant != 0 || linear.terms.empty())) {
    total = std::exchange(constant, 0);
  }
  for (const auto& [atom, coefficient] : linear.terms) {
    if (coefficient < 0) {
      const Expr term = scaled(atom, checked_product(coefficient, -1));
      total = total.null() ? -term : total - term;
    }
  }
  return constant == 0  ? total
         : constant > 0 ? total + constant
                        : total - checked_product(constant, -1);
}

Expr simplify_index(const Expr& index) {
  if (index.null() || index.is(Op::variable) || index.is(Op::integer)) {
    return index;
  }
  return to_expr(linear_of(index));
}

std::optional<std::int64_t> constant_index(const Expr& index) {
  if (index.null()) {
    return std::nullopt;
  }
  const Linear linear = linear_of(index);
  return linear.terms.empty() ? std::optional(linear.constant) : std::nullopt;
}

Expr simplify_subscripts(const Expr& expr) {
  if (expr.null()) {
    return expr;
  }
  return map_operands(expr, is_access(expr) ? simplify_index : simplify_subscripts);
}

bool is_quasi_affine(const Expr& index) {
  return std::ranges::all_of(linear_of(index).terms, [](const Linear::Term& term) {
    const Expr& atom = term.atom;
    return atom.is(Op::variable) ||
           ((atom.is(Op::floor_divide) || atom.is(Op::modulo)) &&
            as_integer(atom.operand(1)).value_or(0) > 0 && is_quasi_affine(atom.operand(0)));
  });
}

std::int64_t evaluate(const Expr& index, const std::function<std::int64_t(Symbol)>& value_of) {
  const auto operand = [&](std::size_t k) { return evaluate(index.operand(k), value_of); };
  switch (index->op) {
      // clang-format off
    case Op::integer: return index->integer;
    case Op::variable: return value_of(index->name);
    case Op::negate: return checked_product(operand(0), -1);
    case Op::bit_not: return -1 - operand(0);
    case Op::logical_not: return static_cast<std::int64_t>(operand(0) == 0);
    case Op::logical_and: return static_cast<std::int64_t>(operand(0) != 0 && operand(1) != 0);
    case Op::logical_or: return static_cast<std::int64_t>(operand(0) != 0 || operand(1) != 0);
    case Op::select: return operand(operand(0) != 0 ? 1 : 2);
    default: break;
      // clang-format on
  }
  if (index.is(Op::cast) && (index->type.is_integer() || index->type.is_bool())) {
    return operand(0);
  }
  if (index->operands.size() == 2 && index->op >= Op::add) {
    if (const auto value = apply(index->op, operand(0), operand(1))) {
      return *value;
    }
  }
  throw Error(ErrorCode::argument_value,
              fmt::format("'{}' has no integer value for these sizes", index));
}

}  // namespace treadle
