#include <algorithm>
#include <filesystem>

#include "cli/kernel_job.hpp"
#include "support/format.hpp"
#include "treadle/analysis/call.hpp"
#include "treadle/analysis/counts.hpp"
#include "treadle/io/npy.hpp"
#include "treadle/support/error.hpp"
#include "treadle/transform/registry.hpp"
#include "treadle/verify/auto_test.hpp"

namespace treadle::cli {
namespace {

using Paths = std::map<std::string, std::string>;

/// Refuses before the run what would leave only some of the outputs written.
void check_outputs(const Kernel& kernel, const Paths& outputs) {
  std::vector<std::string> names;
  for (std::size_t k = 0; k < kernel.arguments().size(); ++k) {
    if (argument_uses(kernel)[k].is_output) {
      names.push_back(kernel.arguments()[k]->name.str());
    }
  }
  for (const auto& [name, path] : outputs) {
    if (std::ranges::find(names, name) == names.end()) {
      throw Error(ErrorCode::unknown_argument,
                  fmt::format("kernel '{}' has no output '{}'", kernel.name(), name),
                  suggest(name, names));
    }
    const std::filesystem::path file = std::filesystem::absolute(path);
    if (!is_directory(file.parent_path()) || is_directory(file)) {
      throw Error(ErrorCode::file, fmt::format("'{}' cannot be written", path),
                  "name a file in a folder that exists");
    }
  }
}

double gigabytes_of(const HostArguments& arrays) {
  double bytes = 0;
  for (const auto& entry : arrays) {
    bytes += static_cast<double>(entry.second.bytes());
  }
  return bytes / 1e9;
}

/// Nothing if the count depends on data.
std::optional<double> gigaflops_of(const Kernel& scheduled, const HostArguments& values) {
  std::vector<GivenArgument> given;
  for (const auto& [name, value] : values) {
    if (scheduled.variable(name).kind == VariableKind::value) {
      given.push_back({name, Number(value.dtype(), value.data())});
    } else {
      given.push_back({name, ArrayLayout{value.dtype(), value.shape()}});
    }
  }
  const Kernel written = without_schedule(scheduled);
  const Call call = match_call(written, given);
  const Sizes sizes(call.sizes.begin(), call.sizes.end());
  double total = 0;
  for (const auto& [operation, count] : get_op_map(call.kernel)) {
    if (!std::ranges::all_of(count.parameters(),
                             [&](Symbol size) { return sizes.contains(size); })) {
      return std::nullopt;
    }
    total +=
        operation.dtype.real_part().is_float() ? static_cast<double>(count.evaluate(sizes)) : 0;
  }
  return total > 0 ? std::optional(total / 1e9) : std::nullopt;
}

HostArguments check_and_time(const KernelJob& job, const CommandQueue& queue, bool do_check) {
  const Kernel& kernel = job.file.kernel;
  AutoTestResult result = auto_test_vs_ref(
      kernel, queue, kernel, {.parameters = job.values, .weak = job.weak, .do_check = do_check});
  result.rates.push_back((gigabytes_of(job.values) + gigabytes_of(result.outputs)) /
                         result.elapsed_wall);
  result.op_label.emplace_back("GB");
  if (const auto gigaflops = gigaflops_of(kernel, job.values)) {
    result.rates.push_back(*gigaflops / result.elapsed_wall);
    result.op_label.emplace_back("GFLOP");
  }
  fmt::print("{} on {} ({}): {}, {}\n", kernel.name(), queue.device().id, queue.device().name,
             do_check ? "correct" : "not checked", to_string(result));
  return std::move(result.outputs);
}

void run_once(const Kernel& kernel, const CommandQueue& queue, const Arguments& arguments,
              const Paths& paths) {
  const Results results = treadle::run(kernel, queue, arguments);
  queue.finish();
  for (const auto& [name, array] : results.outputs) {
    fmt::print("{}: {} ({})\n", name, array.dtype(), fmt::join(array.shape(), ", "));
  }
  for (const auto& [name, path] : paths) {
    if (const Array& array = results[name]; array.is_host() && array.layout().is_contiguous()) {
      write_npy(path, array.dtype(), array.shape(), array.address());
    } else {
      write_npy(path, array.get());
    }
  }
}

void run_kernel(const Options& options) {
  KernelJob job = read_job(options);
  const Paths paths = options.pairs("--output");
  check_outputs(job.file.kernel, paths);
  const CommandQueue queue(options.text("--device"));
  const Arguments arguments = arguments_of(job, options);
  if (options.has("--input") && !options.has("--check")) {
    run_once(job.file.kernel, queue, arguments, paths);
    return;
  }
  // What is missing must not be drawn beside real inputs.
  static_cast<void>(Executor(job.file.kernel).bind(queue, arguments));
  const HostArguments outputs = check_and_time(job, queue, !options.has("--no-check"));
  for (const auto& [name, path] : paths) {
    write_npy(path, outputs.at(name));
  }
}

const Command command{
    "run",
    "Runs a kernel file. With no inputs it draws random ones, checks the result and times it.",
    call_options({{"--output,-o", "NAME=FILE", "Writes an output as a .npy file", true},
                  {"--check", "", "Checks and times a run on given inputs too"},
                  {"--no-check", "", "Only times a run on random inputs"}}),
    run_kernel};

}  // namespace
}  // namespace treadle::cli
