#pragma once

#include <string>
#include <vector>

#include "transform/uses.hpp"

namespace treadle {

/// Made-up uses for footprints that the caller states, such as {"i", ":"} for `a[i, :]`. Each
/// range is a loop of its own. A loop that was split takes its value from the real `uses`.
[[nodiscard]] std::vector<UseSite> stated_footprint(
    const Kernel& kernel, Symbol name, const std::vector<std::vector<std::string>>& footprints,
    const std::vector<UseSite>& uses);

}  // namespace treadle
