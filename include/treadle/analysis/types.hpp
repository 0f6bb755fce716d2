#pragma once

#include <vector>

#include "treadle/ir/kernel.hpp"

namespace treadle {

/// Gives every temporary and every untyped output the join of its writers' types.
/// Throws Error, naming the argument that lacks a type, if one stays unknown.
/// Cost: linear in the statements.
[[nodiscard]] Kernel infer_types(const Kernel& kernel);

/// As `infer_types`, but leaves unknown what cannot be inferred yet.
[[nodiscard]] Kernel infer_known_types(const Kernel& kernel);

/// `expr` with a type on every node and every conversion written as a cast: the operands of an
/// operator have one type, conditions are bool, and literals have the type they are used at.
/// Subscripts are checked to be integers and otherwise left as they are, untyped.
/// Rules must be expanded and the variables that it names typed.
[[nodiscard]] Expr with_types(const Kernel& kernel, const Expr& expr);

/// The type of `expr`; unknown if that of a variable in it is.
[[nodiscard]] DType type_of(const Kernel& kernel, const Expr& expr);

/// The type of each result of a reduction or a call; of any other expression, its own.
[[nodiscard]] std::vector<DType> result_types(const Kernel& kernel, const Expr& expr);

}  // namespace treadle
