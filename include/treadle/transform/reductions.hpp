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
/// iteration of the sweep to the next; the sweep may be split, with its outermost part over groups
/// and its innermost over work items. The last statement keeps the id. A statement whose types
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

/// Gives each reduction its own copy of the loops that it shares with another.
/// Only `inames` are copied, if any are given.
[[nodiscard]] Kernel make_reduction_inames_unique(const Kernel& kernel, const Names& inames = {},
                                                  const std::string& within = {});

/// Computes each reduction once, outside the loops that its value does not depend on:
///
///   y[i, j] = x[i, j] / sum(k, x[i, k])  =>  for i: t = sum(k, x[i, k])
///                                                   for j: y[i, j] = x[i, j] / t
///
/// One that depends on inner loops is kept in an array over them. One under a condition stays.
/// Those over the loops `inames` are kept for all the loops around them, in nests of their own.
[[nodiscard]] Kernel hoist_reductions(const Kernel& kernel, const std::string& within = {},
                                      const Names& inames = {});

}  // namespace treadle
