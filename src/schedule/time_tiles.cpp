#include "schedule/time_tiles.hpp"

#include <algorithm>
#include <map>
#include <vector>

#include "transform/editing.hpp"
#include "treadle/analysis/accesses.hpp"
#include "treadle/analysis/integers.hpp"
#include "treadle/analysis/iteration.hpp"
#include "treadle/ir/linear.hpp"

namespace treadle::schedule {
namespace {

constexpr std::size_t most_stages = 8;
constexpr std::size_t most_accesses = 128;
constexpr std::int64_t steepest_slope = 16;
/// The stages that must use an element while it is in the cache, on average.
constexpr std::int64_t least_reuse = 3;

/// Where an array is touched along one axis, relative to the loop in space.
struct Reach {
  std::size_t axis = 0;
  std::int64_t lowest = 0;
  std::int64_t highest = 0;
};

std::optional<Reach> reach_of(const Kernel& kernel, const NestAccess& access, Symbol space) {
  const Exprs& indices = access.expr->operands;
  const auto moves = [&](const Expr& index) { return mentions(index, space); };
  const auto index = std::ranges::find_if(indices, moves);
  if (index == indices.end() || !access.expr.is(Op::subscript)) {
    return std::nullopt;
  }
  const Expr offset = simplify_index(*index - variable(space));
  Symbols windows = free_names(offset);
  std::erase_if(windows, [&](Symbol name) { return kernel.find_loop(name) == nullptr; });
  const Range range = range_of(offset, iteration_constraints(kernel, windows));
  if (!range.lowest || !range.highest || !is_static(kernel, offset) || mentions(offset, space)) {
    return std::nullopt;
  }
  return Reach{static_cast<std::size_t>(index - indices.begin()), *range.lowest, *range.highest};
}

/// The farthest in space that one stage's store is from another's use of the element.
std::optional<std::int64_t> slope_of(const Kernel& kernel, const std::vector<const Nest*>& stages) {
  std::map<Symbol, std::vector<std::pair<std::optional<Reach>, bool>>> uses;
  for (const Nest* stage : stages) {
    for (const NestAccess& access : stage->accesses) {
      uses[access.expr->name].emplace_back(reach_of(kernel, access, stage->loops.front().name),
                                           access.is_write);
    }
  }
  std::int64_t slope = 1;
  for (const auto& [name, reaches] : uses) {
    for (const auto& [store, is_write] : reaches) {
      for (const auto& [use, ignored] : is_write ? reaches : decltype(reaches){}) {
        if (!store || !use || store->axis != use->axis) {
          return std::nullopt;
        }
        slope = std::max({slope, use->highest - store->lowest, store->highest - use->lowest});
      }
    }
  }
  return slope <= steepest_slope ? std::optional(slope) : std::nullopt;
}

/// Whether the nest's outermost loop is parallel and the back end needs no help with the rest.
bool is_stage(const Nest& nest, const Symbols& host_loops) {
  return nest.host_loops == host_loops && !nest.loops.empty() && nest.loops.front().is_free &&
         nest.scans.empty() && nest.accesses.size() <= most_accesses &&
         by_falling_stride(nest) == nest.free_loops() &&
         std::ranges::all_of(
             nest.loops, [](const NestLoop& loop) { return loop.is_static && !loop.bounds_inner; });
}

double bytes_of(const std::vector<const Nest*>& stages) {
  std::map<Symbol, double> arrays;
  for (const Nest* stage : stages) {
    for (const NestAccess& access : stage->accesses) {
      double& bytes = arrays[access.expr->name];
      bytes = std::max(bytes, access.footprint() * static_cast<double>(access.bytes));
    }
  }
  double total = 0;
  for (const auto& [name, bytes] : arrays) {
    total += bytes;
  }
  // One array holds the old and the new values at different subscripts.
  return arrays.size() == 1 ? 3 * total : total;
}

}  // namespace

std::optional<TimeTiles> choose_time_tiles(const Problem& problem, const Partition& partition,
                                           const Partition::Sequence& body, const Knobs& knobs) {
  const Target& target = problem.target;
  if (target.backend != Backend::cpu || !knobs.stage || body.host_loops.size() != 1 ||
      body.parts.size() > most_stages) {
    return std::nullopt;
  }
  TimeTiles tiles{.time = body.host_loops.front(), .space = {}};
  std::vector<const Nest*> stages;
  for (const Nest& nest : partition.nests) {
    if (contains(nest.host_loops, tiles.time)) {
      if (!is_stage(nest, body.host_loops)) {
        return std::nullopt;
      }
      stages.push_back(&nest);
      tiles.space.push_back(nest.loops.front().name);
    }
  }
  const std::optional<std::int64_t> slope = slope_of(problem.typed, stages);
  if (!slope || problem.trip_count(tiles.time) * std::ssize(stages) < least_reuse) {
    return std::nullopt;
  }
  tiles.slope = *slope;
  const std::int64_t length = stages.front()->loops.front().trips;
  const double bytes = bytes_of(stages);
  const std::int64_t width_of_a_step = 2 * *slope * std::ssize(stages);
  // The nearest cache that holds a tile of some height, whose rows are also long enough for
  // vectors.
  const std::int64_t shortest = stages.front()->loops.size() == 1 ? 1024 : 2 * least_reuse * *slope;
  for (const std::int64_t cache :
       {target.l1_bytes, target.l2_bytes, target.l3_bytes / target.cores}) {
    const auto fitting =
        static_cast<std::int64_t>(0.7 * static_cast<double>(cache * length) / bytes);
    const std::int64_t width = std::min(fitting, length / (std::int64_t{3} * target.cores));
    if (width >= std::max(shortest, width_of_a_step)) {
      tiles.steps = scaled(width / width_of_a_step, knobs.depth);
      return tiles;
    }
  }
  return std::nullopt;
}

}  // namespace treadle::schedule
