#pragma once

#include <vector>

#include "treadle/ir/kernel.hpp"

/// Kernels that call kernels: `[i]: y[i] = f([j]: x[j])`.
namespace treadle {

/// The one of `kernels` that no other calls, with the others as its callees.
/// Throws Error if two different kernels have one name.
[[nodiscard]] Kernel merge(const std::vector<Kernel>& kernels);

/// Replaces each call of one callee by its statements, on the caller's arrays.
/// An input that an output overlaps is copied first. Throws Error if arguments and parameters do
/// not agree in number, size or type, or if a callee calls itself.
/// Cost: linear in the kernel and in the statements made.
[[nodiscard]] Kernel inline_callable_kernel(const Kernel& kernel, Symbol function_name);

/// Inlines every call. Cost: none if there are no callees.
[[nodiscard]] Kernel inline_callees(const Kernel& kernel);

/// Renames a callee, or the kernel itself, and the calls of it.
[[nodiscard]] Kernel rename_callable(const Kernel& kernel, Symbol old_name, Symbol new_name);

}  // namespace treadle
