#include <algorithm>
#include <bit>
#include <unordered_map>
#include <utility>

#include "runtime/driver.hpp"
#include "treadle/support/error.hpp"

namespace treadle::runtime {
namespace {

struct Registry {
  std::mutex mutex;
  std::unordered_map<std::uint64_t, std::weak_ptr<Stream>> streams;
};

Registry& registry() {
  static auto* const instance = new Registry;  // Streams may outlive static objects.
  return *instance;
}

std::atomic<std::uint64_t> last_id = 0;

}  // namespace

Stream::Stream(Context context, QueueOptions options)
    : context(std::move(context)),
      options(options),
      id_(++last_id),
      can_be_pending_(this->context.device().backend() != Backend::cpu) {}

Stream::~Stream() {
  if (can_be_pending_) {
    const std::lock_guard lock(registry().mutex);
    registry().streams.erase(id_);
  }
}

std::shared_ptr<Stream> Stream::enrol(std::shared_ptr<Stream> stream) {
  const std::lock_guard lock(registry().mutex);
  registry().streams.emplace(stream->id_, stream);
  return stream;
}

std::shared_ptr<Stream> Stream::find(std::uint64_t id) {
  if (id == 0) {
    return nullptr;
  }
  const std::lock_guard lock(registry().mutex);
  const auto found = registry().streams.find(id);
  return found != registry().streams.end() ? found->second.lock() : nullptr;
}

void Stream::synchronize_all() noexcept {
  for (std::uint64_t id = 1; id <= last_id; ++id) {
    if (const auto stream = find(id)) {
      stream->drain();
    }
  }
}

void Stream::drain() noexcept {
  try {
    synchronize();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the next wait meets the same failure.
  }
}

void Stream::take_over(LastUser& user) {
  if (const auto earlier = find(user.exchange(id_))) {
    follow(*earlier);
  }
}

void Stream::follow(Stream& other) {
  if (other.handle == handle || other.is_idle()) {
    return;
  }
  if (!context.shares_memory_with(other.context)) {
    other.synchronize();
    return;
  }
  follow(*other.mark());
}

int Stream::fault_slot(const FaultMessages& messages) {
  std::unique_lock lock(mutex_);
  if (const auto* known = std::ranges::find(messages_, messages); known != messages_.end()) {
    return static_cast<int>(known - messages_.begin());
  }
  const int slot = std::exchange(next_slot_, (next_slot_ + 1) % fault_slots);
  if ((watched_.load() >> slot & 1U) != 0) {
    lock.unlock();
    finish();
    lock.lock();
  }
  messages_[slot] = messages;
  return slot;
}

std::vector<std::shared_ptr<void>> Stream::take_held() {
  if (held_bytes_.load() == 0) {
    return {};
  }
  const std::lock_guard lock(mutex_);
  held_bytes_ = 0;
  return std::exchange(held_, {});
}

void Stream::finish() {
  // Taken before the wait, so that what another thread adds meanwhile is left for its own wait.
  std::uint64_t slots = may_have_faulted() ? watched_.exchange(0) : 0;
  const auto owners = take_held();
  synchronize();
  std::optional<std::string> message;
  for (; slots != 0; slots &= slots - 1) {
    const int slot = std::countr_zero(slots);
    const auto fault = static_cast<std::size_t>(take_fault(slot));
    if (fault != 0 && !message) {
      const std::lock_guard lock(mutex_);
      const auto& texts = *messages_[slot];
      message = fault <= texts.size() ? texts[fault - 1] : "a kernel reported an unknown fault";
    }
  }
  if (message) {
    throw Error(ErrorCode::bounds, *message,
                "check the data that the subscript is read from; the call's results are invalid");
  }
}

void Stream::hold(std::shared_ptr<void> owner, std::int64_t bytes) {
  if (is_borrowed && context.device().backend() == Backend::opencl) {
    return;  // OpenCL holds the memory itself, and the queue's owner orders its reuse.
  }
  // Counting a small piece as a large one bounds the number of pieces too.
  const std::int64_t limit = context.device().global_mem_size / 16;
  {
    const std::lock_guard lock(mutex_);
    held_.push_back(std::move(owner));
    held_bytes_ += std::max(bytes, limit / 1024);
  }
  try {
    if (held_bytes_.load() > limit || is_idle()) {
      const auto owners = take_held();
      synchronize();
    }
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
    // This runs in a destructor. The next wait meets the same failure and reports it.
  }
}

}  // namespace treadle::runtime
