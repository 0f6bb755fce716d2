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
    return {{{128, 128, 32, 8, 8, 0, {}, 3}, 203, 2},
            {{96, 128, 16, 12, 8, 0, {}, 3}, 212, 3},
            {{64, 128, 16, 8, 8, 0, {}, 3}, 204, 4},
            {{64, 64, 16, 8, 8, 0, {}, 3}, 210, 8},
            {{32, 128, 16, 4, 8, 0, {}, 3}, 173, 4},
            {{16, 128, 16, 4, 4, 0, {}, 4}, 150, 4},
            {untransposed({32, 64, 32, 4, 4, 0, {}, 3}), 146, 4},
            {untransposed({32, 32, 32, 4, 4, 0, {}, 3}), 156, 8},
            {untransposed({32, 32, 32, 2, 2, 0, {}, 3}), 80, 4},
            {untransposed({128, 32, 32, 8, 4, 0, {}, 3}), 155, 3},
            {untransposed({128, 16, 32, 4, 4, 0, {}, 3}), 119, 3}};
  }
  if (shape.type == complex64) {
    return {{{64, 128, 8, 8, 8, 0, {}, 3}, 44, 2},
            {{64, 64, 8, 4, 8, 0, {}, 3}, 41, 4},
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
    // Small tiles wait for each instruction, so they take the one with the most terms.
    const MatrixInstruction& deep = matrix_instruction("mma.m16n8k16.f64");
    const bool goes_deep =
        deep.runs_on(problem.target.compute_capability) && !shape.contraction.is_ordered;
    const std::string small(goes_deep ? deep.name : name);
    return {{{128, 64, 16, 8, 8, 0, name, 3}, 245, 2}, {{96, 96, 16, 6, 6, 0, name, 3}, 240, 1},
            {{64, 64, 16, 4, 4, 0, name, 3}, 195, 2},  {{48, 64, 16, 6, 4, 0, name, 4}, 205, 3},
            {{32, 64, 32, 2, 4, 0, small, 3}, 160, 2}, {{32, 32, 32, 2, 4, 0, small, 3}, 132, 4}};
  }
  if (const std::string wide = instruction_for(problem, shape, shape.operand, Unit::warpgroup);
      !wide.empty()) {
    return {
        {{128, 256, 64, 2, 64, 0, wide, 4}, 3120, 1}, {{128, 224, 64, 2, 56, 0, wide, 4}, 3020, 1},
        {{192, 192, 64, 2, 48, 0, wide, 4}, 3100, 1}, {{192, 160, 64, 2, 40, 0, wide, 4}, 2950, 1},
        {{128, 192, 64, 2, 48, 0, wide, 4}, 2980, 1}, {{128, 160, 64, 2, 40, 0, wide, 5}, 2750, 1},
        {{128, 128, 64, 2, 32, 0, wide, 3}, 2700, 2}, {{64, 128, 64, 2, 32, 0, wide, 4}, 2200, 2},
        {{64, 64, 64, 2, 16, 0, wide, 4}, 1600, 3},   {{32, 32, 64, 2, 4, 0, name, 3}, 250, 4}};
  }
  return {{{128, 128, 32, 8, 8, 0, name, 3}, 800, 2},
          {{64, 64, 32, 4, 8, 0, name, 3}, 600, 4},
          {{32, 32, 64, 2, 4, 0, name, 3}, 400, 4}};
}

int rounded(std::int64_t count, int unit) { return static_cast<int>(ceil_div(count, unit)) * unit; }

/// Whether there are many products, each of which one tile can cover better than the usual ones.
bool is_batch_of_small(const Target& target, const ProductShape& shape) {
  const Contraction& loops = shape.contraction;
  const auto [narrow, wide] = std::minmax(shape.rows.fast_count, shape.columns.fast_count);
  const std::int64_t terms = shape.terms.count();
  const bool shares_operands = loops.rows.size() + loops.columns.size() > 2;
  const bool are_many =
      shares_operands ? terms <= small_size : shape.batches > (terms <= 256 ? 1 : target.cores);
  const std::int64_t side = shares_operands || terms > 64 ? small_size : 48;
  return are_many && narrow > 4 && wide <= 64 && narrow * wide <= side * side &&
         shape.rows.fast == loops.rows.back() && shape.terms.fast == loops.summed.back();
}

TileOptions small_tile_for_instruction(const ProductShape& shape, const std::string& fastest) {
  // The instruction of 8 rows wastes less, and memory bounds these products.
  const std::string name = shape.operand == float64 ? "mma.m8n8k4.f64" : fastest;
  const MatrixInstruction& instruction = matrix_instruction(name);
  const std::int64_t run = shape.terms.fast_count;
  return {.rows = rounded(shape.rows.fast_count, instruction.rows),
          .columns = rounded(shape.columns.fast_count, 8),
          .depth = rounded(run <= 48 ? run : small_size, instruction.depth),
          .item_rows = instruction.rows / 8,
          .item_columns = rounded(shape.columns.fast_count, 8) / 4,
          .batch = shape.rows.fast_count <= small_size ? instruction.rows / 8 : 1,
          .instruction = name};
}

/// One tile covers a product, and a group has several of them.
TileOptions small_tile(const Problem& problem, const ProductShape& shape) {
  constexpr int group_size = 128;
  constexpr int most_item_rows = 14;
  const std::int64_t rows = shape.rows.fast_count;
  const std::int64_t columns = shape.columns.fast_count;
  const std::int64_t run = shape.terms.fast_count;
  // In larger products, multiply-adds would wait for local memory.
  if (const std::string name = instruction_for(problem, shape, shape.operand, Unit::warp);
      !name.empty() && std::min(rows, columns) > (columns % 4 == 0 ? 20 : 16)) {
    return small_tile_for_instruction(shape, name);
  }
  // Sides that are multiples of 4 let the work items share the fills evenly.
  const auto side = [](std::int64_t count) { return rounded(count, count > 12 ? 4 : 1); };
  const auto lanes = static_cast<int>(std::clamp<std::int64_t>(16 / shape.type.bytes(), 2, 4));
  TileOptions tile{.columns = side(columns),
                   .depth = side(ceil_div(run, ceil_div(run, small_size))),
                   .item_rows = rows > 8 ? 4 : 2,
                   .item_columns = lanes};
  // Where rows hold no whole vectors, neighbouring work items take neighbouring columns.
  if (columns % lanes != 0) {
    for (tile.item_rows = most_item_rows; side(rows) % tile.item_rows != 0;) {
      --tile.item_rows;
    }
    tile.item_columns = 1;
    tile.transpose_left = false;
    tile.depth = run <= 64 ? side(run) : tile.depth;
  }
  tile.rows = rounded(side(rows), tile.item_rows);
  tile.batch = std::clamp(
      group_size / (tile.rows / tile.item_rows * (tile.columns / tile.item_columns)), 1, 32);
  return tile;
}

/// Bands leave some groups empty, which upsets the balance of a few waves. Only tensor cores for
/// halves need them before the operands far outgrow the cache.
Kernel in_bands(const Problem& problem, const ProductShape& shape, const TileOptions& tile,
                const Kernel& tiled) {
  const Contraction& loops = shape.contraction;
  const bool is_fast = tile.instruction.ends_with("f16");
  const double bytes = shape.packed_bytes(tile, 0) + shape.packed_bytes(tile, 1);
  const bool takes_waves =
      loops.rows.size() + loops.columns.size() == 2 && tile.batch == 0 && shape.batches == 1 &&
      shape.groups(tile) > std::int64_t{3} * problem.target.cores / (is_fast ? 2 : 1) &&
      shape.rows.count() >= band * tile.rows * (is_fast ? 1 : 2) &&
      (is_fast || bytes > 3.5 * static_cast<double>(problem.target.l2_bytes));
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
  if (is_batch_of_small(problem.target, shape)) {
    tilings.insert(tilings.begin(), {small_tile(problem, shape)});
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
      loops.summed.size() > 1 || shape.rows.fast != loops.rows.back() ||
      std::min({shape.rows.fast_count, shape.columns.fast_count, shape.terms.count()}) <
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
  for (OperandShape& side : shape.sides) {
    side = {.element_bytes = 4 + 8.0 / static_cast<double>(shape.terms.count()),
            .copies = side.copies};
  }
  std::erase_if(tilings, [&](const Tiling& tiling) {
    return shape.packed_bytes(tiling.tile, 0) + shape.packed_bytes(tiling.tile, 1) > shape.room;
  });
  shape.may_split = false;
  shape.room = 0;
  tilings = ranked(problem.target, shape, tilings);
  return tilings.empty() ? std::nullopt : std::optional(tilings.front().tile);
}

/// The halves leave no room for packing or for parts. Where the plain product has parts, which make
/// it round less, sums by tiles do the same.
TileOptions tile_beside_halves(const Target& target, ProductShape shape) {
  std::vector<Tiling> tilings = plain_tiles(shape);
  if (ranked(target, shape, tilings).front().parts > 1) {
    tilings = {{{.depth = 32, .item_columns = 8, .stages = 3, .sums_tiles = true}}};
  }
  shape.room = 0;
  return ranked(target, shape, tilings).front().tile;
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
  const auto shape = product_shape(problem, contraction);
  if (!shape) {
    return std::nullopt;
  }
  ProductShape single = *shape;
  for (Span* span : {&single.rows, &single.columns}) {
    *span = {.fast = span->fast,
             .fast_count = span->fast_count,
             .others = span->slow_count * span->others};
  }
  if (auto halves = tile_for_halves(problem, single)) {
    halves->within = within;
    const TileOptions plain = tile_beside_halves(problem.target, single);
    return in_bands(problem, single, *halves, split_precision(kernel, *halves, plain));
  }
  std::vector<Tiling> tilings = choices(problem, *shape);
  if (tilings.empty()) {
    return std::nullopt;
  }
  tilings[0].tile.within = within;
  return apply(kernel, problem, *shape, tilings[0]);
}

}  // namespace treadle::schedule
