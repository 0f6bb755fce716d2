#include <algorithm>
#include <cstring>

#include "ops/sparse/storage.hpp"
#include "treadle/support/parallel.hpp"

namespace treadle::sparse {
namespace {

std::int32_t column_of(const Pattern& pattern, const Slice& slice, std::int64_t row, int step,
                       int lane) {
  const std::int64_t at = std::int64_t{slice.columns_at} + step;
  const std::int64_t slot = at * pattern.tuning.height + lane;
  switch (slice.columns()) {
    case ColumnKind::diagonal:
      return static_cast<std::int32_t>(row + data_of<Diagonal>(pattern.diagonals)[at].offset);
    case ColumnKind::near:
      return data_of<std::int32_t>(pattern.near_first)[at] +
             data_of<std::uint16_t>(pattern.near)[slot];
    default:
      return data_of<std::int32_t>(pattern.far)[slot];
  }
}

const std::byte* value_of(const Values& values, const Slice& slice, int step, int lane) {
  const std::int64_t bytes = values.own.dtype().bytes();
  const std::int64_t at = std::int64_t{slice.values_at} + step;
  const std::int64_t slot = at * values.own.shape()[1] + lane;
  switch (slice.values()) {
    case ValueKind::shared:
      return values.shared.address() + at * bytes;
    case ValueKind::coded:
      return values.table.address() + data_of<std::uint8_t>(values.codes)[slot] * bytes;
    default:
      return values.own.address() + slot * bytes;
  }
}

}  // namespace

Csr decode(const Pattern& pattern, const Values& values) {
  const auto* starts = data_of<const std::int64_t>(pattern.rowptr);
  const std::int64_t entries = starts[pattern.rows] - starts[0];
  const DType type = values.own.dtype();
  Csr csr{pattern.rows, pattern.columns, host_array({pattern.rows + 1}, int64),
          host_array({entries}, int32), host_array({entries}, type)};
  std::transform(starts, starts + pattern.rows + 1, data_of<std::int64_t>(csr.rowptr),
                 [&](std::int64_t start) { return start - starts[0]; });
  const Walker walker(pattern);
  parallel_for(walker.count(), slices_per_task, [&](std::int64_t first, std::int64_t last) {
    for (std::int64_t number = first; number < last; ++number) {
      walker.for_each_entry(number, [&](int step, int lane, std::int64_t position) {
        const std::int64_t entry = position - starts[0];
        data_of<std::int32_t>(csr.colidx)[entry] =
            column_of(pattern, walker[number], walker.first_row(number) + lane, step, lane);
        std::memcpy(csr.values.address() + entry * type.bytes(),
                    value_of(values, walker[number], step, lane), type.bytes());
      });
    }
  });
  return csr;
}

}  // namespace treadle::sparse
