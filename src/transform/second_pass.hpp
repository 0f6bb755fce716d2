#pragma once

#include "transform/editing.hpp"

namespace treadle {

/// `duplicated` is `kernel` with some statements moved to `copies` of its loops. If later
/// statements thereby get a second pass over arrays that earlier ones fill, this makes the copies
/// loops as first written, so that the pass is what the kernel means:
///
///   for i: t[i] = a[i]; o[i] = t[n-1-i]  =>  for i: t[i] = a[i]
///                                            for i_0: o[i_0] = t[n-1-i_0]
///
/// Otherwise it returns `duplicated`, which is checked as any schedule is: where a value flows from
/// a later statement to an earlier one, or through a scalar.
/// Cost: linear in the statements inside the loops; for a second pass, in the kernel.
[[nodiscard]] Kernel as_second_pass(const Kernel& kernel, const Kernel& duplicated,
                                    const Renaming& copies);

/// `plain` with the second pass that the schedule's `step` makes, if it makes one.
[[nodiscard]] Kernel with_meaning_of(const Kernel& plain, Step step);

}  // namespace treadle
