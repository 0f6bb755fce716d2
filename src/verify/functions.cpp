#include <Random123/philox.h>
#include <Random123/threefry.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <map>
#include <string_view>

#include "treadle/support/error.hpp"
#include "verify/cell.hpp"

namespace treadle::verify {
namespace {

using Bits = std::uint64_t;
using Complex = std::complex<double>;
using Table = std::map<std::string_view, Function>;

template <double (*function)(double)>
Cell of_one(const Cell* x, DType /*type*/) {
  return float_cell(function(x[0].real));
}

template <double (*function)(double, double)>
Cell of_two(const Cell* x, DType /*type*/) {
  return float_cell(function(x[0].real, x[1].real));
}

template <double (*function)(int, double)>
Cell of_order(const Cell* x, DType /*type*/) {
  return float_cell(function(static_cast<int>(x[1].integer), x[0].real));
}

template <auto function>
Cell of_complex(const Cell* x, DType /*type*/) {
  return float_cell(function(x[0].number()));
}

template <auto test>
Cell predicate(const Cell* x, DType /*type*/) {
  return integer_cell(test(x[0].real) ? 1 : 0);
}

double reciprocal_root(double x) { return 1 / std::sqrt(x); }

/// `lgamma` itself writes a global.
double log_gamma(double x) {
  int sign = 0;
  return ::lgamma_r(x, &sign);
}

Cell fused_multiply_add(const Cell* x, DType type) {
  const auto single = [&](int k) { return static_cast<float>(x[k].real); };
  return float_cell(type == float32 ? std::fma(single(0), single(1), single(2))
                                    : std::fma(x[0].real, x[1].real, x[2].real));
}

/// Neighbouring floats of one sign have neighbouring bit patterns.
Cell next_after(const Cell* x, DType type) {
  const double from = x[0].real;
  const double to = x[1].real;
  if (std::isunordered(from, to) || from == to) {
    return float_cell(std::isnan(from) ? from : to);
  }
  const Codec floats = codec_of(type);
  const Codec bits = codec_of(type == float64 ? uint64 : type == float32 ? uint32 : uint16);
  std::array<std::byte, sizeof(double)> room{};
  floats.store(room.data(), float_cell(from == 0 ? std::copysign(0.0, to) : from));
  const bool outward = from == 0 || (from < to) == (from > 0);
  bits.store(room.data(), integer_cell(bits.load(room.data()).integer + (outward ? 1 : -1)));
  return floats.load(room.data());
}

int width_of(DType type) { return 8 * static_cast<int>(type.bytes()); }
Bits bits_of(Cell x, DType type) { return x.integer & ~Bits{0} >> (64 - width_of(type)); }

Cell high_product(const Cell* x, DType type) {
  const auto wide = [&](int k) -> __uint128_t {
    return type.is_signed() ? __int128_t{x[k].integer} : __int128_t{bits_of(x[k], type)};
  };
  return integer_cell(static_cast<std::int64_t>(wide(0) * wide(1) >> width_of(type)));
}

Cell integer_magnitude(const Cell* x, DType type) {
  return type.is_signed() && x->integer < 0 ? unary_operator(Op::negate, type)(*x) : *x;
}

const Table& float_functions() {
  static const Table table{
      {"sqrt", of_one<std::sqrt>},
      {"exp", of_one<std::exp>},
      {"log", of_one<std::log>},
      {"sin", of_one<std::sin>},
      {"cos", of_one<std::cos>},
      {"tan", of_one<std::tan>},
      {"sinh", of_one<std::sinh>},
      {"cosh", of_one<std::cosh>},
      {"tanh", of_one<std::tanh>},
      {"asin", of_one<std::asin>},
      {"acos", of_one<std::acos>},
      {"atan", of_one<std::atan>},
      {"asinh", of_one<std::asinh>},
      {"acosh", of_one<std::acosh>},
      {"atanh", of_one<std::atanh>},
      {"exp2", of_one<std::exp2>},
      {"expm1", of_one<std::expm1>},
      {"log2", of_one<std::log2>},
      {"log10", of_one<std::log10>},
      {"log1p", of_one<std::log1p>},
      {"logb", of_one<std::logb>},
      {"cbrt", of_one<std::cbrt>},
      {"rsqrt", of_one<reciprocal_root>},
      {"erf", of_one<std::erf>},
      {"erfc", of_one<std::erfc>},
      {"tgamma", of_one<std::tgamma>},
      {"lgamma", of_one<log_gamma>},
      {"fabs", of_one<std::fabs>},
      {"floor", of_one<std::floor>},
      {"ceil", of_one<std::ceil>},
      {"trunc", of_one<std::trunc>},
      {"round", of_one<std::round>},
      {"rint", of_one<std::rint>},
      {"atan2", of_two<std::atan2>},
      {"hypot", of_two<std::hypot>},
      {"fmin", of_two<std::fmin>},
      {"fmax", of_two<std::fmax>},
      {"fdim", of_two<std::fdim>},
      {"fmod", of_two<std::fmod>},
      {"remainder", of_two<std::remainder>},
      {"copysign", of_two<std::copysign>},
      {"nextafter", next_after},
      {"fma", fused_multiply_add},
      {"bessel_first_kind", of_order<::jn>},
      {"bessel_second_kind", of_order<::yn>},
      {"ldexp",
       [](const Cell* x, DType) {
         return float_cell(std::ldexp(x[0].real, static_cast<int>(x[1].integer)));
       }},
      {"isnan", predicate<[](double x) { return std::isnan(x); }>},
      {"isinf", predicate<[](double x) { return std::isinf(x); }>},
      {"isfinite", predicate<[](double x) { return std::isfinite(x); }>},
      {"signbit", predicate<[](double x) { return std::signbit(x); }>},
  };
  return table;
}

const Table& complex_functions() {
  static const Table table{
      {"sqrt", of_complex<[](Complex z) { return std::sqrt(z); }>},
      {"exp", of_complex<[](Complex z) { return std::exp(z); }>},
      {"log", of_complex<[](Complex z) { return std::log(z); }>},
      {"sin", of_complex<[](Complex z) { return std::sin(z); }>},
      {"cos", of_complex<[](Complex z) { return std::cos(z); }>},
      {"tan", of_complex<[](Complex z) { return std::tan(z); }>},
      {"sinh", of_complex<[](Complex z) { return std::sinh(z); }>},
      {"cosh", of_complex<[](Complex z) { return std::cosh(z); }>},
      {"tanh", of_complex<[](Complex z) { return std::tanh(z); }>},
      {"conj", of_complex<[](Complex z) { return std::conj(z); }>},
      {"abs", of_complex<[](Complex z) { return std::abs(z); }>},
      {"real", of_complex<[](Complex z) { return z.real(); }>},
      {"imag", of_complex<[](Complex z) { return z.imag(); }>},
  };
  return table;
}

const Table& integer_functions() {
  static const Table table{
      {"abs", integer_magnitude},
      {"mul_hi", high_product},
      {"popcount",
       [](const Cell* x, DType type) { return integer_cell(std::popcount(bits_of(*x, type))); }},
      {"clz",
       [](const Cell* x, DType type) {
         return integer_cell(std::countl_zero(bits_of(*x, type)) - 64 + width_of(type));
       }},
  };
  return table;
}

template <class Cipher>
Bits generate(const Bits* words, std::size_t lane) {
  typename Cipher::ctr_type counter{};
  typename Cipher::key_type key{};
  std::copy_n(words, counter.size(), counter.begin());
  std::copy_n(words + counter.size(), key.size(), key.begin());
  return Cipher{}(counter, key)[lane];
}

}  // namespace

Function builtin_function(Symbol name, DType type) {
  const Table& table = type.is_complex() ? complex_functions()
                       : type.is_float() ? float_functions()
                                         : integer_functions();
  const auto found = table.find(name.str());
  if (found == table.end()) {
    internal_error("the interpreter lacks the function " + name.str() + " of " + to_string(type));
  }
  return found->second;
}

Generator random_generator(Symbol name) {
  static const std::map<std::string_view, Generator> table{
      {"philox2x32", generate<r123::Philox2x32>},
      {"philox2x64", generate<r123::Philox2x64>},
      {"philox4x32", generate<r123::Philox4x32>},
      {"philox4x64", generate<r123::Philox4x64>},
      {"threefry2x32", generate<r123::Threefry2x32>},
      {"threefry2x64", generate<r123::Threefry2x64>},
      {"threefry4x32", generate<r123::Threefry4x32>},
      {"threefry4x64", generate<r123::Threefry4x64>},
  };
  return table.at(name.str());
}

}  // namespace treadle::verify
