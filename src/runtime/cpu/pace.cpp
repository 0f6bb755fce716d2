#include "runtime/cpu/pace.hpp"

#include <algorithm>
#include <bit>
#include <chrono>

namespace treadle::runtime {
namespace {

// In nanoseconds.
constexpr double least_for_a_thread = 1'200;  ///< If it is awake.
constexpr double worth_waking = 30'000;
/// Moving a piece's data to another core's cache costs more than a shorter piece would gain.
constexpr double shortest_piece = 10'000;

/// Whether this thread's last launch of some length ended so lately that its helpers are awake,
/// or else that more launches are likely to follow.
bool is_in_a_series(double nanoseconds) {
  thread_local std::int64_t last_end = 0;
  const std::int64_t start = Pace::now();
  const bool is_soon = std::chrono::nanoseconds(start - last_end) < helpers_patience;
  last_end = start + static_cast<std::int64_t>(std::min(nanoseconds, 1e12));
  return is_soon;
}

}  // namespace

std::int64_t Pace::now() { return std::chrono::steady_clock::now().time_since_epoch().count(); }

bool Pace::Rate::is_due() {
  const std::uint32_t count = calls.load(relaxed);
  calls.store(count + 1, relaxed);
  return count < 4 || count % 32 == 0;
}

void Pace::Rate::note(double measured) {
  // Page faults and other processes only ever lengthen a measurement. The floor keeps large
  // launches shared even where their time depends on data.
  const float sample = std::max(static_cast<float>(measured), usual_nanoseconds / 16);
  nanoseconds.store(std::min(sample, latest.load(relaxed)), relaxed);
  latest.store(sample, relaxed);
}

Pace::Rate& Pace::rate_for(double total) {
  const auto bits =
      std::bit_width(static_cast<std::uint64_t>(std::min(total, 1e18) / always_short));
  return rates_[std::min<std::size_t>(bits, rates_.size()) - 1];
}

std::int64_t Pace::grain_for(std::int64_t groups, double nanoseconds) {
  if (nanoseconds < 2 * least_for_a_thread ||
      (!is_in_a_series(nanoseconds) && nanoseconds < worth_waking)) {
    return groups;
  }
  const auto pieces = static_cast<std::int64_t>(
      std::max(std::min<double>(nanoseconds / least_for_a_thread, thread_count()),
               nanoseconds / shortest_piece));
  return (groups - 1) / pieces + 1;
}

}  // namespace treadle::runtime
