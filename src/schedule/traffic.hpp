#pragma once

#include <cstdint>

#include "schedule/nest.hpp"

namespace treadle::schedule {

/// Questions about the data that a nest moves through the caches of a CPU.
class Traffic {
 public:
  Traffic(const Nest& nest, const Target& target);

  /// The bytes of memory that the nest touches.
  [[nodiscard]] double footprint() const { return footprint_; }
  /// The bytes for each iteration of `loop` of the reads that stay the same along `sharing`.
  [[nodiscard]] double shared_bytes(const NestLoop* loop, const NestLoop* sharing) const;
  /// The sequential loop that takes `access` through many rows, each of which it touches only once.
  [[nodiscard]] const NestLoop* walked_loop(const NestAccess& access, const NestLoop* lanes) const;
  /// Long runs of each row, unless a second walk can find shorter ones still in the cache.
  [[nodiscard]] std::int64_t walked_length(const NestLoop* lanes) const;
  /// The size of the short records, one for each iteration of `rows`, that make up most of what the
  /// nest reads, each element once; 0 if there are none.
  [[nodiscard]] std::int64_t record_bytes(const NestLoop* rows) const;

 private:
  const Nest& nest_;
  const Target& target_;
  std::int64_t width_;
  double footprint_;
};

}  // namespace treadle::schedule
