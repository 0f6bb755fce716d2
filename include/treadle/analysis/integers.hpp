#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "treadle/ir/expr.hpp"

/// Reasoning about integer expressions. Every variable is taken for an integer. A fact is a
/// comparison, or `and`, `or` and `not` of facts. A part that is not quasi-affine is an unknown,
/// the same one wherever it is spelled the same, so what is proved holds all the same.
namespace treadle {

enum class Answer : std::uint8_t { proved, refuted, unknown };

struct Verdict {
  Answer answer = Answer::unknown;
  std::vector<std::pair<Symbol, std::int64_t>> witness{};  ///< If refuted.
};

/// Whether `claim` holds wherever all `facts` do. Exact, but takes milliseconds unless proved.
[[nodiscard]] Verdict prove(const Exprs& facts, const Expr& claim);

/// True only if `facts` imply `claim`. Takes microseconds, and may miss a proof.
[[nodiscard]] bool implies(const Exprs& facts, const Expr& claim);
/// True only if `facts` cannot all hold. Takes microseconds, and may miss a proof.
[[nodiscard]] bool contradictory(const Exprs& facts);

/// Conditions that do not name `eliminated` and follow from `facts`: the rational shadow,
/// tightened to integers.
[[nodiscard]] Exprs project_out(const Exprs& facts, const Symbols& eliminated);

/// `exists names: facts` as conditions on the other variables alone, exactly.
/// Nothing if that takes a union.
[[nodiscard]] std::optional<Exprs> eliminate_exists(const Exprs& facts, const Symbols& names);

/// Those of `conditions` that do not follow from `facts` and the others that are kept.
[[nodiscard]] Exprs without_implied(const Exprs& conditions, const Exprs& facts);

/// `max(lower...) <= value <= min(upper...)`. A side with no entry is unbounded.
struct Bounds {
  Exprs lower;
  Exprs upper;
};

/// Bounds on `index` as `eliminated` range over `facts`, in terms of the other variables.
/// None of them is implied by the others.
[[nodiscard]] Bounds bounds_of(const Expr& index, const Exprs& facts, const Symbols& eliminated);

struct Range {
  std::optional<std::int64_t> lowest;
  std::optional<std::int64_t> highest;
};

/// Constant bounds on `index` wherever `facts` hold. `lowest > highest` if they cannot hold.
[[nodiscard]] Range range_of(const Expr& index, const Exprs& facts);

/// `simplify_index`, and also drops the `//`, `%`, `min` and `max` that `facts` decide.
[[nodiscard]] Expr simplify_under(const Expr& index, const Exprs& facts);

/// How many questions this thread has put to the fast solver and to isl. For tests of scaling.
struct SolverCalls {
  std::int64_t fast = 0;
  std::int64_t exact = 0;
};
[[nodiscard]] SolverCalls solver_calls();

}  // namespace treadle
