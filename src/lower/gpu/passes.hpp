#pragma once

#include <cstddef>

#include "lower/gpu/work.hpp"

/// The passes for OpenCL and CUDA, in the order in which they run. Each is linear in the code that
/// it gives.
namespace treadle::gpu {

/// Runs the passes on each launch.
void optimize(lowered::Program& program, const PassOptions& options = {});

/// Substitutes the constants that are computed from loops, ids and sizes alone, so that the next
/// passes see what each subscript depends on.
void inline_indices(Work& work);

/// Where all that a launch does hangs on one flag in memory, tests it once, around everything.
void hoist_flags(Work& work);

/// Turns the nests that `tensorize` marked into fragments and matrix instructions.
/// Throws Error, naming the condition, for a nest or a device that does not fit.
void use_matrix_instructions(Work& work);

/// Spreads each asynchronous fill that one work item would do over the whole group. Where fills can
/// move 16 bytes at a time if their arrays are aligned, the body comes in two versions.
void share_fills(Work& work);

/// Renumbers the work items so that a warp has 4 neighbours along one axis and 8 along another.
void arrange_warps(Work& work, std::size_t column_axis, std::size_t row_axis);

/// Gives an unrolled loop over neighbouring elements of global memory a version with aligned loads
/// and stores of up to 16 bytes, all loads first.
void widen_accesses(Work& work);

/// Where branches or stores would make the loads of an unrolled nest wait for each other, makes
/// them all first. If its iterations read the same elements, it also gets a version with no guards.
///
///   for k: if k < n: y[k] = 1/x[k]  =>  for k: t[k] = x[k] if k < n else 0
///                                       for k: if k < n: y[k] = 1/t[k]
void advance_loads(Work& work);

/// Permutes the 16-byte pieces of each line of a swizzled local array by the line's number.
void swizzle_local_arrays(Work& work);

/// Fills the later stages of each multi-buffered array while the present one is read:
///
///   for k: fill(t, k); barrier; use(t)  =>  fill(t[0], 0)
///                                           for k: barrier; fill(t[(k+1)%2], k+1); use(t[k%2])
///
/// Throws Error if the stages do not fit the device's local memory.
void rotate_buffers(Work& work);

/// Takes the branches out of the fills that are left as plain loads, so that many can be under way:
///
///   t[j] = a[i] if i < n else 0  =>  t[j] = load_if(a[i], i < n)
void unguard_loads(Work& work);

}  // namespace treadle::gpu
