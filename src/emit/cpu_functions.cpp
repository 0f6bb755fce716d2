// Transcendental functions of vectors. The commonest are inline, where they take less than half the
// time of a call: that saves every register, and libmvec leaves its vectors if one lane underflows.

#include <algorithm>
#include <array>
#include <span>
#include <string_view>

#include "emit/cpu_vectors.hpp"
#include "support/format.hpp"

namespace treadle::printing {
namespace {

/// Polynomials are Chebyshev fits, with the highest power first.
struct Format {
  int mantissa_bits;
  int bias;
  double ln2_high;  ///< Short enough that its product with an exponent is exact.
  double ln2_low;
  std::span<const double> exp;  ///< (exp(r) - 1 - r) / r², for |r| <= ln(2) / 2.
  std::span<const double> log;  ///< (2 atanh(s) / s - 2) / s², in s², for |s| <= 1/5.
};

constexpr std::array single_exp{0.0013926183587713494, 0.008363179052722578, 0.041666554617204574,
                                0.16666576989698775, 0.5};
constexpr std::array double_exp{
    2.510038549551032e-08,  2.7620088445409746e-07, 2.7557268459997064e-06, 2.4801521295954376e-05,
    0.00019841269863053618, 0.0013888888917213717,  0.008333333333330062,   0.04166666666662413,
    0.16666666666666669,    0.5000000000000001};
constexpr std::array single_log{0.2995560431602177, 0.39979017714644555, 0.6666671337904406};
constexpr std::array double_log{0.13604015707124079, 0.1321036048513262,  0.15388834677801916,
                                0.18181738454723026, 0.22222223037807243, 0.2857142856733919,
                                0.400000000000078,   0.6666666666666666};
constexpr Format single_format{23,         127,       0.693359375, -2.1219444005469057e-4,
                               single_exp, single_log};
constexpr Format double_format{52,         1023,      0x1.62e42feep-1, 1.9082149292705877e-10,
                               double_exp, double_log};

/// `body` with the format's numbers, and `p` as `polynomial` in `x`.
std::string with_constants(std::string_view body, const Format& format,
                           std::span<const double> polynomial, char x) {
  std::string horner = fmt::format("$T p = ($E){:a} - ($T){{}};\n", polynomial.front());
  for (const double coefficient : polynomial.subspan(1)) {
    horner += fmt::format("p = p * {} + ($E){:a};\n", x, coefficient);
  }
  return fmt::format(fmt::runtime(body), fmt::arg("polynomial", horner),
                     fmt::arg("bits", format.mantissa_bits), fmt::arg("bias", format.bias),
                     fmt::arg("high", format.ln2_high), fmt::arg("low", format.ln2_low),
                     fmt::arg("reach", format.bias * 0.85),
                     fmt::arg("suffix", &format == &single_format ? "ps" : "pd"));
}

// a = n ln(2) + r. Past `reach` the result is 0 or infinite, and a NaN passes through.
constexpr std::string_view clamp_in_x86 = R"(const $T reach = ($E){reach} - ($T){{}};
__asm__("vmin{suffix} %0, %1, %0\n\tvmax{suffix} %0, %2, %0" : "+&v"(a) : "v"(reach), "v"(-reach));
)";
constexpr std::string_view clamp_in_c = R"(const $T reach = ($E){reach} - ($T){{}};
const $I above = a > reach, below = a < -reach;
a = ($T)((($I)a & ~(above | below)) | (($I)reach & above) | (($I)-reach & below));
)";
constexpr std::string_view reduced_exp = R"(const $T shifter = ($E)0x1.8p{bits} - ($T){{}};
const $T shifted = a * ($E)0x1.71547652b82fep0 + shifter;
const $T n = shifted - shifter;
const $T r = a - n * ($E){high:a} - n * ($E){low:a};
{polynomial}p = (p * r + 1) * r + 1;
)";
constexpr std::string_view scale_in_avx512 =
    R"(__asm__("vscalef{suffix} %1, %0, %0" : "+v"(p) : "v"(n));
return p;)";
// Two factors reach the subnormal and the infinite results.
constexpr std::string_view scale_in_c =
    R"(const $I half = ($I)(n * ($E)0.5 + shifter) - ($I)shifter;
const $I rest = ($I)shifted - ($I)shifter - half;
return p * ($T)((half + {bias}) << {bits}) * ($T)((rest + {bias}) << {bits});)";

// a = 2^e m, with m in [3/4, 3/2). For 0, infinity and what has no logarithm, e or m gives the
// result.
constexpr std::string_view split_in_avx512 = R"($T m, e, rest;
__asm__("vgetmant{suffix} $11, %1, %0" : "=v"(m) : "v"(a));
__asm__("vgetexp{suffix} %1, %0" : "=v"(e) : "v"(a));
__asm__("vgetexp{suffix} %1, %0" : "=v"(rest) : "v"(m));
e -= rest;
)";
constexpr std::string_view split_in_c = R"(const $T one = 1 - ($T){{}}, endless = one / 0;
const $T shifter = ($E)0x1.8p{bits} - ($T){{}};
const $I is_tiny = a < ($E)0x2p-{bias}, is_usual = (a > 0) & (a < endless);
const $I word = ($I)(a * ($T)(($I)one + ((is_tiny & {bits}) << {bits})));
const $I power = (word - ($I)(one * ($E)0.75)) >> {bits};
const $T m = ($T)(word - (power << {bits}));
const $T usual = ($T)(($I)shifter + power - (is_tiny & {bits})) - shifter;
const $I other = (($I)-endless & (a == 0)) | (($I)a & (a > 0)) | ~(a >= 0);
const $T e = ($T)((($I)usual & is_usual) | (other & ~is_usual));
)";
// log(1 + f) = 2 atanh(s), and 2 s = f - s f.
constexpr std::string_view reduced_log = R"(const $T f = m - 1, s = f / (2 + f), z = s * s;
{polynomial}return e * ($E)0x1.62e42fefa39efp-1 + (f - s * (f - z * p));)";

std::optional<Code> inline_function(Printer& printer, const Expr& expr, std::string_view function) {
  const Target& target = printer.program().target;
  const bool in_x86 = fits_x86_register(target, expr->type);
  const bool in_avx512 = in_x86 && target.instruction_set == InstructionSet::avx512;
  const Format& format = expr->type.element() == float32 ? single_format : double_format;
  std::string body;
  if (function == "exp") {
    body = with_constants(fmt::format("{}{}{}", in_x86 ? clamp_in_x86 : clamp_in_c, reduced_exp,
                                      in_avx512 ? scale_in_avx512 : scale_in_c),
                          format, format.exp, 'r');
  } else if (function == "log" && (in_avx512 || !in_x86 || !has_vector_library)) {
    // With AVX2, libmvec's is the faster.
    body =
        with_constants(fmt::format("{}{}", in_avx512 ? split_in_avx512 : split_in_c, reduced_log),
                       format, format.log, 'z');
  } else {
    return std::nullopt;
  }
  return call_helper(printer, function, expr, expr->type, body);
}

/// glibc's libmvec. Older versions lack some functions, so each is a weak symbol.
std::optional<Code> library_call(Printer& printer, const Expr& expr, std::string_view function) {
  static constexpr auto functions = std::to_array<std::string_view>(
      {"exp",   "log",   "sin",   "cos",  "pow",   "tan",   "asin",  "acos", "atan",
       "atan2", "sinh",  "cosh",  "tanh", "asinh", "acosh", "atanh", "exp2", "expm1",
       "log2",  "log10", "log1p", "cbrt", "erf",   "erfc",  "hypot"});
  const DType type = expr->type;
  if (!has_vector_library || !fits_x86_register(printer.program().target, type) ||
      std::ranges::find(functions, function) == functions.end()) {
    return std::nullopt;
  }
  const bool takes_two = expr->operands.size() == 2;
  const std::string scalar = fmt::format("{}{}", function, type.element() == float32 ? "f" : "");
  const std::string symbol = fmt::format("_ZGV{}N{}{}_{}",
                                         type.bytes() == 64   ? 'e'
                                         : type.bytes() == 32 ? 'd'
                                                              : 'b',
                                         type.lanes, takes_two ? "vv" : "v", scalar);
  printer.define(std::string(vector_library_key), [] { return "/* Needs libmvec. */"; });
  printer.define(symbol, [&] {
    return fmt::format("extern {0} {1}({0}{2}) __attribute__((weak, const));",
                       printer.type_name(type), symbol,
                       takes_two ? ", " + printer.type_name(type) : "");
  });
  return call_helper(
      printer, function, expr, type,
      fmt::format("if (__builtin_expect({0} != 0, 1)) return {0}(a{2});\nfor (int k = 0; k < $N; "
                  "++k) a[k] = __builtin_{1}(a[k]{3});\nreturn a;",
                  symbol, scalar, takes_two ? ", b" : "", takes_two ? ", b[k]" : ""));
}

}  // namespace

std::optional<Code> cpu_function(Printer& printer, const Expr& expr, std::string_view function) {
  auto code = inline_function(printer, expr, function);
  return code ? code : library_call(printer, expr, function);
}

}  // namespace treadle::printing
