#pragma once

#include <string>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "treadle/support/symbol.hpp"

namespace treadle::printing {

using TakenNames = std::unordered_set<std::string>;

/// Different identifiers for `names`, none of them `taken`, that are safe in C, OpenCL C and CUDA.
/// An ordinary name stays as it is; a keyword, a macro or a built-in gains an underscore.
[[nodiscard]] std::vector<std::string> safe_names(const Symbols& names, TakenNames taken = {});

/// The same for a function that others link to, which must not be one of a standard library
/// either. The result joins `taken`.
[[nodiscard]] std::string safe_function_name(std::string_view name, TakenNames& taken);

}  // namespace treadle::printing
