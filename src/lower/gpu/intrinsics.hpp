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

  /// `(global element or box, bytes)`: the value of an asynchronous assignment of so many bytes.
  whole_tile,
  matrix,  ///< `(array, row stride, columns, rows, rows of a box)`: a parameter, as a `TensorMap`.
  box,     ///< `(matrix, column, row, offset in 16 bytes)`: zeros outside the matrix.
  // A signal is an `mbarrier`: an element of a local array of uint64.
  reset_signal,  ///< `(signal, arrivals)`
  arrive,        ///< `(signal, bytes)`: its phase also waits for so many bytes.
  await_signal,  ///< `(signal, parity)`: until the phase of this parity is complete.
  copy_tile,     ///< `(local element, global element or box, bytes, signal)`

  warp_product,  ///< `(instruction, accumulators..., left elements..., right elements...)`

  first_in_warp,  ///< `(value)`: lane 0's, which tells the compiler that all lanes agree.
  is_elected,     ///< `()`: true in one lane of a whole warp.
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
