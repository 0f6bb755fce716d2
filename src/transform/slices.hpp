#pragma once

#include "transform/editing.hpp"

namespace treadle {

/// The part of a caller's array that a callee sees as one of its own: a slice `[i, j]: a[k, i, j]`,
/// a whole array by its name, or one element.
class Slice {
 public:
  /// Throws Error if `expr` is none of these.
  Slice(const Kernel& caller, const Statement& call, const Expr& expr);

  [[nodiscard]] Symbol array() const { return access_->name; }
  /// An entry is null where the array's extent is unknown.
  [[nodiscard]] const Exprs& shape() const { return shape_; }

  /// The caller's element at one index for each axis of the slice.
  [[nodiscard]] Expr at(const Exprs& indices) const;
  /// The same for indices into `shape`. Where that is another shape than the slice's, both are
  /// taken in row-major order.
  [[nodiscard]] Expr at(const Exprs& indices, const Exprs& shape) const;

 private:
  Expr access_;
  Symbols inames_;
  Exprs firsts_;
  Exprs shape_;
};

/// The product of `shape`, if it is a constant.
[[nodiscard]] std::optional<std::int64_t> constant_size(const Exprs& shape);

}  // namespace treadle
