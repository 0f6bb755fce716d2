#pragma once

#include <cstdint>
#include <optional>

#include "lower/gpu/work.hpp"
#include "treadle/ir/linear.hpp"

namespace treadle::gpu {

/// The iterations [first, first + length) of a loop, in which `first` is any multiple of `length`.
/// Its questions give the conditions under which the answer is yes, which are the same throughout
/// the launch, or nothing if there are none such.
struct Run {
  const Work& work;
  Symbol loop;
  std::int64_t length = 1;

  /// Whether the run's elements are neighbours, and the first is aligned to all their bytes.
  [[nodiscard]] std::optional<Exprs> is_aligned_vector(const Expr& element) const;
  /// Whether a condition holds for all of the run or for none of it.
  [[nodiscard]] std::optional<Exprs> is_all_or_nothing(const Expr& condition) const;
};

/// By how much `index` grows with each step of `loop`; nothing unless by a constant.
[[nodiscard]] std::optional<std::int64_t> stride_along(const Expr& index, Symbol loop);

/// A constant that divides the term whatever its variables are.
[[nodiscard]] std::int64_t known_factor(const Linear::Term& term);

/// What makes `conditions` hold in every iteration. An inequality does if it holds at one end.
[[nodiscard]] std::optional<Exprs> throughout(const Work& work, const For& loop,
                                              const Exprs& conditions);

/// Appends those of `more` that `conditions` lacks.
void add_conditions(Exprs& conditions, const Exprs& more);

}  // namespace treadle::gpu
