#pragma once

#include <string>

#include "treadle/ir/kernel.hpp"
#include "treadle/support/target.hpp"

namespace treadle {

/// Two files that build and run with no Treadle.
struct ExportedKernel {
  /// The kernels and their launcher: C that uses OpenMP if enabled, CUDA for nvcc, or C that holds
  /// the OpenCL source and calls OpenCL.
  std::string source;
  /// For C and C++. It declares `launch_<name>`, which checks the sizes, allocates the global
  /// temporaries and starts the launches in order, and `launch_<name>_error`.
  std::string header;
};

struct ExportOptions {
  /// 64-bit offsets on a GPU too. Without them, the launcher refuses sizes that need them.
  bool wide_offsets = false;
};

/// The kernel with the schedule that it has. Throws Error as `lower` does.
[[nodiscard]] ExportedKernel export_kernel(const Kernel& kernel, const Target& target,
                                           const ExportOptions& options = {});

}  // namespace treadle
