#pragma once

#include <cstdint>
#include <optional>

#include "treadle/ir/kernel.hpp"

namespace treadle {

/// The conditions under which a statement inside exactly `inames` runs. A loop that its own
/// constraints bound runs over all of them; any other is bounded by projecting its domain.
/// They name no other loop. The kernel's assumptions are not among them.
[[nodiscard]] Exprs iteration_constraints(const Kernel& kernel, const Symbols& inames);

/// `iteration_constraints` and the assumptions: all that is known inside `inames`.
[[nodiscard]] Exprs facts_within(const Kernel& kernel, const Symbols& inames);

/// The values that a loop takes for any values of the other loops, in terms of sizes (and of
/// scalars, where its bounds come from data).
struct LoopExtent {
  Expr first;
  Expr last;
  /// If there is a constant bound on the count: then `first + [0, *most)` covers the loop.
  std::optional<std::int64_t> most;
};

/// Throws Error if the loop is unbounded.
[[nodiscard]] LoopExtent extent_of(const Kernel& kernel, Symbol iname);

}  // namespace treadle
