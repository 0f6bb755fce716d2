#include <fmt/format.h>

#include <utility>

#include "runtime/cuda/api.hpp"
#include "runtime/pool.hpp"
#include "treadle/support/error.hpp"

namespace treadle::runtime {
namespace cuda {
namespace {

/// CUfunction_attribute.
enum FunctionAttribute : std::uint8_t {
  max_threads = 0,
  shared_bytes = 1,
  private_bytes = 3,
  registers = 4,
  max_dynamic_shared_bytes = 8,
};

class CudaBinary final : public Binary {
 public:
  CudaBinary(Context owner, const Source& source) : Binary(std::move(owner)) {
    const std::string image = compile(source, context.target().compute_capability, log);
    const Current current(context);
    check(cu().ModuleLoadData(&module_, image.c_str()), "load a compiled module");
  }
  ~CudaBinary() override {
    clean_up(context.handle(), [&] {
      cu().CtxSynchronize();
      cu().ModuleUnload(module_);
    });
  }

  std::shared_ptr<Entry> find(const std::string& name, std::int64_t scratch_bytes) override {
    constexpr Status not_found = 500;
    const Current current(context);
    auto entry = std::make_shared<FunctionEntry>(context, name);
    const Status status = cu().ModuleGetFunction(&entry->function, module_, name.c_str());
    if (status == not_found) {
      return nullptr;
    }
    check(status, "load a kernel");
    const auto get = [&](FunctionAttribute attribute) {
      int value = 0;
      check(cu().FuncGetAttribute(&value, attribute, entry->function), "answer a query");
      return value;
    };
    entry->binary = shared_from_this();
    entry->scratch_bytes = scratch_bytes;
    entry->allowed_shared = get(max_dynamic_shared_bytes);
    entry->resources = {get(max_threads), get(shared_bytes) + scratch_bytes, get(private_bytes),
                        get(registers)};
    entry->allow_shared(scratch_bytes);
    return entry;
  }

 private:
  Handle module_ = nullptr;
};

/// CUarray_format.
unsigned array_format(DType channel) {
  const unsigned width = channel.bytes() == 4 ? 2 : channel.bytes() - 1;
  return channel.is_unsigned() ? 0x01 + width : channel.is_signed() ? 0x08 + width : 0x10 * width;
}

class CudaDriver final : public Driver {
 public:
  using Driver::Driver;
  ~CudaDriver() override { pool->free_held(); }

  void* allocate(std::int64_t bytes, MemoryAccess /*access*/) override {
    const Current current(handle);
    Address memory = nullptr;
    const Status status = cu().MemAlloc(&memory, bytes);
    if (status == out_of_memory) {
      return nullptr;
    }
    check(status, "allocate memory");
    return memory;
  }
  void release(void* memory, std::int64_t /*bytes*/) noexcept override {
    // Freeing is not documented to wait for the kernels that use the memory.
    clean_up(handle, [&] {
      cu().CtxSynchronize();
      cu().MemFree(memory);
    });
  }
  void synchronize() noexcept override {
    clean_up(handle, [] { cu().CtxSynchronize(); });
  }
  std::shared_ptr<Stream> make_stream(const QueueOptions& options) override {
    return cuda::make_stream(context(), options);
  }
  std::shared_ptr<Binary> build(const Source& source) override {
    return std::make_shared<CudaBinary>(context(), source);
  }

  std::shared_ptr<Texture> make_texture(ImageFormat format, Shape shape,
                                        MemoryAccess access) override {
    constexpr unsigned allow_surfaces = 2;
    constexpr unsigned clamp = 1;
    constexpr unsigned read_as_integer = 1;
    const Current current(handle);
    auto texture = std::make_shared<ArrayTexture>(context(), format, std::move(shape));
    const auto [width, height, depth] = texture->region();
    const bool is_written = access != MemoryAccess::read_only;
    const ArrayDescription layout{width,
                                  height,
                                  texture->shape.size() == 3 ? depth : 0,
                                  array_format(format.dtype().element()),
                                  static_cast<unsigned>(format.channel_count()),
                                  is_written ? allow_surfaces : 0};
    check(cu().Array3DCreate(&texture->array, &layout), "allocate an image");
    const ResourceDescription resource{.array = texture->array};
    const TextureDescription sampling{.address_modes = {clamp, clamp, clamp},
                                      .flags = read_as_integer};
    check(cu().TexObjectCreate(&texture->handle, &resource, &sampling, nullptr), "make a texture");
    if (is_written) {
      check(cu().SurfObjectCreate(&texture->surface, &resource), "make a surface");
    }
    return texture;
  }
};

}  // namespace

ArrayTexture::~ArrayTexture() {
  clean_up(context.handle(), [&] {
    cu().CtxSynchronize();
    if (surface != nullptr) {
      cu().SurfObjectDestroy(surface);
    }
    if (handle != nullptr) {
      cu().TexObjectDestroy(handle);
    }
    if (array != nullptr) {
      cu().ArrayDestroy(array);
    }
  });
}

std::optional<std::vector<Entry::Parameter>> FunctionEntry::parameters() const {
  if (cu().FuncGetParamInfo == nullptr) {
    return std::nullopt;
  }
  const Current current(context);
  std::vector<Parameter> all;
  std::size_t offset = 0;
  std::size_t size = 0;
  while (cu().FuncGetParamInfo(function, all.size(), &offset, &size) == success) {
    all.push_back({.bytes = static_cast<std::int64_t>(size)});
  }
  return all;
}

void FunctionEntry::allow_shared(std::int64_t bytes) {
  if (bytes <= allowed_shared.load(std::memory_order_relaxed)) {
    return;
  }
  const std::int64_t fixed = resources.local_bytes - scratch_bytes;
  const std::int64_t most = context.target().local_memory_bytes;
  if (bytes > most - fixed) {
    throw Error(ErrorCode::limit,
                fmt::format("kernel '{}' needs {} + {} bytes of shared memory, and '{}' has {}",
                            name, fixed, bytes, context.device().id, most),
                "use smaller tiles");
  }
  check(cu().FuncSetAttribute(function, max_dynamic_shared_bytes, static_cast<int>(most - fixed)),
        "give a kernel more shared memory");
  allowed_shared = most - fixed;
}

}  // namespace cuda

std::shared_ptr<Driver> open_cuda(const Device& device) {
  // The primary context is the one that the CUDA runtime, PyTorch and CuPy use.
  int handle = 0;
  cuda::Handle context = nullptr;
  cuda::check(cuda::cu().DeviceGet(&handle, static_cast<int>(device.handle)), "find a device");
  cuda::check(cuda::cu().DevicePrimaryCtxRetain(&context, handle), "open a device");
  return std::make_shared<cuda::CudaDriver>(device, context);
}

}  // namespace treadle::runtime
