#pragma once

#include <cstdint>

#include "treadle/ir/expr.hpp"

namespace treadle::gpu {

/// What the passes for GPUs ask of their dialects, each with its operands. An instruction is a
/// place in `matrix_instructions()`.
enum class Intrinsic : std::uint8_t {
  wide,        ///< `(element)`: the aligned vector that starts there. It can be assigned to.
  is_aligned,  ///< `(array, bytes)`

  // CUDA alone has the rest.
  load_if,        ///< `(global element, condition)`: zeros where it fails, with no branch.
  copy,           ///< `(local element, global element, bytes, condition)`: zeros where it fails.
  commit_copies,  ///< `()`: the copies since the last one become a batch.
  await_copies,   ///< `(count)`: until this work item has at most so many batches under way.

  warp_product,  ///< `(instruction, accumulators..., left elements..., right elements...)`

  first_in_warp,  ///< `(value)`: lane 0's, which tells the compiler that all lanes agree.
  descriptor,     ///< `(element, leading bytes, stride bytes)`: a tile, as `wgmma` takes it.
  /// `(instruction, left, right, left is transposed, right is transposed, adds, accumulators...)`
  warpgroup_product,
  begin_products,   ///< `()`
  commit_products,  ///< `()`
  await_products,   ///< `(count)`: as `await_copies`.
  pin,              ///< `(accumulators...)`: the compiler moves no use of them past this.
  publish_stores,   ///< `()`: shows this work item's stores in local memory to `wgmma`.
};

[[nodiscard]] Expr intrinsic(Intrinsic kind, Exprs operands = {}, DType type = {});
[[nodiscard]] Intrinsic kind_of(const Expr& intrinsic);
[[nodiscard]] inline bool is(const Expr& expr, Intrinsic kind) {
  return expr.is(Op::intrinsic) && kind_of(expr) == kind;
}

}  // namespace treadle::gpu
