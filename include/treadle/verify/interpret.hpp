#pragma once

#include <functional>
#include <map>

#include "treadle/ir/kernel.hpp"
#include "treadle/support/host_array.hpp"

namespace treadle {

/// A kernel's arguments by name. A scalar is an array with no axes. An array is indexed as the
/// kernel indexes it, whatever strides the kernel declares.
using HostArguments = std::map<Symbol, HostArray>;

/// Runs the kernel as first written, without its schedule, one statement instance at a time in
/// the reference order and with NumPy's arithmetic. It shares nothing with code generation.
///
/// Sizes that are not passed follow from shapes, and untyped arguments take the type passed,
/// except that the scalars named in `weak` take that of what they are combined with.
/// Returns the outputs; one that is not passed starts as zeros. `arguments` are left as they are.
/// Throws Error for a subscript outside its array, and for arguments that do not fit the kernel.
/// `poll` is called every 65,536 iterations, and stops the run by throwing.
/// Cost: some nanoseconds an operation.
[[nodiscard]] HostArguments interpret(const Kernel& kernel, const HostArguments& arguments,
                                      const Symbols& weak = {},
                                      const std::function<void()>& poll = {});

}  // namespace treadle
