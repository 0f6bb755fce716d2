#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "treadle/runtime/array.hpp"

namespace treadle {

namespace runtime {
struct Texture;
}

// The values are OpenCL's. A device may support others, which have no name here.
enum class ChannelOrder : std::uint32_t { r = 0x10B0, rg = 0x10B2, rgba = 0x10B5 };
enum class ChannelType : std::uint32_t {
  signed_int8 = 0x10D7,
  signed_int16,
  signed_int32,
  unsigned_int8,
  unsigned_int16,
  unsigned_int32,
  half_float,
  single_float,
};

struct ImageFormat {
  ChannelOrder channel_order = ChannelOrder::r;
  ChannelType channel_data_type = ChannelType::single_float;

  /// The format whose pixels hold `dtype`. A type of 64 bits or a complex one is stored as its
  /// bits: float64 and int64 as two uint32 channels, complex64 as two floats, complex128 as four
  /// uint32. Throws Error for a type that no pixel holds.
  [[nodiscard]] static ImageFormat of(DType dtype);
  [[nodiscard]] int channel_count() const;
  /// The channels as a scalar or a vector. Throws Error for a packed format.
  [[nodiscard]] DType dtype() const;

  friend bool operator==(const ImageFormat&, const ImageFormat&) = default;
};

[[nodiscard]] std::vector<ImageFormat> get_supported_image_formats(
    const Context& context, MemoryAccess access = MemoryAccess::read_only, int rank = 2);

/// Pixels on a device: an OpenCL image, a CUDA texture object (unnormalised coordinates, no
/// filtering), or dense memory on `cpu`. Copies share them.
class Image {
 public:
  /// Uninitialised. `shape` is (rows, columns) or (planes, rows, columns); (columns) is one row.
  /// Throws Error for a format or a size that the device lacks.
  Image(const Context& context, ImageFormat format, Shape shape,
        MemoryAccess access = MemoryAccess::read_only);
  /// A copy of an array of any layout on any device, in the format for its type.
  Image(const CommandQueue& queue, const Array& pixels);
  /// Shares a `cl_mem` that others made.
  [[nodiscard]] static Image from_opencl(const Context& context, void* image);

  [[nodiscard]] const Context& context() const;
  [[nodiscard]] ImageFormat format() const;
  [[nodiscard]] const Shape& shape() const;
  /// What kernels are given: the `cl_mem`, the `CUtexObject`, or the address of the pixels.
  [[nodiscard]] void* handle() const;
  [[nodiscard]] const std::shared_ptr<runtime::Texture>& texture() const { return texture_; }

 private:
  explicit Image(std::shared_ptr<runtime::Texture> texture) : texture_(std::move(texture)) {}
  std::shared_ptr<runtime::Texture> texture_;
};

// All the pixels, in row-major order. Each waits, and throws Error if the sizes differ.
Event enqueue_copy(const CommandQueue& queue, const Image& destination,
                   std::span<const std::byte> source);
Event enqueue_copy(const CommandQueue& queue, std::span<std::byte> destination,
                   const Image& source);

}  // namespace treadle
