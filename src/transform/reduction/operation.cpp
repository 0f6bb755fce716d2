#include "transform/reduction/operation.hpp"

#include <algorithm>
#include <array>
#include <limits>
#include <string>
#include <string_view>

#include "support/format.hpp"
#include "treadle/support/error.hpp"

namespace treadle::reduction {
namespace {

constexpr std::string_view segmented_prefix = "segmented(";
constexpr std::string_view indexed_prefix = "arg";
constexpr double infinity = std::numeric_limits<double>::infinity();

Expr number(int value, DType type) {
  if (type.is_vector()) {
    return cast(type, number(value, type.element()));
  }
  if (type.is_complex()) {
    return complex(value, type);
  }
  return type.is_float() ? real(value, type) : integer(value, type);
}

/// The highest value of an ordered type if `sign` is positive, else the lowest.
Expr extreme(int sign, DType type) {
  if (type.is_vector()) {
    return cast(type, extreme(sign, type.element()));
  }
  if (type.is_float()) {
    return real(sign * infinity, type);
  }
  if (type.is_bool()) {
    return truth(sign > 0);
  }
  if (!type.is_integer()) {
    throw Error(ErrorCode::type, fmt::format("values of type {} have no order", type),
                "reduce their abs, real or imag instead");
  }
  const std::uint64_t ones = ~std::uint64_t{0} >> (64 - 8 * type.bytes());
  if (type.is_unsigned()) {
    return integer(sign > 0 ? static_cast<std::int64_t>(ones) : 0, type);
  }
  const auto highest = static_cast<std::int64_t>(ones / 2);
  return integer(sign > 0 ? highest : -highest - 1, type);
}

}  // namespace

Operation::Operation(Symbol name, std::vector<DType> types) : results_(std::move(types)) {
  std::string_view rest = name.str();
  segmented_ = rest.starts_with(segmented_prefix);
  indexed_ = rest.starts_with(indexed_prefix);
  if (segmented_) {
    rest = rest.substr(segmented_prefix.size(), rest.size() - segmented_prefix.size() - 1);
  } else if (indexed_) {
    rest.remove_prefix(indexed_prefix.size());
  }
  constexpr std::array<std::string_view, 6> kinds{"sum", "product", "min", "max", "any", "all"};
  const auto* const found = std::ranges::find(kinds, rest);
  if (found == kinds.end()) {
    throw Error(ErrorCode::unknown_name, fmt::format("there is no reduction '{}'", name),
                "use sum, product, min, max, any, all, argmin, argmax or segmented(sum)");
  }
  kind_ = static_cast<Kind>(found - kinds.begin());
}

bool Operation::has_two_results(Symbol name) {
  return name.str().starts_with(segmented_prefix) || name.str().starts_with(indexed_prefix);
}

DType Operation::state_type(std::size_t part) const {
  const DType type = results_[part];
  // A sum of 16-bit floats would stop growing after a few thousand terms.
  return type.in(Scalar::float16, Scalar::bfloat16) ? float32.with_lanes(type.lanes) : type;
}

Expr Operation::identity_of_value() const {
  const DType type = state_type(0);
  switch (kind_) {
    case Kind::min:
      return extreme(1, type);
    case Kind::max:
      return extreme(-1, type);
    case Kind::product:
    case Kind::all:
      return number(1, type);
    case Kind::sum:
    case Kind::any:
      break;
  }
  return number(0, type);
}

Exprs Operation::identity() const {
  if (width() == 1) {
    return {identity_of_value()};
  }
  // The highest index loses every tie, whichever side an empty part is on.
  return {identity_of_value(), indexed_ ? extreme(1, state_type(1)) : number(0, state_type(1))};
}

Expr Operation::combine_values(const Expr& a, const Expr& b) const {
  switch (kind_) {
    case Kind::product:
      return a * b;
    case Kind::min:
      return minimum(a, b);
    case Kind::max:
      return maximum(a, b);
    case Kind::any:
      return a || b;
    case Kind::all:
      return a && b;
    case Kind::sum:
      break;
  }
  return a + b;
}

Exprs Operation::combine_indexed(const Exprs& earlier, const Exprs& later) const {
  Expr better = kind_ == Kind::max ? later[0] > earlier[0] : later[0] < earlier[0];
  Expr tied = equal(later[0], earlier[0]);
  if (state_type(0).is_float()) {
    // As in NumPy, the first NaN wins.
    const Expr later_is_nan = not_equal(later[0], later[0]);
    better = better || (later_is_nan && equal(earlier[0], earlier[0]));
    tied = tied || later_is_nan;
  }
  return {select(better, later[0], earlier[0]),
          select(better || (tied && later[1] < earlier[1]), later[1], earlier[1])};
}

Exprs Operation::combine(const Exprs& earlier, const Exprs& later) const {
  if (indexed_) {
    return combine_indexed(earlier, later);
  }
  const Expr value = combine_values(earlier[0], later[0]);
  if (!segmented_) {
    return {value};
  }
  const Op either = state_type(1).is_integer() ? Op::bit_or : Op::logical_or;
  return {select(not_equal(later[1], 0), later[0], value), binary(either, earlier[1], later[1])};
}

Exprs Operation::results(const Exprs& state) const {
  Exprs results = state;
  if (indexed_ && state_type(1).is_signed()) {
    results[1] = select(equal(state[1], identity()[1]), number(-1, state_type(1)), state[1]);
  }
  for (std::size_t part = 0; part < width(); ++part) {
    if (state_type(part) != results_[part]) {
      results[part] = cast(results_[part], results[part]);
    }
  }
  return results;
}

}  // namespace treadle::reduction
