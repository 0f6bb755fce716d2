#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "ops/sparse/input.hpp"
#include "treadle/support/target.hpp"

/// The storage of a sparse matrix. A slice has a lane for each of `height` rows, and a product
/// goes through it in steps that take one entry from each lane. Rows that are too long for a slice
/// are cut into pieces, which have the first slices to themselves.
namespace treadle::sparse {

enum class ColumnKind : std::uint8_t {
  diagonal,  ///< A step is one diagonal: its distance from the main one, and a bit for each lane.
  near,      ///< A step has a first column, and each lane 16 bits to add.
  far,       ///< 32 bits for each entry.
};

enum class ValueKind : std::uint8_t {
  shared,  ///< One value for each step.
  coded,   ///< A byte for each entry, which selects from a table.
  own,     ///< A value for each entry.
};

enum class Destination : std::uint8_t {
  in_order,  ///< The lanes are consecutive rows.
  sorted,    ///< Each lane names its row.
  pieces,    ///< The lanes' sums are added up in a second launch.
};

inline constexpr int kinds = 3;

/// One slice, as the kernel reads it. Each position counts steps in the array for its kind.
struct Slice {
  static constexpr int destination_shift = 4;
  static constexpr int steps_shift = 6;
  static constexpr int form_mask = (1 << destination_shift) - 1;
  static constexpr int destination_mask = 3;

  std::int32_t description;  ///< Steps, destination and form.
  std::int32_t columns_at;
  std::int32_t values_at;
  std::int32_t lanes_at;  ///< Unless it is diagonal.

  [[nodiscard]] static constexpr int form_of(ColumnKind columns, ValueKind values) {
    return static_cast<int>(columns) * kinds + static_cast<int>(values);
  }
  [[nodiscard]] static Slice of(int steps, ColumnKind columns, Destination destination) {
    return {steps << steps_shift | static_cast<int>(destination) << destination_shift |
                form_of(columns, {}),
            0, 0, 0};
  }
  [[nodiscard]] int steps() const { return description >> steps_shift; }
  [[nodiscard]] int form() const { return description & form_mask; }
  [[nodiscard]] ColumnKind columns() const { return static_cast<ColumnKind>(form() / kinds); }
  [[nodiscard]] ValueKind values() const { return static_cast<ValueKind>(form() % kinds); }
  [[nodiscard]] Destination destination() const {
    return static_cast<Destination>(description >> destination_shift & destination_mask);
  }
  void set_form(ColumnKind columns, ValueKind values) {
    description = (description & ~form_mask) | form_of(columns, values);
  }
};

struct Diagonal {
  std::int32_t offset;
  std::uint32_t lanes;
};

/// A lane holds its length in the low bits, and above them its row less the slice's first.
inline constexpr int lane_row_shift = 16;
inline constexpr int lane_length_mask = (1 << lane_row_shift) - 1;

/// The entries of one lane, as positions in the sorted rows.
struct Run {
  std::int64_t start = 0;
  std::int32_t stride = 1;
  std::int32_t length = 0;
};

/// What the storage's choices depend on.
struct Tuning {
  int height = 16;
  int longest_row = 1024;  ///< Longer ones are cut.
  int table_size = 256;
  double padding = 0.1;  ///< Over the entries. Past it, the longest rows are cut.
  int share_steps = 0;   ///< The steps in a thread's smallest share of the work; 0 on a GPU.
};
[[nodiscard]] Tuning tuning_for(const Target& target, DType type, const SortedRows& rows);

/// Whether a GPU has no room for twice as many work items at once.
[[nodiscard]] inline bool fills_gpu(const Target& target, std::int64_t items) {
  return items > std::int64_t{1024} * target.cores;
}

/// Where the entries are. The arrays are those of the kernel, on any device.
struct Pattern {
  Tuning tuning;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t piece_slices = 0;
  int window = 0;  ///< The most rows that were sorted together.
  int most_pieces = 0;
  std::vector<std::int64_t> slices_by_steps{};
  unsigned destinations = 0;  ///< A bit for each that occurs.

  Array rowptr;               ///< On the host.
  std::vector<Run> pieces{};  ///< A whole number of slices.

  Array slices;
  Array shares;  ///< The first slice of each share, and the number of slices.
  Array diagonals;
  Array lanes;
  Array near_first;
  Array near;
  Array far;
  Array long_rows;  ///< For each: its row, its first piece and their number.
};

/// What the entries are. It also completes `Pattern::slices`.
struct Values {
  Array shared;
  Array table;
  Array codes;
  Array own;
  int table_values = 0;
  bool has_finite_padding = true;
  std::array<std::int64_t, std::size_t{kinds} * kinds> steps_by_form{};
};

/// `value_bytes` decides how much padding a diagonal is worth.
[[nodiscard]] Pattern make_pattern(const SortedRows& rows, const Tuning& tuning,
                                   std::int64_t value_bytes);
/// The pattern's slices, diagonals and lanes must be on the host.
[[nodiscard]] Values make_values(const Pattern& pattern, const Array& given,
                                 const ValueOrder& order);
/// The inverse of both. All arrays must be on the host.
[[nodiscard]] Csr decode(const Pattern& pattern, const Values& values);

/// The choices that were made, in words.
[[nodiscard]] std::string describe(const Pattern& pattern, const Values& values);

/// Walks the entries of a pattern whose slices, diagonals and lanes are on the host.
class Walker {
 public:
  explicit Walker(const Pattern& pattern)
      : pattern_(pattern),
        starts_(data_of<const std::int64_t>(pattern.rowptr)),
        slices_(data_of<Slice>(pattern.slices)),
        diagonals_(data_of<const Diagonal>(pattern.diagonals)),
        lanes_(data_of<const std::int32_t>(pattern.lanes)) {}

  [[nodiscard]] std::int64_t count() const { return pattern_.slices.shape()[0]; }
  [[nodiscard]] Slice& operator[](std::int64_t number) const { return slices_[number]; }
  [[nodiscard]] std::int64_t first_row(std::int64_t number) const {
    return (number - pattern_.piece_slices) * pattern_.tuning.height;
  }

  [[nodiscard]] Run run_of(std::int64_t number, int lane) const {
    const std::int64_t height = pattern_.tuning.height;
    if (number < pattern_.piece_slices) {
      return pattern_.pieces[number * height + lane];
    }
    const std::int64_t row = first_row(number) + lane;
    if (slices_[number].columns() != ColumnKind::diagonal) {
      const std::int32_t packed = lanes_[slices_[number].lanes_at * height + lane];
      const std::int32_t length = packed & lane_length_mask;
      return {length == 0 ? 0 : starts_[row - lane + (packed >> lane_row_shift)], 1, length};
    }
    return row < pattern_.rows
               ? Run{starts_[row], 1, static_cast<std::int32_t>(starts_[row + 1] - starts_[row])}
               : Run{};
  }

  /// Requests the entries of the rows that lie a window ahead, since the processor's prefetcher
  /// cannot follow rows that were sorted.
  template <class Entry>
  void fetch_ahead(std::int64_t number, const Entry* entries) const {
    const std::int64_t first = first_row(number) + pattern_.window;
    const std::int64_t last = first + pattern_.tuning.height;
    if (number < pattern_.piece_slices || last > pattern_.rows ||
        slices_[number].destination() != Destination::sorted) {
      return;
    }
    constexpr std::int64_t line = 64 / sizeof(Entry);
    const std::int64_t end = std::min(starts_[last], starts_[first] + 256 * line);
    for (std::int64_t position = starts_[first]; position < end; position += line) {
      __builtin_prefetch(entries + position, 0, 2);
      asm volatile("");  // gcc drops a function that only prefetches.
    }
  }

  /// Calls `action(step, lane, position)` on the slice's entries until it gives false.
  template <class Action>
  bool all_entries(std::int64_t number, const Action& action) const {
    const Slice slice = slices_[number];
    for (int lane = 0; lane < pattern_.tuning.height; ++lane) {
      const Run run = run_of(number, lane);
      std::int64_t position = run.start;
      if (slice.columns() != ColumnKind::diagonal || run.length == slice.steps()) {
        for (int step = 0; step < run.length; ++step, position += run.stride) {
          if (!action(step, lane, position)) {
            return false;
          }
        }
        continue;
      }
      for (int step = 0; step < slice.steps(); ++step) {
        if ((diagonals_[slice.columns_at + step].lanes >> lane & 1U) != 0 &&
            !action(step, lane, position++)) {
          return false;
        }
      }
    }
    return true;
  }

  template <class Action>
  void for_each_entry(std::int64_t number, const Action& action) const {
    all_entries(number, [&](int step, int lane, std::int64_t position) {
      action(step, lane, position);
      return true;
    });
  }

 private:
  const Pattern& pattern_;
  const std::int64_t* starts_;
  Slice* slices_;
  const Diagonal* diagonals_;
  const std::int32_t* lanes_;
};

inline constexpr std::int64_t slices_per_task = 256;

/// Takes `steps` from a running count of them. Throws Error past 32 bits.
[[nodiscard]] std::int32_t take_steps(std::int64_t& count, std::int64_t steps);

}  // namespace treadle::sparse
