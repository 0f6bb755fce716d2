#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "treadle/runtime/executor.hpp"

namespace treadle {

/// What simple kernels reach on a device.
struct DeviceLimits {
  double bytes_per_second = 0;       ///< Read and written by a copy.
  double operations_per_second = 0;  ///< A multiply-add counts as two.
  double launch_seconds = 0;
};

/// Measures the limits for arithmetic in `type` and for arrays of about `bytes` in all, which may
/// fit a cache. Takes about a second; the results are kept in the disk cache.
[[nodiscard]] DeviceLimits measure_limits(const CommandQueue& queue, DType type,
                                          std::int64_t bytes);

enum class Limit : std::uint8_t { memory, arithmetic, launches, dependence };

struct Explanation {
  std::string kernel;
  std::string device;
  std::vector<Step> schedule;
  bool is_automatic = false;
  /// Loops that stay sequential, each with its dependence, and schedules that were refused.
  std::vector<std::string> notes;

  DType type{};           ///< In which most of the arithmetic is done.
  double operations = 0;  ///< On data; subscripts do not count.
  double bytes = 0;       ///< In each launch, an array counts once if read and once if written.
  std::int64_t launches = 0;
  bool is_estimate = false;  ///< Loop bounds come from data, so the counts are rough.

  double seconds = 0;  ///< Measured for one call.
  DeviceLimits limits;
  Limit bound_by = Limit::memory;
  /// The time that the tightest limit allows, over the time measured.
  double share_of_limit = 0;
};

/// Runs the kernel on copies of the arguments, and sets its rate beside the device's limits.
/// If there is no array among them, the inputs are drawn by `random_arguments`.
[[nodiscard]] Explanation explain(const Kernel& kernel, const CommandQueue& queue,
                                  const Arguments& arguments);

[[nodiscard]] std::string to_string(Limit limit);
[[nodiscard]] std::string to_string(const Explanation& explanation);
/// The roofline, with the kernel as a point under it.
[[nodiscard]] std::string to_svg(const Explanation& explanation);

}  // namespace treadle
