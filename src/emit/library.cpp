#include <algorithm>
#include <array>
#include <cctype>
#include <limits>

#include "emit/parts.hpp"
#include "support/format.hpp"
#include "treadle/analysis/functions.hpp"
#include "treadle/support/error.hpp"

namespace treadle::printing {
namespace {

enum Kinds : std::uint8_t {
  others = 0,
  signeds = 1,
  unsigneds = 2,
  integers = signeds | unsigneds,
  reals = 4,
  complexes = 8,
};

/// A helper in the C that all dialects share. In its text, for an operand type:
///
///   $T  the type             $R  its real part        $O  the other complex type
///   $V  its unsigned twin    $U  its arithmetic word  $W  its width in bits
///   $I  infinity             $f, @f, #f  the function f on $T, on $R and on $U
struct Row {
  std::string_view name;
  Kinds kinds;
  char result;  ///< T, R, or B for bool.
  std::string_view parameters;
  std::string_view body;
};

constexpr std::string_view one = "$T a";
constexpr std::string_view two = "$T a, $T b";

// Division by zero, shifts past the width and NaN give what NumPy gives. Signed divisions have no
// branch, which would keep a compiler from sharing those that are alike. For 16 bits, a
// float's error is less than the half that is added, and vectors can divide floats.
constexpr auto rows = std::to_array<Row>({
    {"floor_divide", signeds, 'T', two,
     "const $T d = b == 0 || b == -1 ? 1 : b;\n"
     "const $T is_negative = a != 0 && (a ^ d) < 0;\n"
     "const $T whole = $W <= 16 ? ($T)((int)((a + (d < 0 ? -0.5f : 0.5f)) * (1.0f / d)) - "
     "is_negative)\n"
     "                          : ($T)(a / d - ((a % d != 0) & is_negative));\n"
     "return b == 0 ? 0 : b == -1 ? ($T)(0 - ($U)a) : whole;"},
    {"modulo", signeds, 'T', two,
     "const $T rest = a % (b == 0 || b == -1 ? 1 : b);\n"
     "return (rest != 0) & ((rest ^ b) < 0) ? rest + b : rest;"},
    {"floor_divide", unsigneds, 'T', two, "return b == 0 ? 0 : a / b;"},
    {"modulo", unsigneds, 'T', two, "return b == 0 ? 0 : a % b;"},
    {"power", integers, 'T', two,
     "if (b < 1 && b != 0 && a != 1 && a != ($T)-1) return 0;\n"
     "$U result = 1, base = ($U)a;\n"
     "for ($V n = ($V)b; n != 0; n >>= 1, base *= base) {\n"
     "  if (n & 1) result *= base;\n"
     "}\n"
     "return ($T)result;"},
    {"shift_left", integers, 'T', two, "return ($V)b < $W ? ($T)(($U)a << b) : 0;"},
    {"shift_right", signeds, 'T', two, "return a >> (($V)b < $W ? b : $W - 1);"},
    {"shift_right", unsigneds, 'T', two, "return b < $W ? a >> b : 0;"},
    {"minimum", integers, 'T', two, "return a < b ? a : b;"},
    {"maximum", integers, 'T', two, "return a > b ? a : b;"},
    {"abs", signeds, 'T', one, "return a < 0 ? ($T)(0 - ($U)a) : a;"},
    {"abs", unsigneds, 'T', one, "return a;"},
    {"popcount", integers, 'T', one, "return ($T)#count_ones(($U)($V)a);"},
    {"clz", integers, 'T', one,
     "return ($T)(a == 0 ? $W : #leading_zeros(($U)($V)a) - (8 * sizeof($U) - $W));"},
    {"mul_hi", integers, 'T', two,
     "if ($W < 32) return ($T)((($U)a * ($U)b) >> ($W & 31));\n"
     "const $U high = #high_product(($U)a, ($U)b);\n"
     "return ($T)(high - (a < 1 && a != 0 ? ($U)b : 0) - (b < 1 && b != 0 ? ($U)a : 0));"},

    {"modulo", reals, 'T', two,
     "const $T rest = $fmod(a, b);\n"
     "if (rest == 0) return $copysign(($T)0, b);\n"
     "return (rest < 0) != (b < 0) ? rest + b : rest;"},
    {"floor_divide", reals, 'T', two,
     "if (b == 0) return a / b;\n"
     "const $T rest = $fmod(a, b);\n"
     "const $T times = $rint((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0));\n"
     "return times == 0 ? $copysign(times, a / b) : times;"},
    // The test for NaN stands apart, so that the rest is one instruction and no branch.
    {"minimum", reals, 'T', two, "return a != a ? a : a < b ? a : b;"},
    {"maximum", reals, 'T', two, "return a != a ? a : a > b ? a : b;"},
    {"square", reals, 'T', one, "return a * a;"},
    {"whole_power", reals, 'T', "$T a, int b",
     "const int n = b < 0 ? -b : b;\n"
     "const $T a2 = a * a, a4 = a2 * a2, a8 = a4 * a4;\n"
     "$T result = n & 1 ? a : 1;\n"
     "if (n & 2) result *= a2;\n"
     "if (n & 4) result *= a4;\n"
     "if (n & 8) result *= a8;\n"
     "if (n & 16) result *= a8 * a8;\n"
     "return b < 0 ? 1 / result : result;"},
    {"rsqrt", reals, 'T', one, "return 1 / $sqrt(a);"},
    {"bessel_first_kind", reals, 'T', "$T a, int b", "return $jn(b, a);"},
    {"bessel_second_kind", reals, 'T', "$T a, int b", "return $yn(b, a);"},
    {"isnan", reals, 'B', one, "return a != a;"},
    {"isinf", reals, 'B', one, "return $fabs(a) == $I;"},
    {"isfinite", reals, 'B', one, "return $fabs(a) < $I;"},
    {"signbit", reals, 'B', one, "return $copysign(($T)1, a) < 0;"},
    {"to_bfloat16", reals, 'H', one,
     "union { float value; unsigned bits; } x;\n"
     "x.value = a;\n"
     "const unsigned rounded = a != a ? x.bits | 0x400000u : x.bits + 0x7fffu + (x.bits >> 16 & "
     "1);\n"
     "return (unsigned short)(rounded >> 16);"},

    {"make", complexes, 'T', "$R re, $R im", "const $T z = {re, im};\nreturn z;"},
    {"resize", complexes, 'T', "$O a", "return $make(($R)a.re, ($R)a.im);"},
    {"real", complexes, 'R', one, "return a.re;"},
    {"imag", complexes, 'R', one, "return a.im;"},
    {"abs", complexes, 'R', one, "return @hypot(a.re, a.im);"},
    {"conj", complexes, 'T', one, "return $make(a.re, -a.im);"},
    {"negate", complexes, 'T', one, "return $make(-a.re, -a.im);"},
    {"add", complexes, 'T', two, "return $make(a.re + b.re, a.im + b.im);"},
    {"subtract", complexes, 'T', two, "return $make(a.re - b.re, a.im - b.im);"},
    {"scale", complexes, 'T', "$T a, $R b", "return $make(a.re * b, a.im * b);"},
    {"multiply", complexes, 'T', two,
     "return $make(a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re);"},
    {"square", complexes, 'T', one, "return $multiply(a, a);"},
    // Smith's method, which does not square the divisor and so does not overflow.
    {"divide", complexes, 'T', two,
     "if (b.re == 0 && b.im == 0) return $make(a.re / @fabs(b.re), a.im / @fabs(b.re));\n"
     "if (@fabs(b.re) >= @fabs(b.im)) {\n"
     "  const $R ratio = b.im / b.re, size = b.re + b.im * ratio;\n"
     "  return $make((a.re + a.im * ratio) / size, (a.im - a.re * ratio) / size);\n"
     "}\n"
     "const $R ratio = b.re / b.im, size = b.im + b.re * ratio;\n"
     "return $make((a.re * ratio + a.im) / size, (a.im * ratio - a.re) / size);"},
    {"equal", complexes, 'B', two, "return a.re == b.re && a.im == b.im;"},
    {"not_equal", complexes, 'B', two, "return !$equal(a, b);"},
    {"less", complexes, 'B', two, "return a.re < b.re || (a.re == b.re && a.im < b.im);"},
    {"less_equal", complexes, 'B', two, "return $less(a, b) || $equal(a, b);"},
    {"greater", complexes, 'B', two, "return $less(b, a);"},
    {"greater_equal", complexes, 'B', two, "return $less_equal(b, a);"},
    {"minimum", complexes, 'T', two, "return $less(a, b) || !$equal(a, a) ? a : b;"},
    {"maximum", complexes, 'T', two, "return $less(b, a) || !$equal(a, a) ? a : b;"},
    {"sqrt", complexes, 'T', one,
     "if (a.re == 0 && a.im == 0) return $make(0, a.im);\n"
     "if (@isinf(a.im)) return $make($I, a.im);\n"
     "const $R large = @sqrt(@fabs(a.re) / 2 + @hypot(a.re / 2, a.im / 2));\n"
     "const $R other = a.im / (2 * large);\n"
     "return a.re >= 0 ? $make(large, other) : $make(@fabs(other), @copysign(large, a.im));"},
    {"exp", complexes, 'T', one,
     "const $R size = @exp(a.re);\n"
     "return a.im == 0 ? $make(size, a.im) : $make(size * @cos(a.im), size * @sin(a.im));"},
    // Near the unit circle the logarithm of the rounded magnitude would lose every digit.
    {"log", complexes, 'T', one,
     "const $R size = $abs(a), x = @fmax(@fabs(a.re), @fabs(a.im));\n"
     "const $R y = @fmin(@fabs(a.re), @fabs(a.im));\n"
     "const $R re = 2 * size > 1 && size < 2 ? @log1p((x - 1) * (x + 1) + y * y) / 2 : "
     "@log(size);\n"
     "return $make(re, @atan2(a.im, a.re));"},
    {"power", complexes, 'T', two,
     "if (b.im == 0 && b.re == @trunc(b.re) && @fabs(b.re) < 100) {\n"
     "  $T result = $make(1, 0);\n"
     "  for (int n = (int)@fabs(b.re); n != 0; n >>= 1, a = $square(a)) {\n"
     "    if (n & 1) result = $multiply(result, a);\n"
     "  }\n"
     "  return b.re < 0 ? $divide($make(1, 0), result) : result;\n"
     "}\n"
     "if (a.re == 0 && a.im == 0 && b.re > 0) return $make(0, 0);\n"
     "return $exp($multiply(b, $log(a)));"},
    {"sinh", complexes, 'T', one,
     "return $make(@sinh(a.re) * @cos(a.im), a.im == 0 ? a.im : @cosh(a.re) * @sin(a.im));"},
    {"cosh", complexes, 'T', one,
     "return $make(@cosh(a.re) * @cos(a.im), a.im == 0 ? a.im : @sinh(a.re) * @sin(a.im));"},
    {"tanh", complexes, 'T', one,
     "const $R c = @cos(a.im), s = @sin(a.im), h = @sinh(a.re);\n"
     "if (@fabs(a.re) > 22) return $make(@copysign(($R)1, a.re), s * c / h / h);\n"
     "return $make(h * @cosh(a.re) / (h * h + c * c), s * c / (h * h + c * c));"},
    {"sin", complexes, 'T', one,
     "const $T z = $sinh($make(-a.im, a.re));\nreturn $make(z.im, -z.re);"},
    {"cos", complexes, 'T', one, "return $cosh($make(-a.im, a.re));"},
    {"tan", complexes, 'T', one,
     "const $T z = $tanh($make(-a.im, a.re));\nreturn $make(z.im, -z.re);"},
});

Kinds kind_of(DType type) {
  if (type.is_integer()) {
    return type.is_signed() ? signeds : unsigneds;
  }
  return type.is_float() ? reals : type.is_complex() ? complexes : others;
}

DType type_for(char letter, DType type) {
  switch (letter) {
    case 'B':
      return boolean;
    case 'H':
      return bfloat16;
    case 'O':
      return type == complex64 ? complex128 : complex64;
    case 'R':
    case '@':
      return type.real_part();
    case 'U':
    case '#':
      return arithmetic_word(type);
    case 'V':
      return unsigned_twin(type);
    default:
      return type;
  }
}

std::string filled_in(Printer& printer, std::string_view text, DType type) {
  std::string result;
  for (std::size_t at = 0; (at = text.find_first_of("$@#")) != std::string_view::npos;) {
    result.append(text.substr(0, at));
    const char letter = text[at + 1];
    std::size_t end = at + 2;
    if (letter == 'W') {
      result += std::to_string(8 * type.bytes());
    } else if (letter == 'I') {
      result +=
          literal(printer, real(std::numeric_limits<double>::infinity(), type.real_part())).text;
    } else if (std::isupper(letter) != 0) {
      result += printer.type_name(type_for(letter, type));
    } else {
      end = text.find('(', at);
      result +=
          library_function(printer, text.substr(at + 1, end - at - 1), type_for(text[at], type));
    }
    text.remove_prefix(end);
  }
  return result.append(text);
}

}  // namespace

std::string library_function(Printer& printer, std::string_view function, DType type) {
  if (std::string own = printer.builtin(function, type); !own.empty()) {
    return own;
  }
  const std::string key = fmt::format("{}_{}", function, mangled(type));
  if (printer.is_defined(key)) {
    return "tr_" + key;
  }
  const auto* row = std::ranges::find_if(rows, [&](const Row& each) {
    return each.name == function && (each.kinds & kind_of(type)) != 0;
  });
  if (row == rows.end()) {
    throw Error(ErrorCode::unsupported, fmt::format("'{}' does not take {}", function, type),
                "convert its operands to another type");
  }
  const std::string parameters = filled_in(printer, row->parameters, type);
  return printer.helper(key, type_for(row->result, type), parameters,
                        filled_in(printer, row->body, type));
}

std::string_view name_of(Op op) {
  static constexpr auto names = std::to_array<std::string_view>(
      {"select",      "negate",     "bit_not",      "logical_not",   "add",    "subtract",
       "multiply",    "divide",     "floor_divide", "modulo",        "power",  "minimum",
       "maximum",     "shift_left", "shift_right",  "bit_and",       "bit_or", "bit_xor",
       "less",        "less_equal", "greater",      "greater_equal", "equal",  "not_equal",
       "logical_and", "logical_or", "quotient",     "rest"});
  constexpr auto first = static_cast<std::size_t>(Op::select);
  static_assert(first + names.size() == static_cast<std::size_t>(Op::remainder) + 1);
  return op == Op::cast ? "convert" : names.at(static_cast<std::size_t>(op) - first);
}

bool is_c_math(std::string_view function) {
  static const auto names = [] {
    std::unordered_set<std::string_view> all{"pow", "ldexp", "jn", "yn"};
    for (const BuiltinFunction& row : builtin_functions()) {
      if (row.typing == Typing::floating) {
        all.insert(row.name);
      }
    }
    all.erase("conj");
    all.erase("rsqrt");
    return all;
  }();
  return names.contains(function);
}

DType unsigned_twin(DType type) {
  switch (type.bytes()) {
    case 1:
      return uint8;
    case 2:
      return uint16;
    default:
      return arithmetic_word(type);
  }
}

DType arithmetic_word(DType type) { return type.bytes() == 8 ? uint64 : uint32; }

}  // namespace treadle::printing
