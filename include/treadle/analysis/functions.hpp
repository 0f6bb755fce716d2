#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "treadle/ir/expr.hpp"

/// The functions that kernels may call without declaring them.
///
/// After `with_types`, the only calls left are of user functions and of the rows of
/// `builtin_functions()`, with the operand types that `Typing` states. On vectors they work lane by
/// lane. `with_types` rewrites the other spellings:
///
///   min, max, pow, pown, powr    Op::minimum, Op::maximum, Op::power
///   clamp, dot, mad, mix, step, sign, degrees, radians, exp10, mul24, mad24   arithmetic
///   arcsin, conjugate, native_sin, half_sin, ...   asin, conj, sin, ...
///   abs of a float; real, imag, conj of a real     fabs; the operand or zero
///   make_float4, make_uint2, ...                   make_vector
///   indexof(a[i, j]), indexof_vec                  the offset; the element is not read
///   float32(x), int64(x), ...                      Op::cast
namespace treadle {

enum class Typing : std::uint8_t {
  floating,   ///< The operands and the result have one floating type, or complex if allowed.
  integral,   ///< The operands and the result have one integer type.
  magnitude,  ///< `abs` of a signed integer, of its own type; the real type of a complex operand.
  predicate,  ///< A floating operand and a bool result.
  scaled,     ///< `ldexp`: a floating operand, an int32, and a result like the first.
  vector,     ///< `make_vector`: an operand for each lane of the result, of the element's type.
  random,     ///< A counter and a key as `RandomFunction` gives them, and bits like the counter.
};

struct BuiltinFunction {
  std::string_view name;  ///< OpenCL's, and Random123's at its default number of rounds.
  int arity = 1;          ///< 0 for any.
  Typing typing = Typing::floating;
  bool takes_complex = false;
};

[[nodiscard]] std::span<const BuiltinFunction> builtin_functions();
/// Null unless `name` is one of `builtin_functions()`.
[[nodiscard]] const BuiltinFunction* find_builtin(Symbol name);

/// Whether a kernel may call `name` without declaring it, under any spelling.
[[nodiscard]] bool is_builtin_function(Symbol name);
/// Whether `expr` is a call of `indexof` or `indexof_vec`, which reads only the subscripts.
[[nodiscard]] bool is_indexof(const Expr& expr);

/// `{philox,threefry}{2,4}x{32,64}`, bare or with `_f32` or `_f64` for floats in [0, 1).
struct RandomFunction {
  Symbol generator;  ///< The name without the suffix.
  DType counter;
  DType key;  ///< Philox's has half the lanes of its counter.
  DType result;
};
[[nodiscard]] std::optional<RandomFunction> find_random_function(Symbol name);

/// One expression for each result of a built-in function that has several: the random values and
/// the next counter of `values, next = philox4x32_f32(counter, key)`, or those of `sincos` and
/// `make_tuple`.
/// Evaluate all before storing any. Any other expression is its own only result.
[[nodiscard]] Exprs results_of(const Expr& call);

/// The literal that a name such as `M_PI`, `FLT_MAX`, `INT_MIN` or `INFINITY` stands for, or null.
[[nodiscard]] Expr named_constant(Symbol name);

}  // namespace treadle
