#pragma once

#include "schedule/mapping.hpp"

namespace treadle::schedule {

/// For a CPU and two loops that both carry a stencil's dependences, as in a Gauss-Seidel sweep:
/// runs several rows at once, each a few columns behind the last, so that no step waits for the one
/// before it. Returns false, and does nothing, for any other nest.
bool skew_rows(Steps& steps, const Nest& nest, const Knobs& knobs);

}  // namespace treadle::schedule
