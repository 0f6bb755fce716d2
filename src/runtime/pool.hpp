#pragma once

#include <cstdint>
#include <mutex>
#include <unordered_map>
#include <vector>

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
  Driver& driver_;
  std::mutex mutex_;
  std::unordered_map<std::int64_t, std::vector<Block>> held_;
  MemoryPool::Usage usage_;
};

/// From the driver, after emptying the context's pool if need be. Throws Error on failure.
[[nodiscard]] void* allocate_or_throw(Driver& driver, std::int64_t bytes, MemoryAccess access);

}  // namespace treadle::runtime
