#pragma once

#include "treadle/ir/kernel.hpp"

namespace treadle {

/// Replaces statement `call` by the statements of `callee`, which has no rules and no calls.
/// The call's id remains, as a statement that does nothing and follows all of them.
[[nodiscard]] Kernel inline_call(const Kernel& caller, Symbol call, const Kernel& callee);

}  // namespace treadle
