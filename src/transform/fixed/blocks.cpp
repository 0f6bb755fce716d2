#include "transform/fixed/blocks.hpp"

#include <algorithm>
#include <numeric>
#include <set>

namespace treadle::fixed {
namespace {

constexpr std::size_t small_block = 100;
/// Entries in the distinct patterns of small blocks, each of which becomes code.
constexpr std::size_t most_pattern_entries = 320;

std::vector<Support> transposed(const std::vector<Support>& supports) {
  std::vector<Support> result;
  for (std::size_t line = 0; line < supports.size(); ++line) {
    for (const std::size_t other : supports[line]) {
      result.resize(std::max(result.size(), other + 1));
      result[other].push_back(line);
    }
  }
  return result;
}

/// Groups lines with those that share most of their support.
std::vector<Support> similar_lines(const std::vector<Support>& supports) {
  const std::vector<Support> crossing = transposed(supports);
  std::vector<bool> taken(supports.size());
  std::vector<std::size_t> shared(supports.size(), 0);
  std::vector<Support> groups;
  for (std::size_t seed = 0; seed < supports.size(); ++seed) {
    if (taken[seed] || supports[seed].empty()) {
      continue;
    }
    Support met;
    for (const std::size_t other : supports[seed]) {
      std::ranges::copy_if(crossing[other], std::back_inserter(met),
                           [&](std::size_t line) { return !taken[line] && shared[line]++ == 0; });
    }
    std::ranges::sort(met);
    Support& group = groups.emplace_back();
    for (const std::size_t line : met) {
      if (5 * shared[line] >= 3 * std::max(supports[line].size(), supports[seed].size())) {
        taken[line] = true;
        group.push_back(line);
      }
      shared[line] = 0;
    }
  }
  return groups;
}

Support union_of(const std::vector<Support>& supports, const Support& lines) {
  Support all;
  for (const std::size_t line : lines) {
    all.insert(all.end(), supports[line].begin(), supports[line].end());
  }
  std::ranges::sort(all);
  all.erase(std::unique(all.begin(), all.end()), all.end());
  return all;
}

/// The places in `columns` of the entries that a row has there.
Support places_in(const Support& columns, const Support& row) {
  Support places;
  for (const std::size_t column : row) {
    if (const auto at = std::ranges::lower_bound(columns, column);
        at != columns.end() && *at == column) {
      places.push_back(static_cast<std::size_t>(at - columns.begin()));
    }
  }
  return places;
}

class Cover {
 public:
  Cover(const std::vector<Support>& supports, std::size_t most_rows, std::size_t small)
      : supports_(&supports), most_rows_(most_rows), small_(small), passes_(supports.size()) {}

  /// Covers all entries where `rows` and `columns` cross.
  void add(const Support& rows, const Support& columns) {
    std::vector<Support> patterns;
    std::size_t entries = 0;
    for (const std::size_t row : rows) {
      entries += patterns.emplace_back(places_in(columns, (*supports_)[row])).size();
    }
    const int pass = take_pass(rows);
    if (rows.size() * columns.size() <= small_) {
      blocks_.push_back({rows, columns, pass, true});
      cost_ += entries + columns.size() + 2 * rows.size();
      pattern_entries_ += patterns_.insert(patterns).second ? entries : 0;
      return;
    }
    // Like rows go together, so that the columns that they all lack drop out.
    Support order(rows.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {},
                             [&](std::size_t k) -> const Support& { return patterns[k]; });
    const std::size_t count = (rows.size() + most_rows_ - 1) / most_rows_;
    for (std::size_t k = 0; k < count; ++k) {
      const Support part(
          order.begin() + static_cast<std::ptrdiff_t>(k * rows.size() / count),
          order.begin() + static_cast<std::ptrdiff_t>((k + 1) * rows.size() / count));
      Block& block = blocks_.emplace_back(Block{.pass = pass});
      for (const std::size_t place : part) {
        block.rows.push_back(rows[place]);
      }
      std::ranges::sort(block.rows);
      for (const std::size_t place : union_of(patterns, part)) {
        block.columns.push_back(columns[place]);
      }
      cost_ += (part.size() + 1) * block.columns.size() + 2 * part.size();
    }
  }

  /// Multiply-adds, loads and stores.
  [[nodiscard]] std::size_t cost() const { return cost_; }
  [[nodiscard]] bool has_few_patterns() const { return pattern_entries_ <= most_pattern_entries; }
  [[nodiscard]] std::vector<Block> blocks() && {
    std::ranges::stable_sort(blocks_, {}, &Block::pass);
    return std::move(blocks_);
  }

 private:
  int take_pass(const Support& rows) {
    int pass = 0;
    while (
        std::ranges::any_of(rows, [&](std::size_t row) { return passes_[row].contains(pass); })) {
      ++pass;
    }
    for (const std::size_t row : rows) {
      passes_[row].insert(pass);
    }
    return pass;
  }

  const std::vector<Support>* supports_;
  std::size_t most_rows_;
  std::size_t small_;
  std::vector<std::set<int>> passes_;
  std::vector<Block> blocks_;
  std::set<std::vector<Support>> patterns_;
  std::size_t pattern_entries_ = 0;
  std::size_t cost_ = 0;
};

Cover best_cover(const std::vector<Support>& supports, std::size_t most_rows, std::size_t small) {
  Cover by_rows(supports, most_rows, small);
  for (const Support& rows : similar_lines(supports)) {
    by_rows.add(rows, union_of(supports, rows));
  }
  Cover by_columns(supports, most_rows, small);
  const std::vector<Support> crossing = transposed(supports);
  for (const Support& columns : similar_lines(crossing)) {
    by_columns.add(union_of(crossing, columns), columns);
    if (by_columns.cost() >= by_rows.cost()) {
      return by_rows;
    }
  }
  return by_columns;
}

}  // namespace

std::vector<Block> find_blocks(const std::vector<Support>& supports, std::size_t most_rows) {
  Cover cover = best_cover(supports, most_rows, small_block);
  return cover.has_few_patterns() ? std::move(cover).blocks()
                                  : best_cover(supports, most_rows, 0).blocks();
}

}  // namespace treadle::fixed
