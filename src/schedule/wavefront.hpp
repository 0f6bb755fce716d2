#pragma once

#include <cstdint>
#include <string>

#include "schedule/mapping.hpp"

namespace treadle::schedule {

/// For two innermost loops that both carry a stencil's dependences, as in a Gauss-Seidel sweep:
/// runs `count` rows at once in a loop with `tag`, each a few columns behind the last, so that none
/// waits for another. Returns false, and does nothing, for any other nest.
bool skew_rows(Steps& steps, const Nest& nest, std::int64_t count, const std::string& tag);

}  // namespace treadle::schedule
