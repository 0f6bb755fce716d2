#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "treadle/ir/kernel.hpp"

/// Transformations that decide what is computed in which launch, and what is kept in memory.
namespace treadle {

/// Runs the statements of each match string in a launch of their own, in this order. With
/// `within_inames`, which become loops of the host, all the launches run in each iteration.
/// Unlike `add_barrier` it is a schedule: `lower` refuses it if it changes a result.
/// Cost: linear in the statements selected.
[[nodiscard]] Kernel separate_launches(const Kernel& kernel, const std::vector<std::string>& parts,
                                       const Names& within_inames = {});

/// Cuts a time loop, and the loop in space around each stage of its body, into diamonds:
///
///   for t: (for i: f(t, i));  (for p: g(t, p))
///   =>  for t_outer, t_phase (on the host): for t_tile (g.0): for t_inner:
///           (for i_inner: f(...));  (for p_inner: g(...))
///
/// A diamond widens for `steps` steps and narrows for as many, by `slope` iterations a side in each
/// stage. List the stages in order. `lower` refuses the result if a stage depends on an element
/// that is farther away than `slope`. Throws Error unless each statement of the time loop is inside
/// one of `space_inames`. Cost: linear in those statements.
[[nodiscard]] Kernel tile_in_time(const Kernel& kernel, Symbol time_iname,
                                  const Names& space_inames, std::int64_t steps,
                                  std::int64_t slope = 1);

/// Computes the elements of temporaries where they are read, and removes the temporaries:
///
///   t[i] = 2*x[i];  y[j] = t[j] + t[j + 1]  =>  y[j] = 2*x[j] + 2*x[j + 1]
///
/// Throws Error unless one statement, with no reduction and no condition, writes each element
/// once, from values that are the same wherever it is read. List a temporary before those that are
/// computed from it. Cost: linear in the statements that use them.
[[nodiscard]] Kernel inline_temporaries(const Kernel& kernel, const Names& names);

/// Why `inline_temporaries` would refuse a temporary; empty if it would not.
[[nodiscard]] std::string obstacle_to_inlining(const Kernel& kernel, Symbol name);

/// Keeps each of these temporaries in the first, and removes the others. Throws Error unless they
/// have one type and layout, and each is written only after the one before was last used, in
/// other loops. Cost: linear in the statements that use them.
[[nodiscard]] Kernel reuse_temporary(const Kernel& kernel, const Names& names);

/// Reads an input through a copy in global memory in which `axis` is the fastest. New loops, with
/// no schedule, fill the copy. Throws Error if the kernel writes the array or its shape is unknown.
[[nodiscard]] Kernel transpose_input(const Kernel& kernel, Symbol array, int axis,
                                     const std::string& within = {});

/// Makes each group add to a local copy of an array, and the copy to the array:
///
///   h[f(i)] = h[f(i)] + w  {atomic}  =>  copy[:] = 0
///                                        for i: copy[f(i)] = copy[f(i)] + w  {atomic}
///                                        h[:] = h[:] + copy[:]  {atomic}
///
/// Elements past `capacity` are still updated in place. Throws Error unless the statements selected
/// are atomic sums into the array, inside the same group loops.
[[nodiscard]] Kernel privatize_atomics(const Kernel& kernel, Symbol array,
                                       std::int64_t capacity = 4096,
                                       const std::string& within = {});

/// With a capacity for each axis.
[[nodiscard]] Kernel privatize_atomics(const Kernel& kernel, Symbol array, const Shape& capacity,
                                       const std::string& within = {});

/// Whether a statement is `a[...] = a[...] + e  {atomic}`, where `e` does not read `a`.
[[nodiscard]] bool is_atomic_sum(const Statement& statement);

}  // namespace treadle
