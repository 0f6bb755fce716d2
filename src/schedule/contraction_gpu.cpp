#include <algorithm>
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

/// Products up to this size share a group with others of their batch.
constexpr std::int64_t small_size = 32;
/// Rows of tiles that run side by side.
constexpr std::int64_t band = 8;
/// A part of a split sum has at least this many steps, to pay for its own store.
constexpr std::int64_t fewest_steps = 4;
/// Smaller products gain nothing from split precision, and their padding would outgrow them.
constexpr std::int64_t least_split_size = 256;

struct Shape {
  Contraction contraction;
  std::int64_t rows = 1;
  std::int64_t columns = 1;
  std::int64_t terms = 1;
  std::int64_t batches = 1;
  DType type;
  DType operand;  ///< Of a product. Narrower than `type` if both factors are conversions of halves.

  [[nodiscard]] std::int64_t groups(const TileOptions& tile) const {
    return batches * ceil_div(rows, tile.rows) * ceil_div(columns, tile.columns);
  }
};

DType stored_type(const Kernel& typed, const Expr& factor) {
  const DType inner = type_of(typed, factor.is(Op::cast) ? factor.operand(0) : factor);
  return inner == float16 || inner == bfloat16 ? inner : type_of(typed, factor);
}

std::optional<Shape> shape_of(const Problem& problem) {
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
  const bool is_thin = std::min({shape.rows, shape.columns, shape.terms}) <= 4;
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

std::vector<TileOptions> plain_tiles(const Shape& shape) {
  if (shape.type.bytes() <= 4) {
    return {{64, 128, 16, 8, 8, 0, {}, 3},
            {64, 64, 16, 4, 8, 0, {}, 3},
            {128, 32, 16, 8, 4, 0, {}, 3},
            {32, 128, 16, 4, 8, 0, {}, 3},
            {32, 32, 32, 2, 4, 0, {}, 3}};
  }
  if (shape.type.bytes() == 8) {
    return {
        {128, 64, 8, 8, 4, 0, {}, 3}, {64, 64, 8, 4, 4, 0, {}, 3}, {32, 32, 16, 2, 4, 0, {}, 3}};
  }
  return {{64, 64, 8, 4, 4, 0, {}, 3}, {32, 32, 8, 2, 2, 0, {}, 3}};
}

/// An instruction is tied to its types, so it cannot be chosen while they may change.
bool is_typed(const Problem& problem, const Shape& shape) {
  return type_of(infer_known_types(problem.kernel), shape.contraction.sum).known();
}

/// Largest first.
std::vector<TileOptions> tiles_for(const Problem& problem, const Shape& shape) {
  using Unit = MatrixInstruction::Unit;
  const auto* by_warps = is_typed(problem, shape)
                             ? instruction_for(problem, shape.operand, shape.type, Unit::warp)
                             : nullptr;
  if (by_warps == nullptr) {
    return plain_tiles(shape);
  }
  const std::string name(by_warps->name);
  if (shape.type == float64) {
    return {{128, 64, 16, 8, 8, 0, name, 3},
            {64, 64, 16, 4, 8, 0, name, 3},
            {32, 32, 32, 2, 4, 0, name, 3}};
  }
  if (const auto* by_groups =
          instruction_for(problem, shape.operand, shape.type, Unit::warpgroup)) {
    const std::string wide(by_groups->name);
    return {{128, 256, 64, 2, 64, 0, wide, 4},
            {128, 128, 64, 2, 32, 0, wide, 4},
            {64, 64, 64, 2, 16, 0, wide, 4},
            {32, 32, 64, 2, 4, 0, name, 3}};
  }
  return {{128, 128, 32, 8, 8, 0, name, 3},
          {64, 64, 32, 4, 8, 0, name, 3},
          {32, 32, 64, 2, 4, 0, name, 3}};
}

/// One tile covers a product, and a group has several of them.
TileOptions tile_for_small(const Shape& shape) {
  constexpr int group_size = 128;
  const int most_columns = static_cast<int>(std::max<std::int64_t>(16 / shape.type.bytes(), 2));
  TileOptions tile{.depth = static_cast<int>(std::min(shape.terms, small_size)),
                   .item_rows = shape.rows > 8 ? 4 : 2,
                   .item_columns = std::min(most_columns, 4)};
  tile.rows = static_cast<int>(ceil_div(shape.rows, tile.item_rows)) * tile.item_rows;
  tile.columns = static_cast<int>(ceil_div(shape.columns, tile.item_columns)) * tile.item_columns;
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

/// Those that fit the device, the most promising first.
std::vector<TileOptions> ranked(const Problem& problem, const Shape& shape,
                                const std::vector<TileOptions>& tiles) {
  std::vector<TileOptions> fitting;
  for (const TileOptions& tile : tiles) {
    if (const auto fit = fitted(problem.target, shape, tile)) {
      fitting.push_back(*fit);
    }
  }
  // The largest tile is best, unless it overhangs or leaves multiprocessors idle.
  const auto is_full = [&](const TileOptions& tile) {
    return tile.rows < 2 * shape.rows && tile.columns < 2 * shape.columns &&
           10 * shape.groups(tile) >= 9 * problem.target.cores;
  };
  const auto rest = std::ranges::stable_partition(fitting, is_full);
  std::ranges::reverse(rest);
  return fitting;
}

Kernel in_bands(const Problem& problem, const Shape& shape, const TileOptions& tile,
                const Kernel& tiled) {
  const bool takes_waves = shape.batches == 1 && shape.groups(tile) > 2 * problem.target.cores &&
                           shape.rows >= 2 * band * tile.rows;
  return takes_waves
             ? group_blocks(tiled, tiled.parts_of(shape.contraction.rows.back()).front(), band)
             : tiled;
}

Kernel apply(const Problem& problem, const Shape& shape, const TileOptions& tile) {
  Kernel kernel = tile_product(problem.kernel, tile);
  const std::int64_t groups = shape.groups(tile);
  // The parts' totals take no more room than the operands.
  const std::int64_t parts =
      std::min({2 * problem.target.cores / groups, shape.terms / (fewest_steps * tile.depth),
                shape.terms / (4 * std::min(shape.rows, shape.columns))});
  if (parts > 1 && shape.contraction.summed.size() == 1) {
    return split_k(kernel, kernel.parts_of(shape.contraction.summed.back()).front(), parts);
  }
  return in_bands(problem, shape, tile, kernel);
}

std::vector<TileOptions> choices(const Problem& problem, const Shape& shape) {
  std::vector<TileOptions> tiles = ranked(problem, shape, tiles_for(problem, shape));
  if (shape.batches > 1 && std::max(shape.rows, shape.columns) <= small_size) {
    tiles.insert(tiles.begin(), tile_for_small(shape));
  }
  return tiles;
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
  shape.operand = float32;  // Each entry is two halves.
  if (const auto* by_groups = instruction_for(problem, float16, float32, Unit::warpgroup)) {
    const std::string name(by_groups->name);
    return ranked(problem, shape,
                  {{128, 128, 64, 2, 32, 0, name, 3}, {64, 64, 64, 2, 16, 0, name, 3}})
        .front();
  }
  const auto* by_warps = instruction_for(problem, float16, float32, Unit::warp);
  return by_warps == nullptr ? std::nullopt
                             : fitted(problem.target, shape,
                                      {128, 64, 32, 4, 8, 0, std::string(by_warps->name), 3});
}

std::optional<Kernel> schedule(const Problem& problem) {
  const auto shape = shape_of(problem);
  const auto tiles = shape ? choices(problem, *shape) : std::vector<TileOptions>{};
  if (!shape || tiles.empty()) {
    return std::nullopt;
  }
  if (const auto halves = tile_for_halves(problem, *shape)) {
    return in_bands(problem, *shape, *halves,
                    split_precision(problem.kernel, *halves, tiles.front()));
  }
  return apply(problem, *shape, tiles.front());
}

std::vector<Kernel> candidates(const Problem& problem) {
  std::vector<Kernel> kernels;
  if (const auto shape = shape_of(problem)) {
    for (const TileOptions& tile : choices(problem, *shape)) {
      kernels.push_back(apply(problem, *shape, tile));
    }
  }
  return kernels;
}

const Strategy strategy{"tiles", Rank::contraction, schedule, candidates};

}  // namespace
}  // namespace treadle::schedule
