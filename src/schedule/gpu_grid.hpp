#pragma once

#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "schedule/mapping.hpp"

namespace treadle::schedule {

inline constexpr std::int64_t warp = 32;

/// How many iterations of some loops a work item takes side by side. It is 1 for the others.
class RegisterTile {
 public:
  [[nodiscard]] std::int64_t of(const NestLoop* loop) const;
  [[nodiscard]] std::int64_t size() const;
  void multiply(const NestLoop* loop, std::int64_t factor) {
    factors_[loop->name] = of(loop) * factor;
  }

  bool shares_loads = false;

 private:
  std::map<Symbol, std::int64_t> factors_;
};

/// The groups and work items of one nest, as its loops are dealt out to them.
class GpuGrid {
 public:
  GpuGrid(Steps& steps, const Problem& problem, const Nest& nest, const Knobs& knobs);

  Steps& steps;
  const Problem& problem;
  const Nest& nest;
  const Knobs& knobs;
  const std::int64_t usual_group;
  const double capacity;  ///< The work items that the device holds at once.

  /// The free loops that are not placed yet, the fastest last.
  [[nodiscard]] const std::vector<const NestLoop*>& open_loops() const { return open_; }
  [[nodiscard]] std::int64_t group_size() const { return group_size_; }
  /// `items`, or as many as the device allows in a group.
  [[nodiscard]] std::int64_t allowed(std::int64_t items) const;

  /// Takes the next axis of the group for so many work items, and gives its tag.
  std::string add_axis(std::int64_t items);
  /// Gives each group `length` iterations of a loop. Returns the loop over those.
  Symbol in_blocks(const NestLoop* loop, std::int64_t length, std::pair<int, int> slabs = {0, 0});
  /// Leaves a free loop to run inside each group. Returns its name.
  Symbol keep_inside(const NestLoop* loop);
  /// Gives `items` work items along the next axis their part of `tile` along a free loop.
  void place(const NestLoop* loop, std::int64_t items, const RegisterTile& tile);
  /// Places the open loops, the fastest first, on the axes left until there are about `items`.
  void fill_group(std::int64_t items, const RegisterTile& tile = {});
  /// Deals a loop of `trips` to the `items` of an axis, each of which takes `turns` at a time.
  void deal(Symbol iname, std::int64_t trips, std::int64_t items, const std::string& tag,
            std::int64_t turns);
  /// Deals the iterations of several loops of constant length to the `items` of axis 0.
  void deal_together(Symbols inames, std::int64_t items);

  struct Block {
    Symbol iname;
    std::int64_t trips = 1;
  };
  /// Deals blocks of at least `least` iterations of a reduction to about `wanted` groups, if it
  /// can.
  Block across_groups(const NestLoop* reduction, double wanted, std::int64_t least);
  /// The same for a scan, if the `items` that there are without leave the device mostly idle.
  Block scan_across_groups(const NestLoop* sweep, double items, std::int64_t unit);

  /// Gives the groups their axes. The open loops each become one.
  void finish();
  /// A loop that `finish` has spread over groups.
  [[nodiscard]] Symbol group_loop() const { return groups_.at(0).first; }

 private:
  std::vector<const NestLoop*> open_;
  std::vector<std::pair<Symbol, std::int64_t>> groups_;
  std::int64_t group_size_ = 1;
  int axes_ = 0;
};

/// The least count of at most `most` that covers `trips` in as few rounds as `most` does.
[[nodiscard]] std::int64_t evenly(std::int64_t trips, std::int64_t most);

/// The parallel loops just inside the band, which the work items of a group could share.
[[nodiscard]] Lanes passes_of(const Nest& nest);

// The forms of a nest. Each `try_` changes nothing and returns false if the nest has another.

/// Each work item runs whole iterations of the band, unless there are too few.
void spread_band(GpuGrid& grid, const NestLoop* lanes);
/// The work items of a group share the inner loops of one iteration of the band, or of a few.
void share_inner_loops(GpuGrid& grid, const Lanes& lanes);
/// Few groups each take a long share of the band, with a copy of the sums in local memory.
bool try_private_sums(GpuGrid& grid, const NestLoop* lanes);
/// A tile goes through local memory, so that it is read and written along its rows.
bool try_transposing(GpuGrid& grid, const NestLoop* lanes);
/// The work items of one warp each walk along a row, of which the whole group moves a piece at a
/// time.
bool try_staged_walks(GpuGrid& grid, const NestLoop* lanes);

/// What `choose_register_tile` may use.
struct TileChoices {
  Lanes lanes;  ///< The loops within a warp, whose iterations in a tile are no neighbours.
  std::vector<const NestLoop*> loops;
  std::vector<const NestLoop*> unrolled;
  double room = 1;  ///< By how much the number of work items may fall.
};
/// The tile whose iterations share the most loads for the registers that it takes.
[[nodiscard]] RegisterTile choose_register_tile(const Problem& problem, const Nest& nest,
                                                const TileChoices& choices);

}  // namespace treadle::schedule
