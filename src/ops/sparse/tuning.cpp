#include <algorithm>

#include "ops/sparse/product.hpp"
#include "ops/sparse/storage.hpp"

namespace treadle::sparse {
namespace {

std::int64_t longest_row(const SortedRows& rows) {
  const auto* starts = data_of<const std::int64_t>(rows.rowptr);
  std::int64_t longest = 0;
  for (std::int64_t row = 0; row < rows.count(); ++row) {
    longest = std::max(longest, starts[row + 1] - starts[row]);
  }
  return longest;
}

/// Only products with one vector on a GPU go in batches.
template <int length>
void set_batch(Product& product) {
  if (product.batch > 0) {
    product.batch = length;
    product.batched_forms = product.forms;
  }
}

}  // namespace

std::vector<Departure> departures_for(const Target& target) {
  std::vector<Departure> all{
      {},
      {"other hints for the matrix", nullptr, [](Product& p) { p.is_large = !p.is_large; }},
      {"other hints for the result", nullptr,
       [](Product& p) { p.has_large_result = !p.has_large_result; }},
      {"shorter rows", [](Tuning& t) { t.longest_row = std::max(t.longest_row / 4, 16); }},
      {"longer rows", [](Tuning& t) { t.longest_row *= 4; }},
      {"less padding", [](Tuning& t) { t.padding /= 4; }},
      {"more padding", [](Tuning& t) { t.padding *= 3; }},
      {"small table", [](Tuning& t) { t.table_size = 16; }}};
  if (target.is_gpu) {
    all.insert(
        all.begin() + 1,
        {{"batches of 4", nullptr, set_batch<4>},
         {"batches of 8", nullptr, set_batch<8>},
         {"batches of 16", nullptr, set_batch<16>},
         {"no batches", nullptr, [](Product& p) { p.batched_forms = p.team > 1 ? p.forms : 0; }},
         {"smaller teams", nullptr, [](Product& p) { p.team = std::max(p.team / 2, 1); }}});
  } else {
    all.insert(all.end(), {{"larger shares", [](Tuning& t) { t.share_steps *= 16; }},
                           {"smaller shares", [](Tuning& t) { t.share_steps /= 8; }},
                           {"lower slices", [](Tuning& t) { t.height /= 2; }}});
  }
  return all;
}

Tuning tuning_for(const Target& target, DType type, const SortedRows& rows) {
  // What 16-bit columns save may be spent on padding.
  const double padding = rows.columns <= UINT16_MAX ? 0.25 : 0.1;
  if (!target.is_gpu) {
    // A table that two vectors hold is read by a shuffle. A larger one pays only where it saves
    // reading memory.
    const auto held = static_cast<int>(2L * target.vector_bytes / type.real_part().bytes());
    const bool is_cached = rows.entries() * type.bytes() < target.l2_bytes * target.cores;
    // Waking a second thread costs as much as this many entries.
    constexpr std::int64_t few_entries = 16384;
    return {.height = 16,
            .longest_row = 1024,
            .table_size = is_cached ? std::min(held, 256) : 256,
            .padding = padding,
            .share_steps = rows.entries() < few_entries ? 4096 : 256};
  }
  // A slice far longer than the others would still run when they have ended, unless the matrix is
  // so small that a team shares each slice. Once any row is cut, short pieces cost no more.
  const std::int64_t mean = rows.entries() / (rows.count() + 1);
  const std::int64_t longest = fills_gpu(target, rows.count())
                                   ? std::clamp<std::int64_t>(4 * mean, 64, 256)
                               : longest_row(rows) <= 256 ? 256
                                                          : 32;
  // Cutting rows to save padding takes a second launch, which doubles a tiny product's time.
  constexpr std::int64_t tiny = 4096;
  return {.height = 32,
          .longest_row = static_cast<int>(longest),
          .table_size = 256,
          .padding = rows.entries() < tiny ? 32 : padding};
}

}  // namespace treadle::sparse
