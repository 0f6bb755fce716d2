#pragma once

#include <string>
#include <vector>

#include "transform/stage.hpp"

namespace treadle {

/// Made-up uses for footprints that the caller states, such as {"i", ":"} for `a[i, :]`. Each
/// range is a loop of its own. A loop that was split takes its value from the real `uses`.
[[nodiscard]] std::vector<UseSite> stated_footprint(
    const Kernel& kernel, Symbol name, const std::vector<std::vector<std::string>>& footprints,
    const std::vector<UseSite>& uses);

/// Sets `used` and `tag` from text such as `a$t[i, :]` or `f(i)`, and adds its footprint.
void parse_use(const Kernel& kernel, const std::string& text, StageRequest& request);

}  // namespace treadle
