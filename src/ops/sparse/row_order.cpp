#include "ops/sparse/row_order.hpp"

#include <algorithm>
#include <numeric>
#include <span>
#include <utility>

namespace treadle::sparse {
namespace {

using Places = std::vector<std::int32_t>;

constexpr double sorting_threshold = 0.06;  ///< Of padding over entries.

constexpr int shortest_cut = 8;

/// `places` in stable order of `key`, which lies in [0, `keys`).
template <class Key>
Places counting_sort(const Places& places, std::size_t keys, const Key& key) {
  Places starts(keys + 1);
  for (const std::int32_t place : places) {
    ++starts[key(place) + 1];
  }
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  Places sorted(places.size());
  for (const std::int32_t place : places) {
    sorted[starts[key(place)]++] = place;
  }
  return sorted;
}

class Sorter {
 public:
  Sorter(std::vector<Row> rows, const Tuning& tuning, double allowed_padding)
      : order_{std::move(rows), {}},
        height_(tuning.height),
        allowed_padding_(allowed_padding),
        given_(order_.rows.size()) {
    std::iota(given_.begin(), given_.end(), 0);
    cut_longer_than(tuning.longest_row);
  }

  RowOrder arrange() && {
    if (padding_of(given_) <= sorting_threshold * entries_) {
      return std::move(order_);
    }
    Places by_length = sort_by_length();
    if (const int limit = longest_affordable(by_length); limit < longest_) {
      cut_longer_than(limit);
      by_length = sort_by_length();
    }
    const double enough = std::max(sorting_threshold * entries_, padding_of(by_length));
    Places best = given_;
    for (int shift = 7; padding_of(best) > enough; ++shift) {
      order_.window = 1 << shift;
      best = counting_sort(by_length, (given_.size() >> shift) + 1,
                           [&](std::int32_t place) { return place >> shift; });
    }
    std::vector<Row> rows(best.size());
    std::ranges::transform(best, rows.begin(), [&](auto place) { return order_.rows[place]; });
    order_.rows = std::move(rows);
    return std::move(order_);
  }

 private:
  [[nodiscard]] int length(std::int32_t place) const { return order_.rows[place].length; }

  void cut_longer_than(int limit) {
    std::int64_t entries = 0;
    longest_ = 0;
    for (Row& row : order_.rows) {
      if (row.length > limit) {
        order_.cut.push_back(row);
        row.length = 0;
      }
      entries += row.length;
      longest_ = std::max(longest_, row.length);
    }
    entries_ = static_cast<double>(entries);
  }

  [[nodiscard]] Places sort_by_length() const {
    return counting_sort(given_, longest_ + 1,
                         [&](auto place) { return longest_ - length(place); });
  }

  [[nodiscard]] double padding_of(std::span<const std::int32_t> places) const {
    std::int64_t padding = 0;
    for (std::size_t first = 0; first < places.size(); first += height_) {
      int longest = 0;
      for (std::size_t k = first; k < std::min(first + height_, places.size()); ++k) {
        longest = std::max(longest, length(places[k]));
        padding -= length(places[k]);
      }
      padding += longest * static_cast<std::int64_t>(height_);
    }
    return static_cast<double>(padding);
  }

  [[nodiscard]] int longest_affordable(std::span<const std::int32_t> by_length) const {
    int limit = longest_;
    while (limit > shortest_cut && padding_of(by_length) > allowed_padding_) {
      limit = std::max(shortest_cut, length(by_length.front()) * 3 / 4);
      while (!by_length.empty() && length(by_length.front()) > limit) {
        by_length = by_length.subspan(1);
      }
    }
    return limit;
  }

  RowOrder order_;
  std::size_t height_;
  double allowed_padding_;
  Places given_;
  double entries_ = 0;
  int longest_ = 0;
};

}  // namespace

RowOrder order_rows(std::vector<Row> rows, const Tuning& tuning, double allowed_padding) {
  return Sorter(std::move(rows), tuning, allowed_padding).arrange();
}

}  // namespace treadle::sparse
