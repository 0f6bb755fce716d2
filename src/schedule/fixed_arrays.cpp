// Kernels that `fix_arrays` left with rows: a tile of columns for each group.

#include "schedule/fixed_arrays.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "transform/fixed/phases.hpp"
#include "transform/fixed/straight.hpp"
#include "treadle/analysis/iteration.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/ir/matrix_instruction.hpp"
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
  double fine_columns = 1;   ///< The same by the fine size class.
  std::int64_t width = 0;    ///< Those of `iname`, if constant.
  std::int64_t element_bytes = 1;
  std::int64_t operations = 0;
  std::int64_t stores = 0;
  std::int64_t input_bytes = 0;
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

bool has_rows(const Kernel& kernel) {
  return std::ranges::any_of(kernel.statements(),
                             [](const Statement* s) { return !fixed::operator_of(*s).empty(); });
}

std::optional<Survey> survey_of(const Problem& problem) {
  if (!has_rows(problem.kernel) || fixed::column_loops(problem.kernel).empty()) {
    return std::nullopt;
  }
  Survey survey{.column = fixed::read_column(problem.kernel)};
  const fixed::Column& column = survey.column;
  survey.iname = contiguous_loop(problem, column);
  Problem fine = problem;
  fine.sizes = problem.fine_sizes;
  for (const Symbol loop : column.loops) {
    survey.fine_columns *= static_cast<double>(fine.trip_count(loop));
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
    survey.stores += std::ssize(node.stores);
    survey.input_bytes += node.kind == Node::Kind::load ? bytes : 0;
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

/// What a tiling makes of the column.
struct Blocking {
  std::int64_t passed_bytes = 0;  ///< Between blocks at once, for one column.
  std::int64_t looped_terms = 0;
  std::size_t kinds = 0;          ///< Of blocks, each with code of its own.
  std::int64_t widest_level = 1;  ///< In tasks.
  std::int64_t most_stores = 0;   ///< Of a task with no loop.
  /// For each level, its looped blocks and the most rows and terms that one has.
  std::map<int, std::array<std::int64_t, 3>> looped;
};

Blocking blocking_of(const Survey& survey, OperatorTiling tiling) {
  tiling.instruction.clear();
  fixed::Column column = survey.column;
  const std::vector<fixed::Task> tasks = fixed::cut_into_tasks(column, tiling);
  Blocking blocking;
  const fixed::Phases phases = fixed::group_into_phases(column, tasks, tiling);
  blocking.kinds = phases.phases.size();
  for (const auto& [type, slots] : phases.slots) {
    blocking.passed_bytes += slots * DType{type}.bytes();
  }
  std::map<int, std::int64_t> widths;
  for (const fixed::Task& task : tasks) {
    blocking.widest_level = std::max(blocking.widest_level, ++widths[task.level]);
    if (task.loop_rows.empty()) {
      std::int64_t stores = 0;
      for (const fixed::NodeId id : task.nodes) {
        stores += std::ssize(column.nodes[id].stores);
      }
      blocking.most_stores = std::max(blocking.most_stores, stores);
    } else {
      auto& [blocks, rows, terms] = blocking.looped[task.level];
      ++blocks;
      rows = std::max(rows, std::ssize(task.loop_rows));
      terms = std::max(terms, std::ssize(task.loop_operands));
      blocking.looped_terms += std::ssize(task.loop_rows) * std::ssize(task.loop_operands);
    }
  }
  return blocking;
}

bool has_few_registers(const Target& target) { return target.vector_registers < 32; }

/// With `vectors` vectors of columns in a block's registers, beside a coefficient for each row and
/// some room for the compiler.
OperatorTiling register_blocks(const Survey& survey, const Target& target, int vectors) {
  return {.lanes = std::max(1, target.vector_bytes / static_cast<int>(survey.element_bytes)),
          .lane_tag = "vec",
          .columns = vectors,
          .rows = (target.vector_registers - (has_few_registers(target) ? 1 : 3)) / (vectors + 1)};
}

/// Whether the entries are so scattered that they form many kinds of small blocks, which pass most
/// values through memory, and few enough for straight-line code to compile within a second. So they
/// are too if a block with no loop has more than `most_stores`.
bool is_scattered(const Survey& survey, const OperatorTiling& blocked,
                  std::int64_t most_stores = INT64_MAX) {
  constexpr std::int64_t most_operations = 1500;
  constexpr std::size_t few_kinds = 10;
  if (survey.operations > most_operations) {
    return false;
  }
  try {
    const Blocking blocking = blocking_of(survey, blocked);
    return blocking.kinds > few_kinds || blocking.looped_terms > 2 * survey.operations ||
           blocking.most_stores > most_stores;
  } catch (const Error&) {
    return true;  // There are no blocks at all, as for an update in place.
  }
}

/// Whether blocks are bound by their arithmetic on a target with few registers. They then take two
/// vectors, since with four each multiply-add would have a load of its own.
bool wants_tall_blocks(const Survey& survey, const Target& target) {
  return has_few_registers(target) && survey.stores >= 10 &&
         survey.operations * survey.element_bytes > 6 * survey.moved_bytes;
}

/// With vectors shorter than a cache line, straight-line code has a part of a line under way for
/// each row. The processor holds only a few, and streams any more at a quarter of the speed.
std::vector<OperatorTiling> in_whole_lines(const Survey& survey, OperatorTiling straight,
                                           OperatorTiling blocked, bool prefers_straight) {
  constexpr std::int64_t open_lines = 8;
  const bool has_few_rows = survey.stores <= open_lines;
  straight.lanes *= 2;
  straight.columns = 1;
  straight.prefetch = 4;
  straight.stream = straight.stream && has_few_rows;
  // As one loop of lanes, the vectors of a block store each row's lines whole.
  if (blocked.columns == 2) {
    blocked.lanes *= std::exchange(blocked.columns, 1);
    blocked.prefetch /= 2;
  } else {
    blocked.lanes *= blocked.columns;
    blocked.register_columns = blocked.prefetch = 1;
    blocked.pack_from = 8;
  }
  const bool is_straight =
      (prefers_straight && has_few_rows) || is_scattered(survey, blocked, open_lines);
  return is_straight ? std::vector{straight, blocked} : std::vector{blocked, straight};
}

/// For arrays that come from memory. Narrow tiles spread the prefetches best; wide ones keep more
/// of the stores whole where rows are not aligned.
std::vector<OperatorTiling> streaming_tilings(const Survey& survey, const Target& target) {
  constexpr int run_bytes = 512;
  constexpr std::int64_t most_straight_operations = 800;
  OperatorTiling narrow =
      register_blocks(survey, target, wants_tall_blocks(survey, target) ? 2 : 4);
  narrow.prefetch = std::max(1, run_bytes / (narrow.columns * target.vector_bytes));
  narrow.stream = survey.fine_columns * static_cast<double>(survey.moved_bytes) >
                  static_cast<double>(target.l3_bytes);
  OperatorTiling straight = narrow;
  straight.rows = 0;
  straight.prefetch = std::max(1, narrow.prefetch / 2);  // It reads every row in each tile.
  if (!straight.stream) {
    // From the cache, single vectors spread the prefetches between the stores.
    straight.prefetch *= std::exchange(straight.columns, 1);
  }
  // Straight-line code stores to every row in turn, which suits only a few of them.
  const bool is_straight =
      survey.operations <= most_straight_operations && 2 * survey.input_bytes >= survey.moved_bytes;
  if (has_few_registers(target)) {
    return in_whole_lines(survey, straight, narrow, is_straight);
  }
  OperatorTiling wide = narrow;
  wide.register_columns = narrow.columns;
  wide.columns *= std::exchange(wide.prefetch, 1);
  wide.pack_from = 8;
  if (is_scattered(survey, narrow)) {
    return {straight, narrow, wide};
  }
  if (survey.operations * survey.element_bytes > 16 * survey.moved_bytes) {
    OperatorTiling tall = register_blocks(survey, target, 3);
    tall.prefetch = 2;
    tall.pack_from = 16;
    tall.stream = narrow.stream;
    return {tall, narrow, wide};
  }
  narrow.pack_from = wide.pack_from;
  return is_straight ? std::vector{straight, narrow, wide} : std::vector{narrow, wide};
}

std::vector<OperatorTiling> cpu_tilings(const Survey& survey, const Target& target) {
  // Straight-line code takes the C compiler about half a millisecond an operation.
  constexpr std::int64_t most_straight_operations = 260;
  OperatorTiling blocked =
      register_blocks(survey, target, wants_tall_blocks(survey, target) ? 2 : 4);
  if (const std::int64_t vectors = ceil_div(survey.width, blocked.lanes);
      vectors % blocked.columns != 0) {
    const bool has_reuse = survey.operations * survey.element_bytes >= 12 * survey.input_bytes;
    const bool takes_six = vectors % 6 == 0 && !has_reuse && !has_few_registers(target);
    blocked = register_blocks(survey, target,
                              takes_six          ? 6
                              : vectors % 3 == 0 ? 3
                                                 : std::min<int>(2, static_cast<int>(vectors)));
    // Part of each of many rows fills only some sets of L1, where it meets the coefficients.
    const bool is_dense = survey.operations * survey.element_bytes >= 27 * survey.input_bytes;
    if (is_dense && vectors % 6 == 0 &&
        3 * survey.input_bytes * blocked.lanes * blocked.columns > target.l1_bytes) {
      blocked = register_blocks(survey, target, 2);
      blocked.register_columns = std::exchange(blocked.columns, 6);
    }
    blocked.pack_from = 4096;
  }
  OperatorTiling straight = blocked;
  straight.rows = 0;
  std::vector<OperatorTiling> tilings{blocked, straight};
  if (survey.operations <= most_straight_operations || is_scattered(survey, blocked)) {
    std::ranges::reverse(tilings);
  }
  // Short rows of a constant length follow each other, which the processor prefetches itself.
  const std::int64_t footprint = survey.columns * survey.moved_bytes;
  if (footprint > 2 * target.l2_bytes * target.cores &&
      (survey.width == 0 || survey.width > 1024)) {
    const auto first = streaming_tilings(survey, target);
    tilings.insert(tilings.begin(), first.begin(), first.end());
  } else {
    tilings.front().stream = footprint > target.l3_bytes && target.l3_bytes > 0;
  }
  return tilings;
}

/// The best way to put the large blocks on tensor cores, if that pays.
std::optional<OperatorTiling> with_tensor_cores(const Survey& survey, const Target& target,
                                                OperatorTiling tiling) {
  const MatrixInstruction* instruction = &matrix_instruction("mma.m16n8k8.f64");
  if (!instruction->runs_on(target.compute_capability)) {
    instruction = &matrix_instruction("mma.m8n8k4.f64");
  }
  if (!instruction->runs_on(target.compute_capability) || survey.element_bytes != float64.bytes()) {
    return std::nullopt;
  }
  const auto padded = [](std::int64_t count, std::int64_t unit) {
    return ceil_div(count, unit) * unit;
  };
  tiling.lanes = MatrixInstruction::lanes;
  tiling.columns = 1;
  tiling.instruction = instruction->name;
  std::optional<OperatorTiling> best;
  double least = 0;
  for (const int rows : {8, 16, 24, 32}) {
    tiling.rows = rows;
    const Blocking blocking = blocking_of(survey, tiling);
    for (const int workers : {4, 6, 3, 5, 7, 2}) {
      double terms = 0;
      double cost = 0;
      for (const auto& [level, shape] : blocking.looped) {
        const auto steps =
            static_cast<double>(padded(shape[0], workers) * padded(shape[2], instruction->depth));
        const auto block_rows = static_cast<double>(padded(shape[1], MatrixInstruction::columns));
        terms += steps * block_rows;
        // Loading a step's operands takes as long as eight rows do.
        cost += steps * (block_rows + 8);
      }
      // Too few warps on a multiprocessor cannot keep its loads going.
      const std::int64_t groups =
          target.local_memory_bytes / std::max<std::int64_t>(36 * blocking.passed_bytes, 1);
      cost *=
          std::max(1.0, 16.0 / static_cast<double>(std::max<std::int64_t>(groups, 1) * workers));
      const bool pays = 3.0 * static_cast<double>(blocking.looped_terms) > terms &&
                        3 * blocking.looped_terms > survey.operations &&
                        blocking.passed_bytes * 36 <= target.local_memory_bytes;
      if (pays && (!best || cost < least)) {
        least = cost;
        best = tiling;
        best->workers = workers;
      }
    }
  }
  return best;
}

std::vector<OperatorTiling> gpu_tilings(const Survey& survey, const Target& target) {
  const bool is_narrow = survey.element_bytes <= 4;
  const int warp = std::max(target.warp_size, 32);
  // With few groups for each multiprocessor, one more on some of them would set the time.
  const bool has_few_columns = survey.columns <= std::int64_t{1024} * target.cores;
  const OperatorTiling straight{.lanes =
                                    std::min(target.max_group_size, has_few_columns ? 64 : 256)};

  // An input that is read twice is gone from the caches by then, so it waits in local memory.
  OperatorTiling blocked{.lanes = warp, .rows = 8, .workers = 2, .pack_from = 2};
  if (blocking_of(survey, blocked).passed_bytes * warp > target.local_memory_bytes / 3) {
    blocked.pack_from = 4096;
  }
  const std::optional<OperatorTiling> tensor = with_tensor_cores(survey, target, blocked);
  const Blocking blocking = blocking_of(survey, blocked);
  while (blocked.lanes > 1 && blocking.passed_bytes * blocked.lanes >
                                  target.local_memory_bytes / (blocked.lanes == warp ? 3 : 1)) {
    blocked.lanes /= 2;
  }
  blocked.workers = static_cast<int>(std::clamp<std::int64_t>(
      std::min(target.max_group_size, 384) / std::max(blocked.lanes, warp / 2), 1,
      blocking.widest_level));

  // A coefficient of 64 bits takes two more instructions, and the code must fit the cache.
  // Small blocks lose nothing to shared memory, so they take over sooner.
  const bool is_sparse = blocking.looped.empty() && survey.operations > 1200;
  const std::int64_t most_live = is_sparse                   ? 64 * survey.element_bytes
                                 : is_narrow                 ? 680
                                 : survey.operations <= 1600 ? 800
                                                             : 560;
  const bool fits =
      survey.live_bytes <= most_live && survey.operations <= (is_narrow ? 10000 : 3000);
  std::vector<OperatorTiling> tilings{blocked};
  tilings.insert(fits ? tilings.begin() : tilings.end(), straight);
  if (tensor) {
    // In a chain, registers pass the values on more cheaply than shared memory does.
    const bool is_one_operator =
        blocking.looped.size() == 1 && blocking.looped.begin()->second[0] > 2;
    const bool is_best = !fits || (is_one_operator && blocking.looped_terms > 700);
    tilings.insert(tilings.begin() + (is_best ? 0 : 1), *tensor);
  }
  return tilings;
}

/// OpenCL on a CPU makes vectors of work items, which it does best with no loop inside them.
std::vector<OperatorTiling> opencl_cpu_tilings(const Survey& survey, const Target& target) {
  constexpr std::int64_t most_straight_operations = 2600;
  const OperatorTiling straight{
      .lanes = std::min(target.max_group_size, survey.columns < 1 << 14 ? 64 : 512)};
  const OperatorTiling blocked{.lanes = 4, .columns = 4, .rows = 6, .pack_from = 4096};
  return survey.operations <= most_straight_operations ? std::vector{straight, blocked}
                                                       : std::vector{blocked, straight};
}

/// The first `most` tilings that apply.
std::vector<Kernel> schedules(const Problem& problem, std::size_t most) {
  // Straight-line code past this takes too long to compile to be offered beside other schedules.
  constexpr std::int64_t most_other_operations = 6000;
  const std::optional<Survey> survey = survey_of(problem);
  if (!survey) {
    return {};
  }
  const Target& target = problem.target;
  const auto tilings = target.is_gpu                    ? gpu_tilings(*survey, target)
                       : target.backend == Backend::cpu ? cpu_tilings(*survey, target)
                                                        : opencl_cpu_tilings(*survey, target);
  std::vector<Kernel> kernels;
  for (std::size_t k = 0; k < tilings.size() && kernels.size() < most; ++k) {
    if (k > 0 && tilings[k].rows == 0 && survey->operations > most_other_operations &&
        !kernels.empty()) {
      continue;
    }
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
  // Tiles depend on the types, so a kernel that lacks them is left for its call to schedule.
  const Kernel known =
      has_rows(problem.kernel) ? fixed::with_certain_types(problem.kernel) : Kernel();
  if (!std::ranges::all_of(known.variables(), &DType::known, &Variable::dtype)) {
    return problem.kernel;
  }
  const std::vector<Kernel> kernels = schedules(problem, 1);
  return kernels.empty() ? std::nullopt : std::optional(kernels.front());
}

const Strategy strategy{"fixed_arrays", Rank::fixed_arrays, schedule, tiled_operators};

}  // namespace

std::vector<Kernel> tiled_operators(const Problem& problem) { return schedules(problem, SIZE_MAX); }

}  // namespace treadle::schedule
