#pragma once

#include <cstdint>
#include <vector>

#include "treadle/ir/expr.hpp"

namespace treadle::reduction {

/// The arithmetic of one reduction. Its state is one value, or two for `argmax`, `argmin` and the
/// segmented ones.
class Operation {
 public:
  /// `types` are those of the results. Throws Error for an unknown name.
  Operation(Symbol name, std::vector<DType> types);

  [[nodiscard]] static bool has_two_results(Symbol name);

  [[nodiscard]] std::size_t width() const { return results_.size(); }
  /// Whether the elements may be combined in any order.
  [[nodiscard]] bool commutes() const { return !segmented_; }
  [[nodiscard]] DType state_type(std::size_t part) const;
  [[nodiscard]] Exprs identity() const;
  /// The state of `earlier` followed by `later`. A part does not read the later parts of
  /// `earlier`, so a state may be updated in place from its last part to its first.
  [[nodiscard]] Exprs combine(const Exprs& earlier, const Exprs& later) const;
  [[nodiscard]] Exprs results(const Exprs& state) const;

 private:
  enum class Kind : std::uint8_t { sum, product, min, max, any, all };
  [[nodiscard]] Expr identity_of_value() const;
  [[nodiscard]] Expr combine_values(const Expr& a, const Expr& b) const;
  [[nodiscard]] Exprs combine_indexed(const Exprs& earlier, const Exprs& later) const;

  Kind kind_ = Kind::sum;
  bool indexed_ = false;
  bool segmented_ = false;
  std::vector<DType> results_;
};

}  // namespace treadle::reduction
