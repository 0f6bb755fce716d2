#include "analysis/literals.hpp"

#include <cmath>

#include "treadle/ir/linear.hpp"

namespace treadle {
namespace {

std::complex<double> value_of(const Expr& literal) {
  if (!literal.is(Op::integer)) {
    return literal->number;
  }
  return literal->type == uint64 ? static_cast<double>(static_cast<std::uint64_t>(literal->integer))
                                 : static_cast<double>(literal->integer);
}

Expr integer_power(std::int64_t base, std::int64_t exponent) {
  std::int64_t result = 1;
  for (std::int64_t k = 0; k < exponent; ++k) {
    if (k > 64 || __builtin_mul_overflow(result, base, &result)) {
      return real(std::pow(static_cast<double>(base), static_cast<double>(exponent)));
    }
  }
  return integer(result);
}

Expr folded_integers(Op op, std::int64_t a, std::int64_t b) {
  std::int64_t result = 0;
  switch (op) {
    case Op::add:
      return __builtin_add_overflow(a, b, &result) ? Expr{} : integer(result);
    case Op::subtract:
      return __builtin_sub_overflow(a, b, &result) ? Expr{} : integer(result);
    case Op::multiply:
      return __builtin_mul_overflow(a, b, &result) ? Expr{} : integer(result);
    case Op::floor_divide:
      return b > 0 ? integer(floor_div(a, b)) : Expr{};
    case Op::shift_left:
      return b >= 0 && b < 63 ? folded_integers(Op::multiply, a, std::int64_t{1} << b) : Expr{};
    case Op::power:
      return b >= 0 && (a < -1 || a > 1) ? integer_power(a, b) : Expr{};
    default:
      return {};
  }
}

}  // namespace

bool fits(std::int64_t value, DType type) {
  const std::int64_t bits = 8 * type.element().bytes() - static_cast<int>(type.is_signed());
  return (value >= 0 || type.is_signed()) &&
         (bits >= 63 || (value < 0 ? ~value : value) >> bits == 0);
}

Expr literal_as(const Expr& literal, DType type) {
  std::complex<double> value = value_of(literal);
  if (type.is_bool()) {
    return truth(value != 0.0);
  }
  if (type.is_integer()) {
    const bool is_exact = literal.is(Op::integer) &&
                          (literal->integer >= 0 || literal->type != uint64) &&
                          fits(literal->integer, type);
    return is_exact ? integer(literal->integer, type) : Expr{};
  }
  if (type.real_part() == float32) {
    value = std::complex<float>(value);
  }
  if (type.is_complex()) {
    return complex(value, type);
  }
  const bool is_plain = (type == float32 || type == float64) && !literal.is(Op::complex);
  return is_plain ? real(value.real(), type) : Expr{};
}

Expr folded(Op op, const Expr& left, const Expr& right) {
  if (left.is(Op::integer) && right.is(Op::integer) && op != Op::divide) {
    return folded_integers(op, left->integer, right->integer);
  }
  const auto apply = [op](auto a, auto b) {
    return op == Op::add ? a + b : op == Op::subtract ? a - b : op == Op::multiply ? a * b : a / b;
  };
  if (op != Op::add && op != Op::subtract && op != Op::multiply && op != Op::divide) {
    return {};
  }
  if (left.is(Op::complex) || right.is(Op::complex)) {
    return complex(apply(value_of(left), value_of(right)));
  }
  return real(apply(value_of(left).real(), value_of(right).real()));
}

}  // namespace treadle
