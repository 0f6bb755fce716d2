#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "treadle/runtime/queue.hpp"

namespace treadle {

namespace runtime {
struct Memory;
class Pool;
}  // namespace runtime

/// What kernels may do with memory.
enum class MemoryAccess : std::uint8_t { read_write, read_only, write_only };

/// Bytes on a device. Copies share them. A default-made buffer is null.
class Buffer {
 public:
  Buffer() = default;
  /// Uninitialised, straight from the driver. Throws Error if the memory cannot be had.
  Buffer(const Context& context, std::int64_t bytes,
         MemoryAccess access = MemoryAccess::read_write);
  /// A copy of `contents`.
  Buffer(const Context& context, std::span<const std::byte> contents,
         MemoryAccess access = MemoryAccess::read_write);
  explicit Buffer(std::shared_ptr<runtime::Memory> memory) : memory_(std::move(memory)) {}

  /// Memory that others own: a host pointer on `cpu`, a device pointer on CUDA, a `cl_mem` on
  /// OpenCL. `owner` is held until the last copy is dropped and the commands on it have ended.
  [[nodiscard]] static Buffer borrow(const Context& context, void* handle, std::int64_t bytes,
                                     std::shared_ptr<void> owner = {});

  /// OpenCL's CL_MEM_USE_HOST_PTR: `contents` itself on `cpu` and wherever the driver can use it
  /// in place, and a copy on CUDA. `owner` is held as for `borrow`.
  [[nodiscard]] static Buffer over_host(const Context& context, std::span<std::byte> contents,
                                        std::shared_ptr<void> owner = {});

  [[nodiscard]] const Context& context() const;
  [[nodiscard]] std::int64_t size() const;
  [[nodiscard]] MemoryAccess access() const;
  /// As `borrow` takes it. Null if the size is 0.
  [[nodiscard]] void* handle() const;
  [[nodiscard]] const std::shared_ptr<runtime::Memory>& memory() const { return memory_; }
  explicit operator bool() const { return memory_ != nullptr; }

  /// Readies the memory for code outside Treadle that works on `queue`: orders that queue after
  /// our commands, and makes the release of the memory wait for the whole device.
  void share_with(const CommandQueue& queue) const;

  friend bool operator==(const Buffer&, const Buffer&) = default;

 private:
  std::shared_ptr<runtime::Memory> memory_;
};

/// Keeps dropped buffers for reuse, up to a quarter of the device's memory. Arrays come from one.
class MemoryPool {
 public:
  /// A new, empty pool.
  explicit MemoryPool(const Context& context);
  /// The pool that the context's arrays come from.
  [[nodiscard]] static MemoryPool of(const Context& context);

  /// Uninitialised, and aligned to at least 64 bytes. Costs a look-up where a block is held.
  /// Throws Error if the memory cannot be had even after giving back what is held.
  [[nodiscard]] Buffer allocate(std::int64_t bytes) const;
  /// Gives the held blocks back to the driver.
  void free_held() const;

  struct Usage {
    std::int64_t held_blocks = 0;
    std::int64_t held_bytes = 0;
    std::int64_t active_blocks = 0;
    std::int64_t active_bytes = 0;
  };
  [[nodiscard]] Usage usage() const;

 private:
  MemoryPool(Context context, std::shared_ptr<runtime::Pool> pool);
  Context context_;
  std::shared_ptr<runtime::Pool> pool_;
};

struct CopyOptions {
  std::int64_t destination_offset = 0;
  std::int64_t source_offset = 0;
  std::int64_t bytes = -1;  ///< Negative for all of the source that follows its offset.
};

// Each throws Error for a range past the end and for a buffer of another context. A copy from or
// to the host ends before the call returns, and one to the host reports a kernel's fault.

Event enqueue_copy(const CommandQueue& queue, const Buffer& destination,
                   std::span<const std::byte> source, std::int64_t destination_offset = 0);
Event enqueue_copy(const CommandQueue& queue, std::span<std::byte> destination,
                   const Buffer& source, std::int64_t source_offset = 0);
/// Also throws if the two ranges overlap.
Event enqueue_copy(const CommandQueue& queue, const Buffer& destination, const Buffer& source,
                   const CopyOptions& options = {});
/// Repeats `pattern`, whose size is a power of two up to 128 that divides `offset` and `bytes`.
Event enqueue_fill_buffer(const CommandQueue& queue, const Buffer& buffer,
                          std::span<const std::byte> pattern, std::int64_t offset,
                          std::int64_t bytes);

}  // namespace treadle
