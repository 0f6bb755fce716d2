#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "lower/cpu/survey.hpp"

namespace treadle::cpu {

/// What a plan may do with one of a leaf's loops.
enum class Freedom : std::uint8_t {
  none,       ///< It runs one iteration at a time.
  whole,      ///< All its iterations are in the tile. It may supply lanes.
  lanes,      ///< It may supply lanes.
  reduction,  ///< It may supply lanes, which must be combined when it ends.
  tile,       ///< It may supply lanes, and any number of iterations to the tile.
};

/// How to run a leaf. Loops are given by their depth.
struct Plan {
  std::vector<std::int64_t> sizes;    ///< The iterations of each loop that run together.
  std::optional<std::size_t> fast{};  ///< The loop along which lanes are neighbours.
  std::optional<std::size_t> slow{};  ///< Supplies more lanes, where `fast` is too short.
  int lanes = 1;
  /// A loop along which the accesses that are far apart in lanes are neighbours. A square tile of
  /// the two is moved in whole vectors, and transposed.
  std::optional<std::size_t> across{};
  double cycles = 0;  ///< For each execution of the leaf.
};

enum class Layouts : std::uint8_t { fixed, open };

/// The cheapest plan by a model of loads, stores, arithmetic, latency and registers. Private arrays
/// cost nothing while their `layouts` are open.
[[nodiscard]] Plan best_plan(const Context& context, const Leaf& leaf,
                             const std::vector<Freedom>& freedoms, Layouts layouts);

/// The freedoms of an innermost nest of independent loops.
[[nodiscard]] std::vector<Freedom> innermost_freedoms(const Leaf& leaf);

}  // namespace treadle::cpu
