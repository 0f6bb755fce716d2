#pragma once

#include "parse/lexer.hpp"
#include "treadle/ir/loop.hpp"

namespace treadle {

/// Reads one domain, as `parse_domain` takes it.
[[nodiscard]] Domain read_domain(Lexer& lexer);

/// Reads conditions, as `parse_conditions` takes them.
[[nodiscard]] Exprs read_conditions(Lexer& lexer);

}  // namespace treadle
