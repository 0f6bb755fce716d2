#include "treadle/runtime/device.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <map>
#include <mutex>

#include "runtime/driver.hpp"
#include "runtime/pool.hpp"
#include "support/environment.hpp"
#include "treadle/support/error.hpp"

namespace treadle {
namespace {

using Devices = std::vector<const Device*>;

const runtime::Discovery& discover(Backend backend) {
  return backend == Backend::cpu      ? runtime::discover_cpu()
         : backend == Backend::opencl ? runtime::discover_opencl()
                                      : runtime::discover_cuda();
}

Devices devices_of(Backend backend) {
  Devices devices;
  for (const Platform* platform : discover(backend).platforms) {
    devices.insert(devices.end(), platform->devices.begin(), platform->devices.end());
  }
  return devices;
}

/// This rank's GPU among `devices`, or else the first of them.
const Device& choose(const Devices& devices) {
  Devices gpus = devices;
  std::erase_if(gpus, [](const Device* device) { return !device->target.is_gpu; });
  return gpus.empty() ? *devices.front() : *gpus[local_rank().rank % gpus.size()];
}

/// Loading OpenCL's drivers takes longer than many jobs, so it is skipped where no GPU can be.
bool has_gpu_node() {
  const auto nodes = {"/dev/dri", "/dev/kfd", "/dev/nvidiactl", "/dev/dxg", "/dev/mali0"};
  return std::ranges::any_of(nodes, [](const char* node) { return access(node, F_OK) == 0; });
}

const Device& best_device() {
  if (const Devices cuda = devices_of(Backend::cuda); !cuda.empty() && has_cuda_compiler()) {
    return choose(cuda);
  }
  if (has_gpu_node()) {
    if (const Devices opencl = devices_of(Backend::opencl);
        !opencl.empty() && choose(opencl).target.is_gpu) {
      return choose(opencl);
    }
  }
  return *devices_of(Backend::cpu).front();
}

[[noreturn]] void refuse_device(std::string_view name, Backend backend) {
  std::vector<std::string> present;
  for (const Device* device : devices_of(backend)) {
    present.push_back(fmt::format("'{}' ({})", device->id, device->name));
  }
  const std::string reason = present.empty()
                                 ? discover(backend).absence
                                 : fmt::format("those present are {}", fmt::join(present, ", "));
  throw Error(ErrorCode::device, fmt::format("there is no device '{}': {}", name, reason),
              "'treadle devices' lists the devices; 'cpu' needs no driver");
}

/// Whether one part of $PYOPENCL_CTX, a position or part of a name, selects this entry.
bool selects(std::string_view part, std::size_t position, std::string_view name) {
  std::size_t number = 0;
  if (std::from_chars(part.data(), part.data() + part.size(), number).ec == std::errc{}) {
    return number == position;
  }
  const auto lower = [](unsigned char letter) { return std::tolower(letter); };
  return part.empty() || !std::ranges::search(name, part, {}, lower, lower).empty();
}

const Device& pyopencl_choice(std::string_view choice) {
  const std::size_t colon = std::min(choice.find(':'), choice.size());
  const std::string_view device_part = choice.substr(std::min(colon + 1, choice.size()));
  const auto& platforms = get_platforms(Backend::opencl);
  for (std::size_t p = 0; p < platforms.size(); ++p) {
    const Devices& devices = platforms[p]->devices;
    for (std::size_t d = 0; d < devices.size(); ++d) {
      if (selects(choice.substr(0, colon), p, platforms[p]->name) &&
          selects(device_part, d, devices[d]->name)) {
        return *devices[d];
      }
    }
  }
  refuse_device(fmt::format("PYOPENCL_CTX={}", choice), Backend::opencl);
}

std::shared_ptr<runtime::Driver> shared_driver(const Device& device) {
  static std::mutex mutex;
  // Never destroyed: at exit, a vendor's driver may be gone before static objects are.
  static auto& drivers = *new std::map<const Device*, std::shared_ptr<runtime::Driver>>;
  const std::lock_guard lock(mutex);
  auto& driver = drivers[&device];
  if (!driver) {
    driver = device.backend() == Backend::cpu      ? runtime::open_cpu(device)
             : device.backend() == Backend::opencl ? runtime::open_opencl(device)
                                                   : runtime::open_cuda(device);
    driver->is_lasting = true;
  }
  return driver->context().driver();
}

std::atomic<std::uint64_t> last_context_id = 0;

}  // namespace

const std::vector<const Platform*>& get_platforms(Backend backend) {
  return discover(backend).platforms;
}

std::vector<const Device*> get_devices() {
  Devices all;
  for (const Backend backend : {Backend::cpu, Backend::cuda, Backend::opencl}) {
    std::ranges::copy(devices_of(backend), std::back_inserter(all));
  }
  return all;
}

const Device& find_device(std::string_view name) {
  if (name.empty()) {
    name = environment("TREADLE_DEVICE");
  }
  if (name.empty()) {
    return best_device();
  }
  const std::string_view kind = name.substr(0, name.find(':'));
  const std::vector<std::string> kinds{"cpu", "opencl", "cuda"};
  const auto known = std::ranges::find(kinds, kind);
  if (known == kinds.end()) {
    throw Error(ErrorCode::device, fmt::format("there is no device '{}'", name),
                suggest(kind, kinds) + " ('treadle devices' lists the devices)");
  }
  const auto backend = static_cast<Backend>(known - kinds.begin());
  if (backend == Backend::cpu && name != kind && name != "cpu:0") {
    return runtime::restricted_cpu(name.substr(kind.size() + 1));
  }
  const std::string prefix = fmt::format("{}:", backend == Backend::cpu ? kind : name);
  Devices devices = devices_of(backend);
  std::erase_if(devices, [&](const Device* one) { return !(one->id + ':').starts_with(prefix); });
  if (devices.empty()) {
    refuse_device(name, backend);
  }
  return choose(devices);
}

runtime::Driver::Driver(const Device& device, void* handle)
    : device(device), handle(handle), id(++last_context_id), pool(std::make_shared<Pool>(*this)) {}

Context::Context(const Device& device) : driver_(shared_driver(device)) {}

const Device& Context::device() const { return driver_->device; }

void* Context::handle() const { return driver_->handle; }

std::uint64_t Context::id() const { return driver_->id; }

bool Context::shares_memory_with(const Context& other) const { return handle() == other.handle(); }

Context create_some_context() {
  const Devices devices = devices_of(Backend::opencl);
  if (devices.empty()) {
    return Context("cpu");
  }
  const std::string_view choice = environment("PYOPENCL_CTX");
  return Context(choice.empty() ? choose(devices) : pyopencl_choice(choice));
}

}  // namespace treadle
