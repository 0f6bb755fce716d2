#pragma once

#include <string>

#include "parse/lexer.hpp"
#include "treadle/ir/step.hpp"

// Values and calls in Python's spelling, as kernel files hold them.

namespace treadle {

/// A bare name, such as `float32` or `np.float32`, reads as the string of its last part.
[[nodiscard]] Value read_value(Lexer& lexer);

/// `name(1, key="text")`, or as a script has it: `knl = lp.name(knl, 1, key="text")`.
[[nodiscard]] Step read_call(Lexer& lexer);

/// With arrays and kernels in full.
[[nodiscard]] std::string full_text(const Value& value);
[[nodiscard]] std::string full_text(const Step& step);

}  // namespace treadle
