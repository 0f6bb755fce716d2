// The strategy for any kernel: cut it into nests, and map each to the target's threads and lanes.

#include <algorithm>

#include "schedule/gpu/separate_passes.hpp"
#include "schedule/mapping.hpp"
#include "schedule/partition.hpp"
#include "schedule/products.hpp"
#include "schedule/restructure.hpp"
#include "schedule/storage.hpp"
#include "schedule/time_tiles.hpp"
#include "transform/editing.hpp"
#include "treadle/support/error.hpp"
#include "treadle/transform/launches.hpp"
#include "treadle/transform/reductions.hpp"
#include "treadle/transform/staging.hpp"

namespace treadle::schedule {
namespace {

Kernel with_scans(Kernel kernel, const Nest& nest) {
  Symbols done;
  for (const auto& [statement, sweep] : nest.scans) {
    if (!contains(done, statement)) {
      kernel = realize_reduction(kernel, {.force_scan = true, .within = "id:" + statement.str()});
      done.push_back(statement);
    }
  }
  return kernel;
}

Kernel with_launches(const Problem& problem, const Partition& parts, const Knobs& knobs) {
  Kernel kernel = problem.kernel;
  std::vector<TimeTiles> tiled;
  for (const Partition::Sequence& sequence : parts.sequences) {
    const bool has_product = std::ranges::any_of(parts.nests, [&](const Nest& nest) {
      return !nest.host_loops.empty() && nest.host_loops == sequence.host_loops &&
             is_large_product(problem, nest);
    });
    if (auto tiles =
            has_product ? std::nullopt : choose_time_tiles(problem, parts, sequence, knobs)) {
      tiled.push_back(std::move(*tiles));
    } else if (sequence.parts.size() > 1 || !sequence.host_loops.empty()) {
      kernel = separate_launches(kernel, sequence.parts, sequence.host_loops);
    }
  }
  for (const auto& [time, space, steps, slope] : tiled) {
    kernel = tile_in_time(kernel, time, space, steps, slope);
  }
  return kernel;
}

/// A schedule can hide that an output is written before it is read, and a call would then need it.
void expect_same_inputs(const Kernel& given, const Kernel& scheduled) {
  for (std::size_t k = 0; k < given.arguments().size(); ++k) {
    if (argument_uses(scheduled)[k].is_input && !argument_uses(given)[k].is_input) {
      refuse(given, given.arguments()[k]->name.str() + " would have to be passed");
    }
  }
}

Kernel schedule_with(Problem given, const Knobs& knobs) {
  given.sizes = given.fine_sizes;  // A factor of two decides what a cache holds.
  Problem problem =
      knobs.restructure ? restructured(given) : with_kernel(given, separate_loops(given));
  problem = knobs.restructure ? separate_passes(problem) : problem;
  if (knobs.stage && knobs.lanes == 0) {
    problem = packed(problem);
  }
  Partition parts = partition(problem);
  if (const Kernel shrunk = shrink_temporaries(problem, parts);
      &shrunk.statements() != &problem.kernel.statements()) {
    problem = with_kernel(problem, shrunk);
    parts = partition(problem);
  }
  Kernel kernel = with_launches(problem, parts, knobs);
  Steps steps(kernel);
  std::vector<Mapped> mapped;
  Symbols streamed;
  for (const Nest& nest : parts.nests) {
    if (!nest.host_loops.empty() && kernel.find_loop(nest.host_loops.front()) == nullptr) {
      mapped.emplace_back();  // It is tiled in time.
      continue;
    }
    if (auto tiled = knobs.restructure ? map_product(kernel, problem, nest) : std::nullopt) {
      kernel = std::move(*tiled);
      mapped.emplace_back();
      continue;
    }
    const std::vector<Lanes> choices = rank_lanes(nest, problem.target);
    const Lanes& lanes = choices[std::min(knobs.lanes, choices.size() - 1)];
    const auto map = problem.target.is_gpu ? map_for_gpu : map_for_cpu;
    mapped.push_back(map(steps, problem, nest, lanes, knobs));
    append(streamed, mapped.back().streamed);
  }
  // Every store to such an array streams, so it must be the array's only use.
  std::erase_if(streamed, [&](Symbol name) {
    return !kernel.variable(name).is_argument() || problem.kernel.users_of(name).size() > 1;
  });
  kernel = place_temporaries(kernel, problem, parts, mapped);
  for (std::size_t k = 0; k < mapped.size(); ++k) {
    kernel = with_scans(kernel, parts.nests[k]);
    if (const auto& traversal = mapped[k].traversal) {
      kernel = fetch_ahead(kernel, parts.nests[k], *traversal, problem.target);
    }
  }
  kernel = streamed.empty() ? kernel : stream_stores(kernel, streamed);
  expect_same_inputs(given.kernel, kernel);
  return kernel;
}

std::vector<Kernel> candidates(const Problem& problem) {
  const std::vector<Knobs> departures{{.depth = 1},
                                      {.width = 1},
                                      {.flip_streaming = true},
                                      {.lanes = 1},
                                      {.depth = -1},
                                      {.width = -1},
                                      {.restructure = false},
                                      {.stage = false},
                                      {.width = 1, .depth = 1},
                                      {.width = -1, .depth = -1},
                                      {.width = -1, .depth = 1},
                                      {.width = 1, .depth = -1},
                                      {.depth = 2},
                                      {.width = 2},
                                      {.depth = -2},
                                      {.width = -2},
                                      {.lanes = 2},
                                      {.lanes = 1, .depth = 1},
                                      {.lanes = 1, .width = 1},
                                      {.lanes = 1, .width = -1},
                                      {}};
  std::vector<Kernel> kernels;
  for (const Knobs& knobs : departures) {
    try {
      kernels.push_back(schedule_with(problem, knobs));
    } catch (const Error&) {
      continue;  // The other candidates stand.
    }
  }
  return kernels;
}

std::optional<Kernel> schedule_fully(const Problem& problem) { return schedule_with(problem, {}); }

std::optional<Kernel> schedule_plainly(const Problem& problem) {
  return schedule_with(problem, {.restructure = false, .stage = false});
}

/// Only the outermost free loop of each nest runs in parallel, which asks the least of the checks.
std::optional<Kernel> schedule_outer_loops(const Problem& given) {
  const Problem problem = with_kernel(given, separate_loops(given));
  const Partition parts = partition(problem);
  Kernel kernel = with_launches(problem, parts, {.stage = false});
  Steps steps(kernel);
  for (const Nest& nest : parts.nests) {
    // Where no loop is around all the statements, each group repeats those outside its loop.
    const auto outer = std::ranges::find_if(nest.loops, [&](const NestLoop& loop) {
      return loop.is_free || (nest.band_end() == nullptr && loop.parent == nullptr &&
                              loop.is_parallel && loop.is_static && !loop.reduces);
    });
    if (outer != nest.loops.end()) {
      constexpr std::int64_t gpu_group = 64;
      steps.split(outer->name, problem.target.is_gpu ? gpu_group : 1, "g.0",
                  problem.target.is_gpu ? "l.0" : "");
    }
  }
  return place_temporaries(kernel, problem, parts, std::vector<Mapped>(parts.nests.size()));
}

const Strategy general{"general", Rank::general, schedule_fully, candidates};
const Strategy plain{"general, without restructuring", Rank::general, schedule_plainly};
const Strategy outer{"outer loops", Rank::last_resort, schedule_outer_loops};

}  // namespace
}  // namespace treadle::schedule
