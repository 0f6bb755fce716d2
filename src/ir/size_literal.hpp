#pragma once

#include <cstdint>
#include <functional>

#include "treadle/ir/expr.hpp"

/// A size that was fixed is a literal that keeps a size's type rule: it takes the other operand's
/// type, but is never narrowed. It is written `16z`, or `16lz` for a size of 64 bits.
namespace treadle {

[[nodiscard]] Expr size_literal(std::int64_t value, DType type);
[[nodiscard]] bool is_size_literal(const Expr& expr);

/// `expr` with plain literals for those of sizes whose type cannot matter: in subscripts, and where
/// there are only loops and sizes to combine or compare them with.
[[nodiscard]] Expr with_plain_sizes(const Expr& expr, const std::function<bool(Symbol)>& is_loop);

/// Whether a loop's bound among `constraints` is a constant that 32 bits cannot hold.
[[nodiscard]] bool has_wide_bound(const Exprs& constraints);

}  // namespace treadle
