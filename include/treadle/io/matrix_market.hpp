#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>
#include <vector>

#include "treadle/support/host_array.hpp"

namespace treadle {

/// A matrix as a list of entries, in any order. Entries at one place add up.
struct CoordinateMatrix {
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::vector<std::int32_t> row{};  ///< From zero.
  std::vector<std::int32_t> column{};
  HostArray values{};
};

/// Reads the coordinate and array forms, with any field and symmetry. A symmetric half is
/// expanded, and the zeros of the array form are left out. Values are float64 (ones for a
/// pattern), int64 or complex128.
///
/// Throws Error, naming the line, for a file that is cut off or malformed, for an entry outside
/// the matrix, and for sizes that the file or this machine cannot hold.
[[nodiscard]] CoordinateMatrix read_matrix_market(const std::filesystem::path& path);

/// `read_matrix_market` on a file's bytes. Messages call the file `name`.
[[nodiscard]] CoordinateMatrix parse_matrix_market(std::string_view text, std::string_view name);

/// The matrix as an array of shape (rows, columns) and of its values' type, which must be one of
/// the reader's. Throws Error if that is too large for memory.
[[nodiscard]] HostArray to_dense(const CoordinateMatrix& matrix);

}  // namespace treadle
