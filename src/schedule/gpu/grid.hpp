#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "schedule/mapping.hpp"
#include "transform/editing.hpp"

namespace treadle::schedule {

inline constexpr std::int64_t warp = 32;

/// How many iterations of some loops a work item takes side by side. It is 1 for the others.
class RegisterTile {
 public:
  [[nodiscard]] std::int64_t of(const NestLoop* loop) const;
  [[nodiscard]] std::int64_t size() const;
  [[nodiscard]] std::int64_t tiles_along(const NestLoop* loop) const;
  /// How many tiles cover the free loops.
  [[nodiscard]] double items(const Nest& nest) const;
  void multiply(const NestLoop* loop, std::int64_t factor) {
    factors_[loop->name] = of(loop) * factor;
  }

  bool shares_loads = false;

 private:
  std::map<Symbol, std::int64_t> factors_;
};

/// Work items along the first two axes.
struct GroupShape {
  std::int64_t width = 1;
  std::int64_t height = 1;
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
  /// `items`, or as many as the device allows in a group.
  [[nodiscard]] std::int64_t allowed(std::int64_t items) const;

  /// The bytes of local memory that a group may use and leave room for others.
  [[nodiscard]] std::int64_t local_room() const;
  /// Into how many blocks a reduction should go, if there are so many work items without.
  [[nodiscard]] double groups_wanted(double items) const { return 2 * capacity / items; }

  /// Takes the next axis of the group for so many work items, and gives its tag.
  std::string add_axis(std::int64_t items);
  /// Gives each group `length` iterations of a loop. Returns the loop over those.
  Symbol in_blocks(const NestLoop* loop, std::int64_t length, std::pair<int, int> slabs = {0, 0});
  /// Leaves a free loop to run inside each group.
  void keep_inside(const NestLoop* loop) { std::erase(open_, loop); }
  /// Gives `items` work items along the next axis their part of `tile` along a free loop.
  void place(const NestLoop* loop, std::int64_t items, const RegisterTile& tile);
  /// Places the open loops, the fastest first, on the axes left until there are about `items`.
  void fill_group(std::int64_t items, const RegisterTile& tile = {});
  /// Deals a loop of `trips` to the `items` of an axis, each of which takes `turns` at a time.
  void deal(Symbol iname, std::int64_t trips, std::int64_t items, const std::string& tag,
            std::int64_t turns);
  /// Deals the rows and columns of a tile to a group, whose warps go on from one row into the next.
  void deal_together(const Symbols& inames, GroupShape group);

  struct Block {
    Symbol iname;
    std::int64_t trips = 1;
  };
  /// Deals blocks of at least `least` iterations of a reduction to about `wanted` groups, if it
  /// can.
  Block across_groups(const NestLoop* reduction, double wanted, std::int64_t least);
  /// The same for a scan, if the `items` that there are without leave the device mostly idle.
  /// `sharing` work items of a group lie along the sweep.
  Block scan_across_groups(const NestLoop* sweep, double items, std::int64_t unit,
                           std::int64_t sharing = 1);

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

/// The largest power of two that is at most `value`, and at least 1.
[[nodiscard]] std::int64_t power_below(std::int64_t value);

/// Whether the loop has none inside, and so little work that it is worth unrolling.
[[nodiscard]] bool is_plain_leaf(const NestLoop& loop);
[[nodiscard]] bool has_scratch(const Nest& nest);
[[nodiscard]] SymbolSet written_arrays(const Nest& nest);

}  // namespace treadle::schedule
