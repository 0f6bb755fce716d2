#include <algorithm>
#include <cmath>
#include <span>
#include <utility>
#include <vector>

#include "ops/sparse/row_order.hpp"
#include "ops/sparse/sequence_pool.hpp"
#include "ops/sparse/storage.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/support/error.hpp"
#include "treadle/support/parallel.hpp"

namespace treadle::sparse {
namespace {

/// Rows are sorted within a block, and a lane names its row in 16 bits.
constexpr std::int64_t most_block_rows = 4096;
constexpr std::int64_t most_diagonals = 256;
constexpr std::int64_t near_span = UINT16_MAX;

/// The slices of one block of rows, whose `lanes_at` count within the block.
struct Block {
  std::vector<Slice> slices;
  std::vector<std::int32_t> lanes;
  std::vector<Row> cut;
  int window = 0;
};

/// Appends a slice that is not diagonal. `rows` are numbered from the slice's first.
Slice add_lanes(std::vector<std::int32_t>& lanes, std::span<const Row> rows,
                Destination otherwise) {
  int steps = 0;
  bool is_in_order = otherwise != Destination::pieces;
  const auto lanes_at = static_cast<std::int32_t>(lanes.size() / rows.size());
  for (const Row& row : rows) {
    is_in_order = is_in_order && row.number == &row - rows.data();
    steps = std::max(steps, row.length);
    lanes.push_back(row.number * (1 << lane_row_shift) + row.length);
  }
  Slice slice = Slice::of(steps, ColumnKind::far, is_in_order ? Destination::in_order : otherwise);
  slice.lanes_at = lanes_at;
  return slice;
}

template <class Column>
class BlockPlanner {
 public:
  BlockPlanner(const SortedRows& rows, const Tuning& tuning, std::int64_t value_bytes,
               SequencePool& pool)
      : starts_(data_of<const std::int64_t>(rows.rowptr)),
        column_(data_of<const Column>(rows.colidx)),
        rows_(rows.rowptr.size() - 1),
        tuning_(tuning),
        // A diagonal slice may take a little more room than its rows do in CSR.
        slots_per_entry_(1.1 * static_cast<double>(value_bytes + 4) /
                         static_cast<double>(value_bytes + 1)),
        pool_(pool) {}

  Block plan(std::int64_t first_row, std::int64_t block_rows) {
    const int height = tuning_.height;
    const std::int64_t end_row = std::min(first_row + block_rows, rows_);
    Block block;
    std::vector<Row> others;
    std::vector<std::int32_t> open;
    for (std::int64_t row = first_row; row < end_row; row += height) {
      Slice& slice = block.slices.emplace_back();
      if (find_diagonals(row)) {
        slice = Slice::of(static_cast<int>(diagonals_.size()), ColumnKind::diagonal,
                          Destination::in_order);
        slice.columns_at = pool_.add<Diagonal>(diagonals_);
        continue;
      }
      open.push_back(static_cast<std::int32_t>(row));
      others.reserve(block_rows);
      others.resize(others.size() + height);
      std::int64_t k = row;
      for (Row& other : std::span(others).last(height)) {
        other = {static_cast<std::int32_t>(k),
                 static_cast<std::int32_t>(k < rows_ ? starts_[k + 1] - starts_[k] : 0)};
        ++k;
      }
    }
    const auto entries = static_cast<double>(starts_[end_row] - starts_[first_row]);
    RowOrder order =
        order_rows(std::move(others), tuning_,
                   tuning_.padding * entries + static_cast<double>(end_row - first_row) / 8);
    block.lanes.reserve(order.rows.size());
    for (std::size_t k = 0; k < open.size(); ++k) {
      const std::span rows = std::span(order.rows).subspan(k * height, height);
      std::ranges::for_each(rows, [&](Row& row) { row.number -= open[k]; });
      block.slices[(open[k] - first_row) / height] =
          add_lanes(block.lanes, rows, Destination::sorted);
    }
    block.cut = std::move(order.cut);
    block.window = order.window;
    return block;
  }

 private:
  /// Whether the slice from row `first` lies on few enough diagonals, which it leaves behind.
  bool find_diagonals(std::int64_t first) {
    const std::int64_t last = std::min(first + tuning_.height, rows_);
    const double slots = slots_per_entry_ * static_cast<double>(starts_[last] - starts_[first]);
    const auto most = static_cast<std::size_t>(
        std::min(most_diagonals, static_cast<std::int64_t>(slots) / (last - first)));
    if (was_scattered_ && has_more_offsets(first, last, most)) {
      return false;
    }
    was_scattered_ = true;
    diagonals_.clear();
    for (std::int64_t row = first; row < last; ++row) {
      const std::uint32_t bit = 1U << (row - first);
      auto at = diagonals_.begin();
      for (std::int64_t k = starts_[row], end = starts_[row + 1]; k < end; ++k, ++at) {
        const auto offset = static_cast<std::int32_t>(column_[k] - row);
        while (at != diagonals_.end() && at->offset < offset) {
          ++at;
        }
        if (at != diagonals_.end() && at->offset == offset) {
          at->lanes |= bit;
        } else if (diagonals_.size() < most) {
          at = diagonals_.insert(at, {offset, bit});
        } else {
          return false;
        }
      }
    }
    was_scattered_ = false;
    return true;
  }

  /// True only if these rows lie on more than `most` diagonals. It tells them apart by their low
  /// bits, which takes none of the branches that a scattered matrix mispredicts.
  [[nodiscard]] bool has_more_offsets(std::int64_t first, std::int64_t last,
                                      std::size_t most) const {
    std::array<std::uint8_t, 2 * most_diagonals> is_seen{};
    std::size_t distinct = 0;
    for (std::int64_t row = first; row < last && distinct <= most; ++row) {
      for (std::int64_t k = starts_[row], end = starts_[row + 1]; k < end; ++k) {
        const auto offset = static_cast<std::size_t>(column_[k] - row);
        distinct += 1 - std::exchange(is_seen[offset % is_seen.size()], 1);
      }
    }
    return distinct > most;
  }

  const std::int64_t* starts_;
  const Column* column_;
  std::int64_t rows_;
  Tuning tuning_;
  double slots_per_entry_;
  SequencePool::Writer pool_;
  std::vector<Diagonal> diagonals_;
  bool was_scattered_ = false;  ///< The last slice.
};

/// Deals the entries of each cut row out to its pieces in turn, so that neighbouring lanes read
/// neighbouring columns. Gives the pieces' slices.
Block cut_into_pieces(Pattern& pattern, std::vector<Row> rows, std::int64_t entries) {
  const int height = pattern.tuning.height;

  const std::int64_t usual =
      std::clamp<std::int64_t>(entries / 32 / height, 8, pattern.tuning.longest_row);
  const auto count_of = [&](const Row& row) {
    // A huge row gets longer pieces, so that adding them up takes no longer than one of them.
    const auto balanced = static_cast<std::int64_t>(std::sqrt(row.length / height));
    return static_cast<std::int32_t>(ceil_div(row.length, std::max(usual, balanced)));
  };
  std::ranges::stable_sort(rows, std::greater{},
                           [&](const Row& row) { return ceil_div(row.length, count_of(row)); });
  pattern.long_rows = host_array({static_cast<std::int64_t>(rows.size()), 3}, int32);
  auto* listed = data_of<std::int32_t>(pattern.long_rows);
  std::int64_t pieces = 0;
  for (const Row& row : rows) {
    const std::int32_t count = count_of(row);
    listed =
        std::ranges::copy(std::array{row.number, take_steps(pieces, count), count}, listed).out;
    pattern.most_pieces = std::max(pattern.most_pieces, count);
    for (std::int32_t piece = 0; piece < count; ++piece) {
      pattern.pieces.push_back({data_of<std::int64_t>(pattern.rowptr)[row.number] + piece, count,
                                static_cast<std::int32_t>(ceil_div(row.length - piece, count))});
    }
  }
  pattern.piece_slices = ceil_div(pieces, height);
  pattern.pieces.resize(pattern.piece_slices * height);
  Block block;
  std::vector<Row> lanes(height);
  for (auto run = pattern.pieces.begin(); run != pattern.pieces.end();) {
    std::ranges::generate(lanes, [&] { return Row{0, run++->length}; });
    block.slices.push_back(add_lanes(block.lanes, lanes, Destination::pieces));
  }
  return block;
}

void join_blocks(Pattern& pattern, std::vector<Block> blocks) {
  const int height = pattern.tuning.height;
  std::vector<std::pair<std::int64_t, std::int32_t>> starts;
  std::int64_t slices = 0;
  std::int64_t lanes = 0;
  for (const Block& block : blocks) {
    starts.emplace_back(slices, take_steps(lanes, std::ssize(block.lanes) / height));
    slices += std::ssize(block.slices);
    pattern.window = std::max(pattern.window, block.window);
  }
  pattern.slices = host_array({slices}, int32.with_lanes(4));
  pattern.lanes = host_array({lanes, height}, int32);
  parallel_for(std::ssize(blocks), 8, [&](std::int64_t first, std::int64_t last) {
    for (std::int64_t k = first; k < last; ++k) {
      Block block = std::move(blocks[k]);
      std::ranges::for_each(block.slices,
                            [&](Slice& slice) { slice.lanes_at += starts[k].second; });
      std::ranges::copy(block.slices, data_of<Slice>(pattern.slices) + starts[k].first);
      std::ranges::copy(block.lanes, data_of<std::int32_t>(pattern.lanes) +
                                         std::int64_t{starts[k].second} * height);
    }
  });
}

/// Writes the columns of the slices that are not diagonal.
template <class Column>
class ColumnWriter {
 public:
  ColumnWriter(Pattern& pattern, const Column* column)
      : pattern_(pattern),
        walker_(pattern),
        column_(column),
        height_(pattern.tuning.height),
        common_firsts_(walker_.count(), -1) {}

  void write() {
    for_each_slice([&](std::int64_t number, std::vector<std::int32_t>& firsts) {
      walker_[number].set_form(find_firsts(number, firsts) ? ColumnKind::near : ColumnKind::far,
                               {});
    });
    std::array<std::int64_t, kinds> steps{};
    for (std::int64_t number = 0; number < walker_.count(); ++number) {
      Slice& slice = walker_[number];
      auto& counts = pattern_.slices_by_steps;
      counts.resize(std::max<std::size_t>(counts.size(), slice.steps() + 1));
      ++counts[slice.steps()];
      pattern_.destinations |= 1U << static_cast<int>(slice.destination());
      if (slice.columns() != ColumnKind::diagonal) {
        slice.columns_at = take_steps(steps[static_cast<int>(slice.columns())], slice.steps());
      }
    }
    pattern_.near_first = host_array({steps[static_cast<int>(ColumnKind::near)]}, int32);
    pattern_.near = host_array({pattern_.near_first.size(), height_}, uint16);
    pattern_.far = host_array({steps[static_cast<int>(ColumnKind::far)], height_}, int32);
    for_each_slice([&](std::int64_t number, std::vector<std::int32_t>& firsts) {
      if (walker_[number].columns() == ColumnKind::near) {
        find_firsts(number, firsts);
        std::copy_n(firsts.begin(), walker_[number].steps(),
                    data_of<std::int32_t>(pattern_.near_first) + walker_[number].columns_at);
        fill(number, firsts.data(), data_of<std::uint16_t>(pattern_.near));
      } else {
        firsts.assign(walker_[number].steps(), 0);
        fill(number, firsts.data(), data_of<std::int32_t>(pattern_.far));
      }
    });
  }

 private:
  template <class Action>
  void for_each_slice(const Action& action) const {
    parallel_for(walker_.count(), slices_per_task, [&](std::int64_t first, std::int64_t last) {
      std::vector<std::int32_t> scratch;
      for (std::int64_t number = first; number < last; ++number) {
        if (walker_[number].columns() != ColumnKind::diagonal) {
          walker_.fetch_ahead(number, column_);
          action(number, scratch);
        }
      }
    });
  }

  /// Whether each step's columns lie near a first one. These start `firsts`.
  bool find_firsts(std::int64_t number, std::vector<std::int32_t>& firsts) {
    const std::size_t steps = walker_[number].steps();
    if (common_firsts_[number] >= 0) {
      firsts.assign(steps, common_firsts_[number]);
      return true;
    }
    std::int64_t lowest = INT32_MAX;
    std::int64_t highest = 0;
    for (int lane = 0; lane < height_ && highest - lowest <= near_span; ++lane) {
      if (const Run run = walker_.run_of(number, lane); run.length > 0) {
        lowest = std::min<std::int64_t>(lowest, column_[run.start]);
        highest =
            std::max<std::int64_t>(highest, column_[run.start + (run.length - 1L) * run.stride]);
      }
    }
    if (highest - lowest <= near_span) {
      common_firsts_[number] = static_cast<std::int32_t>(lowest);
      firsts.assign(steps, common_firsts_[number]);
      return true;
    }
    // The lowest column of each step, then the highest.
    firsts.assign(steps, INT32_MAX);
    firsts.resize(2 * steps, 0);
    return walker_.all_entries(number, [&](int step, int, std::int64_t position) {
      const auto column = static_cast<std::int32_t>(column_[position]);
      firsts[step] = std::min(firsts[step], column);
      firsts[steps + step] = std::max(firsts[steps + step], column);
      return firsts[steps + step] - firsts[step] <= near_span;
    });
  }

  /// Padding is a column that exists, so that a lane may load it and then drop it.
  template <class Stored>
  void fill(std::int64_t number, const std::int32_t* firsts, Stored* slots) const {
    const std::int64_t height = height_;
    const Column* column = column_;
    slots += walker_[number].columns_at * height;
    std::fill_n(slots, walker_[number].steps() * height, 0);
    walker_.for_each_entry(number, [=](int step, int lane, std::int64_t position) {
      slots[step * height + lane] = static_cast<Stored>(column[position] - firsts[step]);
    });
  }

  Pattern& pattern_;
  Walker walker_;
  const Column* column_;
  std::int64_t height_;
  std::vector<std::int32_t> common_firsts_;  ///< Of the slices whose steps can all share one.
};

/// A share ends with a window of sorted rows, unless that is far off, so that threads seldom write
/// to the same cache lines.
Array shares_of(const Pattern& pattern, const std::vector<bool>& starts_window) {
  constexpr int steps_for_the_store = 2;
  constexpr int longest_wait = 512;
  const Walker walker(pattern);
  std::vector<std::int32_t> firsts;
  std::int64_t room = -longest_wait;
  for (std::int32_t number = 0; number < walker.count(); ++number) {
    if (room <= (starts_window[number] ? 0 : -longest_wait)) {
      firsts.push_back(number);
      room = pattern.tuning.share_steps;
    }
    room -= walker[number].steps() + steps_for_the_store;
  }
  firsts.push_back(static_cast<std::int32_t>(walker.count()));
  return Array::view(HostArray(firsts));
}

/// For each slice, whether no row of its block was sorted past it.
std::vector<bool> window_starts(const std::vector<Block>& blocks, int height) {
  std::vector<bool> starts;
  for (const Block& block : blocks) {
    int sorted_rows = 0;
    for (const Slice& slice : block.slices) {
      starts.push_back(block.window == 0 || sorted_rows % block.window == 0);
      sorted_rows += slice.columns() == ColumnKind::diagonal ? 0 : height;
    }
  }
  return starts;
}

}  // namespace

std::int32_t take_steps(std::int64_t& count, std::int64_t steps) {
  if (count + steps > INT32_MAX) {
    throw Error(ErrorCode::limit, "the sparse matrix has more than 2^35 entries",
                "divide its rows among several matrices");
  }
  return static_cast<std::int32_t>(std::exchange(count, count + steps));
}

Pattern make_pattern(const SortedRows& rows, const Tuning& tuning, std::int64_t value_bytes) {
  const Array none = host_array({0}, int32);
  Pattern pattern{.tuning = tuning,
                  .rows = rows.rowptr.size() - 1,
                  .columns = rows.columns,
                  .rowptr = rows.rowptr,
                  .slices = none,
                  .shares = none,
                  .diagonals = none,
                  .lanes = none,
                  .near_first = none,
                  .near = none,
                  .far = none,
                  .long_rows = none};
  with_indices(rows.colidx, [&]<class Column>(const Column* column) {
    // Blocks are equal, since a short one would need more padding for its entries.
    const std::int64_t least_blocks = ceil_div(pattern.rows + 1, most_block_rows);
    const std::int64_t block_rows =
        std::max<std::int64_t>(ceil_div(pattern.rows, least_blocks * tuning.height), 1) *
        tuning.height;
    // The first is for the pieces.
    std::vector<Block> blocks(1 + ceil_div(pattern.rows, block_rows));
    SequencePool diagonals(sizeof(Diagonal));
    parallel_for(std::ssize(blocks) - 1, 1, [&](std::int64_t first, std::int64_t last) {
      BlockPlanner<Column> planner(rows, tuning, value_bytes, diagonals);
      for (std::int64_t k = first; k < last; ++k) {
        blocks[1 + k] = planner.plan(k * block_rows, block_rows);
      }
    });
    pattern.diagonals = diagonals.to_array(int32.with_lanes(2));
    std::vector<Row> cut;
    for (const Block& block : blocks) {
      cut.insert(cut.end(), block.cut.begin(), block.cut.end());
    }
    blocks.front() = cut_into_pieces(pattern, std::move(cut), rows.entries());
    const std::vector<bool> starts_window = window_starts(blocks, tuning.height);
    join_blocks(pattern, std::move(blocks));
    ColumnWriter(pattern, column).write();
    if (tuning.share_steps > 0) {
      pattern.shares = shares_of(pattern, starts_window);
    }
  });
  return pattern;
}

}  // namespace treadle::sparse
