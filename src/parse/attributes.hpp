#pragma once

#include <string>

#include "parse/lexer.hpp"
#include "treadle/parse/builder.hpp"

namespace treadle {

/// Reads `{id=a, dep=b:c}` into `draft`. The lexer is at the brace.
void read_attributes(Lexer& lexer, Draft& draft);

/// The attributes of a statement of a kernel, in braces, such that nothing is left to infer.
[[nodiscard]] std::string attributes_text(const Statement& statement);

}  // namespace treadle
