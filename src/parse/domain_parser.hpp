#pragma once

#include <string_view>

#include "parse/lexer.hpp"
#include "treadle/ir/loop.hpp"

namespace treadle {

/// Reads one domain, as `parse_domain` takes it. Appends to `sizes` those of `[n, m] ->`.
[[nodiscard]] Domain read_domain(Lexer& lexer, Symbols& sizes);
[[nodiscard]] Domain parse_domain(std::string_view text, Symbols& sizes);

/// Reads conditions, as `parse_conditions` takes them.
[[nodiscard]] Exprs read_conditions(Lexer& lexer);

}  // namespace treadle
