// Kernels that `fix_arrays` left with rows: a tile of columns for each group.

#include "schedule/fixed_arrays.hpp"

#include <algorithm>

#include "transform/fixed/phases.hpp"
#include "transform/fixed/straight.hpp"
#include "treadle/analysis/iteration.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/support/error.hpp"
#include "treadle/transform/fixed_arrays.hpp"

namespace treadle::schedule {
namespace {

using fixed::Node;

/// What decides the tiling. Counts are for one column.
struct Survey {
  fixed::Column column;
  Symbol iname;
  std::int64_t columns = 1;  ///< Usual iterations of all column loops together.
  std::int64_t width = 0;    ///< Those of `iname`, if constant.
  std::int64_t element_bytes = 1;
  std::int64_t operations = 0;
  std::int64_t moved_bytes = 0;
  std::int64_t live_bytes = 0;  ///< In straight-line code.
};

/// The loop along which the most loads and stores are neighbours in memory.
Symbol contiguous_loop(const Problem& problem, const fixed::Column& column) {
  std::map<Symbol, std::int64_t> votes;
  const auto count = [&](const Expr& access) {
    const Exprs strides = strides_of(column.kernel.variable(access->name));
    for (std::size_t axis = 0; axis < std::min(strides.size(), access->operands.size()); ++axis) {
      for (const Symbol loop : constant_index(strides[axis]) == 1 ? column.loops : Symbols{}) {
        votes[loop] += linear_of(access.operand(axis)).coefficient(loop) == 1 ? 1 : 0;
      }
    }
  };
  for (const Node& node : column.nodes) {
    std::ranges::for_each(node.kind == Node::Kind::load ? Exprs{node.expr} : node.stores, count);
  }
  constexpr std::int64_t enough = 8;
  return std::ranges::max(column.loops, {}, [&](Symbol loop) {
    const std::int64_t trips = problem.trip_count(loop);
    return std::tuple(trips >= enough, votes[loop], trips);
  });
}

std::optional<Survey> survey_of(const Problem& problem) {
  const auto is_row = [](const Statement* s) { return !fixed::operator_of(*s).empty(); };
  if (std::ranges::none_of(problem.kernel.statements(), is_row) ||
      fixed::column_loops(problem.kernel).empty()) {
    return std::nullopt;
  }
  Survey survey{.column = fixed::read_column(problem.kernel)};
  const fixed::Column& column = survey.column;
  survey.iname = contiguous_loop(problem, column);
  for (const Symbol loop : column.loops) {
    survey.columns =
        std::min(survey.columns * std::min<std::int64_t>(problem.trip_count(loop), 1 << 28),
                 std::int64_t{1} << 32);
  }
  const LoopExtent extent = extent_of(problem.kernel, survey.iname);
  survey.width = constant_index(extent.last - extent.first + 1).value_or(0);
  for (const fixed::NodeId id : column.needed()) {
    const Node& node = column.nodes[id];
    const std::int64_t bytes = node.type.bytes();
    survey.moved_bytes += bytes * (node.kind == Node::Kind::load ? 1 : std::ssize(node.stores));
    if (node.kind == Node::Kind::row) {
      survey.element_bytes = std::max(survey.element_bytes, bytes);
      survey.operations += std::ssize(node.operands);
    } else if (node.kind == Node::Kind::compute) {
      survey.element_bytes = std::max(survey.element_bytes, bytes);
      survey.operations += node.expr->depth - 1;
    }
  }
  fixed::Column ordered = column;
  survey.live_bytes = fixed::order_straight(ordered).live_bytes;
  return survey;
}

/// The values that one column passes between blocks at once, in bytes.
std::int64_t passed_bytes(const Survey& survey, const OperatorTiling& tiling) {
  fixed::Column column = survey.column;
  const auto tasks = fixed::cut_into_tasks(column, tiling);
  std::int64_t bytes = 0;
  for (const auto& [type, slots] : fixed::group_into_phases(column, tasks).slots) {
    bytes += slots * DType{type}.bytes();
  }
  return bytes;
}

std::vector<OperatorTiling> cpu_tilings(const Survey& survey, const Target& target) {
  // Straight-line code takes the C compiler about a third of a millisecond an operation.
  constexpr std::int64_t most_straight_operations = 400;
  const int lanes = std::max(1, target.vector_bytes / static_cast<int>(survey.element_bytes));
  const std::int64_t footprint = survey.columns * survey.moved_bytes;
  const bool is_streamed = footprint > std::max(target.l3_bytes, target.l2_bytes * target.cores);
  const bool is_far = footprint > 2 * target.l2_bytes * target.cores && survey.width == 0;
  constexpr int prefetch_bytes = 256;

  int columns = target.vector_registers >= 32 ? 4 : 2;
  if (survey.width > 0 && ceil_div(survey.width, lanes) % columns != 0) {
    columns = ceil_div(survey.width, lanes) % 3 == 0 ? 3 : 2;
  }
  const auto tiling = [&](int vectors, int rows) {
    const int ahead = std::max(1, prefetch_bytes / (vectors * target.vector_bytes));
    return OperatorTiling{.lanes = lanes,
                          .lane_tag = "vec",
                          .columns = vectors,
                          .rows = rows,
                          .prefetch = is_far ? ahead : 0,
                          .stream = is_streamed};
  };
  const auto blocked = [&](int vectors) {
    return tiling(vectors, target.vector_registers * 3 / 4 / vectors);
  };
  if (survey.operations <= most_straight_operations) {
    return {tiling(columns, 0), blocked(columns), tiling(1, 0)};
  }
  return {blocked(columns), blocked(2), blocked(3), tiling(columns, 0)};
}

std::vector<OperatorTiling> gpu_tilings(const Survey& survey, const Target& target) {
  constexpr std::int64_t most_live_bytes = 640;
  constexpr std::int64_t most_straight_operations = 12000;
  const int warp = std::max(target.warp_size, 32);
  const int group = std::min(target.max_group_size, 128);
  const int wide = survey.element_bytes <= 4 ? 2 : 1;
  const OperatorTiling straight{.lanes = group, .columns = survey.live_bytes <= 128 ? wide : 1};

  OperatorTiling blocked{.lanes = warp,
                         .columns = wide,
                         .rows = 8,
                         .workers = std::clamp(target.max_group_size / warp, 1, 8)};
  const std::int64_t passed = passed_bytes(survey, blocked);
  const auto local_bytes = [&] { return passed * blocked.lanes * blocked.columns; };
  while (local_bytes() > target.local_memory_bytes / 3 &&
         blocked.lanes * blocked.columns > warp / 2) {
    (blocked.columns > 1 ? blocked.columns : blocked.lanes) /= 2;
  }
  while (local_bytes() > target.local_memory_bytes && blocked.lanes > 1) {
    blocked.lanes /= 2;
  }
  blocked.workers = blocked.workers * warp / std::max(blocked.lanes, warp / 2);
  if (survey.live_bytes <= most_live_bytes && survey.operations <= most_straight_operations) {
    return {straight, blocked};
  }
  return {blocked, straight};
}

/// OpenCL on a CPU makes vectors of work items, which it does best with no loop inside them.
std::vector<OperatorTiling> opencl_cpu_tilings(const Survey& survey) {
  constexpr std::int64_t most_straight_operations = 2000;
  const OperatorTiling straight{.lanes = 64};
  const OperatorTiling blocked{.lanes = 4, .columns = 4, .rows = 6, .pack_from = 4096};
  return survey.operations <= most_straight_operations ? std::vector{straight, blocked}
                                                       : std::vector{blocked, straight};
}

/// The first `most` tilings that apply.
std::vector<Kernel> schedules(const Problem& problem, std::size_t most) {
  const std::optional<Survey> survey = survey_of(problem);
  if (!survey) {
    return {};
  }
  const Target& target = problem.target;
  const auto tilings = target.is_gpu                    ? gpu_tilings(*survey, target)
                       : target.backend == Backend::cpu ? cpu_tilings(*survey, target)
                                                        : opencl_cpu_tilings(*survey);
  std::vector<Kernel> kernels;
  for (std::size_t k = 0; k < tilings.size() && kernels.size() < most; ++k) {
    try {
      kernels.push_back(tile_operators(problem.kernel, survey->iname, tilings[k]));
    } catch (const Error&) {
      if (kernels.empty() && k + 1 == tilings.size()) {
        throw;
      }
    }
  }
  return kernels;
}

std::optional<Kernel> schedule(const Problem& problem) {
  const std::vector<Kernel> kernels = schedules(problem, 1);
  return kernels.empty() ? std::nullopt : std::optional(kernels.front());
}

const Strategy strategy{"fixed_arrays", Rank::fixed_arrays, schedule, tiled_operators};

}  // namespace

std::vector<Kernel> tiled_operators(const Problem& problem) { return schedules(problem, SIZE_MAX); }

}  // namespace treadle::schedule
