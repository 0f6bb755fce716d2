#pragma once

#include <concepts>
#include <initializer_list>
#include <span>
#include <string_view>
#include <variant>

#include "treadle/runtime/executor.hpp"

/// Arithmetic on arrays of any layout, with NumPy's broadcasting and types. Each operation is a
/// generated kernel, compiled once for each device and set of types, and runs on the queue of its
/// first array without waiting. Each throws Error for shapes that do not broadcast, for arrays of
/// different contexts, and for types that the operation lacks.
namespace treadle {

/// An array or a number. A plain C++ number takes the array's type, as Python's do in NumPy.
struct Operand {
  Operand(const Array& array) : value(&array) {}    // NOLINT(*-explicit-*)
  Operand(const Number& number) : value(number) {}  // NOLINT(*-explicit-*)
  template <NumberLike T>
  Operand(const T& number)  // NOLINT(*-explicit-*)
      : value(dtype_of<T>().is_vector() ? Number(number) : Number::weak(number)) {}

  std::variant<const Array*, Number> value;
};

struct ArrayOptions {
  const Array* out = nullptr;  ///< Receives the result, converted to its type. May be an operand.
  DType dtype{};               ///< The type of a new result, if not the one that follows.
  ExecutorOptions executor{};
};

/// Evaluates a formula of the kernel language, in which `a`, `b`, `c`, ... are the operands:
///
///   elementwise("a*sin(b) + c", {2.0, x, y})
Array elementwise(std::string_view formula, std::span<const Operand> operands,
                  const ArrayOptions& options = {});
inline Array elementwise(std::string_view formula, std::initializer_list<Operand> operands,
                         const ArrayOptions& options = {}) {
  return elementwise(formula, std::span(operands), options);
}

/// `target = formula`, with the target as `a` and the operand as `b`. Throws Error if the target's
/// type would drop a fraction or an imaginary part of the result.
void update(const Array& target, std::string_view formula, const Operand& operand,
            const ExecutorOptions& options = {});
/// Sets every element to a number, or to the element of an array, converted to the target's type.
void fill(const Array& target, const Operand& value, const ExecutorOptions& options = {});
[[nodiscard]] Array astype(const Array& array, DType dtype, const ExecutorOptions& options = {});
/// `start`, `start + step`, ...: `count` numbers.
[[nodiscard]] Array arange(const CommandQueue& queue, std::int64_t count, const Number& start,
                           const Number& step, DType dtype, const ExecutorOptions& options = {});

// Each gives an array with no axes. Sums of small integers are 64 bits wide, as in NumPy.

[[nodiscard]] Array sum(const Array& array, const ArrayOptions& options = {});
/// The sum of the products of all the elements of two arrays of one shape.
[[nodiscard]] Array dot(const Array& a, const Array& b, const ArrayOptions& options = {});
/// As `dot`, with the conjugate of `a`.
[[nodiscard]] Array vdot(const Array& a, const Array& b, const ArrayOptions& options = {});
/// NaN if any element is. These two throw Error for an empty array.
[[nodiscard]] Array min(const Array& array, const ArrayOptions& options = {});
[[nodiscard]] Array max(const Array& array, const ArrayOptions& options = {});
[[nodiscard]] Array any(const Array& array, const ArrayOptions& options = {});
[[nodiscard]] Array all(const Array& array, const ArrayOptions& options = {});

template <class A, class B>
concept ArrayOperands = (std::same_as<A, Array> && std::convertible_to<B, Operand>) ||
                        (std::same_as<B, Array> && std::convertible_to<A, Operand>);

#define TREADLE_OPERATOR(op)                                                        \
  template <class A, class B>                                                       \
    requires ArrayOperands<A, B>                                                    \
  [[nodiscard]] Array operator op(const A& a, const B& b) {                         \
    return elementwise("a" #op "b", {a, b});                                        \
  }                                                                                 \
  inline const Array& operator op## = (const Array& target, const Operand& other) { \
    update(target, "a" #op "b", other);                                             \
    return target;                                                                  \
  }
TREADLE_OPERATOR(+)
TREADLE_OPERATOR(-)
TREADLE_OPERATOR(*)
TREADLE_OPERATOR(/)
#undef TREADLE_OPERATOR

[[nodiscard]] inline Array operator-(const Array& a) { return elementwise("-a", {a}); }

}  // namespace treadle
