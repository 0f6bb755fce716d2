#include <fmt/format.h>

#include <algorithm>

#include "python/convert.hpp"
#include "python/runtime.hpp"
#include "treadle/support/error.hpp"

namespace treadle::python {
namespace {

using namespace nb::literals;

// OpenCL's values, which PyOpenCL's constants have.
constexpr unsigned read_write = 1;
constexpr unsigned write_only = 2;
constexpr unsigned read_only = 4;
constexpr unsigned use_host_pointer = 8;
constexpr unsigned copy_host_pointer = 32;
constexpr unsigned image3d = 0x10F2;

MemoryAccess access_of(unsigned flags) {
  return (flags & read_only) != 0    ? MemoryAccess::read_only
         : (flags & write_only) != 0 ? MemoryAccess::write_only
                                     : MemoryAccess::read_write;
}

void check_host_flags(unsigned flags, nb::handle host) {
  if (((flags & (use_host_pointer | copy_host_pointer)) != 0) == host.is_none()) {
    throw Error(ErrorCode::argument_value,
                "hostbuf and a flag that says what to do with it go together",
                "pass hostbuf with mem_flags.COPY_HOST_PTR, or a size with neither");
  }
}

Buffer make_buffer(const Context& context, unsigned flags, std::int64_t size, nb::handle host) {
  check_host_flags(flags, host);
  if (host.is_none()) {
    return {context, size, access_of(flags)};
  }
  const bool is_in_place = (flags & use_host_pointer) != 0;
  const HostBytes bytes(host, is_in_place ? access_of(flags) : MemoryAccess::read_only);
  if (size < 0 || size > std::ssize(bytes.span())) {
    throw Error(ErrorCode::argument_value,
                fmt::format("the size is {} bytes, but hostbuf has {}", size, bytes.span().size()));
  }
  const auto contents = size == 0 ? bytes.span() : bytes.span().first(size);
  if (is_in_place) {
    return Buffer::over_host(context, contents,
                             keep_alive(nb::steal(PyMemoryView_FromObject(host.ptr()))));
  }
  const Unlocked unlocked;
  return {context, contents, access_of(flags)};
}

/// PyOpenCL's order of axes is (width, height, depth).
Shape reversed(const Shape& shape) { return {shape.rbegin(), shape.rend()}; }

Image make_image(nb::handle owner, unsigned flags, ImageFormat format, nb::handle shape,
                 nb::handle pitches, nb::handle host) {
  check_host_flags(flags, host);
  if (shape.is_none() && host.is_none()) {
    throw Error(ErrorCode::argument_value, "an image needs a shape", "pass shape=(width, height)");
  }
  Image image(to_context(owner), format,
              reversed(to_shape(shape.is_none() ? host.attr("shape") : shape)), access_of(flags));
  if (!pitches.is_none()) {
    const Shape given = to_shape(pitches);
    const Shape dense = reversed(Layout::dense(format.dtype(), image.shape()).strides);
    const auto is_dense = [](std::int64_t pitch, std::int64_t least) {
      return pitch == 0 || pitch == least;
    };
    if (!std::ranges::equal(given, std::span(dense).subspan(1), is_dense)) {
      throw Error(ErrorCode::unsupported, "an image takes only dense pixels",
                  "pass a contiguous copy");
    }
  }
  if (!host.is_none()) {
    const HostBytes bytes(host, MemoryAccess::read_only);
    const Unlocked unlocked;
    enqueue_copy(CommandQueue(image.context()), image, bytes.span());
  }
  return image;
}

/// Takes the keywords of `enqueue_copy` one by one, so that those left over can be refused.
class CopyKeywords {
 public:
  explicit CopyKeywords(nb::dict keywords) : keywords_(std::move(keywords)) {}

  nb::object take(const char* name) {
    return keywords_.empty() ? nb::none() : keywords_.attr("pop")(name, nb::none());
  }
  /// The number under any of the names that PyOpenCL has had for it.
  std::int64_t number(std::initializer_list<const char*> names, std::int64_t otherwise = 0) {
    for (const char* name : names) {
      if (const nb::object value = take(name); !value.is_none()) {
        return to_integer(value);
      }
    }
    return otherwise;
  }
  void expect_whole(const Image& image) {
    const nb::object origin = take("origin");
    const nb::object region = take("region");
    Shape extents = region.is_none() ? reversed(image.shape()) : to_shape(region);
    Shape whole = reversed(image.shape());
    extents.resize(3, 1);
    whole.resize(3, 1);
    if (extents != whole ||
        (!origin.is_none() && std::ranges::any_of(to_shape(origin), std::identity()))) {
      throw Error(ErrorCode::unsupported, "a copy takes the whole of an image, not a region of it");
    }
  }
  void expect_no_more() const {
    if (!keywords_.empty()) {
      throw Error(ErrorCode::argument_type,
                  fmt::format("this enqueue_copy does not take {}", text_of(keywords_.keys())));
    }
  }

 private:
  nb::dict keywords_;
};

/// An array stands for its elements, as its `data` does.
std::optional<Buffer> device_side(nb::handle object, const CommandQueue& queue) {
  return to_buffer(instance_of<Array>(object) != nullptr ? object.attr("data") : object, queue);
}

Event copy(const CommandQueue& queue, nb::handle destination, nb::handle source,
           CopyKeywords keywords) {
  queue.wait_for(to_events(keywords.take("wait_for")));
  keywords.take("is_blocking");
  const auto run = [&](std::int64_t bytes, const auto&... arguments) {
    keywords.expect_no_more();
    const Unlocked unlocked(queue, bytes);
    return enqueue_copy(queue, arguments...);
  };
  const auto to = device_side(destination, queue);
  const auto from = device_side(source, queue);
  if (to && from) {
    CopyOptions range{keywords.number({"dst_offset", "dest_offset"}),
                      keywords.number({"src_offset"})};
    range.bytes = keywords.number({"byte_count"}, std::min(to->size() - range.destination_offset,
                                                           from->size() - range.source_offset));
    return run(range.bytes, *to, *from, range);
  }
  if (to) {
    const HostBytes host(source, MemoryAccess::read_only);
    return run(to->size(), *to, host.span(), keywords.number({"dst_offset", "device_offset"}));
  }
  if (from) {
    const HostBytes host(destination, MemoryAccess::read_write);
    return run(from->size(), host.span(), *from, keywords.number({"src_offset", "device_offset"}));
  }
  if (const auto image = to_image(destination, queue)) {
    keywords.expect_whole(*image);
    const HostBytes host(source, MemoryAccess::read_only);
    return run(std::ssize(host.span()), *image, host.span());
  }
  if (const auto image = to_image(source, queue)) {
    keywords.expect_whole(*image);
    const HostBytes host(destination, MemoryAccess::read_write);
    return run(std::ssize(host.span()), host.span(), *image);
  }
  refuse_type("a buffer or an image on one side of the copy", source);
}

void bind_pool(nb::module_& module) {
  nb::class_<MemoryPool> pool(module, "MemoryPool",
                              "Keeps dropped buffers for reuse. Call it with a size.");
  pool.def(
          "__init__",
          [](MemoryPool* self, nb::handle allocator, nb::handle) {
            new (self) MemoryPool(to_context(nb::getattr(allocator, "context", allocator)));
          },
          "allocator"_a, "leading_bits_in_bin_id"_a = nb::none())
      .def_static(
          "of", [](nb::handle context) { return MemoryPool::of(to_context(context)); },
          "The pool that a context's arrays come from.")
      .def("allocate", &MemoryPool::allocate)
      .def("__call__", &MemoryPool::allocate)
      .def("free_held", &MemoryPool::free_held, nb::call_guard<nb::gil_scoped_release>())
      .def_prop_ro("managed_bytes", [](const MemoryPool& self) {
        return self.usage().held_bytes + self.usage().active_bytes;
      });
  using Usage = MemoryPool::Usage;
  for (const auto& [name, field] : {std::pair{"held_blocks", &Usage::held_blocks},
                                    {"held_bytes", &Usage::held_bytes},
                                    {"active_blocks", &Usage::active_blocks},
                                    {"active_bytes", &Usage::active_bytes}}) {
    pool.def_prop_ro(name, [field = field](const MemoryPool& self) { return self.usage().*field; });
  }
}

void bind_images(nb::module_& module) {
  using Format = const ImageFormat&;
  nb::class_<ImageFormat>(module, "ImageFormat", "The channels of a pixel and their type.")
      .def(
          "__init__",
          [](ImageFormat* self, std::uint32_t order, std::uint32_t type) {
            new (self) ImageFormat{ChannelOrder{order}, ChannelType{type}};
          },
          "channel_order"_a, "channel_type"_a)
      .def_prop_ro("channel_order",
                   [](Format self) { return static_cast<int>(self.channel_order); })
      .def_prop_ro("channel_data_type",
                   [](Format self) { return static_cast<int>(self.channel_data_type); })
      .def_prop_ro("channel_count", &ImageFormat::channel_count)
      .def_prop_ro("dtype_size", [](Format self) { return self.dtype().element().bytes(); })
      .def_prop_ro("itemsize", [](Format self) { return self.dtype().bytes(); })
      .def(
          "__eq__", [](Format a, Format b) { return a == b; }, nb::is_operator())
      .def("__hash__", [](Format self) {
        return static_cast<int>(self.channel_order) * 256 +
               static_cast<int>(self.channel_data_type);
      });
  module.def(
      "get_supported_image_formats",
      [](nb::handle context, unsigned flags, unsigned type) {
        nb::list formats;
        for (const ImageFormat format : get_supported_image_formats(
                 to_context(context), access_of(flags), type == image3d ? 3 : 2)) {
          formats.append(nb::cast(format, nb::rv_policy::copy));
        }
        return formats;
      },
      "context"_a, "flags"_a, "image_type"_a);

  nb::class_<Image>(module, "Image", "Pixels on a device. Its shape is (width, height[, depth]).")
      .def(
          "__init__",
          [](Image* self, nb::handle context, unsigned flags, Format format, nb::handle shape,
             nb::handle pitches, nb::handle host) {
            new (self) Image(make_image(context, flags, format, shape, pitches, host));
          },
          "context"_a, "flags"_a, "format"_a, "shape"_a = nb::none(), "pitches"_a = nb::none(),
          "hostbuf"_a = nb::none())
      .def_prop_ro("context", &Image::context, nb::rv_policy::copy)
      .def_prop_ro("format", &Image::format)
      .def_prop_ro("int_ptr", [](const Image& self) { return from_pointer(self.handle()); })
      .def_prop_ro("shape", [](const Image& self) { return from_shape(reversed(self.shape())); })
      .def_prop_ro("width", [](const Image& self) { return self.shape().back(); })
      .def_prop_ro(
          "height",
          [](const Image& self) { return self.shape().size() > 1 ? self.shape().end()[-2] : 0; })
      .def_prop_ro("depth", [](const Image& self) {
        return self.shape().size() > 2 ? self.shape().front() : 0;
      });
  module.def(
      "image_from_array",
      [](nb::handle context, nb::handle object, nb::handle channels, nb::handle, bool normalised) {
        const CommandQueue queue = to_queue(context);
        auto pixels = to_array(object, queue);
        if (!pixels || normalised) {
          refuse_type("an array, without norm_int", object);
        }
        Array array = pixels->array;
        if (const int count = channels.is_none() ? 1 : nb::cast<int>(channels); count > 1) {
          array = array.copy().view_as(array.dtype().with_lanes(count));
          array = array.reshape({array.shape().begin(), array.shape().end() - 1});
        }
        const Unlocked unlocked;
        return Image(queue, array);
      },
      "ctx"_a, "ary"_a, "num_channels"_a = nb::none(), "mode"_a = "r", "norm_int"_a = false,
      "An image with a copy of the array. With several channels, they are its last axis.");
}

}  // namespace

void bind_buffers(nb::module_& module) {
  nb::class_<Buffer> buffer(module, "Buffer", "Bytes on a device.", nb::is_weak_referenceable());
  compare_by(buffer, [](const Buffer& self) { return self.handle(); });
  buffer
      .def(
          "__init__",
          [](Buffer* self, nb::handle context, unsigned flags, nb::handle size, nb::handle host) {
            new (self) Buffer(make_buffer(to_context(context), flags, to_integer(size), host));
          },
          "context"_a, "flags"_a = read_write, "size"_a = 0, "hostbuf"_a = nb::none())
      .def_prop_ro("context", &Buffer::context, nb::rv_policy::copy)
      .def_prop_ro("size", &Buffer::size)
      .def_prop_ro("int_ptr", [](const Buffer& self) { return from_pointer(self.handle()); })
      .def("__int__", [](const Buffer& self) { return from_pointer(self.handle()); })
      .def("release", [](Buffer& self) { self = Buffer(); }, "Drops this reference to the memory.");
  module.def(
      "enqueue_copy",
      [](nb::handle queue, nb::handle destination, nb::handle source, const nb::kwargs& keywords) {
        return from_event(copy(to_queue(queue), destination, source, CopyKeywords(keywords)),
                          queue);
      },
      "queue"_a, "dest"_a, "src"_a, "kwargs"_a,
      "Copies between buffers, images and host memory. A copy from or to the host waits.\n\n"
      "Takes `wait_for`, `src_offset`, `dst_offset` and, between buffers, `byte_count`.");
  module.def(
      "enqueue_fill_buffer",
      [](nb::handle queue, nb::handle memory, nb::handle pattern, std::int64_t offset,
         std::int64_t size, nb::handle wait_for) {
        const CommandQueue chosen = to_queue(queue);
        const auto target = device_side(memory, chosen);
        if (!target) {
          refuse_type("a buffer", memory);
        }
        chosen.wait_for(to_events(wait_for));
        const HostBytes bytes(pattern, MemoryAccess::read_only);
        return from_event(enqueue_fill_buffer(chosen, *target, bytes.span(), offset, size), queue);
      },
      "queue"_a, "mem"_a, "pattern"_a, "offset"_a, "size"_a, "wait_for"_a = nb::none());
  bind_pool(module);
  bind_images(module);
}

}  // namespace treadle::python
