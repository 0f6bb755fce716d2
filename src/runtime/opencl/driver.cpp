#include <algorithm>
#include <cstdlib>
#include <map>
#include <tuple>
#include <utility>

#include "runtime/huge_pages.hpp"
#include "runtime/opencl/api.hpp"
#include "runtime/pool.hpp"
#include "treadle/support/error.hpp"

namespace treadle {
namespace runtime::opencl {
namespace {

cl_mem_flags flags_for(MemoryAccess access) {
  return access == MemoryAccess::read_only    ? CL_MEM_READ_ONLY
         : access == MemoryAccess::write_only ? CL_MEM_WRITE_ONLY
                                              : CL_MEM_READ_WRITE;
}

ImageFormat format_from(cl_image_format format) {
  return {ChannelOrder{format.image_channel_order}, ChannelType{format.image_channel_data_type}};
}

struct ClTexture final : Texture {
  using Texture::Texture;
  void adopt(cl_mem image) {
    owned.reset(image);
    handle = image;
  }
  OwnedMemory owned;
};

struct PagesReleaser {
  void operator()(void* block) const { unmap_huge_pages(block, bytes); }
  std::int64_t bytes;
};
using HostPages = std::unique_ptr<void, PagesReleaser>;

class ClDriver final : public Driver {
 public:
  /// Takes over one reference to the context.
  ClDriver(const Device& device, cl_context context) : Driver(device, context), context_(context) {}
  ~ClDriver() override { pool->free_held(); }

  void* allocate(std::int64_t bytes, MemoryAccess access) override {
    if (!device.target.is_gpu && bytes >= huge_page && device.offset_alignment <= 256) {
      return allocate_in_huge_pages(bytes, access);
    }
    cl_int status = CL_SUCCESS;
    cl_mem memory = cl().CreateBuffer(context_.get(), flags_for(access), bytes, nullptr, &status);
    if (status != CL_MEM_OBJECT_ALLOCATION_FAILURE && status != CL_OUT_OF_RESOURCES &&
        status != CL_OUT_OF_HOST_MEMORY && status != CL_INVALID_BUFFER_SIZE) {
      check(status, "allocate a buffer");
    }
    return memory;
  }
  void release(void* memory, std::int64_t /*bytes*/) noexcept override {
    const OwnedMemory dropped(static_cast<cl_mem>(memory));
  }
  std::shared_ptr<Stream> make_stream(const QueueOptions& options) override {
    return opencl::make_stream(context(), options);
  }
  std::shared_ptr<Binary> build(const Source& source) override {
    return opencl::build(context(), source);
  }

  std::vector<ImageFormat> image_formats(MemoryAccess access, int rank) override {
    const auto query = [&](cl_uint room, cl_image_format* formats, cl_uint* count) {
      check(cl().GetSupportedImageFormats(context_.get(), flags_for(access), type_for(rank), room,
                                          formats, count),
            "list its image formats");
    };
    cl_uint count = 0;
    query(0, nullptr, &count);
    std::vector<cl_image_format> listed(count);
    if (count > 0) {
      query(count, listed.data(), nullptr);
    }
    std::vector<ImageFormat> formats(count);
    std::ranges::transform(listed, formats.begin(), format_from);
    // PoCL 3.1 lists half-precision images but misreads them; 7.1 reads them right.
    const std::string& version = device.platform->version;
    if (const auto at = version.find("PoCL ");
        at != std::string::npos && std::strtol(&version[at + 5], nullptr, 10) < 7) {
      std::erase_if(formats, [](const ImageFormat& format) {
        return format.channel_data_type == ChannelType::half_float;
      });
    }
    return formats;
  }

  std::shared_ptr<Texture> make_texture(ImageFormat format, Shape shape,
                                        MemoryAccess access) override {
    auto texture = std::make_shared<ClTexture>(context(), format, std::move(shape));
    const auto [width, height, depth] = texture->region();
    const cl_image_format pixel{static_cast<cl_channel_order>(format.channel_order),
                                static_cast<cl_channel_type>(format.channel_data_type)};
    cl_image_desc description{};
    description.image_type = type_for(static_cast<int>(texture->shape.size()));
    description.image_width = width;
    description.image_height = height;
    description.image_depth = depth;
    texture->adopt(create("make an image", cl().CreateImage, context_.get(), flags_for(access),
                          &pixel, &description, nullptr));
    return texture;
  }

 private:
  /// A driver for a processor takes small pages, and starts every buffer alike within them.
  void* allocate_in_huge_pages(std::int64_t bytes, MemoryAccess access) {
    auto pages = std::make_unique<HostPages>(map_huge_pages(bytes), PagesReleaser{bytes});
    if (*pages == nullptr) {
      return nullptr;
    }
    OwnedMemory memory(create("allocate a buffer", cl().CreateBuffer, context_.get(),
                              flags_for(access) | CL_MEM_USE_HOST_PTR,
                              static_cast<std::size_t>(bytes), pages->get()));
    // Queued work and other libraries may hold the buffer for longer than Treadle does.
    const auto drop = [](cl_mem, void* held) { delete static_cast<HostPages*>(held); };
    check(cl().SetMemObjectDestructorCallback(memory.get(), drop, pages.get()),
          "allocate a buffer");
    std::ignore = pages.release();
    return memory.release();
  }

  static cl_mem_object_type type_for(int rank) {
    return rank == 3 ? CL_MEM_OBJECT_IMAGE3D : CL_MEM_OBJECT_IMAGE2D;
  }

  Owned<cl_context, &Api::ReleaseContext> context_;
};

/// One driver for each context and device, so that compiled modules and pools are shared.
std::shared_ptr<Driver> driver_for(cl_context context, cl_device_id id) {
  static std::mutex mutex;
  static auto& drivers = *new std::map<std::pair<cl_context, cl_device_id>, std::weak_ptr<Driver>>;
  const Device& device = device_for(id);
  const std::lock_guard lock(mutex);
  auto driver = drivers[{context, id}].lock();
  if (!driver) {
    check(cl().RetainContext(context), "hold a context");
    driver = std::make_shared<ClDriver>(device, context);
    drivers[{context, id}] = driver;
    std::erase_if(drivers, [](const auto& entry) { return entry.second.expired(); });
  }
  return driver;
}

}  // namespace
}  // namespace runtime::opencl

using namespace runtime::opencl;

std::shared_ptr<runtime::Driver> runtime::open_opencl(const Device& device) {
  const std::array<cl_context_properties, 3> properties{
      CL_CONTEXT_PLATFORM, reinterpret_cast<cl_context_properties>(device.platform->handle), 0};
  cl_device_id id = id_of(device);
  const Owned<cl_context, &Api::ReleaseContext> context(
      create("make a context", cl().CreateContext, properties.data(), 1U, &id, nullptr, nullptr));
  return driver_for(context.get(), id);
}

Context Context::from_opencl(void* context, void* device) {
  auto* handle = static_cast<cl_context>(context);
  if (device == nullptr) {
    device = info<std::vector<void*>>(cl().GetContextInfo, handle, CL_CONTEXT_DEVICES).at(0);
  }
  return Context(driver_for(handle, static_cast<cl_device_id>(device)));
}

Buffer Buffer::over_host(const Context& context, std::span<std::byte> contents,
                         std::shared_ptr<void> owner) {
  const Backend backend = context.device().backend();
  if (backend == Backend::cuda || contents.empty()) {
    return {context, contents};
  }
  if (backend == Backend::cpu) {
    return borrow(context, contents.data(), std::ssize(contents), std::move(owner));
  }
  cl_mem memory = create("use host memory", cl().CreateBuffer, context_of(context),
                         cl_mem_flags{CL_MEM_USE_HOST_PTR}, contents.size(), contents.data());
  return borrow(
      context, memory, std::ssize(contents),
      std::make_shared<std::pair<std::shared_ptr<void>, OwnedMemory>>(std::move(owner), memory));
}

Image Image::from_opencl(const Context& context, void* image) {
  auto* handle = static_cast<cl_mem>(image);
  const auto owner =
      Context::from_opencl(info<void*>(cl().GetMemObjectInfo, handle, CL_MEM_CONTEXT));
  if (info<std::size_t>(cl().GetImageInfo, handle, CL_IMAGE_ARRAY_SIZE) > 1) {
    throw Error(ErrorCode::unsupported, "an array of images cannot be passed",
                "use an image of three dimensions");
  }
  Shape shape;
  for (const cl_image_info axis : {CL_IMAGE_DEPTH, CL_IMAGE_HEIGHT, CL_IMAGE_WIDTH}) {
    if (const auto extent = info<std::size_t>(cl().GetImageInfo, handle, axis); extent != 0) {
      shape.push_back(static_cast<std::int64_t>(extent));
    }
  }
  if (info<cl_mem_object_type>(cl().GetMemObjectInfo, handle, CL_MEM_TYPE) ==
      CL_MEM_OBJECT_IMAGE2D) {
    shape.erase(shape.begin(), shape.end() - 2);  // Some drivers give it a depth of 1.
  }
  auto texture = std::make_shared<ClTexture>(
      owner.shares_memory_with(context) ? context : owner,
      format_from(info<cl_image_format>(cl().GetImageInfo, handle, CL_IMAGE_FORMAT)), shape);
  check(cl().RetainMemObject(handle), "hold an image");
  texture->adopt(handle);
  return Image(std::move(texture));
}

}  // namespace treadle
