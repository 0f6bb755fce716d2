#include <algorithm>
#include <cmath>
#include <optional>
#include <string>
#include <vector>

#include "schedule/strategy.hpp"
#include "treadle/analysis/contraction.hpp"
#include "treadle/analysis/types.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/ir/matrix_instruction.hpp"
#include "treadle/transform/products.hpp"

namespace treadle::schedule {
namespace {

/// Products with up to the square of this many results share a group with others of their batch.
constexpr std::int64_t small_size = 32;
/// Rows of tiles that run side by side.
constexpr std::int64_t band = 8;
constexpr std::int64_t most_parts = 64;
/// Smaller products gain nothing from split precision, and their padding would outgrow them.
constexpr std::int64_t least_split_size = 129;

struct Shape {
  Contraction contraction;
  std::int64_t rows = 1;
  std::int64_t columns = 1;
  std::int64_t terms = 1;
  std::int64_t batches = 1;
  DType type;
  DType operand;  ///< Of a product. Narrower than `type` if both factors are conversions of halves.
  bool may_split = false;

  [[nodiscard]] std::int64_t groups(const TileOptions& tile) const {
    return batches * ceil_div(rows, tile.rows) * ceil_div(columns, tile.columns);
  }
};

/// A tile, with what a multiprocessor of an H100 makes of it. On other GPUs the ratios serve.
struct Tiling {
  TileOptions tile;
  double rate = 1;         ///< Multiply-adds in a nanosecond,
  int groups = 1;          ///< when it runs so many groups at once.
  std::int64_t parts = 1;  ///< For `split_k`.
};

DType stored_type(const Kernel& typed, const Expr& factor) {
  const DType inner = type_of(typed, factor.is(Op::cast) ? factor.operand(0) : factor);
  return inner == float16 || inner == bfloat16 ? inner : type_of(typed, factor);
}

std::optional<Shape> shape_of(Problem problem) {
  problem.sizes = problem.fine_sizes;
  const auto contraction = problem.target.is_gpu ? find_contraction(problem.typed) : std::nullopt;
  if (!contraction) {
    return std::nullopt;
  }
  Shape shape{*contraction,
              problem.trip_count(contraction->rows.back()),
              problem.trip_count(contraction->columns.back()),
              problem.trip_count(contraction->summed.back()),
              1,
              type_of(problem.typed, contraction->sum)};
  shape.may_split = contraction->summed.size() == 1;
  const DType left = stored_type(problem.typed, contraction->left[0]);
  if (contraction->is_product) {
    shape.operand =
        left == stored_type(problem.typed, contraction->right[0]) && shape.type != float64
            ? left
            : shape.type;
  }
  for (const Symbol iname : problem.typed.statement(contraction->statement).within) {
    if (iname != contraction->rows.back() && iname != contraction->columns.back()) {
      shape.batches = std::min(shape.batches * problem.trip_count(iname), std::int64_t{1} << 30);
    }
  }
  // With so few rows, columns or terms, local memory saves nothing.
  // Other summands test each term, and need a longer sum to gain from it.
  const bool is_thin = std::min({shape.rows, shape.columns, shape.terms}) <= 4 ||
                       (!contraction->is_product && shape.terms < small_size);
  const bool is_number =
      !shape.type.is_vector() && !shape.type.is_bool() && !shape.type.is_record();
  return is_thin || !is_number ? std::nullopt : std::optional(shape);
}

/// The fastest that keeps the precision of the product as written.
const MatrixInstruction* instruction_for(const Problem& problem, DType operand, DType sum,
                                         MatrixInstruction::Unit unit) {
  for (const MatrixInstruction& instruction : matrix_instructions()) {
    if (instruction.unit == unit && instruction.operand == operand && operand != float32 &&
        (sum == operand || sum == instruction.accumulator) &&
        instruction.runs_on(problem.target.compute_capability)) {
      return &instruction;
    }
  }
  return nullptr;
}

std::vector<Tiling> plain_tiles(const Shape& shape) {
  if (shape.type.bytes() <= 4) {
    return {{{64, 128, 16, 8, 8, 0, {}, 3}, 182, 4}, {{64, 64, 16, 8, 8, 0, {}, 3}, 158, 8},
            {{64, 64, 16, 4, 8, 0, {}, 3}, 145, 4},  {{128, 32, 16, 8, 4, 0, {}, 3}, 125, 4},
            {{32, 128, 16, 4, 8, 0, {}, 3}, 135, 4}, {{32, 32, 32, 2, 4, 0, {}, 3}, 80, 4}};
  }
  if (shape.type.bytes() == 8) {
    return {{{128, 64, 8, 8, 4, 0, {}, 3}, 90, 2},
            {{64, 64, 8, 4, 4, 0, {}, 3}, 75, 2},
            {{32, 32, 16, 2, 4, 0, {}, 3}, 50, 4}};
  }
  return {{{32, 64, 8, 4, 4, 0, {}, 3}, 25, 3}, {{32, 32, 8, 2, 2, 0, {}, 3}, 15, 2}};
}

/// An instruction is tied to its types, so it cannot be chosen while they may change.
bool is_typed(const Problem& problem, const Shape& shape) {
  return type_of(infer_known_types(problem.kernel), shape.contraction.sum).known();
}

std::vector<Tiling> tiles_for(const Problem& problem, const Shape& shape) {
  using Unit = MatrixInstruction::Unit;
  const auto* by_warps = is_typed(problem, shape)
                             ? instruction_for(problem, shape.operand, shape.type, Unit::warp)
                             : nullptr;
  if (by_warps == nullptr) {
    return plain_tiles(shape);
  }
  const std::string name(by_warps->name);
  if (shape.type == float64) {
    return {{{128, 64, 16, 8, 8, 0, name, 3}, 235, 2},
            {{64, 64, 16, 4, 8, 0, name, 3}, 205, 3},
            {{32, 32, 32, 2, 4, 0, name, 3}, 130, 4}};
  }
  if (const auto* by_groups =
          instruction_for(problem, shape.operand, shape.type, Unit::warpgroup)) {
    const std::string wide(by_groups->name);
    return {
        {{128, 256, 64, 2, 64, 0, wide, 4}, 2650, 1}, {{128, 192, 64, 2, 48, 0, wide, 4}, 2500, 1},
        {{128, 128, 64, 2, 32, 0, wide, 4}, 2250, 1}, {{64, 128, 64, 2, 32, 0, wide, 4}, 1700, 2},
        {{64, 64, 64, 2, 16, 0, wide, 4}, 1300, 3},   {{32, 32, 64, 2, 4, 0, name, 3}, 400, 4}};
  }
  return {{{128, 128, 32, 8, 8, 0, name, 3}, 800, 2},
          {{64, 64, 32, 4, 8, 0, name, 3}, 600, 4},
          {{32, 32, 64, 2, 4, 0, name, 3}, 400, 4}};
}

/// One tile covers a product, and a group has several of them.
TileOptions tile_for_small(const Problem& problem, const Shape& shape) {
  constexpr int group_size = 128;
  const auto rounded = [](std::int64_t count, int unit) {
    return static_cast<int>(ceil_div(count, unit)) * unit;
  };
  const auto* instruction =
      instruction_for(problem, shape.operand, shape.type, MatrixInstruction::Unit::warp);
  // Past 16, multiply-adds would wait for local memory.
  if (instruction != nullptr && std::min(shape.rows, shape.columns) > 16 &&
      is_typed(problem, shape)) {
    const int depth = rounded(std::min(shape.terms, small_size), instruction->depth);
    const int columns = rounded(shape.columns, 8);
    return {rounded(shape.rows, 16),       columns, depth, 2, columns / 4, 2,
            std::string(instruction->name)};
  }
  const int most_columns = static_cast<int>(std::max<std::int64_t>(16 / shape.type.bytes(), 2));
  TileOptions tile{.depth = static_cast<int>(std::min(shape.terms, small_size)),
                   .item_rows = shape.rows > 8 ? 4 : 2,
                   .item_columns = std::min(most_columns, 4)};
  tile.rows = rounded(shape.rows, tile.item_rows);
  tile.columns = rounded(shape.columns, tile.item_columns);
  tile.batch = std::clamp(
      group_size / (tile.rows / tile.item_rows * (tile.columns / tile.item_columns)), 1, 32);
  return tile;
}

/// With as many stages as fit; nothing if none does.
std::optional<TileOptions> fitted(const Target& target, const Shape& shape, TileOptions tile) {
  const DType stored = shape.operand.known() ? shape.operand : shape.type;
  const std::int64_t padding = tile.instruction.starts_with("wgmma") ? 0 : 8;
  const std::int64_t stage_bytes =
      ((tile.rows + padding) * std::ssize(shape.contraction.left) +
       (tile.columns + padding) * std::ssize(shape.contraction.right)) *
      (tile.depth + (tile.instruction.empty() ? 0 : padding)) * stored.bytes();
  const int useful = target.compute_capability >= 80 ? tile.stages : 2;
  tile.stages = static_cast<int>(std::min<std::int64_t>(
      {useful, target.local_memory_bytes / stage_bytes, ceil_div(shape.terms, tile.depth) + 1}));
  const int items = tile.rows / tile.item_rows * (tile.columns / tile.item_columns);
  return tile.stages > 0 && items <= target.max_group_size ? std::optional(tile) : std::nullopt;
}

/// An estimate, in nanoseconds. The busiest multiprocessor decides it.
double duration(const Target& target, const Shape& shape, const Tiling& tiling) {
  constexpr double start_and_store = 2000;
  constexpr double second_launch = 3000;
  constexpr double bytes_a_nanosecond = 15;
  const TileOptions& tile = tiling.tile;
  const auto share = [&](std::int64_t parts) {
    return static_cast<double>(ceil_div(shape.groups(tile) * parts, target.cores));
  };
  const double groups = share(tiling.parts);
  const double area = static_cast<double>(tile.rows) * tile.columns;
  const auto terms =
      static_cast<double>(ceil_div(shape.terms, tile.depth * tiling.parts) * tile.depth);
  // Fewer groups hide less latency: a quarter of them reach about two thirds of the rate.
  const double rate = tiling.rate * std::cbrt(std::min(groups / tiling.groups, 1.0));
  const double totals =
      area * static_cast<double>(tiling.parts * std::max<std::int64_t>(shape.type.bytes(), 4));
  return groups * area * terms / rate + std::ceil(groups / tiling.groups) * start_and_store +
         (tiling.parts > 1 ? second_launch + share(1) * totals / bytes_a_nanosecond : 0);
}

/// Those that fit the device, each with its best number of parts, the fastest first.
std::vector<Tiling> ranked(const Target& target, const Shape& shape,
                           const std::vector<Tiling>& tilings) {
  const auto time_of = [&](const Tiling& tiling) { return duration(target, shape, tiling); };
  std::vector<Tiling> fitting;
  for (Tiling tiling : tilings) {
    const auto tile = fitted(target, shape, tiling.tile);
    if (!tile) {
      continue;
    }
    tiling.tile = *tile;
    Tiling& best = fitting.emplace_back(tiling);
    // The parts' totals take no more room than the operands.
    const std::int64_t totals = ceil_div(shape.rows, tile->rows) * tile->rows *
                                ceil_div(shape.columns, tile->columns) * tile->columns;
    const std::int64_t room =
        (shape.rows + shape.columns) * shape.terms / (shape.type.bytes() < 4 ? 4 : 2);
    for (tiling.parts = 2; shape.may_split && tiling.parts <= std::min(room / totals, most_parts);
         ++tiling.parts) {
      best = time_of(tiling) < time_of(best) ? tiling : best;
    }
  }
  std::ranges::stable_sort(fitting, {}, time_of);
  return fitting;
}

Kernel in_bands(const Problem& problem, const Shape& shape, const TileOptions& tile,
                const Kernel& tiled) {
  const bool takes_waves = shape.batches == 1 && shape.groups(tile) / 2 > problem.target.cores &&
                           shape.rows >= 2 * band * tile.rows;
  return takes_waves
             ? group_blocks(tiled, tiled.parts_of(shape.contraction.rows.back()).front(), band)
             : tiled;
}

Kernel apply(const Problem& problem, const Shape& shape, const Tiling& tiling) {
  const Kernel kernel = tile_product(problem.kernel, tiling.tile);
  return tiling.parts > 1
             ? split_k(kernel, kernel.parts_of(shape.contraction.summed.back()).front(),
                       tiling.parts)
             : in_bands(problem, shape, tiling.tile, kernel);
}

std::vector<Tiling> choices(const Problem& problem, const Shape& shape) {
  std::vector<Tiling> tilings = ranked(problem.target, shape, tiles_for(problem, shape));
  if (shape.batches > 1 && std::max(shape.rows, shape.columns) <= 2 * small_size &&
      shape.rows * shape.columns <= small_size * small_size) {
    tilings.insert(tilings.begin(), {tile_for_small(problem, shape)});
  }
  return tilings;
}

/// The tiles for the halves of a split product, if the user asks for one and it applies.
std::optional<TileOptions> tile_for_halves(const Problem& problem, Shape shape) {
  using Unit = MatrixInstruction::Unit;
  const Contraction& loops = shape.contraction;
  if (problem.kernel.options().matmul_precision != MatmulPrecision::split ||
      shape.type != float32 || shape.operand != float32 || !is_typed(problem, shape) ||
      !loops.batch.empty() || loops.rows.size() + loops.columns.size() + loops.summed.size() > 3 ||
      std::min({shape.rows, shape.columns, shape.terms}) < least_split_size) {
    return std::nullopt;
  }
  // Each entry is two halves, so the tiles take the room of float32.
  shape.may_split = false;
  if (const auto* by_groups = instruction_for(problem, float16, float32, Unit::warpgroup)) {
    const std::string name(by_groups->name);
    return ranked(problem.target, shape,
                  {{{128, 128, 64, 2, 32, 0, name, 3}, 950, 1},
                   {{64, 64, 64, 2, 16, 0, name, 3}, 550, 2}})
        .front()
        .tile;
  }
  const auto* by_warps = instruction_for(problem, float16, float32, Unit::warp);
  return by_warps == nullptr ? std::nullopt
                             : fitted(problem.target, shape,
                                      {128, 64, 32, 4, 8, 0, std::string(by_warps->name), 3});
}

std::optional<Kernel> schedule(const Problem& problem) {
  const auto shape = shape_of(problem);
  const auto tiles = shape ? choices(problem, *shape) : std::vector<Tiling>{};
  if (!shape || tiles.empty()) {
    return std::nullopt;
  }
  if (const auto halves = tile_for_halves(problem, *shape)) {
    return in_bands(problem, *shape, *halves,
                    split_precision(problem.kernel, *halves, tiles.front().tile));
  }
  return apply(problem, *shape, tiles.front());
}

std::vector<Kernel> candidates(const Problem& problem) {
  std::vector<Kernel> kernels;
  if (const auto shape = shape_of(problem)) {
    for (const Tiling& tile : choices(problem, *shape)) {
      kernels.push_back(apply(problem, *shape, tile));
    }
  }
  return kernels;
}

const Strategy strategy{"tiles", Rank::contraction, schedule, candidates};

}  // namespace
}  // namespace treadle::schedule
