#include "schedule/gpu/separate_passes.hpp"

#include <algorithm>
#include <map>

#include "schedule/expose_scans.hpp"
#include "schedule/gpu/forms.hpp"
#include "schedule/partition.hpp"
#include "schedule/products.hpp"
#include "schedule/restructure.hpp"
#include "transform/editing.hpp"
#include "treadle/transform/distribute.hpp"
#include "treadle/transform/reductions.hpp"
#include "treadle/transform/variables.hpp"

namespace treadle::schedule {
namespace {

/// What a group does in the time of a few launches.
constexpr double long_work = 3e5;

bool leaves_device_idle(const Problem& problem, const Nest& nest) {
  const Lanes lanes = rank_lanes(nest, problem.target).front();
  const bool is_along_band = lanes.size() == 1 && lanes[0]->is_free;
  const double groups =
      nest.parallelism() / static_cast<double>(is_along_band ? std::min(lanes[0]->trips, warp) : 1);
  return groups < problem.target.cores && nest.operations() > long_work * groups;
}

Kernel with_own_bands(Kernel kernel, const Symbols& band, const std::vector<Nest>& parts) {
  std::map<Symbol, std::size_t> writers;
  for (std::size_t k = 0; k < parts.size(); ++k) {
    for (const Statement* statement : parts[k].statements) {
      for (const Symbol name : written_names(*statement)) {
        writers.emplace(name, k);
      }
    }
  }
  Symbols passed;
  for (std::size_t k = 0; k < parts.size(); ++k) {
    for (const Statement* statement : parts[k].statements) {
      for (const Symbol name : read_names(*statement)) {
        if (writers.contains(name) && writers[name] != k && !kernel.variable(name).is_argument()) {
          add_unique(passed, name);
        }
      }
    }
  }
  if (!passed.empty()) {
    kernel = privatize_temporaries_with_inames(kernel, band, passed);
  }
  for (std::size_t k = 1; k < parts.size(); ++k) {
    kernel = distribute_loops(kernel, band, match_of(parts[k].statements));
  }
  return kernel;
}

Problem with_bands_apart(const Problem& problem) {
  Kernel kernel = problem.kernel;
  for (const Nest& nest : nests_of(problem, problem.typed.statements(), {})) {
    const auto is_rigid = [](const NestLoop& loop) {
      return !loop.is_static || (loop.in_band && !loop.is_free);
    };
    if (nest.statements.size() < 2 || nest.free_loops().empty() || passes_of(nest).empty() ||
        std::ranges::any_of(nest.loops, is_rigid) || !leaves_device_idle(problem, nest)) {
      continue;
    }
    Symbols band;
    for (const NestLoop* loop : nest.free_loops()) {
      band.push_back(loop->name);
    }
    kernel = with_own_bands(kernel, band, nests_of(problem, nest.statements, band));
  }
  return with_kernel(problem, kernel);
}

/// A long reduction inside another gets a launch of its own, if the loops around it are too few to
/// fill the device with a work item each.
Problem with_inner_reductions_apart(const Problem& problem) {
  constexpr double least_trips = 256;
  constexpr double least_work = 4e6;
  Kernel kernel = problem.kernel;
  for (const Statement* statement : problem.kernel.statements()) {
    Symbols inner;
    for_each_reduction(*statement, [&](const Expr& node, const Symbols& around) {
      if (around.size() == statement->within.size() || !inner.empty()) {
        return;
      }
      const double items = instances_of(problem, around);
      const double trips = instances_of(problem, node->inames);
      if (instances_of(problem, statement->within) < problem.target.cores &&
          items < least_trips * problem.target.cores && trips >= least_trips &&
          items * trips > least_work) {
        inner = node->inames;
      }
    });
    kernel = inner.empty() ? kernel : hoist_reductions(kernel, "id:" + statement->id.str(), inner);
  }
  return with_kernel(problem, kernel);
}

}  // namespace

Problem separate_passes(const Problem& problem) {
  return problem.target.is_gpu ? with_bands_apart(with_inner_reductions_apart(problem)) : problem;
}

}  // namespace treadle::schedule
