#include "treadle/runtime/queue.hpp"

#include <fmt/format.h>

#include "runtime/driver.hpp"
#include "treadle/support/error.hpp"

namespace treadle {

void Event::wait() const {
  if (stream_ && (!marker_ || stream_->may_have_faulted())) {
    stream_->finish();
  } else if (marker_) {
    marker_->wait();
  }
}

bool Event::is_complete() const {
  if (marker_) {
    return marker_->is_complete();
  }
  if (stream_ && stream_->context.device().backend() == Backend::opencl) {
    stream_->synchronize();  // OpenCL cannot be asked whether a queue is empty.
    return true;
  }
  return !stream_ || stream_->is_idle();
}

Event::Profile Event::profile() const {
  if (!marker_ || (stream_ && !stream_->options.profiling)) {
    throw Error(ErrorCode::argument_value, "the event has no times, as its queue does not profile",
                "make the queue with properties=command_queue_properties.PROFILING_ENABLE "
                "(in C++, {.profiling = true})");
  }
  wait();
  return marker_->profile(first_ ? *first_ : *marker_);
}

void* Event::handle() const { return marker_ ? marker_->handle() : nullptr; }

CommandQueue::CommandQueue(std::string_view device_name, const QueueOptions& options)
    : CommandQueue(Context(device_name), options) {}

CommandQueue::CommandQueue(const Context& context, const QueueOptions& options)
    : stream_(context.driver()->make_stream(options)) {}

const CommandQueue& CommandQueue::host() {
  static const auto* const queue = new CommandQueue("cpu");
  return *queue;
}

const Context& CommandQueue::context() const { return stream_->context; }

const QueueOptions& CommandQueue::options() const { return stream_->options; }

void* CommandQueue::handle() const { return stream_->handle; }

void CommandQueue::finish() const { stream_->finish(); }

void CommandQueue::flush() const { stream_->flush(); }

void CommandQueue::wait_for(std::span<const Event> events) const {
  for (const Event& event : events) {
    if (event.stream_ == stream_) {
      continue;
    }
    // An event with no queue is OpenCL's, and that back end checks its context itself.
    const bool is_near = event.stream_ ? context().shares_memory_with(event.stream_->context)
                                       : event.marker_ && backend() == Backend::opencl;
    if (!is_near) {
      event.wait();
    } else if (event.marker_) {
      stream_->follow(*event.marker_);
    } else {
      stream_->follow(*event.stream_);
    }
  }
}

Event CommandQueue::marker() const { return {stream_, stream_->mark()}; }

void runtime::expect_same_context(const CommandQueue& queue, const Context& owner,
                                  std::string_view what) {
  if (!queue.context().shares_memory_with(owner)) {
    const bool same_device = &queue.device() == &owner.device();
    throw Error(ErrorCode::argument_value,
                fmt::format("{} belongs to {} '{}', but the queue is on device '{}'", what,
                            same_device ? "another context of device" : "device", owner.device().id,
                            queue.device().id),
                "copy it with to_device(queue, ...), or use a queue of its own context");
  }
}

}  // namespace treadle
