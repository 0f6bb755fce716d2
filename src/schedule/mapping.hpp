#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "schedule/fetch_ahead.hpp"
#include "schedule/lanes.hpp"
#include "schedule/nest.hpp"

namespace treadle::schedule {

/// Departures from the usual choices, which `tune` tries.
struct Knobs {
  std::size_t lanes = 0;  ///< Which of `rank_lanes` to take.
  int width = 0;          ///< Doublings of the block along the lanes.
  int depth = 0;          ///< Doublings of the work for each lane.
  bool flip_streaming = false;
  bool restructure = true;  ///< Inline, hoist and fuse.
  bool stage = true;        ///< Use copies in nearer memory.
};

/// `value`, doubled or halved `doublings` times, but at least 1.
[[nodiscard]] std::int64_t scaled(std::int64_t value, int doublings);
[[nodiscard]] std::int64_t power_above(std::int64_t value);

/// Two free loops: the stores run along one, and some loads along the other.
struct Crossing {
  const NestLoop* lanes = nullptr;
  const NestLoop* other = nullptr;
  std::vector<const NestAccess*> loads{};  ///< Those along `other` that a tile can hold.
};
/// `other` is null if no access crosses the lanes.
[[nodiscard]] Crossing crossing_of(const Nest& nest, const NestLoop* lanes);

/// Applies the transformations for one nest.
class Steps {
 public:
  explicit Steps(Kernel& kernel) : kernel_(kernel) {}

  struct Parts {
    Symbol outer;  ///< Empty if the loop was short enough to be taken whole.
    Symbol inner;
  };
  /// Splits off an inner loop of `length` and tags both parts. A loop that is never longer is
  /// tagged as the inner part.
  Parts split(Symbol iname, std::int64_t length, const std::string& outer_tag,
              const std::string& inner_tag, std::pair<int, int> slabs = {0, 0});
  void tag(Symbol iname, const std::string& tag);
  /// Empty names are left out.
  void nest(Symbols inames);
  /// Unrolls the short innermost loops of `nest` that are still as they were.
  void unroll_short_loops(const Nest& nest);

  /// The loops that fill a tile, named after the loops of the nest that they stand for.
  struct Fill {
    Symbol lanes;
    Symbol crossing;
  };
  enum class Rows : std::uint8_t { as_read, transposed };
  /// Copies the elements that `access` reads in the loops `swept` to local memory, in rows of odd
  /// multiples of `padding` elements, so that a column does not fall into one bank or cache set.
  Fill stage(const NestAccess& access, const Crossing& crossing, const Symbols& swept, Rows rows,
             std::int64_t padding);

  [[nodiscard]] Kernel& kernel() const { return kernel_; }

 private:
  Kernel& kernel_;
};

/// Whether the subscripts along a loop wrap or are clamped at its first and last iterations.
[[nodiscard]] std::pair<int, int> edge_slabs(const Nest& nest, const NestLoop* loop);

struct Mapped {
  /// Whether the work items of a group share the scratch arrays of an iteration of the band.
  bool shares_scratch = false;
  Symbols streamed{};
  std::optional<Traversal> traversal{};  ///< If the nest's arrays are to be fetched ahead.
};

/// Each schedules one nest.
Mapped map_for_cpu(Steps& steps, const Problem& problem, const Nest& nest, const Lanes& lanes,
                   const Knobs& knobs);
Mapped map_for_gpu(Steps& steps, const Problem& problem, const Nest& nest, const Lanes& lanes,
                   const Knobs& knobs);

/// Whether the nest is one reduction, or several side by side, that groups can share.
[[nodiscard]] bool can_reduce_across_groups(const Nest& nest, const NestLoop* reduction);

}  // namespace treadle::schedule
