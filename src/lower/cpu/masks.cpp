#include "lower/cpu/masks.hpp"

#include <utility>

#include "lower/cpu/intrinsics.hpp"
#include "lower/cpu/vectors.hpp"

namespace treadle::cpu {
namespace {

DType mask_type(const Target& target, int lanes, int lane_bytes) {
  if (target.instruction_set == InstructionSet::avx512) {
    return uint32;
  }
  return (lanes <= 8 && lane_bytes == 8 ? int64 : truth_type(target, lanes)).with_lanes(lanes);
}

}  // namespace

DType truth_type(const Target& target, int lanes) {
  if (target.instruction_set == InstructionSet::avx512 || lanes <= 8) {
    return int32;
  }
  return lanes > 16 ? int8 : int16;
}

Masks::Masks(const Target& target, int lanes, int lane_bytes)
    : lanes_(lanes),
      all_bits_(UINT32_MAX >> static_cast<unsigned>(32 - lanes)),
      type_(mask_type(target, lanes, lane_bytes)) {}

Mask Masks::constant(std::uint32_t bits) const {
  if (!type_.is_vector()) {
    return {integer(bits, type_), bits, bits != 0};
  }
  Exprs lanes;
  for (int lane = 0; lane < lanes_; ++lane) {
    lanes.push_back(integer(-static_cast<std::int64_t>((bits >> static_cast<unsigned>(lane)) & 1U),
                            type_.element()));
  }
  return {pack(std::move(lanes)), bits, bits != 0};
}

Mask Masks::from_scalar(const Expr& condition) const {
  if (const auto known = as_integer(condition)) {
    return constant(*known != 0 ? all_bits_ : 0);
  }
  return {select(condition, all().value, constant(0).value)};
}

Mask Masks::from_bits(const Expr& bits) const {
  if (!type_.is_vector()) {
    return {binary(Op::bit_and, bits, all().value)};
  }
  const DType word = type_.element() == int64 ? int64 : uint32;
  Exprs lanes;
  for (int lane = 0; lane < lanes_; ++lane) {
    lanes.push_back(integer(std::int64_t{1} << lane, word));
  }
  const Expr each = pack(std::move(lanes));
  return compare(Op::equal, binary(Op::bit_and, splat(cast(word, bits), lanes_), each), each);
}

Mask Masks::first_lanes(const Expr& count) const {
  return {intrinsic(Intrinsic::first_lanes, {count, integer(lanes_, int32)}, type_)};
}

Mask Masks::compare(Op op, const Expr& a, const Expr& b) const {
  return {with_type(binary(op, a, b), type_)};
}

Mask Masks::both(const Mask& a, const Mask& b) const {
  if (a.bits && b.bits) {
    return constant(*a.bits & *b.bits);
  }
  if (is_all(a) || b.bits == 0U) {
    return b;
  }
  return is_all(b) || a.bits == 0U ? a : Mask{binary(Op::bit_and, a.value, b.value)};
}

Mask Masks::either(const Mask& a, const Mask& b) const {
  if (a.bits && b.bits) {
    return constant(*a.bits | *b.bits);
  }
  if (is_all(a) || b.bits == 0U) {
    return a;
  }
  return is_all(b) || a.bits == 0U ? b : Mask{binary(Op::bit_or, a.value, b.value)};
}

Mask Masks::inverse(const Mask& mask) const {
  if (mask.bits) {
    return constant(*mask.bits ^ all_bits_);
  }
  return {type_.is_vector() ? unary(Op::bit_not, mask.value)
                            : binary(Op::bit_xor, mask.value, all().value)};
}

Expr Masks::any(const Mask& mask) {
  return mask.bits ? truth(*mask.bits != 0) : intrinsic(Intrinsic::any, {mask.value}, boolean);
}

Expr Masks::has(const Mask& mask, const Expr& lane) const {
  const Expr bits =
      type_.is_vector()
          ? lane_of(mask.value, lane)
          : binary(Op::bit_and, binary(Op::shift_right, mask.value, cast(uint32, lane)),
                   integer(1, uint32));
  return not_equal(bits, integer(0, bits->type));
}

Expr Masks::blend(const Mask& mask, const Expr& if_true, const Expr& if_false) const {
  if (is_all(mask) || mask.bits == 0U) {
    return is_all(mask) ? if_true : if_false;
  }
  return intrinsic(Intrinsic::blend, {mask.value, if_true, if_false}, if_true->type);
}

}  // namespace treadle::cpu
