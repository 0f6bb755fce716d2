#include "lower/cpu/indices.hpp"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <utility>

namespace treadle::cpu {
namespace {

constexpr std::size_t most_product_terms = 64;
/// A dividend with larger coefficients may be a hash that is meant to wrap around.
constexpr std::int64_t largest_plain_coefficient = 1 << 16;

Symbol narrowed_tag() {
  static const Symbol tag = "narrowed";
  return tag;
}

Linear constant(std::int64_t value) { return {.constant = value}; }
Linear single(Expr atom) { return {.terms = {{std::move(atom), 1}}}; }

Expr widened(const Expr& factor) { return factor->type == int64 ? factor : cast(int64, factor); }

std::int64_t bounded(long double value) {
  return static_cast<std::int64_t>(
      std::clamp<long double>(value, -Interval::infinity, Interval::infinity));
}

Interval operator*(Interval a, Interval b) {
  const auto times = [](std::int64_t x, std::int64_t y) {
    return bounded(static_cast<long double>(x) * static_cast<long double>(y));
  };
  const auto [lowest, highest] =
      std::minmax({times(a.lowest, b.lowest), times(a.lowest, b.highest),
                   times(a.highest, b.lowest), times(a.highest, b.highest)});
  return {lowest, highest};
}

Interval operator+(Interval a, Interval b) {
  constexpr std::int64_t far = Interval::infinity / 2;
  return {std::min(a.lowest, b.lowest) <= -far ? -Interval::infinity
                                               : std::min(far, a.lowest + b.lowest),
          std::max(a.highest, b.highest) >= far ? Interval::infinity
                                                : std::max(-far, a.highest + b.highest)};
}

/// Factors are kept in the order of their text, so that equal products are equal expressions.
Expr product_of(Exprs factors) {
  std::ranges::sort(factors, {}, [](const Expr& factor) { return to_string(factor); });
  Expr product = factors[0];
  for (std::size_t k = 1; k < factors.size(); ++k) {
    product = widened(product) * widened(factors[k]);
  }
  return product;
}

Linear multiply(const Linear& a, const Linear& b) {
  Linear result;
  result.add(b, a.constant).add({.terms = a.terms}, b.constant);
  for (const Linear::Term& left : a.terms) {
    for (const Linear::Term& right : b.terms) {
      Exprs factors = factors_of(left.atom);
      std::ranges::copy(factors_of(right.atom), std::back_inserter(factors));
      result.add({.terms = {{product_of(std::move(factors)), left.coefficient}}},
                 right.coefficient);
    }
  }
  return result;
}

/// `index` as `divisor * first + second`, with as much as possible in the first.
std::pair<Linear, Linear> separate(const Linear& index, std::int64_t divisor) {
  Linear high = constant(floor_div(index.constant, divisor));
  Linear low = constant(index.constant - high.constant * divisor);
  for (const Linear::Term& term : index.terms) {
    if (term.coefficient % divisor == 0) {
      high.terms.push_back({term.atom, term.coefficient / divisor});
    } else {
      low.terms.push_back(term);
    }
  }
  return {high, low};
}

bool is_quotient(Op op) { return op == Op::quotient || op == Op::floor_divide; }

bool is_arithmetic(const Expr& expr) {
  return !any_node(expr, [](const Expr& part) {
    return !is_index_type(part->type) || is_access(part) != part.is(Op::variable) ||
           (part.is(Op::integer) && part->type == int32 && part->integer > 1 << 30);
  });
}

Expr fold_logic(const Expr& expr) {
  const auto first = as_integer(expr.operand(0));
  if (expr.is(Op::logical_not)) {
    return first ? truth(*first == 0) : expr;
  }
  if (expr.is(Op::select)) {
    return first ? expr.operand(*first != 0 ? 1 : 2) : expr;
  }
  const bool decisive = expr.is(Op::logical_or);
  if (first) {
    return expr.operand((*first != 0) == decisive ? 0 : 1);
  }
  const auto second = as_integer(expr.operand(1));
  return second ? expr.operand((*second != 0) == decisive ? 1 : 0) : expr;
}

/// `left op right` with `left - right` equal to `index` and no negative coefficient.
Expr compare_with_zero(Op op, const Linear& index) {
  Linear left = constant(std::max<std::int64_t>(index.constant, 0));
  Linear right = constant(left.constant - index.constant);
  for (const Linear::Term& term : index.terms) {
    (term.coefficient > 0 ? left : right).terms.push_back({term.atom, std::abs(term.coefficient)});
  }
  return binary(op, index_of(left), index_of(right));
}

}  // namespace

void Indices::add_loop(Symbol name, const Expr& begin, const Expr& end) {
  const Interval values{range(expand(begin)).lowest,
                        (range(expand(end)) + Interval{-1, -1}).highest};
  Interval& known = ranges_.try_emplace(name, values).first->second;
  known.lowest = std::min(known.lowest, values.lowest);
  known.highest = std::max({known.highest, values.highest, known.lowest});
}

Linear Indices::expand(const Expr& index) const {
  if (index.is(Op::integer) && index->type != uint64) {
    return constant(index->integer);
  }
  if (!is_index_type(index->type)) {
    return single(fold(index));
  }
  switch (index->op) {
    case Op::variable:
      if (const Interval values = range(index); values.lowest == values.highest) {
        return constant(values.lowest);
      }
      return single(index);
    case Op::add:
      return rejoined(std::move(expand(index.operand(0)).add(expand(index.operand(1)))));
    case Op::subtract:
      return difference(expand(index.operand(0)), expand(index.operand(1)));
    case Op::negate:
      return difference({}, expand(index.operand(0)));
    case Op::multiply: {
      const Linear a = expand(index.operand(0));
      const Linear b = expand(index.operand(1));
      if (a.terms.size() * b.terms.size() > most_product_terms) {
        return single(index);
      }
      return multiply(a, b);
    }
    case Op::cast: {
      const DType from = index.operand(0)->type;
      if (is_narrowed(index) || from == index->type || (from == int32 && index->type == int64)) {
        return expand(index.operand(0));
      }
      break;
    }
    case Op::quotient:
    case Op::remainder:
    case Op::floor_divide:
    case Op::modulo:
      return divide(index);
    case Op::minimum:
    case Op::maximum:
      return extreme(index);
    default:
      break;
  }
  const Expr folded = fold(index);
  return index.is(Op::select) && !folded.is(Op::select) ? expand(folded) : single(folded);
}

/// `c*(x // c) + x % c` is `x`.
Linear Indices::rejoined(Linear sum) const {
  for (const auto& [rest, weight] : sum.terms) {
    if (!rest.is(Op::remainder) || !rest.operand(1).is(Op::integer)) {
      continue;
    }
    const Expr whole = binary(Op::quotient, rest.operand(0), rest.operand(1));
    const Linear pair{.terms = {{rest, 1}, {whole, rest.operand(1)->integer}}};
    const auto other = std::ranges::find(sum.terms, whole, &Linear::Term::atom);
    if (other != sum.terms.end() && other->coefficient == weight * rest.operand(1)->integer) {
      return rejoined(Linear(sum).add(pair, -weight).add(expand(rest.operand(0)), weight));
    }
  }
  return sum;
}

/// `x // c <= y` is `x <= c*y + c - 1`, which is linear in the loops of `x`.
Linear Indices::without_quotient(Linear slack) const {
  const auto is_of_loops = [this](const Linear::Term& term) {
    return is_quotient(term.atom->op) && term.atom->type == int64 &&
           as_integer(term.atom.operand(1)) > 0 && names_loop(term.atom);
  };
  const auto found = std::ranges::find_if(slack.terms, is_of_loops);
  if (found == slack.terms.end() || std::abs(found->coefficient) != 1 ||
      std::ranges::count_if(slack.terms, is_of_loops) > 1) {
    return slack;
  }
  const auto [quotient, sign] = *found;
  slack.terms.erase(found);
  const std::int64_t divisor = quotient.operand(1)->integer;
  return constant(sign < 0 ? divisor - 1 : 0)
      .add(slack, divisor)
      .add(expand(quotient.operand(0)), sign);
}

/// Such arithmetic may run in lanes, where 64 bits would take twice the registers.
bool Indices::names_narrow_data(const Expr& expr) const {
  return any_node(expr, [this](const Expr& part) {
    return part.is(Op::variable) && part->type == int32 && !sizes_.contains(part->name);
  });
}

bool Indices::names_loop(const Expr& expr) const {
  return any_node(
      expr, [this](const Expr& part) { return part.is(Op::variable) && is_loop(part->name); });
}

Linear Indices::divide(const Expr& division) const {
  const Linear dividend = expand(division.operand(0));
  const Linear divisor = expand(division.operand(1));
  const bool may_wrap =
      division->type == int32 && std::ranges::any_of(dividend.terms, [](const Linear::Term& term) {
        return std::abs(term.coefficient) > largest_plain_coefficient || reads_memory(term.atom) ||
               term.atom.is(Op::multiply);
      });
  if (may_wrap) {
    return single(fold(division));
  }
  if (divisor.terms.empty() && divisor.constant > 0) {
    return divide(dividend, divisor.constant, division->op);
  }
  return single(binary(division->op, index_of(dividend), index_of(divisor)));
}

Linear Indices::divide(const Linear& dividend, std::int64_t divisor, Op op) const {
  auto [high, low] = separate(dividend, divisor);
  const Interval rest = range(low);
  const std::int64_t whole = floor_div(rest.lowest, divisor);
  if (whole == floor_div(rest.highest, divisor)) {
    return is_quotient(op) ? high.add(constant(whole)) : low.add(constant(whole), -divisor);
  }
  // (8*a + b) // 16 is a // 2 where b < 8.
  for (const Linear::Term& term : low.terms) {
    const std::int64_t common = std::gcd(term.coefficient, divisor);
    const auto [coarse, fine] = separate(dividend, common);
    if (const Interval small = range(fine);
        common > 1 && small.lowest >= 0 && small.highest < common) {
      const Linear result = divide(coarse, divisor / common, op);
      return is_quotient(op) ? result : Linear(fine).add(result, common);
    }
  }
  const Op unsigned_op = is_quotient(op) ? Op::quotient : Op::remainder;
  if (rest.lowest >= 0) {
    const Linear result = single(binary(unsigned_op, index_of(low), index_literal(divisor)));
    return is_quotient(op) ? high.add(result) : result;
  }
  return single(binary(range(dividend).lowest >= 0 ? unsigned_op : op, index_of(dividend),
                       index_literal(divisor)));
}

Linear Indices::extreme(const Expr& choice) const {
  if (reads_memory(choice)) {
    return single(fold(choice));
  }
  Linear a = expand(choice.operand(0));
  Linear b = expand(choice.operand(1));
  const Interval gap = range(difference(a, b));
  if (gap.lowest >= 0 || gap.highest <= 0) {
    return (gap.lowest >= 0) == choice.is(Op::maximum) ? a : b;
  }
  return single(binary(choice->op, index_of(a), index_of(b)));
}

Expr Indices::simplify(const Expr& index) const { return index_of(expand(index)); }

Interval Indices::range(const Linear& index) const {
  Interval total{index.constant, index.constant};
  for (const Linear::Term& term : index.terms) {
    total = total + range(term.atom) * Interval{term.coefficient, term.coefficient};
  }
  return total;
}

Interval Indices::range(const Expr& atom) const {
  if (atom.is(Op::variable)) {
    const auto found = ranges_.find(atom->name);
    return found != ranges_.end() ? found->second : Interval{};
  }
  // Narrower atoms were left as they are because they may wrap around.
  if (atom->type != int64 || atom->operands.size() != 2 || atom.is(Op::intrinsic)) {
    return {};
  }
  const Interval a = range(expand(atom.operand(0)));
  const Interval b = range(expand(atom.operand(1)));
  const bool by_constant = b.lowest > 0 && b.lowest == b.highest;
  const auto divided = [&](std::int64_t value) {
    return std::abs(value) >= Interval::infinity ? value : floor_div(value, b.lowest);
  };
  switch (atom->op) {
    case Op::multiply:
      return a * b;
    case Op::minimum:
      return {std::min(a.lowest, b.lowest), std::min(a.highest, b.highest)};
    case Op::maximum:
      return {std::max(a.lowest, b.lowest), std::max(a.highest, b.highest)};
    case Op::quotient:
    case Op::floor_divide:
      return by_constant ? Interval{divided(a.lowest), divided(a.highest)} : Interval{};
    case Op::remainder:
    case Op::modulo:
      return by_constant ? Interval{0, b.lowest - 1} : Interval{};
    default:
      return {};
  }
}

std::optional<Linear> Indices::bound(const Linear& index, const NameSet& loops, Side side) const {
  Linear result = constant(index.constant);
  for (const auto& [atom, coefficient] : index.terms) {
    if (!mentions_any(atom, loops)) {
      result.add(single(atom), coefficient);
      continue;
    }
    const Side own = (coefficient > 0) == (side == Side::upper) ? Side::upper : Side::lower;
    const bool by_constant = atom->operands.size() == 2 && as_integer(atom.operand(1)) > 0;
    if (atom.is(Op::variable) || (by_constant && (atom.is(Op::remainder) || atom.is(Op::modulo)))) {
      const Interval values = range(atom);
      if (values.highest == Interval::infinity) {
        return std::nullopt;
      }
      result.add(constant(own == Side::upper ? values.highest : values.lowest), coefficient);
      continue;
    }
    const bool is_monotone =
        atom.is(Op::minimum) || atom.is(Op::maximum) || (is_quotient(atom->op) && by_constant);
    if (!is_monotone || atom->type != int64 || reads_memory(atom)) {
      return std::nullopt;
    }
    const auto a = bound(expand(atom.operand(0)), loops, own);
    const auto b = bound(expand(atom.operand(1)), loops, own);
    if (!a || !b) {
      return std::nullopt;
    }
    const Op op = is_quotient(atom->op) ? Op::floor_divide : atom->op;
    result.add(expand(binary(op, index_of(*a), index_of(*b))), coefficient);
  }
  return result;
}

bool Indices::compares_indices(const Expr& condition) const {
  if (!is_comparison(condition->op) || !is_arithmetic(condition.operand(0)) ||
      !is_arithmetic(condition.operand(1))) {
    return false;
  }
  return names_loop(condition) || !any_node(condition, is_access);
}

std::optional<Linear> Indices::slack(const Expr& condition) const {
  if (!compares_indices(condition) || condition.is(Op::equal) || condition.is(Op::not_equal)) {
    return std::nullopt;
  }
  const bool ascends = condition.is(Op::less) || condition.is(Op::less_equal);
  Linear gap = difference(expand(condition.operand(ascends ? 1 : 0)),
                          expand(condition.operand(ascends ? 0 : 1)));
  return without_quotient(
      gap.add(constant(condition.is(Op::less) || condition.is(Op::greater) ? -1 : 0)));
}

Expr Indices::not_negative(const Linear& slack) const {
  const Interval values = range(slack);
  if (values.lowest >= 0 || values.highest < 0) {
    return truth(values.lowest >= 0);
  }
  return compare_with_zero(Op::less, difference(constant(-1), slack));
}

Expr Indices::fold_comparison(const Expr& condition) const {
  if (const auto gap = slack(condition)) {
    return not_negative(*gap);
  }
  const Linear gap = difference(expand(condition.operand(0)), expand(condition.operand(1)));
  const Interval values = range(gap);
  if (values.lowest > 0 || values.highest < 0 || values.lowest == values.highest) {
    return truth((values.lowest == 0) == condition.is(Op::equal));
  }
  return compare_with_zero(condition->op, gap);
}

Expr Indices::fold(const Expr& expr) const {
  if (expr.is(Op::variable) && expr->type == int64) {
    return simplify(expr);
  }
  if (expr->operands.empty()) {
    return expr;
  }
  if (expr.is(Op::flat)) {
    return with_operands(expr, {simplify(expr.operand(0))});
  }
  if (is_narrowed(expr)) {
    return narrowed(expr->type, simplify(expr.operand(0)));
  }
  if (compares_indices(expr) && !names_narrow_data(expr)) {
    return fold_comparison(expr);
  }
  if (expr.is(Op::checked) && is_arithmetic(expr.operand(0)) &&
      !names_narrow_data(expr.operand(0))) {
    const Linear index = expand(expr.operand(0));
    if (std::ranges::none_of(index.terms, [](const Linear::Term& term) {
          return term.atom->type == int32 && !term.atom.is(Op::variable);
        })) {
      return with_operands(
          expr, {narrowed(expr.operand(0)->type, index_of(index)), fold(expr.operand(1))});
    }
  }
  Expr folded = map_operands(expr, [this](const Expr& operand) { return fold(operand); });
  const bool is_logic = expr.is(Op::logical_and) || expr.is(Op::logical_or) ||
                        expr.is(Op::logical_not) || expr.is(Op::select);
  return is_logic ? fold_logic(folded) : folded;
}

void Indices::fold(Block& block, const Substitution& values) const {
  map_nodes(block, [&](Node&& node, Block& result) {
    For* loop = as<For>(node);
    map_own_expressions(node, [&](const Expr& expr) {
      const Expr substituted = values.empty() ? expr : substitute(expr, values);
      return loop != nullptr ? simplify(substituted) : fold(substituted);
    });
    If* branch = as<If>(node);
    if (const auto known = branch != nullptr ? as_integer(branch->condition) : std::nullopt) {
      append(result, std::move(*known != 0 ? branch->then_body : branch->else_body));
      return;
    }
    const bool is_idle =
        (loop != nullptr && (loop->body.empty() || trip_count(*loop) == 0)) ||
        (branch != nullptr && branch->then_body.empty() && branch->else_body.empty());
    if (!is_idle) {
      result.push_back(std::move(node));
    }
  });
}

Expr index_of(const Linear& index) {
  Expr total;
  for (const auto& [atom, coefficient] : index.terms) {
    const std::int64_t factor = total.null() ? coefficient : std::abs(coefficient);
    const Expr term = factor == 1 ? widened(atom) : index_literal(factor) * widened(atom);
    total = total.null() ? term : binary(coefficient < 0 ? Op::subtract : Op::add, total, term);
  }
  if (total.null()) {
    return index_literal(index.constant);
  }
  if (index.constant == 0) {
    return total;
  }
  return binary(index.constant < 0 ? Op::subtract : Op::add, total,
                index_literal(std::abs(index.constant)));
}

Expr narrowed(DType type, const Expr& index) {
  if (const auto value = as_integer(index)) {
    return integer(*value, type);
  }
  if (index->type == type) {
    return index;
  }
  return Expr(ExprNode{.op = Op::cast, .type = type, .operands = {index}, .tag = narrowed_tag()});
}

bool is_narrowed(const Expr& expr) { return expr.is(Op::cast) && expr->tag == narrowed_tag(); }

bool is_index_type(DType type) { return type == int32 || type == int64; }

Linear difference(Linear a, const Linear& b) {
  a.add(b, -1);
  return a;
}

Exprs factors_of(const Expr& atom) {
  if (atom.is(Op::cast) && atom->type == int64 && atom.operand(0)->type == int32) {
    return {atom.operand(0)};
  }
  if (!atom.is(Op::multiply) || atom->type != int64) {
    return {atom};
  }
  Exprs factors = factors_of(atom.operand(0));
  std::ranges::copy(factors_of(atom.operand(1)), std::back_inserter(factors));
  return factors;
}

std::optional<Linear> stride_along(const Linear& index, Symbol loop) {
  Linear stride;
  for (const auto& [atom, coefficient] : index.terms) {
    if (!mentions(atom, loop)) {
      continue;
    }
    Exprs factors = factors_of(atom);
    const auto own = std::ranges::find(factors, index_variable(loop));
    if (own == factors.end()) {
      return std::nullopt;
    }
    factors.erase(own);
    if (std::ranges::any_of(factors, [&](const Expr& factor) { return mentions(factor, loop); })) {
      return std::nullopt;
    }
    stride.add(factors.empty() ? constant(1) : single(product_of(factors)), coefficient);
  }
  return stride;
}

std::optional<std::int64_t> constant_stride(const Linear& index, Symbol loop) {
  const auto stride = stride_along(index, loop);
  return stride && stride->terms.empty() ? std::optional(stride->constant) : std::nullopt;
}

}  // namespace treadle::cpu
