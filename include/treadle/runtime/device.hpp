#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "treadle/support/target.hpp"

namespace treadle {

namespace runtime {
class Driver;
}

struct Device;

/// Devices that share a driver. Platforms and devices live as long as the process.
struct Platform {
  Backend backend = Backend::cpu;
  std::string name;
  std::string vendor;
  std::string version;
  std::vector<const Device*> devices;
  void* handle = nullptr;  ///< The `cl_platform_id`.
};

struct Device {
  std::string id;  ///< What `find_device` takes: "cpu", "cuda:0", "opencl:0:1".
  std::string name;
  std::string vendor;
  std::string version;
  std::string driver_version;
  std::string extensions;
  const Platform* platform = nullptr;
  Target target;

  std::int64_t global_mem_size = 0;
  std::int64_t max_mem_alloc_size = 0;
  std::int64_t max_constant_buffer_size = 0;
  int max_clock_frequency = 0;  ///< In MHz; 0 if unknown.
  std::array<std::int64_t, 3> max_work_item_sizes{};
  std::array<std::int64_t, 3> max_groups{};
  /// A launch takes memory only at offsets that are multiples of this many bytes. 1 but on OpenCL.
  std::int64_t offset_alignment = 1;
  bool image_support = true;
  std::array<std::int64_t, 2> max_image2d{};  ///< Width, height.
  std::array<std::int64_t, 3> max_image3d{};
  std::intptr_t handle = 0;  ///< The `cl_device_id` or the CUDA ordinal.

  [[nodiscard]] Backend backend() const { return target.backend; }
};

/// The platforms of one back end; none if its driver is absent. Loads only that driver.
[[nodiscard]] const std::vector<const Platform*>& get_platforms(Backend backend);
/// Every device: `cpu`, then CUDA's, then OpenCL's.
[[nodiscard]] std::vector<const Device*> get_devices();

/// The device named "cpu", "cuda", "cuda:1", "opencl", "opencl:0" or "opencl:0:1". "cpu:avx2" and
/// "cpu:generic" are this processor held to fewer instructions. An empty name stands for
/// $TREADLE_DEVICE, else a GPU, else "cpu". Where a name leaves a choice among GPUs, the local rank
/// from an MPI launcher makes it. Throws Error, with the reason, if there is no such device.
[[nodiscard]] const Device& find_device(std::string_view name = {});

/// One device and the memory on it. Copies share the context, and so do all that are made from
/// the same device. Like every handle of the runtime, it may be used from several threads at once.
class Context {
 public:
  explicit Context(const Device& device);
  explicit Context(std::string_view device_name) : Context(find_device(device_name)) {}
  explicit Context(std::shared_ptr<runtime::Driver> driver) : driver_(std::move(driver)) {}
  /// Shares a `cl_context` that others made, for one of its devices.
  [[nodiscard]] static Context from_opencl(void* context, void* device = nullptr);

  [[nodiscard]] const Device& device() const;
  [[nodiscard]] const Target& target() const { return device().target; }
  /// The `cl_context` or `CUcontext`; null on `cpu`.
  [[nodiscard]] void* handle() const;
  /// Differs between any two contexts of a process, living or dead: a key for compiled modules.
  [[nodiscard]] std::uint64_t id() const;
  /// Whether the memory of one is valid in the other.
  [[nodiscard]] bool shares_memory_with(const Context& other) const;
  [[nodiscard]] const std::shared_ptr<runtime::Driver>& driver() const { return driver_; }

  friend bool operator==(const Context&, const Context&) = default;

 private:
  std::shared_ptr<runtime::Driver> driver_;
};

/// A context on an OpenCL device ($PYOPENCL_CTX chooses, else a GPU is preferred), or on `cpu`
/// where there is none.
[[nodiscard]] Context create_some_context();

}  // namespace treadle
