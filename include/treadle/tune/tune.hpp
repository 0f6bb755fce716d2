#pragma once

#include <cstddef>
#include <functional>
#include <optional>

#include "treadle/runtime/executor.hpp"
#include "treadle/schedule/auto_schedule.hpp"

namespace treadle {

/// `kernel` with the schedule that a call with these arguments gives it, on the queue's device or
/// on `target`. Nothing is compiled.
[[nodiscard]] Kernel auto_schedule(const Kernel& kernel, const CommandQueue& queue,
                                   const Arguments& arguments,
                                   const std::optional<Target>& target = {});

struct TuneProgress {
  std::size_t tried = 0;
  std::size_t candidates = 0;
  double elapsed = 0;        ///< Seconds since the search began.
  double first_seconds = 0;  ///< For one call with the schedule that the search started from.
  double best_seconds = 0;
};

struct TuneOptions {
  double budget = 10;         ///< In seconds. No candidate is started after it has passed.
  bool remember = true;       ///< Look the result up in the disk cache, and store it there.
  bool progress_bar = false;  ///< On standard error.
  /// Called after each candidate. Returning false ends the search with the best so far.
  std::function<bool(const TuneProgress&)> keep_going{};
};

/// `kernel` with the fastest of the schedules that were measured on these arguments. The search
/// starts from the kernel's own schedule and that of `auto_schedule`, and another takes their
/// place only if it gives the same results and is clearly faster. A candidate that is refused, or
/// fails to build or launch, is skipped. The arguments are left as they are. If there is no
/// array among them, the inputs are drawn by `random_arguments`.
///
/// The result is remembered by kernel, types, layouts, device and size class. A search that ran
/// out of time is made again for a larger budget.
/// Throws Error if the call itself is wrong.
[[nodiscard]] Kernel tune(const Kernel& kernel, const CommandQueue& queue,
                          const Arguments& arguments, const TuneOptions& options = {});

}  // namespace treadle
