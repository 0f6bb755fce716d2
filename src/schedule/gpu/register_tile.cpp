#include <algorithm>
#include <cstdlib>
#include <map>
#include <optional>
#include <ranges>
#include <tuple>

#include "schedule/gpu/forms.hpp"
#include "treadle/ir/linear.hpp"

namespace treadle::schedule {
namespace {

constexpr std::int64_t longest_side = 8;
constexpr std::size_t most_accesses = 256;
/// The arithmetic instructions that take as long as a load from the nearest cache.
constexpr double load_cost = 4;

/// The share of the instructions that a larger tile must save.
constexpr double least_gain = 0.07;
/// So many instructions for each byte take no time beside the traffic to memory.
constexpr double hidden_intensity = 3;

/// What a tile may span.
struct Choices {
  Lanes lanes;  ///< The loops within a warp, whose iterations in a tile are no neighbours.
  std::vector<const NestLoop*> loops{};
  std::vector<const NestLoop*> unrolled{};
  double room = 1;  ///< By how much the number of work items may fall.
  std::int64_t most_elements = 1;
  std::int64_t most_registers = 1;
};

Choices choices_for(const GpuGrid& grid, const NestLoop* lanes,
                    const std::vector<const NestLoop*>& unrolled) {
  constexpr double work_of_a_part = 1024;
  const Nest& nest = grid.nest;
  Choices choices{.lanes = {lanes},
                  .unrolled = unrolled,
                  .room = 4 * nest.parallelism() / grid.capacity,
                  .most_elements = scaled(64 / nest.element_bytes, grid.knobs.depth),
                  .most_registers = scaled(96, grid.knobs.depth)};
  const Lanes passes = long_passes(nest);
  if (passes.size() == 1 && can_reduce_across_groups(nest, passes[0])) {
    choices.room *= std::max(1.0, nest.operations() / nest.parallelism() / work_of_a_part);
  }
  const bool is_static = std::ranges::all_of(nest.loops, &NestLoop::is_static);
  std::int64_t in_a_warp = lanes->trips;
  for (const NestLoop* loop : grid.open_loops() | std::views::reverse) {
    if (loop != lanes && in_a_warp < warp / 2) {
      choices.lanes.push_back(loop);
      in_a_warp *= loop->trips;
    }
  }
  for (const NestLoop& loop : nest.loops) {
    const auto is_rolled_child = [&](const NestLoop& inner) {
      return inner.parent == &loop && std::ranges::count(unrolled, &inner) == 0;
    };
    const bool is_outer_reduction =
        loop.reduces && loop.is_parallel && loop.is_static && !loop.holds_statements &&
        choices.room >= 2 && passes.size() <= 1 && std::ranges::any_of(nest.loops, is_rolled_child);
    // Where two loops do as well, the first wins, and longer runs along the lanes suit the stores.
    if ((loop.is_free || is_outer_reduction) && (!loop.bounds_inner || is_static)) {
      choices.loops.insert(&loop == lanes ? choices.loops.begin() : choices.loops.end(), &loop);
    }
  }
  return choices;
}

/// Reads of one array that differ by constants, in one loop.
struct Family {
  const NestAccess* access = nullptr;
  std::vector<std::int64_t> offsets{};
};

struct Cost {
  double instructions = 0;
  std::int64_t registers = 0;
};

class Model {
 public:
  Model(const Problem& problem, const Nest& nest, const Choices& choices)
      : nest_(nest), choices_(choices) {
    std::map<std::tuple<Symbol, const NestLoop*, std::string>, std::size_t> numbers;
    const SymbolSet written = written_arrays(nest);
    for (const NestAccess& access : nest.accesses) {
      if (access.is_write) {
        continue;
      }
      const Variable& array = problem.typed.variable(access.expr->name);
      const Exprs strides = span_of(array).null() ? Exprs{} : strides_of(array);
      std::string form;
      std::int64_t offset = 0;
      for (std::size_t axis = 0; axis < access.expr->operands.size(); ++axis) {
        Linear index = linear_of(access.expr.operand(axis));
        if (axis < strides.size() && !written.contains(array.name)) {
          offset += std::exchange(index.constant, 0) * problem.estimate(strides[axis]);
        }
        form += to_string(to_expr(index)) + ",";
      }
      const auto [entry, is_new] =
          numbers.try_emplace({array.name, access.loop, form}, families_.size());
      (is_new ? families_.emplace_back(Family{&access}) : families_[entry->second])
          .offsets.push_back(offset);
    }
  }

  [[nodiscard]] Cost cost_of(const RegisterTile& tile) const {
    Cost cost{0, tile.size() * words(nest_.element_bytes)};
    for (const NestLoop& loop : nest_.loops) {
      cost.instructions += loop.visits * loop.operations;
    }
    for (const Family& family : families_) {
      std::vector<std::int64_t> places = family.offsets;
      double rounds = family.access->visits();
      for (const NestLoop* loop = family.access->loop; loop != nullptr; loop = loop->parent) {
        const std::int64_t count =
            std::ranges::count(choices_.unrolled, loop) > 0 ? loop->trips : tile.of(loop);
        rounds /= static_cast<double>(count);
        sweep(places, step_of(*family.access, loop), count);
      }
      cost.instructions += load_cost * rounds * static_cast<double>(places.size());
      cost.registers += std::ssize(places) * words(family.access->bytes);
    }
    return cost;
  }

 private:
  static std::int64_t words(std::int64_t bytes) { return std::max<std::int64_t>(bytes / 4, 1); }

  [[nodiscard]] std::int64_t step_of(const NestAccess& access, const NestLoop* loop) const {
    // What is not known to meet another place gets a step of its own, too long to meet any.
    constexpr std::int64_t far = (std::int64_t{1} << 44) + 1;
    const std::int64_t stride = access.stride(loop);
    const bool is_apart =
        stride != 0 && (std::ranges::count(choices_.lanes, loop) > 0 || std::abs(stride) >= far);
    const auto number =
        std::ranges::find(nest_.loops, loop->name, &NestLoop::name) - nest_.loops.begin();
    return is_apart ? far * (1 + 9 * (number % 64) * (number % 64)) : stride;
  }

  static void sweep(std::vector<std::int64_t>& places, std::int64_t step, std::int64_t count) {
    const std::size_t before = places.size();
    for (std::size_t k = 0; k < before * static_cast<std::size_t>(count - 1); ++k) {
      places.push_back(places[k] + step);
    }
    std::ranges::sort(places);
    places.erase(std::unique(places.begin(), places.end()), places.end());
  }

  const Nest& nest_;
  const Choices& choices_;
  std::vector<Family> families_;
};

/// The tile that is `growth` times as large along the loop where that saves the most, if enough.
std::optional<RegisterTile> grown(const Model& model, const Choices& choices,
                                  const RegisterTile& tile, std::int64_t growth) {
  double least = (1 - least_gain) * model.cost_of(tile).instructions;
  std::optional<RegisterTile> best;
  for (const NestLoop* loop : choices.loops) {
    RegisterTile trial = tile;
    // A short loop is taken whole, so that no tile is partly empty.
    trial.multiply(loop, loop->trips == 3 ? 3 : growth);
    trial.shares_loads = true;
    const std::int64_t span = trial.of(loop) * (loop == choices.lanes.front() ? warp / 2 : 1);
    const std::int64_t idle = ceil_div(loop->trips, span) * span - loop->trips;
    double fewer_items = 1;
    for (const NestLoop* each : choices.loops) {
      fewer_items *= each->is_free ? static_cast<double>(trial.of(each)) : 1;
    }
    if (trial.of(loop) > longest_side || 4 * idle > loop->trips ||
        fewer_items > std::max(choices.room, 1.0) || trial.size() > choices.most_elements) {
      continue;
    }
    if (const Cost cost = model.cost_of(trial);
        cost.instructions < least && cost.registers <= choices.most_registers) {
      least = cost.instructions;
      best = trial;
    }
  }
  return best;
}

}  // namespace

RegisterTile choose_register_tile(const GpuGrid& grid, const NestLoop* lanes,
                                  const std::vector<const NestLoop*>& unrolled) {
  const Nest& nest = grid.nest;
  RegisterTile tile;
  if (nest.accesses.size() > most_accesses || has_scratch(nest) || !nest.scans.empty()) {
    return tile;
  }
  const Choices choices = choices_for(grid, lanes, unrolled);
  const Model model(grid.problem, nest, choices);
  while (model.cost_of(tile).instructions > hidden_intensity * nest.footprint()) {
    // The neighbours of a stencil may meet only further on.
    std::optional<RegisterTile> next = grown(model, choices, tile, 2);
    next = next ? next : grown(model, choices, tile, 4);
    if (!next) {
      break;
    }
    tile = *next;
  }
  return tile;
}

}  // namespace treadle::schedule
