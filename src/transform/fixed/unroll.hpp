#pragma once

#include <vector>

#include "treadle/transform/fixed_arrays.hpp"

namespace treadle::fixed {

/// Whether a variable is a read-only temporary whose elements can be written as literals.
[[nodiscard]] bool is_table(const Variable* variable);

/// The loops of those of the groups `wanted` that can be unrolled, with all others that must be
/// unrolled with them. Rules must be expanded.
[[nodiscard]] Symbols unrollable_loops(const Kernel& kernel, const std::vector<Symbols>& wanted);

/// Replaces `loops`, a result of `unrollable_loops`, by copies of their statements in the reference
/// order, and the elements of tables at constant subscripts by literals. Each sum over them
/// becomes a row.
[[nodiscard]] Kernel unroll(const Kernel& kernel, const Symbols& loops, const FixOptions& options);

/// The statements, each after those that it depends on. Throws Error for a cycle.
[[nodiscard]] std::vector<const Statement*> in_dependency_order(const Kernel& kernel);

}  // namespace treadle::fixed
