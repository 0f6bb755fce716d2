#pragma once

#include <string>
#include <vector>

#include "transform/footprint.hpp"
#include "treadle/transform/staging.hpp"

/// The common part of `precompute` and `add_prefetch`.
namespace treadle {

struct StageRequest {
  Symbol used{};  ///< The rule or the array.
  Symbol tag{};
  Rule rule{};  ///< What a use stands for. Its name and parameters suggest names for what is made.
  Symbols swept{};
  /// Arguments that span what is computed, with "lo:hi" for a range; if none, all uses do.
  std::vector<std::vector<std::string>> footprints{};
  Symbol usual_temporary{};
  PrecomputeOptions options{};
};

[[nodiscard]] Kernel stage(const Kernel& kernel, StageRequest request);

}  // namespace treadle
