#include "lower/gpu/intrinsics.hpp"

#include <array>
#include <utility>

namespace treadle::gpu {

Expr intrinsic(Intrinsic kind, Exprs operands, DType type) {
  static const auto names = std::to_array<Symbol>({"wide",
                                                   "is_aligned",
                                                   "load_if",
                                                   "copy",
                                                   "commit_copies",
                                                   "await_copies",
                                                   "whole_tile",
                                                   "matrix",
                                                   "box",
                                                   "reset_signal",
                                                   "arrive",
                                                   "await_signal",
                                                   "copy_tile",
                                                   "warp_product",
                                                   "first_in_warp",
                                                   "is_elected",
                                                   "descriptor",
                                                   "warpgroup_product",
                                                   "begin_products",
                                                   "commit_products",
                                                   "await_products",
                                                   "pin",
                                                   "publish_stores"});
  static_assert(std::tuple_size_v<decltype(names)> ==
                static_cast<std::size_t>(Intrinsic::publish_stores) + 1);
  return Expr({.op = Op::intrinsic,
               .type = type,
               .name = names.at(static_cast<std::size_t>(kind)),
               .operands = std::move(operands),
               .integer = static_cast<std::int64_t>(kind)});
}

Intrinsic kind_of(const Expr& intrinsic) { return static_cast<Intrinsic>(intrinsic->integer); }

}  // namespace treadle::gpu
