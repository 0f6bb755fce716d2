#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "runtime/cuda/api.hpp"
#include "runtime/cuda/staging.hpp"
#include "treadle/support/error.hpp"

namespace treadle {
namespace runtime::cuda {
namespace {

using OwnedEvent = std::shared_ptr<void>;

OwnedEvent make_event(const Context& context, const QueueOptions& options) {
  constexpr unsigned without_timing = 2;
  Handle event = nullptr;
  check(cu().EventCreate(&event, options.profiling ? 0 : without_timing), "make an event");
  return {event, [owner = context.handle()](Handle handle) {
            clean_up(owner, [&] { cu().EventDestroy(handle); });
          }};
}

std::int64_t nanoseconds_between(const OwnedEvent& first, const OwnedEvent& last) {
  float milliseconds = 0;
  check(cu().EventElapsedTime(&milliseconds, first.get(), last.get()), "time an event");
  return std::llround(milliseconds * 1e6);
}

bool has_ended(Status status) {
  if (status != not_ready) {
    check(status, "finish a queue's commands");
  }
  return status == success;
}

struct CudaMarker final : Marker {
  void wait() override {
    const Current current(context);
    check(cu().EventSynchronize(end.get()), "wait for an event");
  }
  bool is_complete() override {
    const Current current(context);
    return has_ended(cu().EventQuery(end.get()));
  }
  // Times come as floats, so the length is measured apart from the long time since the origin.
  Event::Profile profile(Marker& first) override {
    const Current current(context);
    const OwnedEvent& begin = static_cast<CudaMarker&>(first).start;
    const std::int64_t since = nanoseconds_between(origin, begin);
    return {since, since + nanoseconds_between(begin, end)};
  }
  void* handle() override { return end.get(); }

  Handle context = nullptr;
  OwnedEvent origin, start, end;
};

Address address_in(void* memory, std::int64_t offset) {
  return static_cast<std::byte*>(memory) + offset;
}

BoxCopy whole_image(const Texture& texture, const std::byte* host) {
  constexpr unsigned in_host = 1;
  constexpr unsigned in_array = 3;
  const auto [width, height, depth] = texture.region();
  const std::size_t pitch = width * texture.format.dtype().bytes();
  return {{.memory_type = in_host, .host = host, .pitch = pitch, .height = height},
          {.memory_type = in_array, .array = static_cast<const ArrayTexture&>(texture).array},
          pitch,
          height,
          depth};
}

Address address_of(const LaunchArgument& argument) {
  using Kind = LaunchArgument::Kind;
  if (argument.kind == Kind::memory) {
    return address_in(static_cast<const Buffer*>(argument.data)->handle(), argument.bytes);
  }
  if (argument.kind == Kind::local) {
    throw Error(ErrorCode::unsupported, "local memory as an argument needs an OpenCL device",
                "on CUDA, declare it extern __shared__ and pass shared=bytes");
  }
  const auto& texture =
      static_cast<const ArrayTexture&>(*static_cast<const Image*>(argument.data)->texture());
  if (argument.kind == Kind::written_image && texture.surface == nullptr) {
    throw Error(ErrorCode::argument_value, "a kernel writes to an image that was made read-only");
  }
  return argument.kind == Kind::image ? texture.handle : texture.surface;
}

class CudaStream final : public Stream {
 public:
  /// The stream keeps order with the legacy default stream, where PyTorch and CuPy work.
  CudaStream(const Context& context, const QueueOptions& options) : Stream(context, options) {
    const Current current(context);
    check(cu().StreamCreate(&handle, 0), "make a stream");
    if (options.profiling) {
      origin_ = record();
    }
  }
  CudaStream(const Context& context, Handle borrowed) : Stream(context, {}) {
    handle = borrowed;
    is_borrowed = true;
  }
  ~CudaStream() override {
    clean_up(context.handle(), [&] {
      cu().StreamSynchronize(handle);
      if (!is_borrowed) {
        cu().StreamDestroy(handle);
      }
      if (faults_ != nullptr) {
        cu().MemFreeHost(faults_);
      }
    });
  }

  void synchronize() override {
    const Current current(context);
    wait();
  }
  bool is_idle() override {
    const Current current(context);
    return has_ended(cu().StreamQuery(handle));
  }
  MarkerPointer mark() override {
    const Current current(context);
    const OwnedEvent now = record();
    return marker(now, now);
  }
  void follow(Marker& other) override {
    const Current current(context);
    check(cu().StreamWaitEvent(handle, other.handle(), 0), "await an event");
  }

  MarkerPointer write(const Memory& to, std::int64_t offset,
                      std::span<const std::byte> from) override {
    return waited("copy to the device", [&] {
      if (is_worth_staging(from.size())) {
        upload_staged(address_in(to.handle, offset), from, *this);
        return success;
      }
      return cu().MemcpyHtoDAsync(address_in(to.handle, offset), from.data(), from.size(), handle);
    });
  }
  MarkerPointer read(std::span<std::byte> to, const Memory& from, std::int64_t offset) override {
    return waited("copy from the device", [&] {
      if (is_worth_staging(to.size())) {
        download_staged(to, address_in(from.handle, offset), *this);
        return success;
      }
      return cu().MemcpyDtoHAsync(to.data(), address_in(from.handle, offset), to.size(), handle);
    });
  }
  MarkerPointer copy(const Memory& to, const Memory& from, const CopyOptions& range) override {
    return timed("copy on the device", [&] {
      return cu().MemcpyDtoDAsync(address_in(to.handle, range.destination_offset),
                                  address_in(from.handle, range.source_offset), range.bytes,
                                  handle);
    });
  }
  MarkerPointer fill(const Memory& to, std::span<const std::byte> pattern, std::int64_t offset,
                     std::int64_t bytes) override {
    return timed("fill memory",
                 [&] { return repeat(address_in(to.handle, offset), pattern, bytes); });
  }
  MarkerPointer write(const Texture& to, const std::byte* from) override {
    const BoxCopy box = whole_image(to, from);
    return waited("write an image", [&] { return cu().Memcpy3DAsync(&box, handle); });
  }
  MarkerPointer read(std::byte* to, const Texture& from) override {
    BoxCopy box = whole_image(from, to);
    std::swap(box.source, box.destination);
    return waited("read an image", [&] { return cu().Memcpy3DAsync(&box, handle); });
  }

  MarkerPointer launch(Entry& entry, const Grid& grid, std::span<const LaunchArgument> arguments,
                       int fault_slot) override {
    auto& function = static_cast<FunctionEntry&>(entry);
    if (grid.offset != Grid().offset) {
      throw Error(ErrorCode::unsupported, "a global offset needs an OpenCL device",
                  "on CUDA, pass the offset as an argument");
    }
    ArgumentRoom<Address> addresses(arguments.size() + 1);
    std::vector<EncodedMap> maps(entry.tensor_maps.size());
    ArgumentRoom<void*> pointers(maps.size() + arguments.size() + 1);
    for (EncodedMap& map : maps) {
      pointers.add(&map);
    }
    for (const LaunchArgument& argument : arguments) {
      pointers.add(argument.kind == LaunchArgument::Kind::value
                       ? const_cast<void*>(argument.data)
                       : static_cast<void*>(&addresses.add(address_of(argument))));
    }
    return timed("launch a kernel", [&] {
      std::ranges::transform(entry.tensor_maps, maps.begin(), [&](const TensorMap& map) {
        return encode(map, address_of(arguments[map.array]), arguments);
      });
      pointers.add(static_cast<void*>(
          &addresses.add(fault_slot != no_faults ? fault_word(fault_slot) : nullptr)));
      const std::int64_t shared = function.scratch_bytes + grid.shared_bytes;
      function.allow_shared(shared);
      const auto& [x, y, z] = grid.groups;
      const auto& [width, height, depth] = grid.group_size;
      return cu().LaunchKernel(function.function, x, y, z, width, height, depth, shared, handle,
                               pointers.begin(), nullptr);
    });
  }

 private:
  void wait() { check(cu().StreamSynchronize(handle), "finish a queue's commands"); }

  OwnedEvent record(OwnedEvent event = {}) {
    if (!event) {
      event = make_event(context, options);
    }
    check(cu().EventRecord(event.get(), handle), "record an event");
    return event;
  }

  MarkerPointer marker(OwnedEvent start, OwnedEvent end) {
    auto made = std::make_shared<CudaMarker>();
    made->context = context.handle();
    made->origin = origin_;
    made->start = std::move(start);
    made->end = std::move(end);
    return made;
  }

  template <class Command>
  MarkerPointer timed(std::string_view action, const Command& command) {
    const Current current(context);
    if (!options.profiling) {
      check(command(), action);
      return nullptr;
    }
    OwnedEvent end = make_event(context, options);
    OwnedEvent start = record();
    check(command(), action);
    return marker(std::move(start), record(std::move(end)));
  }

  template <class Command>
  MarkerPointer waited(std::string_view action, const Command& command) {
    MarkerPointer done = timed(action, command);
    synchronize();
    return done;
  }

  Status repeat(Address to, std::span<const std::byte> pattern, std::int64_t bytes) {
    const auto has_period = [&](std::size_t period) {
      return pattern.size() >= period &&
             std::ranges::equal(pattern.subspan(period), pattern.first(pattern.size() - period));
    };
    if (has_period(1)) {
      return cu().MemsetD8Async(to, std::to_integer<unsigned char>(pattern[0]), bytes, handle);
    }
    if (has_period(4) && reinterpret_cast<std::uintptr_t>(to) % 4 == 0) {
      unsigned word = 0;
      std::memcpy(&word, pattern.data(), sizeof word);
      return cu().MemsetD32Async(to, word, bytes / 4, handle);
    }
    Status status = cu().MemcpyHtoDAsync(to, pattern.data(), pattern.size(), handle);
    wait();
    for (std::int64_t done = std::ssize(pattern); done < bytes && status == success; done *= 2) {
      status = cu().MemcpyDtoDAsync(address_in(to, done), to, std::min(done, bytes - done), handle);
    }
    return status;
  }

  /// The words are in host memory that the GPU can write, so looking for a fault costs no copy.
  Address fault_word(int slot) {
    std::call_once(has_faults_, [&] {
      constexpr unsigned mapped = 2;
      void* words = nullptr;
      check(cu().MemHostAlloc(&words, fault_slots * sizeof *faults_, mapped),
            "allocate host memory");
      faults_ = static_cast<std::int32_t*>(words);
      std::fill_n(faults_, fault_slots, 0);
      check(cu().MemHostGetDevicePointer(&device_faults_, words, 0), "map host memory");
    });
    return static_cast<std::int32_t*>(device_faults_) + slot;
  }

  std::int32_t take_fault(int slot) override { return std::atomic_ref(faults_[slot]).exchange(0); }

  OwnedEvent origin_;
  std::once_flag has_faults_;
  std::int32_t* faults_ = nullptr;
  Address device_faults_ = nullptr;
};

}  // namespace

std::shared_ptr<Stream> make_stream(const Context& context, const QueueOptions& options) {
  return Stream::enrol(std::make_shared<CudaStream>(context, options));
}

}  // namespace runtime::cuda

void CommandQueue::precede_cuda_stream(void* stream) const {
  // Our own streams keep order with the legacy default stream, 0 or 1, by themselves.
  const bool is_ordered = !stream_->is_borrowed && reinterpret_cast<std::uintptr_t>(stream) <= 1;
  if (backend() != Backend::cuda) {
    finish();
  } else if (stream != handle() && !is_ordered) {
    const runtime::cuda::Current current(context());
    runtime::cuda::check(runtime::cuda::cu().StreamWaitEvent(stream, marker().handle(), 0),
                         "await an event");
  }
}

CommandQueue CommandQueue::from_cuda(const Context& context, void* stream) {
  if (context.device().backend() != Backend::cuda) {
    throw Error(ErrorCode::argument_value, "a CUDA stream needs a context on a CUDA device");
  }
  return CommandQueue(
      runtime::Stream::enrol(std::make_shared<runtime::cuda::CudaStream>(context, stream)));
}

}  // namespace treadle
