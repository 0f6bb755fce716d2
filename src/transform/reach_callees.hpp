#pragma once

#include <functional>

#include "treadle/transform/registry.hpp"

namespace treadle {

/// Applies `step` to a kernel that has callees. `on_caller` applies it to the kernel alone.
///
/// A schedule goes to every kernel that has the names in it. A step that states meaning goes to the
/// caller, or to the callees if only they have the names. Throws the caller's Error if none does.
/// Cost: that of the step on each callee.
[[nodiscard]] Kernel apply_with_callees(const Kernel& kernel, const Step& step, Role role,
                                        const std::function<Kernel()>& on_caller);

}  // namespace treadle
