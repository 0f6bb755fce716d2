#pragma once

#include <string>
#include <utility>
#include <vector>

#include "treadle/ir/kernel.hpp"

/// Transformations of a kernel's options, types and sizes.
namespace treadle {

using NamedValues = std::vector<std::pair<std::string, Value>>;

/// Sets fields of `Options` by name. Options of loopy that have no effect here are accepted.
/// Throws Error for any other name.
void set_option(Options& options, const std::string& name, const Value& value);
[[nodiscard]] Kernel set_options(const Kernel& kernel, const NamedValues& options);
[[nodiscard]] Kernel set_options(const Kernel& kernel, const Options& options);

using DTypes = std::vector<std::pair<Names, DType>>;

/// Throws Error for an unknown name, or a variable that has another type already.
[[nodiscard]] Kernel add_dtypes(const Kernel& kernel, const DTypes& dtypes);
/// Also infers the types that follow; all of them must if `expect_completion`.
[[nodiscard]] Kernel add_and_infer_dtypes(const Kernel& kernel, const DTypes& dtypes,
                                          bool expect_completion = false);
[[nodiscard]] Kernel infer_unknown_types(const Kernel& kernel, bool expect_completion = false);

/// Replaces value arguments by constants. Throws Error if that breaks an assumption.
/// Cost: linear in the variables and in what names them.
[[nodiscard]] Kernel fix_parameters(const Kernel& kernel,
                                    const std::vector<std::pair<std::string, Expr>>& values);

/// Adds conditions on the sizes, such as "n mod 4 = 0". They are checked at each call.
[[nodiscard]] Kernel assume(const Kernel& kernel, const std::string& assumptions);

/// Expands rules and infers the types that can be.
[[nodiscard]] Kernel preprocess_kernel(const Kernel& kernel);

}  // namespace treadle
