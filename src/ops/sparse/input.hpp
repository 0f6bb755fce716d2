#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "treadle/ops/sparse.hpp"

/// Checks what the user gives, and brings it into one form.
namespace treadle::sparse {

/// The elements of a dense array on the host.
template <class T>
[[nodiscard]] T* data_of(const Array& array) {
  return reinterpret_cast<T*>(array.address());
}

/// Uninitialised, on the host.
[[nodiscard]] Array host_array(Shape shape, DType dtype);

/// The bits of a complex128.
struct DoubleWord {
  std::uint64_t low;
  std::uint64_t high;
  friend bool operator==(const DoubleWord&, const DoubleWord&) = default;
};

/// Calls `action` with a value that holds the bits of one of `type`.
template <class Action>
auto with_word(DType type, const Action& action) {
  switch (type.bytes()) {
    case 1:
      return action(std::uint8_t{});
    case 2:
      return action(std::uint16_t{});
    case 4:
      return action(std::uint32_t{});
    case 8:
      return action(std::uint64_t{});
    default:
      return action(DoubleWord{});
  }
}

/// Calls `action` with the address of what `host_indices` gave.
template <class Action>
auto with_indices(const Array& indices, const Action& action) {
  return indices.dtype() == int32 ? action(data_of<const std::int32_t>(indices))
                                  : action(data_of<const std::int64_t>(indices));
}

// Each gives a dense array on the host, which is the one given if that will do, and throws Error
// unless it has one axis and a fitting type.

/// As int32 or int64.
[[nodiscard]] Array host_indices(const Array& indices, std::string_view name);
[[nodiscard]] Array host_values(const Array& values);
/// A copy as int64, checked to rise from 0 or more to at most `entries`.
[[nodiscard]] Array host_rowptr(const Array& rowptr, std::int64_t rows, std::int64_t entries);

/// Whether the columns rise within each row. Throws Error unless they all lie in [0, `columns`).
bool check_columns(const Array& rowptr, const Array& colidx, std::int64_t columns);

/// How the values that the user gives line up with the sorted entries.
struct ValueOrder {
  std::int64_t given = 0;
  // At most one of these is set; neither if the values are in place.
  /// The given value of each entry, as int32, where no two values share an entry.
  std::optional<Array> sources{};
  /// The entry of each given value, or -1 for one that no row holds.
  std::optional<Array> places{};
  std::int64_t sorted = 0;
};

/// Rows with rising columns, on the host.
struct SortedRows {
  std::int64_t columns = 0;
  Array rowptr;  ///< int64, with an entry for each row and one more.
  Array colidx;
  ValueOrder order;

  [[nodiscard]] std::int64_t count() const { return rowptr.size() - 1; }
  [[nodiscard]] std::int64_t entries() const {
    return data_of<std::int64_t>(rowptr)[count()] - data_of<std::int64_t>(rowptr)[0];
  }
};
[[nodiscard]] SortedRows sort_rows(const Csr& matrix);
[[nodiscard]] SortedRows sort_rows(const Coo& matrix);

/// `host_values`, added up in their places if the order has `places`.
[[nodiscard]] Array sort_values(const Array& values, const ValueOrder& order);

}  // namespace treadle::sparse
