#include <algorithm>
#include <cstdlib>

#include "schedule/mapping.hpp"
#include "support/format.hpp"
#include "transform/editing.hpp"
#include "treadle/ir/linear.hpp"

namespace treadle::schedule {
namespace {

/// Operations that outweigh waking the other threads.
constexpr double threaded_work = 1e5;
/// Groups for each thread, so that all end at about the same time.
constexpr std::int64_t groups_per_thread = 8;
constexpr std::int64_t block_bytes = 8 << 10;
constexpr std::int64_t transpose_bytes = 256;

class CpuMapper {
 public:
  CpuMapper(Steps& steps, const Problem& problem, const Nest& nest, const Knobs& knobs)
      : steps_(steps),
        problem_(problem),
        target_(problem.target),
        nest_(nest),
        knobs_(knobs),
        width_(lane_count(nest, problem.target)),
        is_threaded_(problem.target.cores > 1 && nest.operations() >= threaded_work),
        free_(by_falling_stride(nest)) {}

  Mapped run(const Lanes& lanes) {
    const bool in_band = lanes.size() == 1 && lanes[0]->is_free;
    if (in_band) {
      tile_band(lanes[0]);
    }
    share_reduction(in_band ? lanes[0] : nullptr);
    for (const NestLoop* loop : in_band ? Lanes{} : lanes) {
      widen_inner(loop);
    }
    assign_groups();
    steps_.unroll_short_loops(nest_);
    choose_streams(lanes);
    return mapped_;
  }

 private:
  struct Outer {
    Symbol name;
    std::int64_t trips = 1;
  };

  [[nodiscard]] std::int64_t wanted_groups() const {
    return is_threaded_ ? groups_per_thread * target_.cores : 1;
  }

  /// Splits a free loop, whose outer part then runs just inside the other free loops.
  Symbol tile(const NestLoop* loop, std::int64_t length, const std::string& tag,
              std::pair<int, int> slabs = {0, 0}) {
    std::erase(free_, loop);
    const Steps::Parts parts = steps_.split(loop->name, length, "", tag, slabs);
    if (!parts.outer.empty()) {
      tiles_.push_back({parts.outer, ceil_div(loop->trips, length)});
    }
    return parts.inner;
  }

  void tile_band(const NestLoop* lanes) {
    const NestLoop* crossing = crossing_loop(nest_, lanes);
    const NestLoop* sharing = sharing_loop(nest_, lanes);
    std::int64_t length = block_bytes / nest_.element_bytes;
    if (crossing != nullptr) {
      length = transpose_bytes / nest_.element_bytes;
      tile(crossing, scaled(length, knobs_.depth), "l.1");
    } else if (sharing != nullptr) {
      length = 4 * width_;
      tile(sharing, std::min(scaled(32, knobs_.depth), power_above(sharing->trips)), "l.1");
    }
    length = std::min(scaled(length, knobs_.width), power_above(std::max(lanes->trips, width_)));
    const double others = nest_.parallelism() / static_cast<double>(lanes->trips);
    const bool splits_reduction = can_reduce_across_groups(nest_, outer_reduction(nest_)) &&
                                  outer_reduction(nest_)->trips > 4 * lanes->trips;
    while (length > 4 * width_ && !splits_reduction &&
           others * static_cast<double>(lanes->trips) <
               static_cast<double>(wanted_groups() * length)) {
      length /= 2;
    }
    tile(lanes, length, "l.0", edge_slabs(nest_, lanes));
  }

  [[nodiscard]] double groups_so_far() const {
    double count = 1;
    for (const NestLoop* loop : free_) {
      count *= static_cast<double>(loop->trips);
    }
    for (const Outer& outer : tiles_) {
      count *= static_cast<double>(outer.trips);
    }
    return count;
  }

  /// Gives threads blocks of a reduction or a scan if the band has too few iterations for them.
  void share_reduction(const NestLoop* lanes) {
    if (!is_threaded_ || groups_so_far() >= 2.0 * target_.cores) {
      return;
    }
    const NestLoop* loop = outer_reduction(nest_);
    if (!can_reduce_across_groups(nest_, loop)) {
      const bool scans =
          nest_.statements.size() == 1 && nest_.scans.size() == 1 && lanes == nullptr;
      loop = scans && !nest_.scans[0].second->dependence ? nest_.scans[0].second : nullptr;
    }
    if (loop == nullptr || loop->trips < 2 * target_.cores) {
      return;
    }
    const std::int64_t block = power_above(loop->trips / (4 * wanted_groups()));
    if (block > 1 || !loop->is_leaf) {
      const Steps::Parts parts = steps_.split(loop->name, block, "", "");
      shared_ = {parts.outer, ceil_div(loop->trips, block)};
      blocks_[loop] = parts.inner;
    }
  }

  void widen_inner(const NestLoop* loop) {
    const Symbol name = blocks_.contains(loop) ? blocks_[loop] : loop->name;
    if (name.empty()) {
      return;
    }
    // Sums in several vectors do not wait for each other.
    const std::int64_t vectors = loop->reduces && loop->trips >= 16 * width_ ? 4 : 1;
    steps_.split(name, scaled(vectors * width_, knobs_.width), "", "vec", edge_slabs(nest_, loop));
  }

  void assign_groups() {
    std::vector<Outer> order;
    for (const NestLoop* loop : free_) {
      order.push_back({loop->name, loop->trips});
    }
    append(order, tiles_);
    if (!shared_.name.empty()) {
      order.insert(order.begin(), shared_);
    }
    // The outermost loops that give enough groups; a grid has three axes.
    std::size_t count = 0;
    for (double groups = 1; count < std::min<std::size_t>(order.size(), 3) && is_threaded_ &&
                            groups < static_cast<double>(8 * wanted_groups());
         ++count) {
      groups *= static_cast<double>(order[count].trips);
    }
    Symbols inside;
    for (std::size_t k = 0; k < order.size(); ++k) {
      if (k < count) {
        steps_.tag(order[k].name, fmt::format("g.{}", count - 1 - k));
      } else {
        inside.push_back(order[k].name);
      }
    }
    steps_.nest(inside);
    mapped_.has_groups = count > 0;
  }

  /// An output that the cache cannot keep is better not read into it first.
  void choose_streams(const Lanes& lanes) {
    const auto cache =
        static_cast<double>(std::max(target_.l3_bytes, target_.l2_bytes * target_.cores));
    if ((nest_.footprint() > cache) == knobs_.flip_streaming || target_.backend != Backend::cpu) {
      return;
    }
    for (const NestAccess& access : nest_.accesses) {
      const auto is_along = [&](const NestLoop* loop) {
        return access.stride(loop) == 1 && loop->trips >= 4 * width_;
      };
      const auto is_other_use = [&](const NestAccess& other) {
        return &other != &access && other.expr->name == access.expr->name;
      };
      if (access.is_write && !access.is_atomic && access.footprint() >= access.visits() &&
          access.footprint() * static_cast<double>(access.bytes) > cache / 8 &&
          std::ranges::any_of(lanes, is_along) &&
          std::ranges::none_of(nest_.accesses, is_other_use)) {
        mapped_.streamed.push_back(access.expr->name);
      }
    }
  }

  Steps& steps_;
  const Problem& problem_;
  const Target& target_;
  const Nest& nest_;
  const Knobs& knobs_;
  std::int64_t width_;
  bool is_threaded_;
  std::vector<const NestLoop*> free_;  ///< Those that are not tiled, the fastest last.
  std::vector<Outer> tiles_;
  Outer shared_;
  std::unordered_map<const NestLoop*, Symbol> blocks_;
  Mapped mapped_;
};

}  // namespace

Mapped map_for_cpu(Steps& steps, const Problem& problem, const Nest& nest, const Lanes& lanes,
                   const Knobs& knobs) {
  return CpuMapper(steps, problem, nest, knobs).run(lanes);
}

}  // namespace treadle::schedule
