#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "treadle/support/parallel.hpp"

namespace treadle::runtime {

/// Shares a function's groups among threads by how long they take, which it measures now and then.
/// A count of operations misjudges that by a factor of ten either way.
class alignas(64) Pace {
 public:
  /// Calls `body(first, last)` on ranges that cover the groups, each of about `work` operations.
  template <class Body>
  void run(std::int64_t groups, std::int64_t work, const Body& body) {
    const double total = static_cast<double>(groups) * static_cast<double>(work);
    if (groups == 1 || total < always_short) {
      body(0, groups);
      return;
    }
    Rate& rate = rate_for(total);
    const std::int64_t grain = grain_for(groups, total * rate.nanoseconds.load(relaxed));
    if (!rate.is_due()) {
      parallel_for(groups, grain, body);
      return;
    }
    parallel_for(groups, grain, [&](std::int64_t first, std::int64_t last) {
      const std::int64_t start = first == 0 ? now() : 0;
      body(first, last);
      if (first == 0) {
        rate.note(static_cast<double>(now() - start) / static_cast<double>(last) /
                  static_cast<double>(work));
      }
    });
  }

  /// Nanoseconds on a steady clock.
  [[nodiscard]] static std::int64_t now();

 private:
  static constexpr auto relaxed = std::memory_order_relaxed;
  static constexpr double always_short = 2048;
  static constexpr float usual_nanoseconds = 0.015F;

  /// Threads may overwrite each other's measurements, which are only estimates.
  struct Rate {
    [[nodiscard]] bool is_due();
    void note(double measured);

    std::atomic<float> nanoseconds = usual_nanoseconds;  ///< For an operation.
    std::atomic<float> latest = usual_nanoseconds;
    std::atomic<std::uint32_t> calls = 0;
  };

  [[nodiscard]] Rate& rate_for(double total);
  [[nodiscard]] static std::int64_t grain_for(std::int64_t groups, double nanoseconds);

  std::array<Rate, 16> rates_;  ///< By the logarithm of the work, since caches change the rate.
};

}  // namespace treadle::runtime
