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

/// Sets `used` and `tag` from text such as `a$t[i, :]` or `f(i)`, and adds its footprint.
void parse_use(const Kernel& kernel, const std::string& text, StageRequest& request);

/// Makes loops over a footprint and puts a statement, written in terms of the offsets, in them.
/// `loops` has an entry for each axis. Those that exist already must run over the whole cover.
void spread_over(const Kernel& kernel, KernelEditor& editor, const Footprint& footprint,
                 const Exprs& cover, const std::vector<Loop>& loops, Statement& statement);

}  // namespace treadle
