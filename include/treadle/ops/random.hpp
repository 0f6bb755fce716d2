#pragma once

#include <atomic>
#include <cstdint>

#include "treadle/runtime/executor.hpp"

namespace treadle {

/// Counter-based random numbers (Philox4x32-10). A seed gives the same stream on every device and
/// for every layout: uniform numbers to the bit, normal ones to rounding. A draw uses up whole
/// blocks of four 32-bit words. The parts of a complex number or a vector are drawn one by one.
class PhiloxGenerator {
 public:
  explicit PhiloxGenerator(std::uint64_t seed, const ExecutorOptions& options = {})
      : seed_(seed), options_(options) {}

  /// Numbers from `low` up to, but not including, `high`. Throws Error for a range that is empty
  /// or that an integer type does not hold.
  void fill_uniform(const Array& array, const Number& low = 0, const Number& high = 1);
  /// Throws Error for an integer type.
  void fill_normal(const Array& array, double mean = 0, double deviation = 1);

  [[nodiscard]] Array uniform(const CommandQueue& queue, Shape shape, DType dtype,
                              const Number& low = 0, const Number& high = 1);
  [[nodiscard]] Array normal(const CommandQueue& queue, Shape shape, DType dtype, double mean = 0,
                             double deviation = 1);

 private:
  enum class Distribution : std::uint8_t { uniform, normal };
  void fill(const Array& array, Distribution distribution, const Number& first,
            const Number& second);

  std::uint64_t seed_;
  ExecutorOptions options_;
  std::atomic<std::uint64_t> next_block_ = 0;
};

}  // namespace treadle
