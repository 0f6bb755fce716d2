#pragma once

#include <string>

#include "treadle/ir/kernel.hpp"

namespace treadle {

struct ReductionOptions {
  /// Makes a scan of every triangular reduction, and refuses one that cannot become a scan.
  bool force_scan = false;
  /// The loop that scans sweep, where a reduction's bound names several.
  Symbol force_outer_iname_for_scan{};
  /// The statements to realise, as a match string; empty for all.
  std::string within{};
};

/// Turns reductions into statements on an accumulator:
///
///   y[i] = sum(j, a[i, j])  =>  acc_j = 0
///                               for j: acc_j = acc_j + a[i, j]
///                               y[i] = acc_j
///
/// A reduction over `l.N` becomes a tree in local memory, and one over `g.N` leaves a partial
/// result for each group that a second launch combines. A scan carries its accumulator from one
/// iteration of the sweep to the next. The last statement keeps the id. A statement whose types
/// are not known yet is checked, and left for `lower` to finish.
///
/// Cost: linear in the statements; the kernel itself is returned if it has no reduction.
[[nodiscard]] Kernel realize_reduction(const Kernel& kernel, const ReductionOptions& options = {});

/// `sum((i, j), e)` with `inames = "i"` becomes `sum(j, sum(i, e))`.
[[nodiscard]] Kernel split_reduction_inward(const Kernel& kernel, const Names& inames,
                                            const std::string& within = {});

/// `sum((i, j), e)` with `inames = "i"` becomes `sum(i, sum(j, e))`.
[[nodiscard]] Kernel split_reduction_outward(const Kernel& kernel, const Names& inames,
                                             const std::string& within = {});

}  // namespace treadle
