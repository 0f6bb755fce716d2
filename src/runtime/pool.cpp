#include "runtime/pool.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <mutex>
#include <utility>

#include "runtime/driver.hpp"
#include "treadle/support/error.hpp"

namespace treadle {
namespace runtime {
namespace {

/// Sixteen sizes between powers of two, so that a block wastes at most a sixteenth.
std::int64_t capacity_for(std::int64_t bytes, const Device& device) {
  if (bytes > device.max_mem_alloc_size) {
    return bytes;
  }
  const auto step = std::max<std::int64_t>(
      64, static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(bytes)) / 16));
  return std::min((bytes + step - 1) & -step, device.max_mem_alloc_size);
}

}  // namespace

void* allocate_or_throw(Driver& driver, std::int64_t bytes, MemoryAccess access) {
  const Device& device = driver.device;
  void* memory = nullptr;
  if (bytes <= device.max_mem_alloc_size) {
    memory = driver.allocate(bytes, access);
    if (memory == nullptr) {
      driver.pool->free_held();
      memory = driver.allocate(bytes, access);
    }
  }
  if (memory == nullptr) {
    throw Error(ErrorCode::out_of_memory,
                fmt::format("out of memory on '{}': cannot allocate {} bytes (it has {} in all, "
                            "and at most {} in one piece)",
                            device.id, bytes, device.global_mem_size, device.max_mem_alloc_size),
                "drop arrays that are no longer needed, or work in smaller pieces");
  }
  return memory;
}

std::vector<Pool::Block>& Pool::bin_for(std::int64_t capacity) {
  if (latest_ == nullptr || latest_->first != capacity) {
    latest_ = &*held_.try_emplace(capacity).first;
  }
  return latest_->second;
}

Pool::Block Pool::take(std::int64_t bytes) {
  const std::int64_t capacity = capacity_for(bytes, driver_.device);
  Block block;
  std::unique_lock lock(mutex_);
  if (std::vector<Block>& bin = bin_for(capacity); !bin.empty()) {
    block = bin.back();
    bin.pop_back();
    usage_.held_blocks -= 1;
    usage_.held_bytes -= capacity;
  } else {
    const bool is_crowded =
        capacity > driver_.device.global_mem_size / 2 - usage_.held_bytes - usage_.active_bytes;
    lock.unlock();
    // A system that overcommits never refuses memory, so held blocks must go before it runs out.
    if (is_crowded) {
      free_held();
    }
    block.handle = allocate_or_throw(driver_, capacity, MemoryAccess::read_write);
    lock.lock();
  }
  usage_.active_blocks += 1;
  usage_.active_bytes += capacity;
  return block;
}

void Pool::give(Block block, std::int64_t bytes) noexcept {
  const std::int64_t capacity = capacity_for(bytes, driver_.device);
  const std::int64_t limit = driver_.device.global_mem_size / 4;
  if (capacity > limit) {
    drop(block, bytes);
    return;
  }
  std::unique_lock lock(mutex_);
  usage_.active_blocks -= 1;
  usage_.active_bytes -= capacity;
  if (usage_.held_bytes + capacity > limit) {
    // The newest block is the likeliest to be asked for again.
    lock.unlock();
    free_held();
    lock.lock();
  }
  bin_for(capacity).push_back(block);
  usage_.held_blocks += 1;
  usage_.held_bytes += capacity;
}

void Pool::drop(Block block, std::int64_t bytes) noexcept {
  const std::int64_t capacity = capacity_for(bytes, driver_.device);
  driver_.release(block.handle, capacity);
  const std::lock_guard lock(mutex_);
  usage_.active_blocks -= 1;
  usage_.active_bytes -= capacity;
}

void Pool::free_held() noexcept {
  std::unique_lock lock(mutex_);
  const auto bins = std::exchange(held_, {});
  latest_ = nullptr;
  usage_.held_blocks = 0;
  usage_.held_bytes = 0;
  lock.unlock();
  for (const auto& [capacity, blocks] : bins) {
    for (const Block& block : blocks) {
      driver_.release(block.handle, capacity);
    }
  }
}

MemoryPool::Usage Pool::usage() {
  const std::lock_guard lock(mutex_);
  return usage_;
}

}  // namespace runtime

MemoryPool::MemoryPool(Context context, std::shared_ptr<runtime::Pool> pool)
    : context_(std::move(context)), pool_(std::move(pool)) {}

MemoryPool::MemoryPool(const Context& context)
    : MemoryPool(context, std::make_shared<runtime::Pool>(*context.driver())) {}

MemoryPool MemoryPool::of(const Context& context) {
  // The context keeps its pool alive, so no references need counting.
  return {context, {std::shared_ptr<void>(), context.driver()->pool.get()}};
}

Buffer MemoryPool::allocate(std::int64_t bytes) const {
  if (bytes <= 0) {
    return {context_, bytes};
  }
  auto memory =
      std::make_shared<runtime::Memory>(context_, nullptr, bytes, MemoryAccess::read_write);
  const auto block = pool_->take(bytes);
  memory->handle = block.handle;
  memory->user.store(block.user, std::memory_order_relaxed);
  memory->pool = pool_;
  return Buffer(std::move(memory));
}

void MemoryPool::free_held() const { pool_->free_held(); }

MemoryPool::Usage MemoryPool::usage() const { return pool_->usage(); }

}  // namespace treadle
