#include "treadle/runtime/buffer.hpp"

#include <fmt/format.h>

#include <bit>
#include <cstdlib>

#include "runtime/driver.hpp"
#include "runtime/pool.hpp"
#include "treadle/support/error.hpp"

namespace treadle {
namespace {

/// Checks that the queue may work on this part of the buffer, and orders it after earlier work.
const runtime::Memory& claim(const CommandQueue& queue, const Buffer& buffer, std::int64_t offset,
                             std::int64_t bytes) {
  runtime::expect_same_context(queue, buffer.context(), "the buffer");
  if (offset < 0 || bytes < 0 || offset > buffer.size() || bytes > buffer.size() - offset) {
    throw Error(ErrorCode::argument_value,
                fmt::format("{} bytes at offset {} reach past the end of a buffer of {} bytes",
                            bytes, offset, buffer.size()),
                "check the sizes of both sides and the offsets, which are in bytes");
  }
  queue.stream()->claim(buffer.memory()->user);
  return *buffer.memory();
}

}  // namespace

runtime::Memory::~Memory() {
  if (handle == nullptr) {
    return;
  }
  Driver& driver = *context.driver();
  if (is_borrowed) {
    if (owner && driver.device.backend() != Backend::cpu) {
      if (const auto stream = Stream::find(user)) {
        stream->hold(std::move(owner), size);
      }
    }
    return;
  }
  // Others hold OpenCL memory by references of their own, which outlast ours.
  const bool is_kept_by_others = is_shared && driver.device.backend() == Backend::opencl;
  if (!pool) {
    driver.release(handle, size);
  } else if (is_kept_by_others) {
    pool->drop({handle, user}, size);
  } else {
    if (is_shared) {
      driver.synchronize();
    }
    pool->give({handle, user}, size);
  }
}

Buffer::Buffer(const Context& context, std::int64_t bytes, MemoryAccess access)
    : memory_(std::make_shared<runtime::Memory>(context, nullptr, bytes, access)) {
  if (bytes < 0) {
    throw Error(ErrorCode::argument_value, fmt::format("a buffer cannot have {} bytes", bytes));
  }
  if (bytes > 0) {
    memory_->handle = runtime::allocate_or_throw(*context.driver(), bytes, access);
  }
}

Buffer::Buffer(const Context& context, std::span<const std::byte> contents, MemoryAccess access)
    : Buffer(context, std::ssize(contents), access) {
  enqueue_copy(CommandQueue(context), *this, contents);
}

Buffer Buffer::borrow(const Context& context, void* handle, std::int64_t bytes,
                      std::shared_ptr<void> owner) {
  auto memory = std::make_shared<runtime::Memory>(context, handle, bytes, MemoryAccess::read_write);
  memory->is_borrowed = true;
  memory->owner = std::move(owner);
  return Buffer(std::move(memory));
}

const Context& Buffer::context() const {
  if (!memory_) {
    throw Error(ErrorCode::argument_value, "the buffer is null or has been released");
  }
  return memory_->context;
}

std::int64_t Buffer::size() const { return memory_ ? memory_->size : 0; }

MemoryAccess Buffer::access() const { return memory_ ? memory_->access : MemoryAccess::read_write; }

void* Buffer::handle() const { return memory_ ? memory_->handle : nullptr; }

void Buffer::share_with(const CommandQueue& queue) const {
  claim(queue, *this, 0, 0);
  memory_->is_shared = true;
}

Event enqueue_copy(const CommandQueue& queue, const Buffer& destination,
                   std::span<const std::byte> source, std::int64_t destination_offset) {
  const auto& memory = claim(queue, destination, destination_offset, std::ssize(source));
  if (source.empty()) {
    return queue.marker();
  }
  return {queue.stream(), queue.stream()->write(memory, destination_offset, source)};
}

Event enqueue_copy(const CommandQueue& queue, std::span<std::byte> destination,
                   const Buffer& source, std::int64_t source_offset) {
  const auto& memory = claim(queue, source, source_offset, std::ssize(destination));
  const auto& stream = queue.stream();
  auto marker =
      destination.empty() ? stream->mark() : stream->read(destination, memory, source_offset);
  if (stream->may_have_faulted()) {
    stream->finish();
  }
  return {stream, std::move(marker)};
}

Event enqueue_copy(const CommandQueue& queue, const Buffer& destination, const Buffer& source,
                   const CopyOptions& options) {
  CopyOptions range = options;
  if (range.bytes < 0) {
    range.bytes = source.size() - range.source_offset;
  }
  const auto& from = claim(queue, source, range.source_offset, range.bytes);
  const auto& to = claim(queue, destination, range.destination_offset, range.bytes);
  if (range.bytes == 0) {
    return queue.marker();
  }
  if (to.handle == from.handle &&
      std::abs(range.destination_offset - range.source_offset) < range.bytes) {
    throw Error(ErrorCode::argument_value, "the source and the destination of a copy overlap",
                "copy through a second buffer");
  }
  return {queue.stream(), queue.stream()->copy(to, from, range)};
}

Event enqueue_fill_buffer(const CommandQueue& queue, const Buffer& buffer,
                          std::span<const std::byte> pattern, std::int64_t offset,
                          std::int64_t bytes) {
  const auto& memory = claim(queue, buffer, offset, bytes);
  const std::int64_t period = std::ssize(pattern);
  if (!std::has_single_bit(pattern.size()) || period > 128 || offset % period != 0 ||
      bytes % period != 0) {
    throw Error(ErrorCode::argument_value,
                fmt::format("cannot fill {} bytes at offset {} with a pattern of {} bytes", bytes,
                            offset, period),
                "the pattern's size must be a power of two up to 128 that divides both");
  }
  if (bytes == 0) {
    return queue.marker();
  }
  return {queue.stream(), queue.stream()->fill(memory, pattern, offset, bytes)};
}

}  // namespace treadle
