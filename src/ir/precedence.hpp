#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "treadle/ir/expr.hpp"

// The operators of the kernel language, for its parser and its printer.

namespace treadle {

/// Python's levels, loosest first.
enum class Precedence : std::uint8_t {
  conditional,
  disjunction,
  conjunction,
  negation,
  comparison,
  bits_or,
  bits_xor,
  bits_and,
  shift,
  additive,
  multiplicative,
  prefix,
  exponent,
  primary,
};

[[nodiscard]] constexpr Precedence tighter(Precedence level) {
  return static_cast<Precedence>(static_cast<int>(level) + 1);
}

/// The loosest right operand that needs no parentheses.
[[nodiscard]] constexpr Precedence right_of(Precedence level) {
  return level == Precedence::exponent ? Precedence::prefix : tighter(level);
}

struct Infix {
  std::string_view text;
  Op op;
  Precedence level;
};

inline constexpr auto infixes = [] {
  using enum Precedence;
  return std::to_array<Infix>({
      {"+", Op::add, additive},
      {"*", Op::multiply, multiplicative},
      {"-", Op::subtract, additive},
      {"/", Op::divide, multiplicative},
      {"//", Op::floor_divide, multiplicative},
      {"%", Op::modulo, multiplicative},
      {"**", Op::power, exponent},
      {"<", Op::less, comparison},
      {"<=", Op::less_equal, comparison},
      {">", Op::greater, comparison},
      {">=", Op::greater_equal, comparison},
      {"==", Op::equal, comparison},
      {"!=", Op::not_equal, comparison},
      {"and", Op::logical_and, conjunction},
      {"or", Op::logical_or, disjunction},
      {"if", Op::select, conditional},
      {"<<", Op::shift_left, shift},
      {">>", Op::shift_right, shift},
      {"&", Op::bit_and, bits_and},
      {"|", Op::bit_or, bits_or},
      {"^", Op::bit_xor, bits_xor},
      {"//", Op::quotient, multiplicative},
      {"%", Op::remainder, multiplicative},
  });
}();

}  // namespace treadle
