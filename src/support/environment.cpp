#include "support/environment.hpp"

#include <fmt/format.h>
#include <pthread.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>

#include "treadle/support/error.hpp"

namespace treadle {
namespace {

/// The variables that hold the local rank and the local count. Slurm comes last, since it also
/// sets its own around the others.
constexpr std::array<std::array<const char*, 2>, 5> launchers{{
    {"OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"},
    {"MV2_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_LOCAL_SIZE"},
    {"MPI_LOCALRANKID", "MPI_LOCALNRANKS"},
    {"PALS_LOCAL_RANKID", "PALS_LOCAL_SIZE"},
    {"SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE"},
}};

/// Slurm writes a count as "4(x2),3".
int leading_number(std::string_view text) {
  int number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return std::clamp(number, 0, 1 << 20);
}

}  // namespace

std::string_view environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::optional<std::int64_t> environment_number(const char* name, std::int64_t least) {
  const std::string_view text = environment(name);
  if (text.empty()) {
    return std::nullopt;
  }
  std::int32_t number = 0;
  const auto [end, failure] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (failure != std::errc{} || end != text.data() + text.size() || number < least) {
    throw Error(ErrorCode::argument_value, fmt::format("{} is '{}'", name, text),
                fmt::format("set it to a whole number of at least {}, or unset it", least));
  }
  return number;
}

LocalRank local_rank() {
  for (const auto& [rank_name, count_name] : launchers) {
    if (!environment(rank_name).empty()) {
      const int rank = leading_number(environment(rank_name));
      return {rank, std::max(rank + 1, leading_number(environment(count_name)))};
    }
  }
  return {};
}

int fork_depth() {
  static int depth = 0;  // Written only in a new child, which has one thread.
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] { ++depth; });
  return depth;
}

}  // namespace treadle
