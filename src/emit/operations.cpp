#include <algorithm>
#include <bit>
#include <cmath>
#include <optional>
#include <utility>

#include "emit/parts.hpp"
#include "support/format.hpp"
#include "treadle/analysis/functions.hpp"
#include "treadle/support/error.hpp"

namespace treadle::printing {
namespace {

/// Powers up to this one are products, whose error stays within a few units of the last place.
constexpr int largest_multiplied_power = 16;

struct Spelling {
  std::string_view symbol;
  Precedence precedence;
};

Spelling spelling_of(Op op) {
  switch (op) {
    case Op::add:
      return {"+", Precedence::sum};
    case Op::subtract:
      return {"-", Precedence::sum};
    case Op::multiply:
      return {"*", Precedence::product};
    case Op::divide:
    case Op::quotient:
      return {"/", Precedence::product};
    case Op::remainder:
      return {"%", Precedence::product};
    case Op::shift_left:
      return {"<<", Precedence::shift};
    case Op::shift_right:
      return {">>", Precedence::shift};
    case Op::bit_and:
      return {"&", Precedence::bitwise};
    case Op::bit_or:
      return {"|", Precedence::bitwise};
    case Op::bit_xor:
      return {"^", Precedence::bitwise};
    case Op::less:
      return {"<", Precedence::comparison};
    case Op::less_equal:
      return {"<=", Precedence::comparison};
    case Op::greater:
      return {">", Precedence::comparison};
    case Op::greater_equal:
      return {">=", Precedence::comparison};
    case Op::equal:
      return {"==", Precedence::comparison};
    case Op::not_equal:
      return {"!=", Precedence::comparison};
    case Op::logical_and:
      return {"&&", Precedence::logical_and};
    case Op::logical_or:
      return {"||", Precedence::logical_or};
    case Op::negate:
      return {"-", Precedence::prefix};
    case Op::bit_not:
      return {"~", Precedence::prefix};
    case Op::logical_not:
      return {"!", Precedence::prefix};
    default:
      internal_error("C has no such operator");
  }
}

Code apply(Op op, Code operand) {
  return {std::string(spelling_of(op).symbol) + enclosed(std::move(operand), Precedence::postfix),
          Precedence::prefix};
}

Code apply(Op op, Code left, Code right) {
  const auto [symbol, precedence] = spelling_of(op);
  // Where C's precedence is not Python's, or compilers warn, nothing is left to it.
  Precedence least = precedence;
  if (precedence == Precedence::bitwise || precedence == Precedence::shift) {
    least = Precedence::prefix;
  } else if (precedence == Precedence::comparison) {
    least = Precedence::shift;
  } else if (op == Op::logical_or) {
    least = left.precedence == precedence ? precedence : Precedence::bitwise;
  }
  if (least != precedence) {
    left = {enclosed(std::move(left), least)};
    right = {enclosed(std::move(right), least)};
  }
  return infix(std::move(left), symbol, std::move(right), precedence);
}

/// C's own operator.
Code native(Printer& printer, Op op, const Exprs& operands) {
  Code left = printer.expression(operands[0]);
  return operands.size() == 1 ? apply(op, std::move(left))
                              : apply(op, std::move(left), printer.expression(operands[1]));
}

Code library_call(Printer& printer, std::string_view function, DType type, const Exprs& operands) {
  return printer.call(library_function(printer, function, type), operands);
}

bool is_half(DType type) { return type == float16 || type == bfloat16; }

bool can_overflow(Op op) {
  return op == Op::add || op == Op::subtract || op == Op::multiply || op == Op::negate;
}

/// Sums and products of integers of `type`, in the unsigned type in which C defines overflow.
Code in_unsigned(Printer& printer, const Expr& expr, DType type) {
  const DType word = arithmetic_word(type);
  if (const auto value = as_integer(expr); value && *value >= 0) {
    return literal(printer, integer(*value, word));
  }
  if (!can_overflow(expr->op) || expr->type != type) {
    return c_cast(printer.type_name(word), printer.expression(expr));
  }
  Code left = in_unsigned(printer, expr.operand(0), type);
  return expr.is(Op::negate)
             ? apply(expr->op, std::move(left))
             : apply(expr->op, std::move(left), in_unsigned(printer, expr.operand(1), type));
}

/// A helper that has inline PTX on NVIDIA's devices, and returns `portable` on others.
std::string helper_in_ptx(Printer& printer, const std::string& key, DType result,
                          std::string_view parameters, const std::string& body,
                          std::string_view portable) {
  return printer.helper(
      key, result, parameters,
      printer.program().target.backend == Backend::cuda
          ? body
          : fmt::format("#ifdef __NV_CL_C_VERSION\n{}\n#else\nreturn {};\n#endif", body, portable));
}

/// Gives back an `int`, of which NVIDIA's compiler then knows nothing.
std::string opaque_helper(Printer& printer) {
  return helper_in_ptx(printer, "opaque", int32, "int a", "asm(\"\" : \"+r\"(a));\nreturn a;", "a");
}

/// NVIDIA's assembler 13.0 drops the sign when it fuses `max(max(a, -b), c)` into one instruction
/// for Hopper. With the top bits flipped, no operand is a plain negation. A lone extreme of indices
/// stays visible, since the compiler unrolls by it.
Code integer_extreme(Printer& printer, const Expr& expr, DType type) {
  const Target& target = printer.program().target;
  const bool is_nested = std::ranges::any_of(expr->operands, [](const Expr& operand) {
    return any_node(operand,
                    [](const Expr& part) { return part.is(Op::minimum) || part.is(Op::maximum); });
  });
  if (!target.is_gpu || type.bytes() > 4 || !(is_nested || printer.wraps_around())) {
    return library_call(printer, name_of(expr->op), type, expr->operands);
  }
  if (type.bytes() < 4) {
    return c_cast(printer.type_name(type), integer_extreme(printer, expr, int32));
  }
  // NVVM must not see the flips: it takes them for sums, which it moves into 64-bit addresses.
  const std::string body = fmt::format(
      "asm(\"{{ .reg .b32 x, y; xor.b32 x, %0, 0x80000000; xor.b32 y, %1, 0x80000000; "
      "{}.{}32 x, x, y; xor.b32 %0, x, 0x80000000; }}\" : \"+r\"(a) : \"r\"(b));\n"
      "return a;",
      name_of(expr->op).substr(0, 3), type.is_signed() ? 'u' : 's');
  return printer.call(helper_in_ptx(printer, fmt::format("unfused_{}_{}", name_of(expr->op), type),
                                    type, fmt::format("{0} a, {0} b", printer.type_name(type)),
                                    body, expr.is(Op::minimum) ? "a < b ? a : b" : "a > b ? a : b"),
                      expr->operands);
}

/// The integer `code` wrapped around into `type`. The same assembler forgets to wrap `neg.s16` and
/// `abs.s16`, which NVVM makes of many patterns, so on a GPU it must compute all 32 bits.
Code wrapped(Printer& printer, Code code, DType type) {
  if (type.bytes() < 4 && printer.program().target.is_gpu) {
    code = {fmt::format("{}({})", opaque_helper(printer), code.text), Precedence::postfix};
  }
  return c_cast(printer.type_name(type), std::move(code));
}

/// NVIDIA's compiler takes `abs` of the lowest integer to be positive, unless its sign is hidden.
Code wrapping_abs(Printer& printer, const Expr& expr, DType type) {
  const std::string name = printer.type_name(type);
  const std::string bits = printer.type_name(unsigned_twin(type));
  const std::string body = fmt::format(
      "{0} sign = a >> {2};\nasm(\"\" : \"+{3}\"(sign));\nreturn ({0})(({1})(a ^ sign) - sign);",
      name, bits, 8 * type.bytes() - 1, type == int64 ? 'l' : 'r');
  return printer.call(helper_in_ptx(printer, fmt::format("wrapping_abs_{}", type), type,
                                    name + " a", body, fmt::format("({})abs(a)", name)),
                      expr->operands);
}

/// The same assembler fuses `(-a >> k) + b` into an instruction that shifts before it negates. So
/// what may be a negation is shifted without a sign, and with its top bit flipped.
Code shifted_right(Printer& printer, const Expr& value, DType type, std::int64_t count) {
  const auto may_negate = [&](const Expr& part) {
    const auto is_negative = [](const Expr& factor) { return as_integer(factor).value_or(0) < 0; };
    const Variable* named = part.is(Op::variable) || part.is(Op::flat)
                                ? printer.program().kernel.find_variable(part->name)
                                : nullptr;
    return part.is(Op::negate) || (part.is(Op::subtract) && !is_literal(part.operand(1))) ||
           (part.is(Op::multiply) && std::ranges::any_of(part->operands, is_negative)) ||
           (named != nullptr && !named->is_argument());
  };
  if (!printer.program().target.is_gpu || type != int32 || count == 0 ||
      !any_node(value, may_negate)) {
    return native(printer, Op::shift_right, {value, integer(count)});
  }
  const std::string body =
      fmt::format("return (int)((unsigned){}(a ^ (-2147483647 - 1)) >> b) - (1 << (31 - b));",
                  opaque_helper(printer));
  return printer.call(printer.helper("unfused_shift_right", int32, "int a, int b", body),
                      {value, integer(count)});
}

Code integer_division(Printer& printer, const Expr& expr, DType type) {
  const bool gives_rest = expr.is(Op::modulo) || expr.is(Op::remainder);
  const std::int64_t divisor = as_integer(expr.operand(1)).value_or(0);
  if (divisor > 0 && std::has_single_bit(static_cast<std::uint64_t>(divisor))) {
    return gives_rest ? native(printer, Op::bit_and, {expr.operand(0), integer(divisor - 1, type)})
                      : shifted_right(printer, expr.operand(0), type,
                                      std::countr_zero(static_cast<std::uint64_t>(divisor)));
  }
  if (expr.is(Op::modulo) || expr.is(Op::floor_divide)) {
    return library_call(printer, name_of(expr->op), type, expr->operands);
  }
  // Unsigned division is cheaper.
  const DType word = arithmetic_word(type);
  return c_cast(
      printer.type_name(type),
      native(printer, expr->op, {cast(word, expr.operand(0)), cast(word, expr.operand(1))}));
}

Code integer_operation(Printer& printer, const Expr& expr, DType type) {
  const bool is_promoted = type.bytes() < 4;
  const auto narrowed = [&](Code code) { return wrapped(printer, std::move(code), type); };
  if (can_overflow(expr->op) &&
      (is_promoted || (type.is_signed() && expr->type.known() && printer.wraps_around()))) {
    return narrowed(in_unsigned(printer, expr, type));
  }
  switch (expr->op) {
    case Op::floor_divide:
    case Op::modulo:
    case Op::quotient:
    case Op::remainder:
      return integer_division(printer, expr, type);
    case Op::shift_left:
    case Op::shift_right: {
      const std::int64_t count = as_integer(expr.operand(1)).value_or(-1);
      if (count < 0 || count >= 8 * type.bytes()) {
        return library_call(printer, name_of(expr->op), type, expr->operands);
      }
      if (expr.is(Op::shift_right)) {
        return shifted_right(printer, expr.operand(0), type, count);
      }
      return type == arithmetic_word(type)
                 ? native(printer, expr->op, expr->operands)
                 : narrowed(apply(expr->op, in_unsigned(printer, expr.operand(0), type),
                                  {std::to_string(count)}));
    }
    case Op::minimum:
    case Op::maximum:
      return integer_extreme(printer, expr, type);
    case Op::power:
      return library_call(printer, name_of(expr->op), type, expr->operands);
    case Op::bit_not:
      return is_promoted ? narrowed(native(printer, expr->op, expr->operands))
                         : native(printer, expr->op, expr->operands);
    default:
      return native(printer, expr->op, expr->operands);
  }
}

Code boolean_operation(Printer& printer, const Expr& expr) {
  switch (expr->op) {
    case Op::add:
    case Op::maximum:
      return native(printer, Op::bit_or, expr->operands);
    case Op::multiply:
    case Op::minimum:
      return native(printer, Op::bit_and, expr->operands);
    case Op::subtract:
      return native(printer, Op::bit_xor, expr->operands);
    case Op::bit_not:
      return native(printer, Op::logical_not, expr->operands);
    case Op::bit_and:
    case Op::bit_or:
    case Op::bit_xor:
      return native(printer, expr->op, expr->operands);
    default: {
      Exprs operands;
      for (const Expr& operand : expr->operands) {
        operands.push_back(cast(int8, operand));
      }
      return printer.expression(cast(boolean, with_type(with_operands(expr, operands), int8)));
    }
  }
}

std::optional<double> real_literal(const Expr& expr) {
  if (expr.is(Op::integer)) {
    return static_cast<double>(expr->integer);
  }
  if (is_literal(expr) && expr->number.imag() == 0) {
    return expr->number.real();
  }
  return {};
}

Code inexact_power(Printer& printer, const Expr& expr, DType type) {
  const Expr& base = expr.operand(0);
  const double exponent = real_literal(expr.operand(1)).value_or(NAN);
  if (exponent == 2 || exponent == 0.5) {
    return library_call(printer, exponent == 2 ? "square" : "sqrt", type, {base});
  }
  if (type.is_float() && std::abs(exponent) <= largest_multiplied_power &&
      exponent == std::trunc(exponent)) {
    return library_call(printer, "whole_power", type,
                        {base, integer(static_cast<std::int64_t>(exponent), int32)});
  }
  return library_call(printer, type.is_float() ? "pow" : "power", type, expr->operands);
}

Code complex_operation(Printer& printer, const Expr& expr, DType type) {
  if (expr.is(Op::multiply)) {
    for (const std::size_t side : {0U, 1U}) {
      const Expr& factor = expr.operand(side);
      if (factor.is(Op::cast) && !factor.operand(0)->type.is_complex()) {
        return library_call(printer, "scale", type,
                            {expr.operand(1 - side), cast(type.real_part(), factor.operand(0))});
      }
    }
  }
  return library_call(printer, name_of(expr->op), type, expr->operands);
}

/// float32 holds the exact sum, product or quotient of two halves closely enough to round once.
Code through_float32(Printer& printer, const Expr& expr) {
  if (expr.is(Op::call) && expr->name.str() == "nextafter") {
    throw Error(ErrorCode::unsupported, fmt::format("nextafter does not take {}", expr->type),
                "use float32");
  }
  const Expr widened = map_operands(expr, [](const Expr& operand) {
    return is_half(operand->type) ? cast(float32, operand) : operand;
  });
  return printer.expression(is_half(expr->type) ? cast(expr->type, with_type(widened, float32))
                                                : with_type(widened, expr->type));
}

Code convert_half(Printer& printer, const Expr& value, DType from, DType to) {
  const bool is_direct =
      is_half(from) ? to == float32 : from == float32 || (from == float64 && to == float16);
  if (!is_direct) {
    return printer.expression(cast(to, cast(float32, value)));
  }
  if (to == bfloat16) {
    return library_call(printer, "to_bfloat16", float32, {value});
  }
  if (from == bfloat16) {
    return printer.reinterpret(
        apply(Op::shift_left, c_cast("unsigned", printer.expression(value)), {"16"}), uint32, to);
  }
  return printer.convert_half(printer.expression(value), from, to);
}

Code convert(Printer& printer, const Expr& value, DType to) {
  const DType from = value->type.known() ? value->type : printer.program().offset_type;
  if (value.is(Op::integer) && value->integer >= 0 && value->integer <= 127 && !to.is_bool()) {
    return literal(printer, integer(value->integer, to));
  }
  if (from == to && (value->type.known() || to == int32)) {
    return printer.expression(value);
  }
  if (to.is_complex()) {
    if (from.is_complex()) {
      return library_call(printer, "resize", to, {value});
    }
    return library_call(printer, "make", to,
                        {cast(to.real_part(), value), real(0, to.real_part())});
  }
  if (from.is_complex()) {
    return to.is_bool() ? printer.expression(not_equal(value, complex(0, from)))
                        : convert(printer, member(value, "real", from.real_part()), to);
  }
  if (is_half(from) || is_half(to)) {
    return convert_half(printer, value, from, to);
  }
  if (to.is_bool()) {
    return apply(Op::not_equal, printer.expression(value), {"0"});
  }
  Code code = printer.expression(value);
  if (from.is_float() && to.is_integer() && (to.bytes() < 4 || to == uint32)) {
    // A value outside the type then wraps around, as in NumPy, on every device.
    code = c_cast(printer.type_name(to == uint32 ? int64 : int32), std::move(code));
  }
  return to.is_integer() && from.bytes() > to.bytes()
             ? wrapped(printer, std::move(code), to)
             : c_cast(printer.type_name(to), std::move(code));
}

Code choice(Printer& printer, const Expr& expr) {
  // The compiler would see the extreme in `a if a > b else b`, so it gets the same care.
  const Expr& test = expr.operand(0);
  const Exprs sides{expr.operand(1), expr.operand(2)};
  if (printer.program().target.is_gpu && expr->type == int32 && Op::less <= test->op &&
      test->op <= Op::greater_equal && std::ranges::is_permutation(test->operands, sides)) {
    const bool is_less = test.is(Op::less) || test.is(Op::less_equal);
    const Op op = is_less == (test.operand(0) == sides[0]) ? Op::minimum : Op::maximum;
    return integer_extreme(printer, binary(op, sides[0], sides[1]), int32);
  }
  std::string text = enclosed(printer.condition(expr.operand(0)), Precedence::logical_or);
  text.append(" ? ").append(enclosed(printer.expression(expr.operand(1)), Precedence::logical_or));
  text.append(" : ").append(printer.text(expr.operand(2)));
  return {std::move(text), Precedence::conditional};
}

/// A call that does not work lane by lane.
std::optional<Code> whole_call(Printer& printer, const Expr& expr) {
  for (const UserFunction& function : printer.program().kernel.settings().functions) {
    if (function.name == expr->name) {
      return printer.call(
          function.name_in_source.empty() ? function.name.str() : function.name_in_source,
          expr->operands);
    }
  }
  const BuiltinFunction* function = find_builtin(expr->name);
  if (function == nullptr) {
    internal_error(fmt::format("the function '{}' is not declared", expr->name));
  }
  if (function->typing == Typing::vector) {
    return vector_of(printer, expr->type, expr->operands);
  }
  if (function->typing == Typing::random) {
    return printer.call(random_function(printer, expr), expr->operands);
  }
  return {};
}

/// The type that an operator works on.
DType working_type(const Printer& printer, const Expr& expr) {
  if (expr->type.known() && !expr->type.is_bool() && !expr.is(Op::call)) {
    return expr->type;
  }
  for (const Expr& operand : expr->operands) {
    if (operand->type.known()) {
      return operand->type;
    }
  }
  return printer.program().offset_type;
}

Code scalar_operation(Printer& printer, const Expr& expr) {
  if (expr.is(Op::cast)) {
    return convert(printer, expr.operand(0), expr->type);
  }
  const DType type = working_type(printer, expr);
  if (is_half(type)) {
    return through_float32(printer, expr);
  }
  if (printer.program().target.is_gpu && type.is_integer() && type.is_signed()) {
    const bool is_abs = expr.is(Op::call) && expr->name.str() == "abs";
    if (type.bytes() < 4 && (is_abs || expr.is(Op::floor_divide))) {
      const Expr wide = map_operands(expr, [](const Expr& part) { return cast(int32, part); });
      return wrapped(printer, printer.expression(with_type(wide, int32)), type);
    }
    if (is_abs) {
      return wrapping_abs(printer, expr, type);
    }
  }
  if (expr.is(Op::call)) {
    return library_call(printer, expr->name.str(), type, expr->operands);
  }
  if (expr.is(Op::power) && (type.is_float() || type.is_complex())) {
    return inexact_power(printer, expr, type);
  }
  if (type.is_complex()) {
    return complex_operation(printer, expr, type);
  }
  if (is_comparison(expr->op) || expr.is(Op::logical_and) || expr.is(Op::logical_or) ||
      expr.is(Op::logical_not)) {
    return native(printer, expr->op, expr->operands);
  }
  if (type.is_bool()) {
    return boolean_operation(printer, expr);
  }
  if (type.is_integer()) {
    return integer_operation(printer, expr, type);
  }
  return can_overflow(expr->op) || expr.is(Op::divide)
             ? native(printer, expr->op, expr->operands)
             : library_call(printer, name_of(expr->op), type, expr->operands);
}

}  // namespace

Code operation(Printer& printer, const Expr& expr) {
  if (expr.is(Op::call)) {
    if (auto code = whole_call(printer, expr)) {
      return std::move(*code);
    }
  }
  if (expr.is(Op::select) && !expr.operand(0)->type.is_vector()) {
    return choice(printer, expr);
  }
  const auto is_vector = [](const Expr& node) { return node->type.is_vector(); };
  if (!is_vector(expr) && std::ranges::none_of(expr->operands, is_vector)) {
    return scalar_operation(printer, expr);
  }
  const bool has_one_type = std::ranges::all_of(
      expr->operands, [&](const Expr& operand) { return operand->type == expr->type; });
  if (has_one_type && expr.is(Op::cast)) {
    return printer.expression(expr.operand(0));
  }
  return has_one_type && printer.has_vector_operator(expr->op, expr->type)
             ? native(printer, expr->op, expr->operands)
             : printer.lane_by_lane(expr);
}

bool is_lane_wise_in_c(Op op, DType type) {
  const bool is_real = type.element() == float32 || type.element() == float64;
  const bool is_bitwise =
      op == Op::bit_and || op == Op::bit_or || op == Op::bit_xor || op == Op::bit_not;
  return is_real ? can_overflow(op) || op == Op::divide
                 : type.is_integer() && (can_overflow(op) || is_bitwise);
}

}  // namespace treadle::printing
