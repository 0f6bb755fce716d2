#pragma once

#include <cstdint>
#include <optional>
#include <unordered_map>

#include "lower/cpu/tree.hpp"
#include "treadle/ir/linear.hpp"

namespace treadle::cpu {

/// A dividend mostly stays within one period of a divisor that is at least this large.
inline constexpr std::int64_t shortest_period = 64;

struct Interval {
  static constexpr std::int64_t infinity = std::int64_t{1} << 61;
  std::int64_t lowest = -infinity;
  std::int64_t highest = infinity;
};

/// Arithmetic on subscripts, bounds and guards, as polynomials in 64 bits. It knows a range for
/// each loop, and takes about a microsecond for each question.
class Indices {
 public:
  /// Notes that a loop of this name takes values in [begin, end), besides those noted before.
  void add_loop(Symbol name, const Expr& begin, const Expr& end);
  void add_size(Symbol name) { sizes_.insert(name); }
  [[nodiscard]] bool is_loop(Symbol name) const { return ranges_.contains(name); }

  /// Multiplies out products. An atom is a product of factors, each of which may be of any
  /// integer type. The arithmetic must not wrap around.
  [[nodiscard]] Linear expand(const Expr& index) const;
  [[nodiscard]] Expr simplify(const Expr& index) const;
  [[nodiscard]] Interval range(const Linear& index) const;

  enum class Side : std::uint8_t { lower, upper };
  /// A bound on `index` that names none of `loops`, which must have literal bounds.
  [[nodiscard]] std::optional<Linear> bound(const Linear& index, const NameSet& loops,
                                            Side side) const;

  /// For an inequality between indices that names a loop: what is not negative where it holds.
  [[nodiscard]] std::optional<Linear> slack(const Expr& condition) const;
  /// The condition that `slack` is not negative; a literal if the ranges decide it.
  [[nodiscard]] Expr not_negative(const Linear& slack) const;

  /// Simplifies the subscripts and the conditions on loops inside any expression.
  [[nodiscard]] Expr fold(const Expr& expr) const;
  /// Substitutes and folds everywhere, and drops the conditions and loops that this decides.
  void fold(Block& block, const Substitution& values = {}) const;

 private:
  [[nodiscard]] Interval range(const Expr& atom) const;
  [[nodiscard]] Linear divide(const Expr& division) const;
  [[nodiscard]] Linear divide(const Linear& dividend, std::int64_t divisor, Op op) const;
  [[nodiscard]] Linear rejoined(Linear sum) const;
  [[nodiscard]] Linear without_quotient(Linear slack) const;
  [[nodiscard]] bool names_narrow_data(const Expr& expr) const;
  [[nodiscard]] bool names_loop(const Expr& expr) const;
  [[nodiscard]] Linear extreme(const Expr& choice) const;
  [[nodiscard]] bool compares_indices(const Expr& condition) const;
  [[nodiscard]] Expr fold_comparison(const Expr& condition) const;

  std::unordered_map<Symbol, Interval> ranges_;
  NameSet sizes_;
};

/// An int64 expression.
[[nodiscard]] Expr index_of(const Linear& index);
/// `index` as `type`, in which it is known to fit. `Indices` sees through it.
[[nodiscard]] Expr narrowed(DType type, const Expr& index);
[[nodiscard]] bool is_narrowed(const Expr& expr);
[[nodiscard]] bool is_index_type(DType type);

[[nodiscard]] Linear difference(Linear a, const Linear& b);
[[nodiscard]] Exprs factors_of(const Expr& atom);
/// How `index` grows with `loop`; nothing unless it does so evenly.
[[nodiscard]] std::optional<Linear> stride_along(const Linear& index, Symbol loop);
/// `stride_along`, if that is a constant.
[[nodiscard]] std::optional<std::int64_t> constant_stride(const Linear& index, Symbol loop);

}  // namespace treadle::cpu
