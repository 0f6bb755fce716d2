#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "treadle/runtime/device.hpp"

namespace treadle {

namespace runtime {
class Stream;
class Marker;
}  // namespace runtime

/// The end of a command. A default-made event is complete.
class Event {
 public:
  Event() = default;
  /// Its profile starts with `first`, if that is given.
  Event(std::shared_ptr<runtime::Stream> stream, std::shared_ptr<runtime::Marker> marker,
        std::shared_ptr<runtime::Marker> first = {})
      : stream_(std::move(stream)), marker_(std::move(marker)), first_(std::move(first)) {}
  /// Shares a `cl_event` that others made.
  [[nodiscard]] static Event from_opencl(void* event);

  /// May wait for later commands of the queue too. Throws Error for a kernel's fault.
  void wait() const;
  [[nodiscard]] bool is_complete() const;

  /// Nanoseconds on the device's clock.
  struct Profile {
    std::int64_t start = 0;
    std::int64_t end = 0;
  };
  /// Waits. Throws Error unless the queue was made with `profiling`.
  [[nodiscard]] Profile profile() const;

  /// The `cl_event` or `CUevent`, which lives as long as this event. Null unless the queue
  /// profiles or is borrowed, or this came from `CommandQueue::marker`.
  [[nodiscard]] void* handle() const;

 private:
  friend class CommandQueue;
  std::shared_ptr<runtime::Stream> stream_;
  std::shared_ptr<runtime::Marker> marker_;
  std::shared_ptr<runtime::Marker> first_;
};

struct QueueOptions {
  bool profiling = false;  ///< Events carry times.
};

/// Runs commands in order. On `cpu` a command ends before its call returns.
///
/// Memory orders queues: a command waits for what another queue was given to do with the same
/// buffer. Memory that is dropped stays alive until the commands that use it have ended.
class CommandQueue {
 public:
  /// On the device that `find_device` gives for the name.
  explicit CommandQueue(std::string_view device_name = {}, const QueueOptions& options = {});
  explicit CommandQueue(const Context& context, const QueueOptions& options = {});
  explicit CommandQueue(std::shared_ptr<runtime::Stream> stream) : stream_(std::move(stream)) {}
  /// Borrows a `cl_command_queue`. Its owner waits without us, so a launch that can fault waits.
  [[nodiscard]] static CommandQueue from_opencl(void* queue);
  /// Borrows a `CUstream` of the primary context, which must outlive the queue.
  [[nodiscard]] static CommandQueue from_cuda(const Context& context, void* stream);
  /// The queue on `cpu` that views of host memory belong to.
  [[nodiscard]] static const CommandQueue& host();

  [[nodiscard]] const Context& context() const;
  [[nodiscard]] const Device& device() const { return context().device(); }
  [[nodiscard]] const Target& target() const { return device().target; }
  [[nodiscard]] Backend backend() const { return target().backend; }
  [[nodiscard]] const QueueOptions& options() const;
  /// The `cl_command_queue` or `CUstream`; null on `cpu`.
  [[nodiscard]] void* handle() const;
  [[nodiscard]] const std::shared_ptr<runtime::Stream>& stream() const { return stream_; }

  /// Waits for every command. Throws Error for a kernel's fault, once; the queue works afterwards.
  void finish() const;
  /// Hands the commands to the device without waiting.
  void flush() const;
  /// Later commands start after these events, which may belong to any queue.
  void wait_for(std::span<const Event> events) const;
  /// Makes the later work of another `CUstream` wait for the commands so far.
  void precede_cuda_stream(void* stream) const;
  /// An event for the end of all commands so far.
  [[nodiscard]] Event marker() const;

  friend bool operator==(const CommandQueue&, const CommandQueue&) = default;

 private:
  std::shared_ptr<runtime::Stream> stream_;
};

}  // namespace treadle
