#pragma once

#include <cstdint>
#include <string>

#include "treadle/ir/kernel.hpp"

/// Transformations for matrix products on GPUs. The kernels that they give are ordinary loop nests,
/// which `lower` checks and every back end runs. Cost: linear in the statements.
namespace treadle {

struct TileOptions {
  int rows = 64;  ///< Of a group's tile of the result.
  int columns = 64;
  int depth = 16;     ///< Terms in local memory at a time.
  int item_rows = 4;  ///< Of a work item's tile.
  int item_columns = 4;
  /// How many products of a batch one group does, on `l.2`. With 0 it does one, and the groups go
  /// through the tiles before the batch.
  int batch = 0;
  /// A matrix instruction to lay the tiles out for, and to `tensorize` with.
  std::string instruction{};
  int stages = 1;  ///< As in `multi_buffer`.
  /// Copy the operands of a side, with the work on them, into whole tiles in global memory first.
  bool pack_left = false;
  bool pack_right = false;
  /// The loops that a tile spans: at most two each of the rows, the columns and the terms, the
  /// faster last. By default it is the fastest of each.
  Names loops{};
  /// Where it spans two, how many iterations of the faster it takes.
  int inner_rows = 1;
  int inner_columns = 1;
  int inner_depth = 1;
  /// Without an instruction, tiles lie across the terms. False leaves the left one as its operand
  /// lies, which is faster to fill and slower to read.
  bool transpose_left = true;
  /// False suits results whose rows do not start on 16 bytes. They then pass through local memory,
  /// if the work items along each side divide the tile's other side.
  bool stores_vectors = true;
  /// Sum each tile of terms apart, and add that to the total. It rounds less, in more registers.
  bool sums_tiles = false;
  std::string within{};  ///< The product's statements, if the kernel has others.
};

/// Gives each matrix product a nest of its own, so that it can be tiled. Loops that products share
/// with other statements are copied, and where a nest has several sums, all but its last product
/// are computed beforehand:
///
///   c[i, j] = sum(k, a[i, k]*b[k, j]) + sum(k, d[i, k]*e[k, j])
///   =>  t[i_0, j_0] = sum(k_0, a[i_0, k_0]*b[k_0, j_0]);  c[i, j] = t[i, j] + sum(k, ...)
///
/// Temporaries that pass between the nests get an axis for each loop that is copied. Loops that
/// carry a dependence stay shared. Throws Error for a barrier, or for a statement that waits for a
/// later one. Cost: quadratic in the statements.
[[nodiscard]] Kernel separate_products(const Kernel& kernel);

/// Gives a kernel that `find_contraction` recognises the tiles of a GPU:
///
///   c[i, j] = f(sum(k, a[i, k] * b[k, j]))
///   =>  for i_outer (g.1), j_outer (g.0):
///         total = 0
///         for k_outer: left_tile[...] = a[...];  right_tile[...] = b[...]      zero past the edges
///                      for k_inner: total = total + left_tile[...] * right_tile[...]
///         c[i, j] = f(total)                                              where i and j exist
///
/// The summand may be any function of such operands. Work on one alone is done as its tile is
/// filled. Sums of halves are kept in float32, and complex ones as two real sums. An update keeps
/// its type and the order of its terms. Throws Error if the kernel is no such product, or
/// the sizes of the tiles do not divide.
[[nodiscard]] Kernel tile_product(const Kernel& kernel, const TileOptions& options = {});

/// `tile_product` for float32 on the tensor cores for float16. A pass over each operand scales its
/// rows by powers of two and writes each element as the sum of two halves; three of the four
/// products of halves are then taken. Where the operands' range, an Inf or a NaN would cost
/// accuracy, the kernel takes the plain product with the tiles of `plain`.
///
/// The halves take as much global memory as the operands, rounded up to whole tiles.
/// Throws Error unless the product is of float32, with one summed loop.
[[nodiscard]] Kernel split_precision(const Kernel& kernel, const TileOptions& halves,
                                     const TileOptions& plain);

/// Rotates local arrays through `stages` copies, so that later iterations of the loop that fills
/// them are fetched while the present one is used. With stages = 2:
///
///   for k: fill(t, k); use(t)  =>  fill(t[0], 0)
///                                  for k: if k+1 < n: fill(t[(k+1)%2], k+1)
///                                         use(t[k%2])
///
/// CUDA copies asynchronously and OpenCL with plain loads; `cpu` keeps one copy.
/// Throws Error unless one statement fills the array in a sequential loop, the array carries no
/// value between iterations, and the kernel writes nothing that the fill reads.
[[nodiscard]] Kernel multi_buffer(const Kernel& kernel, const Names& buffers, int stages = 2);

/// Permutes the 16-byte pieces in each `bytes` of local arrays, so that a column of an array whose
/// rows have that length lies in different banks. `bytes` is 32, 64 or 128.
[[nodiscard]] Kernel swizzle(const Kernel& kernel, const Names& arrays, int bytes = 128);

/// Starts the groups in bands of `size` iterations of `iname`, which is tagged `g.1`, so that those
/// that run together share both their rows and their columns in the cache:
///
///   j: g.0, i: g.1  =>  i_inner: g.0, j: g.1, i_outer: g.2
[[nodiscard]] Kernel group_blocks(const Kernel& kernel, Symbol iname, std::int64_t size);

/// Shares the iterations of `iname`, a sequential loop that only adds to accumulators, among
/// `parts` groups. Each leaves its total in global memory, and a second launch adds them up.
/// Throws Error if the loop does anything else that outlasts it.
[[nodiscard]] Kernel split_k(const Kernel& kernel, Symbol iname, std::int64_t parts);

struct TensorizeOptions {
  Symbol summed{};            ///< The loop, of constant length, whose terms the instruction adds.
  std::string instruction{};  ///< One of `matrix_instructions()`; by default chosen by the types.
  std::string within{};
};

/// Has CUDA do `acc = acc + left*right`, or a sum of such products, with a matrix instruction.
/// Other back ends run the loops as they stand.
///
/// The nest must be a register tile: `left` alone varies along a local axis of 8, 16, ... work
/// items and an even number of `ilp` iterations, and `right` alone along a local axis of 4, 8, ...
/// and an even number. The factors may be any expressions of arrays. Throws Error, here or when
/// code is generated, with the condition on loops, types or the device that fails.
[[nodiscard]] Kernel tensorize(const Kernel& kernel, const TensorizeOptions& options);

}  // namespace treadle
