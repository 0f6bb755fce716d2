#pragma once

#include <string_view>

#include "treadle/ir/loop.hpp"

namespace treadle {

// Each throws Error, with the place, for text that does not parse.

[[nodiscard]] Expr parse_expression(std::string_view text);

/// Conditions in the notation of domains, such as "n, m >= 1 and n mod 4 = 0".
[[nodiscard]] Exprs parse_conditions(std::string_view text);

/// A domain such as "[n] -> {[i, j]: 0 <= i, j < n}".
[[nodiscard]] Domain parse_domain(std::string_view text);

}  // namespace treadle
