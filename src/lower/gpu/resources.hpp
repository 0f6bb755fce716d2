#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "treadle/lower/program.hpp"

namespace treadle::gpu {

/// A launch's local arrays in one piece of memory. Those whose uses a barrier separates overlap.
struct LocalMemory {
  std::vector<std::pair<const lowered::Storage*, std::int64_t>> offsets;
  std::int64_t bytes = 0;
  std::int64_t alignment = 16;
  std::int64_t separate_bytes = 0;  ///< If none overlapped.
};

[[nodiscard]] LocalMemory lay_out_local_memory(const lowered::Launch& launch);

/// How many groups of a launch that is multi-buffered or gathers in batches should fit a
/// multiprocessor at once, which tells the compiler how many registers it may take. 0 for any other
/// launch.
[[nodiscard]] std::int64_t resident_groups(const lowered::Launch& launch, const Target& target);

}  // namespace treadle::gpu
