#pragma once

#include <vector>

#include "schedule/mapping.hpp"
#include "schedule/partition.hpp"

namespace treadle::schedule {

/// Drops the axes of temporaries that only one iteration of a nest's band uses at a time.
[[nodiscard]] Kernel shrink_temporaries(const Problem& problem, const Partition& partition);

/// Puts each temporary in the memory that its users share, and lets those in global memory whose
/// lives do not overlap take the same room. `mapped` has an entry for each nest.
[[nodiscard]] Kernel place_temporaries(Kernel kernel, const Problem& problem,
                                       const Partition& partition,
                                       const std::vector<Mapped>& mapped);

}  // namespace treadle::schedule
