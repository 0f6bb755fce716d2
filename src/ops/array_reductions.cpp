#include <fmt/format.h>

#include "ops/array_kernels.hpp"
#include "runtime/driver.hpp"
#include "support/format.hpp"
#include "treadle/parse/make_kernel.hpp"
#include "treadle/support/error.hpp"

namespace treadle {
namespace {

struct Reduction {
  std::string_view operation;
  std::string_view term;  ///< With {0} and {1} for the elements of the arrays.
  DType work;             ///< The type that the elements are converted to.
  DType result;
};

Kernel make_reduction(const Reduction& reduction, std::span<const Array> arrays) {
  const ops::Box box(arrays.front().ndim());
  const auto element = [&](std::string_view name) {
    return fmt::format("{}({}[{}])", reduction.work, name, box.indices);
  };
  const std::string term = fmt::format(fmt::runtime(reduction.term), element("a"), element("b"));
  return make_kernel(
      box.domain, fmt::format("result[0] = {}(({}), {})", reduction.operation, box.indices, term),
      {global_arg("result", reduction.result, {1})},
      {.name = fmt::format("array_{}", reduction.operation)});
}

Array reduce_all(const Reduction& reduction, std::vector<Array> arrays,
                 const ArrayOptions& options) {
  ops::merge_axes(arrays, arrays.front().layout());
  const std::string key = fmt::format("{}:{}:{}:{}:{}", reduction.operation, reduction.term,
                                      reduction.work, reduction.result, arrays.front().ndim());
  const Kernel kernel =
      ops::remembered_kernel(key, [&] { return make_reduction(reduction, arrays); });
  Arguments arguments{{"a", arrays.front()}};
  if (arrays.size() > 1) {
    arguments.emplace_back("b", arrays.back());
  }
  const Array result =
      Executor(kernel, options.executor)(arrays.front().queue(), arguments)["result"].reshape({});
  if (options.out != nullptr) {
    fill(*options.out, result, options.executor);
  }
  return options.out != nullptr ? *options.out : result;
}

/// A running sum loses more of each term the longer it runs. A GPU keeps so many that each stays
/// short; a processor keeps few, but has time to spare for wider ones while it waits for memory.
Reduction summation(std::string_view term, DType result, const Array& array) {
  constexpr std::int64_t short_sum = 1 << 14;
  const Target& target = array.queue().target();
  const bool is_long = !target.is_gpu && target.has_float64 && array.size() > short_sum;
  const bool rounds = result.is_float() || result.is_complex();
  return {"sum", term, rounds ? promote(result, is_long ? float64 : float32) : result, result};
}

Array product_sum(std::string_view term, const Array& a, const Array& b,
                  const ArrayOptions& options) {
  runtime::expect_same_context(a.queue(), b.context(), "an operand");
  if (a.shape() != b.shape()) {
    throw Error(ErrorCode::argument_value,
                fmt::format("a dot product needs equal shapes, not ({}) and ({})",
                            fmt::join(a.shape(), ", "), fmt::join(b.shape(), ", ")));
  }
  const DType type = options.dtype.known() ? options.dtype : promote(a.dtype(), b.dtype());
  return reduce_all(
      summation(type.is_complex() ? term : "{0}*{1}", type.is_bool() ? int64 : type, a), {a, b},
      options);
}

Array extreme(std::string_view operation, const Array& array, const ArrayOptions& options) {
  if (array.size() == 0) {
    throw Error(ErrorCode::argument_value, fmt::format("an empty array has no {}", operation));
  }
  const DType type = array.dtype();
  return reduce_all({operation, "{0}", type.is_bool() ? int32 : type, type}, {array}, options);
}

}  // namespace

Array sum(const Array& array, const ArrayOptions& options) {
  const DType own = array.dtype();
  const DType usual = own.is_vector()                    ? own
                      : own.is_unsigned()                ? uint64
                      : own.is_signed() || own.is_bool() ? int64
                                                         : own;
  return reduce_all(summation("{0}", options.dtype.known() ? options.dtype : usual, array), {array},
                    options);
}

Array dot(const Array& a, const Array& b, const ArrayOptions& options) {
  return product_sum("{0}*{1}", a, b, options);
}

Array vdot(const Array& a, const Array& b, const ArrayOptions& options) {
  return product_sum("conj({0})*{1}", a, b, options);
}

Array min(const Array& array, const ArrayOptions& options) {
  return extreme("min", array, options);
}

Array max(const Array& array, const ArrayOptions& options) {
  return extreme("max", array, options);
}

Array any(const Array& array, const ArrayOptions& options) {
  return reduce_all({"any", "{0} != 0", array.dtype(), boolean}, {array}, options);
}

Array all(const Array& array, const ArrayOptions& options) {
  return reduce_all({"all", "{0} != 0", array.dtype(), boolean}, {array}, options);
}

}  // namespace treadle
