#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "treadle/io/matrix_market.hpp"
#include "treadle/ir/kernel.hpp"
#include "treadle/runtime/array.hpp"
#include "treadle/support/number.hpp"
#include "treadle/tune/explain.hpp"
#include "treadle/tune/tune.hpp"

namespace treadle::sparse {

/// Compressed sparse rows. The arrays have one axis and may be on any device; indices are of any
/// integer type and count from zero. Columns may be in any order, and entries at one place add up.
struct Csr {
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  Array rowptr;
  Array colidx;
  Array values;
};

/// The same as a list of entries in any order.
struct Coo {
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  Array rowidx;
  Array colidx;
  Array values;
};

/// Sliced ELLPACK. Each slice of rows is padded to its longest row and stored column by column.
struct Sell {
  std::int64_t slice_count = 0;
  /// One column of a slice in each element: a vector type at heights 2, 4, 8 and 16, if there is
  /// one, and otherwise a row of a two-dimensional array. Padding repeats the slice's last column
  /// index before it, and is 0 past the last row.
  HostArray colidx{};
  HostArray sliceptr{};  ///< Entries before each slice, and in all. int32 where that is enough.
  HostArray slicecol{};  ///< Likewise for the columns.
  HostArray values{};    ///< Laid out as `colidx`, with zeros for padding.
};

/// Keeps the order of each row's entries. Throws Error, naming the row, for row pointers that fall
/// or pass the arrays' ends, and for a negative column. Cost: linear in the result, in parallel.
[[nodiscard]] Sell csr_to_sell(std::int64_t rows, const Array& rowptr, const Array& colidx,
                               const Array& values, int slice_height = 4);

struct MatrixOptions {
  /// The device that the storage and the schedule are chosen for, if not the queue's.
  std::optional<Target> target{};
};

struct ProductOptions {
  std::optional<Array> out{};  ///< The y. Needed unless `beta` is zero, and then never read.
  Number alpha = Number::weak(1);
  Number beta = Number::weak(0);
};

/// A sparse matrix on a device, in a lossless storage that is chosen for each slice of rows so
/// that a product moves few bytes. Copies share the storage. Any thread may use it.
///
/// The constructors throw Error, naming the row or the entry, for row pointers that fall and for
/// an index outside the matrix. Cost: linear in the entries, in parallel.
class Matrix {
 public:
  Matrix(const CommandQueue& queue, const Csr& matrix, const MatrixOptions& options = {});
  Matrix(const CommandQueue& queue, const Coo& matrix, const MatrixOptions& options = {});
  Matrix(const CommandQueue& queue, const CoordinateMatrix& matrix,
         const MatrixOptions& options = {});
  /// From a Matrix Market file.
  Matrix(const CommandQueue& queue, const std::filesystem::path& path,
         const MatrixOptions& options = {});

  [[nodiscard]] const CommandQueue& queue() const;
  [[nodiscard]] std::int64_t rows() const;
  [[nodiscard]] std::int64_t columns() const;
  /// The entries, with those at one place counted once.
  [[nodiscard]] std::int64_t nnz() const;
  [[nodiscard]] DType dtype() const;
  /// What it takes on the device.
  [[nodiscard]] std::int64_t nbytes() const;
  /// The storage that was chosen, in words.
  [[nodiscard]] std::string format() const;

  /// `alpha * A x + beta * y`, for `x` of shape (columns) or (columns, k) on any device. Types are
  /// promoted as in SciPy. An Inf or a NaN in `x` reaches only the rows with an entry in its
  /// column. Returns `options.out`, or else a new array on the matrix's device.
  /// Throws Error for a wrong shape, and for an `out` of a type that cannot hold the result.
  Array matvec(const Array& x, const ProductOptions& options = {}) const;  // NOLINT(*-nodiscard)
  /// The scheduled kernel that `matvec` runs for a vector of the matrix's type.
  [[nodiscard]] Kernel kernel() const;

  /// A copy with the storage and the schedule that multiply `x` fastest, found as by
  /// `treadle::tune`. Without `x`, a random vector of the matrix's type is taken.
  [[nodiscard]] Matrix tune(const std::optional<Array>& x = {},
                            const TuneOptions& options = {}) const;
  /// As `treadle::explain`, for the product with `x`.
  [[nodiscard]] Explanation explain(const std::optional<Array>& x = {}) const;

  /// Gives the entries new values, in the number and order in which they were first given.
  /// The pattern's storage is kept.
  void set_values(const Array& values) const;

  /// On the host, with sorted columns and no duplicates.
  [[nodiscard]] Csr to_csr() const;
  // Each is a new matrix, converted afresh.
  [[nodiscard]] Matrix transpose() const;
  [[nodiscard]] Matrix adjoint() const;

 private:
  struct State;
  explicit Matrix(std::shared_ptr<State> state) : state_(std::move(state)) {}
  std::shared_ptr<State> state_;
};

}  // namespace treadle::sparse
