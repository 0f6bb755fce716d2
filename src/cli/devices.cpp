#include <fmt/format.h>

#include "cli/command.hpp"
#include "treadle/runtime/device.hpp"
#include "treadle/support/error.hpp"

namespace treadle::cli {
namespace {

void list_devices(const Options& /*options*/) {
  constexpr double gibibyte = 1 << 30;
  const Device* chosen = nullptr;
  try {
    chosen = &find_device();
  } catch (const Error& error) {
    // The list is what mends the variable.
    fmt::print(stderr, "warning: TREADLE_DEVICE: {}\n", error.diagnostic().message);
  }
  for (const Device* device : get_devices()) {
    fmt::print("{:<12} {}, {} {}, {:.1f} GiB{}\n", device->id, device->name, device->target.cores,
               device->target.is_gpu ? "multiprocessors" : "threads",
               static_cast<double>(device->global_mem_size) / gibibyte,
               device == chosen ? " (default)" : "");
  }
}

const Command command{"devices", "Lists the devices that kernels can run on.", {}, list_devices};

}  // namespace
}  // namespace treadle::cli
