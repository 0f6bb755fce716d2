#include <algorithm>

#include "schedule/gpu/forms.hpp"
#include "treadle/analysis/accesses.hpp"
#include "treadle/ir/linear.hpp"

namespace treadle::schedule {
namespace {

constexpr std::int64_t least_trips = 48;
/// Loads that a work item has under way.
constexpr std::int64_t usual_turns = 8;
constexpr std::int64_t widest = 4 * warp;

class ColumnMapper {
 public:
  ColumnMapper(GpuGrid& grid, const NestLoop* lanes, const RegisterTile& tile, const Lanes& passes)
      : grid_(grid),
        nest_(grid.nest),
        lanes_(lanes),
        tile_(tile),
        passes_(passes),
        longest_(std::ranges::max(passes, {}, &NestLoop::trips)),
        items_(tile.items(nest_)),
        is_large_(nest_.operations() > 256 * grid.capacity),
        is_divisible_(passes.size() == 1 && can_reduce_across_groups(nest_, longest_)) {}

  void run() {
    const std::int64_t columns = grid_.allowed(width());
    const std::int64_t rows = height(columns);
    grid_.place(lanes_, columns, tile_);
    const std::string tag = grid_.add_axis(rows);
    grid_.fill_group(grid_.usual_group, tile_);
    for (const NestLoop* pass : passes_) {
      deal(pass, rows, tag);
    }
  }

 private:
  /// Wide groups waste less at the ends of unaligned rows, but there must be enough of them.
  [[nodiscard]] std::int64_t width() const {
    const std::int64_t needed = ceil_div(lanes_->trips, tile_.of(lanes_));
    if (tile_.of(lanes_) > 1 || needed <= 2 * warp) {
      return tile_.of(lanes_) > 1 ? std::min(needed, warp) : needed;
    }
    if (!is_large_ || needed < 4 * widest) {
      return warp;
    }
    const auto for_each_core = static_cast<std::int64_t>(items_) / grid_.problem.target.cores;
    return is_divisible_ ? widest : std::clamp(power_above(for_each_core), warp, widest);
  }

  /// A tall group shortens the longest path, and leaves few totals to add up.
  [[nodiscard]] std::int64_t height(std::int64_t columns) const {
    constexpr std::int64_t partial_bytes = 24 << 10;
    const std::int64_t sums = std::ranges::count_if(
        nest_.statements, [](const Statement* each) { return !bound_inames(*each).empty(); });
    const bool takes_registers = tile_.shares_loads && is_large_;
    const std::int64_t group = std::min(
        grid_.allowed((takes_registers ? 1 : 4) * grid_.usual_group),
        partial_bytes / (tile_.size() * nest_.element_bytes * std::max<std::int64_t>(sums, 1)));
    const std::int64_t least_each =
        longest_->is_leaf ? scaled(is_large_ ? 20 : 8, grid_.knobs.depth) : 1;
    return std::max<std::int64_t>(
        std::min(ceil_div(longest_->trips / tile_.of(longest_), least_each), group / columns), 1);
  }

  void deal(const NestLoop* pass, std::int64_t rows, const std::string& tag) {
    GpuGrid::Block block{pass->name, pass->trips};
    if (is_divisible_) {
      const std::int64_t least_each = pass->is_leaf ? 2 * usual_turns : tile_.of(pass);
      block = grid_.across_groups(pass, grid_.groups_wanted(items_ * static_cast<double>(rows)),
                                  rows * least_each);
    }
    if (tile_.of(pass) > 1) {
      block.iname = grid_.steps.split(block.iname, tile_.of(pass), "", "ilp").outer;
    }
    const std::int64_t turns = is_plain_leaf(*pass) ? usual_turns / tile_.size() : 1;
    grid_.deal(block.iname, block.trips, rows, tag, turns);
  }

  GpuGrid& grid_;
  const Nest& nest_;
  const NestLoop* lanes_;
  const RegisterTile& tile_;
  const Lanes& passes_;
  const NestLoop* longest_;
  double items_;
  bool is_large_;
  bool is_divisible_;  ///< Groups, too, can share the one pass.
};

}  // namespace

Lanes passes_of(const Nest& nest) {
  const NestLoop* band = nest.band_end();
  Lanes passes;
  for (const NestLoop& loop : nest.loops) {
    if ((loop.in_band ? loop.reduces : loop.parent == band) && loop.is_parallel && loop.is_static) {
      passes.push_back(&loop);
    }
  }
  return passes;
}

Lanes long_passes(const Nest& nest) {
  const bool keeps_arrays = has_scratch(nest);
  Lanes passes = passes_of(nest);
  std::erase_if(passes, [&](const NestLoop* loop) {
    return loop->trips < least_trips || (keeps_arrays && loop->holds_statements);
  });
  return std::ranges::any_of(passes, &NestLoop::reduces) ? passes : Lanes{};
}

bool try_sharing_columns(GpuGrid& grid, const NestLoop* lanes, const RegisterTile& tile) {
  constexpr double cached_bytes_of_an_item = 256;
  const Nest& nest = grid.nest;
  const Lanes passes = long_passes(nest);
  const bool is_read_again = passes.size() > 1 &&
                             nest.footprint() > static_cast<double>(grid.problem.target.l2_bytes) &&
                             nest.footprint() > cached_bytes_of_an_item * nest.parallelism();
  if (passes.empty() || (tile.items(nest) >= 2 * grid.capacity && !is_read_again)) {
    return false;
  }
  ColumnMapper(grid, lanes, tile, passes).run();
  return true;
}

}  // namespace treadle::schedule
