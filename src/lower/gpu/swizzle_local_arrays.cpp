#include <algorithm>
#include <bit>

#include "lower/gpu/passes.hpp"
#include "lower/gpu/runs.hpp"
#include "treadle/ir/linear.hpp"

namespace treadle::gpu {
namespace {

/// The bytes that all banks cover together.
constexpr std::int64_t bank_row_bytes = 128;

/// The pattern that `wgmma` expects. It repeats after eight lines.
Expr swizzled(const Work& work, std::int64_t line_bytes, std::int64_t element_bytes,
              const Expr& index) {
  const std::int64_t period = 8 * line_bytes / element_bytes;
  // Whole periods stay outside, where they become the constant offset of an instruction.
  Linear whole;
  Linear rest = linear_of(index);
  std::erase_if(rest.terms, [&](const Linear::Term& term) {
    const bool is_whole = known_factor(term) % period == 0;
    if (is_whole) {
      whole.terms.push_back(term);
    }
    return is_whole;
  });
  whole.constant = floor_div(rest.constant, period) * period;
  rest.constant -= whole.constant;

  const Expr inside = to_expr(rest);
  const Expr line =
      binary(Op::shift_right, inside,
             work.index(std::countr_zero<std::uint64_t>(bank_row_bytes / widest_bytes)));
  const Expr pieces = work.index((line_bytes - widest_bytes) / element_bytes);
  return to_expr(whole) + binary(Op::bit_xor, inside, binary(Op::bit_and, line, pieces));
}

Expr with_swizzles(const Work& work, const Expr& expr) {
  // The hardware swizzles the addresses that it derives from a descriptor.
  if (is(expr, Intrinsic::descriptor)) {
    return expr;
  }
  const Expr mapped =
      map_operands(expr, [&](const Expr& part) { return with_swizzles(work, part); });
  const int line_bytes = expr.is(Op::flat) ? work.swizzle_bytes(expr->name) : 0;
  return line_bytes == 0
             ? mapped
             : with_operands(mapped,
                             {swizzled(work, line_bytes, expr->type.bytes(), mapped.operand(0))});
}

}  // namespace

void swizzle_local_arrays(Work& work) {
  bool has_swizzle = std::ranges::any_of(
      work.launch().parameters,
      [&](const lowered::Parameter& array) { return work.swizzle_bytes(array.name) > 0; });
  for (Storage& array : work.launch().storage) {
    if (array.swizzle_bytes > 0 && (array.initializer || widest_bytes % array.type.bytes() != 0)) {
      array.swizzle_bytes = 0;
    } else if (array.swizzle_bytes > 0) {
      has_swizzle = true;
      array.alignment = std::max(array.alignment, std::int64_t{8} * array.swizzle_bytes);
      array.size = work.index(cpu::round_up(as_integer(array.size).value_or(1),
                                            array.swizzle_bytes / array.type.bytes()));
    }
  }
  if (has_swizzle) {
    lowered::map_expressions(work.body(),
                             [&](const Expr& expr) { return with_swizzles(work, expr); });
  }
}

}  // namespace treadle::gpu
