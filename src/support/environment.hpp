#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace treadle {

/// The value of an environment variable; empty if it is not set.
[[nodiscard]] std::string_view environment(const char* name);
/// Nothing if it is not set. Throws Error unless it is a whole number of at least `least`.
[[nodiscard]] std::optional<std::int64_t> environment_number(const char* name, std::int64_t least);

/// This process's place among those that an MPI launcher started on this machine.
struct LocalRank {
  int rank = 0;
  int count = 1;
};
[[nodiscard]] LocalRank local_rank();

/// How many forks lie between this process and the one that first asked.
[[nodiscard]] int fork_depth();

}  // namespace treadle
