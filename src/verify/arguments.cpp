#include "verify/arguments.hpp"

#include <algorithm>

#include "treadle/ir/linear.hpp"
#include "treadle/transform/callees.hpp"
#include "treadle/transform/registry.hpp"
#include "treadle/transform/rules.hpp"

namespace treadle::verify {

Kernel as_first_written(const Kernel& kernel) {
  Kernel plain = without_schedule(kernel);
  if (!plain.rules().empty()) {
    plain = expand_subst(plain);
  }
  return plain.settings().callees.empty() ? plain : inline_callees(plain);
}

Number to_number(const HostArray& scalar, bool is_weak) {
  const Number number(scalar.dtype(), scalar.data());
  if (!is_weak) {
    return number;
  }
  if (scalar.dtype().is_integer()) {
    return Number::weak(number.to_integer());
  }
  return scalar.dtype().is_complex() ? Number::weak(number.to_complex())
                                     : Number::weak(number.to_complex().real());
}

Call match_host_call(const Kernel& kernel, const HostArguments& arguments, const Symbols& weak) {
  std::vector<GivenArgument> given;
  for (const auto& [name, value] : arguments) {
    const Variable* declared = kernel.find_variable(name);
    if (declared != nullptr && declared->kind == VariableKind::value && value.shape().empty()) {
      given.push_back({name, to_number(value, contains(weak, name))});
    } else {
      given.push_back({name, ArrayLayout{value.dtype(), value.shape()}});
    }
  }
  return match_call(kernel, given);
}

std::optional<std::int64_t> try_evaluate(const Expr& expr, const HostArguments& arguments) {
  const auto is_known = [&](Symbol name) {
    const auto found = arguments.find(name);
    return found != arguments.end() && found->second.shape().empty() &&
           found->second.dtype().is_integer();
  };
  if (expr.null() || !std::ranges::all_of(free_names(expr), is_known)) {
    return std::nullopt;
  }
  return evaluate(expr, [&](Symbol name) { return to_number(arguments.at(name)).to_integer(); });
}

std::optional<Shape> declared_shape(const Variable& array, const HostArguments& arguments) {
  Shape shape;
  for (const Axis& axis : array.axes) {
    const std::optional<std::int64_t> extent = try_evaluate(axis.extent, arguments);
    if (!extent) {
      return std::nullopt;
    }
    shape.push_back(std::max<std::int64_t>(*extent, 0));
  }
  return shape;
}

}  // namespace treadle::verify
