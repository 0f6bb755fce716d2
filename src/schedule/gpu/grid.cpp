#include "schedule/gpu/grid.hpp"

#include <algorithm>

#include "support/format.hpp"
#include "transform/editing.hpp"
#include "treadle/analysis/iteration.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/transform/loops.hpp"

namespace treadle::schedule {
namespace {

constexpr std::int64_t items_per_core = 2048;
constexpr std::int64_t usual_group_size = 256;
constexpr int axes = 3;
/// Limits on the last axis of a group, and on all but the first of a grid.
constexpr std::int64_t longest_last_axis = 64;
constexpr std::int64_t short_grid_axis = 32768;

}  // namespace

std::int64_t RegisterTile::of(const NestLoop* loop) const {
  const auto found = factors_.find(loop->name);
  return found != factors_.end() ? found->second : 1;
}

std::int64_t RegisterTile::size() const {
  std::int64_t product = 1;
  for (const auto& [iname, factor] : factors_) {
    product *= factor;
  }
  return product;
}

std::int64_t RegisterTile::tiles_along(const NestLoop* loop) const {
  return ceil_div(loop->trips, of(loop));
}

double RegisterTile::items(const Nest& nest) const {
  double count = 1;
  for (const NestLoop* loop : nest.free_loops()) {
    count *= static_cast<double>(tiles_along(loop));
  }
  return count;
}

std::int64_t evenly(std::int64_t trips, std::int64_t most) {
  return ceil_div(trips, ceil_div(trips, std::max<std::int64_t>(most, 1)));
}

std::int64_t power_below(std::int64_t value) {
  return power_above(std::max<std::int64_t>(value, 1) + 1) / 2;
}

bool is_plain_leaf(const NestLoop& loop) {
  constexpr double most_operations = 64;
  return loop.is_leaf && loop.operations < most_operations;
}

bool has_scratch(const Nest& nest) {
  return std::ranges::any_of(nest.accesses, &NestAccess::is_scratch);
}

SymbolSet written_arrays(const Nest& nest) {
  SymbolSet written;
  for (const NestAccess& access : nest.accesses) {
    if (access.is_write) {
      written.insert(access.expr->name);
    }
  }
  return written;
}

GpuGrid::GpuGrid(Steps& steps, const Problem& problem, const Nest& nest, const Knobs& knobs)
    : steps(steps),
      problem(problem),
      nest(nest),
      knobs(knobs),
      usual_group(allowed(scaled(usual_group_size, knobs.width))),
      capacity(static_cast<double>(items_per_core * problem.target.cores)),
      open_(by_falling_stride(nest)) {}

std::int64_t GpuGrid::allowed(std::int64_t items) const {
  return std::clamp<std::int64_t>(items, 1, problem.target.max_group_size);
}

std::int64_t GpuGrid::local_room() const {
  return std::min<std::int64_t>(32 << 10, problem.target.local_memory_bytes * 3 / 4);
}

std::string GpuGrid::add_axis(std::int64_t items) {
  group_size_ *= items;
  return fmt::format("l.{}", axes_++);
}

Symbol GpuGrid::in_blocks(const NestLoop* loop, std::int64_t length, std::pair<int, int> slabs) {
  std::erase(open_, loop);
  const Steps::Parts parts = steps.split(loop->name, length, "", "", slabs);
  if (!parts.outer.empty()) {
    groups_.emplace_back(parts.outer, ceil_div(loop->trips, length));
  }
  return parts.inner;
}

void GpuGrid::place(const NestLoop* loop, std::int64_t items, const RegisterTile& tile) {
  const std::int64_t each = tile.of(loop);
  // Lowering gives a tile that shares loads a version with no guards by itself.
  const bool has_bulk =
      loop->trips >= 4 * items * each &&
      !(tile.shares_loads && nest.band_end() != nullptr && nest.band_end()->is_leaf);
  const Symbol block = in_blocks(loop, items * each, {0, each > 1 && has_bulk ? 1 : 0});
  if (each == 1 || items == 1) {
    steps.tag(block, items == 1 ? "ilp" : add_axis(items));
  } else if (tile.shares_loads && group_size_ >= warp / 2) {
    steps.split(block, each, add_axis(items), "ilp");
  } else {
    steps.split(block, items, "ilp", add_axis(items));  // Neighbours stay on neighbouring elements.
  }
}

void GpuGrid::fill_group(std::int64_t items, const RegisterTile& tile) {
  for (const NestLoop* loop : std::vector(open_.rbegin(), open_.rend())) {
    const std::int64_t nearest = (items + group_size_ / 2) / group_size_;
    const std::int64_t room = axes_ == axes
                                  ? 1
                                  : std::min({nearest, allowed(2 * items) / group_size_,
                                              axes_ == axes - 1 ? longest_last_axis : items});
    const std::int64_t needed = tile.tiles_along(loop);
    // A group grows a little rather than leave the end of a short loop to another.
    const bool fits = room > 1 && needed < 2 * room && needed <= longest_last_axis &&
                      allowed(needed * group_size_) == needed * group_size_;
    const std::int64_t count = fits ? needed : evenly(needed, room);
    if (count * tile.of(loop) > 1) {
      place(loop, count, tile);
    }
  }
}

void GpuGrid::deal(Symbol iname, std::int64_t trips, std::int64_t items, const std::string& tag,
                   std::int64_t turns) {
  turns = evenly(ceil_div(trips, items), turns);
  if (turns > 1) {
    iname = steps.split(iname, turns * items, "", "", {0, trips > 2 * turns * items ? 1 : 0}).inner;
  }
  steps.split(iname, items, turns > 1 ? "unr" : "", tag);
}

void GpuGrid::deal_together(const Symbols& inames, GroupShape group) {
  const auto [width, height] = group;
  Kernel& kernel = steps.kernel();
  const std::int64_t rows = extent_of(kernel, inames.front()).most.value_or(0);
  const std::int64_t row = extent_of(kernel, inames.back()).most.value_or(0);
  if (inames.size() == 2 && row % width == 0 && 4 * rows >= 3 * ceil_div(rows, height) * height) {
    steps.split(inames.front(), height, "unr", height > 1 ? "l.1" : "unr");
    steps.split(inames.back(), width, "unr", "l.0");
    return;
  }
  const Symbol joined = KernelEditor(kernel).fresh_name(join(inames, "_and_"));
  kernel = join_inames(kernel, inames, {.new_iname = joined});
  const Symbol turn = steps.split(joined, width * height, "unr", height > 1 ? "" : "l.0").inner;
  if (height > 1) {
    steps.split(turn, width, "l.1", "l.0");
  }
}

GpuGrid::Block GpuGrid::across_groups(const NestLoop* reduction, double wanted,
                                      std::int64_t least) {
  const auto share = static_cast<std::int64_t>(static_cast<double>(reduction->trips) / wanted);
  const std::int64_t length = least * std::max<std::int64_t>(ceil_div(share, least), 1);
  if (wanted < 3 || reduction->trips < 3 * length) {
    return {reduction->name, reduction->trips};
  }
  return {in_blocks(reduction, length), length};
}

GpuGrid::Block GpuGrid::scan_across_groups(const NestLoop* sweep, double items, std::int64_t unit,
                                           std::int64_t sharing) {
  // It reads everything twice, and each group adds up the totals of those before it.
  const double most = 256.0 * static_cast<double>(sharing);
  return sweep == divisible_sweep(nest) && 16 * items < capacity
             ? across_groups(sweep, std::min(groups_wanted(items), most), unit)
             : Block{sweep->name, sweep->trips};
}

void GpuGrid::finish() {
  while (!open_.empty()) {
    groups_.emplace_back(open_.back()->name, open_.back()->trips);
    open_.pop_back();
  }
  // The shortest loops beyond three stay inside the groups.
  while (groups_.size() > axes) {
    groups_.erase(std::ranges::min_element(groups_, {}, &std::pair<Symbol, std::int64_t>::second));
  }
  std::ranges::stable_partition(groups_,
                                [](const auto& group) { return group.second > short_grid_axis; });
  for (std::size_t axis = 0; axis < groups_.size(); ++axis) {
    steps.tag(groups_[axis].first, fmt::format("g.{}", axis));
  }
}

}  // namespace treadle::schedule
