#pragma once

#include <cstdint>
#include <vector>

#include "lower/cpu/context.hpp"

namespace treadle::cpu {

/// A set of the loops around a statement: bit 0 is the outermost.
using LoopSet = std::uint64_t;

/// An access to an array, or the update of a scalar that is declared further out.
struct Site {
  Symbol name;
  Linear index{};
  LoopSet loops = 0;      ///< Those that it depends on.
  LoopSet irregular = 0;  ///< Those that it depends on through data.
  bool is_store = false;
  bool is_private = false;
  bool is_checked = false;
  bool is_small = false;  ///< Whether the whole array fits two vectors.
};

/// The arithmetic that depends on one set of loops, in cycles.
struct Work {
  LoopSet loops = 0;
  double scalar = 0;
  double vector = 0;
  double per_lane = 0;  ///< What has no vector form.
};

/// The statements directly inside one loop, as the cost model sees them.
struct Leaf {
  std::vector<const For*> loops;  ///< Outermost first.
  double executions = 1;
  std::vector<Site> sites{};
  std::vector<Work> work{};
  LoopSet divergent = 0;  ///< The loops whose iterations cannot reach it in step.
  int widest_bytes = 4;
  double latency = 0;  ///< Cycles that an iteration waits for the scalars of the one before.
  bool has_vector_form = true;
};

/// The leaves inside `root`, which must outlive them.
[[nodiscard]] std::vector<Leaf> survey(const Context& context, const For& root);

/// How many times the loop runs, or a guess.
[[nodiscard]] double expected_trips(const Context& context, const For& loop);

/// Whether values of this type can be the lanes of a vector.
[[nodiscard]] bool is_lane_type(DType type);
/// Whether `widen` computes the statement or expression on vectors, and not lane by lane.
[[nodiscard]] bool is_lane_wise(const Expr& expr);
[[nodiscard]] bool is_lane_wise(const Node& node);

}  // namespace treadle::cpu
