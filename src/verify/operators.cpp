#include <algorithm>
#include <cmath>
#include <functional>
#include <type_traits>
#include <utility>

#include "treadle/support/error.hpp"
#include "verify/cell.hpp"

namespace treadle::verify {
namespace {

using Bits = std::uint64_t;
using Complex = std::complex<double>;

template <class T>
T as(Cell cell) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(cell.integer);
  } else if constexpr (std::is_same_v<T, double>) {
    return cell.real;
  } else {
    return cell.number();
  }
}

template <class T, auto operation>
Cell lifted(Cell a, Cell b) {
  const auto result = operation(as<T>(a), as<T>(b));
  if constexpr (std::is_integral_v<decltype(result)>) {
    return integer_cell(static_cast<std::int64_t>(result));
  } else {
    return float_cell(result);
  }
}

/// The quotient rounded down and the remainder. Dividing an integer by zero gives zeros.
template <class T>
std::pair<T, T> divide_down(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    if (b == 0) {
      return {0, 0};
    }
    if (std::is_signed_v<T> && b == static_cast<T>(-1)) {
      return {static_cast<T>(-static_cast<Bits>(a)), 0};
    }
    const bool rounds_up = a % b != 0 && std::cmp_less(a, 0) != std::cmp_less(b, 0);
    return {a / b - (rounds_up ? 1 : 0), a % b + (rounds_up ? b : 0)};
  } else {
    const double left = std::fmod(a, b);
    if (b == 0) {
      return {a / b, left};
    }
    const bool rounds_up = left != 0 && (left < 0) != (b < 0);
    const double whole = std::round((a - left) / b) - (rounds_up ? 1 : 0);
    return {whole == 0 ? std::copysign(0.0, a / b) : whole,
            left == 0 ? std::copysign(0.0, b) : left + (rounds_up ? b : 0)};
  }
}

template <class T>
T by_squaring(T base, Bits exponent) {
  T result = 1;
  for (; exponent != 0; exponent >>= 1U, base *= base) {
    if ((exponent & 1U) != 0) {
      result *= base;
    }
  }
  return result;
}

/// NumPy refuses a negative exponent; here the exact result is truncated.
template <class T>
Bits integer_power(T base, T exponent) {
  const bool is_fraction = std::cmp_less(exponent, 0) && base != 1 && base != static_cast<T>(-1);
  return is_fraction ? 0 : by_squaring<Bits>(base, exponent);
}

Complex complex_power(Complex base, Complex exponent) {
  constexpr double most_multiplied = 100;
  const double count = std::fabs(exponent.real());
  if (exponent.imag() != 0 || count != std::floor(count) || count >= most_multiplied) {
    return base == 0.0 && exponent.real() > 0 ? 0 : std::pow(base, exponent);
  }
  const Complex product = by_squaring(base, static_cast<Bits>(count));
  return exponent.real() < 0 ? 1.0 / product : product;
}

/// What complex numbers are ordered by; any other number itself.
template <class T>
auto key(T value) {
  if constexpr (std::is_same_v<T, Complex>) {
    return std::pair(value.real(), value.imag());
  } else {
    return value;
  }
}

template <class T>
bool is_nan(T value) {
  return value != value;  // NOLINT(misc-redundant-expression)
}

/// The operators that every kind of number has. Signed sums and products wrap as `Ring`'s do.
template <class T, class Ring = T>
Binary common_operator(Op op) {
  switch (op) {
    case Op::add:
      return lifted<Ring, std::plus{}>;
    case Op::subtract:
      return lifted<Ring, std::minus{}>;
    case Op::multiply:
      return lifted<Ring, std::multiplies{}>;
    case Op::equal:
      return lifted<T, std::equal_to{}>;
    case Op::not_equal:
      return lifted<T, std::not_equal_to{}>;
    case Op::less:
      return lifted<T, [](T a, T b) { return key(a) < key(b); }>;
    case Op::less_equal:
      return lifted<T, [](T a, T b) { return key(a) <= key(b); }>;
    case Op::greater:
      return lifted<T, [](T a, T b) { return key(b) < key(a); }>;
    case Op::greater_equal:
      return lifted<T, [](T a, T b) { return key(b) <= key(a); }>;
    case Op::minimum:
      return lifted<T, [](T a, T b) { return is_nan(a) || key(a) < key(b) ? a : b; }>;
    case Op::maximum:
      return lifted<T, [](T a, T b) { return is_nan(a) || key(b) < key(a) ? a : b; }>;
    default:
      internal_error("the interpreter met an operator that its operands' type lacks");
  }
}

template <class T, class Ring = T>
Binary real_operator(Op op) {
  switch (op) {
    case Op::floor_divide:
      return lifted<T, [](T a, T b) { return divide_down(a, b).first; }>;
    case Op::modulo:
      return lifted<T, [](T a, T b) { return divide_down(a, b).second; }>;
    default:
      return common_operator<T, Ring>(op);
  }
}

template <class T>
Binary integer_operator(Op op) {
  constexpr Bits width = 64;
  switch (op) {
    case Op::power:
      return lifted<T, integer_power<T>>;
    case Op::shift_left:
      return lifted<Bits, [](Bits a, Bits b) { return b < width ? a << b : 0; }>;
    case Op::shift_right:
      return lifted<T, [](T a, Bits b) { return (b < width ? a >> b : a >> (width - 1) >> 1U); }>;
    case Op::bit_and:
      return lifted<Bits, std::bit_and{}>;
    case Op::bit_or:
      return lifted<Bits, std::bit_or{}>;
    case Op::bit_xor:
      return lifted<Bits, std::bit_xor{}>;
    default:
      return real_operator<T, Bits>(op);
  }
}

}  // namespace

Unary unary_operator(Op op, DType type) {
  if (op == Op::logical_not || (op == Op::bit_not && type.is_bool())) {
    return [](Cell a) { return integer_cell(a.integer == 0 ? 1 : 0); };
  }
  if (op == Op::bit_not) {
    return [](Cell a) { return integer_cell(~a.integer); };
  }
  if (type.is_float() || type.is_complex()) {
    return [](Cell a) { return float_cell(-a.number()); };
  }
  return [](Cell a) { return integer_cell(static_cast<std::int64_t>(-as<Bits>(a))); };
}

Binary binary_operator(Op op, DType type) {
  if (type.is_complex()) {
    return op == Op::divide  ? lifted<Complex, std::divides{}>
           : op == Op::power ? lifted<Complex, complex_power>
                             : common_operator<Complex>(op);
  }
  if (type.is_float()) {
    return op == Op::divide  ? lifted<double, std::divides{}>
           : op == Op::power ? lifted<double, [](double a, double b) { return std::pow(a, b); }>
                             : real_operator<double>(op);
  }
  return type == uint64 ? integer_operator<Bits>(op) : integer_operator<std::int64_t>(op);
}

}  // namespace treadle::verify
