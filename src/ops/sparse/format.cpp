#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <string>
#include <vector>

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
    const auto held = static_cast<int>(2 * target.vector_bytes / type.real_part().bytes());
    const bool is_cached = rows.entries() * type.bytes() < target.l2_bytes * target.cores;
    return {.height = 16,
            .longest_row = 1024,
            .table_size = is_cached ? std::min(held, 256) : 256,
            .padding = padding,
            .share_steps = rows.entries() < 16384 ? 4096 : 256};
  }
  // A slice far longer than the others would still run when they have ended, unless the matrix is
  // so small that a team shares each slice.
  const std::int64_t mean = rows.entries() / (rows.count() + 1);
  const std::int64_t longest = fills_gpu(target, rows.count())
                                   ? std::clamp<std::int64_t>(4 * mean, 64, 256)
                               : longest_row(rows) <= 256 ? 256
                                                          : 32;
  return {.height = 32,
          .longest_row = getenv("LONG") ? atoi(getenv("LONG")) : static_cast<int>(longest),
          .table_size = 256,
          .padding = padding};
}

std::string describe(const Pattern& pattern, const Values& values) {
  const std::array<std::string, kinds> columns{"diagonals", "16-bit column offsets",
                                               "32-bit columns"};
  const std::array<std::string, kinds> numbers{
      "shared values", fmt::format("a table of {} values", values.table_values), "own values"};
  const auto& steps = values.steps_by_form;
  const double all = std::accumulate(steps.begin(), steps.end(), 0.0);
  std::vector<std::string> shares;
  for (std::size_t form = 0; form < steps.size(); ++form) {
    if (steps[form] > 0) {
      shares.push_back(fmt::format("{:.3g}% {} with {}",
                                   100 * static_cast<double>(steps[form]) / all,
                                   columns[form / kinds], numbers[form % kinds]));
    }
  }
  std::string text = fmt::format("slices of {} rows: {}{}", pattern.tuning.height,
                                 fmt::join(shares, ", "), shares.empty() ? "all empty" : "");
  if (pattern.window > 0) {
    text += fmt::format("; rows sorted in windows of up to {}", pattern.window);
  }
  if (const std::int64_t count = pattern.long_rows.shape()[0]; count > 0) {
    text += fmt::format("; {} long row{} split", count, count == 1 ? "" : "s");
  }
  return text;
}

}  // namespace treadle::sparse
