#pragma once

#include <string>
#include <vector>

#include "treadle/ir/expr.hpp"

// The functions that are no row of `builtin_functions()`, but stand for other expressions.

namespace treadle {

[[nodiscard]] bool is_other_spelling(Symbol name);

/// What `call` stands for, whatever its operands' types; null if it needs them or is no such call.
/// Throws Error for a wrong number of operands.
[[nodiscard]] Expr respelled(const Expr& call);

/// The type that `make_float4` and the like build; unknown for another name.
[[nodiscard]] DType vector_made_by(Symbol name);

/// Throws Error unless `call` has `count` operands.
void expect_operands(const Expr& call, std::size_t count);

/// Throws Error if `expr`, which is about to be written out several times, has more than `most`
/// nodes. Nested uses would otherwise grow exponentially.
void expect_repeatable(const Expr& expr, int most = 10'000);

/// For suggestions.
[[nodiscard]] std::vector<std::string> function_names();

}  // namespace treadle
