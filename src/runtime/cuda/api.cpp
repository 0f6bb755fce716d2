#include "runtime/cuda/api.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "runtime/build.hpp"
#include "support/environment.hpp"
#include "treadle/support/error.hpp"

namespace treadle::runtime {
namespace cuda {
namespace {

/// CUdevice_attribute.
enum Attribute : std::uint8_t {
  max_threads = 1,
  max_block_x = 2,
  max_grid_x = 5,
  constant_memory = 9,
  warp_size = 10,
  clock_rate = 13,
  multiprocessors = 16,
  texture2d_width = 22,
  texture3d_width = 24,
  l2_bytes = 38,
  capability_major = 75,
  capability_minor = 76,
  shared_memory_opt_in = 97,
};

int started_at_depth = 0;

std::string text_of(Status status) {
  const char* text = nullptr;
  cu().GetErrorString(status, &text);
  return fmt::format("{} (error {})", text != nullptr ? text : "unknown failure", status);
}

const Device* describe(int ordinal, const Platform* platform) {
  int device = 0;
  check(cu().DeviceGet(&device, ordinal), "find a device");
  const auto get = [&](int attribute) {
    int value = 0;
    check(cu().DeviceGetAttribute(&value, attribute, device), "answer a query");
    return value;
  };
  const auto triple = [&](int first) {
    return std::array<std::int64_t, 3>{get(first), get(first + 1), get(first + 2)};
  };
  std::array<char, 256> name{};
  std::size_t memory = 0;
  check(cu().DeviceGetName(name.data(), name.size() - 1, device), "answer a query");
  check(cu().DeviceTotalMem(&memory, device), "answer a query");

  Target target = named_target("cuda");
  target.cores = get(multiprocessors);
  target.l2_bytes = get(l2_bytes);
  target.warp_size = get(warp_size);
  target.max_group_size = get(max_threads);
  target.local_memory_bytes = get(shared_memory_opt_in);
  target.compute_capability = 10 * get(capability_major) + get(capability_minor);
  return new Device{.id = fmt::format("cuda:{}", ordinal),
                    .name = name.data(),
                    .vendor = platform->vendor,
                    .version = fmt::format("sm_{}", target.compute_capability),
                    .driver_version = platform->version,
                    .platform = platform,
                    .target = target,
                    .global_mem_size = static_cast<std::int64_t>(memory),
                    .max_mem_alloc_size = static_cast<std::int64_t>(memory),
                    .max_constant_buffer_size = get(constant_memory),
                    .max_clock_frequency = get(clock_rate) / 1000,
                    .max_work_item_sizes = triple(max_block_x),
                    .max_groups = triple(max_grid_x),
                    .max_image2d = {get(texture2d_width), get(texture2d_width + 1)},
                    .max_image3d = triple(texture3d_width),
                    .handle = ordinal};
}

Discovery discover() {
  if (cu().version == 0) {
    return {.absence = "NVIDIA's driver (libcuda.so.1) is not installed"};
  }
  started_at_depth = fork_depth();
  int count = 0;
  if (const Status status = cu().Init(0); status != success) {
    return {.absence = fmt::format("NVIDIA's driver did not start: {}", text_of(status))};
  }
  check(cu().DeviceGetCount(&count), "count its devices");
  auto* platform = new Platform{
      .backend = Backend::cuda,
      .name = "CUDA",
      .vendor = "NVIDIA Corporation",
      .version = fmt::format("CUDA {}.{}", cu().version / 1000, cu().version % 1000 / 10)};
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    platform->devices.push_back(describe(ordinal, platform));
  }
  return {{platform}, "NVIDIA's driver shows no GPU"};
}

}  // namespace

const Api& cu() {
  static const Api api = [] {
    const Library library = Library::open("libcuda.so.1");
    Api found;
    bool is_whole = true;
#define TREADLE_FIND(name, suffix, ...) is_whole &= library.find(found.name, "cu" #name suffix);
    TREADLE_CUDA_FUNCTIONS(TREADLE_FIND)
#undef TREADLE_FIND
    library.find(found.FuncGetParamInfo, "cuFuncGetParamInfo");
    library.find(found.TensorMapEncodeTiled, "cuTensorMapEncodeTiled");
    if (is_whole) {
      found.DriverGetVersion(&found.version);
    }
    return found;
  }();
  return api;
}

void fail(Status status, std::string_view action) {
  // After these, the driver's manual asks for a new process.
  constexpr std::array fatal{226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911};
  constexpr Status newer_ptx = 222;
  const char* help = std::ranges::count(fatal, status) > 0
                         ? "a kernel has failed, and the GPU stays unusable until the process "
                           "ends; compute-sanitizer shows where"
                     : status == newer_ptx
                         ? "update the driver, or name an NVRTC that is no newer in TREADLE_NVRTC"
                         : "";
  throw Error(status == out_of_memory ? ErrorCode::out_of_memory : ErrorCode::device,
              fmt::format("CUDA could not {}: {}", action, text_of(status)), help);
}

Current::Current(Handle context) {
  if (fork_depth() != started_at_depth) {
    refuse_after_fork("CUDA");
  }
  Handle present = nullptr;
  check(cu().CtxGetCurrent(&present), "find the thread's context");
  if (present != context) {
    check(cu().CtxSetCurrent(context), "enter a context");
    previous_ = present;
  }
}

Current::~Current() {
  if (previous_ != nullptr) {
    cu().CtxSetCurrent(previous_);
  }
}

}  // namespace cuda

const Discovery& discover_cuda() {
  static const auto* const discovery = new Discovery(cuda::discover());
  return *discovery;
}

}  // namespace treadle::runtime
