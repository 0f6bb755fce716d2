#pragma once

#include <cstdint>
#include <vector>

#include "schedule/nest.hpp"

namespace treadle::schedule {

/// The loops whose iterations lie side by side, in a vector or a warp: one of the band, or some
/// inner ones of which none is inside another.
using Lanes = std::vector<const NestLoop*>;

/// The ways to choose them, the cheapest on the target first. One may be empty.
[[nodiscard]] std::vector<Lanes> rank_lanes(const Nest& nest, const Target& target);

/// Roughly how many instructions the nest takes with the best of them.
[[nodiscard]] double instructions(const Nest& nest, const Target& target);

/// How many values of the nest's widest type go into one vector or warp.
[[nodiscard]] std::int64_t lane_count(const Nest& nest, const Target& target);

/// The free loops, from the one along which the accesses move farthest to the one along which they
/// move least.
[[nodiscard]] std::vector<const NestLoop*> by_falling_stride(const Nest& nest);

/// Whether `access` jumps along `lanes` but is read so often that a transposed copy pays.
[[nodiscard]] bool is_worth_packing(const Nest& nest, const NestAccess& access,
                                    const NestLoop* lanes);

/// The free loop along which a large access that jumps along `lanes` is contiguous, if any.
[[nodiscard]] const NestLoop* crossing_loop(const Nest& nest, const NestLoop* lanes);

/// The free loop whose iterations share the most loads inside reductions, if any.
[[nodiscard]] const NestLoop* sharing_loop(const Nest& nest, const NestLoop* lanes);

/// A free loop whose neighbouring iterations read overlapping windows in a short reduction, if any.
[[nodiscard]] const NestLoop* sliding_loop(const Nest& nest, const NestLoop* lanes);

/// The nest's one reduction, if it is a window along `lanes` that spans well over one vector.
[[nodiscard]] const NestLoop* long_window(const Nest& nest, const NestLoop* lanes,
                                          std::int64_t width);

/// The loops that are not free, if each is a light recurrence or scan along the rows of arrays.
[[nodiscard]] Lanes row_sweeps(const Nest& nest);

/// The fastest free loop, if each iteration runs a light recurrence in which `lanes` would
/// gather or have too little to do.
[[nodiscard]] const NestLoop* rows_with_chains(const Nest& nest, const Lanes& lanes);

/// The loops that are not free, if they are several walks along rows of at most `width` elements.
[[nodiscard]] Lanes short_walks(const Nest& nest, std::int64_t width);

/// The sweep of the nest's one scan, if groups may share it.
[[nodiscard]] const NestLoop* divisible_sweep(const Nest& nest);

/// The longest reduction just inside the band that work may be split along, if any.
[[nodiscard]] const NestLoop* outer_reduction(const Nest& nest);

}  // namespace treadle::schedule
