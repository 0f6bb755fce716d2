#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <string_view>

#include "emit/cpu_vectors.hpp"
#include "emit/parts.hpp"
#include "support/format.hpp"

namespace treadle::printing {
namespace {

std::string_view packed_suffix(DType type) { return type.element() == float32 ? "ps" : "pd"; }

/// The literal in every lane of `operand`, or null.
Expr filling(const Expr& operand) {
  return operand.is(Op::cast) && is_literal(operand.operand(0)) ? operand.operand(0) : Expr{};
}

Code comparison(Printer& printer, const Expr& expr) {
  struct Predicate {
    std::string_view symbol;
    int of_reals;
    int of_integers;
  };
  static constexpr std::array<Predicate, 6> predicates{
      {{"<", 17, 1}, {"<=", 18, 2}, {">", 30, 6}, {">=", 29, 5}, {"==", 0, 0}, {"!=", 4, 4}}};
  const Predicate& predicate =
      predicates.at(static_cast<std::size_t>(expr->op) - static_cast<std::size_t>(Op::less));
  const DType type = expr.operand(0)->type;
  std::string body;
  if (expr->type.is_vector()) {
    body = fmt::format("return __builtin_convertvector(a {} b, $R);", predicate.symbol);
  } else if (fits_x86_register(printer.program().target, type)) {
    const std::string instruction =
        type.is_float() ? fmt::format("vcmp{} ${}", packed_suffix(type), predicate.of_reals)
                        : fmt::format("vpcmp{}{} ${}", type.is_unsigned() ? "u" : "",
                                      size_letter(type), predicate.of_integers);
    body = fmt::format(
        "unsigned r;\n__asm__(\"{}, %2, %1, %0\" : \"=Yk\"(r) : \"v\"(a), \"v\"(b));\nreturn r;",
        instruction);
  } else {
    body = fmt::format(
        "unsigned r = 0;\nfor (int k = 0; k < $N; ++k) r |= (unsigned)(a[k] {} b[k]) << k;\nreturn "
        "r;",
        predicate.symbol);
  }
  return call_helper(printer, name_of(expr->op), expr, type, body);
}

/// `a` where `condition` holds, and `b` elsewhere.
Code choosing(Printer& printer, std::string_view stem, const Expr& expr,
              std::string_view condition) {
  return call_helper(
      printer, stem, expr, expr->type,
      fmt::format("const $I k = {};\nreturn ($T)((($I)a & k) | (($I)b & ~k));", condition));
}

/// As `choosing` the smaller or larger, with `if_nan` taken where `tested` is a NaN.
Code real_extreme(Printer& printer, std::string_view stem, const Expr& expr, bool is_least,
                  char tested) {
  const Target& target = printer.program().target;
  if (!fits_x86_register(target, expr->type)) {
    return choosing(printer, stem, expr,
                    fmt::format("(a {0} b) | ({1} != {1})", is_least ? "<" : ">", tested));
  }
  if (target.instruction_set == InstructionSet::avx2) {
    // The instruction gives `b` if either is a NaN. A lane with all its bits set is a NaN.
    return call_helper(
        printer, stem, expr, expr->type,
        fmt::format("$T r;\n__asm__(\"v{}{} %2, %1, %0\" : \"=x\"(r) : \"x\"(a), \"x\"(b));\n{}",
                    is_least ? "min" : "max", packed_suffix(expr->type),
                    tested == 'a' ? "return ($T)(($I)r | (a != a));"
                                  : "const $I k = b != b;\n"
                                    "return ($T)((($I)a & k) | (($I)r & ~k));"));
  }
  return call_helper(
      printer, stem, expr, expr->type,
      fmt::format(
          "unsigned k;\n__asm__(\"vcmpord{0} %1, %1, %0\" : \"=Yk\"(k) : \"v\"({2}));\n"
          "__asm__(\"v{1}{0} %1, %0, %0%{{%2%}}\" : \"+v\"(a) : \"v\"(b), \"Yk\"(k));\nreturn a;",
          packed_suffix(expr->type), is_least ? "min" : "max", tested));
}

/// `a // b` is the floor of `(a + 1/2) / b`, with the half on the side of `b`'s sign. That is never
/// near a whole number, so a reciprocal serves, which is worked out once if `b` is the same
/// throughout. Floats are exact enough for operands of 16 bits, and doubles for 32.
Code division_through_reals(Printer& printer, const Expr& expr) {
  const auto is_short = [](const Expr& operand) {
    return operand.is(Op::cast) && operand.operand(0)->type.is_integer() &&
           operand.operand(0)->type.element().bytes() < 4;
  };
  const DType real = std::ranges::all_of(expr->operands, is_short) ? float32 : float64;
  return call_helper(printer, fmt::format("{}_in_{}", name_of(expr->op), real), expr, expr->type,
                     fmt::format("const $T sign = b >> 31 | 1;\n"
                                 "const {0} top = __builtin_convertvector(a, {0}) + "
                                 "0.5f * __builtin_convertvector(sign, {0});\n"
                                 "const {0} ratio = top * (1 / __builtin_convertvector(b, {0}));\n"
                                 "const $T whole = __builtin_convertvector(ratio, $T) + ({2});\n"
                                 "return ({1}) & (b != 0);",
                                 printer.type_name(real.with_lanes(expr->type.lanes)),
                                 expr.is(Op::modulo) ? "a - whole * b" : "whole",
                                 real == float32 ? "ratio < 0" : "((a ^ b) < 0) & (a != 0)"));
}

/// The scalar in every lane of `operand`, or null.
Expr in_every_lane(const Expr& operand) {
  return operand.is(Op::cast) && !operand.operand(0)->type.is_vector()
             ? cast(operand->type.element(), operand.operand(0))
             : Expr{};
}

/// For `n` under 256, `n / d` is the high half of `(n + 1) * (65535 / d)`. For a negative `a`,
/// `a // d` is `~(~a / d)`.
Code division_of_bytes(Printer& printer, const Expr& expr, const Expr& divisor) {
  const DType shorts = int16.with_lanes(expr->type.lanes);
  const Expr wide =
      with_type(with_operands(expr, {cast(shorts, expr.operand(0)), cast(int16, divisor)}), shorts);
  const Code result = call_helper(
      printer, fmt::format("{}_of_bytes", name_of(expr->op)), wide, shorts,
      fmt::format(
          "const short sign = b >> 15, used = -(b != 0), d = (b ^ sign) - sign + (b == 0);\n"
          "const $T top = (a ^ sign) - sign, k = top < 0;\n"
          "$T whole = (top ^ k) + 1;\n"
          "__asm__(\"vpmulhuw %1, %0, %0\" : \"+x\"(whole) : \"x\"((short)(65535 / d) - "
          "($T){{}}));\n"
          "whole ^= k;\nreturn ({}) & used;",
          expr.is(Op::modulo) ? "a - whole * b" : "whole"));
  return printer.expression(cast(expr->type, verbatim(result.text, shorts)));
}

/// Granlund and Montgomery's division of uint32 by a multiplier of 33 bits, whose top bit is added
/// back in two shifts so that nothing overflows.
Code division_of_unsigned_words(Printer& printer, const Expr& expr, const Expr& divisor) {
  const DType type = expr->type;
  const Expr high = call("mul_hi", {verbatim("a", type), cast(type, verbatim("m", uint32))}, type);
  return call_helper(
      printer, fmt::format("{}_by_scalar", name_of(expr->op)),
      with_operands(expr, {expr.operand(0), divisor}), type,
      fmt::format("const unsigned d = b + (b == 0), first = d > 1;\n"
                  "const unsigned bits = 63 - __builtin_clzl(2ul * d - 1);\n"
                  "const unsigned m = (((1ul << bits) - d) << 32) / d + 1;\n"
                  "const $T high = {};\n"
                  "const $T whole = (high + ((a - high) >> first)) >> (bits - first);\n"
                  "return ({}) & -(unsigned)(b != 0);",
                  printer.text(high), expr.is(Op::modulo) ? "a - whole * b" : "whole"));
}

/// One instruction on x86; nothing elsewhere.
std::optional<Code> instruction(Printer& printer, const Expr& expr, std::string_view stem,
                                std::string_view text) {
  if (!fits_x86_register(printer.program().target, expr->type)) {
    return std::nullopt;
  }
  return call_helper(
      printer, stem, expr, expr->type,
      fmt::format("$T r;\n__asm__(\"{} %1, %0\" : \"=v\"(r) : \"v\"(a));\nreturn r;", text));
}

std::optional<Code> integer_operation(Printer& printer, const Expr& expr) {
  const DType type = expr->type;
  // C leaves the overflow of signed lanes undefined.
  if (type.is_signed() && printer.wraps_around() &&
      (expr.is(Op::add) || expr.is(Op::subtract) || expr.is(Op::multiply) || expr.is(Op::negate))) {
    const DType bits = unsigned_twin(type.element()).with_lanes(type.lanes);
    const Expr wrapped = map_operands(expr, [&](const Expr& part) { return cast(bits, part); });
    return printer.expression(cast(type, with_type(wrapped, bits)));
  }
  const Target& target = printer.program().target;
  const std::int64_t bytes = type.element().bytes();
  const bool has_instruction = fits_x86_register(target, type) &&
                               (bytes < 8 || target.instruction_set == InstructionSet::avx512);
  if (expr.is(Op::minimum) || expr.is(Op::maximum)) {
    if (has_instruction) {
      return call_helper(printer, name_of(expr->op), expr, type,
                         fmt::format("$T r;\n__asm__(\"vp{}{}{} %2, %1, %0\" : \"=v\"(r) : "
                                     "\"v\"(a), \"v\"(b));\nreturn r;",
                                     expr.is(Op::minimum) ? "min" : "max",
                                     type.is_signed() ? "s" : "u", size_letter(type)));
    }
    return choosing(printer, name_of(expr->op), expr, expr.is(Op::minimum) ? "a < b" : "a > b");
  }
  if (expr.is(Op::call) && expr->name.str() == "mul_hi" && type.element() == uint32 &&
      fits_x86_register(printer.program().target, type)) {
    return call_helper(printer, "mul_hi", expr, type,
                       fmt::format("{0} even, odd;\n__asm__(\"vpmuludq %2, %1, %0\" : \"=v\"(even) "
                                   ": \"v\"(a), \"v\"(b));\n"
                                   "__asm__(\"vpmuludq %2, %1, %0\" : \"=v\"(odd) : \"v\"(({0})a "
                                   ">> 32), \"v\"(({0})b >> 32));\n"
                                   "return ($T)(even >> 32 | (odd & 0xffffffff00000000));",
                                   printer.type_name(uint64.with_lanes(type.lanes / 2))));
  }
  if (expr.is(Op::call) && expr->name.str() == "abs" && type.is_signed()) {
    if (has_instruction) {
      return instruction(printer, expr, "abs", fmt::format("vpabs{}", size_letter(type)));
    }
    return call_helper(printer, "abs", expr, type, "const $T k = a < 0;\nreturn (a ^ k) - k;");
  }
  const std::int64_t right =
      expr->operands.size() == 2 && !expr.is(Op::call)
          ? as_integer(filling(expr.operand(1)).null() ? expr : filling(expr.operand(1)))
                .value_or(-1)
          : -1;
  const auto with_constant = [&](std::string_view symbol, std::int64_t constant) {
    return Code{
        fmt::format("({} {} {})", enclosed(printer.expression(expr.operand(0)), Precedence::prefix),
                    symbol, printer.text(cast(type.element(), integer(constant, type.element()))))};
  };
  if ((expr.is(Op::shift_left) || expr.is(Op::shift_right)) && right >= 0 &&
      right < 8 * type.element().bytes()) {
    return with_constant(expr.is(Op::shift_left) ? "<<" : ">>", right);
  }
  const bool keeps_sign = expr.is(Op::shift_right) && type.is_signed();
  if ((expr.is(Op::shift_left) || expr.is(Op::shift_right)) && bytes < 4) {
    const Expr& count = expr.operand(1);
    if (const Expr shared = in_every_lane(count); !shared.null()) {
      const Expr once = cast(unsigned_twin(type.element()), shared);
      return call_helper(
          printer, fmt::format("{}_all", name_of(expr->op)),
          with_operands(expr, {expr.operand(0), once}), type,
          fmt::format("return b < {0} ? ($T)(a {1} b) : ($T)({2});", 8 * bytes,
                      expr.is(Op::shift_left) ? "<<" : ">>", keeps_sign ? "a < 0" : "a ^ a"));
    }
    if (const DType words = int32.with_lanes(type.lanes); fits_x86_register(target, words)) {
      return printer.expression(
          cast(type, binary(expr->op, cast(words, expr.operand(0)), cast(words, count))));
    }
  }
  // These give 0, or the sign, for a count past the width, as the scalar operators do.
  if ((expr.is(Op::shift_left) || expr.is(Op::shift_right)) && fits_x86_register(target, type) &&
      bytes >= 4 &&
      (!keeps_sign || bytes == 4 || target.instruction_set == InstructionSet::avx512)) {
    return call_helper(
        printer, name_of(expr->op), expr, type,
        fmt::format(
            "$T r;\n__asm__(\"vps{}v{} %2, %1, %0\" : \"=v\"(r) : \"v\"(a), \"v\"(b));\nreturn r;",
            expr.is(Op::shift_left) ? "ll"
            : keeps_sign            ? "ra"
                                    : "rl",
            bytes == 4 ? "d" : "q"));
  }
  const bool gives_rest = expr.is(Op::modulo) || expr.is(Op::remainder);
  if (expr.is(Op::modulo) || expr.is(Op::floor_divide)) {
    const DType words = int32.with_lanes(type.lanes);
    const Expr divisor = right < 0 ? in_every_lane(expr.operand(1)) : Expr{};
    if (type.element() == uint32 && !divisor.null() && fits_x86_register(target, type)) {
      return division_of_unsigned_words(printer, expr, divisor);
    }
    if (bytes == 1 && !divisor.null() && target.instruction_set == InstructionSet::avx2 &&
        fits_x86_register(target, int16.with_lanes(type.lanes))) {
      return division_of_bytes(printer, expr, divisor);
    }
    if (bytes < 4 && right < 0 && fits_x86_register(target, words)) {
      return printer.expression(
          cast(type, binary(expr->op, cast(words, expr.operand(0)), cast(words, expr.operand(1)))));
    }
    if (type == words && right < 0 && fits_x86_register(target, type)) {
      return division_through_reals(printer, expr);
    }
    if (bytes == 1 && right > 0 && !std::has_single_bit(static_cast<std::uint64_t>(right))) {
      const DType shorts = int16.with_lanes(type.lanes);
      return printer.expression(cast(type, binary(expr->op, cast(shorts, expr.operand(0)),
                                                  cast(shorts, integer(right, int16)))));
    }
  }
  if (right <= 0 || (!gives_rest && !expr.is(Op::floor_divide) && !expr.is(Op::quotient))) {
    return std::nullopt;
  }
  if (std::has_single_bit(static_cast<std::uint64_t>(right))) {
    return gives_rest ? with_constant("&", right - 1)
                      : with_constant(">>", std::countr_zero(static_cast<std::uint64_t>(right)));
  }
  if (bytes != 2 && bytes != 4) {
    return std::nullopt;
  }
  // For a negative `a`, `a // b` is `~(~a / b)`.
  return call_helper(printer, name_of(expr->op), expr, type,
                     fmt::format("const $T k = ($T)(a < 0), whole = (a ^ k) / b ^ k;\nreturn {};",
                                 gives_rest ? "a - whole * b" : "whole"));
}

std::optional<Code> square_root(Printer& printer, const Expr& value) {
  const Expr root = call("sqrt", {value}, value->type);
  if (printer.program().target.instruction_set == InstructionSet::neon &&
      value->type.bytes() == 16) {
    return call_helper(
        printer, "sqrt", root, value->type,
        fmt::format("$T r;\n__asm__(\"fsqrt %0.{0}, %1.{0}\" : \"=w\"(r) : \"w\"(a));\nreturn r;",
                    value->type.lanes == 4 ? "4s" : "2d"));
  }
  return instruction(printer, root, "sqrt", fmt::format("vsqrt{}", packed_suffix(value->type)));
}

std::optional<Code> real_power(Printer& printer, const Expr& expr) {
  constexpr double largest_multiplied_power = 16;
  const Expr exponent = filling(expr.operand(1));
  const double value = exponent.null()            ? NAN
                       : exponent.is(Op::integer) ? static_cast<double>(exponent->integer)
                                                  : exponent->number.real();
  if (value == 0.5) {
    return square_root(printer, expr.operand(0));
  }
  if (value != std::trunc(value) || std::abs(value) > largest_multiplied_power) {
    return cpu_function(printer, expr, "pow");
  }
  const auto count = static_cast<unsigned>(std::abs(value));
  std::string body = "$T r = 1 - ($T){};\n";
  for (unsigned rest = count; rest > 0; rest /= 2) {
    body += fmt::format("{}{}", rest % 2 == 1 ? "r *= a;\n" : "", rest > 1 ? "a *= a;\n" : "");
  }
  return call_helper(printer, fmt::format("power_{}{}", value < 0 ? "minus_" : "", count),
                     with_operands(expr, {expr.operand(0)}), expr->type,
                     body + (value < 0 ? "return 1 / r;" : "return r;"));
}

std::optional<Code> real_operation(Printer& printer, const Expr& expr) {
  const DType type = expr->type;
  if (expr.is(Op::minimum) || expr.is(Op::maximum)) {
    return real_extreme(printer, name_of(expr->op), expr, expr.is(Op::minimum), 'a');
  }
  if (expr.is(Op::power)) {
    return real_power(printer, expr);
  }
  const std::string& function = expr->name.str();
  const auto& declared = printer.program().kernel.settings().functions;
  if (!expr.is(Op::call) ||
      std::ranges::find(declared, expr->name, &UserFunction::name) != declared.end()) {
    return std::nullopt;
  }
  if (function == "sqrt") {
    return square_root(printer, expr.operand(0));
  }
  if (function == "rsqrt") {
    return printer.expression(cast(type, real(1, type.element())) / with_name(expr, "sqrt"));
  }
  if (function == "round") {
    // Just under a half, so that the largest number below a half is not carried up.
    const double half =
        type.element() == float32 ? std::nextafter(0.5F, 0.0F) : std::nextafter(0.5, 0.0);
    const Expr value = verbatim("a", type);
    const Expr nudge = call("copysign", {cast(type, real(half, type.element())), value}, type);
    return call_helper(
        printer, function, expr, type,
        fmt::format("return {};", printer.text(call("trunc", {value + nudge}, type))));
  }
  if (function == "fabs" || function == "copysign") {
    return call_helper(
        printer, function, expr, type,
        fmt::format("const $I sign = ($I)-($T){{}};\nreturn ($T)((($I)a & ~sign){});",
                    function == "fabs" ? "" : " | (($I)b & sign)"));
  }
  if (function == "fmin" || function == "fmax") {
    return real_extreme(printer, function, expr, function == "fmin", 'b');
  }
  if (function == "fma" && fits_x86_register(printer.program().target, type)) {
    return call_helper(
        printer, function, expr, type,
        fmt::format(
            "__asm__(\"vfmadd231{} %2, %1, %0\" : \"+v\"(c) : \"v\"(a), \"v\"(b));\nreturn c;",
            packed_suffix(type)));
  }
  static constexpr auto roundings =
      std::to_array<std::string_view>({"rint", "floor", "ceil", "trunc"});
  if (const auto* mode = std::ranges::find(roundings, function); mode != roundings.end()) {
    const bool is_wide = printer.program().target.instruction_set == InstructionSet::avx512;
    return instruction(printer, expr, function,
                       fmt::format("v{}{} ${},", is_wide ? "rndscale" : "round",
                                   packed_suffix(type), 8 + (mode - roundings.begin())));
  }
  return cpu_function(printer, expr, function);
}

/// A subscript that wraps mostly lies in its first period, and a branch is cheaper than a division.
std::optional<Code> division_by_a_size(Printer& printer, const Expr& expr) {
  const bool gives_rest = expr.is(Op::modulo) || expr.is(Op::remainder);
  if ((!gives_rest && !expr.is(Op::floor_divide)) || expr->type != int64 ||
      is_literal(expr.operand(1)) || expr.operand(0)->type != int64 ||
      expr.operand(1)->type != int64 || expr.operand(1) == verbatim("b", int64)) {
    return std::nullopt;
  }
  const Expr plain = with_operands(expr, {verbatim("a", int64), verbatim("b", int64)});
  return call_helper(printer, fmt::format("usual_{}", name_of(expr->op)), expr, int64,
                     fmt::format("return __builtin_expect(0 <= a && a < b, 1) ? {} : {};",
                                 gives_rest ? "a" : "0", printer.text(plain)));
}

}  // namespace

std::optional<Code> cpu_arithmetic(Printer& printer, const Expr& expr) {
  if (auto code = division_by_a_size(printer, expr)) {
    return code;
  }
  if (is_comparison(expr->op) && !expr->type.is_bool() && expr.operand(0)->type.is_vector()) {
    return comparison(printer, expr);
  }
  const DType type = expr->type;
  if (!type.is_vector() || !std::has_single_bit(type.lanes) || expr->operands.empty() ||
      expr.is(Op::intrinsic)) {
    return std::nullopt;
  }
  if (expr.is(Op::cast)) {
    return cpu_conversion(printer, expr);
  }
  if (expr.is(Op::select) && !expr.operand(0)->type.is_vector()) {
    // gcc wants the attributes of both sides to agree, and arithmetic drops them.
    return Code{fmt::format("({1} ? ({0})({2}) : ({0})({3}))", printer.type_name(type),
                            enclosed(printer.condition(expr.operand(0)), Precedence::logical_or),
                            printer.text(expr.operand(1)), printer.text(expr.operand(2)))};
  }
  if (std::ranges::any_of(expr->operands,
                          [&](const Expr& operand) { return operand->type != type; })) {
    return std::nullopt;
  }
  if (type.is_integer()) {
    return integer_operation(printer, expr);
  }
  if (type.is_float() && !is_real(type) && expr.is(Op::call) && expr->name.str() == "fabs") {
    return call_helper(printer, "fabs", expr, type, "return ($T)(($I)a & 0x7fff);");
  }
  return is_real(type) ? real_operation(printer, expr) : std::nullopt;
}

}  // namespace treadle::printing
