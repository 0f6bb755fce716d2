#pragma once

#include <chrono>
#include <cstdint>

namespace treadle {

/// How many threads `parallel_for` uses: $TREADLE_NUM_THREADS, else this process's share of the
/// cores that it may run on.
[[nodiscard]] int thread_count();

/// How long the other threads stay awake after a call, ready for the next.
inline constexpr std::chrono::microseconds helpers_patience{100};

using RangeFunction = void (*)(const void* state, std::int64_t first, std::int64_t last);
void parallel_for(std::int64_t count, std::int64_t grain, RangeFunction body, const void* state);

/// Calls `body(first, last)` on disjoint ranges that cover [0, count), from several threads, and
/// returns when all have ended. A range of `grain` or fewer is not divided, so a small count
/// stays on the calling thread. A thread tends to get the same part from call to call.
/// An exception from `body` is rethrown. Works in a forked child.
template <class Body>
void parallel_for(std::int64_t count, std::int64_t grain, const Body& body) {
  const RangeFunction call = [](const void* state, std::int64_t first, std::int64_t last) {
    (*static_cast<const Body*>(state))(first, last);
  };
  parallel_for(count, grain, call, &body);
}

}  // namespace treadle
