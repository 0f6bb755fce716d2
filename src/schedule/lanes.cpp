#include "schedule/lanes.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <unordered_map>

#include "schedule/mapping.hpp"
#include "treadle/ir/linear.hpp"

namespace treadle::schedule {
namespace {

/// Instructions that combine the lanes of a reduction.
constexpr double combine_cost = 16;
/// Reads of one element past which a copy of it pays.
constexpr double packing_reuse = 8;
/// Work items that keep one multiprocessor of a GPU busy.
constexpr double items_per_core = 512;

/// Estimates the instructions of a nest for each choice of lanes.
class Model {
 public:
  Model(const Nest& nest, const Target& target)
      : nest_(nest), target_(target), width_(static_cast<double>(lane_count(nest, target))) {
    for (const NestLoop& loop : nest.loops) {
      const double count = loop.visits * (loop.operations + (loop.reduces && loop.is_leaf ? 2 : 0));
      own_[&loop] += count;
      for (const NestLoop* outer = &loop; outer != nullptr; outer = outer->parent) {
        wide_[outer] += loop.visits * loop.operations / used_lanes(*outer);
      }
    }
    for (const NestAccess& access : nest.accesses) {
      own_[access.loop] += access.visits();
      for (const NestLoop* outer = access.loop; outer != nullptr; outer = outer->parent) {
        wide_[outer] += cost_of(access, *outer);
      }
    }
  }

  std::vector<std::pair<double, Lanes>> ranked() {
    std::vector<std::pair<double, Lanes>> choices;
    double band = 0;
    for (const NestLoop& loop : nest_.loops) {
      if (loop.in_band) {
        if (can_take_lanes(loop)) {
          choices.emplace_back((band + wide_cost(loop)) / occupancy({&loop}), Lanes{&loop});
        }
        band += own_[&loop];
      }
    }
    // Inner loops come after their parents, so this visits them first.
    std::unordered_map<const NestLoop*, std::pair<double, Lanes>> inside;
    for (auto loop = nest_.loops.rbegin(); loop != nest_.loops.rend(); ++loop) {
      if (!loop->in_band) {
        auto best = std::move(inside[&*loop]);
        best.first += own_[&*loop];
        if (can_take_lanes(*loop) && wide_cost(*loop) < best.first) {
          best = {wide_cost(*loop), {&*loop}};
        }
        auto& total =
            inside[loop->parent != nullptr && !loop->parent->in_band ? loop->parent : nullptr];
        total.first += best.first;
        total.second.insert(total.second.begin(), best.second.begin(), best.second.end());
      }
    }
    auto& [cost, lanes] = inside[nullptr];
    choices.emplace_back((band + cost) / occupancy(lanes), lanes);
    std::ranges::stable_sort(choices, {}, &std::pair<double, Lanes>::first);
    return choices;
  }

 private:
  [[nodiscard]] bool can_take_lanes(const NestLoop& loop) const {
    const bool scans_across = target_.is_gpu && loop.is_sweep && !loop.dependence;
    return (loop.is_parallel || scans_across) && loop.trips > 1;
  }

  [[nodiscard]] double used_lanes(const NestLoop& loop) const {
    const auto trips = static_cast<double>(loop.trips);
    // A warp spans several rows if one is short.
    if (target_.is_gpu && trips < (loop.is_free ? 4 : 1) * width_ &&
        nest_.parallelism() > trips * (loop.is_free ? 1 : 0) + 1) {
      return width_ * 0.9;
    }
    return trips / std::ceil(trips / width_);
  }

  [[nodiscard]] double cost_of(const NestAccess& access, const NestLoop& lanes) const {
    // Each lane walks a range of its own, wherever the data put it.
    const bool is_ragged =
        lanes.bounds_inner && std::ranges::any_of(access.strides, [&](const auto& step) {
          return !step.first->is_static && step.first != &lanes;
        });
    const std::int64_t stride = is_ragged ? irregular : std::abs(access.stride(&lanes));
    const double vectors = access.visits() / used_lanes(lanes);
    if (access.is_atomic) {
      return access.visits();
    }
    if (stride == 1 && !lanes.in_band && !access.is_scratch &&
        access.footprint() * packing_reuse < access.visits() &&
        (target_.is_gpu || (lanes.reduces && nest_.free_loops().size() > 1))) {
      // Each row fetches it anew, where rows side by side would share it.
      return (target_.is_gpu ? 2 : 1.25) * vectors;
    }
    if (stride <= 1 || (access.is_scratch && !target_.is_gpu)) {
      return vectors;
    }
    // What does not change in the inner loops is loaded outside them.
    const NestLoop* changing = access.loop;
    while (!access.is_write && changing != &lanes && access.stride(changing) == 0) {
      changing = changing->parent;
    }
    const double spread = std::min(static_cast<double>(stride), width_);
    const double jumping =
        changing->visits / used_lanes(lanes) * spread * (access.is_write ? 2 : 1.25);
    return is_worth_packing(nest_, access, &lanes)
               ? std::min(jumping, 1.25 * vectors + 2 * access.footprint())
               : jumping;
  }

  [[nodiscard]] double wide_cost(const NestLoop& loop) {
    const double entries = loop.visits / static_cast<double>(loop.trips);
    double cost = wide_[&loop] + entries;
    if (loop.reduces || loop.is_sweep) {
      // A warp of a GPU combines several short rows at once, unless they come one after another.
      const bool is_one_of_many =
          target_.is_gpu && (loop.parent == nullptr || loop.parent->is_parallel);
      cost += loop.is_sweep ? loop.visits / used_lanes(loop) * combine_cost
                            : entries * combine_cost * (is_one_of_many ? 0.25 : 1);
    }
    // Lanes with different bounds idle. A CPU keeps them in step only if the bounds are static.
    const bool is_in_step =
        target_.is_gpu || (loop.is_free && loop.trips >= 4 * lane_count(nest_, target_) &&
                           std::ranges::all_of(nest_.loops, &NestLoop::is_static));
    return loop.bounds_inner ? cost * (is_in_step ? 1.5 : width_) : cost;
  }

  /// The share of a GPU that has work.
  [[nodiscard]] double occupancy(const Lanes& lanes) const {
    if (!target_.is_gpu) {
      return 1;
    }
    double inner = 1;
    for (const NestLoop* loop : lanes) {
      inner = std::max(inner, loop->is_free ? 1.0 : static_cast<double>(loop->trips));
    }
    if (const NestLoop* reduction = outer_reduction(nest_)) {
      const auto trips = static_cast<double>(reduction->trips);
      const bool is_around = lanes.size() == 1 && lanes[0] != reduction &&
                             reduction->encloses(lanes[0]) &&
                             can_reduce_across_groups(nest_, reduction);
      inner = is_around ? inner * std::max(trips / 8, 1.0) : std::max(inner, trips / 8);
    }
    if (const NestLoop* sweep = divisible_sweep(nest_)) {
      inner = std::max(inner, static_cast<double>(sweep->trips) / 32);
    }
    return std::min(1.0, nest_.parallelism() * inner / (items_per_core * target_.cores));
  }

  const Nest& nest_;
  const Target& target_;
  double width_;
  std::unordered_map<const NestLoop*, double> own_;   ///< Without lanes or inner loops.
  std::unordered_map<const NestLoop*, double> wide_;  ///< With inner loops, if it has the lanes.
};

}  // namespace

std::int64_t lane_count(const Nest& nest, const Target& target) {
  constexpr std::int64_t most = 32;
  return target.is_gpu
             ? std::max(target.warp_size, 16)
             : std::clamp<std::int64_t>(target.vector_bytes / nest.element_bytes, 1, most);
}

std::vector<Lanes> rank_lanes(const Nest& nest, const Target& target) {
  std::vector<Lanes> result;
  for (auto& choice : Model(nest, target).ranked()) {
    result.push_back(std::move(choice.second));
  }
  return result;
}

double instructions(const Nest& nest, const Target& target) {
  return Model(nest, target).ranked().front().first;
}

std::vector<const NestLoop*> by_falling_stride(const Nest& nest) {
  std::vector<const NestLoop*> loops = nest.free_loops();
  std::unordered_map<const NestLoop*, double> distance;
  for (const NestAccess& access : nest.accesses) {
    for (const auto& [loop, stride] : access.strides) {
      const double far =
          stride == irregular ? 8 : std::log2(1.0 + std::abs(static_cast<double>(stride)));
      distance[loop] += far * access.footprint() * (access.is_write ? 1.5 : 1);
    }
  }
  std::ranges::stable_sort(loops, std::greater{},
                           [&](const NestLoop* loop) { return distance[loop]; });
  return loops;
}

bool is_worth_packing(const Nest& nest, const NestAccess& access, const NestLoop* lanes) {
  const auto is_irregular = [](const auto& step) { return step.second == irregular; };
  const auto conflicts = [&](const NestAccess& other) {
    return other.expr->name == access.expr->name && other.is_write;
  };
  const auto shares = [&](const NestLoop& loop) {
    return (loop.is_free || (lanes->encloses(&loop) && loop.encloses(access.loop))) &&
           &loop != lanes && access.stride(&loop) == 0 &&
           static_cast<double>(loop.trips) >= packing_reuse;
  };
  constexpr std::size_t most_accesses = 64;
  return lanes->is_free && std::abs(access.stride(lanes)) > 1 &&
         nest.accesses.size() <= most_accesses &&
         std::ranges::none_of(access.strides, is_irregular) &&
         std::ranges::none_of(nest.accesses, conflicts) && std::ranges::any_of(nest.loops, shares);
}

const NestLoop* crossing_loop(const Nest& nest, const NestLoop* lanes) {
  constexpr std::int64_t line_bytes = 64;
  for (const NestAccess& access : nest.accesses) {
    const std::int64_t stride = std::abs(access.stride(lanes));
    if (stride == irregular || stride * access.bytes < line_bytes ||
        access.footprint() * 4 < access.visits()) {
      continue;
    }
    for (const auto& [loop, step] : access.strides) {
      if (loop->is_free && std::abs(step) == 1 && loop->trips > 1) {
        return loop;
      }
    }
  }
  return nullptr;
}

const NestLoop* sharing_loop(const Nest& nest, const NestLoop* lanes) {
  const NestLoop* best = nullptr;
  double most = 0;
  const bool is_accumulated = std::ranges::any_of(nest.accesses, [](const NestAccess& access) {
    return access.is_write && !access.is_atomic && access.visits() > 4 * access.footprint();
  });
  for (const NestLoop* loop : nest.free_loops()) {
    double shared = 0;
    for (const NestAccess& access : nest.accesses) {
      if (!access.is_write && access.loop != nullptr &&
          (!access.loop->in_band || (is_accumulated && access.strides.size() > 1)) &&
          access.stride(loop) == 0 && access.stride(lanes) != 0) {
        shared += access.visits();
      }
    }
    const bool is_in_step =
        !loop->bounds_inner || std::ranges::all_of(nest.loops, &NestLoop::is_static);
    if (loop != lanes && loop->trips > 1 && is_in_step && shared > 0 && shared >= most) {
      best = loop;
      most = shared;
    }
  }
  return best;
}

const NestLoop* sliding_loop(const Nest& nest, const NestLoop* lanes) {
  constexpr std::int64_t longest_window = 11;
  const NestLoop* best = nullptr;
  double sliding = 0;
  double loaded = 0;
  for (const NestAccess& access : nest.accesses) {
    for (const auto& [loop, stride] : access.strides) {
      const auto is_window = [&, step = stride](const auto& other) {
        return other.first->reduces && other.first->is_static &&
               other.first->trips <= longest_window && other.second == step;
      };
      if (loop->is_free && loop != lanes && !loop->bounds_inner && stride != irregular &&
          std::ranges::any_of(access.strides, is_window)) {
        best = best != nullptr ? best : loop;
        sliding += loop == best ? access.visits() : 0;
      }
    }
    loaded += access.stride(lanes) != 0 ? access.visits() : 0;
  }
  // Most arms of a star do not slide along any one axis.
  return 3 * sliding > loaded ? best : nullptr;
}

const NestLoop* long_window(const Nest& nest, const NestLoop* lanes, std::int64_t width) {
  constexpr double most_operations = 4;
  const NestLoop& taps = nest.loops.back();
  const auto slides = [&](const NestAccess& access) {
    return access.stride(lanes) == 1 && std::abs(access.stride(&taps)) == 1;
  };
  const bool suits = taps.reduces && taps.is_parallel && taps.is_static && !taps.is_paired &&
                     !taps.holds_statements && taps.operations <= most_operations &&
                     4 * taps.trips > 7 * width && lanes->trips >= 512 * width &&
                     !lanes->bounds_inner && nest.free_loops().size() + 1 == nest.loops.size() &&
                     std::ranges::any_of(nest.accesses, slides);
  return suits ? &taps : nullptr;
}

Lanes row_sweeps(const Nest& nest) {
  constexpr double most_operations = 40;
  constexpr std::size_t most_accesses = 32;
  constexpr std::int64_t shortest = 16;
  const std::vector<const NestLoop*> rows = by_falling_stride(nest);
  Lanes sweeps;
  for (const NestLoop& loop : nest.loops) {
    if (loop.is_free) {
      continue;
    }
    const auto fits = [&](const NestAccess& access) {
      // A step that reads what the last one stored leaves nothing to transpose.
      const auto is_earlier_store = [&](const NestAccess& other) {
        return other.is_write && other.expr->name == access.expr->name &&
               !(other.expr == access.expr);
      };
      return access.loop != &loop ||
             (std::ranges::none_of(nest.accesses, is_earlier_store) &&
              std::abs(access.stride(&loop)) <= 1 && access.stride(rows.back()) != irregular);
    };
    const auto runs_along = [&](const NestAccess& access) {
      return access.stride(&loop) != 0 && std::abs(access.stride(rows.back())) >= shortest;
    };
    if (rows.empty() || nest.accesses.size() > most_accesses || rows.back()->trips < shortest ||
        loop.is_parallel || !loop.is_leaf || !loop.is_static || loop.reduces ||
        loop.trips < shortest || rows.back()->bounds_inner || loop.operations > most_operations ||
        !std::ranges::all_of(nest.accesses, fits) ||
        std::ranges::none_of(nest.accesses, runs_along)) {
      return {};
    }
    sweeps.push_back(&loop);
  }
  return sweeps;
}

const NestLoop* rows_with_chains(const Nest& nest, const Lanes& lanes) {
  constexpr double most_operations = 40;
  constexpr std::int64_t fewest_rows = 16;
  constexpr std::int64_t longest_lanes = 8;
  const std::vector<const NestLoop*> rows = by_falling_stride(nest);
  const auto is_chain = [](const NestLoop& loop) { return loop.dependence.has_value(); };
  const auto suits = [&](const NestLoop& loop) {
    return loop.is_static && loop.operations <= most_operations;
  };
  const auto is_poor = [&](const NestLoop* loop) {
    const auto gathers = [&](const NestAccess& access) {
      return std::abs(access.stride(loop)) > longest_lanes && !access.loop->is_free;
    };
    return loop->is_free ? std::ranges::any_of(nest.accesses, gathers)
                         : loop->trips <= longest_lanes;
  };
  const bool fits = !rows.empty() && rows.back()->trips >= fewest_rows &&
                    !rows.back()->bounds_inner && nest.scans.empty() && !nest.has_large_scratch &&
                    std::ranges::all_of(lanes, is_poor) && std::ranges::all_of(nest.loops, suits) &&
                    std::ranges::any_of(nest.loops, is_chain);
  return fits ? rows.back() : nullptr;
}

Lanes short_walks(const Nest& nest, std::int64_t width) {
  constexpr double most_operations = 64;
  constexpr double fewest_rows = 1 << 13;  // The lengths of a smaller call are not made constants.
  const NestLoop* rows = nest.band_end();
  if (rows == nullptr || !rows->is_free || rows->bounds_inner || rows->visits < fewest_rows ||
      rows->trips < 4 * width || by_falling_stride(nest).back() != rows) {
    return {};
  }
  Lanes walks;
  for (const NestLoop& loop : nest.loops) {
    const auto is_along = [&](const NestAccess& access) {
      return access.loop == &loop && access.stride(&loop) == 1 && access.stride(rows) == loop.trips;
    };
    if (loop.is_free) {
      continue;
    }
    if (loop.parent != rows || !loop.is_static || !loop.is_parallel || loop.trips > width ||
        loop.operations > most_operations || std::ranges::none_of(nest.accesses, is_along)) {
      return {};
    }
    walks.push_back(&loop);
  }
  return walks.size() > 1 ? walks : Lanes{};
}

const NestLoop* divisible_sweep(const Nest& nest) {
  const auto is_free_or_sweep = [](const NestLoop& loop) {
    return loop.is_free || loop.is_sweep || !loop.in_band;
  };
  const bool is_alone = nest.statements.size() == 1 && nest.scans.size() == 1 &&
                        std::ranges::all_of(nest.loops, is_free_or_sweep);
  return is_alone && !nest.scans[0].second->dependence && nest.scans[0].second->is_static
             ? nest.scans[0].second
             : nullptr;
}

const NestLoop* outer_reduction(const Nest& nest) {
  const NestLoop* band = nest.band_end();
  const NestLoop* best = nullptr;
  for (const NestLoop& loop : nest.loops) {
    const bool is_outermost = loop.in_band ? loop.reduces : loop.parent == band;
    if (is_outermost && loop.reduces && loop.is_parallel && loop.is_static &&
        (best == nullptr || loop.trips > best->trips)) {
      best = &loop;
    }
  }
  return best;
}

}  // namespace treadle::schedule
