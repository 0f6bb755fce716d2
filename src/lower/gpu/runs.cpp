#include "lower/gpu/runs.hpp"

#include <algorithm>
#include <numeric>

#include "treadle/ir/linear.hpp"

namespace treadle::gpu {
namespace {

std::optional<Exprs> is_multiple(const Work& work, const Linear& index, std::int64_t divisor);

std::optional<Exprs> is_multiple(const Work& work, const Expr& atom, std::int64_t divisor) {
  if (divisor == 1) {
    return Exprs{};
  }
  if (!atom.is(Op::multiply)) {
    return {};
  }
  auto left = is_multiple(work, linear_of(atom.operand(0)), divisor);
  auto right = is_multiple(work, linear_of(atom.operand(1)), divisor);
  return !right || (left && left->size() <= right->size()) ? left : right;
}

std::optional<Exprs> is_multiple(const Work& work, const Linear& index, std::int64_t divisor) {
  Exprs conditions;
  Linear fixed{.constant = index.constant % divisor};
  for (const auto& [atom, coefficient] : index.terms) {
    const std::int64_t lacking = divisor / std::gcd(coefficient, divisor);
    if (const auto more = is_multiple(work, atom, lacking)) {
      add_conditions(conditions, *more);
    } else if (work.is_invariant(atom)) {
      fixed.terms.push_back({atom, coefficient});
    } else {
      return {};
    }
  }
  if (!fixed.terms.empty()) {
    fixed = Linear{}.add(fixed, fixed.terms[0].coefficient < 0 ? -1 : 1);
    add_conditions(conditions, {equal(to_expr(fixed) % work.index(divisor), work.index(0))});
  } else if (fixed.constant != 0) {
    return {};
  }
  return conditions;
}

}  // namespace

std::optional<std::int64_t> stride_along(const Expr& index, Symbol loop) {
  const Linear linear = linear_of(index);
  const bool is_even = std::ranges::all_of(linear.terms, [&](const Linear::Term& term) {
    return term.atom.is(Op::variable) || !mentions(term.atom, loop);
  });
  return is_even ? std::optional(linear.coefficient(loop)) : std::nullopt;
}

std::int64_t known_factor(const Linear::Term& term) {
  std::int64_t factor = term.coefficient;
  for (const Expr& side : term.atom.is(Op::multiply) ? term.atom->operands : Exprs{}) {
    const Linear linear = linear_of(side);
    std::int64_t common = linear.constant;
    for (const Linear::Term& inner : linear.terms) {
      common = std::gcd(common, known_factor(inner));
    }
    factor *= common;
  }
  return factor;
}

std::optional<Exprs> throughout(const Work& work, const For& loop, const Exprs& conditions) {
  Exprs at_ends;
  for (const Expr& part : conditions) {
    const bool is_upper = part.is(Op::less) || part.is(Op::less_equal);
    std::optional<std::int64_t> stride = 0;
    if (mentions(part, loop.iname)) {
      const bool is_inequality = is_upper || part.is(Op::greater) || part.is(Op::greater_equal);
      stride = is_inequality && part.operand(0)->type.is_signed()
                   ? stride_along(part.operand(0) - part.operand(1), loop.iname)
                   : std::nullopt;
    }
    if (!stride) {
      return {};
    }
    const std::int64_t end = (*stride > 0) == is_upper ? loop.end->integer - 1 : 0;
    add_conditions(at_ends, {substitute(part, loop.iname, work.index(end))});
  }
  return at_ends;
}

void add_conditions(Exprs& conditions, const Exprs& more) {
  for (const Expr& condition : more) {
    if (std::ranges::count(conditions, condition) == 0) {
      conditions.push_back(condition);
    }
  }
}

std::optional<Exprs> Run::is_aligned_vector(const Expr& element) const {
  const DType type = element->type;
  const Expr& index = element.operand(0);
  if (type.is_vector() || type.is_complex() || type.is_record() || stride_along(index, loop) != 1 ||
      any_node(index, [](const Expr& node) { return node.is(Op::checked); })) {
    return {};
  }
  auto conditions = is_multiple(work, linear_of(substitute(index, loop, 0)), length);
  const lowered::Parameter* array = work.parameter(element->name);
  const std::int64_t bytes = length * type.bytes();
  if (conditions && array != nullptr && array->alignment < bytes) {
    conditions->push_back(
        intrinsic(Intrinsic::is_aligned, {variable(element->name, uint64), bytes}, boolean));
  }
  return conditions;
}

std::optional<Exprs> Run::is_all_or_nothing(const Expr& condition) const {
  Exprs conditions;
  for (const Expr& part : conjuncts(condition)) {
    if (!mentions(part, loop)) {
      continue;
    }
    if (!is_comparison(part->op) || part.is(Op::equal) || part.is(Op::not_equal) ||
        reads_memory(part) || !part.operand(0)->type.is_signed()) {
      return {};
    }
    // The part changes its value where `gap` passes from -1 to 0.
    Expr gap = part.operand(0) - part.operand(1);
    gap = part.is(Op::less) || part.is(Op::greater_equal) ? gap : gap - 1;
    const std::int64_t stride = stride_along(gap, loop).value_or(0);
    if (stride != 1 && stride != -1) {
      return {};
    }
    const auto more =
        is_multiple(work, linear_of(substitute(stride == 1 ? gap : gap + 1, loop, 0)), length);
    if (!more) {
      return {};
    }
    add_conditions(conditions, *more);
  }
  return conditions;
}

}  // namespace treadle::gpu
