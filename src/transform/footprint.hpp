#pragma once

#include <deque>
#include <optional>
#include <unordered_map>
#include <vector>

#include "transform/uses.hpp"
#include "treadle/analysis/integers.hpp"

namespace treadle {

/// The indices that uses take while some loops are swept and the others stand still: a box for
/// storage, and within it a convex cover for the loops that fill it.
class Footprint {
 public:
  struct Side {
    Expr base;    ///< In terms of the loops that stand still.
    Expr extent;  ///< In terms of sizes.
    [[nodiscard]] bool is_trivial() const { return as_integer(extent) == 1; }
  };

  /// `still` are the loops that a base may name. Throws Error if an index has no bounds.
  Footprint(const Kernel& kernel, Symbol name, const std::vector<UseSite>& uses, Symbols still);

  [[nodiscard]] const std::vector<Side>& sides() const { return sides_; }

  /// The variable that stands for the place along an axis of the box, counted from its base.
  [[nodiscard]] static Symbol offset(std::size_t axis);
  /// Each index in terms of the offsets.
  [[nodiscard]] Exprs indices() const;
  /// The subscripts into storage for `indices`: none for a trivial side.
  [[nodiscard]] Exprs stored_at(const Exprs& indices) const;
  [[nodiscard]] Exprs shape() const;

  /// Conditions on the offsets and the loops `outer` that hold at every use, but for those known
  /// within `outer`. They keep the array subscripts of `value` in bounds where the uses do.
  [[nodiscard]] Exprs cover(const Symbols& outer, const Expr& value) const;
  /// Whether the first use reaches every point of such a cover.
  [[nodiscard]] bool is_exact(const Exprs& cover, const Symbols& outer) const;
  /// Whether such conditions hold at a use.
  [[nodiscard]] bool holds_at(const Exprs& conditions, const UseSite& use) const;

 private:
  /// The uses under one set of facts.
  struct Region {
    Symbols loops;
    Exprs guards;
    Exprs facts;
    mutable std::unordered_map<Expr, Range> ranges{};
  };
  struct Point {
    const Region* region;
    Exprs indices;
  };

  [[nodiscard]] static Range range(const Point& point, const Expr& index);
  [[nodiscard]] Range range_from(std::size_t axis, const Expr& base) const;
  [[nodiscard]] Exprs bound_candidates(std::size_t axis, const Expr& base, bool upper) const;
  [[nodiscard]] std::optional<Side> constant_side(std::size_t axis, const Exprs& bases) const;
  [[nodiscard]] std::optional<Side> symbolic_side(std::size_t axis, const Exprs& bases) const;
  [[nodiscard]] Side side(std::size_t axis) const;
  [[nodiscard]] Substitution offsets_at(const Exprs& indices) const;
  [[nodiscard]] std::optional<std::int64_t> least(const Expr& slack) const;
  [[nodiscard]] std::pair<Exprs, Symbols> relation(const Point& point, const Symbols& outer) const;
  [[nodiscard]] Exprs shadows(const Symbols& outer) const;
  [[nodiscard]] Exprs array_limits(const Symbols& outer, const Expr& value) const;

  const Kernel& kernel_;
  Symbol name_;
  Symbols still_;
  std::deque<Region> regions_;
  std::vector<Point> points_;
  std::vector<Side> sides_;
  bool has_data_guards_ = false;
};

/// Makes loops over a footprint and puts a statement, written in terms of the offsets, in them.
/// `loops` has an entry for each axis. Those that exist already must run over the whole cover.
void spread_over(const Kernel& kernel, KernelEditor& editor, const Footprint& footprint,
                 const Exprs& cover, const std::vector<Loop>& loops, Statement& statement);

}  // namespace treadle
