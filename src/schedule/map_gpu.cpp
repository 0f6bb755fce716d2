#include <algorithm>
#include <cstdlib>

#include "schedule/mapping.hpp"
#include "support/format.hpp"
#include "transform/editing.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/transform/launches.hpp"

namespace treadle::schedule {
namespace {

constexpr std::int64_t usual_group = 256;
constexpr std::int64_t items_per_core = 2048;
/// Loads that a work item should have in flight, in bytes.
constexpr std::int64_t bytes_in_flight = 16;
constexpr std::int64_t warp = 32;

class GpuMapper {
 public:
  GpuMapper(Steps& steps, const Problem& problem, const Nest& nest, const Knobs& knobs)
      : steps_(steps),
        problem_(problem),
        nest_(nest),
        knobs_(knobs),
        group_(std::min<std::int64_t>(scaled(usual_group, knobs.width),
                                      problem.target.max_group_size)),
        capacity_(static_cast<double>(items_per_core * problem.target.cores)),
        free_(by_falling_stride(nest)) {}

  Mapped run(const Lanes& lanes) {
    if (lanes.size() == 1 && lanes[0]->is_free) {
      spread_band(lanes[0]);
    } else if (!lanes.empty()) {
      share_inner_loops(lanes);
    } else if (!free_.empty()) {
      spread_band(free_.back());
    }
    assign_groups();
    stage();
    steps_.unroll_short_loops(nest_);
    return mapped_;
  }

 private:
  void take(const NestLoop* loop) { std::erase(free_, loop); }

  void add_groups(Symbol iname, std::int64_t count) {
    if (!iname.empty()) {
      groups_.emplace_back(iname, count);
    }
  }

  /// Gives `items` work items along an axis `each` iterations apiece of a free loop.
  Steps::Parts tile(const NestLoop* loop, std::int64_t items, int axis, std::int64_t each = 1) {
    take(loop);
    const std::string tag = fmt::format("l.{}", axis);
    if (each == 1 || items == 1) {
      const Steps::Parts parts =
          steps_.split(loop->name, items * each, "", each > 1 ? "ilp" : tag, {0, each > 1 ? 1 : 0});
      add_groups(parts.outer, ceil_div(loop->trips, items * each));
      return parts;
    }
    const Steps::Parts block = steps_.split(loop->name, items * each, "", "", {0, 1});
    add_groups(block.outer, ceil_div(loop->trips, items * each));
    // Along the lanes, neighbouring work items must stay on neighbouring elements.
    if (axis == 0) {
      steps_.split(block.inner, items, "ilp", tag);
    } else {
      steps_.split(block.inner, each, tag, "ilp");
    }
    return block;
  }

  [[nodiscard]] static std::int64_t items_for(const NestLoop* loop, std::int64_t most) {
    return loop->most && *loop->most <= most ? std::max<std::int64_t>(*loop->most, 1)
                                             : std::min(power_above(loop->trips), most);
  }

  [[nodiscard]] bool is_light() const {
    return nest_.operations() < 200 * nest_.parallelism() &&
           std::ranges::none_of(nest_.accesses, &NestAccess::is_scratch);
  }

  /// Each work item runs whole iterations of the band.
  void spread_band(const NestLoop* lanes) {
    take(lanes);
    if (has_contended_atomics()) {
      spread_for_atomics(lanes);
      return;
    }
    if (crossing_ = crossing_of(nest_, lanes); !crossing_.loads.empty() && knobs_.stage) {
      transpose();
      return;
    }
    const NestLoop* reduction = outer_reduction(nest_);
    if (reduction != nullptr && nest_.parallelism() < capacity_ / 4 && reduction->trips >= 64) {
      split_reduction(lanes, reduction);
      return;
    }
    if (const NestLoop* sweep = divisible_sweep(nest_)) {
      scan_across_groups(sweep, 1);
    }
    const NestLoop* sliding = sliding_loop(nest_, lanes);
    const NestLoop* sharing = sliding != nullptr ? sliding : sharing_loop(nest_, lanes);
    const NestLoop* second = sharing != nullptr || free_.empty() ? sharing : free_.back();
    const auto spare = static_cast<std::int64_t>(nest_.parallelism() / capacity_);
    std::int64_t each = 1;
    if (sharing != nullptr) {
      each = std::clamp<std::int64_t>(power_above(4 * spare + 1), 2, 8);
    } else if (reduction != nullptr && !lanes->bounds_inner && spare >= 8) {
      each = 4;  // The iterations share the loads that are the same in all lanes.
    } else if (is_light() && spare >= 2) {
      each = std::clamp<std::int64_t>(bytes_in_flight / nest_.element_bytes, 2, 8);
    }
    each = scaled(each, knobs_.depth);
    if (each == 1) {
      unroll_walks(lanes);
    }
    const bool is_scarce =
        nest_.parallelism() < static_cast<double>(group_ * problem_.target.cores);
    const std::int64_t group = is_scarce ? std::max<std::int64_t>(group_ / 4, 32) : group_;
    if (second == nullptr) {
      tile(lanes, items_for(lanes, group), 0, each);
      return;
    }
    // Rows whose length is known only roughly waste less in narrow groups.
    const std::int64_t narrow =
        lanes->trips > 8 * group ? group / 2 : std::max<std::int64_t>(group / 4, 32);
    const std::int64_t width =
        items_for(lanes, lanes->most && *lanes->most <= group ? group : narrow);
    const std::int64_t rows = std::min(each, second->trips);
    tile(lanes, width, 0, sharing != nullptr && spare >= 16 && lanes->trips >= 8 * width ? 2 : 1);
    const std::int64_t height = std::min(std::max<std::int64_t>(group / width, 1),
                                         power_above(ceil_div(second->trips, rows)));
    tile(second, height, 1, rows);
    if (width * height * 2 <= group && !free_.empty()) {
      const NestLoop* third = free_.back();
      tile(third, items_for(third, std::min<std::int64_t>(group / (width * height), 64)), 2);
    }
  }

  /// Unrolls the sequential loops that walk through memory, so that several loads are in flight.
  void unroll_walks(const NestLoop* lanes) {
    for (const NestLoop& loop : nest_.loops) {
      const auto walks = [&](const NestAccess& access) {
        return !access.is_write && access.loop == &loop && access.stride(&loop) != 0 &&
               access.stride(lanes) == 1;
      };
      if (loop.is_leaf && !loop.is_free && !loop.is_sweep && loop.trips >= 32 &&
          loop.operations < 32 && std::ranges::any_of(nest_.accesses, walks)) {
        steps_.split(loop.name, 8, "", "unr", {0, 1});
      }
    }
  }

  /// Deals a loop to `items` work items, each of which has several loads in flight.
  void deal(Symbol iname, std::int64_t trips, std::int64_t items, const char* tag, bool unrolls) {
    constexpr std::int64_t in_flight = 4;
    if (unrolls && trips >= 2 * in_flight * items) {
      iname = steps_.split(iname, in_flight * items, "", "", {0, 1}).inner;
      steps_.split(iname, items, "unr", tag);
    } else {
      steps_.split(iname, items, "", tag);
    }
  }

  /// The band is too short to fill the device, so its work items also share a reduction.
  void split_reduction(const NestLoop* lanes, const NestLoop* reduction) {
    // Wide groups waste less at the ends of unaligned rows; tall ones shorten a small problem.
    const bool is_large =
        nest_.parallelism() * static_cast<double>(reduction->trips) > 64 * capacity_;
    const std::int64_t width =
        items_for(lanes, is_large && lanes->trips >= 16 * warp ? 4 * warp : warp);
    const std::int64_t group =
        is_large ? group_ : std::min<std::int64_t>(4 * group_, problem_.target.max_group_size);
    const std::int64_t height =
        std::min(power_above(group / power_above(width)), power_above(reduction->trips / 8));
    tile(lanes, width, 0);
    const double items = nest_.parallelism() * static_cast<double>(height);
    const Symbol block = across_groups(reduction, height, items);
    deal(block, reduction->trips, height, "l.1", reduction->is_leaf);
  }

  /// Deals blocks of a reduction to groups if the `items` that there are without are too few.
  /// Returns the loop within a block.
  Symbol across_groups(const NestLoop* reduction, std::int64_t stride, double items) {
    constexpr std::int64_t least_each = 16;
    const auto wanted = static_cast<std::int64_t>(capacity_ / items);
    const std::int64_t block = std::max(
        stride * least_each, power_above(reduction->trips / std::max<std::int64_t>(2 * wanted, 1)));
    if (wanted < 4 || reduction->trips < 4 * block || !can_reduce_across_groups(nest_, reduction)) {
      return reduction->name;
    }
    const Steps::Parts parts = steps_.split(reduction->name, block, "", "");
    add_groups(parts.outer, ceil_div(reduction->trips, block));
    return parts.inner;
  }

  /// A tile goes through local memory, so that it is read and written along its rows.
  void transpose() {
    free_ = by_falling_stride(nest_);
    // The stores get the longer runs, since those that are not aligned cost the most.
    const bool is_large = nest_.footprint() > static_cast<double>(problem_.target.l2_bytes) / 2;
    const std::int64_t side =
        scaled(nest_.element_bytes <= 4 && is_large ? 2 * warp : warp, knobs_.depth);
    group_ =
        std::min<std::int64_t>(side > warp ? 2 * group_ : group_, problem_.target.max_group_size);
    const auto split = [&](const NestLoop* loop, std::int64_t most, std::int64_t items,
                           const char* tag) {
      take(loop);
      const std::int64_t length = items_for(loop, most);
      const Steps::Parts block = steps_.split(loop->name, length, "", "");
      add_groups(block.outer, ceil_div(loop->trips, length));
      const Steps::Parts parts = steps_.split(block.inner, items, "unr", tag);
      append(swept_, {parts.outer, parts.inner});
    };
    split(crossing_.lanes, is_large ? 2 * side : side, warp, "l.0");
    split(crossing_.other, side, group_ / warp, "l.1");
  }

  [[nodiscard]] bool has_contended_atomics() const {
    return knobs_.stage && free_.empty() && nest_.parallelism() > capacity_ / 4 &&
           std::ranges::any_of(nest_.accesses,
                               [&](const NestAccess& access) { return is_contended(access); });
  }

  [[nodiscard]] bool is_contended(const NestAccess& access) const {
    const Variable& array = problem_.typed.variable(access.expr->name);
    const auto is_sum = [&](const Statement* user) {
      return std::ranges::count(nest_.statements, user) == 0 ||
             (is_atomic_sum(*user) && user->targets[0]->name == array.name);
    };
    return access.is_atomic && array.axes.size() == 1 && !array.axes[0].extent.null() &&
           problem_.estimate(array.axes[0].extent) * access.bytes <= (32 << 10) &&
           std::ranges::all_of(problem_.typed.users_of(array.name), is_sum);
  }

  /// Few groups, each with a long share of the loop and its own copy of the counts.
  void spread_for_atomics(const NestLoop* lanes) {
    const std::int64_t each = std::clamp<std::int64_t>(
        power_above(static_cast<std::int64_t>(nest_.parallelism() / capacity_)), 8, 256);
    const std::int64_t block = group_ * scaled(each, knobs_.depth);
    const Steps::Parts parts = steps_.split(lanes->name, block, "", "");
    add_groups(parts.outer, ceil_div(lanes->trips, block));
    steps_.split(parts.inner, group_, "unr_hint.4", "l.0");
    for (const NestAccess& access : nest_.accesses) {
      if (is_contended(access)) {
        add_unique(contended_, access.expr->name);
      }
    }
  }

  /// The work items of a group share the inner loops of one iteration of the band, or of a few.
  void share_inner_loops(const Lanes& lanes) {
    mapped_.shares_scratch = true;
    const NestLoop* longest = std::ranges::max(lanes, {}, &NestLoop::visits);
    const double rows = nest_.parallelism();
    const std::int64_t each =
        scaled(rows * static_cast<double>(longest->trips) > 16 * capacity_ ? 16 : 4, knobs_.depth);
    std::int64_t width = std::clamp<std::int64_t>(
        power_above(longest->trips / each),
        std::min<std::int64_t>(32, power_above(longest->trips / (longest->reduces ? 2 : 1))),
        group_);
    if (rows < problem_.target.cores && longest->trips >= 16 * group_ && !longest->is_sweep &&
        !can_reduce_across_groups(nest_, outer_reduction(nest_))) {
      width = std::min<std::int64_t>(4 * group_, problem_.target.max_group_size);
    }
    if (lanes.size() == 1 && longest->reduces && rows * warp >= capacity_) {
      width =
          std::min(width, scaled(warp, -knobs_.depth));  // There are rows enough for a warp each.
    }
    if (longest->is_sweep) {
      width = items_for(longest, group_);
    } else if (!longest->reduces && longest->most && *longest->most <= group_) {
      width = *longest->most;
    }
    std::int64_t height = 1;
    const NestLoop* reduction = outer_reduction(nest_);
    for (const NestLoop* loop : lanes) {
      const NestLoop* parent = second_axis(loop);
      Symbol inner = loop->name;
      if (parent != nullptr && 2 * width <= group_ && !is_mostly_serial(lanes)) {
        const std::int64_t items = items_for(parent, group_ / power_above(width));
        const Symbol block =
            parent == reduction
                ? across_groups(parent, items, rows * static_cast<double>(width * items))
                : parent->name;
        steps_.split(block, items, "", "l.1");
        height = std::max(height, items);
      } else if (loop == reduction) {
        inner = across_groups(loop, width, rows * static_cast<double>(width));
      } else if (loop->is_sweep && loop->in_band) {
        inner = scan_across_groups(loop, width);
      } else if (reduction != nullptr && reduction->encloses(loop) && lanes.size() == 1) {
        split_outer_reduction(reduction, rows * static_cast<double>(width));
      }
      deal(inner, loop->trips, width, "l.0",
           loop->is_leaf && !loop->is_sweep && loop->operations < 64);
    }
    const bool has_scratch = std::ranges::any_of(nest_.accesses, [&](const NestAccess& access) {
      return !problem_.typed.variable(access.expr->name).is_argument() && access.is_scratch;
    });
    const bool has_uneven_barriers = std::ranges::any_of(lanes, [](const NestLoop* loop) {
      return loop->is_sweep ? loop->parent != nullptr && loop->parent->bounds_inner
                            : loop->parent != nullptr && !loop->parent->is_free;
    });
    if (!free_.empty() && !has_scratch && !has_uneven_barriers && height == 1 &&
        2 * width <= group_ / 2) {
      const NestLoop* band = free_.back();
      tile(band, items_for(band, group_ / 2 / power_above(width)), 1);
    }
  }

  /// A parallel loop just outside or inside `lanes` that is not placed yet, if any.
  [[nodiscard]] const NestLoop* second_axis(const NestLoop* lanes) const {
    const auto is_open = [&](const NestLoop* loop) {
      const Loop* present = loop != nullptr ? steps_.kernel().find_loop(loop->name) : nullptr;
      return present != nullptr && present->tag.kind == TagKind::none && !loop->is_free &&
             loop->is_parallel && !loop->bounds_inner;
    };
    const auto is_inside = [&](const NestLoop& loop) {
      return loop.parent == lanes && !loop.reduces;
    };
    const auto child = std::ranges::find_if(nest_.loops, is_inside);
    return is_open(lanes->parent)                                                   ? lanes->parent
           : std::ranges::count_if(nest_.loops, is_inside) == 1 && is_open(&*child) ? &*child
                                                                                    : nullptr;
  }

  /// Whether most of a warp's work is outside the lanes, where further warps would only repeat it.
  [[nodiscard]] bool is_mostly_serial(const Lanes& lanes) const {
    double balance = 0;
    for (const NestLoop& loop : nest_.loops) {
      const bool is_shared =
          std::ranges::any_of(lanes, [&](const NestLoop* each) { return each->encloses(&loop); });
      balance += loop.visits * loop.operations * (is_shared ? -0.25 : 1);
    }
    return balance > 0;
  }

  /// Deals the iterations of a reduction that is around the lanes to groups.
  void split_outer_reduction(const NestLoop* reduction, double items) {
    if (items * 4 < capacity_ && can_reduce_across_groups(nest_, reduction)) {
      const std::int64_t block =
          power_above(reduction->trips / (2 * static_cast<std::int64_t>(capacity_ / items)));
      add_groups(steps_.split(reduction->name, block, "", "").outer,
                 ceil_div(reduction->trips, block));
    }
  }

  Symbol scan_across_groups(const NestLoop* sweep, std::int64_t width) {
    const auto wanted =
        static_cast<std::int64_t>(capacity_ / (nest_.parallelism() * static_cast<double>(width)));
    // Each group adds up the totals of those before it, so there must not be too many.
    const std::int64_t most_groups = std::clamp<std::int64_t>(wanted, 1, 256 * width);
    const std::int64_t block =
        std::max({8 * width, std::int64_t{64}, power_above(sweep->trips / most_groups)});
    if (wanted < 8 || sweep->trips < 4 * block || sweep != divisible_sweep(nest_)) {
      return sweep->name;
    }
    const Steps::Parts parts = steps_.split(sweep->name, block, "", "");
    add_groups(parts.outer, ceil_div(sweep->trips, block));
    return parts.inner;
  }

  /// A grid has three axes. The shortest loops beyond those stay inside the groups.
  void assign_groups() {
    for (auto loop = free_.rbegin(); loop != free_.rend(); ++loop) {
      add_groups((*loop)->name, (*loop)->trips);
    }
    while (groups_.size() > 3) {
      groups_.erase(
          std::ranges::min_element(groups_, {}, &std::pair<Symbol, std::int64_t>::second));
    }
    // Only the first axis may be longer than this.
    constexpr std::int64_t short_axis = 32768;
    std::ranges::stable_partition(groups_,
                                  [](const auto& group) { return group.second > short_axis; });
    for (std::size_t axis = 0; axis < groups_.size(); ++axis) {
      steps_.tag(groups_[axis].first, fmt::format("g.{}", axis));
    }
  }

  void stage() {
    Kernel& kernel = steps_.kernel();
    for (const NestAccess* load :
         swept_.empty() ? std::vector<const NestAccess*>{} : crossing_.loads) {
      const Steps::Fill fill = steps_.stage(*load, crossing_, swept_, Steps::Rows::as_read, 1);
      steps_.split(fill.crossing, warp, "unr", "l.0");
      steps_.split(fill.lanes, group_ / warp, "unr", "l.1");
    }
    for (const Symbol array : contended_) {
      const std::int64_t bins = problem_.estimate(problem_.typed.variable(array).axes[0].extent);
      kernel = privatize_atomics(kernel, array, bins, "iname:" + groups_.at(0).first.str());
    }
  }

  Steps& steps_;
  const Problem& problem_;
  const Nest& nest_;
  const Knobs& knobs_;
  std::int64_t group_;
  double capacity_;                    ///< The work items that the device holds at once.
  std::vector<const NestLoop*> free_;  ///< Those that are not placed yet, the fastest last.
  std::vector<std::pair<Symbol, std::int64_t>> groups_;
  Crossing crossing_;
  Symbols swept_;  ///< The loops within a transposed tile.
  Symbols contended_;
  Mapped mapped_;
};

}  // namespace

Mapped map_for_gpu(Steps& steps, const Problem& problem, const Nest& nest, const Lanes& lanes,
                   const Knobs& knobs) {
  return GpuMapper(steps, problem, nest, knobs).run(lanes);
}

}  // namespace treadle::schedule
