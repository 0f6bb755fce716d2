#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

/// Conjunctions of affine constraints over integer unknowns, which are numbered from 1.
namespace treadle::poly {

/// Entry 0 is the constant, and entry k the coefficient of unknown k. Missing entries are zero.
using Row = std::vector<std::int64_t>;

struct Constraint {
  Row row;
  bool is_equality = false;  ///< `row = 0`; otherwise `row >= 0`.
};

using System = std::vector<Constraint>;

enum class Feasibility : std::uint8_t { empty, has_points, unknown };

/// Fourier-Motzkin elimination with every row tightened to integers. It is exact as long as each
/// eliminated unknown has unit coefficients on one side, as those of boxes and tilings do.
[[nodiscard]] Feasibility feasibility(const System& system);

/// Constraints without the unknowns marked in `eliminated` that hold wherever `system` does.
/// If it is found empty, the one constraint `-1 >= 0`.
[[nodiscard]] System project(const System& system, const std::vector<bool>& eliminated);

struct Sample {
  Feasibility feasibility = Feasibility::unknown;
  Row point{};  ///< The value of unknown k is entry k.
};

/// An integer point, by isl. Exact, but unknown past `limits::solver_operations`.
[[nodiscard]] Sample sample(const System& system, std::size_t unknowns);

}  // namespace treadle::poly
