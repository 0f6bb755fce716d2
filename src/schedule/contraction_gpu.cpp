#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "schedule/product_costs.hpp"
#include "schedule/products.hpp"
#include "treadle/analysis/types.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/ir/matrix_instruction.hpp"

namespace treadle::schedule {
namespace {

using Unit = MatrixInstruction::Unit;

/// Products with up to the square of this many results share a group with others of their batch.
constexpr std::int64_t small_size = 32;
/// Rows of tiles that run side by side.
constexpr std::int64_t band = 8;
/// Smaller products gain nothing from split precision.
constexpr std::int64_t least_split_size = 129;

/// An instruction is tied to its types, so it cannot be chosen while they may change.
bool is_typed(const Problem& problem, const ProductShape& shape) {
  return type_of(infer_known_types(problem.kernel), shape.contraction.sum).known();
}

/// The name of the fastest that keeps the precision of the product as written; empty if none does.
std::string instruction_for(const Problem& problem, const ProductShape& shape, DType operand,
                            Unit unit) {
  const DType sum = shape.type.real_part();
  for (const MatrixInstruction& instruction : matrix_instructions()) {
    if (instruction.unit == unit && instruction.operand == operand && operand != float32 &&
        (sum == operand || sum == instruction.accumulator) &&
        instruction.runs_on(problem.target.compute_capability) && is_typed(problem, shape)) {
      return std::string(instruction.name);
    }
  }
  return {};
}

TileOptions untransposed(TileOptions tile) {
  tile.transpose_left = false;
  return tile;
}

std::vector<Tiling> plain_tiles(const ProductShape& shape) {
  if (shape.type.bytes() <= 4) {
    return {{{128, 128, 16, 8, 8, 0, {}, 3}, 200, 2},
            {{64, 128, 16, 8, 8, 0, {}, 3}, 191, 4},
            {{64, 64, 16, 8, 8, 0, {}, 3}, 178, 8},
            {{64, 64, 16, 4, 8, 0, {}, 3}, 155, 4},
            {{32, 128, 16, 4, 8, 0, {}, 3}, 150, 4},
            {{16, 128, 16, 4, 4, 0, {}, 4}, 90, 4},
            {{32, 32, 32, 2, 2, 0, {}, 3}, 80, 4},
            {untransposed({128, 32, 32, 8, 4, 0, {}, 3}), 130, 3},
            {untransposed({128, 16, 32, 4, 4, 0, {}, 3}), 85, 3}};
  }
  if (shape.type == complex64) {
    return {{{128, 64, 8, 8, 8, 0, {}, 3}, 47, 2},
            {{64, 64, 8, 4, 8, 0, {}, 3}, 43, 4},
            {{32, 32, 16, 2, 4, 0, {}, 3}, 33, 4}};
  }
  if (shape.type.bytes() == 8) {
    return {{{128, 64, 8, 8, 4, 0, {}, 3}, 90, 2},
            {{64, 64, 8, 4, 4, 0, {}, 3}, 75, 2},
            {{32, 32, 16, 2, 4, 0, {}, 3}, 50, 4}};
  }
  return {{{32, 64, 8, 4, 4, 0, {}, 3}, 25, 3}, {{32, 32, 8, 2, 2, 0, {}, 3}, 15, 2}};
}

std::vector<Tiling> tiles_for(const Problem& problem, const ProductShape& shape) {
  const std::string name = instruction_for(problem, shape, shape.operand, Unit::warp);
  if (name.empty()) {
    return plain_tiles(shape);
  }
  if (shape.type == complex128) {
    return {{{64, 64, 8, 4, 8, 0, name, 3}, 58, 2}, {{32, 32, 16, 2, 4, 0, name, 3}, 45, 4}};
  }
  if (shape.type == float64) {
    return {{{128, 64, 16, 8, 8, 0, name, 3}, 235, 2},
            {{64, 64, 16, 4, 8, 0, name, 3}, 205, 3},
            {{32, 32, 32, 2, 4, 0, name, 3}, 130, 4}};
  }
  if (const std::string wide = instruction_for(problem, shape, shape.operand, Unit::warpgroup);
      !wide.empty()) {
    return {
        {{128, 256, 64, 2, 64, 0, wide, 4}, 2650, 1}, {{128, 224, 64, 2, 56, 0, wide, 4}, 2580, 1},
        {{128, 192, 64, 2, 48, 0, wide, 4}, 2500, 1}, {{128, 160, 64, 2, 40, 0, wide, 4}, 2380, 1},
        {{128, 128, 64, 2, 32, 0, wide, 4}, 2250, 1}, {{64, 128, 64, 2, 32, 0, wide, 4}, 1700, 2},
        {{64, 64, 64, 2, 16, 0, wide, 4}, 1300, 3},   {{32, 32, 64, 2, 4, 0, name, 3}, 400, 4}};
  }
  return {{{128, 128, 32, 8, 8, 0, name, 3}, 800, 2},
          {{64, 64, 32, 4, 8, 0, name, 3}, 600, 4},
          {{32, 32, 64, 2, 4, 0, name, 3}, 400, 4}};
}

/// Many small products: one tile covers each, and a group has several of them.
std::optional<TileOptions> tile_for_small(const Problem& problem, const ProductShape& shape) {
  constexpr int group_size = 128;
  const Contraction& loops = shape.contraction;
  const std::int64_t rows = shape.rows.fast_count;
  const std::int64_t columns = shape.columns.fast_count;
  const std::int64_t terms = shape.terms.count();
  const bool shares_operands = loops.rows.size() + loops.columns.size() > 2;
  const bool are_many = shares_operands
                            ? terms <= small_size
                            : shape.batches > (terms <= 8 * small_size ? 1 : problem.target.cores);
  if (!are_many || std::max(rows, columns) > 2 * small_size || std::min(rows, columns) <= 4 ||
      rows * columns > small_size * small_size || shape.rows.fast != loops.rows.back() ||
      shape.terms.fast != loops.summed.back()) {
    return std::nullopt;
  }
  const auto rounded = [](std::int64_t count, int unit) {
    return static_cast<int>(ceil_div(count, unit)) * unit;
  };
  const auto depth = static_cast<int>(std::min(shape.terms.fast_count, small_size));
  // Past 16, multiply-adds would wait for local memory.
  if (std::string name = instruction_for(problem, shape, shape.operand, Unit::warp);
      !name.empty() && std::min(rows, columns) > 16) {
    // The instruction of 8 rows wastes less, and memory bounds these products.
    name = shape.operand == float64 ? "mma.m8n8k4.f64" : name;
    const MatrixInstruction& instruction = matrix_instruction(name);
    return TileOptions{.rows = rounded(rows, instruction.rows),
                       .columns = rounded(columns, 8),
                       .depth = rounded(depth, instruction.depth),
                       .item_rows = instruction.rows / 8,
                       .item_columns = rounded(columns, 8) / 4,
                       .batch = instruction.rows / 8,
                       .instruction = name};
  }
  const int most_columns = static_cast<int>(std::max<std::int64_t>(16 / shape.type.bytes(), 2));
  TileOptions tile{
      .depth = depth, .item_rows = rows > 8 ? 4 : 2, .item_columns = std::min(most_columns, 4)};
  tile.rows = rounded(rows, tile.item_rows);
  tile.columns = rounded(columns, tile.item_columns);
  tile.batch = std::clamp(
      group_size / (tile.rows / tile.item_rows * (tile.columns / tile.item_columns)), 1, 32);
  return tile;
}

Kernel in_bands(const Problem& problem, const ProductShape& shape, const TileOptions& tile,
                const Kernel& tiled) {
  const Contraction& loops = shape.contraction;
  const bool takes_waves = loops.rows.size() + loops.columns.size() == 2 && tile.batch == 0 &&
                           shape.groups(tile) / shape.batches / 2 > problem.target.cores &&
                           shape.batches == 1 && shape.rows.count() >= 2 * band * tile.rows;
  return takes_waves ? group_blocks(tiled, tiled.parts_of(shape.rows.fast).front(), band) : tiled;
}

Kernel apply(const Kernel& kernel, const Problem& problem, const ProductShape& shape,
             const Tiling& tiling) {
  const Kernel tiled = tile_product(kernel, tiling.tile);
  return tiling.parts > 1
             ? split_k(tiled, tiled.parts_of(shape.terms.cut(tiling.tile.depth).longest).front(),
                       tiling.parts)
             : in_bands(problem, shape, tiling.tile, tiled);
}

std::vector<Tiling> choices(const Problem& problem, const ProductShape& shape) {
  std::vector<Tiling> tilings = ranked(problem.target, shape, tiles_for(problem, shape));
  if (const auto small = tile_for_small(problem, shape)) {
    tilings.insert(tilings.begin(), {*small});
  }
  return tilings;
}

/// The tiles for the halves of a split product, if the user asks for one and it applies.
std::optional<TileOptions> tile_for_halves(const Problem& problem, ProductShape shape) {
  const Contraction& loops = shape.contraction;
  const auto is_single = [&](const Expr& operand) {
    return type_of(problem.typed, operand) == float32;
  };
  if (problem.kernel.options().matmul_precision != MatmulPrecision::split ||
      shape.type != float32 || shape.operand.in(Scalar::float16, Scalar::bfloat16) ||
      loops.products.size() != 1 || !is_single(loops.left[0] * loops.right[0]) ||
      !loops.batch.empty() || loops.rows.size() + loops.columns.size() + loops.summed.size() > 3 ||
      std::min({shape.rows.count(), shape.columns.count(), shape.terms.count()}) <
          least_split_size) {
    return std::nullopt;
  }
  const std::string wide = instruction_for(problem, shape, float16, Unit::warpgroup);
  const std::string name = instruction_for(problem, shape, float16, Unit::warp);
  std::vector<Tiling> tilings;
  if (!wide.empty()) {
    tilings = {{{128, 128, 64, 2, 32, 0, wide, 3}, 950, 1},
               {{64, 64, 64, 2, 16, 0, wide, 3}, 550, 2}};
  } else if (!name.empty()) {
    tilings = {{{128, 64, 32, 4, 8, 0, name, 3}}};
  }
  // Each entry is two halves, in whole tiles, and each row has two integers.
  shape.sides = {OperandShape{.element_bytes = 4}, OperandShape{.element_bytes = 4}};
  std::erase_if(tilings, [&](const Tiling& tiling) {
    const auto rows =
        shape.rows.count() + shape.columns.count() + 2 * std::int64_t{tiling.tile.rows};
    return shape.packed_bytes(tiling.tile, 0) + shape.packed_bytes(tiling.tile, 1) +
               8 * static_cast<double>(rows) >
           shape.room;
  });
  shape.may_split = false;
  shape.room = 0;
  tilings = ranked(problem.target, shape, tilings);
  return tilings.empty() ? std::nullopt : std::optional(tilings.front().tile);
}

std::optional<Contraction> whole_contraction(const Problem& problem) {
  return problem.target.is_gpu ? find_contraction(problem.typed, problem.typed.statements())
                               : std::nullopt;
}

std::optional<Kernel> schedule(const Problem& problem) {
  const auto contraction = whole_contraction(problem);
  return contraction ? tile_for_gpu(problem.kernel, problem, *contraction, {}) : std::nullopt;
}

std::vector<Kernel> candidates(const Problem& problem) {
  std::vector<Kernel> kernels;
  const auto contraction = whole_contraction(problem);
  if (const auto shape = contraction ? product_shape(problem, *contraction) : std::nullopt) {
    for (const Tiling& tile : choices(problem, *shape)) {
      kernels.push_back(apply(problem.kernel, problem, *shape, tile));
    }
  }
  return kernels;
}

const Strategy strategy{"tiles", Rank::contraction, schedule, candidates};

}  // namespace

std::optional<Kernel> tile_for_gpu(const Kernel& kernel, const Problem& problem,
                                   const Contraction& contraction, const std::string& within) {
  auto shape = product_shape(problem, contraction);
  auto halves = shape ? tile_for_halves(problem, *shape) : std::nullopt;
  if (shape && halves) {
    shape->room = 0;  // The halves take it.
  }
  auto tilings = shape ? choices(problem, *shape) : std::vector<Tiling>{};
  if (!shape || tilings.empty()) {
    return std::nullopt;
  }
  if (halves) {
    halves->within = within;
    return in_bands(problem, *shape, *halves, split_precision(kernel, *halves, tilings[0].tile));
  }
  tilings[0].tile.within = within;
  return apply(kernel, problem, *shape, tilings[0]);
}

}  // namespace treadle::schedule
