#include <algorithm>
#include <cmath>
#include <utility>

#include "analysis/spellings.hpp"
#include "analysis/typer.hpp"
#include "support/format.hpp"
#include "treadle/analysis/functions.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/support/error.hpp"
#include "treadle/transform/rules.hpp"

namespace treadle {
namespace {

using Operands = std::vector<Typed>;

bool is_partial(const Operands& operands) {
  return std::ranges::any_of(operands, [](const Typed& operand) { return operand.expr.null(); });
}

/// A call whose operands each have a type of their own.
Typed call_with(Symbol name, const Operands& operands, const std::vector<DType>& types,
                Type result) {
  if (is_partial(operands)) {
    return {result};
  }
  Exprs arguments;
  for (std::size_t k = 0; k < operands.size(); ++k) {
    arguments.push_back(converted(operands[k], types[k]));
  }
  return {result, call(name, std::move(arguments), result.dtype)};
}

/// The float that a function of this operand works in.
Type floating(Type type) {
  if (!type.dtype.is_integer() && !type.dtype.is_bool()) {
    return type;
  }
  return {promote(type.dtype, float32), type.is_weak() ? Weakness::literal : Weakness::none};
}

Typed magnitude(const Expr& expr, const Operands& operands) {
  const Typed& operand = operands[0];
  const DType type = operand.dtype;
  if (type.is_complex()) {
    const bool keeps_type = expr->name.str() == "conj";
    return rebuilt(expr, operands, type, {keeps_type ? type : type.real_part(), operand.weakness});
  }
  if (expr->name.str() == "imag" && !operand.expr.null()) {
    return {operand, converted({{int32, Weakness::literal}, 0}, type)};
  }
  if (expr->name.str() != "abs" || type.is_unsigned() || type.is_bool()) {
    return operand;
  }
  return rebuilt(type.is_float() ? with_name(expr, "fabs") : expr, operands, type, operand);
}

Typed builtin(const Expr& expr, const BuiltinFunction& function, const Operands& operands) {
  expect_operands(expr, function.arity);
  const Type joined = function.typing == Typing::scaled ? Type(operands[0]) : common_type(operands);
  if (!joined.dtype.known()) {
    return {function.typing == Typing::predicate ? Type{boolean} : joined};
  }
  if (joined.dtype.is_record() || (joined.dtype.is_complex() && !function.takes_complex) ||
      (function.typing == Typing::integral && !joined.dtype.is_integer()) ||
      (function.typing == Typing::predicate && joined.dtype.is_vector())) {
    refuse_type(expr, fmt::format("'{}' is not defined on {}", expr->name, joined.dtype));
  }
  if (function.typing == Typing::magnitude || function.name == "conj") {
    return magnitude(expr, operands);
  }
  const Type type = function.typing == Typing::integral ? joined : floating(joined);
  if (function.typing == Typing::scaled) {
    return call_with(expr->name, operands, {type.dtype, int32.with_lanes(type.dtype.lanes)}, type);
  }
  return rebuilt(expr, operands, type.dtype,
                 function.typing == Typing::predicate ? Type{boolean} : type);
}

Typed random_values(const Expr& expr, const RandomFunction& function, const Operands& operands) {
  expect_operands(expr, 2);
  const Typed bits =
      call_with(function.generator, operands, {function.counter, function.key}, {function.counter});
  if (bits.expr.null() || function.result == function.counter) {
    return {{function.result}, bits.expr};
  }
  // Only as many bits as the float holds, so that rounding cannot reach 1.
  const int width = 8 * static_cast<int>(function.counter.element().bytes());
  const int kept = std::min(width, function.result.element() == float32 ? 24 : 53);
  const Expr shift = converted({{int32, Weakness::literal}, width - kept}, function.counter);
  const Expr scale =
      converted({{float64, Weakness::literal}, std::ldexp(1.0, -kept)}, function.result);
  return {{function.result},
          cast(function.result, binary(Op::shift_right, bits.expr, shift)) * scale};
}

/// Of the functions of this name, the first that takes the operands without loss, else the last.
const UserFunction* user_function(const Kernel& kernel, const Expr& expr,
                                  const Operands& operands) {
  const UserFunction* chosen = nullptr;
  for (const UserFunction& function : kernel.settings().functions) {
    if (function.name != expr->name ||
        (chosen != nullptr && function.parameters.size() != operands.size())) {
      continue;
    }
    chosen = &function;
    if (std::ranges::equal(operands, function.parameters,
                           [](const Typed& operand, DType parameter) {
                             return join(operand, {parameter}).dtype == parameter;
                           })) {
      break;
    }
  }
  return chosen;
}

[[noreturn]] void refuse_function(const Kernel& kernel, const Expr& expr) {
  std::vector<std::string> valid = function_names();
  for (const UserFunction& function : kernel.settings().functions) {
    valid.push_back(function.name.str());
  }
  for (const Rule* rule : kernel.rules()) {
    valid.push_back(rule->name.str());
  }
  const Variable* array = kernel.find_variable(expr->name);
  throw Error(
      {.code = ErrorCode::unknown_name,
       .message = fmt::format("kernel '{}' has no function '{}'", kernel.name(), expr->name),
       .note = "a kernel that it calls is added with merge, and a function of your own "
               "with register_function",
       .help = array != nullptr ? "subscript an array with square brackets"
                                : suggest(expr->name.str(), valid)});
}

}  // namespace

Typed Typer::offset_of(const Expr& expr) const {
  const Expr& element = expr.operand(0);
  if (!element.is(Op::subscript) ||
      kernel_.variable(element->name).axes.size() != element->operands.size()) {
    refuse_type(expr, "this needs an element of an array", "write 'indexof(a[i, j])'");
  }
  Variable array = kernel_.variable(element->name);
  Exprs indices = element->operands;
  for (std::size_t k = indices.size(); k-- > 0 && expr->name.str() == "indexof";) {
    if (array.axes[k].kind == Axis::Kind::vector) {
      array.axes.erase(array.axes.begin() + static_cast<std::ptrdiff_t>(k));
      indices.erase(indices.begin() + static_cast<std::ptrdiff_t>(k));
    }
  }
  const Exprs strides = strides_of(array);
  Expr offset = 0;
  for (std::size_t k = 0; k < strides.size(); ++k) {
    if (strides[k].null()) {
      refuse_type(expr, fmt::format("the strides of '{}' are not known", array.name),
                  "declare its shape");
    }
    offset = offset + strides[k] * indices[k];
  }
  return (*this)(simplify_index(offset));
}

/// The spellings whose meaning depends on the operands' types.
Typed Typer::typed_spelling(const Expr& expr, const Operands& operands) const {
  const Type type = common_type(operands);
  const std::string& name = expr->name.str();
  if (is_partial(operands)) {
    return {{type.dtype.element(), type.weakness}};
  }
  for (const Typed& operand : operands) {
    expect_repeatable(operand.expr);
  }
  const Expr& x = expr.operand(0);
  if (name == "sincos") {
    return (*this)(with_name(expr, "sin"));
  }
  if (name == "sign") {
    return (*this)(cast(type.dtype, select(x > 0, 1, select(x < 0, -1, 0))));
  }
  const Expr& y = expr.operand(1);
  if (name == "step") {
    return (*this)(cast(floating(type).dtype, select(y < x, 0, 1)));
  }
  Expr total = type.dtype.is_vector() ? Expr{} : x * y;
  for (int lane = 0; lane < type.dtype.lanes && type.dtype.is_vector(); ++lane) {
    const Symbol field = fmt::format("s{:x}", lane);
    const Expr product = member(x, field) * member(y, field);
    total = lane == 0 ? product : total + product;
  }
  return (*this)(total);
}

Typed Typer::application(const Expr& expr) const {
  const Symbol name = expr->name;
  if (kernel_.find_rule(name) != nullptr) {
    return (*this)(expand_rules(kernel_, expr));
  }
  const bool is_declared =
      std::ranges::count(kernel_.settings().functions, name, &UserFunction::name) > 0;
  if (!is_declared && !is_builtin_function(name)) {
    if (unknowns_ == Unknowns::refuse) {
      refuse_function(kernel_, expr);
    }
    return {};
  }
  if (const Expr meaning = is_declared ? Expr{} : respelled(expr); !meaning.null()) {
    constexpr int most_nodes = 200'000;
    Typed typed = (*this)(meaning);
    expect_repeatable(typed.expr.null() ? meaning : typed.expr, most_nodes);
    return typed;
  }
  if (is_indexof(expr)) {
    return offset_of(expr);
  }
  const Operands operands = operands_of(expr);
  if (const UserFunction* function = user_function(kernel_, expr, operands)) {
    expect_operands(expr, function->parameters.size());
    return call_with(name, operands, function->parameters, {function->result});
  }
  if (const BuiltinFunction* function = find_builtin(name); function != nullptr &&
                                                            function->typing != Typing::vector &&
                                                            function->typing != Typing::random) {
    return builtin(expr, *function, operands);
  }
  if (const auto random = find_random_function(name)) {
    return random_values(expr, *random, operands);
  }
  if (const DType type = name.str() == "make_vector" ? expr->type : vector_made_by(name);
      type.is_vector()) {
    expect_operands(expr, type.lanes);
    return rebuilt(with_name(expr, "make_vector"), operands, type.element(), {type});
  }
  if (name.str() == "make_vector") {
    refuse_type(expr, "the type of the vector is missing",
                "write make_float4, make_uint2 or the like");
  }
  return typed_spelling(expr, operands);
}

}  // namespace treadle
