#pragma once

#include <cstdint>
#include <optional>

#include "schedule/mapping.hpp"
#include "schedule/partition.hpp"

namespace treadle::schedule {

/// The arguments of `tile_in_time` for one loop of the host.
struct TimeTiles {
  Symbol time;
  Symbols space;
  std::int64_t steps = 1;
  std::int64_t slope = 1;
};

/// Tiles for a CPU, if the body of the host's loop is a sequence of stencils over one space, and a
/// cache can hold several steps of a part of it.
[[nodiscard]] std::optional<TimeTiles> choose_time_tiles(const Problem& problem,
                                                         const Partition& partition,
                                                         const Partition::Sequence& body,
                                                         const Knobs& knobs);

}  // namespace treadle::schedule
