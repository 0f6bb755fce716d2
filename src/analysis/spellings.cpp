#include "analysis/spellings.hpp"

#include <algorithm>
#include <array>
#include <numbers>
#include <unordered_map>

#include "support/format.hpp"
#include "treadle/analysis/functions.hpp"
#include "treadle/support/error.hpp"

namespace treadle {
namespace {

using Operands = const Exprs&;

struct Spelling {
  std::size_t arity = 1;
  Expr (*meaning)(Operands) = nullptr;  ///< Null if it depends on the operands' types.
  Symbol same_as{};
};

Expr power(Operands x) { return binary(Op::power, x[0], x[1]); }
Expr multiply_add(Operands x) { return x[0] * x[1] + x[2]; }
Expr clamp(const Expr& x, const Expr& low, const Expr& high) {
  return minimum(maximum(x, low), high);
}
Expr length(const Expr& x) { return call("sqrt", {call("dot", {x, x})}); }

Expr smooth_step(Operands x) {
  const Expr t = clamp((x[2] - x[0]) / (x[1] - x[0]), 0, 1);
  return t * t * (3 - 2 * t);
}

const std::unordered_map<Symbol, Spelling>& spellings() {
  static const auto table = [] {
    using std::numbers::pi;
    std::unordered_map<Symbol, Spelling> all{
        {"min", {2, [](Operands x) { return minimum(x[0], x[1]); }}},
        {"max", {2, [](Operands x) { return maximum(x[0], x[1]); }}},
        {"pow", {2, power}},
        {"pown", {2, power}},
        {"powr", {2, power}},
        {"mad", {3, multiply_add}},
        {"mad24", {3, multiply_add}},
        {"mul24", {2, [](Operands x) { return x[0] * x[1]; }}},
        {"clamp", {3, [](Operands x) { return clamp(x[0], x[1], x[2]); }}},
        {"mix", {3, [](Operands x) { return x[0] + (x[1] - x[0]) * x[2]; }}},
        {"smoothstep", {3, smooth_step}},
        {"degrees", {1, [](Operands x) { return x[0] * (180 / pi); }}},
        {"radians", {1, [](Operands x) { return x[0] * (pi / 180); }}},
        {"exp10", {1, [](Operands x) { return binary(Op::power, 10.0, x[0]); }}},
        {"sinpi", {1, [](Operands x) { return call("sin", {pi * x[0]}); }}},
        {"cospi", {1, [](Operands x) { return call("cos", {pi * x[0]}); }}},
        {"tanpi", {1, [](Operands x) { return call("tan", {pi * x[0]}); }}},
        {"asinpi", {1, [](Operands x) { return call("asin", x) / pi; }}},
        {"acospi", {1, [](Operands x) { return call("acos", x) / pi; }}},
        {"atanpi", {1, [](Operands x) { return call("atan", x) / pi; }}},
        {"atan2pi", {2, [](Operands x) { return call("atan2", x) / pi; }}},
        {"length", {1, [](Operands x) { return length(x[0]); }}},
        {"distance", {2, [](Operands x) { return length(x[0] - x[1]); }}},
        {"normalize", {1, [](Operands x) { return x[0] / length(x[0]); }}},
        {"native_recip", {1, [](Operands x) { return 1 / x[0]; }}},
        {"native_divide", {2, [](Operands x) { return x[0] / x[1]; }}},
        {"bessel_jn", {2, [](Operands x) { return call("bessel_first_kind", {x[1], x[0]}); }}},
        {"bessel_yn", {2, [](Operands x) { return call("bessel_second_kind", {x[1], x[0]}); }}},
        {"conjugate", {.same_as = "conj"}},
        {"absolute", {.same_as = "abs"}},
        {"arctan2", {.arity = 2, .same_as = "atan2"}},
        {"dot", {2}},
        {"sign", {1}},
        {"step", {2}},
        {"sincos", {1}},
        {"make_tuple", {1, [](Operands x) { return x[0]; }}},
        {"indexof", {1}},
        {"indexof_vec", {1}},
    };
    for (const std::string name : {"sin", "cos", "tan", "sinh", "cosh", "tanh"}) {
      all["arc" + name] = {.same_as = "a" + name};
    }
    for (const std::string name :
         {"sin", "cos", "tan", "exp", "exp2", "exp10", "log", "log2", "log10", "sqrt", "rsqrt"}) {
      all["native_" + name] = all["half_" + name] = {.same_as = name};
    }
    return all;
  }();
  return table;
}

}  // namespace

bool is_other_spelling(Symbol name) {
  return spellings().contains(name) || vector_made_by(name).known() || find_random_function(name);
}

void expect_operands(const Expr& call, std::size_t count) {
  if (call->operands.size() != count) {
    throw Error(ErrorCode::type,
                fmt::format("'{}' takes {} operand{}, but has {} in '{}'", call->name, count,
                            count == 1 ? "" : "s", call->operands.size(), call));
  }
}

void expect_repeatable(const Expr& expr, int most) {
  if (any_node(expr, [left = most](const Expr&) mutable { return --left < 0; })) {
    throw Error(
        ErrorCode::limit,
        fmt::format("a chained comparison or a function repeats more than {} operations", most),
        "assign its operands to temporaries");
  }
}

Expr respelled(const Expr& call) {
  const auto found = spellings().find(call->name);
  if (found == spellings().end()) {
    return {};
  }
  const Spelling& spelling = found->second;
  expect_operands(call, spelling.arity);
  if (spelling.meaning != nullptr) {
    return spelling.meaning(call->operands);
  }
  return spelling.same_as.empty() ? Expr{} : with_name(call, spelling.same_as);
}

DType vector_made_by(Symbol name) {
  constexpr std::string_view prefix = "make_";
  const std::string_view text = name.str();
  const DType type = text.starts_with(prefix)
                         ? parse_dtype(text.substr(prefix.size())).value_or(DType{})
                         : DType{};
  // Here these five are OpenCL's names for vectors, not NumPy's for scalars.
  if (type == float16 || type == int8 || type == int16 || type == uint8 || type == uint16) {
    const DType element = type.is_float() ? float32 : type.is_signed() ? int32 : uint32;
    return element.with_lanes(8 * static_cast<int>(type.bytes()));
  }
  return type.is_vector() ? type : DType{};
}

std::vector<std::string> function_names() {
  std::vector<std::string> names{"sum", "product", "argmin", "argmax", "any", "all", "make_float4"};
  for (const BuiltinFunction& function : builtin_functions()) {
    names.emplace_back(function.name);
  }
  for (const auto& [name, spelling] : spellings()) {
    names.push_back(name.str());
  }
  std::ranges::sort(names);
  return names;
}

}  // namespace treadle
