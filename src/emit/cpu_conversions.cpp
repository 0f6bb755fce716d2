// Casts of vectors, where the compilers' own would go lane by lane.

#include <string_view>
#include <vector>

#include "emit/cpu_vectors.hpp"
#include "emit/parts.hpp"
#include "support/format.hpp"

namespace treadle::printing {
namespace {

Code conversion(Printer& printer, const Expr& value, DType to) {
  return {
      fmt::format("__builtin_convertvector({}, {})", printer.text(value), printer.type_name(to))};
}

/// A helper that is one instruction from a register to a register.
Code converted_by(Printer& printer, std::string_view stem, const Expr& expr,
                  std::string_view instruction) {
  return call_helper(printer, stem, expr, expr->type,
                     fmt::format("const {} from = {{a}};\n{} to;\n"
                                 "__asm__(\"{} %1, %0\" : \"=v\"(to.bits) : \"v\"(from.bits));\n"
                                 "return to.value;",
                                 register_union(printer, expr.operand(0)->type),
                                 register_union(printer, expr->type), instruction));
}

std::optional<Code> half_conversion(Printer& printer, const Expr& expr) {
  const DType from = expr.operand(0)->type;
  const DType to = expr->type;
  if (from.element() == bfloat16 && to.element() == float32) {
    const std::string words = printer.type_name(uint32.with_lanes(to.lanes));
    return call_helper(printer, "convert", expr, to,
                       fmt::format("return ($T)(__builtin_convertvector(a, {}) << 16);", words));
  }
  const DType singles = float32.with_lanes(to.lanes);
  if (!fits_x86_register(printer.program().target, singles)) {
    return std::nullopt;
  }
  if (from.element() == float16 && to.element() == float64) {
    return conversion(printer, cast(singles, expr.operand(0)), to);
  }
  if (from.element() == float16 && to.element() == float32) {
    return converted_by(printer, "convert", expr, "vcvtph2ps");
  }
  if (from.element() == float32 && to.element() == float16) {
    return converted_by(printer, "convert", expr, "vcvtps2ph $0,");
  }
  return std::nullopt;
}

bool widens_integers(DType from, DType to) {
  return from.is_integer() && to.is_integer() && from.is_vector() &&
         from.element().bytes() < to.element().bytes();
}

/// One instruction on x86, where gcc would go through every size between, or lane by lane.
std::optional<Code> integer_widening(Printer& printer, const Expr& expr) {
  const Expr& value = expr.operand(0);
  const DType from = value->type;
  const DType to = expr->type;
  if (!widens_integers(from, to) || !fits_x86_register(printer.program().target, to)) {
    return std::nullopt;
  }
  if (value.is(Op::cast) && from.is_signed() && widens_integers(value.operand(0)->type, from)) {
    return integer_widening(printer, cast(to, value.operand(0)));
  }
  return converted_by(printer, "widen", expr,
                      fmt::format("vpmov{}x{}{}", from.is_signed() ? 's' : 'z', size_letter(from),
                                  size_letter(to)));
}

/// Two shuffles of bytes with AVX2, where gcc would go lane by lane.
std::optional<Code> integer_narrowing(Printer& printer, const Expr& expr) {
  const DType from = expr.operand(0)->type;
  const Target& target = printer.program().target;
  if (target.instruction_set != InstructionSet::avx2 || !widens_integers(expr->type, from) ||
      !fits_x86_register(target, from) || expr->type.element().bytes() > 2) {
    return std::nullopt;
  }
  // Each half of the register puts its own elements in their final places, and zeros elsewhere.
  std::vector<std::int64_t> sources(static_cast<std::size_t>(from.bytes()), -1);
  const std::int64_t size = expr->type.element().bytes();
  for (std::int64_t place = 0; place < expr->type.bytes(); ++place) {
    const std::int64_t source = place / size * from.element().bytes() + place % size;
    sources.at(static_cast<std::size_t>(source / 16 * 16 + place)) = source % 16;
  }
  return call_helper(
      printer, "narrow", expr, expr->type,
      fmt::format("union {{ {} half; $T low; }} r;\n"
                  "__asm__(\"vpshufb %2, %1, {}\" : "
                  "\"=x\"(r.half), \"+x\"(a) : \"x\"(({}){{{}}}));\nreturn r.low;",
                  printer.type_name(int64.with_lanes(2)),
                  from.bytes() == 16 ? "%0" : "%1; vextracti128 $1, %1, %0; vpor %x1, %0, %0",
                  printer.type_name(int8.with_lanes(static_cast<int>(from.bytes()))),
                  fmt::join(sources, ", ")));
}

}  // namespace

std::optional<Code> cpu_conversion(Printer& printer, const Expr& expr) {
  const Expr& value = expr.operand(0);
  const DType from = value->type;
  const DType to = expr->type;
  if (to.is_complex() || from.is_complex() || to.is_bool() || from == to) {
    return std::nullopt;
  }
  if (!from.is_vector()) {
    // Subtracting zero keeps the sign of a zero, and compilers make it a broadcast.
    const Code scalar = printer.expression(cast(to.element(), value));
    return Code{fmt::format("({}){} - ({}){{}}", printer.type_name(to.element()),
                            enclosed(scalar, Precedence::prefix), printer.type_name(to)),
                Precedence::sum};
  }
  if ((from.is_float() && !is_real(from)) || (to.is_float() && !is_real(to))) {
    return half_conversion(printer, expr);
  }
  if (to.is_float() && from.element().bytes() < 4) {
    // gcc converts narrow integers one at a time.
    return conversion(printer, cast(int32.with_lanes(to.lanes), value), to);
  }
  if (from.is_float() && to.is_integer() && (to.element().bytes() < 4 || to.element() == uint32)) {
    const DType words = (to.element() == uint32 ? int64 : int32).with_lanes(to.lanes);
    return cpu_conversion(printer, with_operands(expr, {cast(words, value)}));
  }
  if (auto code = integer_narrowing(printer, expr)) {
    return code;
  }
  if (auto code = integer_widening(printer, expr)) {
    return code;
  }
  return conversion(printer, value, to);
}

std::string register_union(Printer& printer, DType type) {
  return fmt::format("union {{ {} value; {} bits; }}", printer.type_name(type),
                     printer.type_name(type.bytes() < 8    ? float32
                                       : type.bytes() == 8 ? float64
                                                           : type));
}

}  // namespace treadle::printing
