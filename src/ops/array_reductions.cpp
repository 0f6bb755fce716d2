#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "ops/array_kernels.hpp"
#include "support/format.hpp"
#include "treadle/parse/make_kernel.hpp"
#include "treadle/support/error.hpp"
#include "treadle/transform/loops.hpp"

namespace treadle {
namespace {

struct Reduction {
  std::string_view operation;
  std::string_view term;  ///< With {0} and {1} for the elements of the arrays.
  DType result;
};

/// A running sum loses more of each term the longer it runs. This many keep each one short.
constexpr std::int64_t block_length = 1 << 14;

/// How a reduction runs: in blocks that each keep several sums, or as `auto_schedule` chooses.
struct Method {
  DType work;              ///< The type that the elements are converted to.
  std::int64_t lanes = 0;  ///< A processor's sums for each block, in vectors.
  std::int64_t items = 0;  ///< A GPU's, one for each work item.
};

Method method_for(const Reduction& reduction, const Array& array, std::size_t rank) {
  const DType result = reduction.result;
  const Target& target = array.queue().target();
  const bool rounds = reduction.operation == "sum" && (result.is_float() || result.is_complex());
  const DType work = rounds ? promote(result, float32) : result.is_bool() ? array.dtype() : result;
  const bool is_plain = rank == 1 && !work.is_vector() && !work.is_complex() && !result.is_bool();
  if (target.is_gpu) {
    const bool fills_the_gpu = array.size() >= 4 * block_length * target.cores;
    return {.work = work,
            .items = is_plain && fills_the_gpu ? std::min(512, target.max_group_size) : 0};
  }
  if (array.size() <= block_length) {
    return {work};
  }
  if (is_plain && target.backend == Backend::cpu) {
    return {
        .work = work,
        .lanes = std::min<std::int64_t>(std::int64_t{4} * target.vector_bytes / work.bytes(), 64)};
  }
  // A processor keeps few sums, so they run long and need the wider type.
  return {rounds && target.has_float64 ? promote(work, float64) : work};
}

Kernel make_reduction(const Reduction& reduction, const Method& method, std::size_t rank) {
  const ops::Box box(rank);
  const auto element = [&](std::string_view name) {
    return fmt::format("{}({}[{}])", method.work, name, box.indices);
  };
  const std::string term = fmt::format(fmt::runtime(reduction.term), element("a"), element("b"));
  Kernel kernel = make_kernel(
      box.domain, fmt::format("result[0] = {}(({}), {})", reduction.operation, box.indices, term),
      {global_arg("result", reduction.result, {1})},
      {.name = fmt::format("array_{}", reduction.operation)});
  if (method.lanes == 0 && method.items == 0) {
    return kernel;
  }
  kernel = split_iname(kernel, "i0", block_length, {.outer_tag = "g.0"});
  if (method.lanes != 0) {
    return split_iname(kernel, "i0_inner", method.lanes, {.inner_tag = "vec", .slabs = {0, 1}});
  }
  constexpr std::int64_t loads_in_flight = 8;
  kernel = split_iname(kernel, "i0_inner", loads_in_flight * method.items, {.slabs = {0, 1}});
  return split_iname(kernel, "i0_inner_inner", method.items,
                     {.outer_tag = "unr", .inner_tag = "l.0"});
}

/// Over the elements of `array`, and those of `partner` unless it is null.
Array reduce_all(const Reduction& reduction, const Array& array, const Array* partner,
                 const ArrayOptions& options) {
  static const std::array<Symbol, 2> names{"a", "b"};
  ops::Operands arguments(names.size(), array.shape());
  arguments.add(names[0], array);
  if (partner != nullptr) {
    arguments.add(names[1], *partner);
  }
  const std::size_t rank = arguments.merge_axes(&array);
  const Method method = method_for(reduction, array, rank);
  const ops::KernelKey key{reduction.operation,
                           reduction.term,
                           {method.work, reduction.result},
                           {static_cast<std::int64_t>(rank), method.lanes, method.items}};
  const auto make = [&] { return make_reduction(reduction, method, rank); };
  Array result =
      (*arguments.call(key, std::cref(make), options.executor)).with_layout({reduction.result});
  if (options.out == nullptr) {
    return result;
  }
  fill(*options.out, result, options.executor);
  return *options.out;
}

Array product_sum(std::string_view term, const Array& a, const Array& b,
                  const ArrayOptions& options) {
  if (a.shape() != b.shape()) {
    throw Error(ErrorCode::argument_value,
                fmt::format("a dot product needs equal shapes, not ({}) and ({})",
                            fmt::join(a.shape(), ", "), fmt::join(b.shape(), ", ")));
  }
  const DType type = options.dtype.known() ? options.dtype : promote(a.dtype(), b.dtype());
  return reduce_all({"sum", type.is_complex() ? term : "{0}*{1}", type.is_bool() ? int64 : type}, a,
                    &b, options);
}

Array extreme(std::string_view operation, const Array& array, const ArrayOptions& options) {
  if (array.size() == 0) {
    throw Error(ErrorCode::argument_value, fmt::format("an empty array has no {}", operation));
  }
  if (array.dtype().is_bool()) {
    return operation == "max" ? any(array, options) : all(array, options);
  }
  return reduce_all({operation, "{0}", array.dtype()}, array, nullptr, options);
}

}  // namespace

Array sum(const Array& array, const ArrayOptions& options) {
  const DType own = array.dtype();
  const DType usual = own.is_vector()                    ? own
                      : own.is_unsigned()                ? uint64
                      : own.is_signed() || own.is_bool() ? int64
                                                         : own;
  return reduce_all({"sum", "{0}", options.dtype.known() ? options.dtype : usual}, array, nullptr,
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
  return reduce_all({"any", "{0} != 0", boolean}, array, nullptr, options);
}

Array all(const Array& array, const ArrayOptions& options) {
  return reduce_all({"all", "{0} != 0", boolean}, array, nullptr, options);
}

}  // namespace treadle
