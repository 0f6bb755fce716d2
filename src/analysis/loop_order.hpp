#pragma once

#include <cstddef>
#include <unordered_map>

#include "treadle/ir/kernel.hpp"

namespace treadle {

/// For each loop, a number that is smaller for loops further out.
using LoopRanks = std::unordered_map<Symbol, std::size_t>;

/// Whether a statement prepares a temporary for others that share only its outer loops.
[[nodiscard]] bool is_fill(const Kernel& kernel, const Statement& statement);

/// How the reference order nests the present loops and those first written. A loop that holds all
/// the statements of another and more is outside it. Where that leaves a choice, priorities decide,
/// then `for` blocks, then the order in the domain. A split nests outer around inner.
[[nodiscard]] LoopRanks reference_ranks(const Kernel& kernel);

/// How generated code nests the present loops: as the reference does, but with the loops of
/// barriers and fills outermost, the schedule's own priorities, and `ilp` and `vec` loops
/// innermost.
[[nodiscard]] LoopRanks schedule_ranks(const Kernel& kernel, const LoopRanks& reference);

[[nodiscard]] Symbols sorted_by(const LoopRanks& ranks, Symbols inames);

}  // namespace treadle
