#pragma once

#include <cstdint>

#include "schedule/lanes.hpp"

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
  /// Whether some array that is hardly read twice moves along `loop`, by at most `stride` elements.
  [[nodiscard]] bool steps_within(const NestLoop* loop, std::int64_t stride) const;
  /// Whether several accesses to one array move along `loop`, as those of a stencil do.
  [[nodiscard]] bool comes_back_along(const NestLoop* loop) const;
  /// Whether a few results come from one long sum over memory, which one pass should serve.
  [[nodiscard]] bool has_few_results() const;
  /// The large arrays that the nest only writes, each element once, in long runs along `lanes`.
  [[nodiscard]] Symbols written_once(const Lanes& lanes, bool is_transposed) const;

 private:
  const Nest& nest_;
  const Target& target_;
  std::int64_t width_;
  double footprint_;
};

}  // namespace treadle::schedule
