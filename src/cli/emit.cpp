#include "cli/kernel_job.hpp"
#include "treadle/emit/generate.hpp"
#include "treadle/schedule/auto_schedule.hpp"
#include "treadle/support/number.hpp"

namespace treadle::cli {
namespace {

Sizes sizes_of(const KernelJob& job) {
  Sizes sizes;
  for (const auto& [name, value] : job.values) {
    if (value.dtype().is_signed()) {
      sizes[name] = Number(value.dtype(), value.data()).to_integer();
    }
  }
  return sizes;
}

Target target_of(const Options& options, const Kernel& kernel) {
  const Language language = kernel.settings().target;
  return named_target(options.text("--target", language == Language::opencl ? "opencl"
                                               : language == Language::cuda ? "cuda"
                                                                            : "c"));
}

void emit_kernel(const Options& options) {
  const KernelJob job = read_job(options);
  const Target target = target_of(options, job.file.kernel);
  const Kernel kernel = options.has("--auto-schedule")
                            ? auto_schedule(job.file.kernel, target, sizes_of(job))
                            : job.file.kernel;
  write_output(options, generate_code_v2(kernel, target).device_code());
}

const Command command{
    "emit", "Writes a kernel file's source code.",
    kernel_options(
        {{"--target,-t", "TARGET", "c, opencl, cuda or sm_NN. Default: the kernel's own"},
         {"--auto-schedule", "", "Schedules a kernel that has no schedule, for the sizes given"},
         {"--output,-o", "FILE", "Default: standard output"}}),
    emit_kernel};

}  // namespace
}  // namespace treadle::cli
