#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "treadle/ir/kernel.hpp"

/// Kernels specialised on the values of their arrays.
namespace treadle {

using FixedArrays = std::vector<std::pair<std::string, HostArray>>;

struct FixOptions {
  bool factor_equal = true;  ///< Write `a*x - a*y` as `a*(x - y)`.
};

/// Replaces input arrays by their values, and fixes the sizes that their shapes decide. The loops
/// that index them are unrolled, so that zeros vanish and 1 and -1 cost no multiplication. With
/// A = [[2, 0, -2], [0, 1, 0]]:
///
///   for i: y[i] = sum(j, A[i, j]*x[j])  =>  y[0] = 2*(x[0] - x[2])
///                                           y[1] = x[1]
///
/// Such a sum is called a row below. An array stays a read-only table where its loops are split,
/// parallel or bounded by sizes, or where unrolling would pass `limits::unrolled_terms`.
///
/// Throws Error for a name that is not an input array, for a shape that does not fit it, and for
/// values that its type cannot hold. Cost: linear in the kernel and in the iterations unrolled.
[[nodiscard]] Kernel fix_arrays(const Kernel& kernel, const FixedArrays& arrays,
                                const FixOptions& options = {});

/// Finds the reflections of each fixed operator, which swap its rows and its columns in pairs and
/// leave it unchanged but for signs, and factors them out for as long as that saves work:
///
///   y0 = a*x0 + b*x1  =>  p = (a + b)/2*(x0 + x1);  y0 = p + q
///   y1 = b*x0 + a*x1      q = (a - b)/2*(x0 - x1);  y1 = p - q
///
/// Entries count as equal if they differ by at most `tolerance` times the largest, or by a few
/// roundings of their type. Errors are bounded by norms afterwards, not element by element.
/// Cost: linear in the operators' entries, since the search has a budget.
[[nodiscard]] Kernel factor_symmetries(const Kernel& kernel, double tolerance = 1e-12);

struct OperatorTiling {
  int lanes = 32;                ///< Neighbouring columns that are computed together.
  std::string lane_tag = "l.0";  ///< Or "vec".
  int columns = 1;               ///< Columns for each lane.
  /// How many of them a large block sums at once, in registers. 0 for all.
  int register_columns = 0;
  /// The most rows in a block. With 0, each column is computed by straight-line code.
  int rows = 0;
  int workers = 1;  ///< Work items along `l.1` that share the blocks.
  /// Inputs that this many blocks read, on average, are first copied to local memory.
  int pack_from = 4;
  int prefetch =
      0;  ///< If positive, inputs this many tiles ahead are fetched between the arithmetic.
  bool stream = false;  ///< Store the outputs past the cache.
  /// A matrix instruction for the large blocks, such as "mma.m16n8k8.f64". Workers are then `l.2`.
  std::string instruction{};
};

/// Schedules a kernel whose statements all work on one column `iname` at a time. Each group takes
/// a tile of `lanes * columns` columns, and values pass from one operator to the next in registers
/// or local memory. With `rows`, the rows that share operands form blocks, and like blocks share
/// one loop that takes their places and coefficients from tables:
///
///   for e: y[0, e] = ...  =>  for e_tile (g.0): for block: for lane:
///          y[1, e] = ...        for j: sum_r = sum_r + coefficient[block, j, r]*x[at[block, j], e]
///          ...                  y[to[block, r], e] = sum_r
///
/// A block that is nearly dense multiplies by its few zeros again.
///
/// Throws Error, naming the condition, unless all types are known, the columns are independent,
/// the statements have no conditions, and all loops inside can be unrolled.
/// Cost: linear in the rows' terms.
[[nodiscard]] Kernel tile_operators(const Kernel& kernel, Symbol iname,
                                    const OperatorTiling& tiling = {});

}  // namespace treadle

namespace treadle::limits {

/// Terms that `fix_arrays` makes of one statement: for dense arrays, and where two in three vanish.
inline constexpr std::int64_t unrolled_terms = 1 << 14;
inline constexpr std::int64_t unrolled_sparse_terms = 1 << 18;

}  // namespace treadle::limits
