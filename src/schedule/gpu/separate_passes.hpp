#pragma once

#include "schedule/strategy.hpp"

namespace treadle::schedule {

/// On a GPU, where a few long rows or columns are each walked several times, gives every pass loops
/// of its own, so that it is a launch in which many groups share a row:
///
///   for i: (s = sum(j, x[i, j]);  for k: y[i, k] = x[i, k]/s)
///   =>  for i: s[i] = sum(j, x[i, j]);  for i_0, k: y[i_0, k] = x[i_0, k]/s[i_0]
///
/// The same goes for a long reduction inside a short one.
[[nodiscard]] Problem separate_passes(const Problem& problem);

}  // namespace treadle::schedule
