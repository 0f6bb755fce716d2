#pragma once

#include <array>
#include <string>
#include <string_view>

#include "treadle/ir/kernel.hpp"

// The parts of a kernel as text that parses back to them.

namespace treadle {

inline constexpr int kernel_file_version = 1;

/// By `Nesting::Source`.
inline constexpr auto nesting_sources =
    std::to_array<std::string_view>({"for", "priority", "schedule"});

/// The present loops, and the former ones that the kernel still names, as they were declared.
[[nodiscard]] Symbols named_loops(const Kernel& kernel);

[[nodiscard]] std::string to_string(const Domain& domain);
[[nodiscard]] std::string to_string(const Rule& rule);

}  // namespace treadle
