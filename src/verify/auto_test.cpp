#include "treadle/verify/auto_test.hpp"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <utility>

#include "support/format.hpp"
#include "treadle/analysis/iteration.hpp"
#include "treadle/runtime/executor.hpp"
#include "treadle/support/error.hpp"
#include "verify/arguments.hpp"
#include "verify/machine.hpp"

namespace treadle {
namespace {

double seconds_of(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

HostArguments arguments_for(const Kernel& kernel, HostArguments all) {
  std::erase_if(all, [&](const auto& entry) {
    const Variable* declared = kernel.find_variable(entry.first);
    return declared == nullptr || !declared->is_argument();
  });
  return all;
}

/// The first elements of `array` in row-major order, followed by zeros.
HostArray resized(const HostArray& array, const Shape& shape) {
  if (array.shape() == shape) {
    return array;
  }
  HostArray result(array.dtype(), shape);
  std::memcpy(result.data(), array.data(), std::min(result.bytes(), array.bytes()));
  return result;
}

/// A copy on the device, laid out as declared so that no call has to rearrange it.
Array place_array(const CommandQueue& queue, const Variable& declared, const HostArray& values,
                  const HostArguments& sizes) {
  Shape strides;
  for (const Expr& stride : strides_of(declared)) {
    strides.push_back(verify::try_evaluate(stride, sizes).value_or(0) * values.dtype().bytes());
  }
  if (strides.size() != values.shape().size() || std::ranges::count(strides, 0) > 0) {
    return to_device(queue, values);
  }
  Array array(queue, {.dtype = values.dtype(), .shape = values.shape(), .strides = strides});
  array.set(values);
  return array;
}

/// A transformation may have reshaped an argument, as `split_array_axis` does.
Arguments place(const CommandQueue& queue, const Kernel& kernel, const HostArguments& all,
                const Symbols& weak) {
  Arguments arguments;
  for (const auto& [name, given] : arguments_for(kernel, all)) {
    const Variable& declared = kernel.variable(name);
    if (declared.kind == VariableKind::value) {
      arguments.emplace_back(name, verify::to_number(given, contains(weak, name)));
      continue;
    }
    const HostArray values =
        resized(given, verify::declared_shape(declared, all).value_or(given.shape()));
    if (declared.kind == VariableKind::image && !kernel.is_written(name)) {
      arguments.emplace_back(name, Image(queue, Array::view(values)));
    } else {
      arguments.emplace_back(name, place_array(queue, declared, values, all));
    }
  }
  return arguments;
}

HostArguments fetch(const Results& results) {
  HostArguments outputs;
  for (const auto& [name, array] : results.outputs) {
    outputs[name] = array.get();
  }
  return outputs;
}

/// A rough count of the nodes that the interpreter would evaluate.
double operations_of(const Kernel& kernel, const HostArguments& sizes) {
  constexpr std::int64_t unknown_length = 16;
  const auto length = [&](Symbol iname) {
    const LoopExtent extent = extent_of(kernel, iname);
    return static_cast<double>(
        verify::try_evaluate(extent.last - extent.first + 1, sizes).value_or(unknown_length));
  };
  const std::function<double(const Expr&)> count = [&](const Expr& expr) {
    double nodes = 1;
    for (const Expr& operand : expr->operands) {
      nodes += count(operand);
    }
    std::ranges::for_each(expr->inames, [&](Symbol iname) { nodes *= length(iname); });
    return nodes;
  };
  double total = 0;
  for (const Statement* statement : kernel.statements()) {
    double nodes = statement->value.null() ? 0 : count(statement->value);
    std::ranges::for_each(statement->within, [&](Symbol iname) { nodes *= length(iname); });
    total += nodes;
  }
  return total;
}

HostArguments run_reference(const Kernel& kernel, const Kernel& plain, const CommandQueue& queue,
                            const HostArguments& all, const Symbols& weak) {
  // Source that the user gives is written for the device.
  const bool has_source = !plain.settings().functions.empty();
  // Without its tags, a kernel whose work items exchange values means something else.
  if (!has_source && (operations_of(plain, all) <= interpreted_operations ||
                      !verify::find_exchanges(plain, kernel).empty())) {
    return interpret(kernel, arguments_for(plain, all), weak);
  }
  const CommandQueue& serial = has_source ? queue : CommandQueue::host();
  return fetch(Executor(plain, {.auto_schedule = false})(serial, place(serial, plain, all, weak)));
}

/// Adds the outputs that were left out. They start with random values, so
/// that an element which only one kernel writes is noticed.
void add_outputs(HostArguments& all, const Call& call, std::uint64_t seed) {
  for (const CallArgument& argument : call.arguments) {
    if (argument.is_array && argument.given < 0) {
      all[argument.name] =
          verify::random_array(argument.layout.dtype, argument.layout.shape, ~seed);
    }
  }
}

void check(const Kernel& typed, const HostArguments& got, const HostArguments& expected,
           const AutoTestOptions& options) {
  double tolerance = tolerance_of(float64);
  for (const Variable* variable : typed.variables()) {
    tolerance =
        std::max(tolerance, tolerance_of(variable->dtype.is_record() ? float32 : variable->dtype));
  }
  for (const auto& [name, reference] : expected) {
    std::optional<std::string> fault = "the kernel under test has no such output";
    if (got.contains(name)) {
      const HostArray ours = resized(got.at(name), reference.shape());
      fault = options.check_result ? options.check_result(ours, reference)
                                   : find_mismatch(ours, reference, tolerance);
    }
    if (fault) {
      throw Error({.code = ErrorCode::mismatch,
                   .message = fmt::format("kernel '{}': output '{}' differs from the reference",
                                          typed.name(), name),
                   .witness = *fault,
                   .help = "check that both kernels compute the same thing; if rounding explains "
                           "the difference, pass your own check_result"});
    }
  }
}

}  // namespace

AutoTestResult time_calls(const CommandQueue& queue, const std::function<void()>& call,
                          const AutoTestOptions& options) {
  const auto repeat = [&](std::int64_t rounds) {
    return seconds_of([&] {
      for (std::int64_t round = 0; round < rounds; ++round) {
        call();
      }
      queue.finish();
    });
  };
  repeat(options.warmup_rounds - 1);
  AutoTestResult result{.timing_rounds = 1, .op_label = options.op_label};
  double seconds = repeat(1);
  while (3 * seconds < options.timing_seconds) {
    result.timing_rounds *= 4;
    seconds = repeat(result.timing_rounds);
  }
  result.elapsed_wall = seconds / static_cast<double>(result.timing_rounds);
  for (const double count : options.op_count) {
    result.rates.push_back(count / result.elapsed_wall);
  }
  return result;
}

AutoTestResult auto_test_vs_ref(const Kernel& reference, const CommandQueue& queue,
                                const Kernel& test, const AutoTestOptions& options) {
  if (options.op_count.size() != options.op_label.size()) {
    throw Error(ErrorCode::argument_value, "op_count and op_label differ in length",
                "give one label for each count");
  }
  const Kernel plain = verify::as_first_written(reference);
  HostArguments all = random_arguments(plain, options.parameters, options.seed);
  const Call call = verify::match_host_call(plain, arguments_for(plain, all), options.weak);
  add_outputs(all, call, options.seed);

  const BoundCall bound = Executor(test).bind(queue, place(queue, test, all, options.weak));
  bound();
  queue.finish();
  HostArguments outputs = fetch(bound.results());
  double reference_seconds = 0;
  if (options.do_check) {
    HostArguments expected;
    reference_seconds =
        seconds_of([&] { expected = run_reference(reference, plain, queue, all, options.weak); });
    check(call.kernel, outputs, expected, options);
  }
  AutoTestResult result = time_calls(queue, [&] { bound(); }, options);
  result.ref_elapsed_wall = reference_seconds;
  result.outputs = std::move(outputs);
  return result;
}

std::string to_string(const AutoTestResult& result) {
  const double seconds = result.elapsed_wall;
  std::string text = seconds >= 1      ? fmt::format("{:.4g} s a call", seconds)
                     : seconds >= 1e-3 ? fmt::format("{:.4g} ms a call", seconds * 1e3)
                                       : fmt::format("{:.4g} us a call", seconds * 1e6);
  for (std::size_t k = 0; k < result.rates.size(); ++k) {
    text += fmt::format(", {:.4g} {}/s", result.rates[k], result.op_label.at(k));
  }
  return text;
}

}  // namespace treadle
