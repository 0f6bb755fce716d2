// Nests whose lanes run along a loop of the band.

#include <algorithm>
#include <map>
#include <ranges>

#include "schedule/gpu_grid.hpp"
#include "transform/editing.hpp"
#include "treadle/analysis/accesses.hpp"
#include "treadle/ir/linear.hpp"

namespace treadle::schedule {
namespace {

class BandMapper {
 public:
  BandMapper(GpuGrid& grid, const NestLoop* lanes) : grid_(grid), nest_(grid.nest), lanes_(lanes) {}

  void run() {
    choose_unrolled_loops();
    const Lanes passes = long_passes();
    choose_tile(passes);
    if (!passes.empty() &&
        (items() < grid_.capacity * static_cast<double>(200) / 100 || is_read_again(passes))) {
      share_passes(passes);
    } else {
      take_whole_iterations();
    }
    unroll_short_loops();
    grid_.finish();
  }

 private:
  [[nodiscard]] double items() const {
    double count = 1;
    for (const NestLoop* loop : nest_.free_loops()) {
      count *= static_cast<double>(ceil_div(loop->trips, tile_.of(loop)));
    }
    return count;
  }

  /// The short innermost loops, at their usual lengths.
  void choose_unrolled_loops() {
    constexpr std::int64_t longest = 16;  // Up to here, a usual length is exact.
    constexpr double most_operations = 400;
    std::map<const NestLoop*, double> inside;
    for (auto loop = nest_.loops.rbegin(); loop != nest_.loops.rend(); ++loop) {
      const double size =
          (inside[&*loop] + loop->operations + 1) * static_cast<double>(loop->trips);
      const bool is_even = loop->most ? loop->most == loop->trips : !is_uneven(*loop);
      const bool unrolls = !loop->in_band && loop->is_static && is_even && !loop->is_sweep &&
                           loop->trips <= (loop->most ? 2 : 1) * longest && size <= most_operations;
      if (unrolls) {
        unrolled_.push_back(&*loop);
      }
      inside[loop->parent] += unrolls ? size : most_operations;
    }
  }

  [[nodiscard]] bool is_uneven(const NestLoop& inner) const {
    return std::ranges::any_of(nest_.loops, [&](const NestLoop& loop) {
      return loop.bounds_inner && loop.encloses(&inner);
    });
  }

  void unroll_short_loops() {
    // Of a sum over several loops, those that usually run once go outside the unrolled ones.
    Symbols once;
    Symbols unrolled;
    for (auto loop = unrolled_.rbegin(); loop != unrolled_.rend(); ++loop) {
      const Steps::Parts parts = grid_.steps.split((*loop)->name, (*loop)->trips, "", "unr");
      if (!continues_a_sum(**loop)) {
        once = unrolled = {};
      }
      once.push_back(parts.outer);
      unrolled.push_back(parts.inner);
      if ((*loop)->is_leaf && unrolled.size() > 1 && !parts.outer.empty()) {
        append(once, unrolled);
        grid_.steps.nest(once);
      }
    }
  }

  /// Whether the loop and its parent are those of one reduction that commutes.
  [[nodiscard]] bool continues_a_sum(const NestLoop& loop) const {
    const auto has_both = [&](const Expr& node) {
      return contains(node->inames, loop.name) && contains(node->inames, loop.parent->name);
    };
    return loop.parent != nullptr && loop.is_parallel && !loop.holds_statements &&
           std::ranges::any_of(nest_.statements, [&](const Statement* statement) {
             return !statement->value.null() && any_node(statement->value, has_both);
           });
  }

  /// Those that are worth sharing, if a reduction is among them.
  [[nodiscard]] Lanes long_passes() const {
    constexpr std::int64_t least_trips = 48;
    Lanes passes = passes_of(nest_);
    std::erase_if(passes, [](const NestLoop* loop) {
      return loop->visits <
                 least_trips * (loop->parent != nullptr ? loop->parent->visits : 1) / 2 ||
             loop->trips < least_trips;
    });
    if (has_scratch()) {
      std::erase_if(passes, [](const NestLoop* loop) { return loop->holds_statements; });
    }
    return std::ranges::any_of(passes, &NestLoop::reduces) ? passes : Lanes{};
  }

  /// Whether several passes read more than the caches hold for all the work items that are running.
  [[nodiscard]] bool is_read_again(const Lanes& passes) const {
    return passes.size() > 1 &&
           nest_.footprint() > static_cast<double>(grid_.problem.target.l2_bytes) &&
           nest_.footprint() / nest_.parallelism() > 256;
  }

  void choose_tile(const Lanes& passes) {
    double room = 4 * nest_.parallelism() / grid_.capacity;
    if (passes.size() == 1 && can_reduce_across_groups(nest_, passes[0])) {
      room *= std::max(1.0, nest_.operations() / nest_.parallelism() / 1024);
    }
    TileChoices choices{{lanes_}, {}, unrolled_, room};
    std::int64_t in_a_warp = lanes_->trips;
    for (const NestLoop* loop : grid_.open_loops() | std::views::reverse) {
      if (loop != lanes_ && in_a_warp < warp / 2) {
        choices.lanes.push_back(loop);
        in_a_warp *= loop->trips;
      }
    }
    for (const NestLoop& loop : nest_.loops) {
      const auto is_rolled_child = [&](const NestLoop& inner) {
        return inner.parent == &loop && std::ranges::count(unrolled_, &inner) == 0;
      };
      const bool is_outer_reduction = loop.reduces && loop.is_parallel && loop.is_static &&
                                      !loop.holds_statements && room >= 2 && passes.size() <= 1 &&
                                      std::ranges::any_of(nest_.loops, is_rolled_child);
      if ((loop.is_free || is_outer_reduction) && !loop.bounds_inner && !has_scratch() &&
          nest_.scans.empty()) {
        choices.loops.push_back(&loop);
      }
    }
    tile_ = choose_register_tile(grid_.problem, nest_, choices);
  }

  /// Gives each work item enough elements for several loads to be under way.
  void add_elements_in_flight() {
    const double wanted = static_cast<double>(tile_.shares_loads ? 64 : 32);
    const double bytes = nest_.footprint() / items();
    const bool is_light =
        nest_.operations() < 200 * nest_.parallelism() && nest_.scans.empty() && !has_scratch();
    std::int64_t factor = 1;
    while (is_light && bytes * static_cast<double>(factor) < 0.9 * wanted &&
           factor * tile_.size() < 8 &&
           items() >= 2 * grid_.capacity * static_cast<double>(factor)) {
      factor *= 2;
    }
    factor = scaled(factor, grid_.knobs.depth);
    // They go to the fastest loop of which a group takes only a part, or to a short one along which
    // the stores run.
    std::int64_t covered = 1;
    std::vector<const NestLoop*> loops = grid_.open_loops();
    std::erase(loops, lanes_);
    for (const NestLoop* loop : loops) {
      if (factor > 1 && loop->trips <= 8 && stores_along(loop)) {
        tile_.multiply(loop, ceil_div(loop->trips, tile_.of(loop)));
        return;
      }
    }
    loops.push_back(lanes_);
    for (auto loop = loops.rbegin(); loop != loops.rend(); ++loop) {
      const std::int64_t left = ceil_div((*loop)->trips, tile_.of(*loop));
      covered *= left;
      if (covered > grid_.usual_group && !(*loop)->bounds_inner) {
        tile_.multiply(*loop, evenly(left, factor));
        return;
      }
    }
  }

  [[nodiscard]] bool stores_along(const NestLoop* loop) const {
    return std::ranges::any_of(nest_.accesses, [&](const NestAccess& access) {
      return access.is_write && access.stride(loop) == 1;
    });
  }

  /// Memory takes a store that ends inside a sector slowly, unless the rest follows at once. Warps
  /// that walk down rows drift apart, so each takes a long run of every row if there is room.
  [[nodiscard]] std::int64_t run_for_walks() const {
    const bool stores_in_walk = std::ranges::any_of(nest_.loops, [&](const NestLoop& loop) {
      return is_walk(loop) && std::ranges::any_of(nest_.accesses, [&](const NestAccess& access) {
               return access.is_write && access.stride(lanes_) == 1 && access.stride(&loop) != 0;
             });
    });
    const auto room = static_cast<std::int64_t>(static_cast<double>(6) * items() / grid_.capacity);
    const std::int64_t most =
        std::min({room, 32 / nest_.element_bytes, lanes_->trips / (4 * warp)});
    // A load that follows a store to its array must wait for it, so more warps are the better use.
    const bool reads_own_stores = std::ranges::any_of(nest_.accesses, [&](const NestAccess& load) {
      return !load.is_write && std::ranges::any_of(nest_.accesses, [&](const NestAccess& store) {
        return store.is_write && store.expr->name == load.expr->name;
      });
    });
    return stores_in_walk && !reads_own_stores && !has_scratch() && !lanes_->bounds_inner
               ? power_above(most + 1) / 2
               : 1;
  }

  [[nodiscard]] bool has_scratch() const {
    return std::ranges::any_of(nest_.accesses, &NestAccess::is_scratch);
  }

  [[nodiscard]] std::int64_t width_in(std::int64_t group) const {
    const std::int64_t each = tile_.of(lanes_);
    const std::int64_t needed = ceil_div(lanes_->trips, each);
    if (grid_.open_loops().size() == 1 ||
        needed <=
            (tile_.shares_loads || each > 1 ? 2 * warp : std::max(group, grid_.usual_group))) {
      return grid_.open_loops().size() == 1 ? std::min(group, needed) : needed;
    }
    // Runs of 128 elements waste little at unaligned ends, and short rows want narrow groups.
    const std::int64_t run = lanes_->trips > 1024 ? 128 : 64;
    std::int64_t width = std::clamp(run / each, warp, std::max(group, warp));
    const double others = items() / static_cast<double>(needed);
    while (static_cast<double>(width) * others < static_cast<double>(group) && width < needed) {
      width *= 2;
    }
    return std::min(width, needed);
  }

  void take_whole_iterations() {
    const std::int64_t run = run_for_walks();
    if (run > 1) {
      tile_.multiply(lanes_, std::max<std::int64_t>(run / tile_.size(), 1));
    } else {
      add_elements_in_flight();
    }
    const bool walks = unroll_walks();
    // A large group with many registers would leave a multiprocessor partly empty.
    const std::int64_t parts = run > 1 || (walks && items() < grid_.capacity / 8) ? 8
                               : items() < grid_.capacity / 8                     ? 4
                               : tile_.shares_loads                               ? 2
                                                                                  : 1;
    const std::int64_t group = std::max(grid_.usual_group / parts, warp);
    grid_.place(lanes_, grid_.allowed(width_in(group)), tile_);
    grid_.fill_group(group, tile_);
    split_inner_tiles();
  }

  void split_inner_tiles() {
    for (const NestLoop& loop : nest_.loops) {
      if (!loop.is_free && tile_.of(&loop) > 1) {
        grid_.steps.split(loop.name, tile_.of(&loop), "", "ilp", {0, 1});
      }
    }
  }

  /// The bytes that one iteration of a sequential loop reads in rows of the lanes, if it has no
  /// loop inside for a work item.
  [[nodiscard]] std::int64_t bytes_walked(const NestLoop& loop) const {
    double operations = 0;
    for (const NestLoop& inner : nest_.loops) {
      if (loop.encloses(&inner) && &inner != &loop && !inner.is_free) {
        return 0;
      }
      operations += loop.encloses(&inner) ? inner.operations : 0;
    }
    std::int64_t bytes = 0;
    for (const NestAccess& access : nest_.accesses) {
      bytes += !access.is_write && access.stride(&loop) != 0 && access.stride(lanes_) == 1
                   ? access.bytes * tile_.size()
                   : 0;
    }
    return operations < 64 ? bytes : 0;
  }

  [[nodiscard]] bool is_walk(const NestLoop& loop) const {
    return !loop.is_free && loop.trips >= 32 && bytes_walked(loop) > 0;
  }

  /// Unrolls the sequential loops that walk through memory, the further the fewer items there are.
  bool unroll_walks() {
    bool has_walks = false;
    for (const NestLoop& loop : nest_.loops) {
      if (!is_walk(loop) || (tile_.shares_loads && tile_.size() >= 8)) {
        continue;
      }
      const std::int64_t bytes = bytes_walked(loop);
      const std::int64_t in_flight = items() < grid_.capacity / 8   ? 512
                                     : items() < grid_.capacity / 2 ? 128
                                                                    : 64;
      std::int64_t turns = std::clamp<std::int64_t>(in_flight / bytes, 1,
                                                    std::min<std::int64_t>(64, loop.trips / 4));
      const Symbol rest =
          loop.is_sweep ? grid_.scan_across_groups(&loop, items() * 4, 2 * turns).iname : loop.name;
      grid_.steps.split(rest, turns, "", "unr", {0, 1});
      has_walks = true;
    }
    const NestLoop* sweep = divisible_sweep(nest_);
    if (!has_walks && sweep != nullptr) {
      grid_.scan_across_groups(sweep, items(), 2 * warp);
    }
    return has_walks;
  }

  /// The band alone cannot use the device well, so the work items along a second axis share the
  /// loops inside it.
  void share_passes(const Lanes& passes) {
    const NestLoop* longest = std::ranges::max(passes, {}, &NestLoop::trips);
    const bool is_large = nest_.operations() > 256 * grid_.capacity;
    const bool is_divisible = passes.size() == 1 && can_reduce_across_groups(nest_, longest);
    const std::int64_t width = shared_width(is_large, is_divisible);
    // A tall group shortens the longest path, and leaves few totals to add up.
    const std::int64_t group = grid_.allowed(
        tile_.shares_loads && is_large ? grid_.usual_group * 2 / 2 : grid_.usual_group * 4);
    const std::int64_t each = longest->is_leaf ? scaled(is_large ? 20 : 8, grid_.knobs.depth) : 1;
    const std::int64_t height = std::clamp<std::int64_t>(
        std::min(ceil_div(longest->trips / tile_.of(longest), each), local_room() / width), 1,
        std::max<std::int64_t>(group / width, 1));
    grid_.place(lanes_, width, tile_);
    const std::string tag = grid_.add_axis(height);
    grid_.fill_group(grid_.usual_group, tile_);
    for (const NestLoop* pass : passes) {
      GpuGrid::Block block{pass->name, pass->trips};
      const std::int64_t turns = turns_of(*pass);
      if (is_divisible) {
        const double wanted =
            static_cast<double>(2) * grid_.capacity / (items() * static_cast<double>(height));
        block = grid_.across_groups(
            pass, wanted,
            height * (pass->is_leaf ? 2 * std::max<std::int64_t>(turns, 8) : tile_.of(pass)));
      }
      if (tile_.of(pass) > 1) {
        block.iname = grid_.steps.split(block.iname, tile_.of(pass), "", "ilp").outer;
      }
      grid_.deal(block.iname, block.trips, height, tag, turns);
    }
  }

  [[nodiscard]] std::int64_t shared_width(bool is_large, bool is_divisible) const {
    const std::int64_t needed = ceil_div(lanes_->trips, tile_.of(lanes_));
    if (tile_.of(lanes_) > 1 || needed <= 2 * warp) {
      return grid_.allowed(tile_.of(lanes_) > 1 ? std::min(needed, warp) : needed);
    }
    // Wide groups waste less at the ends of unaligned rows, if there are enough of them.
    const bool is_plenty = items() > 1.5 * warp * grid_.problem.target.cores;
    return grid_.allowed(!is_large                             ? warp
                         : is_divisible && needed >= 16 * warp ? 4 * warp
                         : !is_divisible && is_plenty          ? 64
                                                               : warp);
  }

  [[nodiscard]] std::int64_t turns_of(const NestLoop& pass) const {
    return pass.is_leaf && pass.operations < 64 ? std::max<std::int64_t>(8 / tile_.size(), 1) : 1;
  }

  /// The most work items whose partial results fit well in local memory.
  [[nodiscard]] std::int64_t local_room() const {
    constexpr std::int64_t bytes = 24 << 10;
    const auto sums = std::ranges::count_if(nest_.statements, [](const Statement* statement) {
      return !bound_inames(*statement).empty();
    });
    return bytes / (tile_.size() * nest_.element_bytes * std::max<std::int64_t>(sums, 1));
  }

  GpuGrid& grid_;
  const Nest& nest_;
  const NestLoop* lanes_;
  std::vector<const NestLoop*> unrolled_;  ///< The inner ones first.
  RegisterTile tile_;
};

}  // namespace

void spread_band(GpuGrid& grid, const NestLoop* lanes) { BandMapper(grid, lanes).run(); }

}  // namespace treadle::schedule
