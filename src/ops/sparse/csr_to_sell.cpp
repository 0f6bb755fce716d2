#include <algorithm>
#include <bit>
#include <numeric>
#include <vector>

#include "ops/sparse/input.hpp"
#include "support/format.hpp"
#include "treadle/support/error.hpp"
#include "treadle/support/parallel.hpp"

namespace treadle::sparse {
namespace {

struct Slicing {
  const std::int64_t* starts;
  std::int64_t rows;
  std::int64_t height;
  std::vector<std::int64_t> columns_before{};

  [[nodiscard]] std::int64_t count() const { return (rows + height - 1) / height; }
  [[nodiscard]] std::int64_t grain() const { return 4096 / height + 1; }
  [[nodiscard]] std::int64_t rows_of(std::int64_t slice) const {
    return std::min(height, rows - slice * height);
  }
};

void count_columns(Slicing& slicing) {
  std::vector<std::int64_t>& widths = slicing.columns_before;
  widths.resize(slicing.count() + 1);
  parallel_for(slicing.count(), slicing.grain(), [&](std::int64_t first, std::int64_t last) {
    for (std::int64_t slice = first; slice < last; ++slice) {
      const std::int64_t* starts = slicing.starts + slice * slicing.height;
      for (std::int64_t lane = 0; lane < slicing.rows_of(slice); ++lane) {
        widths[slice + 1] = std::max(widths[slice + 1], starts[lane + 1] - starts[lane]);
      }
    }
  });
  std::partial_sum(widths.begin(), widths.end(), widths.begin());
}

HostArray slots_of(const Slicing& slicing, DType type) {
  const auto height = static_cast<int>(slicing.height);
  const bool has_vector = height > 1 && height <= 16 && std::has_single_bit(0U + height) &&
                          (type.is_integer() || type == float32 || type == float64);
  const std::int64_t columns = slicing.columns_before.back();
  return has_vector ? HostArray(type.with_lanes(height), {columns})
                    : HostArray(type, {columns, height});
}

HostArray pointers_of(const Slicing& slicing, std::int64_t scale) {
  std::vector<std::int64_t> wide = slicing.columns_before;
  std::ranges::for_each(wide, [&](std::int64_t& count) { count *= scale; });
  return slicing.columns_before.back() * slicing.height > INT32_MAX
             ? HostArray(wide)
             : HostArray(std::vector<std::int32_t>(wide.begin(), wide.end()));
}

/// `sell` starts as zeros.
template <class Column, class Value>
void fill_slice(const Slicing& slicing, std::int64_t slice, const Column* column,
                const Value* value, const Sell& sell) {
  const std::int64_t* starts = slicing.starts + slice * slicing.height;
  const std::int64_t first = slicing.columns_before[slice];
  auto* columns = reinterpret_cast<std::int32_t*>(sell.colidx.data()) + first * slicing.height;
  auto* values = reinterpret_cast<Value*>(sell.values.data()) + first * slicing.height;
  std::int32_t latest = 0;
  for (std::int64_t step = 0; step < slicing.columns_before[slice + 1] - first; ++step) {
    for (std::int64_t lane = 0, lanes = slicing.rows_of(slice); lane < lanes; ++lane) {
      if (const std::int64_t entry = starts[lane] + step; entry < starts[lane + 1]) {
        latest = static_cast<std::int32_t>(column[entry]);
        values[step * slicing.height + lane] = value[entry];
      }
      columns[step * slicing.height + lane] = latest;
    }
  }
}

}  // namespace

Sell csr_to_sell(std::int64_t rows, const Array& rowptr, const Array& colidx, const Array& values,
                 int slice_height) {
  if (slice_height < 1) {
    throw Error(ErrorCode::argument_value, fmt::format("the slice height is {}", slice_height),
                "give 1 or more");
  }
  const Array columns = host_indices(colidx, "the array of columns");
  const Array numbers = host_values(values);
  const Array starts = host_rowptr(rowptr, rows, std::min(columns.size(), numbers.size()));
  check_columns(starts, columns, INT32_MAX);
  Slicing slicing{data_of<const std::int64_t>(starts), rows, slice_height};
  count_columns(slicing);
  Sell sell{.slice_count = slicing.count(),
            .colidx = slots_of(slicing, int32),
            .sliceptr = pointers_of(slicing, slice_height),
            .slicecol = pointers_of(slicing, 1),
            .values = slots_of(slicing, numbers.dtype())};
  parallel_for(slicing.count(), slicing.grain(), [&](std::int64_t first, std::int64_t last) {
    with_indices(columns, [&](const auto* column) {
      with_word(numbers.dtype(), [&]<class Value>(Value) {
        for (std::int64_t slice = first; slice < last; ++slice) {
          fill_slice(slicing, slice, column, data_of<const Value>(numbers), sell);
        }
      });
    });
  });
  return sell;
}

}  // namespace treadle::sparse
