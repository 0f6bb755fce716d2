#include <algorithm>

#include "ops/sparse/storage.hpp"

namespace treadle::sparse {
namespace {

std::int64_t longest_row(const SortedRows& rows) {
  const auto* starts = data_of<const std::int64_t>(rows.rowptr);
  std::int64_t longest = 0;
  for (std::int64_t row = 0; row < rows.count(); ++row) {
    longest = std::max(longest, starts[row + 1] - starts[row]);
  }
  return longest;
}

}  // namespace

Tuning tuning_for(const Target& target, DType type, const SortedRows& rows) {
  // What 16-bit columns save may be spent on padding.
  const double padding = rows.columns <= UINT16_MAX ? 0.25 : 0.1;
  if (!target.is_gpu) {
    // A table that two vectors hold is read by a shuffle. A larger one pays only where it saves
    // reading memory.
    const auto held = static_cast<int>(2L * target.vector_bytes / type.real_part().bytes());
    const bool is_cached = rows.entries() * type.bytes() < target.l2_bytes * target.cores;
    // Waking a second thread costs as much as this many entries.
    constexpr std::int64_t few_entries = 16384;
    return {.height = 16,
            .longest_row = 1024,
            .table_size = is_cached ? std::min(held, 256) : 256,
            .padding = padding,
            .share_steps = rows.entries() < few_entries ? 4096 : 256};
  }
  // A slice far longer than the others would still run when they have ended, unless the matrix is
  // so small that a team shares each slice. Once any row is cut, short pieces cost no more.
  const std::int64_t mean = rows.entries() / (rows.count() + 1);
  const std::int64_t longest = fills_gpu(target, rows.count())
                                   ? std::clamp<std::int64_t>(4 * mean, 64, 256)
                               : longest_row(rows) <= 256 ? 256
                                                          : 32;
  return {.height = 32,
          .longest_row = static_cast<int>(longest),
          .table_size = 256,
          .padding = padding};
}

}  // namespace treadle::sparse
