#include "runtime/opencl/api.hpp"

#include <fmt/format.h>
#include <link.h>

#include <algorithm>
#include <array>
#include <limits>
#include <map>

#include "runtime/build.hpp"
#include "support/environment.hpp"
#include "treadle/support/error.hpp"

namespace treadle::runtime {
namespace opencl {
namespace {

/// A loader that the process has already, such as the one inside PyOpenCL, knows its drivers.
std::string loader_name() {
  std::string name = "libOpenCL.so.1";
  const auto look = [](dl_phdr_info* library, std::size_t, void* found) {
    const std::filesystem::path path = library->dlpi_name;
    const bool is_loader = path.filename().string().starts_with("libOpenCL");
    if (is_loader) {
      *static_cast<std::string*>(found) = path;
    }
    return is_loader ? 1 : 0;
  };
  dl_iterate_phdr(look, &name);
  return name;
}

const Api& loaded() {
  static const Api api = [] {
    const Library library = Library::open(loader_name());
    Api found{.is_loaded = true, .loaded_at_depth = fork_depth()};
#define TREADLE_FIND(name) found.is_loaded &= library.find(found.name, "cl" #name);
    TREADLE_OPENCL_FUNCTIONS(TREADLE_FIND)
#undef TREADLE_FIND
    return found;
  }();
  return api;
}

std::string name_of(cl_int status) {
  // clang-format off
#define TREADLE_STATUS(name) {CL_##name, #name}
  static const std::map<cl_int, std::string_view> names{
      TREADLE_STATUS(DEVICE_NOT_AVAILABLE), TREADLE_STATUS(COMPILER_NOT_AVAILABLE),
      TREADLE_STATUS(MEM_OBJECT_ALLOCATION_FAILURE), TREADLE_STATUS(OUT_OF_RESOURCES),
      TREADLE_STATUS(OUT_OF_HOST_MEMORY), TREADLE_STATUS(PROFILING_INFO_NOT_AVAILABLE),
      TREADLE_STATUS(IMAGE_FORMAT_NOT_SUPPORTED), TREADLE_STATUS(MISALIGNED_SUB_BUFFER_OFFSET),
      TREADLE_STATUS(EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST), TREADLE_STATUS(INVALID_VALUE),
      TREADLE_STATUS(INVALID_CONTEXT), TREADLE_STATUS(INVALID_COMMAND_QUEUE),
      TREADLE_STATUS(INVALID_MEM_OBJECT), TREADLE_STATUS(INVALID_IMAGE_SIZE),
      TREADLE_STATUS(INVALID_SAMPLER), TREADLE_STATUS(INVALID_BUILD_OPTIONS),
      TREADLE_STATUS(INVALID_ARG_INDEX), TREADLE_STATUS(INVALID_ARG_VALUE),
      TREADLE_STATUS(INVALID_ARG_SIZE), TREADLE_STATUS(INVALID_KERNEL_ARGS),
      TREADLE_STATUS(INVALID_WORK_GROUP_SIZE), TREADLE_STATUS(INVALID_WORK_ITEM_SIZE),
      TREADLE_STATUS(INVALID_GLOBAL_OFFSET), TREADLE_STATUS(INVALID_OPERATION),
      TREADLE_STATUS(INVALID_BUFFER_SIZE), TREADLE_STATUS(INVALID_GLOBAL_WORK_SIZE),
      TREADLE_STATUS(INVALID_DEVICE), TREADLE_STATUS(INVALID_EVENT),
      TREADLE_STATUS(INVALID_PROGRAM_EXECUTABLE), TREADLE_STATUS(INVALID_QUEUE_PROPERTIES),
      TREADLE_STATUS(INVALID_IMAGE_FORMAT_DESCRIPTOR), TREADLE_STATUS(MEM_COPY_OVERLAP)};
#undef TREADLE_STATUS
  // clang-format on
  const auto found = names.find(status);
  return found != names.end() ? std::string(found->second) : fmt::format("status {}", status);
}

template <class T>
T property(cl_device_id id, cl_device_info name) {
  return info<T>(cl().GetDeviceInfo, id, name);
}

/// Sizes come as 64 unsigned bits, and some drivers give all ones for "no limit".
std::int64_t size_property(cl_device_id id, cl_device_info name) {
  return static_cast<std::int64_t>(std::min<cl_ulong>(property<cl_ulong>(id, name), 1ULL << 60U));
}

Target target_of(cl_device_id id, std::string_view vendor) {
  Target target = named_target("opencl");
  const auto type = property<cl_device_type>(id, CL_DEVICE_TYPE);
  // A simulator claims to be every type.
  target.is_gpu = (type & CL_DEVICE_TYPE_GPU) != 0 && (type & CL_DEVICE_TYPE_CPU) == 0;
  if (!target.is_gpu) {
    target = host_target();
    target.backend = Backend::opencl;
  } else {
    target.warp_size = vendor.starts_with("Advanced Micro") ? 64
                       : vendor.starts_with("Intel")        ? 16
                                                            : 32;
  }
  target.cores = static_cast<int>(property<cl_uint>(id, CL_DEVICE_MAX_COMPUTE_UNITS));
  target.max_group_size = static_cast<int>(
      std::min<std::int64_t>(size_property(id, CL_DEVICE_MAX_WORK_GROUP_SIZE), 1 << 20));
  target.local_memory_bytes = size_property(id, CL_DEVICE_LOCAL_MEM_SIZE);
  target.has_float64 =
      property<std::string>(id, CL_DEVICE_EXTENSIONS).find("cl_khr_fp64") != std::string::npos;
  return target;
}

/// The loader passes a call of OpenCL 1.2 to an older driver unchecked, which then crashes.
bool can_run_kernels(cl_device_id id) {
  const auto is_old = [](const std::string& version) {
    return version.starts_with("OpenCL 1.0") || version.starts_with("OpenCL 1.1");
  };
  auto* platform = property<cl_platform_id>(id, CL_DEVICE_PLATFORM);
  return !is_old(info<std::string>(cl().GetPlatformInfo, platform, CL_PLATFORM_VERSION)) &&
         !is_old(property<std::string>(id, CL_DEVICE_VERSION)) &&
         property<cl_bool>(id, CL_DEVICE_AVAILABLE) != 0 &&
         property<cl_bool>(id, CL_DEVICE_COMPILER_AVAILABLE) != 0;
}

const Device* describe(cl_device_id id, std::string name, const Platform* platform) {
  const auto text = [&](cl_device_info key) { return property<std::string>(id, key); };
  const auto size = [&](cl_device_info key) { return size_property(id, key); };
  auto items = property<std::vector<std::size_t>>(id, CL_DEVICE_MAX_WORK_ITEM_SIZES);
  items.resize(3, 1);
  const auto along = [&](std::size_t axis) { return static_cast<std::int64_t>(items[axis]); };
  constexpr std::int64_t many = std::numeric_limits<std::int32_t>::max();
  const std::string vendor = text(CL_DEVICE_VENDOR);
  return new Device{
      .id = std::move(name),
      .name = text(CL_DEVICE_NAME),
      .vendor = vendor,
      .version = text(CL_DEVICE_VERSION),
      .driver_version = text(CL_DRIVER_VERSION),
      .extensions = text(CL_DEVICE_EXTENSIONS),
      .platform = platform,
      .target = target_of(id, vendor),
      .global_mem_size = size(CL_DEVICE_GLOBAL_MEM_SIZE),
      .max_mem_alloc_size = size(CL_DEVICE_MAX_MEM_ALLOC_SIZE),
      .max_constant_buffer_size = size(CL_DEVICE_MAX_CONSTANT_BUFFER_SIZE),
      .max_clock_frequency = static_cast<int>(property<cl_uint>(id, CL_DEVICE_MAX_CLOCK_FREQUENCY)),
      .max_work_item_sizes = {along(0), along(1), along(2)},
      .max_groups = {many, many, many},
      .offset_alignment = std::max(1U, property<cl_uint>(id, CL_DEVICE_MEM_BASE_ADDR_ALIGN) / 8),
      .image_support = property<cl_bool>(id, CL_DEVICE_IMAGE_SUPPORT) != 0,
      .max_image2d = {size(CL_DEVICE_IMAGE2D_MAX_WIDTH), size(CL_DEVICE_IMAGE2D_MAX_HEIGHT)},
      .max_image3d = {size(CL_DEVICE_IMAGE3D_MAX_WIDTH), size(CL_DEVICE_IMAGE3D_MAX_HEIGHT),
                      size(CL_DEVICE_IMAGE3D_MAX_DEPTH)},
      .handle = reinterpret_cast<std::intptr_t>(id)};
}

Platform* describe(cl_platform_id id) {
  const auto text = [&](cl_platform_info key) {
    return info<std::string>(cl().GetPlatformInfo, id, key);
  };
  return new Platform{.backend = Backend::opencl,
                      .name = text(CL_PLATFORM_NAME),
                      .vendor = text(CL_PLATFORM_VENDOR),
                      .version = text(CL_PLATFORM_VERSION),
                      .handle = id};
}

/// The handles from a `clGet...IDs` function; none if it fails, as it does when there are none.
template <class Handle, class Query, class... Arguments>
std::vector<Handle> list(Query query, Arguments... arguments) {
  cl_uint count = 0;
  if (query(arguments..., 0, nullptr, &count) != CL_SUCCESS || count == 0) {
    return {};
  }
  std::vector<Handle> handles(count);
  check(query(arguments..., count, handles.data(), nullptr), "list its devices");
  return handles;
}

Discovery discover() {
  if (!loaded().is_loaded) {
    return {.absence =
                "the OpenCL loader libOpenCL.so.1 is not installed "
                "(apt install ocl-icd-libopencl1 pocl-opencl-icd)"};
  }
  Discovery found{
      .absence =
          "no driver of OpenCL 1.2 or later has a device (apt install pocl-opencl-icd adds one)"};
  for (cl_platform_id platform_id : list<cl_platform_id>(cl().GetPlatformIDs)) {
    Platform* platform = describe(platform_id);
    for (cl_device_id id :
         list<cl_device_id>(cl().GetDeviceIDs, platform_id, cl_device_type{CL_DEVICE_TYPE_ALL})) {
      if (!can_run_kernels(id)) {
        continue;
      }
      auto name = fmt::format("opencl:{}:{}", found.platforms.size(), platform->devices.size());
      platform->devices.push_back(describe(id, std::move(name), platform));
    }
    found.platforms.push_back(platform);
  }
  return found;
}

}  // namespace

bool is_usable() { return loaded().is_loaded && loaded().loaded_at_depth == fork_depth(); }

const Api& cl() {
  const Api& api = loaded();
  if (!api.is_loaded) {
    throw Error(ErrorCode::device, discover_opencl().absence);
  }
  if (api.loaded_at_depth != fork_depth()) {
    refuse_after_fork("OpenCL");
  }
  return api;
}

void fail(cl_int status, std::string_view action) {
  const bool is_memory =
      status == CL_MEM_OBJECT_ALLOCATION_FAILURE || status == CL_OUT_OF_HOST_MEMORY;
  const bool is_argument = status <= CL_INVALID_ARG_INDEX && status >= CL_INVALID_GLOBAL_OFFSET;
  throw Error(is_memory     ? ErrorCode::out_of_memory
              : is_argument ? ErrorCode::argument_value
                            : ErrorCode::device,
              fmt::format("OpenCL could not {}: {}", action, name_of(status)));
}

const Device& device_for(cl_device_id id) {
  for (const Platform* platform : discover_opencl().platforms) {
    for (const Device* device : platform->devices) {
      if (id_of(*device) == id) {
        return *device;
      }
    }
  }
  if (!can_run_kernels(id)) {
    throw Error(ErrorCode::device,
                fmt::format("'{}' is unavailable, has no compiler or is older than OpenCL 1.2",
                            property<std::string>(id, CL_DEVICE_NAME)),
                "'treadle devices' lists the devices that work");
  }
  static std::mutex mutex;
  static auto& others = *new std::map<cl_device_id, const Device*>;
  const std::lock_guard lock(mutex);
  const Device*& device = others[id];
  if (device == nullptr) {
    check(cl().RetainDevice(id), "hold a device");
    device = describe(id, "opencl", describe(property<cl_platform_id>(id, CL_DEVICE_PLATFORM)));
  }
  return *device;
}

}  // namespace opencl

const Discovery& discover_opencl() {
  static const auto* const discovery = new Discovery(opencl::discover());
  return *discovery;
}

}  // namespace treadle::runtime
