#pragma once

#include <vector>

#include "python/bindings.hpp"
#include "python/interop.hpp"
#include "treadle/runtime/executor.hpp"

namespace treadle::python {

/// The keyword arguments of a call, converted.
struct CallArguments {
  struct Source {
    nb::handle object{};
    bool is_numpy = false;
    std::vector<ArrayArgument> parts{};  ///< If it lists an array for each index of a `sep` axis.
  };
  Arguments arguments;
  std::vector<Source> sources;  ///< What each argument was made from.
  bool has_host_array = false;
  bool has_device_array = false;

  /// Leaves out a value of None. Throws Error for one that is neither an array nor a number.
  void add(const Kernel& kernel, const CommandQueue& queue, Symbol name, nb::handle object);
};

[[nodiscard]] CallArguments to_arguments(const Kernel& kernel, const CommandQueue& queue,
                                         const nb::dict& keywords);

/// Options under which long work lets other Python threads run.
[[nodiscard]] ExecutorOptions executor_options();

}  // namespace treadle::python
