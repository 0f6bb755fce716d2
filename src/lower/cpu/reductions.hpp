#pragma once

#include <cstdint>
#include <vector>

#include "lower/cpu/context.hpp"

namespace treadle::cpu {

/// A private scalar or short array that a loop changes only by `target = target op value`.
struct Accumulator {
  Storage storage;
  Op op = Op::add;
};

/// The sizes and types of the private variables, by name.
using Declarations = std::unordered_map<Symbol, Storage>;

/// The accumulators of a loop whose iterations are independent but for them, and may be regrouped.
/// None for any other loop, or if it holds a loop that is not a tile.
[[nodiscard]] std::vector<Accumulator> accumulators_of(const Context& context, const For& loop,
                                                       const Declarations& declarations);

struct ReductionShape {
  int lanes = 1;
  std::int64_t vectors = 1;  ///< Partial results for each accumulator, which hide the latency.
};

///   for k: s = s + f(k)  =>  p[:] = 0
///                            for ko: for t (independent): p[t] = p[t] + f(ko*T + t)
///                            the same for the last, incomplete tile
///                            s = s + sum(p)
[[nodiscard]] Block split_reduction(Context& context, const For& loop,
                                    const std::vector<Accumulator>& accumulators,
                                    ReductionShape shape);

}  // namespace treadle::cpu
