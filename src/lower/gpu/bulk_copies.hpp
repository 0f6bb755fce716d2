#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "lower/gpu/work.hpp"

namespace treadle::gpu {

/// A nest around one asynchronous assignment, which only the first work item of a group runs.
struct Fill {
  struct Dimension {
    Symbol iname;
    std::int64_t length = 0;
    std::int64_t step = 1;
  };
  std::vector<Dimension> dimensions;  ///< Outermost first.
  Exprs guards;
  Assign assignment;
};

/// Assignments of `Intrinsic::whole_tile`, and what must hold of the arguments for them.
struct BulkCopies {
  Block copies;
  Exprs conditions;
};

/// The fills of a loop as work for Hopper's copy engine, which feeds `wgmma` without the work
/// items. Nothing unless it can do all of them: each source must lie in one piece, already
/// swizzled, or be a box in a matrix of halves whose rows start on 16 bytes.
[[nodiscard]] std::optional<BulkCopies> as_bulk_copies(Work& work, const std::vector<Fill>& fills);

/// The `Intrinsic::matrix` of each box that a launch copies, in order of first use.
[[nodiscard]] Exprs matrices_of(const lowered::Launch& launch);

}  // namespace treadle::gpu
