#include <algorithm>
#include <numeric>
#include <optional>
#include <vector>

#include "schedule/products.hpp"
#include "treadle/analysis/iteration.hpp"
#include "treadle/analysis/types.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/transform/panels.hpp"
#include "treadle/transform/staging.hpp"

namespace treadle::schedule {
namespace {

/// Multiply-adds below which a second thread costs more than it gives.
constexpr double least_shared_work = 1 << 20;
constexpr double groups_for_a_core = 8;
/// A block has at least this many rows, so that packing its panels stays cheap beside using them.
constexpr std::int64_t fewest_block_rows = 192;
constexpr std::int64_t most_block_rows = 1536;
constexpr std::int64_t most_block_columns = 1024;
/// How far ahead a batch of small matrices is asked for.
constexpr std::int64_t prefetched_bytes = 5 << 10;

/// The usual lengths of the loops of one kind.
struct Lengths {
  std::int64_t inner = 1;
  std::int64_t outer = 1;
  std::int64_t others = 1;
};

struct Shape {
  Contraction contraction;
  Lengths rows;
  Lengths columns;
  Lengths terms;
  std::int64_t fine_columns = 1;  ///< `columns.inner` by the fine size class.
  std::int64_t third_terms = 1;   ///< Of the third fastest summed loop.
  std::int64_t batches = 1;       ///< With the other rows and columns.
  DType type;
};

std::int64_t total(const Lengths& lengths) {
  return lengths.inner * lengths.outer * lengths.others;
}

/// Products stop growing at a length that is as good as endless.
Lengths lengths_of(const Problem& problem, const Symbols& inames) {
  constexpr std::int64_t endless = 1 << 20;
  Lengths lengths;
  for (std::size_t k = 0; k < inames.size(); ++k) {
    std::int64_t& length = k == 0 ? lengths.inner : k == 1 ? lengths.outer : lengths.others;
    length = std::min(endless,
                      length * problem.trip_count(inames.rbegin()[static_cast<std::ptrdiff_t>(k)]));
  }
  return lengths;
}

double product(std::initializer_list<std::int64_t> factors) {
  return std::accumulate(factors.begin(), factors.end(), 1.0,
                         [](double a, std::int64_t b) { return a * static_cast<double>(b); });
}

std::optional<Contraction> whole_contraction(const Problem& problem) {
  return problem.target.is_gpu ? std::nullopt
                               : find_contraction(problem.typed, problem.typed.statements());
}

std::optional<Shape> shape_of(const Problem& problem, const Contraction& contraction) {
  Shape shape{contraction, lengths_of(problem, contraction.rows),
              lengths_of(problem, contraction.columns), lengths_of(problem, contraction.summed)};
  shape.type = type_of(problem.typed, contraction.sum);
  Problem fine = problem;
  fine.sizes = problem.fine_sizes;
  shape.fine_columns = fine.trip_count(contraction.columns.back());
  if (const Symbols& summed = contraction.summed; summed.size() > 2) {
    shape.third_terms = problem.trip_count(summed[summed.size() - 3]);
  }
  shape.batches = static_cast<std::int64_t>(
      std::min(1e9, product({total(lengths_of(problem, contraction.batch)), shape.rows.others,
                             shape.columns.others})));
  // With so few rows, columns or terms, other loops make better vectors and tiles.
  const bool is_long =
      shape.rows.inner >= 64 && shape.terms.inner >= 64 && shape.columns.outer == 1;
  const bool is_thin =
      (shape.rows.inner < 2 && (total(shape.rows) > 1 || shape.columns.inner < 256)) ||
      shape.columns.inner < (is_long ? 2 : 5) || total(shape.terms) <= 4;
  const bool has_halves =
      shape.type.is_float() && !contraction.is_ordered && !contraction.products.empty();
  if (shape.type.bytes() == 2 && has_halves) {
    shape.type = float32;
  }
  const bool suits = !is_thin && !lies_along_batch(problem, contraction) &&
                     !shape.type.is_vector() && shape.type.bytes() >= 4;
  return suits ? std::optional(shape) : std::nullopt;
}

/// Three quarters of the registers accumulate.
void choose_register_tile(const Shape& shape, const Target& target, PanelOptions& options) {
  const int parts = shape.type.is_complex() ? 2 : 1;
  const int widest = target.vector_bytes / static_cast<int>(shape.type.real_part().bytes());
  options.lanes = widest;
  while (options.lanes > 4 && options.lanes >= 2 * shape.columns.inner) {
    options.lanes /= 2;
  }
  const int registers = target.vector_registers * 3 / 4 / parts;
  options.vectors = static_cast<int>(std::min<std::int64_t>(
      std::max(1, registers / 6), ceil_div(shape.columns.inner, options.lanes)));
  // A last panel of one vector would have too few sums to hide the latency.
  const std::int64_t needed = ceil_div(shape.fine_columns, options.lanes);
  if (options.vectors == 4 && needed <= 10 && needed % 4 != 0 && needed != 7) {
    options.vectors = needed % 5 == 0 ? 5 : 3;
  }
  // Each part of a number takes a register for the left operand and one for the right.
  const int spare = target.vector_registers - 1 - 2 * parts;
  const std::int64_t most_rows =
      std::min({(registers + 1) / options.vectors, spare / parts / options.vectors, 8});
  options.rows =
      static_cast<int>(ceil_div(shape.rows.inner, ceil_div(shape.rows.inner, most_rows)));
}

/// Each block of columns packs the left operands again, and narrow panels need many to pay for
/// that.
bool has_narrow_panels(const Target& target) {
  return target.backend == Backend::cpu && target.instruction_set == InstructionSet::avx2;
}

/// The panels take half of the level 2 cache, or all if the left operands are packed for narrow
/// ones. Where local memory is short, as with OpenCL, they take a quarter of that, and so do the
/// left strip and the block of totals.
void choose_blocks(const Shape& shape, const Target& target, PanelOptions& options) {
  const std::int64_t width = std::int64_t{options.lanes} * options.vectors;
  const std::int64_t panels = ceil_div(shape.columns.inner, width);
  const bool is_wide = options.pack_left > 0 && has_narrow_panels(target);
  const std::int64_t room =
      std::min(target.l2_bytes / (is_wide ? 1 : 2), target.local_memory_bytes / 4) /
      shape.type.bytes() / width;
  const std::int64_t reuse = is_wide ? 96 : options.pack_left > 0 ? 24 : 12;
  const std::int64_t fewest_panels = reuse / options.rows * std::max(1, 4 / options.vectors);
  const std::int64_t strip_bytes =
      std::max<std::int64_t>(options.pack_left, 1) * shape.type.bytes() * options.rows;
  const std::int64_t deepest = std::max<std::int64_t>(
      1, std::min(room / std::clamp<std::int64_t>(fewest_panels, 1, panels * shape.columns.outer),
                  target.local_memory_bytes / 4 / strip_bytes));
  const std::int64_t depth = std::min(shape.terms.inner, deepest);
  // An update takes its terms in order, so a pass has one iteration of the slower loops.
  const std::int64_t rest = shape.contraction.is_ordered ? 1 : deepest / depth;
  const std::int64_t outer_depth = std::min(shape.terms.outer, rest);
  const std::int64_t third_depth = std::min(shape.third_terms, rest / outer_depth);
  // One more than a power of two, which a size class is, so that no pass is empty.
  options.depth = depth + 1;
  options.outer_depth = outer_depth + 1;
  options.third_depth = shape.third_terms > 1 ? third_depth + 1 : 1;
  const std::int64_t fitting = std::clamp<std::int64_t>(room / (depth * outer_depth * third_depth),
                                                        1, most_block_columns / width);
  options.panels = std::min(fitting, panels);
  options.outer_columns = std::min(fitting / options.panels, shape.columns.outer);
  const std::int64_t row_bytes =
      options.panels * options.outer_columns * width * shape.type.bytes();
  const std::int64_t block_rows = std::clamp<std::int64_t>(
      target.local_memory_bytes / 4 / row_bytes, options.rows, most_block_rows);
  options.row_tiles =
      ceil_div(ceil_div(shape.rows.inner, options.rows), ceil_div(shape.rows.inner, block_rows));
  options.outer_rows = std::clamp<std::int64_t>(block_rows / shape.rows.inner, 1, shape.rows.outer);
}

bool may_regroup(const Shape& shape) {
  return !shape.contraction.is_ordered && shape.contraction.outer.empty();
}

/// A few rows use a large right operand too seldom to pack it. Short passes over wide blocks read
/// its rows as a few streams, which the processor fetches ahead.
void stream_right(const Shape& shape, const Target& target, PanelOptions& options) {
  options.pack_right = false;
  options.vectors *= options.rows <= 2 ? 2 : 1;
  options.depth = options.row_tiles == 1 ? 8 : 12;
  options.outer_depth = options.third_depth = options.outer_columns = 1;
  // With one row, the totals of parts cost nothing, and each core reads whole rows.
  const bool has_parts = total(shape.rows) * shape.batches == 1 && may_regroup(shape) &&
                         shape.terms.inner >= std::int64_t{64} * target.cores;
  options.parts = has_parts ? target.cores : 1;
  const std::int64_t columns =
      has_parts ? std::min(shape.columns.inner, 2 * most_block_columns)
                : std::min(ceil_div(shape.columns.inner, target.cores), most_block_columns);
  options.panels = ceil_div(columns, std::int64_t{options.lanes} * options.vectors);
}

/// A long sum with few results is shared by its terms, so that each core reads its own operands.
void share_terms(const Shape& shape, const Target& target, PanelOptions& options) {
  const std::int64_t widest = std::max(total(shape.rows), total(shape.columns));
  if (!may_regroup(shape) || target.cores == 1 || shape.batches >= target.cores ||
      widest > fewest_block_rows || shape.terms.outer > 1 ||
      product({total(shape.rows), total(shape.columns), total(shape.terms)}) < least_shared_work) {
    return;
  }
  options.parts =
      std::clamp<std::int64_t>(shape.terms.inner / (8 * widest), 1, std::int64_t{2} * target.cores);
  // Parts take turns, so several passes each even out a sum that is shorter than its class.
  options.depth = options.parts == 1
                      ? options.depth
                      : std::min(options.depth, shape.terms.inner / (options.parts * 4) + 1);
}

/// Halves blocks until the cores can share them evenly.
void share_among_cores(const Shape& shape, const Target& target, PanelOptions& options) {
  if (target.cores == 1 || options.parts >= target.cores ||
      product({total(shape.rows), total(shape.columns), total(shape.terms), shape.batches}) <
          least_shared_work) {
    return;
  }
  const auto groups = [&] {
    return product({shape.batches, options.parts,
                    ceil_div(shape.columns.inner, options.panels * options.lanes * options.vectors),
                    ceil_div(shape.columns.outer, options.outer_columns),
                    ceil_div(shape.rows.inner, options.row_tiles * options.rows),
                    ceil_div(shape.rows.outer, options.outer_rows)}) /
           target.cores;
  };
  while (groups() < (options.pack_left > 0 ? groups_for_a_core / 2 : groups_for_a_core)) {
    std::int64_t& columns = options.outer_columns > 1 ? options.outer_columns : options.panels;
    std::int64_t& rows = options.outer_rows > 1 ? options.outer_rows : options.row_tiles;
    const bool leaves_cores_idle =
        columns == 1 && rows > 1 && groups() < (options.pack_right ? 1 : 2);
    const bool can_halve_rows =
        leaves_cores_idle ||
        options.outer_rows * options.row_tiles * options.rows >= 2 * fewest_block_rows;
    // Each block of columns packs the left operands again, so that must buy whole cores.
    if (columns > 1 && (options.pack_left == 0 || (!can_halve_rows && groups() < 2))) {
      columns = ceil_div(columns, 2);
    } else if (can_halve_rows) {
      rows = ceil_div(rows, 2);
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
      return is_access(operand) && type_of(problem.typed, operand).bytes() > 2 &&
             is_contiguous_along(problem.typed, operand, iname);
    });
  };
  const std::int64_t bytes = shape.type.bytes();
  const auto fits_level_1 = [&](const Lengths& side) {
    return product({total(side), total(shape.terms), bytes}) <=
           static_cast<double>(target.l1_bytes);
  };
  const bool right_stays_near =
      fits_level_1(shape.columns) || total(shape.rows) <= options.rows ||
      (total(shape.columns) <= std::int64_t{options.lanes} * options.vectors &&
       total(shape.rows) < fewest_block_rows);
  options.pack_right = !right_stays_near || shape.type.is_complex() ||
                       !is_plain(contraction.right, contraction.columns.back());
  const bool left_stays_near = product({total(shape.rows), total(shape.terms), bytes}) <=
                                   static_cast<double>(target.l2_bytes) &&
                               is_plain(contraction.left, contraction.rows.back());
  options.pack_left = left_stays_near || is_plain(contraction.left, contraction.summed.back()) ? 0
                      : has_narrow_panels(target)                                              ? 4
                                                                                               : 8;
  choose_blocks(shape, target, options);
  if (total(shape.rows) <= 3 * std::int64_t{options.rows} && !shape.type.is_complex() &&
      shape.columns.inner >= std::int64_t{128} * target.cores &&
      product({total(shape.columns), total(shape.terms), bytes}) >
          product({target.l2_bytes, target.cores}) &&
      is_plain(contraction.right, contraction.columns.back())) {
    stream_right(shape, target, options);
    return options;
  }
  share_terms(shape, target, options);
  share_among_cores(shape, target, options);
  const bool is_small = fits_level_1(shape.rows) && fits_level_1(shape.columns);
  const std::int64_t operand_bytes =
      is_small ? (total(shape.rows) + total(shape.columns)) * total(shape.terms) * bytes : 0;
  if (shape.batches * operand_bytes > target.l2_bytes * target.cores) {
    options.prefetch = prefetched_bytes / operand_bytes + 1;
  }
  return options;
}

/// Results that are too large for the cache, and that nothing reads, go straight to memory.
Kernel with_streams(const Problem& problem, const Shape& shape, const Kernel& scheduled) {
  const double bytes =
      product({total(shape.rows), total(shape.columns), shape.batches, shape.type.bytes()});
  // The end of a row of unknown length is a plain store, which is slow among streamed ones.
  const LoopExtent columns = extent_of(problem.kernel, shape.contraction.columns.back());
  const bool suits = total(shape.terms) <= 64 &&
                     columns.most.value_or(1) * shape.type.bytes() % 16 == 0 && columns.most;
  if (!suits ||
      bytes < static_cast<double>(std::max(problem.target.l3_bytes,
                                           problem.target.l2_bytes * problem.target.cores))) {
    return scheduled;
  }
  Names results;
  for (const Statement& statement : shape.contraction.finish) {
    for (const Symbol name : written_names(statement)) {
      const auto users = scheduled.users_of(name);
      if (scheduled.variable(name).is_argument() && users.size() == 1 &&
          !contains(read_names(*users[0]), name)) {
        results.push_back(name);
      }
    }
  }
  return results.empty() ? scheduled : stream_stores(scheduled, results);
}

std::optional<Kernel> schedule(const Problem& problem) {
  const auto contraction = whole_contraction(problem);
  return contraction ? pack_for_cpu(problem.kernel, problem, *contraction, {}) : std::nullopt;
}

std::vector<Kernel> candidates(const Problem& problem) {
  const auto contraction = whole_contraction(problem);
  const auto shape = contraction ? shape_of(problem, *contraction) : std::nullopt;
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

std::optional<Kernel> pack_for_cpu(const Kernel& kernel, const Problem& problem,
                                   const Contraction& contraction, const std::string& within) {
  const auto shape = shape_of(problem, contraction);
  if (!shape) {
    return std::nullopt;
  }
  PanelOptions options = choose_options(problem, *shape);
  options.within = within;
  return with_streams(problem, *shape, pack_panels(kernel, options));
}

}  // namespace treadle::schedule
