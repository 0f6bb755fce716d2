#pragma once

#include <cstdint>
#include <unordered_map>
#include <variant>
#include <vector>

#include "treadle/ir/kernel.hpp"
#include "treadle/support/number.hpp"

/// What a call's arguments mean for a kernel, with no device involved.
namespace treadle {

/// An array without its elements.
struct ArrayLayout {
  DType dtype{};
  Shape shape{};
  Shape strides{};  ///< In elements. Empty for a dense row-major array.
};

struct GivenArgument {
  Symbol name{};
  std::variant<Number, ArrayLayout> value;
};

struct CallArgument {
  Symbol name{};
  int given = -1;  ///< Its place among the given arguments; -1 if it was left out.
  bool is_array = false;
  bool is_input = false;   ///< Its values before the call can reach a result.
  bool is_output = false;  ///< It is among the call's results.
  bool is_written = false;
  Number value{};  ///< Of a value argument, in the argument's type.
  /// Of an array, with an entry for each axis in `strides`: as given, or as the kernel declares
  /// it if it was left out.
  ArrayLayout layout{};
  Shape declared_strides{};  ///< Those that the kernel declares for an array of this shape.
};

struct Call {
  Kernel kernel;                        ///< With rules expanded and every variable typed.
  std::vector<CallArgument> arguments;  ///< One for each argument of the kernel, in order.
  /// The integer arguments that shapes, loops or subscripts name, given or solved for.
  std::unordered_map<Symbol, std::int64_t> sizes;

  /// The value of an integer expression of the sizes.
  [[nodiscard]] std::int64_t evaluate(const Expr& expr) const;
};

/// Gives untyped arguments the types of their values, solves for the sizes from the shapes, and
/// finds the shapes of the outputs that were left out. A weak number takes the type of what it
/// is combined with. The strides of a given array need not be those that the kernel declares.
///
/// Throws Error for an unknown or missing argument, a wrong type or shape, and a broken
/// assumption. What depends on the types alone is done once for each kernel and set of types.
[[nodiscard]] Call match_call(const Kernel& kernel, const std::vector<GivenArgument>& given);

/// How a kernel uses an argument, after what the user declared.
struct ArgumentUse {
  bool is_input = false;  ///< A call must give it, unless it is a size that the shapes decide.
  bool is_output = false;
  bool is_written = false;
  bool is_used = false;  ///< An argument that the kernel never names may be left out.
  bool is_size = false;  ///< A value that shapes, loops, subscripts or conditions name.
};

/// One for each argument, in order. Computed once for each kernel, which owns the result.
[[nodiscard]] const std::vector<ArgumentUse>& argument_uses(const Kernel& kernel);

}  // namespace treadle
