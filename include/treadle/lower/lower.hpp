#pragma once

#include "treadle/lower/program.hpp"

namespace treadle {

struct LowerOptions {
  /// 64-bit loops and offsets. Chosen anyway where constant sizes need them.
  bool wide_offsets = false;
  /// All groups along axis 0, for grids whose other axes are longer than a device allows.
  bool flat_grid = false;
  /// For source that others launch, which has exactly the kernel's arguments: subscripts that
  /// depend on data are not checked, since there is nowhere to report a fault.
  bool exported = false;
  /// A kernel with barriers gets one work item for each group, which loops over the others' work.
  bool without_barriers = false;
};

/// Orders the statements, checks the schedule against the reference order, places barriers and
/// builds the loop tree of each launch. The types of the inputs must be known.
///
/// Throws Error, with a witness where there is one, unless the schedule is proved to keep the
/// kernel's meaning and every subscript is proved in bounds or will be checked later.
/// Cost: linear in the statements.
[[nodiscard]] lowered::Program lower(const Kernel& kernel, const Target& target,
                                     const LowerOptions& options = {});

}  // namespace treadle
