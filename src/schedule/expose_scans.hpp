#pragma once

#include <functional>

#include "schedule/strategy.hpp"

namespace treadle::schedule {

/// Rewrites the triangular reductions that are scans in all but form. One that shrinks as its loop
/// goes on runs backwards, and one along two axes becomes a scan of a scan:
///
///   y[i, j] = sum((p <= i, k <= j), x[p, k])  =>  t[p, j] = sum(k <= j, x[p, k])
///                                                 y[i, j] = sum(p <= i, t[p, j])
[[nodiscard]] Problem expose_scans(const Problem& problem);

/// Calls `action` on each reduction in a statement's value, with the loops around it.
void for_each_reduction(const Statement& statement,
                        const std::function<void(const Expr&, const Symbols&)>& action);

}  // namespace treadle::schedule
