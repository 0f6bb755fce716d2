#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <random>
#include <span>
#include <vector>

#include "ops/sparse/sequence_pool.hpp"
#include "ops/sparse/storage.hpp"
#include "treadle/support/parallel.hpp"

namespace treadle::sparse {
namespace {

/// Numbers distinct values in the order in which they are added.
template <class Value>
class Numbering {
 public:
  explicit Numbering(std::size_t most) : slots_(std::bit_ceil(8 * most + 2), -1) {}

  /// Negative for a value that was not added.
  [[nodiscard]] int find(const Value& value) const { return slots_[slot_of(value)]; }
  int add(const Value& value) {
    int& number = slots_[slot_of(value)];
    if (number < 0) {
      number = static_cast<int>(values_.size());
      values_.push_back(value);
    }
    return number;
  }
  [[nodiscard]] const std::vector<Value>& values() const { return values_; }

 private:
  [[nodiscard]] std::size_t slot_of(const Value& value) const {
    constexpr std::uint64_t mixer = 0x9E3779B97F4A7C15;
    std::array<std::uint64_t, 2> words{};
    std::memcpy(words.data(), &value, sizeof value);
    std::size_t slot =
        (words[0] ^ std::rotl(words[1], 29)) * mixer >> (std::countl_zero(slots_.size()) + 1);
    while (slots_[slot] >= 0 && !(values_[slots_[slot]] == value)) {
      slot = (slot + 1) & (slots_.size() - 1);
    }
    return slot;
  }

  std::vector<int> slots_;
  std::vector<Value> values_;
};

/// The commonest values of a sample, if they make up most of it. A slice that holds
/// another value does without the table, so a miss costs only room.
template <class Value>
Numbering<Value> choose_table(std::span<const Value> values, std::size_t most) {
  const std::size_t samples = sizeof(Value) == 1 ? 0 : std::min<std::size_t>(values.size(), 8192);
  Numbering<Value> seen(4 * most);
  std::vector<std::pair<std::size_t, int>> counts;
  std::mt19937_64 random;  // NOLINT(*-seed): the same matrix gets the same storage.
  // Values that hardly repeat in so many draws cannot make up most of the sample.
  for (std::size_t k = 0; k < samples && (k != 3 * most || 16 * counts.size() < 15 * k); ++k) {
    const Value& value = values[random() % values.size()];
    if (const int number = counts.size() < 4 * most ? seen.add(value) : seen.find(value);
        number >= 0) {
      counts.resize(seen.values().size(), {0, number});
      ++counts[number].first;
    }
  }
  std::ranges::sort(counts, std::greater{});
  counts.resize(std::min(counts.size(), most));
  std::size_t covered = 0;
  Numbering<Value> table(most);
  for (const auto& [count, number] : counts) {
    covered += count;
    table.add(seen.values()[number]);
  }
  return 2 * covered > samples && covered > 8 * counts.size() ? table : Numbering<Value>(0);
}

template <class Value>
class ValueWriter {
 public:
  ValueWriter(const Pattern& pattern, const Array& values, const ValueOrder& order)
      : walker_(pattern),
        height_(pattern.tuning.height),
        type_(values.dtype()),
        value_(data_of<const Value>(values)),
        sources_(order.sources ? data_of<const std::int32_t>(*order.sources) : nullptr),
        table_(choose_table<Value>({value_, static_cast<std::size_t>(values.size())},
                                   pattern.tuning.table_size)) {}

  Values write() {
    SequencePool shared(sizeof(Value));
    parallel_for(walker_.count(), slices_per_task,
                 [&](std::int64_t first, std::int64_t last) { choose_kinds(first, last, shared); });
    Values values = allocate(shared.to_array(type_));
    parallel_for(walker_.count(), slices_per_task, [&](std::int64_t first, std::int64_t last) {
      for (std::int64_t number = first; number < last; ++number) {
        if (walker_[number].values() == ValueKind::own) {
          fill(number, data_of<Value>(values.own), [](const Value& value) { return value; });
        } else if (walker_[number].values() == ValueKind::coded) {
          fill(number, data_of<std::uint8_t>(values.codes),
               [&](const Value& value) { return static_cast<std::uint8_t>(table_.find(value)); });
        }
      }
    });
    return values;
  }

 private:
  [[nodiscard]] const Value& value_at(std::int64_t position) const {
    return value_[sources_ != nullptr ? sources_[position] : position];
  }

  void choose_kinds(std::int64_t first, std::int64_t last, SequencePool& pool) const {
    SequencePool::Writer writer(pool);
    std::vector<Value> steps;
    std::vector<int> is_set;
    const auto is_shared = [&](int step, int, std::int64_t position) {
      if (is_set[step] == 0) {
        is_set[step] = 1;
        steps[step] = value_at(position);
      }
      return steps[step] == value_at(position);
    };
    const auto is_coded = [&](int, int, std::int64_t at) { return table_.find(value_at(at)) >= 0; };
    for (std::int64_t number = first; number < last; ++number) {
      Slice& slice = walker_[number];
      steps.resize(slice.steps());
      is_set.assign(slice.steps(), 0);
      if (walker_.all_entries(number, is_shared)) {
        slice.set_form(slice.columns(), ValueKind::shared);
        slice.values_at = writer.add<Value>(steps);
      } else {
        const bool has_codes = !table_.values().empty() && walker_.all_entries(number, is_coded);
        slice.set_form(slice.columns(), has_codes ? ValueKind::coded : ValueKind::own);
      }
    }
  }

  [[nodiscard]] Values allocate(const Array& shared) const {
    std::array<std::int64_t, kinds> steps{};
    decltype(Values::steps_by_form) by_form{};
    for (std::int64_t number = 0; number < walker_.count(); ++number) {
      Slice& slice = walker_[number];
      by_form[slice.form()] += slice.steps();
      if (slice.values() != ValueKind::shared) {
        slice.values_at = take_steps(steps[static_cast<int>(slice.values())], slice.steps());
      }
    }
    const std::int64_t coded = steps[static_cast<int>(ValueKind::coded)];
    std::vector<Value> table = coded > 0 ? table_.values() : std::vector<Value>{};
    const auto used = static_cast<int>(table.size());
    // The size is part of the kernel, and few sizes mean few compilations.
    table.resize(used == 0 ? 0 : std::max<std::size_t>(std::bit_ceil(table.size()), 16));
    return {shared,
            Array::view(HostArray(type_, {std::ssize(table)}, table.data())),
            host_array({coded, height_}, uint8),
            host_array({steps[static_cast<int>(ValueKind::own)], height_}, type_),
            used,
            true,
            by_form};
  }

  template <class Stored, class Encode>
  void fill(std::int64_t number, Stored* slots, const Encode& encode) const {
    const std::int64_t height = height_;
    slots += walker_[number].values_at * height;
    if (sources_ == nullptr) {
      walker_.fetch_ahead(number, value_);
    }
    std::fill_n(slots, walker_[number].steps() * height, Stored{});
    walker_.for_each_entry(number, [=, this](int step, int lane, std::int64_t position) {
      slots[step * height + lane] = encode(value_at(position));
    });
  }

  Walker walker_;
  std::int64_t height_;
  DType type_;
  const Value* value_;
  const std::int32_t* sources_;
  Numbering<Value> table_;
};

bool is_finite(const Array& values) {
  const DType part = values.dtype().real_part();
  const auto all_finite = [&](const auto* first) {
    return std::all_of(first, first + values.nbytes() / part.bytes(),
                       [](auto x) { return std::isfinite(x); });
  };
  return part == float64 ? all_finite(data_of<double>(values))
                         : part != float32 || all_finite(data_of<float>(values));
}

}  // namespace

Values make_values(const Pattern& pattern, const Array& given, const ValueOrder& order) {
  const Array values = sort_values(given, order);
  Values stored = with_word(values.dtype(), [&]<class Value>(Value) {
    return ValueWriter<Value>(pattern, values, order).write();
  });
  stored.has_finite_padding = is_finite(stored.shared) && is_finite(stored.table);
  return stored;
}

}  // namespace treadle::sparse
