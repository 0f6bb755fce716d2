#include "lower/gpu/intrinsics.hpp"

#include <array>
#include <utility>

namespace treadle::gpu {

Expr intrinsic(Intrinsic kind, Exprs operands, DType type) {
  static const auto names = std::to_array<Symbol>({"wide"});
  return Expr({.op = Op::intrinsic,
               .type = type,
               .name = names.at(static_cast<std::size_t>(kind)),
               .operands = std::move(operands),
               .integer = static_cast<std::int64_t>(kind)});
}

Intrinsic kind_of(const Expr& intrinsic) { return static_cast<Intrinsic>(intrinsic->integer); }

}  // namespace treadle::gpu
