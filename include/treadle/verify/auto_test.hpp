#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "treadle/ir/kernel.hpp"
#include "treadle/verify/interpret.hpp"

namespace treadle {

class CommandQueue;

/// `given` with a value for every other input. A size takes its `approximately`; floats are
/// uniform in [0, 1); integers are small, and valid where the kernel uses them as subscripts or
/// loop bounds. Throws Error for a size with no value and for an input with no type or shape.
[[nodiscard]] HostArguments random_arguments(const Kernel& kernel, const HostArguments& given = {},
                                             std::uint64_t seed = 0);

/// Nothing if `got` agrees with `expected`; otherwise the worst element, in words. Integers must
/// be equal. A float may be off by `tolerance` times the sum of its own magnitude and the mean
/// one, and must be infinite or NaN where the other is. The default tolerance suits the type.
[[nodiscard]] std::optional<std::string> find_mismatch(const HostArray& got,
                                                       const HostArray& expected,
                                                       std::optional<double> tolerance = {});

/// What `find_mismatch` allows by default.
[[nodiscard]] double tolerance_of(DType type);

struct AutoTestOptions {
  /// Sizes, scalars and arrays to use. The other inputs are drawn by `random_arguments`.
  HostArguments parameters{};
  Symbols weak{};  ///< As `interpret` takes them.
  /// Amounts of work in one call, each with its unit in `op_label`, such as "GFlops".
  std::vector<double> op_count{};
  std::vector<std::string> op_label{};
  /// Takes the place of `find_mismatch` at the tolerance of the kernel's least precise type.
  std::function<std::optional<std::string>(const HostArray& got, const HostArray& expected)>
      check_result{};
  bool do_check = true;
  int warmup_rounds = 2;
  /// Calls are repeated for about this long, and at least once.
  double timing_seconds = 0.2;
  std::uint64_t seed = 0;
};

struct AutoTestResult {
  double elapsed_wall = 0;      ///< Seconds for one call, with the arrays on the device.
  double ref_elapsed_wall = 0;  ///< Seconds that the reference took.
  std::int64_t timing_rounds = 0;
  std::vector<double> rates{};  ///< Each `op_count` over `elapsed_wall`.
  std::vector<std::string> op_label{};
  HostArguments outputs{};  ///< Of the first call.
};

/// Runs `test` on the queue's device, compares every output with that of `reference`, and times
/// it. The reference is interpreted; past `interpreted_operations` it is compiled for one thread,
/// without its schedule. Throws Error, naming the worst element, if an output differs.
AutoTestResult auto_test_vs_ref(const Kernel& reference, const CommandQueue& queue,
                                const Kernel& test, const AutoTestOptions& options = {});

inline constexpr double interpreted_operations = 5e8;

/// The timing of `auto_test_vs_ref` alone, for any work that `call` puts on the queue.
[[nodiscard]] AutoTestResult time_calls(const CommandQueue& queue,
                                        const std::function<void()>& call,
                                        const AutoTestOptions& options = {});

/// One line such as "1.52 ms a call, 176 GFlops/s".
[[nodiscard]] std::string to_string(const AutoTestResult& result);

}  // namespace treadle
