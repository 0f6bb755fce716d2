#pragma once

#include <vector>

#include "cli/command.hpp"
#include "treadle/parse/kernel_file.hpp"
#include "treadle/runtime/executor.hpp"
#include "treadle/verify/interpret.hpp"

/// What the commands that take a kernel file share.
namespace treadle::cli {

/// `file`, `--param` and `--dtype`, followed by `more`.
[[nodiscard]] std::vector<Option> kernel_options(const std::vector<Option>& more);
/// `kernel_options` with `--device`, `--input` and `--seed` too.
[[nodiscard]] std::vector<Option> call_options(const std::vector<Option>& more);

struct KernelJob {
  KernelFile file;       ///< Its kernel has the types of `--dtype`.
  HostArguments values;  ///< From `--input`, `--param` and the file's defaults.
  Symbols weak;          ///< The numbers among them that have no type of their own.
};

/// Throws Error for a bad file, and for a name or a value that does not fit the kernel.
[[nodiscard]] KernelJob read_job(const Options& options);

/// Gives the inputs that have no type and no value float64, or int32 if they are subscripts.
void assume_types(KernelJob& job);

/// The arguments of a call. If there is no `--input`, the inputs that lack a value are drawn.
[[nodiscard]] Arguments arguments_of(KernelJob& job, const Options& options);

}  // namespace treadle::cli
