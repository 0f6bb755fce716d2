#pragma once

#include <cstdint>
#include <optional>

#include "treadle/ir/expr.hpp"

namespace treadle::cpu {

/// What the passes and the `cpu` dialect agree on. An `element` is an `Op::flat` of scalar type.
///
/// A mask has a bit for each lane on AVX-512, where it is a uint32. Elsewhere it is a vector of
/// signed integers that are 0 or -1. A comparison of vectors that has a mask's type gives a mask.
enum class Intrinsic : std::uint8_t {
  first_group,    ///< `()`: the entry point's `first`.
  last_group,     ///< `()`: its `last`.
  load,           ///< `(element[, mask])`: consecutive elements. Other lanes hold anything.
  store,          ///< `(element, value[, mask])`
  stream,         ///< `(element, value[, mask])`: a store past the cache, at any alignment.
  misalignment,   ///< `(element, bytes)`: its address modulo `bytes`, in elements.
  strided_load,   ///< `(element, stride)`. `lower_strides` removes it.
  strided_store,  ///< `(element, value, stride, streams)`. `lower_strides` removes it.
  gather,         ///< `(element, offsets, mask)`
  pick,           ///< `(element, offsets, scale)`: a gather of all lanes, by scalar loads.
  scatter,        ///< `(element, value, offsets, mask)`, lowest lane first.
  pack,           ///< `(lanes...)`
  lane,           ///< `(vector, number)`
  shuffle,        ///< `(a, b, numbers...)`: lanes of `a` followed by `b`. -1 is any value.
  permute,        ///< `(a, b, numbers)`: the same with a vector of numbers, on AVX-512 alone.
  hold,           ///< `(vector)`: itself, in a register that is not loaded again for each use.
  blend,          ///< `(mask, if_true, if_false)`
  any,            ///< `(mask)`
  first_lanes,    ///< `(count, lanes)`: a mask. The count may be negative or too large.
  part,           ///< `(number)`: calls an outlined function.
};

[[nodiscard]] Expr intrinsic(Intrinsic kind, Exprs operands, DType type = {});
[[nodiscard]] std::optional<Intrinsic> intrinsic_of(const Expr& expr);
[[nodiscard]] inline bool is(const Expr& expr, Intrinsic kind) {
  return intrinsic_of(expr) == kind;
}
/// Whether it is an intrinsic that writes through its first operand.
[[nodiscard]] bool is_store(const Expr& expr);

}  // namespace treadle::cpu
