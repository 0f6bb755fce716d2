#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

#include "ops/array_kernels.hpp"
#include "support/format.hpp"
#include "treadle/parse/expression.hpp"
#include "treadle/parse/make_kernel.hpp"
#include "treadle/support/error.hpp"

namespace treadle {
namespace {

/// How the kernel gets an operand. Each is a digit of its key.
enum class Role : std::uint8_t { number = 1, array, result };

constexpr std::size_t most_operands = 8;

Symbol name_of(std::size_t operand) {
  static const std::array<Symbol, most_operands> names{"a", "b", "c", "d", "e", "f", "g", "h"};
  return names[operand];
}

const Array* array_of(const Operand& operand) {
  const auto* array = std::get_if<const Array*>(&operand.value);
  return array != nullptr ? *array : nullptr;
}

DType type_of(const Operand& operand) {
  const Array* array = array_of(operand);
  return array != nullptr ? array->dtype() : std::get<Number>(operand.value).dtype();
}

Role role_of(const Operand& operand, const Array* out) {
  const Array* array = array_of(operand);
  if (array == nullptr) {
    return Role::number;
  }
  const bool is_result = out != nullptr && array->buffer().handle() == out->buffer().handle() &&
                         array->layout() == out->layout();
  return is_result ? Role::result : Role::array;
}

Kernel make_elementwise(std::string_view formula, std::span<const Operand> operands,
                        std::size_t rank, const ArrayOptions& options) {
  const ops::Box box(rank);
  const auto element = [&](Symbol array) {
    return parse_expression(fmt::format("{}[{}]", array, box.indices));
  };
  KernelBuilder builder({.name = "elementwise"});
  builder.add_domain(box.domain);
  builder.declare(global_arg("result", options.dtype, box.extents));
  Substitution elements;
  for (std::size_t k = 0; k < operands.size(); ++k) {
    const Role role = role_of(operands[k], options.out);
    if (role == Role::number) {
      builder.declare(value_arg(name_of(k)));
      continue;
    }
    elements[name_of(k)] = element(role == Role::result ? "result" : name_of(k));
    if (role == Role::array) {
      builder.declare(global_arg(name_of(k), {}, box.extents));
    }
  }
  builder.assign(element("result"), substitute(parse_expression(formula), elements));
  return builder.build();
}

/// The shape that the operands broadcast to: that of one of them, or else `mixed`.
const Shape& common_shape(std::span<const Operand> operands, Shape& mixed) {
  const Shape* shape = nullptr;
  for (const Operand& operand : operands) {
    const Array* array = array_of(operand);
    if (array == nullptr) {
      continue;
    }
    if (shape == nullptr || *shape == array->shape()) {
      shape = &array->shape();
      continue;
    }
    mixed = *shape;
    mixed.insert(mixed.begin(), std::max(array->ndim(), mixed.size()) - mixed.size(), 1);
    std::transform(
        array->shape().rbegin(), array->shape().rend(), mixed.rbegin(), mixed.rbegin(),
        [](std::int64_t extent, std::int64_t so_far) { return so_far == 1 ? extent : so_far; });
    shape = &mixed;
  }
  return shape != nullptr ? *shape : mixed;
}

/// 0 for bool, then integers, floats and complex numbers.
int kind_of(DType type) {
  return type.is_complex() ? 3 : type.is_float() ? 2 : type.is_bool() ? 0 : 1;
}

/// Kernels count truths as integers. In NumPy, their sum and their product are truths again.
std::string_view as_in_numpy(std::string_view formula, std::span<const Operand> operands) {
  if (!std::ranges::all_of(operands, &DType::is_bool, type_of)) {
    return formula;
  }
  return formula == "a+b" || formula == "b+a"   ? "a or b"
         : formula == "a*b" || formula == "b*a" ? "a and b"
         : formula == "abs(a)"                  ? "a"
                                                : formula;
}

}  // namespace

Array elementwise(std::string_view formula, std::span<const Operand> operands,
                  const ArrayOptions& options) {
  const Array* out = options.out;
  if (operands.size() > most_operands ||
      (out == nullptr && std::ranges::none_of(operands, array_of))) {
    throw Error(ErrorCode::argument_value,
                fmt::format("an operation takes at most {} operands, with an array among them",
                            most_operands));
  }
  Shape mixed;
  const Shape& shape = out != nullptr ? out->shape() : common_shape(operands, mixed);
  ops::Operands arguments(operands.size() + 1, shape);
  if (out != nullptr) {
    static const Symbol result("result");
    arguments.add(result, *out);
  }
  std::int64_t roles = 0;
  for (std::size_t k = 0; k < operands.size(); ++k) {
    const Role role = role_of(operands[k], out);
    if (role == Role::array) {
      arguments.add(name_of(k), *array_of(operands[k]));
    } else if (role == Role::number) {
      arguments.add(name_of(k), std::get<Number>(operands[k].value));
    }
    roles = 4 * roles + static_cast<int>(role);
  }
  const Order order = arguments.are_column_major() ? Order::column_major : Order::row_major;
  const std::size_t rank = arguments.merge_axes(out, order);
  formula = as_in_numpy(formula, operands);
  const auto make = [&] { return make_elementwise(formula, operands, rank, options); };
  std::optional<Array> made =
      arguments.call({{}, formula, {options.dtype}, {static_cast<std::int64_t>(rank), roles}},
                     std::cref(make), options.executor);
  if (out != nullptr) {
    return *out;
  }
  return shape.size() == 1
             ? *std::move(made)
             : std::move(*made).with_layout(Layout::dense(made->dtype(), shape, order));
}

void update(const Array& target, std::string_view formula, const Operand& operand,
            const ExecutorOptions& options) {
  const int kind = std::max(kind_of(type_of(operand)), formula == "a/b" ? kind_of(float64) : 0);
  if (kind > kind_of(target.dtype())) {
    throw Error(ErrorCode::argument_type,
                fmt::format("an array of {} cannot hold the result of {} with {}", target.dtype(),
                            formula, type_of(operand)),
                "make a new array instead of updating this one");
  }
  elementwise(formula, {target, operand}, {.out = &target, .executor = options});
}

void fill(const Array& target, const Operand& value, const ExecutorOptions& options) {
  const ArrayOptions into{.out = &target, .executor = options};
  if (const Array* source = array_of(value)) {
    const bool is_plain_copy = source->dtype() == target.dtype() &&
                               source->shape() == target.shape() &&
                               target.layout().is_contiguous() && source->layout().is_contiguous();
    if (is_plain_copy) {
      target.set(*source);
    } else {
      elementwise("a", {*source}, into);
    }
    return;
  }
  const Number number = std::get<Number>(value.value).as(target.dtype());
  const std::span pattern(number.data(), target.dtype().bytes());
  const bool is_zero =
      std::ranges::all_of(pattern, [](std::byte one) { return one == std::byte{}; });
  if (is_zero && target.layout().is_contiguous() && target.queue().backend() != Backend::cpu) {
    set_to_zero(target);
  } else {
    elementwise("a", {number}, into);
  }
}

Array astype(const Array& array, DType dtype, const ExecutorOptions& options) {
  const bool drops_imaginary = array.dtype().is_complex() && !dtype.is_complex();
  const char* formula = dtype.is_bool() ? "a != 0" : drops_imaginary ? "real(a)" : "a";
  return elementwise(formula, {array}, {.dtype = dtype, .executor = options});
}

Array arange(const CommandQueue& queue, std::int64_t count, const Number& start, const Number& step,
             DType dtype, const ExecutorOptions& options) {
  const auto make = [] {
    return make_kernel("{[i]: 0 <= i < n}", "result[i] = start + i*step", {}, {.name = "arange"});
  };
  const DType wide = dtype.is_integer()           ? int64
                     : queue.target().has_float64 ? promote(dtype, float64)
                                                  : dtype;
  Array result(queue, {count}, dtype);
  const Arguments arguments{{"result", result}, {"start", start.as(wide)}, {"step", step.as(wide)}};
  ops::call_kernel({"arange"}, make, queue, runtime::PassedList(arguments), options);
  return result;
}

}  // namespace treadle
