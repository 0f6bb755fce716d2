#include "treadle/runtime/array.hpp"

#include <fmt/format.h>

#include <utility>

#include "runtime/copies.hpp"
#include "runtime/driver.hpp"
#include "support/format.hpp"
#include "support/host_copy.hpp"
#include "treadle/support/error.hpp"

namespace treadle {
namespace {

/// Whether one copy of bytes takes the elements from one layout to the other.
bool are_alike(const Layout& a, const Layout& b) {
  return a.is_contiguous(b.order()) && b.is_contiguous(b.order());
}

std::span<std::byte> bytes_of(const Array& host) {
  return {static_cast<std::byte*>(host.buffer().handle()) + host.layout().range().first,
          static_cast<std::size_t>(host.layout().range().last - host.layout().range().first)};
}

void copy_on_host(const Array& to, const Array& from) {
  copy_strided(to.address(), to.strides(), from.address(), from.strides(), to.shape(),
               to.dtype().bytes());
}

bool has_gaps(const Layout& layout) { return !layout.is_contiguous(layout.order()); }

/// Whether an array on a device reaches over so many bytes that compiling a kernel to rearrange it
/// there beats doing so on the host.
bool is_wide(const Array& array) {
  const auto [first, last] = array.layout().range();
  return !array.is_host() && last - first > (1 << 18);
}

/// A host array in the same layout, with all the bytes from the array's first element to its last.
Array download(const Array& array) {
  Array mirror(CommandQueue::host(), array.layout());
  enqueue_copy(array.queue(), bytes_of(mirror), array.buffer(), array.layout().range().first);
  return mirror;
}

Event upload(const Array& to, const Array& host) {
  const auto send = [&](const Array& mirror) {
    return enqueue_copy(to.queue(), to.buffer(), bytes_of(mirror), to.layout().range().first);
  };
  if (are_alike(to.layout(), host.layout())) {
    return send(host);
  }
  const Array mirror =
      has_gaps(to.layout()) ? download(to) : Array(CommandQueue::host(), to.layout());
  copy_on_host(mirror, host);
  return send(mirror);
}

void check_assignment(const Array& to, const Array& from) {
  if (to.shape() != from.shape() || to.dtype() != from.dtype()) {
    throw Error(
        to.dtype() != from.dtype() ? ErrorCode::argument_type : ErrorCode::argument_value,
        fmt::format("cannot copy an array of {} with shape ({}) to one of {} with shape ({})",
                    from.dtype(), fmt::join(from.shape(), ", "), to.dtype(),
                    fmt::join(to.shape(), ", ")),
        "convert it with astype or reshape first");
  }
  if (to.is_host() && !to.is_writable()) {
    throw Error(ErrorCode::argument_value, "cannot copy into a read-only array");
  }
}

}  // namespace

Array::Array(const CommandQueue& queue, Shape shape, DType dtype, Order order)
    : Array(queue, Layout::dense(dtype, std::move(shape), order)) {}

Array::Array(const CommandQueue& queue, const Layout& layout)
    : Array(queue, layout, layout.range()) {}

Array::Array(const CommandQueue& queue, const Layout& layout, Layout::Range range)
    : queue_(queue),
      buffer_(MemoryPool::of(queue.context()).allocate(range.last - range.first)),
      layout_(layout) {
  layout_.offset = range.last > range.first ? layout.offset - range.first : 0;
}

Array::Array(CommandQueue queue, Buffer buffer, Layout layout)
    : queue_(std::move(queue)), buffer_(std::move(buffer)), layout_(std::move(layout)) {
  runtime::expect_same_context(queue_, buffer_.context(), "the array's memory");
  if (const auto [first, last] = layout_.range(); first < 0 || last > buffer_.size()) {
    throw Error(ErrorCode::argument_value,
                fmt::format("the array reaches from byte {} to byte {} of a buffer of {} bytes",
                            first, last, buffer_.size()),
                "check its shape, strides and offset");
  }
}

Array Array::view(void* data, Layout layout, std::shared_ptr<void> owner, MemoryAccess access) {
  return view(CommandQueue::host(), data, std::move(layout), std::move(owner), access);
}

Array Array::view(const CommandQueue& queue, void* data, Layout layout, std::shared_ptr<void> owner,
                  MemoryAccess access) {
  layout.offset = 0;
  const auto [first, last] = layout.range();
  layout.offset = -first;
  Buffer buffer = Buffer::borrow(queue.context(), static_cast<std::byte*>(data) + first,
                                 last - first, std::move(owner));
  buffer.memory()->access = access;
  return {queue, std::move(buffer), std::move(layout)};
}

Array Array::view(const HostArray& host) {
  return view(host.data(), Layout::dense(host.dtype(), host.shape()),
              std::make_shared<HostArray>(host));
}

bool Array::is_host() const { return queue_.handle() == nullptr && context().handle() == nullptr; }

std::byte* Array::address() const {
  const bool is_opaque = queue_.backend() == Backend::opencl;
  const auto base = is_opaque ? 0 : reinterpret_cast<std::intptr_t>(buffer_.handle());
  return reinterpret_cast<std::byte*>(base + offset());  // NOLINT(performance-no-int-to-ptr)
}

bool Array::may_overlap(const Array& other) const {
  if (!context().shares_memory_with(other.context()) ||
      (queue_.backend() == Backend::opencl && buffer_.handle() != other.buffer_.handle())) {
    return false;
  }
  const auto mine = layout_.range();
  const auto theirs = other.layout_.range();
  const std::int64_t shift = reinterpret_cast<std::intptr_t>(other.buffer_.handle()) -
                             reinterpret_cast<std::intptr_t>(buffer_.handle());
  return mine.first < mine.last && theirs.first < theirs.last && mine.first < theirs.last + shift &&
         theirs.first + shift < mine.last;
}

HostArray Array::get() const {
  HostArray host = array_to_fill(dtype(), shape());
  if (layout_.is_contiguous() && size() > 0) {
    enqueue_copy(queue_, {host.data(), static_cast<std::size_t>(nbytes())}, buffer_, offset());
    return host;
  }
  view(host).set(*this);
  if (is_host() || size() == 0) {
    queue_.finish();
  }
  return host;
}

Event Array::set(const Array& source) const {
  check_assignment(*this, source);
  if (size() == 0) {
    return queue_.marker();
  }
  if (may_overlap(source)) {
    return set(source.copy(source.layout_.order()));
  }
  const bool is_alike = are_alike(layout_, source.layout_);
  if (is_alike && context().shares_memory_with(source.context())) {
    return enqueue_copy(queue_, buffer_, source.buffer_, {offset(), source.offset(), nbytes()});
  }
  if (is_alike && is_host()) {
    return enqueue_copy(source.queue_, bytes_of(*this), source.buffer_, source.offset());
  }
  if (context().shares_memory_with(source.context()) && (is_wide(*this) || is_wide(source))) {
    return runtime::copy_on_device(*this, source);
  }
  if (is_wide(source) && has_gaps(source.layout_)) {
    return set(source.copy());
  }
  if (is_wide(*this) && has_gaps(layout_)) {
    return set(to_device(queue_, source));
  }
  const Array host = source.is_host() ? source : download(source);
  if (is_host()) {
    copy_on_host(*this, host);
    return queue_.marker();
  }
  return upload(*this, host);
}

Array Array::copy(Order order) const {
  Array result(queue_, shape(), dtype(), order);
  result.set(*this);
  return result;
}

Array Array::with_queue(CommandQueue queue) const { return {std::move(queue), buffer_, layout_}; }

Array Array::with_layout(Layout layout) const& { return {queue_, buffer_, std::move(layout)}; }

Array Array::with_layout(Layout layout) && {
  return {std::move(queue_), std::move(buffer_), std::move(layout)};
}

Array empty(const CommandQueue& queue, Shape shape, DType dtype, Order order) {
  return {queue, std::move(shape), dtype, order};
}

Array zeros(const CommandQueue& queue, Shape shape, DType dtype, Order order) {
  Array array(queue, std::move(shape), dtype, order);
  set_to_zero(array);
  return array;
}

void set_to_zero(const Array& array) {
  if (has_gaps(array.layout())) {
    array.set(zeros(array.queue(), array.shape(), array.dtype()));
    return;
  }
  // Some drivers fill one pattern at a time, so the longest that fits is the fastest.
  constexpr std::array<std::byte, 128> nothing{};
  const std::int64_t bytes = array.nbytes();
  const std::int64_t offset = array.layout().range().first;
  const std::int64_t multiples = bytes | offset | std::ssize(nothing);
  enqueue_fill_buffer(array.queue(), array.buffer(),
                      std::span(nothing).first(multiples & -multiples), offset, bytes);
}

Array empty_like(const Array& model) {
  return empty(model.queue(), model.shape(), model.dtype(), model.layout().order());
}

Array zeros_like(const Array& model) {
  return zeros(model.queue(), model.shape(), model.dtype(), model.layout().order());
}

Array to_device(const CommandQueue& queue, const Array& source) {
  Array result(queue, source.shape(), source.dtype(), source.layout().order());
  result.set(source);
  return result;
}

Array to_device(const CommandQueue& queue, const HostArray& source) {
  return to_device(queue, Array::view(source));
}

}  // namespace treadle
