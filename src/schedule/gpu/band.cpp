#include <algorithm>
#include <map>
#include <utility>

#include "schedule/gpu/forms.hpp"
#include "treadle/ir/linear.hpp"

namespace treadle::schedule {
namespace {

constexpr std::int64_t most_elements = 8;
/// Operations of a work item past which they hide the wait for its loads.
constexpr double heavy_work = 200;

/// A sequential loop in which a work item goes down the rows of the lanes.
struct Walk {
  const NestLoop* loop = nullptr;
  std::int64_t bytes = 0;  ///< Read in one iteration.
  bool stores = false;
};

std::vector<Walk> walks_of(const Nest& nest, const NestLoop* lanes) {
  constexpr std::int64_t least_trips = 32;
  std::map<Symbol, Walk> found;
  for (const NestAccess& access : nest.accesses) {
    const NestLoop* loop = access.loop;
    if (loop == nullptr || !is_plain_leaf(*loop) || access.stride(lanes) != 1) {
      continue;
    }
    while (loop != nullptr && loop->is_free) {
      loop = loop->parent;
    }
    if (loop != nullptr && loop->trips >= least_trips && access.stride(loop) != 0) {
      Walk& walk = found.try_emplace(loop->name, Walk{loop}).first->second;
      walk.bytes += access.is_write ? 0 : access.bytes;
      walk.stores = walk.stores || access.is_write;
    }
  }
  std::vector<Walk> walks;
  for (const NestLoop& loop : nest.loops) {
    if (const auto walk = found.find(loop.name); walk != found.end() && walk->second.bytes > 0) {
      walks.push_back(walk->second);
    }
  }
  return walks;
}

class BandMapper {
 public:
  BandMapper(GpuGrid& grid, const NestLoop* lanes, RegisterTile tile)
      : grid_(grid),
        nest_(grid.nest),
        lanes_(lanes),
        tile_(std::move(tile)),
        walks_(tile_.size() < most_elements ? walks_of(nest_, lanes) : std::vector<Walk>{}) {}

  void run() {
    const std::int64_t run = run_for_walks();
    if (run > 1) {
      tile_.multiply(lanes_, std::max<std::int64_t>(run / tile_.size(), 1));
    } else {
      add_elements(elements_in_flight());
    }
    const std::int64_t group = run > 1 ? warp : group_size();
    // Neighbouring groups take neighbouring columns, and only then other blocks of a scan.
    grid_.place(lanes_, grid_.allowed(width_in(group)), tile_);
    unroll_walks();
    grid_.fill_group(group, tile_);
    for (const NestLoop& loop : nest_.loops) {
      if (!loop.is_free && tile_.of(&loop) > 1) {
        grid_.steps.split(loop.name, tile_.of(&loop), "", "ilp", {0, 1});
      }
    }
  }

 private:
  [[nodiscard]] double items() const { return tile_.items(nest_); }
  [[nodiscard]] bool is_scarce() const {
    constexpr std::int64_t long_scan = 1 << 14;  // Groups share it, which gives work items enough.
    const NestLoop* sweep = divisible_sweep(nest_);
    const bool is_shared =
        sweep != nullptr && sweep->trips >= long_scan && 64 * items() < grid_.capacity;
    return 8 * items() < grid_.capacity && !is_shared;
  }

  /// Memory takes a store that ends inside a sector slowly, unless the rest follows at once. Warps
  /// that walk down rows drift apart, so each takes a long run of every row if there is room.
  [[nodiscard]] std::int64_t run_for_walks() const {
    // A load that follows a store to its array must wait for it, and then more warps are better.
    const SymbolSet written = written_arrays(nest_);
    const auto waits = [&](const NestAccess& access) {
      return !access.is_write && written.contains(access.expr->name);
    };
    if (std::ranges::none_of(walks_, &Walk::stores) || std::ranges::any_of(nest_.accesses, waits) ||
        lanes_->bounds_inner) {
      return 1;
    }
    constexpr std::int64_t sector_bytes = 32;
    const auto room = static_cast<std::int64_t>(12 * items() / grid_.capacity);
    return power_below(
        std::min({room, sector_bytes / nest_.element_bytes, lanes_->trips / (2 * warp)}));
  }

  /// By how much the tile must grow for a work item to have enough loads under way.
  [[nodiscard]] std::int64_t elements_in_flight() const {
    const double wanted_bytes = tile_.shares_loads ? 56 : 28;
    const double bytes = nest_.footprint() / items();
    const bool is_light = nest_.operations() < heavy_work * nest_.parallelism() &&
                          nest_.scans.empty() && !has_scratch(nest_);
    std::int64_t factor = 1;
    while (is_light && bytes * static_cast<double>(factor) < wanted_bytes &&
           factor * tile_.size() < most_elements &&
           items() >= 2 * grid_.capacity * static_cast<double>(factor)) {
      factor *= 2;
    }
    return scaled(factor, grid_.knobs.depth);
  }

  /// Along a short loop in which the stores are neighbours, or else along the fastest loop of which
  /// a group takes only a part.
  void add_elements(std::int64_t factor) {
    std::vector<const NestLoop*> loops = grid_.open_loops();
    std::erase(loops, lanes_);
    for (const NestLoop* loop : loops) {
      const auto stores_along = [&](const NestAccess& access) {
        return access.is_write && access.stride(loop) == 1;
      };
      if (factor > 1 && loop->trips <= most_elements &&
          std::ranges::any_of(nest_.accesses, stores_along)) {
        tile_.multiply(loop, tile_.tiles_along(loop));
        return;
      }
    }
    loops.push_back(lanes_);
    std::int64_t covered = 1;
    for (auto loop = loops.rbegin(); loop != loops.rend(); ++loop) {
      const std::int64_t left = tile_.tiles_along(*loop);
      covered = std::min(covered, 2 * grid_.usual_group) * left;
      if (covered > grid_.usual_group && !(*loop)->bounds_inner) {
        tile_.multiply(*loop, evenly(left, factor));
        return;
      }
    }
  }

  /// The fewer work items there are, the more loads each must have under way.
  void unroll_walks() {
    constexpr std::int64_t most_turns = 64;
    const std::int64_t in_flight = scaled(is_scarce() ? 512 : 64, grid_.knobs.depth);
    for (const Walk& walk : walks_) {
      const std::int64_t turns = std::clamp<std::int64_t>(
          in_flight / (walk.bytes * tile_.size()), 1, std::min(most_turns, walk.loop->trips / 4));
      const Symbol rest = walk.loop->is_sweep
                              ? grid_.scan_across_groups(walk.loop, 4 * items(), 2 * turns).iname
                              : walk.loop->name;
      grid_.steps.split(rest, turns, "", "unr", {0, 1});
    }
    if (const NestLoop* sweep = divisible_sweep(nest_); sweep != nullptr && walks_.empty()) {
      grid_.scan_across_groups(sweep, items(), 2 * warp);
    }
  }

  /// Small groups spread few work items evenly, and fill a multiprocessor better if they take many
  /// registers.
  [[nodiscard]] std::int64_t group_size() const {
    if (is_scarce()) {
      return std::max(grid_.usual_group / (walks_.empty() ? 4 : 8), warp);
    }
    return std::max(grid_.usual_group / (tile_.shares_loads ? 2 : 1), warp);
  }

  [[nodiscard]] std::int64_t width_in(std::int64_t group) const {
    const std::int64_t each = tile_.of(lanes_);
    const std::int64_t needed = tile_.tiles_along(lanes_);
    if (grid_.open_loops().size() == 1) {
      return std::min(group, needed);
    }
    // A short row is taken whole, and a warp goes on into the next.
    if (needed <= (tile_.shares_loads || each > 1 ? 2 * warp : grid_.usual_group)) {
      return needed;
    }
    // Long runs waste little at unaligned ends, and narrow groups little at the end of a row.
    const std::int64_t run = lanes_->trips > 32 * warp ? 4 * warp : 2 * warp;
    const auto others = static_cast<std::int64_t>(items() / static_cast<double>(needed));
    const std::int64_t width = std::max(run / each, power_above(ceil_div(group, others)));
    return std::min(std::clamp(width, warp, group), needed);
  }

  GpuGrid& grid_;
  const Nest& nest_;
  const NestLoop* lanes_;
  RegisterTile tile_;
  std::vector<Walk> walks_;
};

}  // namespace

void spread_band(GpuGrid& grid, const NestLoop* lanes) {
  const std::vector<const NestLoop*> unrolled = short_loops(grid.nest);
  const RegisterTile tile = choose_register_tile(grid, lanes, unrolled);
  if (!try_sharing_columns(grid, lanes, tile)) {
    BandMapper(grid, lanes, tile).run();
  }
  unroll(grid, unrolled);
  grid.finish();
}

}  // namespace treadle::schedule
