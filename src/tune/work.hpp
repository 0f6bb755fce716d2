#pragma once

#include <cstdint>

#include "treadle/runtime/executor.hpp"
#include "treadle/tune/explain.hpp"

namespace treadle::tuning {

/// The fields of `Explanation` of the same names.
struct Work {
  DType type = float32;
  double operations = 0;
  double effort = 0;  ///< The operations, each weighed by how many additions take as long.
  double bytes = 0;
  double footprint = 0;  ///< The bytes of all the arrays, each counted once.
  std::int64_t launches = 0;
  bool is_estimate = false;
};

[[nodiscard]] Work count_work(const BoundCall& call);

/// The same without the operations.
[[nodiscard]] Work count_traffic(const BoundCall& call);

/// `explain` for a kernel whose caller knows its operations better than its loop bounds tell.
[[nodiscard]] Explanation explain_counted(const Kernel& kernel, const CommandQueue& queue,
                                          const Arguments& arguments, double operations,
                                          DType type);

}  // namespace treadle::tuning
