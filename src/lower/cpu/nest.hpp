#pragma once

#include <cstdint>
#include <vector>

#include "lower/cpu/context.hpp"

namespace treadle::cpu {

/// Independent loops directly inside each other, whose bounds do not depend on each other. They
/// may run in any order.
struct Nest {
  std::vector<For> heads;  ///< Outermost first, with no bodies.
  Exprs guards;            ///< Conditions on the whole body that it cannot change.
  Block body;
};

/// The loops of the nest that starts at an independent loop.
[[nodiscard]] std::vector<const For*> nest_loops(const For& root);
/// Whether the node starts a nest that has no other loop inside.
[[nodiscard]] bool is_innermost_nest(const Node& node);
[[nodiscard]] Nest take_apart(For root);
/// Tests each guard as far out as it can be, or makes it a bound of a loop that is not a tile.
[[nodiscard]] Block put_together(const Context& context, Nest nest);

/// Makes the guards that limit `head` part of its bounds, if they name none of `inner`.
void absorb_guards(const Context& context, For& head, Exprs& guards, const NameSet& inner);

/// Substitutes into the guards and the body.
void substitute(const Context& context, Nest& nest, const Substitution& values);

/// Makes loop `depth` run over tiles of `size` iterations, or removes it if one is enough. Gives
/// the loop within a tile, tagged `ilp`, for the caller to place. Adds a guard if one is needed.
[[nodiscard]] For strip_mine(Context& context, Nest& nest, std::size_t depth, std::int64_t size);

/// The axis of the tag of a tile that is known to be incomplete, so that it gets no second copy.
inline constexpr int partial_tile = 1;

}  // namespace treadle::cpu
