#include "schedule/product_costs.hpp"

#include <algorithm>
#include <cmath>

#include "schedule/products.hpp"
#include "transform/editing.hpp"
#include "transform/product_tiles.hpp"
#include "treadle/analysis/types.hpp"
#include "treadle/ir/linear.hpp"

namespace treadle::schedule {
namespace {

constexpr std::int64_t most_parts = 128;
constexpr std::int64_t endless = std::int64_t{1} << 30;
/// Fewer neighbours in memory than this make a poor run for a tile.
constexpr std::int64_t short_run = 8;

std::int64_t bounded(double count) {
  return static_cast<std::int64_t>(std::min(count, static_cast<double>(endless)));
}

Symbol longest(const Problem& problem, const Symbols& inames) {
  return std::ranges::max(inames, {}, [&](Symbol iname) { return problem.trip_count(iname); });
}

/// The loop of `inames` along which the operand lies, or else `fallback`.
Symbol run_of(const Problem& problem, const Expr& operand, const Symbols& inames, Symbol fallback) {
  const auto found = std::ranges::find_if(inames, [&](Symbol iname) {
    return is_contiguous_along(problem.typed, operand, iname) && problem.trip_count(iname) > 1;
  });
  return found != inames.end() ? *found : fallback;
}

Span span_of_loops(const Problem& problem, Symbols inames, Symbol fast, const Expr& operand) {
  Span span{.fast = fast, .fast_count = bounded(instances_of(problem, {fast}))};
  std::erase(inames, fast);
  if (!inames.empty() && !operand.null()) {
    span.slow = run_of(problem, operand, inames, longest(problem, inames));
    span.slow_count = bounded(instances_of(problem, {span.slow}));
    std::erase(inames, span.slow);
  }
  span.others = std::min(bounded(instances_of(problem, inames)),
                         ceil_div(endless, span.fast_count * span.slow_count));
  return span;
}

Span span_of_terms(const Problem& problem, const Contraction& contraction) {
  const Symbols& summed = contraction.summed;
  if (contraction.is_ordered) {
    return span_of_loops(problem, summed, summed.back(), {});
  }
  const bool is_short = problem.trip_count(summed.back()) < short_run;
  return span_of_loops(problem, summed, is_short ? longest(problem, summed) : summed.back(),
                       contraction.right[0]);
}

OperandShape operand_shape(const Problem& problem, const ProductShape& shape,
                           const std::vector<TiledOperand>& operands, const Span& own) {
  OperandShape side;
  for (const TiledOperand& operand : operands) {
    const Expr& value = operand.value;
    const auto lies_along = [&](Symbol iname) {
      return !iname.empty() && is_contiguous_along(problem.typed, value, iname);
    };
    side.runs_along_terms = lies_along(shape.terms.fast);
    const std::int64_t run = (side.runs_along_terms ? shape.terms : own).fast_count;
    side.obstacle =
        std::max(side.obstacle, !side.runs_along_terms && !lies_along(own.fast) ? Obstacle::strides
                                : !is_access(value)                             ? Obstacle::work
                                : run % 8 != 0  ? Obstacle::alignment
                                : run % 16 != 0 ? Obstacle::sectors
                                                : Obstacle::none);
    side.element_bytes += static_cast<double>(type_of(problem.typed, value).bytes());
    Symbols batch = shape.contraction.batch;
    std::erase_if(batch, [&](Symbol iname) { return !mentions(value, iname); });
    side.copies = std::max(side.copies, instances_of(problem, batch));
  }
  return side;
}

DType multiplied_type(const Kernel& typed, const ProductSum& sum, DType type) {
  const Contraction& contraction = sum.contraction;
  if (contraction.products.empty()) {
    return {};
  }
  const Contraction::Product& first = contraction.products[0];
  if (contraction.is_ordered) {
    // Only the instructions for float64 round each term as a multiply-add does.
    const Expr term = contraction.left[first.left] * contraction.right[first.right];
    return type == float64 && type_of(typed, term) == float64 ? type : DType{};
  }
  const DType stored = type_of(typed, sum.left[0].value);
  const auto is_alike = [&](const TiledOperand& each) {
    return type_of(typed, each.value) == stored;
  };
  const bool is_narrow =
      type != float64 && !type.is_complex() && std::ranges::all_of(sum.left, is_alike) &&
      std::ranges::all_of(sum.right, is_alike) &&
      std::ranges::none_of(contraction.products, &Contraction::Product::is_subtracted);
  return is_narrow ? stored : type.bytes() == 2 ? DType{} : type.real_part();
}

double least_bytes(Problem problem, const Contraction& contraction) {
  for (auto& [name, size] : problem.sizes) {
    size = least_of_class(size);
  }
  Symbols arrays = free_names(contraction.step);
  for (const Statement& statement : contraction.finish) {
    add_all(arrays, written_names(statement));
  }
  double bytes = 0;
  for (const Symbol name : arrays) {
    const Variable* array = problem.typed.find_variable(name);
    bytes += array != nullptr ? bytes_of(problem, *array) : 0;
  }
  return bytes;
}

int items_of(const TileOptions& tile) {
  return tile.rows / tile.item_rows * (tile.columns / tile.item_columns);
}

/// How much longer the tiles take for not being packed. A fill counts for more, the fewer results
/// use each of its elements.
double slowdown(const TileOptions& tile, const OperandShape& side, bool is_left) {
  const double uses = is_left ? tile.columns : tile.rows;
  const auto obstacle = static_cast<std::size_t>(side.obstacle);
  if (tile.instruction.ends_with("f16")) {
    return std::array{1.0, 1 + (is_left ? 28 : 45) / uses, 2.5, 2.5, 3.0}.at(obstacle);
  }
  const double unaligned = 1 + (is_left ? 2.2 : std::min(side.element_bytes, 8.0)) / uses;
  // A fill that transposes moves single elements.
  const bool transposes =
      tile.instruction.empty() && side.runs_along_terms && (!is_left || tile.transpose_left);
  return std::max(std::array{1.0, 1.0, unaligned, 1.2, 1.3}.at(obstacle),
                  transposes ? 1 + 11 / uses : 1);
}

double scratch_bytes(const ProductShape& shape, const Tiling& tiling) {
  const TileOptions& tile = tiling.tile;
  const auto totals = static_cast<double>(shape.groups(tile)) * tile.rows * tile.columns *
                      static_cast<double>(std::max<std::int64_t>(shape.type.bytes(), 4));
  return (tile.pack_left ? shape.packed_bytes(tile, 0) : 0) +
         (tile.pack_right ? shape.packed_bytes(tile, 1) : 0) +
         (tiling.parts > 1 ? totals * static_cast<double>(tiling.parts) : 0);
}

/// An estimate, in nanoseconds. The busiest multiprocessor decides it.
double duration(const Target& target, const ProductShape& shape, const Tiling& tiling) {
  constexpr double launch = 2100;
  constexpr double adding_a_part = 20;
  // What one multiprocessor moves in a nanosecond.
  constexpr double memory_bytes = 19;
  constexpr double cached_bytes = 50;
  const TileOptions& tile = tiling.tile;
  const auto groups =
      static_cast<double>(ceil_div(shape.groups(tile) * tiling.parts, target.cores));
  const Span::Cut terms = shape.terms.cut(tile.depth);
  const std::int64_t repeats = terms.tiles / terms.along;
  const auto steps = static_cast<double>(repeats * ceil_div(terms.along, tiling.parts));
  const auto products = std::max<double>(1, static_cast<double>(shape.contraction.products.size()));
  // Fewer groups hide less latency, and each of the four schedulers takes whole warps.
  const double warps = groups * items_of(tile) / 32;
  double rate = tiling.rate * std::pow(std::min(groups / tiling.groups, 1.0), 1.0 / 7) * warps /
                (4 * std::ceil(warps / 4));
  rate /= tile.pack_left ? 1 : slowdown(tile, shape.sides[0], true);
  rate /= tile.pack_right ? 1 : slowdown(tile, shape.sides[1], false);
  const auto busy = std::min<std::int64_t>(shape.groups(tile) * tiling.parts, target.cores);
  const double reading = (shape.packed_bytes(tile, 0) + shape.packed_bytes(tile, 1)) /
                         (memory_bytes * static_cast<double>(busy));
  const double waves = std::ceil(groups / tiling.groups);
  const double results = tile.rows * tile.columns;
  const bool is_ragged = tiling.parts == 1 && shape.columns.fast_count % 8 != 0;
  const double starts_and_stores = is_for_warpgroups(tile)
                                       ? waves * (1200 + results / 11)
                                       : waves * 300 + groups * results *
                                                           static_cast<double>(shape.type.bytes()) *
                                                           (is_ragged ? 2 : 1) / cached_bytes;
  const int launches = int{tile.pack_left} + int{tile.pack_right} + int{tiling.parts > 1};
  const double scratch = scratch_bytes(shape, tiling);
  const bool is_cached = 2 * scratch < static_cast<double>(target.l2_bytes);
  return std::max(groups * results * tile.depth * steps * products / rate, 0.9 * reading) +
         starts_and_stores + launches * launch + static_cast<double>(tiling.parts) * adding_a_part +
         2 * scratch / ((is_cached ? cached_bytes : memory_bytes) * target.cores);
}

/// With its loops, and as many stages as fit. Nothing if none does.
std::optional<TileOptions> fitted(const Target& target, const ProductShape& shape,
                                  TileOptions tile) {
  const auto take = [&](const Span& span, int length, int& inner, const Symbols& inames) {
    if (span.cut(length).inner < length) {
      inner = span.cut(length).inner;
      append(tile.loops, {span.slow, span.fast});
    } else if (span.fast != inames.back()) {
      tile.loops.push_back(span.fast);
    }
  };
  take(shape.rows, tile.rows, tile.inner_rows, shape.contraction.rows);
  take(shape.columns, tile.columns, tile.inner_columns, shape.contraction.columns);
  take(shape.terms, tile.depth, tile.inner_depth, shape.contraction.summed);
  const int padding = is_for_warpgroups(tile) ? 0 : 8;
  const double stage_bytes = ((tile.rows + padding) * shape.sides[0].element_bytes +
                              (tile.columns + padding) * shape.sides[1].element_bytes) *
                             (tile.depth + (tile.instruction.empty() ? 0 : padding));
  // A group that has a multiprocessor to itself must keep more bytes under way.
  const bool is_alone = is_for_warpgroups(tile) && shape.groups(tile) <= target.cores &&
                        shape.groups(tile) > target.cores / 2;
  // Signals, and a tile of results, which can take the stages' place only after a single loop.
  const bool keeps_results = is_for_warpgroups(tile) && shape.contraction.summed.size() > 1;
  const int reserved = 128 + (keeps_results ? 2 * tile.rows * (tile.columns + 8) : 0);
  const int useful = target.compute_capability < 80 ? 2 : is_alone ? 8 : tile.stages;
  tile.stages = static_cast<int>(std::min<std::int64_t>(
      {useful, bounded(static_cast<double>(target.local_memory_bytes - reserved) / stage_bytes),
       shape.terms.cut(tile.depth).tiles + 1}));
  return tile.stages > 0 && items_of(tile) <= target.max_group_size ? std::optional(tile)
                                                                    : std::nullopt;
}

/// Rows of results that do not start on 16 bytes are stored better by way of local memory, where
/// they can take the stages' place. A long sum hides its stores.
bool stores_vectors(const Target& target, const ProductShape& shape, const Tiling& tiling) {
  constexpr std::int64_t long_sum = 2048;
  const TileOptions& tile = tiling.tile;
  const std::int64_t bytes = shape.type.bytes();
  const bool can_trade =
      target.backend == Backend::cuda && tiling.parts == 1 && bytes < 16 &&
      shape.contraction.summed.size() == 1 && shape.contraction.outer.empty() &&
      shape.terms.count() < long_sum &&
      tile.rows * (tile.columns * bytes + 16) < target.local_memory_bytes / tiling.groups - 1024;
  return shape.columns.fast_count % 8 == 0 || !(is_for_warpgroups(tile) || can_trade);
}

/// Whether the fills can do what the tile asks of them.
bool can_fill(const ProductShape& shape, const TileOptions& tile) {
  return !is_for_warpgroups(tile) || tile.columns % line_length == 0 || tile.pack_right ||
         shape.sides[1].runs_along_terms;
}

}  // namespace

Span::Cut Span::cut(int length) const {
  const auto tiles = [&](int inner) {
    return ceil_div(fast_count, inner) * ceil_div(slow_count, length / inner) * others;
  };
  // A tile that spans two loops costs more arithmetic, and short runs more traffic.
  const auto cost = [&](int inner) {
    return static_cast<double>(tiles(inner)) * (inner == length ? 1 : 1.03 + 1.0 / inner);
  };
  int best = length;
  for (int inner = 1; !slow.empty() && inner < length && length % inner == 0; inner *= 2) {
    best = cost(inner) < cost(best) ? inner : best;
  }
  const std::int64_t along_fast = ceil_div(fast_count, best);
  const std::int64_t along_slow = ceil_div(slow_count, length / best);
  return {best, tiles(best), along_slow > along_fast ? slow : fast,
          std::max(along_slow, along_fast)};
}

std::int64_t ProductShape::groups(const TileOptions& tile) const {
  return bounded(static_cast<double>(batches) * static_cast<double>(rows.cut(tile.rows).tiles) *
                 static_cast<double>(columns.cut(tile.columns).tiles));
}

double ProductShape::packed_bytes(const TileOptions& tile, std::size_t side) const {
  const int length = side == 0 ? tile.rows : tile.columns;
  return sides.at(side).element_bytes * sides.at(side).copies * length * tile.depth *
         static_cast<double>((side == 0 ? rows : columns).cut(length).tiles) *
         static_cast<double>(terms.cut(tile.depth).tiles);
}

std::optional<ProductShape> product_shape(Problem problem, const Contraction& contraction) {
  problem.sizes = problem.fine_sizes;
  const Expr& left = contraction.left[0];
  const Symbol row = run_of(problem, left, contraction.rows, contraction.rows.back());
  ProductShape shape{
      contraction,
      span_of_loops(problem, contraction.rows, row, left),
      span_of_loops(problem, contraction.columns, contraction.columns.back(), contraction.right[0]),
      span_of_terms(problem, contraction),
      bounded(instances_of(problem, contraction.batch)),
      type_of(problem.typed, contraction.sum)};
  // With so few rows, columns or terms, local memory saves nothing.
  // Other summands test each term, and need a longer sum to gain from it.
  const auto spanned = [](const Span& span) { return span.fast_count * span.slow_count; };
  std::array counts{shape.rows.count(), shape.columns.count(), shape.terms.count()};
  std::ranges::sort(counts);
  if (std::min({spanned(shape.rows), spanned(shape.columns), spanned(shape.terms)}) <= 4 ||
      (counts[1] <= 12 && (counts[2] > 64 || shape.terms.others > 1)) ||
      lies_along_batch(problem, contraction) ||
      (contraction.products.empty() && shape.terms.count() < 32) || shape.type.is_vector() ||
      shape.type.is_bool() || shape.type.is_record()) {
    return std::nullopt;
  }
  const ProductSum sum = product_sum(problem.typed, contraction);
  shape.operand = multiplied_type(problem.typed, sum, shape.type);
  shape.sides = {operand_shape(problem, shape, sum.left, shape.rows),
                 operand_shape(problem, shape, sum.right, shape.columns)};
  shape.room = least_bytes(problem, contraction);
  shape.may_split = !contraction.is_ordered && contraction.outer.empty();
  return shape;
}

std::vector<Tiling> ranked(const Target& target, const ProductShape& shape,
                           const std::vector<Tiling>& tilings) {
  const auto time_of = [&](const Tiling& tiling) { return duration(target, shape, tiling); };
  std::vector<Tiling> fitting;
  for (Tiling tiling : tilings) {
    const auto tile = fitted(target, shape, tiling.tile);
    std::optional<Tiling> best;
    for (int packing = 0; tile && packing < 4; ++packing) {
      tiling.tile = *tile;
      tiling.tile.pack_left = packing % 2 == 1;
      tiling.tile.pack_right = packing / 2 == 1;
      const std::int64_t most =
          shape.may_split ? std::min(shape.terms.cut(tile->depth).along, most_parts) : 1;
      for (tiling.parts = 1; tiling.parts <= most && can_fill(shape, tiling.tile) &&
                             scratch_bytes(shape, tiling) <= shape.room;
           ++tiling.parts) {
        best = !best || time_of(tiling) < time_of(*best) ? tiling : best;
      }
    }
    if (best) {
      best->tile.stores_vectors = stores_vectors(target, shape, *best);
      fitting.push_back(*best);
    }
  }
  std::ranges::stable_sort(fitting, {}, time_of);
  return fitting;
}

}  // namespace treadle::schedule
