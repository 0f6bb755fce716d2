#include "treadle/tune/tune.hpp"

#include <unistd.h>

#include <csignal>

#include "cli/command.hpp"
#include "cli/kernel_job.hpp"

namespace treadle::cli {
namespace {

volatile std::sig_atomic_t interrupted = 0;

void run(const Options& options) {
  KernelJob job = read_job(options);
  const CommandQueue queue(options.text("--device"));
  const Arguments arguments = arguments_of(job, options);
  // A second Ctrl-C ends the program.
  std::signal(SIGINT, [](int) {
    interrupted = 1;
    std::signal(SIGINT, SIG_DFL);
  });
  job.file.kernel = tune(job.file.kernel, queue, arguments,
                         {.budget = options.number("--budget", TuneOptions{}.budget),
                          .remember = !options.has("--again"),
                          .progress_bar = isatty(STDERR_FILENO) != 0,
                          .keep_going = [](const TuneProgress&) { return interrupted == 0; }});
  write_output(options,
               options.has("--python") ? to_python_text(job.file.kernel) : to_file_text(job.file));
}

const Command command{
    "tune", "Searches for the fastest schedule, and writes the kernel file with it.",
    call_options({{"--budget", "SECONDS", "How long to search; 10 by default"},
                  {"--again", "", "Search even if a result is remembered"},
                  {"--python", "", "Write a Python script instead"},
                  {"--output,-o", "FILE", "Where to write; standard output by default"}}),
    run};

}  // namespace
}  // namespace treadle::cli
