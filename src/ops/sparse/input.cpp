#include "ops/sparse/input.hpp"

#include <algorithm>
#include <atomic>
#include <complex>
#include <numeric>
#include <utility>

#include "support/format.hpp"
#include "treadle/support/error.hpp"
#include "treadle/support/parallel.hpp"

namespace treadle::sparse {
namespace {

constexpr std::int64_t rows_per_task = 8192;

[[noreturn]] void refuse(std::string message, std::string help) {
  throw Error(ErrorCode::argument_value, std::move(message), std::move(help));
}

Array dense_on_host(const Array& array, std::string_view name) {
  if (array.ndim() != 1) {
    refuse(fmt::format("{} has {} axes", name, array.ndim()), "give an array with one axis");
  }
  const bool is_aligned = reinterpret_cast<std::intptr_t>(array.address()) %
                              std::min<std::int64_t>(array.dtype().bytes(), 8) ==
                          0;
  return array.is_host() && is_aligned && array.layout().is_contiguous()
             ? array
             : to_device(CommandQueue::host(), array);
}

void check_shape(std::int64_t rows, std::int64_t columns) {
  // The last slice counts rows a little past the end.
  constexpr std::int64_t most = INT32_MAX - 1024;
  if (std::min(rows, columns) < 0 || std::max(rows, columns) > most) {
    throw Error(std::min(rows, columns) < 0 ? ErrorCode::argument_value : ErrorCode::limit,
                fmt::format("a sparse matrix cannot be {} x {}", rows, columns),
                fmt::format("the rows and columns must each number from 0 to {}", most));
  }
}

void check_lengths(const Array& indices, std::string_view name, const Array& values) {
  if (indices.size() != values.size()) {
    refuse(fmt::format("there are {} {} but {} values", indices.size(), name, values.size()),
           "give one of each for every entry");
  }
}

Array index_array(std::int64_t count) {
  return host_array({count}, count <= INT32_MAX ? int32 : int64);
}

/// `sources` lists, row by row, the given entries. Sorts each row's part of it by column, and
/// counts the row's distinct columns into `counts[row + 1]`.
template <class Column, class Position>
void sort_sources(const Array& rowptr, const Column* column, Position* sources,
                  std::int64_t* counts) {
  const auto* starts = data_of<const std::int64_t>(rowptr);
  parallel_for(rowptr.size() - 1, rows_per_task, [&](std::int64_t first, std::int64_t last) {
    const auto before = [&](Position a, Position b) { return column[a] < column[b]; };
    for (std::int64_t row = first; row < last; ++row) {
      std::sort(sources + starts[row], sources + starts[row + 1], before);
      counts[row + 1] = 0;
      for (std::int64_t k = starts[row]; k < starts[row + 1]; ++k) {
        counts[row + 1] += k == starts[row] || before(sources[k - 1], sources[k]) ? 1 : 0;
      }
    }
  });
}

template <class Position, class Column>
SortedRows merge_rows(const Array& rowptr, const Column* column, const Array& listed) {
  auto* sources = data_of<Position>(listed);
  const std::int64_t given = listed.size();
  const Array merged = host_array(rowptr.shape(), int64);
  auto* ends = data_of<std::int64_t>(merged);
  ends[0] = 0;
  sort_sources(rowptr, column, sources, ends);
  std::partial_sum(ends, ends + merged.size(), ends);
  const std::int64_t count = ends[merged.size() - 1];
  SortedRows sorted{0, merged, host_array({count}, int32), {.given = given, .sorted = count}};
  auto* columns = data_of<std::int32_t>(sorted.colidx);
  if (count == given && listed.dtype() == int32) {
    // The values can then be read where they are, with no sorted copy.
    sorted.order.sources = listed;
    parallel_for(count, rows_per_task, [&](std::int64_t first, std::int64_t last) {
      std::transform(sources + first, sources + last, columns + first,
                     [&](Position k) { return static_cast<std::int32_t>(column[k]); });
    });
    return sorted;
  }
  const Array& places = sorted.order.places.emplace(index_array(given));
  auto* place_of = data_of<Position>(places);
  const auto* starts = data_of<const std::int64_t>(rowptr);
  std::fill(place_of, place_of + starts[0], -1);
  std::fill(place_of + starts[rowptr.size() - 1], place_of + given, -1);
  parallel_for(rowptr.size() - 1, rows_per_task, [&](std::int64_t first, std::int64_t last) {
    for (std::int64_t row = first; row < last; ++row) {
      std::int64_t place = ends[row] - 1;
      for (std::int64_t k = starts[row]; k < starts[row + 1]; ++k) {
        place += k == starts[row] || column[sources[k]] != columns[place] ? 1 : 0;
        columns[place] = static_cast<std::int32_t>(column[sources[k]]);
        place_of[sources[k]] = static_cast<Position>(place);
      }
    }
  });
  return sorted;
}

/// `list(sources)` writes the given entries' numbers, grouped by row as `rowptr` says.
template <class List>
SortedRows merge(const Array& rowptr, const Array& colidx, std::int64_t columns, const List& list) {
  const Array sources = index_array(colidx.size());
  SortedRows sorted = with_indices(sources, [&]<class Position>(const Position*) {
    list(data_of<Position>(sources));
    return with_indices(
        colidx, [&](const auto* column) { return merge_rows<Position>(rowptr, column, sources); });
  });
  sorted.columns = columns;
  return sorted;
}

void check_entries(const Array& indices, std::string_view what, std::int64_t count) {
  with_indices(indices, [&](const auto* index) {
    const auto* end = index + indices.size();
    const auto* bad = std::find_if(index, end, [&](auto k) { return k < 0 || k >= count; });
    if (bad != end) {
      refuse(fmt::format("entry {} is in {} {}, outside the matrix's {} {}s", bad - index, what,
                         *bad, count, what),
             "indices count from 0; check them and the shape");
    }
  });
}

template <class T>
void add_into(const Array& sums, const Array& values, const Array& places) {
  auto* sum = data_of<T>(sums);
  const auto* value = data_of<const T>(values);
  // Not zero, which would turn a lone -0 into +0.
  std::fill_n(sum, sums.size(), static_cast<T>(-T{}));
  with_indices(places, [&, count = values.size()](const auto* place) {
    for (std::int64_t k = 0; k < count; ++k) {
      if (place[k] >= 0) {
        sum[place[k]] = static_cast<T>(sum[place[k]] + value[k]);
      }
    }
  });
}

template <class... Types>
void add_as_one_of(DType type, const Array& sums, const Array& values, const Array& places) {
  ((type == dtype_of<Types>() ? add_into<Types>(sums, values, places) : void()), ...);
}

template <class... Types>
void widen_one_of(const Array& narrow, const Array& wide) {
  ((narrow.dtype() == dtype_of<Types>()
        ? void(
              std::copy_n(data_of<const Types>(narrow), narrow.size(), data_of<std::int64_t>(wide)))
        : void()),
   ...);
}

/// Whether the columns rise along each of these rows and lie in the matrix. Short rows would
/// mispredict a branch each, so it counts the falls instead: all must be where rows meet.
template <class Column>
bool rise_within(const std::int64_t* first_row, const std::int64_t* last_row, const Column* column,
                 std::int64_t columns) {
  const auto is_outside = [&](Column index) {
    return static_cast<std::uint64_t>(index) >= static_cast<std::uint64_t>(columns) ? 1 : 0;
  };
  std::int64_t faults = 0;
  constexpr int run = 64;  // The compiler vectorises only a loop of a known length.
  std::int64_t k = *first_row + 1;
  for (; k + run <= *last_row; k += run) {
    int falls = 0;
    for (int place = 0; place < run; ++place) {
      falls += column[k + place - 1] >= column[k + place] ? 1 : 0;
    }
    faults += falls;
  }
  for (; k < *last_row; ++k) {
    faults += column[k - 1] >= column[k] ? 1 : 0;
  }
  for (const std::int64_t* row = first_row; row != last_row; ++row) {
    if (row[0] < row[1]) {
      faults += is_outside(column[row[0]]) + is_outside(column[row[1] - 1]);
      faults -= row[0] > *first_row && column[row[0] - 1] >= column[row[0]] ? 1 : 0;
    }
  }
  return faults == 0;
}

Array widened(const Array& indices) {
  Array wide = host_array(indices.shape(), int64);
  widen_one_of<std::int8_t, std::int16_t, std::int32_t, std::int64_t, std::uint8_t, std::uint16_t,
               std::uint32_t, std::uint64_t>(indices, wide);
  return wide;
}

}  // namespace

Array host_array(Shape shape, DType dtype) {
  // The pool saves the first touch of fresh pages, but holds on to what a conversion drops.
  constexpr std::int64_t most_pooled = 32 << 20;
  const CommandQueue& host = CommandQueue::host();
  auto layout = Layout::dense(dtype, std::move(shape));
  const std::int64_t bytes = layout.size() * dtype.bytes();
  return bytes <= most_pooled ? Array(host, layout)
                              : Array(host, Buffer(host.context(), bytes), layout);
}

Array host_indices(const Array& indices, std::string_view name) {
  const DType type = indices.dtype();
  if (indices.size() > 0 && (!type.is_integer() || type.is_vector())) {
    throw Error(ErrorCode::argument_type, fmt::format("{} is of type {}", name, type),
                "give integers");
  }
  const Array dense = dense_on_host(indices, name);
  return type == int32 || type == int64 ? dense : widened(dense);
}

Array host_values(const Array& values) {
  if (values.dtype().is_record() || values.dtype().is_vector()) {
    throw Error(ErrorCode::argument_type,
                fmt::format("a sparse matrix cannot hold values of type {}", values.dtype()),
                "give integers, floats or complex numbers");
  }
  return dense_on_host(values, "the array of values");
}

Array host_rowptr(const Array& rowptr, std::int64_t rows, std::int64_t entries) {
  check_shape(rows, 0);
  if (rowptr.size() != rows + 1) {
    refuse(fmt::format("there are {} row pointers for {} rows", rowptr.size(), rows),
           "give one for each row, and one more for the end");
  }
  Array wide = widened(host_indices(rowptr, "the array of row pointers"));
  const auto* starts = data_of<const std::int64_t>(wide);
  for (std::int64_t row = 0; row <= rows; ++row) {
    if (starts[row] < (row == 0 ? 0 : starts[row - 1]) || starts[row] > entries) {
      const std::int64_t at = std::max<std::int64_t>(row - 1, 0);
      refuse(fmt::format("row {} runs from entry {} to {}, and there are {} entries", at,
                         starts[at], starts[std::min(at + 1, rows)], entries),
             "row pointers must never fall, and must lie from 0 to the number of entries");
    }
  }
  return wide;
}

bool check_columns(const Array& rowptr, const Array& colidx, std::int64_t columns) {
  const auto* starts = data_of<const std::int64_t>(rowptr);
  std::atomic<bool> all_rise = true;
  with_indices(colidx, [&](const auto* column) {
    const auto is_outside = [&](std::int64_t index) { return index < 0 || index >= columns; };
    parallel_for(rowptr.size() - 1, rows_per_task, [&](std::int64_t first, std::int64_t last) {
      if (rise_within(starts + first, starts + last, column, columns)) {
        return;
      }
      for (std::int64_t row = first; row < last; ++row) {
        const auto* begin = column + starts[row];
        const auto* end = column + starts[row + 1];
        if (const auto* bad = std::find_if(begin, end, is_outside); bad != end) {
          refuse(fmt::format("row {} has column {}, outside the matrix's {} columns", row, *bad,
                             columns),
                 "columns count from 0; check them and the shape");
        }
      }
      all_rise = false;
    });
  });
  return all_rise;
}

SortedRows sort_rows(const Csr& matrix) {
  check_shape(matrix.rows, matrix.columns);
  check_lengths(matrix.colidx, "columns", matrix.values);
  const Array colidx = host_indices(matrix.colidx, "the array of columns");
  const Array rowptr = host_rowptr(matrix.rowptr, matrix.rows, colidx.size());
  if (check_columns(rowptr, colidx, matrix.columns)) {
    return {matrix.columns, rowptr, colidx, {.given = colidx.size()}};
  }
  return merge(rowptr, colidx, matrix.columns,
               [&](auto* sources) { std::iota(sources, sources + colidx.size(), 0); });
}

SortedRows sort_rows(const Coo& matrix) {
  check_shape(matrix.rows, matrix.columns);
  check_lengths(matrix.rowidx, "rows", matrix.values);
  check_lengths(matrix.colidx, "columns", matrix.values);
  const Array rowidx = host_indices(matrix.rowidx, "the array of rows");
  const Array colidx = host_indices(matrix.colidx, "the array of columns");
  check_entries(rowidx, "row", matrix.rows);
  check_entries(colidx, "column", matrix.columns);
  const Array rowptr = host_array({matrix.rows + 1}, int64);
  auto* starts = data_of<std::int64_t>(rowptr);
  return merge(rowptr, colidx, matrix.columns, [&]<class Position>(Position* sources) {
    with_indices(rowidx, [&, count = rowidx.size()](const auto* row) {
      std::fill_n(starts, matrix.rows + 1, 0);
      std::for_each(row, row + count, [&](auto at) { ++starts[at]; });
      std::partial_sum(starts, starts + matrix.rows + 1, starts);
      for (std::int64_t k = count; k-- > 0;) {
        sources[--starts[row[k]]] = static_cast<Position>(k);
      }
    });
  });
}

Array sort_values(const Array& values, const ValueOrder& order) {
  if (values.size() != order.given) {
    refuse(fmt::format("there are {} values for {} entries", values.size(), order.given),
           "give them in the number and order of the entries that the matrix was made from");
  }
  Array given = host_values(values);
  DType type = given.dtype();
  if (type == float16 || type == bfloat16) {
    throw Error(ErrorCode::argument_type, fmt::format("a sparse matrix cannot hold {}", type),
                "convert the values to float32");
  }
  if (!order.places) {
    return given;
  }
  const Array& places = *order.places;
  Array sums = host_array({order.sorted}, type);
  if (type.is_signed()) {
    // Sums wrap around, which C++ defines only without a sign.
    type = parse_dtype("u" + to_string(type)).value_or(type);
  }
  add_as_one_of<bool, std::uint8_t, std::uint16_t, std::uint32_t, std::uint64_t, float, double,
                std::complex<float>, std::complex<double>>(type, sums, given, places);
  return sums;
}

}  // namespace treadle::sparse
