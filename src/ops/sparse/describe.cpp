#include <fmt/format.h>

#include <array>
#include <numeric>
#include <string>
#include <vector>

#include "ops/sparse/storage.hpp"

namespace treadle::sparse {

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
