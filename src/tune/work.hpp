#pragma once

#include <cstdint>

#include "treadle/runtime/executor.hpp"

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

}  // namespace treadle::tuning
