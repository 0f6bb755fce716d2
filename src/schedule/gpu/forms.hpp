#pragma once

#include <vector>

#include "schedule/gpu/grid.hpp"

/// The forms of a nest on a GPU. Each `try_` changes nothing and returns false for another form.
namespace treadle::schedule {

/// Each work item runs whole iterations of the band, unless `try_sharing_columns` does better.
void spread_band(GpuGrid& grid, const NestLoop* lanes);
/// The work items along a second axis share the loops inside a band that is too short to fill the
/// device, or whose data would leave the caches between two of them.
bool try_sharing_columns(GpuGrid& grid, const NestLoop* lanes, const RegisterTile& tile);
/// The work items of a group share the inner loops of one iteration of the band, or of a few.
void share_rows(GpuGrid& grid, const Lanes& lanes);
/// Few groups each take a long share of the band, with a copy of the sums in local memory.
bool try_private_sums(GpuGrid& grid, const NestLoop* lanes);
/// A tile goes through local memory, so that it is read and written along its rows.
bool try_transposing(GpuGrid& grid, const NestLoop* lanes);
/// The work items of one warp each walk along a row, which the whole group moves in pieces.
bool try_staged_walks(GpuGrid& grid, const NestLoop* lanes);

/// The parallel loops just inside the band.
[[nodiscard]] Lanes passes_of(const Nest& nest);
/// Those that are long enough to share, if a reduction is among them.
[[nodiscard]] Lanes long_passes(const Nest& nest);

/// The innermost loops that are short enough to unroll at their usual lengths, the outer ones
/// first.
[[nodiscard]] std::vector<const NestLoop*> short_loops(const Nest& nest);
/// Splits those whose length is only usual, so that they stay right for any other.
void unroll(GpuGrid& grid, const std::vector<const NestLoop*>& loops);

/// The tile whose iterations share the most loads for the registers and the work items it takes.
[[nodiscard]] RegisterTile choose_register_tile(const GpuGrid& grid, const NestLoop* lanes,
                                                const std::vector<const NestLoop*>& unrolled);

}  // namespace treadle::schedule
