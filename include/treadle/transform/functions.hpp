#pragma once

#include "treadle/transform/settings.hpp"

namespace treadle {

/// Lets statements call a function that is written in the target's language. It must have no side
/// effect. One name may be registered for several types of parameters.
/// Throws Error if a type is missing.
[[nodiscard]] Kernel register_function(const Kernel& kernel, const UserFunction& function);

/// Replaces the kernel's `name`, `target`, `options`, `silenced_warnings` or `preambles`, each
/// given as a kernel file states it.
[[nodiscard]] Kernel change_settings(const Kernel& kernel, const NamedValues& values);

}  // namespace treadle
