#pragma once

#include <cstdint>
#include <optional>

#include "treadle/ir/expr.hpp"
#include "treadle/support/target.hpp"

namespace treadle::cpu {

/// Which lanes take part.
struct Mask {
  Expr value;
  std::optional<std::uint32_t> bits{};  ///< If it is a constant.
  bool has_lane = false;                ///< Whether it is known not to be empty.
};

/// The integer that holds a truth, and that a mask of so many lanes becomes in one instruction.
[[nodiscard]] DType truth_type(const Target& target, int lanes);

/// Makes masks of one length in a target's representation, and folds the constant ones.
class Masks {
 public:
  /// `lane_bytes` is the size of the elements that masks will mostly choose between.
  Masks(const Target& target, int lanes, int lane_bytes);

  [[nodiscard]] DType type() const { return type_; }
  [[nodiscard]] Mask constant(std::uint32_t bits) const;
  [[nodiscard]] Mask all() const { return constant(all_bits_); }
  [[nodiscard]] bool is_all(const Mask& mask) const { return mask.bits == all_bits_; }

  [[nodiscard]] Mask from_scalar(const Expr& condition) const;
  /// From a uint32 with a bit for each lane.
  [[nodiscard]] Mask from_bits(const Expr& bits) const;
  [[nodiscard]] Mask first_lanes(const Expr& count) const;
  [[nodiscard]] Mask compare(Op op, const Expr& a, const Expr& b) const;
  [[nodiscard]] Mask both(const Mask& a, const Mask& b) const;
  [[nodiscard]] Mask either(const Mask& a, const Mask& b) const;
  [[nodiscard]] Mask inverse(const Mask& mask) const;

  [[nodiscard]] static Expr any(const Mask& mask);
  [[nodiscard]] Expr has(const Mask& mask, const Expr& lane) const;
  [[nodiscard]] Expr blend(const Mask& mask, const Expr& if_true, const Expr& if_false) const;

 private:
  int lanes_;
  std::uint32_t all_bits_;
  DType type_;
};

}  // namespace treadle::cpu
