#include <algorithm>
#include <optional>
#include <vector>

#include "schedule/strategy.hpp"
#include "treadle/analysis/contraction.hpp"
#include "treadle/analysis/iteration.hpp"
#include "treadle/analysis/types.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/transform/panels.hpp"
#include "treadle/transform/staging.hpp"

namespace treadle::schedule {
namespace {

/// Multiply-adds below which a second thread costs more than it gives.
constexpr std::int64_t least_shared_work = 1 << 20;
constexpr std::int64_t groups_for_a_core = 8;
/// A block has at least this many rows, so that packing its panels stays cheap beside using them.
constexpr std::int64_t fewest_block_rows = 192;
constexpr std::int64_t most_block_rows = 1536;

struct Shape {
  Contraction contraction;
  std::int64_t rows = 1;
  std::int64_t columns = 1;
  std::int64_t terms = 1;
  std::int64_t batches = 1;
  DType type;
};

std::optional<Shape> shape_of(const Problem& problem) {
  const bool is_cpu = problem.target.backend == Backend::cpu;
  auto contraction = is_cpu ? find_contraction(problem.typed) : std::nullopt;
  if (!contraction || contraction->summed.size() > 1) {
    return std::nullopt;
  }
  Shape shape{*contraction,
              problem.trip_count(contraction->rows.back()),
              problem.trip_count(contraction->columns.back()),
              problem.trip_count(contraction->summed.back()),
              1,
              type_of(problem.typed, contraction->sum)};
  for (const Symbol iname : problem.typed.statement(contraction->statement).within) {
    const bool is_tiled = iname == contraction->rows.back() || iname == contraction->columns.back();
    shape.batches =
        std::min(shape.batches * (is_tiled ? 1 : problem.trip_count(iname)), std::int64_t{1} << 30);
  }
  // With so few rows, columns or terms, other loops make better vectors and tiles.
  const bool is_thin = shape.rows < 2 || shape.columns <= 4 || shape.terms <= 4;
  return is_thin || shape.type.is_vector() || shape.type.bytes() < 4 ? std::nullopt
                                                                     : std::optional(shape);
}

/// Three quarters of the registers accumulate.
void choose_register_tile(const Shape& shape, const Target& target, PanelOptions& options) {
  const int parts = shape.type.is_complex() ? 2 : 1;
  const int widest = target.vector_bytes / static_cast<int>(shape.type.real_part().bytes());
  options.lanes = widest;
  while (options.lanes > 4 && options.lanes >= 2 * shape.columns) {
    options.lanes /= 2;
  }
  const int registers = target.vector_registers * 3 / 4 / parts;
  options.vectors = static_cast<int>(
      std::min<std::int64_t>(std::max(1, registers / 6), ceil_div(shape.columns, options.lanes)));
  const std::int64_t most_rows = std::min(registers / options.vectors, 8);
  options.rows = static_cast<int>(ceil_div(shape.rows, ceil_div(shape.rows, most_rows)));
}

void choose_blocks(const Shape& shape, const Target& target, PanelOptions& options) {
  const std::int64_t bytes = shape.type.bytes();
  const std::int64_t width = std::int64_t{options.lanes} * options.vectors;
  const std::int64_t panels = ceil_div(shape.columns, width);
  const std::int64_t tiles = ceil_div(shape.rows, options.rows);
  // One more than a power of two, which a size class is, so that no pass is empty.
  const std::int64_t room = target.l2_bytes / 2 / bytes;
  options.depth =
      std::min(shape.terms,
               room / (width * std::min<std::int64_t>(panels, options.pack_left > 0 ? 4 : 2))) +
      1;
  options.panels = std::clamp<std::int64_t>(room / (width * (options.depth - 1)), 1, panels);
  options.row_tiles = ceil_div(tiles, ceil_div(shape.rows, most_block_rows));

  const double work = static_cast<double>(shape.rows * shape.columns) *
                      static_cast<double>(shape.terms * shape.batches);
  const std::int64_t wanted =
      work < least_shared_work || target.cores == 1 ? 1 : groups_for_a_core * target.cores;
  const auto groups = [&] {
    return shape.batches * ceil_div(panels, options.panels) * ceil_div(tiles, options.row_tiles);
  };
  while (groups() < wanted) {
    const bool leaves_cores_idle = options.panels == 1 &&
                                   groups() < (options.pack_right ? 1 : 2) * target.cores &&
                                   options.row_tiles > 1;
    const bool can_halve_rows =
        leaves_cores_idle || options.row_tiles * options.rows >= 2 * fewest_block_rows;
    // Each block of columns packs the left operands again, so that must buy whole cores.
    const bool can_halve_columns =
        options.panels > 1 &&
        (options.pack_left == 0 || (!can_halve_rows && groups() < 2 * target.cores));
    if (can_halve_columns) {
      options.panels = ceil_div(options.panels, 2);
    } else if (can_halve_rows) {
      options.row_tiles = ceil_div(options.row_tiles, 2);
    } else {
      break;
    }
  }
}

PanelOptions choose_options(const Problem& problem, const Shape& shape) {
  const Contraction& contraction = shape.contraction;
  const Target& target = problem.target;
  PanelOptions options;
  choose_register_tile(shape, target, options);
  const auto is_plain = [&](const Exprs& operands, Symbol iname) {
    return std::ranges::all_of(operands, [&](const Expr& operand) {
      return is_access(operand) && is_contiguous_along(problem.typed, operand, iname);
    });
  };
  const std::int64_t bytes = shape.type.bytes();
  const bool right_stays_near = shape.terms * shape.columns * bytes <= target.l1_bytes ||
                                shape.rows <= options.rows ||
                                (shape.columns <= std::int64_t{options.lanes} * options.vectors &&
                                 shape.rows < fewest_block_rows);
  options.pack_right = !right_stays_near || shape.type.is_complex() ||
                       !is_plain(contraction.right, contraction.columns.back());
  const bool left_stays_near = shape.terms * shape.rows * bytes <= target.l1_bytes &&
                               is_plain(contraction.left, contraction.rows.back());
  options.pack_left =
      left_stays_near || is_plain(contraction.left, contraction.summed.back()) ? 0 : 8;
  choose_blocks(shape, target, options);
  const std::int64_t operand_bytes = (shape.rows + shape.columns) * shape.terms * bytes;
  if (operand_bytes <= target.l1_bytes &&
      shape.batches * operand_bytes > target.l2_bytes * target.cores) {
    options.prefetch = ceil_div(4096, operand_bytes);
  }
  return options;
}

/// Results that are too large for the cache, and that nothing reads, go straight to memory.
Kernel with_streams(const Problem& problem, const Shape& shape, const Kernel& scheduled) {
  const double bytes = static_cast<double>(shape.rows * shape.columns) *
                       static_cast<double>(shape.batches * shape.type.bytes());
  // The end of a row of unknown length is a plain store, which is slow among streamed ones.
  const LoopExtent columns = extent_of(problem.kernel, shape.contraction.columns.back());
  const bool suits =
      shape.terms <= 64 && columns.most.value_or(1) * shape.type.bytes() % 16 == 0 && columns.most;
  if (!suits ||
      bytes < static_cast<double>(std::max(problem.target.l3_bytes,
                                           problem.target.l2_bytes * problem.target.cores))) {
    return scheduled;
  }
  Names results;
  for (const Variable* argument : problem.kernel.arguments()) {
    const auto users = problem.kernel.users_of(argument->name);
    if (!users.empty() && std::ranges::none_of(users, [&](const Statement* user) {
          return contains(read_names(*user), argument->name);
        })) {
      results.push_back(argument->name);
    }
  }
  return results.empty() ? scheduled : stream_stores(scheduled, results);
}

std::optional<Kernel> schedule(const Problem& problem) {
  const auto shape = shape_of(problem);
  if (!shape) {
    return std::nullopt;
  }
  return with_streams(problem, *shape,
                      pack_panels(problem.kernel, choose_options(problem, *shape)));
}

std::vector<Kernel> candidates(const Problem& problem) {
  const auto shape = shape_of(problem);
  if (!shape) {
    return {};
  }
  std::vector<PanelOptions> all(8, choose_options(problem, *shape));
  all[0].panels = ceil_div(all[0].panels, 2);
  all[1].panels *= 2;
  all[2].depth = all[2].depth / 2 + 1;
  all[2].panels *= 2;
  all[3].row_tiles = ceil_div(all[3].row_tiles, 2);
  all[4].pack_left = all[4].pack_left > 0 ? 0 : 8;
  all[5].pack_right = !all[5].pack_right;
  all[6].vectors = std::max(1, all[6].vectors / 2);
  all[6].rows *= 2;
  all[7].prefetch = all[7].prefetch > 0 ? 0 : 1;
  std::vector<Kernel> kernels;
  kernels.reserve(all.size());
  for (const PanelOptions& options : all) {
    kernels.push_back(with_streams(problem, *shape, pack_panels(problem.kernel, options)));
  }
  return kernels;
}

const Strategy strategy{"panels", Rank::contraction, schedule, candidates};

}  // namespace
}  // namespace treadle::schedule
