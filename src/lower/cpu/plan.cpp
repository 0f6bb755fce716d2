#include "lower/cpu/plan.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <numeric>
#include <span>
#include <utility>

namespace treadle::cpu {
namespace {

// In cycles of a core with two vector loads, one store and two multiply-adds in each.
constexpr double load_cycles = 0.5;
constexpr double store_cycles = 0.8;
constexpr double shuffle_cycles = 0.5;
constexpr double masked_gather_cycles = 5;
constexpr double update_latency = 4;
constexpr double stall_cycles = 14;
constexpr double loop_cycles = 0.7;
constexpr double combine_cycles = 14;
constexpr double impossible = std::numeric_limits<double>::infinity();

constexpr double longest_tile_cycles = 120;
constexpr std::size_t most_tiled_loops = 3;
constexpr std::size_t most_lane_loops = 8;

LoopSet bit(std::size_t depth) { return LoopSet{1} << std::min<std::size_t>(depth, 63); }

/// The cost of what depends on one set of loops, for each vector.
struct Item {
  LoopSet loops = 0;
  double cycles = 0;
  double accumulators = 0;
};

class Planner {
 public:
  Planner(const Context& context, const Leaf& leaf, const std::vector<Freedom>& freedoms,
          Layouts layouts)
      : context_(context), leaf_(leaf), freedoms_(freedoms), layouts_(layouts) {
    for (std::size_t depth = 0; depth < freedoms_.size(); ++depth) {
      trips_.push_back(expected_trips(context, *leaf.loops[depth]));
      if ((leaf.divergent & bit(depth)) != 0) {
        freedoms_[depth] = Freedom::none;
      }
      if (freedoms[depth] == Freedom::none || freedoms[depth] == Freedom::reduction) {
        sequential_ = depth;
      }
      // Each lane needs a scalar of its own, even if only one of them writes it.
      const bool shares_scalar = std::ranges::any_of(leaf.sites, [&](const Site& site) {
        return site.is_store && site.is_private && (site.loops & bit(depth)) == 0;
      });
      if (leaf.has_vector_form && freedoms_[depth] != Freedom::none &&
          depth + most_lane_loops >= freedoms_.size() &&
          (!shares_scalar || freedoms_[depth] == Freedom::reduction)) {
        candidates_.push_back(depth);
      }
    }
  }

  Plan run() {
    best_.cycles = impossible;
    consider({});
    const int widest = context_.target().vector_bytes / leaf_.widest_bytes;
    const int narrowest = context_.target().instruction_set == InstructionSet::avx512 ? 4 : 2;
    for (const std::size_t fast : candidates_) {
      const auto length = trip_count(*leaf_.loops[fast]);
      const auto fitting = static_cast<int>(std::bit_ceil(
          static_cast<unsigned>(std::min<std::int64_t>(length.value_or(widest), widest))));
      consider({.fast = fast, .lanes = std::max(fitting, narrowest)});
      if (!length || *length % widest == 0 || *length > std::int64_t{2} * widest ||
          freedoms_[fast] == Freedom::reduction) {
        continue;
      }
      for (const std::size_t slow : candidates_) {
        if (slow != fast && freedoms_[slow] != Freedom::reduction) {
          const auto room =
              static_cast<unsigned>(std::min<double>(widest, trips_[fast] * trips_[slow]));
          consider({.fast = fast,
                    .slow = slow,
                    .lanes = std::max(static_cast<int>(std::bit_ceil(room)), narrowest)});
        }
      }
    }
    return std::move(best_);
  }

 private:
  [[nodiscard]] std::optional<std::int64_t> stride(const Site& site, std::size_t depth) const {
    return (site.irregular & bit(depth)) != 0
               ? std::nullopt
               : constant_stride(site.index, leaf_.loops[depth]->iname);
  }

  [[nodiscard]] static double strided_cycles(const Site& site, std::optional<std::int64_t> stride,
                                             double lanes) {
    const double whole = site.is_store ? store_cycles : load_cycles;
    if (stride == 1 || (stride == 0 && !site.is_store)) {
      return whole;
    }
    const double by_lanes = site.is_store ? 1.2 * lanes + 1 : 0.75 * lanes + 1;
    const auto reach = static_cast<double>(std::abs(stride.value_or(1000)));
    if (reach == 0 || reach > 4) {
      return by_lanes;
    }
    // Short strides mostly come in dense groups, such as the parts of a complex number.
    return std::min(by_lanes, whole + shuffle_cycles * reach * (site.is_store ? 1.2 : 1));
  }

  /// Whether an unrolled loop takes the site through all of a record of this length.
  [[nodiscard]] bool covers_records(const Site& site, std::int64_t length) const {
    for (std::size_t depth = 0; depth < leaf_.loops.size(); ++depth) {
      const For& loop = *leaf_.loops[depth];
      if (loop.tag.kind == TagKind::unroll && trip_count(loop) == length &&
          stride(site, depth) == 1) {
        return true;
      }
    }
    return false;
  }

  [[nodiscard]] double site_cycles(const Site& site, const Plan& plan) const {
    if (site.is_private && (layouts_ == Layouts::open || site.index.terms.empty())) {
      return 0;
    }
    if ((site.loops & lane_loops(plan)) == 0) {
      const bool all_store =
          site.is_store && plan.fast && freedoms_[*plan.fast] != Freedom::reduction;
      return all_store ? plan.lanes
                       : (site.is_store ? store_cycles : load_cycles) * (plan.fast ? 1 : 0.7) +
                             (site.is_checked ? 0.3 : 0);
    }
    if (site.is_small && !site.is_store && context_.target().vector_bytes >= 32) {
      return (context_.target().instruction_set == InstructionSet::avx512 ? 2 : 4) * shuffle_cycles;
    }
    // A short loop is all tail, and a gather under a mask costs far more than scalar loads.
    if (!plan.slow && (site.irregular & bit(*plan.fast)) != 0 &&
        !trip_count(*leaf_.loops[*plan.fast]) &&
        trips_[*plan.fast] < std::max(2 * plan.lanes, 16)) {
      return masked_gather_cycles * plan.lanes;
    }
    const auto along = stride(site, *plan.fast);
    const double lanes = plan.lanes;
    if (!plan.slow) {
      const bool transposed =
          plan.across && along != 1 && site.irregular == 0 && stride(site, *plan.across) == 1;
      if (along > 4 && along <= plan.lanes && covers_records(site, *along)) {
        return store_cycles + shuffle_cycles * std::log2(static_cast<double>(*along));
      }
      return std::min(strided_cycles(site, along, lanes),
                      transposed ? store_cycles + shuffle_cycles * std::log2(lanes) : impossible);
    }
    const auto length = static_cast<std::int64_t>(trips_[*plan.fast]);
    const auto step = stride(site, *plan.slow);
    if (along && step == *along * length) {
      return strided_cycles(site, along, lanes);
    }
    if (plan.lanes % length != 0) {
      return impossible;
    }
    if (!site.is_store && along && step && std::abs(*along) <= 1 && std::abs(*step) <= 1) {
      return load_cycles + shuffle_cycles;
    }
    return lanes / static_cast<double>(length) *
           (strided_cycles(site, along, static_cast<double>(length)) + shuffle_cycles);
  }

  /// A load waits for a store under a mask to reach the cache, and a short row is soon read again.
  [[nodiscard]] double stall_of(const Site& store, const Plan& plan) const {
    const auto length =
        plan.fast && !plan.slow ? trip_count(*leaf_.loops[*plan.fast]) : std::nullopt;
    const auto is_read = [&](const Site& site) {
      return !site.is_store && site.name == store.name;
    };
    if (!length || *length % plan.lanes == 0 || *length > plan.lanes || !store.is_store ||
        store.is_private || stride(store, *plan.fast) != 1 ||
        std::ranges::none_of(leaf_.sites, is_read)) {
      return 0;
    }
    return stall_cycles;
  }

  [[nodiscard]] static LoopSet lane_loops(const Plan& plan) {
    return (plan.fast ? bit(*plan.fast) : 0) | (plan.slow ? bit(*plan.slow) : 0);
  }

  [[nodiscard]] std::vector<Item> items_of(const Plan& plan) const {
    std::vector<Item> items;
    const bool is_reducing = plan.fast && freedoms_[*plan.fast] == Freedom::reduction;
    const auto add = [&](LoopSet loops, double cycles, bool is_store) {
      const bool is_invariant =
          sequential_ && (loops >> *sequential_) % 2 == 0 && !inner_loop_moves(loops);
      loops |= is_invariant && is_store && is_reducing ? bit(*plan.fast) : 0;
      auto item = std::ranges::find(items, loops, &Item::loops);
      if (item == items.end()) {
        item = items.insert(item, {loops});
      }
      item->cycles += is_invariant ? cycles / std::min(trips_[*sequential_], 32.0) : cycles;
      item->accumulators += is_invariant && is_store ? 1 : 0;
    };
    for (const Site& site : leaf_.sites) {
      add(site.loops, site_cycles(site, plan) + stall_of(site, plan), site.is_store);
    }
    for (const Work& work : leaf_.work) {
      const bool is_wide = (work.loops & lane_loops(plan)) != 0;
      add(work.loops, is_wide ? work.vector + work.per_lane * plan.lanes : work.scalar, false);
    }
    return items;
  }

  /// Whether one of `loops` lies inside the innermost sequential loop and is not unrolled.
  [[nodiscard]] bool inner_loop_moves(LoopSet loops) const {
    for (std::size_t depth = *sequential_ + 1; depth < freedoms_.size(); ++depth) {
      if ((loops & bit(depth)) != 0 && freedoms_[depth] == Freedom::lanes) {
        return true;
      }
    }
    return false;
  }

  /// How many vectors of the tile differ along `loops`.
  [[nodiscard]] static double vectors(const Plan& plan, LoopSet loops) {
    double count = 1;
    double in_lanes = 1;
    for (std::size_t depth = 0; depth < plan.sizes.size(); ++depth) {
      const auto size = static_cast<double>(plan.sizes[depth]);
      if (depth == plan.fast) {
        in_lanes *= (loops & lane_loops(plan)) != 0 ? size : 1;
      } else if ((loops & bit(depth)) != 0) {
        (depth == plan.slow ? in_lanes : count) *= size;
      }
    }
    return count * std::ceil(in_lanes / plan.lanes);
  }

  void evaluate(const Plan& plan, const std::vector<Item>& items, bool is_smallest) {
    double cycles = 0;
    double accumulators = 0;
    for (const Item& item : items) {
      const double count = vectors(plan, item.loops);
      cycles += count * item.cycles;
      accumulators += count * item.accumulators;
    }
    const double registers = 0.75 * context_.target().vector_registers;
    if (!is_smallest && (cycles > longest_tile_cycles || accumulators > registers)) {
      return;
    }
    cycles = std::max(cycles + loop_cycles,
                      accumulators > 0 ? std::max(update_latency, leaf_.latency) : 0);
    double executions = 1;
    for (std::size_t depth = 0; depth < plan.sizes.size(); ++depth) {
      const double tiles = std::ceil(trips_[depth] / static_cast<double>(plan.sizes[depth]));
      executions *= trips_[depth] / tiles;
      if (depth == plan.fast && freedoms_[depth] == Freedom::reduction) {
        cycles += (combine_cycles + 2 * accumulators) / tiles;
      }
    }
    // Less code wins a near tie, then the user's `vec`, then the inner loop.
    cycles *= 1 + 0.004 * vectors(plan, ~LoopSet{0});
    if (plan.fast) {
      cycles *= leaf_.loops[*plan.fast]->tag.kind == TagKind::vector ? 0.7 : 1;
      cycles *=
          (plan.slow ? 1.02 : 1) + 0.001 * static_cast<double>(plan.sizes.size() - *plan.fast);
    }
    if (cycles / executions < best_.cycles || best_.sizes.empty()) {
      best_ = plan;
      best_.cycles = cycles / executions;
    }
  }

  /// Tries each multiple of the sizes of `open`, which divides a literal length if it can.
  void search(Plan& plan, const std::vector<Item>& items, std::span<const std::size_t> open,
              bool is_smallest) {
    if (open.empty()) {
      evaluate(plan, items, is_smallest);
      return;
    }
    const std::size_t depth = open[0];
    const std::int64_t unit = plan.sizes[depth];
    const auto length = trip_count(*leaf_.loops[depth]);
    const bool has_lanes = (lane_loops(plan) & bit(depth)) != 0;
    const std::int64_t most = leaf_.latency > 2 * update_latency ? 8 : 4;
    for (const std::int64_t factor : {1, 2, 3, 4, 5, 6, 8}) {
      const std::int64_t size = std::min(unit * factor, length.value_or(unit * factor));
      const bool is_long = !length || *length >= 16 * size;
      if (factor == 1 || (length && *length % size == 0) ||
          (is_long && factor % 2 == 0 && factor <= most)) {
        plan.sizes[depth] = size;
        search(plan, items, open.subspan(1), is_smallest && factor == 1);
      }
      if (size == length ||
          (has_lanes && factor == most && freedoms_[depth] != Freedom::reduction)) {
        break;
      }
    }
    plan.sizes[depth] = unit;
  }

  void consider(Plan plan) {
    std::vector<std::size_t> open;
    for (std::size_t depth = 0; depth < freedoms_.size(); ++depth) {
      const auto length = trip_count(*leaf_.loops[depth]);
      std::int64_t size = 1;
      if (freedoms_[depth] == Freedom::whole || (depth == plan.fast && plan.slow)) {
        size = *length;
      } else if (depth == plan.fast || depth == plan.slow) {
        size = depth == plan.fast
                   ? plan.lanes
                   : plan.lanes / std::gcd<std::int64_t>(
                                      plan.lanes, static_cast<std::int64_t>(trips_[*plan.fast]));
        size = std::min(size, length.value_or(size));
      }
      plan.sizes.push_back(std::max<std::int64_t>(size, 1));
      if (freedoms_[depth] == Freedom::tile ||
          (freedoms_[depth] == Freedom::reduction && depth == plan.fast)) {
        open.push_back(depth);
      }
    }
    search(plan, items_of(plan), std::span(open).last(std::min(open.size(), most_tiled_loops)),
           true);
    if (!plan.fast || plan.slow || sequential_) {
      return;
    }
    for (const std::size_t across : candidates_) {
      if (across != plan.fast && std::ranges::any_of(leaf_.sites, [&](const Site& site) {
            return stride(site, across) == 1 && stride(site, *plan.fast).value_or(2) > 1;
          })) {
        Plan square = plan;
        square.across = across;
        square.sizes[across] =
            std::max(square.sizes[across],
                     std::min<std::int64_t>(plan.lanes, static_cast<std::int64_t>(trips_[across])));
        if (square.sizes[across] >= plan.lanes / 2 ||
            static_cast<double>(square.sizes[across]) == trips_[across]) {
          evaluate(square, items_of(square), false);
        }
      }
    }
  }

  const Context& context_;
  const Leaf& leaf_;
  std::vector<Freedom> freedoms_;
  Layouts layouts_;
  std::vector<double> trips_;
  std::vector<std::size_t> candidates_;
  std::optional<std::size_t> sequential_;  ///< The innermost loop that carries values.
  Plan best_;
};

}  // namespace

Plan best_plan(const Context& context, const Leaf& leaf, const std::vector<Freedom>& freedoms,
               Layouts layouts) {
  return Planner(context, leaf, freedoms, layouts).run();
}

std::vector<Freedom> innermost_freedoms(const Leaf& leaf) {
  std::vector<Freedom> freedoms;
  freedoms.reserve(leaf.loops.size());
  for (const For* loop : leaf.loops) {
    freedoms.push_back(is_tile(*loop) ? Freedom::whole : Freedom::lanes);
  }
  return freedoms;
}

}  // namespace treadle::cpu
