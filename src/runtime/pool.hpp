#pragma once

#include <cstdint>
#include <unordered_map>
#include <vector>

#include "support/spin_lock.hpp"
#include "treadle/runtime/buffer.hpp"

namespace treadle::runtime {

/// Free blocks by size. A block remembers the queue that last used it, so reuse needs no wait.
class Pool {
 public:
  struct Block {
    void* handle = nullptr;
    std::uint64_t user = 0;
  };

  explicit Pool(Driver& driver) : driver_(driver) {}
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool() { free_held(); }

  /// Throws Error if the memory cannot be had.
  [[nodiscard]] Block take(std::int64_t bytes);
  void give(Block block, std::int64_t bytes) noexcept;
  /// As `give`, for a block that must not be used again.
  void drop(Block block, std::int64_t bytes) noexcept;
  void free_held() noexcept;
  [[nodiscard]] MemoryPool::Usage usage();

 private:
  [[nodiscard]] std::vector<Block>& bin_for(std::int64_t capacity);

  Driver& driver_;
  SpinLock mutex_;
  std::unordered_map<std::int64_t, std::vector<Block>> held_;
  decltype(held_)::value_type* latest_ = nullptr;
  MemoryPool::Usage usage_;
};

/// From the driver, after emptying the context's pool if need be. Throws Error on failure.
[[nodiscard]] void* allocate_or_throw(Driver& driver, std::int64_t bytes, MemoryAccess access);

}  // namespace treadle::runtime
