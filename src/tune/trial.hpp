#pragma once

#include <chrono>
#include <functional>
#include <string>

#include "schedule/strategy.hpp"
#include "treadle/runtime/executor.hpp"

/// What tuning and explaining share.
namespace treadle::tuning {

class Stopwatch {
 public:
  [[nodiscard]] double seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

/// The arguments, with random values for the other inputs if they are sizes and scalars alone.
[[nodiscard]] Arguments with_inputs(const Kernel& kernel, Arguments arguments);

/// The arguments on the queue's device, with a copy of each array that the kernel writes.
[[nodiscard]] Arguments own_copies(const Kernel& kernel, const CommandQueue& queue,
                                   const Arguments& arguments);

/// The median time of one call, from repeating it for about `duration` seconds.
[[nodiscard]] double time_call(const std::function<void()>& call, const CommandQueue& queue,
                               double duration);

/// `kernel` after the steps of `scheduled`, which was made from its typed form.
[[nodiscard]] Kernel with_steps(const Kernel& kernel, const std::vector<Step>& steps);

/// Such as "1.52 ms".
[[nodiscard]] std::string time_text(double seconds);
/// Such as "1.52 G" for `unit` "" and "1.52 GB/s" for "B/s".
[[nodiscard]] std::string amount_text(double amount, std::string_view unit);

}  // namespace treadle::tuning
