#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

#include "treadle/tune/tune.hpp"

namespace treadle::tuning {

/// One way to make a call, which has run once on fresh copies of the arguments.
struct Contender {
  std::function<void()> call;
  std::vector<Array> outputs;
};

/// The ways to make one call. Each is a text, which is also what is remembered.
struct Candidates {
  std::string name;
  std::string subject;  ///< All that the result depends on, but for the device.
  std::string first;    ///< It defines the results, and wins unless another is clearly faster.
  /// The most promising first. Not called if a result is remembered.
  std::function<std::vector<std::string>()> others;
  std::size_t compulsory = 0;  ///< So many of them are tried whatever the budget.
  /// Throws Error for one that is refused, or fails to build or launch.
  std::function<Contender(const std::string&)> start;
  /// Whether a remembered one, which another version may have stored, still applies.
  std::function<bool(const std::string&)> applies;
};

/// The fastest of the candidates that were measured.
[[nodiscard]] std::string search(const CommandQueue& queue, const Candidates& candidates,
                                 const TuneOptions& options);

}  // namespace treadle::tuning
