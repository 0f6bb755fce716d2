#pragma once

#include <cstdint>
#include <vector>

#include "lower/cpu/context.hpp"

namespace treadle::cpu {

enum class Cut : std::uint8_t {
  barriers,  ///< At barriers, which vanish, and at the loops and conditions around them.
  loops,     ///< At every loop whose bounds are the same for all iterations, or can be made so.
};

/// Runs `body` for every iteration of `axes`, which are independent loops from 0 to a literal,
/// outermost first and with no bodies. The axes move inside the places where the body is cut:
///
///   t = f(i); barrier; g(i, t)  =>  for i: t[i] = f(i)
///                                   for i: g(i, t[i])
///
/// A variable that lives across a cut gets an element for each iteration, unless it is the same in
/// all. The variables of `body` must have names of their own.
[[nodiscard]] Block distribute(Context& context, const std::vector<For>& axes, Block body, Cut cut);

/// `body` inside copies of `heads`, outermost first.
[[nodiscard]] Block nest(const std::vector<For>& heads, Block body);

}  // namespace treadle::cpu
