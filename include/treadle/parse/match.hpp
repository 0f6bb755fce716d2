#pragma once

#include <string_view>
#include <vector>

#include "treadle/ir/kernel.hpp"

namespace treadle {

/// The statements that a match string such as "id:fill* and not writes:a" selects, in order.
/// Empty text selects all. Cost: a look-up for an id or a name without wildcards, else linear.
[[nodiscard]] std::vector<const Statement*> matching(const Kernel& kernel, std::string_view match);

/// Whether `text` fits a shell-style pattern.
[[nodiscard]] bool fits_glob(std::string_view pattern, std::string_view text);

}  // namespace treadle
