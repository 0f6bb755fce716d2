#pragma once

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include <memory>
#include <string>
#include <string_view>
#include <type_traits>

#include "runtime/driver.hpp"

/// OpenCL 1.2 through the ICD loader, which is loaded at run time.
namespace treadle::runtime::opencl {

// clang-format off
#define TREADLE_OPENCL_FUNCTIONS(X) \
  X(BuildProgram) X(CreateBuffer) X(CreateCommandQueue) X(CreateContext) X(CreateImage) \
  X(CreateKernel) X(CreateProgramWithBinary) X(CreateProgramWithSource) X(CreateSubBuffer) \
  X(EnqueueBarrierWithWaitList) X(EnqueueCopyBuffer) X(EnqueueFillBuffer) \
  X(EnqueueMarkerWithWaitList) X(EnqueueNDRangeKernel) X(EnqueueReadBuffer) X(EnqueueReadImage) \
  X(EnqueueWriteBuffer) X(EnqueueWriteImage) X(Finish) X(Flush) X(GetCommandQueueInfo) \
  X(GetContextInfo) X(GetDeviceIDs) X(GetDeviceInfo) X(GetEventInfo) X(GetEventProfilingInfo) \
  X(GetImageInfo) X(GetKernelArgInfo) X(GetKernelInfo) X(GetKernelWorkGroupInfo) \
  X(GetMemObjectInfo) X(GetPlatformIDs) X(GetPlatformInfo) X(GetProgramBuildInfo) \
  X(GetProgramInfo) X(GetSupportedImageFormats) X(ReleaseCommandQueue) X(ReleaseContext) \
  X(ReleaseEvent) X(ReleaseKernel) X(ReleaseMemObject) X(ReleaseProgram) X(RetainCommandQueue) \
  X(RetainContext) X(RetainDevice) X(RetainEvent) X(RetainMemObject) X(SetKernelArg) \
  X(SetMemObjectDestructorCallback) X(WaitForEvents)
// clang-format on

struct Api {
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a name that is being declared.
#define TREADLE_DECLARE(name) decltype(&::cl##name) name = nullptr;
  TREADLE_OPENCL_FUNCTIONS(TREADLE_DECLARE)
#undef TREADLE_DECLARE
  bool is_loaded = false;
  int loaded_at_depth = 0;
};

/// Throws Error if there is no loader, or if it was loaded before a fork.
[[nodiscard]] const Api& cl();
/// Whether `cl()` works. Destructors ask first.
[[nodiscard]] bool is_usable();

[[noreturn]] void fail(cl_int status, std::string_view action);
inline void check(cl_int status, std::string_view action) {
  if (status != CL_SUCCESS) {
    fail(status, action);
  }
}

/// Calls a function that gives its status through its last parameter.
template <class Create, class... Arguments>
[[nodiscard]] auto create(std::string_view action, Create function, Arguments... arguments) {
  cl_int status = CL_SUCCESS;
  auto* handle = function(arguments..., &status);
  check(status, action);
  return handle;
}

/// The answer of a `clGet...Info` function: a plain value, a string or a vector.
template <class T, class Query, class... Arguments>
[[nodiscard]] T info(Query query, Arguments... arguments) {
  T value{};
  if constexpr (std::is_trivially_copyable_v<T>) {
    // NOLINTNEXTLINE(bugprone-sizeof-expression): a handle is a pointer.
    check(query(arguments..., sizeof(T), static_cast<void*>(&value), nullptr), "answer a query");
  } else {
    std::size_t bytes = 0;
    check(query(arguments..., 0, nullptr, &bytes), "answer a query");
    value.resize(bytes / sizeof(typename T::value_type));
    if (bytes > 0) {
      check(query(arguments..., bytes, static_cast<void*>(value.data()), nullptr),
            "answer a query");
    }
    if constexpr (std::is_same_v<T, std::string>) {
      value.resize(std::char_traits<char>::length(value.c_str()));
    }
  }
  return value;
}

template <auto Release>
struct Releaser {
  void operator()(auto* handle) const {
    if (is_usable()) {
      (cl().*Release)(handle);
    }
  }
};
template <class Handle, auto Release>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Releaser<Release>>;
using OwnedMemory = Owned<cl_mem, &Api::ReleaseMemObject>;

[[nodiscard]] inline cl_context context_of(const Context& context) {
  return static_cast<cl_context>(context.handle());
}
[[nodiscard]] inline cl_device_id id_of(const Device& device) {
  return reinterpret_cast<cl_device_id>(device.handle);  // NOLINT(performance-no-int-to-ptr)
}

/// The description of a device, which may be a sub-device that others made.
[[nodiscard]] const Device& device_for(cl_device_id id);

[[nodiscard]] std::shared_ptr<Stream> make_stream(const Context& context,
                                                  const QueueOptions& options);
[[nodiscard]] std::shared_ptr<Binary> build(const Context& context, const Source& source);

struct KernelEntry final : Entry {
  using Entry::Entry;
  [[nodiscard]] std::optional<std::vector<Parameter>> parameters() const override;

  Owned<cl_kernel, &Api::ReleaseKernel> kernel;
  std::mutex mutex;  ///< Arguments are state of the kernel until it is enqueued.
};

}  // namespace treadle::runtime::opencl
