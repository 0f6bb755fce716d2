#pragma once

#include <cstdint>
#include <vector>

#include "ops/sparse/storage.hpp"

namespace treadle::sparse {

struct Row {
  std::int32_t number = 0;
  std::int32_t length = 0;
};

struct RowOrder {
  std::vector<Row> rows;  ///< A cut row stays among them, with length 0.
  std::vector<Row> cut;
  int window = 0;  ///< 0 if the order is as given.
};

/// Arranges rows, a whole number of slices of them, so that slices need little padding: it cuts
/// those that stand out, and sorts the rest by length within the smallest windows that will do,
/// since neighbouring rows tend to read neighbouring columns. Cost: linear in the rows.
/// `allowed_padding` counts slots.
[[nodiscard]] RowOrder order_rows(std::vector<Row> rows, const Tuning& tuning,
                                  double allowed_padding);

}  // namespace treadle::sparse
