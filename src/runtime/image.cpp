#include "treadle/runtime/image.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

#include "runtime/driver.hpp"
#include "support/format.hpp"
#include "treadle/support/error.hpp"

namespace treadle {
namespace {

constexpr std::array<std::pair<ChannelType, DType>, 8> channel_types{{
    {ChannelType::signed_int8, int8},
    {ChannelType::signed_int16, int16},
    {ChannelType::signed_int32, int32},
    {ChannelType::unsigned_int8, uint8},
    {ChannelType::unsigned_int16, uint16},
    {ChannelType::unsigned_int32, uint32},
    {ChannelType::half_float, float16},
    {ChannelType::single_float, float32},
}};

/// OpenCL's normalised types, which hand-written programs read as floats.
constexpr std::array<std::pair<ChannelType, DType>, 4> normalised_types{{
    {ChannelType{0x10D0}, int8},
    {ChannelType{0x10D1}, int16},
    {ChannelType{0x10D2}, uint8},
    {ChannelType{0x10D3}, uint16},
}};

/// The channels of OpenCL's orders, from CL_R to CL_RGBx.
constexpr std::array channels_by_order{1, 1, 2, 2, 3, 4, 4, 4, 1, 1, 2, 3, 4};

void check_shape(const Device& device, const Shape& shape) {
  const auto within = [&](std::span<const std::int64_t> most) {
    return std::equal(shape.rbegin(), shape.rend(), most.begin(),
                      [](auto extent, auto limit) { return extent >= 1 && extent <= limit; });
  };
  if (shape.empty() || shape.size() > 3 ||
      !(shape.size() == 3 ? within(device.max_image3d) : within(device.max_image2d))) {
    throw Error(ErrorCode::limit,
                fmt::format("an image of shape ({}) does not fit on '{}', whose images are not "
                            "empty and at most {} or {}",
                            fmt::join(shape, ", "), device.id, fmt::join(device.max_image2d, " x "),
                            fmt::join(device.max_image3d, " x ")),
                "pass the data as an array");
  }
}

const runtime::Texture& claim(const CommandQueue& queue, const Image& image, std::int64_t bytes) {
  runtime::expect_same_context(queue, image.context(), "the image");
  if (bytes != image.texture()->bytes()) {
    throw Error(ErrorCode::argument_value,
                fmt::format("the image has {} bytes, but the other side of the copy has {}",
                            image.texture()->bytes(), bytes));
  }
  queue.stream()->claim(image.texture()->user);
  return *image.texture();
}

}  // namespace

ImageFormat ImageFormat::of(DType dtype) {
  DType stored = dtype;
  if (dtype == complex64) {
    stored = float32.with_lanes(2);
  } else if (dtype.is_bool()) {
    stored = uint8.with_lanes(dtype.lanes);
  } else if (!dtype.is_record() && dtype.element().bytes() >= 8) {
    stored = uint32.with_lanes(static_cast<int>(dtype.bytes() / 4));
  }
  const auto* row = std::ranges::find_if(
      channel_types, [&](const auto& entry) { return entry.second == stored.element(); });
  if (row == channel_types.end() || stored.lanes > 4) {
    throw Error(ErrorCode::unsupported, fmt::format("no image format holds {}", dtype),
                "pass the data as an array");
  }
  const auto order = stored.lanes == 1   ? ChannelOrder::r
                     : stored.lanes == 2 ? ChannelOrder::rg
                                         : ChannelOrder::rgba;
  return {order, row->first};
}

int ImageFormat::channel_count() const {
  const std::size_t index =
      static_cast<std::size_t>(channel_order) - static_cast<std::size_t>(ChannelOrder::r);
  return index < channels_by_order.size() ? channels_by_order[index] : 0;
}

DType ImageFormat::dtype() const {
  using Rows = std::span<const std::pair<ChannelType, DType>>;
  for (const Rows rows : {Rows(channel_types), Rows(normalised_types)}) {
    for (const auto& [type, element] : rows) {
      if (type == channel_data_type && channel_count() != 0 && channel_count() != 3) {
        return element.with_lanes(channel_count());
      }
    }
  }
  throw Error(ErrorCode::unsupported, "the image format is packed or unknown",
              "use 1, 2 or 4 channels of 8, 16 or 32 bits");
}

std::vector<ImageFormat> runtime::Driver::image_formats(MemoryAccess /*access*/, int /*rank*/) {
  std::vector<ImageFormat> formats;
  for (const ChannelOrder order : {ChannelOrder::r, ChannelOrder::rg, ChannelOrder::rgba}) {
    for (const auto& [type, element] : channel_types) {
      formats.push_back({order, type});
    }
  }
  return formats;
}

std::int64_t runtime::Texture::bytes() const {
  return Layout{.shape = shape}.size() * format.dtype().bytes();
}

std::array<std::size_t, 3> runtime::Texture::region() const {
  std::array<std::size_t, 3> extents{1, 1, 1};
  std::ranges::reverse_copy(shape, extents.begin());
  return extents;
}

std::vector<ImageFormat> get_supported_image_formats(const Context& context, MemoryAccess access,
                                                     int rank) {
  return context.device().image_support ? context.driver()->image_formats(access, rank)
                                        : std::vector<ImageFormat>();
}

Image::Image(const Context& context, ImageFormat format, Shape shape, MemoryAccess access) {
  const auto formats = get_supported_image_formats(context, access, shape.size() == 3 ? 3 : 2);
  if (std::ranges::find(formats, format) == formats.end()) {
    throw Error(
        ErrorCode::unsupported,
        fmt::format("device '{}' has no image format for {}", context.device().id, format.dtype()),
        "get_supported_image_formats lists its formats; or pass the data as an array");
  }
  check_shape(context.device(), shape);
  texture_ = context.driver()->make_texture(format, std::move(shape), access);
}

Image::Image(const CommandQueue& queue, const Array& pixels)
    : Image(queue.context(), ImageFormat::of(pixels.dtype()), pixels.shape(),
            MemoryAccess::read_write) {
  const bool is_ready = pixels.is_host() && pixels.layout().is_contiguous();
  const Array dense = is_ready ? pixels : Array::view(pixels.get());
  enqueue_copy(queue, *this, {dense.address(), static_cast<std::size_t>(dense.nbytes())});
}

const Context& Image::context() const { return texture_->context; }

ImageFormat Image::format() const { return texture_->format; }

const Shape& Image::shape() const { return texture_->shape; }

void* Image::handle() const { return texture_->handle; }

Event enqueue_copy(const CommandQueue& queue, const Image& destination,
                   std::span<const std::byte> source) {
  const auto& texture = claim(queue, destination, std::ssize(source));
  return {queue.stream(), queue.stream()->write(texture, source.data())};
}

Event enqueue_copy(const CommandQueue& queue, std::span<std::byte> destination,
                   const Image& source) {
  const auto& texture = claim(queue, source, std::ssize(destination));
  Event event(queue.stream(), queue.stream()->read(destination.data(), texture));
  queue.finish();
  return event;
}

}  // namespace treadle
