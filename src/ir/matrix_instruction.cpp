#include "treadle/ir/matrix_instruction.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <string>
#include <utility>
#include <vector>

#include "treadle/support/error.hpp"

namespace treadle {
namespace {

using Unit = MatrixInstruction::Unit;

constexpr auto table = std::to_array<MatrixInstruction>({
    {"mma.m16n8k4.f64", Unit::warp, 16, 4, float64, float64, "f64", 90},
    {"mma.m16n8k8.f64", Unit::warp, 16, 8, float64, float64, "f64", 90},
    {"mma.m16n8k16.f64", Unit::warp, 16, 16, float64, float64, "f64", 90},
    {"mma.m8n8k4.f64", Unit::warp, 8, 4, float64, float64, "f64", 80},
    {"mma.m16n8k8.tf32", Unit::warp, 16, 8, float32, float32, "tf32", 80},
    {"wgmma.m64k16.f16", Unit::warpgroup, 16, 16, float16, float32, "f16", 90},
    {"mma.m16n8k16.f16", Unit::warp, 16, 16, float16, float32, "f16", 80},
    {"mma.m16n8k8.f16", Unit::warp, 16, 8, float16, float32, "f16", 75},
    {"wgmma.m64k16.bf16", Unit::warpgroup, 16, 16, bfloat16, float32, "bf16", 90},
    {"mma.m16n8k16.bf16", Unit::warp, 16, 16, bfloat16, float32, "bf16", 80},
});

/// Whether the lanes hold each element of a matrix exactly once.
template <class Map>
constexpr bool covers(int rows, int columns, Map place_of) {
  std::array<std::array<bool, 16>, 16> is_held{};
  for (int k = 0; k < rows * columns; ++k) {
    const auto [row, column] = place_of(k % MatrixInstruction::lanes, k / MatrixInstruction::lanes);
    if (row >= rows || column >= columns ||
        std::exchange(
            is_held.at(static_cast<std::size_t>(row)).at(static_cast<std::size_t>(column)), true)) {
      return false;
    }
  }
  return true;
}

constexpr bool is_sound(const MatrixInstruction& it) {
  constexpr int columns = MatrixInstruction::columns;
  return covers(it.rows, it.depth, [&](int lane, int k) { return it.left_place(lane, k); }) &&
         covers(it.depth, columns, [&](int lane, int k) { return it.right_place(lane, k); }) &&
         covers(it.rows, columns, MatrixInstruction::accumulator_place);
}

static_assert(std::ranges::all_of(table, is_sound));

}  // namespace

std::span<const MatrixInstruction> matrix_instructions() { return table; }

const MatrixInstruction& matrix_instruction(std::string_view name) {
  const auto* found = std::ranges::find(table, name, &MatrixInstruction::name);
  if (found != table.end()) {
    return *found;
  }
  std::vector<std::string> names;
  names.reserve(table.size());
  for (const MatrixInstruction& row : table) {
    names.emplace_back(row.name);
  }
  throw Error(ErrorCode::unknown_name, fmt::format("there is no matrix instruction '{}'", name),
              suggest(name, names));
}

}  // namespace treadle
