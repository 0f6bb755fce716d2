#include "treadle/analysis/functions.hpp"

#include <array>
#include <cfloat>
#include <limits>
#include <numbers>
#include <string>
#include <unordered_map>

#include "analysis/spellings.hpp"
#include "support/format.hpp"

namespace treadle {
namespace {

constexpr BuiltinFunction analytic(std::string_view name) {
  return {name, 1, Typing::floating, true};
}

constexpr auto table = std::to_array<BuiltinFunction>({
    analytic("sqrt"),
    analytic("exp"),
    analytic("log"),
    analytic("sin"),
    analytic("cos"),
    analytic("tan"),
    analytic("sinh"),
    analytic("cosh"),
    analytic("tanh"),
    analytic("conj"),
    {"abs", 1, Typing::magnitude, true},
    {"real", 1, Typing::magnitude, true},
    {"imag", 1, Typing::magnitude, true},
    {"asin"},
    {"acos"},
    {"atan"},
    {"asinh"},
    {"acosh"},
    {"atanh"},
    {"exp2"},
    {"expm1"},
    {"log2"},
    {"log10"},
    {"log1p"},
    {"logb"},
    {"cbrt"},
    {"rsqrt"},
    {"erf"},
    {"erfc"},
    {"tgamma"},
    {"lgamma"},
    {"fabs"},
    {"floor"},
    {"ceil"},
    {"trunc"},
    {"round"},
    {"rint"},
    {"atan2", 2},
    {"hypot", 2},
    {"fmin", 2},
    {"fmax", 2},
    {"fdim", 2},
    {"fmod", 2},
    {"remainder", 2},
    {"copysign", 2},
    {"nextafter", 2},
    {"fma", 3},
    {"ldexp", 2, Typing::scaled},
    {"bessel_first_kind", 2, Typing::scaled},
    {"bessel_second_kind", 2, Typing::scaled},
    {"isnan", 1, Typing::predicate},
    {"isinf", 1, Typing::predicate},
    {"isfinite", 1, Typing::predicate},
    {"signbit", 1, Typing::predicate},
    {"popcount", 1, Typing::integral},
    {"clz", 1, Typing::integral},
    {"mul_hi", 2, Typing::integral},
    {"make_vector", 0, Typing::vector},
    {"philox2x32", 2, Typing::random},
    {"philox2x64", 2, Typing::random},
    {"philox4x32", 2, Typing::random},
    {"philox4x64", 2, Typing::random},
    {"threefry2x32", 2, Typing::random},
    {"threefry2x64", 2, Typing::random},
    {"threefry4x32", 2, Typing::random},
    {"threefry4x64", 2, Typing::random},
});

/// The counter plus one, as a number whose lowest word is lane 0.
Expr next_counter(const Expr& counter, DType type) {
  Exprs lanes;
  Expr carry;
  for (int lane = 0; lane < type.lanes; ++lane) {
    const Expr word = member(counter, fmt::format("s{}", lane));
    const Expr bumped = word + 1;
    lanes.push_back(carry.null() ? bumped : select(carry, bumped, word));
    carry = carry.null() ? equal(bumped, 0) : carry && equal(bumped, 0);
  }
  return call("make_" + to_string(type), std::move(lanes));
}

}  // namespace

std::span<const BuiltinFunction> builtin_functions() { return table; }

const BuiltinFunction* find_builtin(Symbol name) {
  static const auto by_name = [] {
    std::unordered_map<Symbol, const BuiltinFunction*> rows;
    for (const BuiltinFunction& row : table) {
      rows.emplace(row.name, &row);
    }
    return rows;
  }();
  const auto found = by_name.find(name);
  return found == by_name.end() ? nullptr : found->second;
}

bool is_builtin_function(Symbol name) {
  return find_builtin(name) != nullptr || is_other_spelling(name);
}

bool is_indexof(const Expr& expr) {
  return expr.is(Op::call) && (expr->name.str() == "indexof" || expr->name.str() == "indexof_vec");
}

std::optional<RandomFunction> find_random_function(Symbol name) {
  std::string_view stem = name.str();
  DType element{};
  if (stem.ends_with("_f32") || stem.ends_with("_f64")) {
    element = stem.ends_with("32") ? float32 : float64;
    stem.remove_suffix(4);
  }
  const bool philox = stem.starts_with("philox");
  if ((!philox && !stem.starts_with("threefry")) || find_builtin(stem) == nullptr) {
    return std::nullopt;
  }
  const int lanes = stem[stem.size() - 4] - '0';
  const DType word = stem.ends_with("32") ? uint32 : uint64;
  return RandomFunction{stem, word.with_lanes(lanes), word.with_lanes(philox ? lanes / 2 : lanes),
                        (element.known() ? element : word).with_lanes(lanes)};
}

Exprs results_of(const Expr& call) {
  if (!call.is(Op::call) || call->operands.empty()) {
    return {call};
  }
  if (const auto random = find_random_function(call->name)) {
    return {call, next_counter(call.operand(0), random->counter)};
  }
  if (call->name.str() == "make_tuple") {
    return call->operands;
  }
  if (call->name.str() == "sincos") {
    return {with_name(call, "sin"), with_name(call, "cos")};
  }
  return {call};
}

Expr named_constant(Symbol name) {
  static const auto constants = [] {
    namespace numbers = std::numbers;
    constexpr double infinity = std::numeric_limits<double>::infinity();
    std::unordered_map<Symbol, Expr> all{
        {"INFINITY", real(infinity)},
        {"NAN", real(std::numeric_limits<double>::quiet_NaN())},
        {"HUGE_VAL", real(infinity, float64)},
        {"HUGE_VALF", real(infinity, float32)},
        {"MAXFLOAT", real(FLT_MAX, float32)},
        {"FLT_MAX", real(FLT_MAX, float32)},
        {"FLT_MIN", real(FLT_MIN, float32)},
        {"FLT_EPSILON", real(FLT_EPSILON, float32)},
        {"DBL_MAX", real(DBL_MAX, float64)},
        {"DBL_MIN", real(DBL_MIN, float64)},
        {"DBL_EPSILON", real(DBL_EPSILON, float64)},
        {"INT_MAX", integer(INT32_MAX, int32)},
        {"INT_MIN", integer(INT32_MIN, int32)},
        {"UINT_MAX", integer(UINT32_MAX, uint32)},
        {"LONG_MAX", integer(INT64_MAX, int64)},
        {"LONG_MIN", integer(INT64_MIN, int64)},
        {"ULONG_MAX", integer(-1, uint64)},
    };
    const std::initializer_list<std::pair<std::string, double>> mathematical{
        {"M_E", numbers::e},
        {"M_LOG2E", numbers::log2e},
        {"M_LOG10E", numbers::log10e},
        {"M_LN2", numbers::ln2},
        {"M_LN10", numbers::ln10},
        {"M_PI", numbers::pi},
        {"M_PI_2", numbers::pi / 2},
        {"M_PI_4", numbers::pi / 4},
        {"M_1_PI", numbers::inv_pi},
        {"M_2_PI", 2 * numbers::inv_pi},
        {"M_2_SQRTPI", 2 * numbers::inv_sqrtpi},
        {"M_SQRT2", numbers::sqrt2},
        {"M_SQRT1_2", numbers::sqrt2 / 2},
    };
    for (const auto& [spelling, value] : mathematical) {
      all.emplace(spelling, real(value));
      all.emplace(spelling + "_F", real(static_cast<float>(value), float32));
    }
    return all;
  }();
  const auto found = constants.find(name);
  return found == constants.end() ? Expr{} : found->second;
}

}  // namespace treadle
