#include "ops/sparse/row_order.hpp"

#include <algorithm>
#include <numeric>
#include <span>
#include <utility>

namespace treadle::sparse {
namespace {

using Rows = std::vector<Row>;

constexpr double sorting_threshold = 0.06;  ///< Of padding over entries.

constexpr int shortest_cut = 8;

/// `rows` in stable order of `key`. `starts` has the first place for each key.
template <class Key>
Rows dealt(const Rows& rows, std::vector<std::int32_t> starts, const Key& key) {
  Rows sorted(rows.size());
  for (const Row& row : rows) {
    sorted[starts[key(row)]++] = row;
  }
  return sorted;
}

class Sorter {
 public:
  Sorter(Rows rows, const Tuning& tuning, double allowed_padding)
      : order_{std::move(rows), {}}, height_(tuning.height), allowed_padding_(allowed_padding) {
    cut_longer_than(tuning.longest_row);
  }

  RowOrder arrange() && {
    double padding = padding_of(order_.rows);
    if (padding <= sorting_threshold * entries_) {
      return std::move(order_);
    }
    Rows by_length = sort_by_length();
    if (const int limit = longest_affordable(by_length); limit < longest_) {
      cut_longer_than(limit);
      by_length = sort_by_length();
      padding = padding_of(order_.rows);
    }
    const double enough =
        std::max(sorting_threshold * entries_, slots_when_sorted(by_length) - entries_);
    if (padding <= enough) {
      return std::move(order_);
    }
    Rows best;
    for (int shift = 7; best.empty() || padding_of(best) > enough; ++shift) {
      order_.window = 1 << shift;
      std::vector<std::int32_t> starts((by_length.size() >> shift) + 1);
      std::ranges::generate(starts, [&, window = 0]() mutable { return window++ << shift; });
      best = dealt(by_length, std::move(starts), [=](Row row) { return row.number >> shift; });
    }
    std::ranges::for_each(best, [&](Row& row) { row.number = order_.rows[row.number].number; });
    order_.rows = std::move(best);
    return std::move(order_);
  }

 private:
  void cut_longer_than(int limit) {
    std::int64_t entries = 0;
    int longest = 0;
    for (Row& row : order_.rows) {
      if (row.length > limit) {
        order_.cut.push_back(row);
        row.length = 0;
      }
      entries += row.length;
      longest = std::max(longest, row.length);
    }
    entries_ = static_cast<double>(entries);
    longest_ = longest;
  }

  /// Numbered by their places among those given.
  [[nodiscard]] Rows sort_by_length() const {
    const auto key = [longest = longest_](Row row) { return longest - row.length; };
    Rows placed = order_.rows;
    std::vector<std::int32_t> starts(longest_ + 2);
    std::int32_t place = 0;
    for (Row& row : placed) {
      row.number = place++;
      ++starts[key(row) + 1];
    }
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    return dealt(placed, std::move(starts), key);
  }

  /// The slots of the slices of `rows`, where `steps_of` gives those of one slice.
  template <class Steps>
  [[nodiscard]] double slots_of(std::span<const Row> rows, const Steps& steps_of) const {
    std::int64_t steps = 0;
    for (std::size_t first = 0; first < rows.size(); first += height_) {
      steps += steps_of(rows.subspan(first, std::min(height_, rows.size() - first)));
    }
    return static_cast<double>(steps) * static_cast<double>(height_);
  }

  /// Of all the rows, in any order.
  [[nodiscard]] double padding_of(std::span<const Row> rows) const {
    const auto longest = [](std::span<const Row> slice) {
      return std::transform_reduce(
          slice.begin(), slice.end(), 0, [](int a, int b) { return std::max(a, b); },
          [](Row row) { return row.length; });
    };
    return slots_of(rows, longest) - entries_;
  }

  [[nodiscard]] double slots_when_sorted(std::span<const Row> by_length) const {
    return slots_of(by_length, [](std::span<const Row> slice) { return slice.front().length; });
  }

  [[nodiscard]] int longest_affordable(std::span<const Row> by_length) const {
    int limit = longest_;
    double entries = entries_;
    while (limit > shortest_cut && slots_when_sorted(by_length) - entries > allowed_padding_) {
      limit = std::max(shortest_cut, by_length.front().length * 3 / 4);
      while (!by_length.empty() && by_length.front().length > limit) {
        entries -= by_length.front().length;
        by_length = by_length.subspan(1);
      }
    }
    return limit;
  }

  RowOrder order_;
  std::size_t height_;
  double allowed_padding_;
  double entries_ = 0;
  int longest_ = 0;
};

}  // namespace

RowOrder order_rows(std::vector<Row> rows, const Tuning& tuning, double allowed_padding) {
  return Sorter(std::move(rows), tuning, allowed_padding).arrange();
}

}  // namespace treadle::sparse
