#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <optional>

#include "ops/array_kernels.hpp"
#include "runtime/driver.hpp"
#include "support/format.hpp"
#include "treadle/parse/expression.hpp"
#include "treadle/parse/make_kernel.hpp"
#include "treadle/support/error.hpp"

namespace treadle {
namespace {

/// How the kernel gets an operand. The letters are part of its key.
enum class Role : char { number = 'n', array = 'a', result = 'r' };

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

Kernel make_elementwise(std::string_view formula, std::string_view roles, std::size_t rank,
                        DType type) {
  const ops::Box box(rank);
  const auto element = [&](Symbol array) {
    return parse_expression(fmt::format("{}[{}]", array, box.indices));
  };
  KernelBuilder builder({.name = "elementwise"});
  builder.add_domain(box.domain);
  builder.declare(global_arg("result", type, box.extents));
  Substitution elements;
  for (std::size_t k = 0; k < roles.size(); ++k) {
    const Role role{roles[k]};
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

Shape common_shape(std::span<const Operand> operands) {
  Shape shape;
  for (const Operand& operand : operands) {
    if (const Array* array = array_of(operand)) {
      shape.insert(shape.begin(), std::max(array->ndim(), shape.size()) - shape.size(), 1);
      std::transform(
          array->shape().rbegin(), array->shape().rend(), shape.rbegin(), shape.rbegin(),
          [](std::int64_t extent, std::int64_t so_far) { return so_far == 1 ? extent : so_far; });
    }
  }
  return shape;
}

bool is_column_major(const Array& array) { return array.layout().order() == Order::column_major; }

/// 0 for bool, then integers, floats and complex numbers.
int kind_of(DType type) {
  return type.is_complex() ? 3 : type.is_float() ? 2 : type.is_bool() ? 0 : 1;
}

/// The arguments of one operation.
class Operation {
 public:
  Operation(std::span<const Operand> operands, const Array* out)
      : operands_(operands),
        out_(out),
        shape_(out != nullptr ? out->shape() : common_shape(operands)) {
    arrays_.reserve(operands.size() + 1);
    if (out != nullptr) {
      arrays_.push_back(*out);
    }
    for (const Operand& operand : operands) {
      add(array_of(operand));
    }
    if (arrays_.empty() || operands.size() > most_operands) {
      throw Error(ErrorCode::argument_value,
                  fmt::format("an operation takes at most {} operands, with an array among them",
                              most_operands));
    }
    if (shape_.size() != 1) {
      order_ =
          std::ranges::all_of(arrays_, is_column_major) ? Order::column_major : Order::row_major;
      ops::merge_axes(arrays_,
                      out != nullptr ? out->layout() : Layout::dense(uint8, shape_, order_));
    }
  }

  Array run(std::string_view formula, const ArrayOptions& options) && {
    const std::size_t rank = arrays_.front().ndim();
    const ops::KernelKey key{roles_, formula, {options.dtype}, {static_cast<std::int64_t>(rank)}};
    const Kernel kernel = ops::remembered_kernel(
        key, [&] { return make_elementwise(formula, roles_, rank, options.dtype); });
    const CommandQueue queue = arrays_.front().queue();
    Results results = Executor(kernel, options.executor)(queue, take_arguments());
    Array& result = results.outputs.front().second;
    if (out_ != nullptr) {
      return *out_;
    }
    if (shape_.size() == 1) {
      return std::move(result);
    }
    return result.with_layout(Layout::dense(result.dtype(), shape_, order_));
  }

 private:
  void add(const Array* array) {
    const bool is_result = array != nullptr && out_ != nullptr &&
                           array->buffer().handle() == out_->buffer().handle() &&
                           array->layout() == out_->layout();
    const Role role = array == nullptr ? Role::number : is_result ? Role::result : Role::array;
    roles_ += static_cast<char>(role);
    if (role == Role::array) {
      arrays_.push_back(array->shape() == shape_ ? *array : array->broadcast_to(shape_));
      runtime::expect_same_context(arrays_.front().queue(), array->context(), "an operand");
    }
  }

  Arguments take_arguments() {
    static const Symbol result("result");
    Arguments arguments;
    arguments.reserve(operands_.size() + 1);
    auto next = std::make_move_iterator(arrays_.begin());
    if (out_ != nullptr) {
      arguments.emplace_back(result, *next++);
    }
    for (std::size_t k = 0; k < operands_.size(); ++k) {
      if (Role{roles_[k]} == Role::array) {
        arguments.emplace_back(name_of(k), *next++);
      } else if (Role{roles_[k]} == Role::number) {
        arguments.emplace_back(name_of(k), std::get<Number>(operands_[k].value));
      }
    }
    return arguments;
  }

  std::span<const Operand> operands_;
  const Array* out_;
  Shape shape_;
  Order order_ = Order::row_major;  ///< Of a new result.
  std::string roles_;
  std::vector<Array> arrays_;  ///< The result first, if it is given.
};

}  // namespace

Array elementwise(std::string_view formula, std::span<const Operand> operands,
                  const ArrayOptions& options) {
  return Operation(operands, options.out).run(formula, options);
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
  const Kernel kernel = ops::remembered_kernel({"arange"}, [] {
    return make_kernel("{[i]: 0 <= i < n}", "result[i] = start + i*step", {}, {.name = "arange"});
  });
  const DType wide = dtype.is_integer()           ? int64
                     : queue.target().has_float64 ? promote(dtype, float64)
                                                  : dtype;
  Array result(queue, {count}, dtype);
  Executor(kernel, options)(
      queue, {{"result", result}, {"start", start.as(wide)}, {"step", step.as(wide)}});
  return result;
}

}  // namespace treadle
