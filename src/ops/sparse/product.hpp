#pragma once

#include <compare>
#include <cstdint>
#include <string_view>
#include <vector>

#include "ops/sparse/storage.hpp"
#include "treadle/ir/kernel.hpp"

namespace treadle::sparse {

enum class Scaling : std::uint8_t {
  none,    ///< y = A x
  alpha,   ///< y = alpha A x
  update,  ///< y = alpha A x + beta y
};

inline constexpr int few_sides = 4;

/// What a call asks for.
struct Request {
  Scalar x{};
  Scalar y{};
  Scaling scaling = Scaling::none;
  /// The right-hand sides if they are few, or else how many go at a time. 0 for a vector.
  int width = 0;

  friend auto operator<=>(const Request&, const Request&) = default;
};

/// All that a product's kernel depends on. It has code only for the kinds of slice that occur.
struct Product : Request {
  Scalar values{};
  unsigned forms = 0;         ///< A bit for each `Slice::form`.
  unsigned destinations = 0;  ///< A bit for each Destination.
  int height = 0;
  int table_size = 0;
  unsigned batched_forms = 0;
  int batch = 0;                   ///< On a GPU, the steps whose loads are made together.
  int team = 1;                    ///< On a GPU, the work items that share a lane's steps.
  bool has_finite_padding = true;  ///< No shared value and none in the table is an Inf or a NaN.
  bool has_many_pieces = false;    ///< Some row has more pieces than one work item should add.
  bool is_large = false;           ///< The matrix does not fit in the cores' own caches.
  bool has_large_result = false;   ///< The vectors stay in no cache between products.
  bool is_gpu = false;
  /// Work items run one after the other, as with OpenCL on a processor.
  bool has_serial_items = false;

  /// Whether the right-hand sides are a loop. A processor takes a few as separate totals, and keeps
  /// its vectors for the rows.
  [[nodiscard]] bool loops_over_sides() const { return width > 0 && (is_gpu || width > few_sides); }

  friend auto operator<=>(const Product&, const Product&) = default;
};

[[nodiscard]] Product plan_product(const Target& target, const Pattern& pattern,
                                   const Values& values, const Request& request);

/// A change to the usual storage or schedule, which `Matrix::tune` tries.
struct Departure {
  std::string_view name = "none";
  void (*store)(Tuning&) = nullptr;
  void (*plan)(Product&) = nullptr;
};
/// The first changes nothing.
[[nodiscard]] std::vector<Departure> departures_for(const Target& target);

/// The kernel with no schedule. Its arguments are `x`, `y`, `alpha`, `beta`, `piece_slices` and the
/// arrays of Pattern and Values, as far as it needs them.
[[nodiscard]] Kernel write_product(const Product& product);

[[nodiscard]] Kernel schedule_product(const Kernel& kernel, const Product& product);

}  // namespace treadle::sparse
