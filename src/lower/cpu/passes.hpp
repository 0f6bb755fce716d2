#pragma once

#include <vector>

#include "lower/cpu/context.hpp"

/// The passes of the `cpu` back end, in the order in which they run. Each is linear in the size of
/// the code that it gives.
namespace treadle::cpu {

/// Gives every variable and loop a name of its own and every loop 64 bits and step 1, moves
/// declarations down to their first use, and substitutes the values that are plain indices.
void normalize(Context& context);

/// Turns complex numbers and vector types into their real parts, in variables and in arrays.
void split_components(Context& context);

/// Cuts the body at its barriers and runs each piece in independent loops over the work items.
void loop_over_work_items(Context& context);

/// Where a group touches many short rows of an array, as tiles made for a GPU do, asks the cache
/// for the rows of the groups that follow.
void prefetch_next_groups(Context& context);

/// Puts the body in loops over the groups from `first_group` to `last_group`.
void loop_over_groups(Context& context);

/// Makes atomic sums into a small array go to a copy for each thread, added up at the end.
void privatize_atomics(Context& context);

/// Unrolls short sequential loops, so that the loops around them become innermost.
void unroll_short_loops(Context& context);

/// Keeps in scalars the parts of a record, or the total, that a sequential loop updates in place.
/// Its steps then need no shuffles, and a total of integers becomes a reduction:
///
///   for i: for t: u[i, 0] += u[i, 1]  =>  for i: a, b = u[i, 0], u[i, 1]
///                                                for t: a += b
///                                                u[i, 0] = a
void hold_state(Context& context);

/// Chooses register tiles for independent loops and for reductions, and moves them innermost:
///
///   for i: s = 0; for k: s += f(i, k)  =>  for io: for ii: s[ii] = 0
///                                                  for k: for ii: s[ii] += f(io*T + ii, k)
void form_tiles(Context& context);

/// Gives statements of one innermost nest loops of their own, where they want different lanes.
void split_nests(Context& context);

/// Permutes the axes of each private array so that the lanes of its busiest loop are neighbours.
void lay_out_private_arrays(Context& context);

/// Picks the loop of each innermost independent nest whose iterations become lanes. Afterwards a
/// loop is tagged `vector` only if it is one vector long and `widen` can take it.
void assign_lanes(Context& context);

/// Gives each tile a copy without guards, for use where they hold throughout.
void separate_full_tiles(Context& context);

/// Unrolls tiles, but for the loops tagged `vector`.
void unroll_tiles(Context& context);

/// Replaces each loop tagged `vector` by its body on vectors.
void widen(Context& context);

/// Turns neighbouring strided loads and stores into whole vectors and shuffles.
void lower_strides(Context& context);

/// Makes vectors that overlap in memory from shuffles of a few of them, on AVX-512, where nearly
/// every such load would span two cache lines. A vector that is used again is loaded once. Drops
/// repeated requests for a cache line.
void share_overlaps(Context& context);

/// Keeps in variables the elements that a loop, or the whole life of a private array, touches at
/// fixed places.
void promote_to_registers(Context& context);

/// Makes large private arrays local, so that they lie in the scratch memory and not on the stack.
void move_to_scratch(Context& context);

/// A piece of a launch's body, called through `Intrinsic::part`.
struct Part {
  /// A scalar is passed by value, and anything with a size by address.
  std::vector<Storage> parameters;
  Block body;
};

/// Cuts long straight-line code into functions, on which C compilers spend less than linear time.
[[nodiscard]] std::vector<Part> outline(Context& context);

}  // namespace treadle::cpu
