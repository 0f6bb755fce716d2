#include "treadle/tune/explain.hpp"

#include "cli/command.hpp"
#include "cli/kernel_job.hpp"
#include "support/format.hpp"
#include "treadle/io/file.hpp"

namespace treadle::cli {
namespace {

void run(const Options& options) {
  KernelJob job = read_job(options);
  const CommandQueue queue(options.text("--device"));
  const Arguments arguments = arguments_of(job, options);
  const Explanation explanation = explain(job.file.kernel, queue, arguments);
  if (options.has("--svg")) {
    write_file(options.text("--svg"), {to_svg(explanation)});
  }
  fmt::print("{}", to_string(explanation));
}

const Command command{"explain", "Shows a kernel's schedule, its rate and what bounds it.",
                      call_options({{"--svg", "FILE", "Also draw the roofline there"}}), run};

}  // namespace
}  // namespace treadle::cli
