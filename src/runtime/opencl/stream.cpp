#include <fmt/format.h>

#include <array>
#include <vector>

#include "runtime/opencl/api.hpp"
#include "runtime/pool.hpp"
#include "treadle/support/error.hpp"

namespace treadle {
namespace runtime::opencl {
namespace {

cl_mem handle_of(const auto& resource) { return static_cast<cl_mem>(resource.handle); }

bool has_ended(cl_event event) {
  return info<cl_int>(cl().GetEventInfo, event, CL_EVENT_COMMAND_EXECUTION_STATUS) <= CL_COMPLETE;
}

/// A command need not start, and so its event need not end, until its queue is flushed. The queue
/// of an event that has ended may be gone.
void flush_queue_of(cl_event event) {
  auto* queue = info<cl_command_queue>(cl().GetEventInfo, event, CL_EVENT_COMMAND_QUEUE);
  if (queue != nullptr && !has_ended(event)) {
    check(cl().Flush(queue), "flush a queue");
  }
}

class ClMarker final : public Marker {
 public:
  explicit ClMarker(cl_event event) : event_(event) {}

  void wait() override {
    cl_event event = event_.get();
    check(cl().WaitForEvents(1, &event), "wait for an event");
  }
  bool is_complete() override {
    flush_queue_of(event_.get());
    return has_ended(event_.get());
  }
  Event::Profile profile(Marker& first) override {
    const auto time = [](Marker& marker, cl_profiling_info key) {
      return info<std::int64_t>(cl().GetEventProfilingInfo, static_cast<cl_event>(marker.handle()),
                                key);
    };
    return {time(first, CL_PROFILING_COMMAND_START), time(*this, CL_PROFILING_COMMAND_END)};
  }
  void* handle() override { return event_.get(); }

 private:
  Owned<cl_event, &Api::ReleaseEvent> event_;
};

class ClStream final : public Stream {
 public:
  /// Takes over one reference to the queue.
  ClStream(const Context& context, cl_command_queue queue, cl_command_queue_properties properties)
      : Stream(context, {.profiling = (properties & CL_QUEUE_PROFILING_ENABLE) != 0}),
        queue_(queue),
        is_out_of_order_((properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE) != 0) {
    handle = queue;
  }
  ~ClStream() override {
    if (is_usable()) {
      cl().Finish(queue_.get());
    }
  }

  void synchronize() override { check(cl().Finish(queue_.get()), "finish a queue's commands"); }
  void flush() override { check(cl().Flush(queue_.get()), "flush a queue"); }
  bool is_idle() override { return false; }
  MarkerPointer mark() override {
    cl_event event = nullptr;
    check(cl().EnqueueMarkerWithWaitList(queue_.get(), 0, nullptr, &event), "enqueue a marker");
    return std::make_shared<ClMarker>(event);
  }
  void follow(Marker& marker) override {
    auto* event = static_cast<cl_event>(marker.handle());
    if (info<void*>(cl().GetEventInfo, event, CL_EVENT_CONTEXT) != context.handle()) {
      marker.wait();
    } else if (!is_own(event)) {
      flush_queue_of(event);
      check(cl().EnqueueBarrierWithWaitList(queue_.get(), 1, &event, nullptr), "await an event");
    }
  }

  MarkerPointer write(const Memory& to, std::int64_t offset,
                      std::span<const std::byte> from) override {
    return enqueue("write a buffer", cl().EnqueueWriteBuffer, handle_of(to), CL_TRUE, offset,
                   from.size(), from.data());
  }
  MarkerPointer read(std::span<std::byte> to, const Memory& from, std::int64_t offset) override {
    return enqueue("read a buffer", cl().EnqueueReadBuffer, handle_of(from), CL_TRUE, offset,
                   to.size(), to.data());
  }
  MarkerPointer copy(const Memory& to, const Memory& from, const CopyOptions& range) override {
    return enqueue("copy a buffer", cl().EnqueueCopyBuffer, handle_of(from), handle_of(to),
                   range.source_offset, range.destination_offset, range.bytes);
  }
  MarkerPointer fill(const Memory& to, std::span<const std::byte> pattern, std::int64_t offset,
                     std::int64_t bytes) override {
    return enqueue("fill a buffer", cl().EnqueueFillBuffer, handle_of(to), pattern.data(),
                   pattern.size(), offset, bytes);
  }
  MarkerPointer write(const Texture& to, const std::byte* from) override {
    return enqueue("write an image", cl().EnqueueWriteImage, handle_of(to), CL_TRUE, origin.data(),
                   to.region().data(), 0, 0, from);
  }
  MarkerPointer read(std::byte* to, const Texture& from) override {
    return enqueue("read an image", cl().EnqueueReadImage, handle_of(from), CL_TRUE, origin.data(),
                   from.region().data(), 0, 0, to);
  }

  MarkerPointer launch(Entry& entry, const Grid& grid, std::span<const LaunchArgument> arguments,
                       int fault_slot) override {
    auto& function = static_cast<KernelEntry&>(entry);
    check_local_memory(entry, arguments);
    std::array<std::size_t, 3> items{};
    std::array<std::size_t, 3> group{};
    std::array<std::size_t, 3> offset{};
    for (std::size_t axis = 0; axis < 3; ++axis) {
      group[axis] = grid.group_size[axis];
      items[axis] = grid.groups[axis] * group[axis];
      offset[axis] = grid.offset[axis];
    }
    std::vector<OwnedMemory> parts;
    const std::lock_guard lock(function.mutex);
    for (cl_uint k = 0; k < arguments.size(); ++k) {
      if (const cl_int status = set(function.kernel.get(), k, arguments[k], parts); status != 0) {
        fail(status, fmt::format("take argument {} of kernel '{}'", k + 1, entry.name));
      }
    }
    if (fault_slot != no_faults) {
      check(set(function.kernel.get(), arguments.size(), fault_word(fault_slot)), "take a buffer");
    }
    try {
      return enqueue("launch it", cl().EnqueueNDRangeKernel, function.kernel.get(), grid.rank,
                     offset != origin ? offset.data() : nullptr, items.data(),
                     grid.any_group_size ? nullptr : group.data());
    } catch (const Error& error) {
      throw Error(error.code(), fmt::format("kernel '{}' with groups of {}: {}", entry.name,
                                            fmt::join(group, " x "), error.diagnostic().message));
    }
  }

 private:
  static constexpr std::array<std::size_t, 3> origin{};

  /// Whether the event comes before later commands anyway.
  bool is_own(cl_event event) const {
    return info<void*>(cl().GetEventInfo, event, CL_EVENT_COMMAND_QUEUE) == handle;
  }

  template <class Command, class... Arguments>
  MarkerPointer enqueue(std::string_view action, Command command, Arguments... arguments) {
    keep_order();
    cl_event event = nullptr;
    const bool is_marked = options.profiling || is_borrowed;
    const auto attempt = [&] {
      return command(queue_.get(), arguments..., 0, nullptr, is_marked ? &event : nullptr);
    };
    cl_int status = attempt();
    if (status == CL_MEM_OBJECT_ALLOCATION_FAILURE) {
      // A driver may take a buffer's memory only at its first use.
      synchronize();
      context.driver()->pool->free_held();
      status = attempt();
    }
    check(status, action);
    MarkerPointer marker = is_marked ? std::make_shared<ClMarker>(event) : nullptr;
    keep_order();
    return marker;
  }

  void keep_order() {
    if (is_out_of_order_) {
      check(cl().EnqueueBarrierWithWaitList(queue_.get(), 0, nullptr, nullptr), "order a queue");
    }
  }

  /// Some drivers end the process instead of refusing.
  void check_local_memory(const Entry& entry, std::span<const LaunchArgument> arguments) const {
    std::int64_t bytes = entry.resources.local_bytes;
    const std::int64_t most = context.target().local_memory_bytes;
    for (const LaunchArgument& argument : arguments) {
      bytes +=
          argument.kind == LaunchArgument::Kind::local ? std::min(argument.bytes, 2 * most) : 0;
    }
    // The count may include a few bytes of the driver's own.
    if (bytes > most + (context.target().is_gpu ? 1024 : 0)) {
      throw Error(ErrorCode::limit,
                  fmt::format("kernel '{}' needs more than the {} bytes of local memory of '{}'",
                              entry.name, most, context.device().id),
                  "use smaller tiles");
    }
  }

  static cl_int set(cl_kernel kernel, std::size_t index, cl_mem memory) {
    return cl().SetKernelArg(kernel, index, sizeof(cl_mem),
                             memory != nullptr ? static_cast<void*>(&memory) : nullptr);
  }

  /// `parts` holds the sub-buffers that stand for offsets, until the kernel is enqueued.
  static cl_int set(cl_kernel kernel, cl_uint index, const LaunchArgument& argument,
                    std::vector<OwnedMemory>& parts) {
    using Kind = LaunchArgument::Kind;
    if (argument.kind == Kind::value || argument.kind == Kind::local) {
      return cl().SetKernelArg(kernel, index, argument.bytes, argument.data);
    }
    if (argument.kind != Kind::memory) {
      return set(kernel, index, handle_of(*static_cast<const Image*>(argument.data)->texture()));
    }
    const auto& buffer = *static_cast<const Buffer*>(argument.data);
    auto* memory = static_cast<cl_mem>(buffer.handle());
    if (argument.bytes > 0 && argument.bytes < buffer.size()) {
      if (const auto step = buffer.context().device().offset_alignment;
          argument.bytes % step != 0) {
        throw Error(ErrorCode::argument_value,
                    fmt::format("argument {} starts at byte {} of its buffer, but this device "
                                "takes only multiples of {}",
                                index + 1, argument.bytes, step),
                    "pass its base_data and offset as two arguments, or a copy() of it");
      }
      cl_buffer_region region{static_cast<std::size_t>(argument.bytes),
                              static_cast<std::size_t>(buffer.size() - argument.bytes)};
      // A sub-buffer cannot be cut again, so the cut is made in its parent.
      if (auto* parent = info<cl_mem>(cl().GetMemObjectInfo, memory, CL_MEM_ASSOCIATED_MEMOBJECT)) {
        region.origin += info<std::size_t>(cl().GetMemObjectInfo, memory, CL_MEM_OFFSET);
        memory = parent;
      }
      memory = create("take a buffer at an offset", cl().CreateSubBuffer, memory, cl_mem_flags{0},
                      cl_buffer_create_type{CL_BUFFER_CREATE_TYPE_REGION}, &region);
      parts.emplace_back(memory);
    }
    return set(kernel, index, memory);
  }

  cl_mem fault_word(int slot) {
    std::call_once(made_[slot], [&] {
      std::int32_t zero = 0;
      faults_[slot].reset(create("allocate a buffer", cl().CreateBuffer, context_of(context),
                                 cl_mem_flags{CL_MEM_COPY_HOST_PTR}, sizeof zero, &zero));
    });
    return faults_[slot].get();
  }

  std::int32_t take_fault(int slot) override {
    std::int32_t fault = 0;
    const std::int32_t zero = 0;
    enqueue("read a buffer", cl().EnqueueReadBuffer, fault_word(slot), CL_TRUE, 0, 4, &fault);
    if (fault != 0) {
      enqueue("write a buffer", cl().EnqueueWriteBuffer, fault_word(slot), CL_TRUE, 0, 4, &zero);
    }
    return fault;
  }

  Owned<cl_command_queue, &Api::ReleaseCommandQueue> queue_;
  bool is_out_of_order_;
  std::array<std::once_flag, fault_slots> made_;
  std::array<OwnedMemory, fault_slots> faults_;
};

}  // namespace

std::shared_ptr<Stream> make_stream(const Context& context, const QueueOptions& options) {
  const cl_command_queue_properties properties = options.profiling ? CL_QUEUE_PROFILING_ENABLE : 0;
  cl_command_queue queue = create("make a queue", cl().CreateCommandQueue, context_of(context),
                                  id_of(context.device()), properties);
  return Stream::enrol(std::make_shared<ClStream>(context, queue, properties));
}

}  // namespace runtime::opencl

using namespace runtime::opencl;

CommandQueue CommandQueue::from_opencl(void* queue) {
  auto* handle = static_cast<cl_command_queue>(queue);
  const auto context =
      Context::from_opencl(info<void*>(cl().GetCommandQueueInfo, handle, CL_QUEUE_CONTEXT),
                           info<void*>(cl().GetCommandQueueInfo, handle, CL_QUEUE_DEVICE));
  const auto properties =
      info<cl_command_queue_properties>(cl().GetCommandQueueInfo, handle, CL_QUEUE_PROPERTIES);
  check(cl().RetainCommandQueue(handle), "hold a queue");
  auto stream = std::make_shared<ClStream>(context, handle, properties);
  stream->is_borrowed = true;
  return CommandQueue(runtime::Stream::enrol(std::move(stream)));
}

Event Event::from_opencl(void* event) {
  check(cl().RetainEvent(static_cast<cl_event>(event)), "hold an event");
  return {nullptr, std::make_shared<ClMarker>(static_cast<cl_event>(event))};
}

}  // namespace treadle
