#pragma once

#include <cstdint>
#include <vector>

#include "schedule/nest.hpp"

namespace treadle::schedule {

/// One loop of a scheduled nest: `count` steps of `step` iterations of a loop as it was.
struct Level {
  const NestLoop* loop = nullptr;
  std::int64_t count = 1;
  std::int64_t step = 1;
};

/// How a CPU runs through a nest. The loops that are not free lie between the two lists.
struct Traversal {
  std::vector<Level> outside;       ///< Free loops, outermost first.
  const NestLoop* lanes = nullptr;  ///< A free loop whose tile is innermost of all.
  std::int64_t length = 0;          ///< Of that tile.
  bool has_plain_stores = true;     ///< They go to long runs, one at a time, and so need no hint.
  Symbols skipped{};                ///< Arrays that need no hint.
};

/// Asks the cache for the large arrays of a nest some kilobytes ahead of their use, in the order of
/// the traversal. A processor does so itself only for the plainest runs, and not as far ahead.
[[nodiscard]] Kernel fetch_ahead(Kernel kernel, const Nest& nest, const Traversal& traversal,
                                 const Target& target);

}  // namespace treadle::schedule
