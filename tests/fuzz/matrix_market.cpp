#include "treadle/io/matrix_market.hpp"

#include <algorithm>
#include <cstdint>
#include <cstdlib>

#include "treadle/support/error.hpp"

// A file is refused with Error, or gives entries that lie inside the matrix.
extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  try {
    const treadle::CoordinateMatrix matrix = treadle::parse_matrix_market({data, size}, "input");
    const auto fits = [&](const std::vector<std::int32_t>& indices, std::int64_t count) {
      return std::ssize(indices) == matrix.values.size() &&
             std::ranges::all_of(indices, [&](auto k) { return k >= 0 && k < count; });
    };
    if (!fits(matrix.row, matrix.rows) || !fits(matrix.column, matrix.columns)) {
      std::abort();
    }
  } catch (const treadle::Error&) {
    return 0;
  }
  return 0;
}
