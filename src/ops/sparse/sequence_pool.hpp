#pragma once

#include <cstdint>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>

#include "ops/sparse/input.hpp"

namespace treadle::sparse {

/// Sequences of equal-sized items, stored end to end and each only once. The slices of a stencil
/// repeat, so what they share stays in the cache.
class SequencePool {
 public:
  explicit SequencePool(std::size_t item_bytes) : item_bytes_(item_bytes) {}

  /// One thread's way in, which takes no lock for a sequence that it has met.
  class Writer {
   public:
    explicit Writer(SequencePool& pool) : pool_(pool) {}
    /// The position of the sequence, in items.
    template <class T>
    std::int32_t add(std::span<const T> items) {
      return add_bytes({reinterpret_cast<const char*>(items.data()), items.size_bytes()});
    }

   private:
    std::int32_t add_bytes(std::string_view bytes);

    SequencePool& pool_;
    std::unordered_map<std::string_view, std::int32_t> met_;
    std::string_view latest_;
    std::int32_t latest_position_ = 0;
  };

  /// All the items, as a host array of `dtype` with one axis.
  [[nodiscard]] Array to_array(DType dtype) const;

 private:
  std::size_t item_bytes_;
  std::mutex mutex_;
  std::unordered_map<std::string, std::int32_t> positions_;
  std::int64_t items_ = 0;
};

}  // namespace treadle::sparse
