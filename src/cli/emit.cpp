#include "cli/kernel_job.hpp"
#include "treadle/emit/export.hpp"
#include "treadle/emit/generate.hpp"
#include "treadle/io/file.hpp"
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
  if (!options.has("--header")) {
    write_output(options, generate_code_v2(kernel, target).device_code());
    return;
  }
  const ExportedKernel files =
      export_kernel(kernel, target, {.wide_offsets = options.has("--wide-offsets")});
  write_output(options, files.source);
  write_file(options.text("--header"), {files.header});
}

const Command command{
    "emit", "Writes a kernel file's source code.",
    kernel_options(
        {{"--target,-t", "TARGET",
          "c, avx2, avx512, neon, cpu, opencl, cuda or sm_NN. Default: the kernel's own"},
         {"--auto-schedule", "", "Schedules a kernel that has no schedule, for the sizes given"},
         {"--header", "FILE", "Adds a launcher to the source, and writes the C header for it"},
         {"--wide-offsets", "", "Lets the launcher take arrays of over 2^31 elements on a GPU"},
         {"--output,-o", "FILE", "Default: standard output"}}),
    emit_kernel};

}  // namespace
}  // namespace treadle::cli
