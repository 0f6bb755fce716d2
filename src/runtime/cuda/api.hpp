#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>

#include "runtime/driver.hpp"

/// The CUDA driver API, declared here so that building needs no toolkit, and loaded at run time.
namespace treadle::runtime::cuda {

using Status = int;
/// A context, stream, event, module, function or array.
using Handle = void*;
/// Device pointers and texture objects are 64 bits, and travel as a host pointer does.
using Address = void*;
static_assert(sizeof(Address) == sizeof(std::uint64_t));

inline constexpr Status success = 0;
inline constexpr Status out_of_memory = 2;
inline constexpr Status not_ready = 600;

/// CUDA_ARRAY3D_DESCRIPTOR.
struct ArrayDescription {
  std::size_t width, height, depth;
  unsigned format, channels, flags;
};

/// CUDA_MEMCPY3D.
struct BoxCopy {
  struct Side {
    std::size_t x_bytes, y, z, level;
    unsigned memory_type;
    const void* host;
    Address device;
    Handle array;
    void* reserved;
    std::size_t pitch, height;
  };
  Side source, destination;
  std::size_t width_bytes, height, depth;
};

/// CUDA_RESOURCE_DESC, for an array.
struct ResourceDescription {
  unsigned type;
  Handle array;
  std::array<int, 30> rest;
  unsigned flags;
};

/// CUDA_TEXTURE_DESC.
struct TextureDescription {
  std::array<unsigned, 3> address_modes;
  unsigned filter_mode, flags;
  std::array<int, 21> rest;
};

/// CUtensorMap.
struct alignas(64) EncodedMap {
  std::array<std::uint64_t, 16> words;
};

// Each row is the name without "cu", the suffix of its present version, and the parameters.
// clang-format off
#define TREADLE_CUDA_FUNCTIONS(X) \
  X(Init, "", unsigned) \
  X(DriverGetVersion, "", int*) \
  X(GetErrorString, "", Status, const char**) \
  X(DeviceGetCount, "", int*) \
  X(DeviceGet, "", int*, int) \
  X(DeviceGetName, "", char*, int, int) \
  X(DeviceGetAttribute, "", int*, int, int) \
  X(DeviceTotalMem, "_v2", std::size_t*, int) \
  X(DevicePrimaryCtxRetain, "", Handle*, int) \
  X(CtxGetCurrent, "", Handle*) \
  X(CtxSetCurrent, "", Handle) \
  X(CtxSynchronize, "") \
  X(MemAlloc, "_v2", Address*, std::size_t) \
  X(MemFree, "_v2", Address) \
  X(MemHostAlloc, "", void**, std::size_t, unsigned) \
  X(MemHostGetDevicePointer, "_v2", Address*, void*, unsigned) \
  X(MemFreeHost, "", void*) \
  X(MemcpyHtoDAsync, "_v2", Address, const void*, std::size_t, Handle) \
  X(MemcpyDtoHAsync, "_v2", void*, Address, std::size_t, Handle) \
  X(MemcpyDtoDAsync, "_v2", Address, Address, std::size_t, Handle) \
  X(Memcpy3DAsync, "_v2", const BoxCopy*, Handle) \
  X(MemsetD8Async, "", Address, unsigned char, std::size_t, Handle) \
  X(MemsetD32Async, "", Address, unsigned, std::size_t, Handle) \
  X(StreamCreate, "", Handle*, unsigned) \
  X(StreamDestroy, "_v2", Handle) \
  X(StreamQuery, "", Handle) \
  X(StreamSynchronize, "", Handle) \
  X(StreamWaitEvent, "", Handle, Handle, unsigned) \
  X(EventCreate, "", Handle*, unsigned) \
  X(EventDestroy, "_v2", Handle) \
  X(EventRecord, "", Handle, Handle) \
  X(EventQuery, "", Handle) \
  X(EventSynchronize, "", Handle) \
  X(EventElapsedTime, "", float*, Handle, Handle) \
  X(ModuleLoadData, "", Handle*, const void*) \
  X(ModuleUnload, "", Handle) \
  X(ModuleGetFunction, "", Handle*, Handle, const char*) \
  X(FuncGetAttribute, "", int*, int, Handle) \
  X(FuncSetAttribute, "", Handle, int, int) \
  X(LaunchKernel, "", Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, \
    unsigned, Handle, void**, void**) \
  X(Array3DCreate, "_v2", Handle*, const ArrayDescription*) \
  X(ArrayDestroy, "", Handle) \
  X(TexObjectCreate, "", Address*, const ResourceDescription*, const TextureDescription*, \
    const void*) \
  X(TexObjectDestroy, "", Address) \
  X(SurfObjectCreate, "", Address*, const ResourceDescription*) \
  X(SurfObjectDestroy, "", Address)
// clang-format on

struct Api {
#define TREADLE_DECLARE(name, suffix, ...) Status (*name)(__VA_ARGS__) = nullptr;
  TREADLE_CUDA_FUNCTIONS(TREADLE_DECLARE)
#undef TREADLE_DECLARE
  /// Null before CUDA 12.4.
  Status (*FuncGetParamInfo)(Handle, std::size_t, std::size_t*, std::size_t*) = nullptr;
  /// Null before CUDA 12.0.
  Status (*TensorMapEncodeTiled)(EncodedMap*, int, unsigned, Address, const std::uint64_t*,
                                 const std::uint64_t*, const unsigned*, const unsigned*, int, int,
                                 int, int) = nullptr;
  int version = 0;  ///< 12040 for 12.4; 0 if there is no driver.
};

/// The functions, without starting the driver.
[[nodiscard]] const Api& cu();

[[noreturn]] void fail(Status status, std::string_view action);
inline void check(Status status, std::string_view action) {
  if (status != success) {
    fail(status, action);
  }
}

/// Makes a context this thread's while it lives, and then brings back another library's.
class Current {
 public:
  /// Throws Error in a child that was forked after the driver started.
  explicit Current(Handle context);
  explicit Current(const Context& context) : Current(context.handle()) {}
  Current(const Current&) = delete;
  Current& operator=(const Current&) = delete;
  ~Current();

 private:
  Handle previous_ = nullptr;
};

/// Runs `action` in the context, unless the driver is gone. For destructors, which cannot report.
template <class Action>
void clean_up(Handle context, const Action& action) noexcept {
  try {
    const Current current(context);
    action();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
  }
}

struct ArrayTexture final : Texture {
  using Texture::Texture;
  ~ArrayTexture() override;
  Handle array = nullptr;
  Address surface = nullptr;
};

struct FunctionEntry final : Entry {
  using Entry::Entry;
  [[nodiscard]] std::optional<std::vector<Parameter>> parameters() const override;
  /// Lets launches have this much dynamic shared memory. Throws Error if the device has less.
  void allow_shared(std::int64_t bytes);

  std::shared_ptr<Binary> binary;
  Handle function = nullptr;
  std::int64_t scratch_bytes = 0;
  std::atomic<std::int64_t> allowed_shared = 0;
};

/// Zeros for a matrix that is empty, or whose rows do not start on 16 bytes.
[[nodiscard]] EncodedMap encode(const TensorMap& map, Address array,
                                std::span<const LaunchArgument> arguments);

[[nodiscard]] std::shared_ptr<Stream> make_stream(const Context& context,
                                                  const QueueOptions& options);
/// As `compile_cuda`. Sets `log` if the compiler ran.
[[nodiscard]] std::string compile(const Source& source, int compute_capability, std::string& log);

}  // namespace treadle::runtime::cuda
