#include "cli/kernel_job.hpp"

#include "schedule/strategy.hpp"
#include "support/format.hpp"
#include "treadle/analysis/call.hpp"
#include "treadle/io/npy.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/parse/expression.hpp"
#include "treadle/support/error.hpp"
#include "treadle/transform/settings.hpp"
#include "treadle/verify/auto_test.hpp"

namespace treadle::cli {
namespace {

std::complex<double> constant_of(const Expr& expr) {
  if (is_literal(expr)) {
    return expr.is(Op::integer) ? static_cast<double>(expr->integer) : expr->number;
  }
  if (expr.is(Op::negate)) {
    return -constant_of(expr.operand(0));
  }
  if (!expr.is(Op::add) && !expr.is(Op::subtract)) {
    throw Error(ErrorCode::argument_value, "it is not a number");
  }
  const double sign = expr.is(Op::add) ? 1 : -1;
  return constant_of(expr.operand(0)) + sign * constant_of(expr.operand(1));
}

/// A literal, a complex number, or integer arithmetic such as `80*2**20`.
Number parse_number(const std::string& text) {
  const Expr expr = parse_expression(text);
  if (const auto whole = constant_index(expr)) {
    return expr->type == uint64 ? Number(static_cast<std::uint64_t>(*whole)) : Number(*whole);
  }
  const std::complex<double> value = constant_of(expr);
  return value.imag() == 0 ? Number(value.real()) : Number(value);
}

void set_value(KernelJob& job, Symbol name, const std::string& text) {
  const Variable& argument = job.file.kernel.variable(name);
  if (!argument.is_argument() || !argument.axes.empty()) {
    throw Error(ErrorCode::argument_type, fmt::format("'{}' is not a scalar argument", name),
                "an array comes from --input NAME=FILE.npy");
  }
  try {
    const Number written = parse_number(text);
    const Number number = argument.dtype.known() ? written.as(argument.dtype) : written;
    job.values[name] = HostArray(number.dtype(), {}, number.data());
  } catch (const Error& error) {
    throw Error(ErrorCode::argument_value,
                fmt::format("'{}' cannot be {}: {}", name, text, error.diagnostic().message),
                "give a number such as 1000, 2**20, 0.5 or 1+2j");
  }
  if (!argument.dtype.known()) {
    job.weak.push_back(name);
  }
}

DTypes dtypes_of(const Options& options) {
  DTypes dtypes;
  for (const auto& [names, text] : options.pairs("--dtype")) {
    const std::optional<DType> type = parse_dtype(text);
    if (!type) {
      throw Error(ErrorCode::type, fmt::format("there is no type '{}'", text),
                  "use NumPy's names, such as float32 or int64");
    }
    dtypes.emplace_back(names, *type);
  }
  return dtypes;
}

std::vector<Option> joined(std::vector<Option> options, const std::vector<Option>& more) {
  options.insert(options.end(), more.begin(), more.end());
  return options;
}

}  // namespace

std::vector<Option> kernel_options(const std::vector<Option>& more) {
  return joined({{"file", "FILE", "A kernel file"},
                 {"--param,-p", "NAME=VALUE", "A size or another scalar", true},
                 {"--dtype", "NAMES=TYPE", "The type of arguments, as in x,y=float32", true}},
                more);
}

std::vector<Option> call_options(const std::vector<Option>& more) {
  return kernel_options(joined(
      {device_option(),
       {"--input,-i", "NAME=FILE", "An array from a .npy file. With none, inputs are random", true},
       {"--seed", "N", "Of the random inputs"}},
      more));
}

KernelJob read_job(const Options& options) {
  KernelJob job{.file = read_kernel_file(options.text("file"))};
  if (options.has("--dtype")) {
    job.file.kernel = add_dtypes(job.file.kernel, dtypes_of(options));
  }
  for (const auto& [name, text] : options.pairs("--param")) {
    set_value(job, name, text);
  }
  Symbols sizes_given;
  for (const auto& [name, path] : options.pairs("--input")) {
    for (const Axis& axis : job.file.kernel.variable(name).axes) {
      const Symbols sizes = axis.extent.null() ? Symbols{} : free_names(axis.extent);
      sizes_given.insert(sizes_given.end(), sizes.begin(), sizes.end());
    }
    if (!job.values.emplace(name, read_npy(path)).second) {
      throw Error(ErrorCode::argument_value,
                  fmt::format("'{}' has both --param and --input", name));
    }
  }
  for (const auto& [name, text] : job.file.defaults) {
    if (!job.values.contains(name) && !contains(sizes_given, name)) {
      set_value(job, name, text);
    }
  }
  return job;
}

void assume_types(KernelJob& job) {
  const Kernel kernel = job.file.kernel;
  const Kernel typed = schedule::make_problem(kernel, host_target(), {}).typed;
  DTypes dtypes;
  for (std::size_t k = 0; k < kernel.arguments().size(); ++k) {
    const Symbol name = kernel.arguments()[k]->name;
    if (!kernel.variable(name).dtype.known() && argument_uses(kernel)[k].is_input &&
        !job.values.contains(name)) {
      dtypes.emplace_back(Names{name}, typed.variable(name).dtype);
    }
  }
  job.file.kernel = dtypes.empty() ? kernel : add_dtypes(kernel, dtypes);
}

Arguments arguments_of(KernelJob& job, const Options& options) {
  if (!options.has("--input")) {
    assume_types(job);
    job.values = random_arguments(job.file.kernel, job.values, options.count("--seed", 0));
  }
  Arguments arguments;
  for (const auto& [name, value] : job.values) {
    if (job.file.kernel.variable(name).kind != VariableKind::value || !value.shape().empty()) {
      arguments.emplace_back(name, value);
      continue;
    }
    const Number number(value.dtype(), value.data());
    if (!contains(job.weak, name)) {
      arguments.emplace_back(name, number);
    } else if (number.dtype().is_integer()) {
      arguments.emplace_back(name, Number::weak(number.to_integer()));
    } else if (number.dtype().is_float()) {
      arguments.emplace_back(name, Number::weak(number.to_complex().real()));
    } else {
      arguments.emplace_back(name, Number::weak(number.to_complex()));
    }
  }
  return arguments;
}

}  // namespace treadle::cli
