#include <algorithm>
#include <limits>
#include <numeric>
#include <utility>

#include "ops/sparse/product.hpp"
#include "treadle/ir/linear.hpp"

namespace treadle::sparse {
namespace {

/// The length of batch that wastes the least on loads past the slices' ends and on waiting.
int best_batch(const Pattern& pattern) {
  // Far columns miss the nearest cache, so waiting costs more.
  const bool is_scattered = pattern.far.size() > pattern.near.size() + pattern.rows;
  const int longest = is_scattered ? 16 : 8;
  const int wait_in_steps = is_scattered ? 12 : 2;
  std::pair<std::int64_t, int> best{std::numeric_limits<std::int64_t>::max(), 1};
  for (int batch = 1; batch <= longest; ++batch) {
    std::int64_t cost = 0;
    for (std::int64_t steps = 0; steps < std::ssize(pattern.slices_by_steps); ++steps) {
      cost += pattern.slices_by_steps[steps] * ceil_div(steps, batch) * (batch + wait_in_steps);
    }
    best = std::min(best, {cost, batch});
  }
  return best.second;
}

/// Batches take registers from all forms, and gain nothing for a rare one or for one that reads
/// only the cache.
unsigned forms_worth_batches(const Values& values) {
  const auto& steps = values.steps_by_form;
  const std::int64_t rare = std::reduce(steps.begin(), steps.end()) / 32;
  unsigned forms = 0;
  for (std::size_t form = 0; form < steps.size(); ++form) {
    forms |= steps[form] > rare ? 1U << form : 0;
  }
  return forms & ~(1U << Slice::form_of(ColumnKind::diagonal, ValueKind::shared));
}

/// A matrix that leaves a GPU room takes as long as its longest slice, so teams share the steps.
void plan_teams(const Target& target, const Pattern& pattern, Product& product) {
  constexpr std::int64_t longest_batch = 8;
  constexpr std::int64_t enough_steps = 4;
  const int largest = std::min(16, target.max_group_size / product.height);
  const std::int64_t longest = std::ssize(pattern.slices_by_steps) - 1;
  while (longest > enough_steps * product.team && 2 * product.team <= largest &&
         !fills_gpu(target, pattern.slices.size() * product.height * 2 * product.team)) {
    product.team *= 2;
  }
  product.batch =
      static_cast<int>(std::clamp(ceil_div(longest, product.team), std::int64_t{1}, longest_batch));
  product.batched_forms = product.forms;
}

}  // namespace

Product plan_product(const Target& target, const Pattern& pattern, const Values& values,
                     const Request& request) {
  Product product{request};
  product.values = values.own.dtype().scalar;
  for (std::size_t form = 0; form < values.steps_by_form.size(); ++form) {
    product.forms |= values.steps_by_form[form] > 0 ? 1U << form : 0;
  }
  product.destinations = pattern.destinations;
  product.height = pattern.tuning.height;
  product.table_size = static_cast<int>(values.table.size());
  product.has_finite_padding = values.has_finite_padding;
  product.is_gpu = target.is_gpu;
  product.has_serial_items = !target.is_gpu && target.backend == Backend::opencl;

  const std::int64_t streamed =
      pattern.near.nbytes() + pattern.far.nbytes() + values.codes.nbytes() + values.own.nbytes();
  const std::int64_t cache_bytes =
      target.is_gpu ? target.l2_bytes / 2 : target.l2_bytes * target.cores;
  product.is_large = streamed > cache_bytes;
  const std::int64_t vectors = (pattern.rows + pattern.columns) * DType{request.y}.bytes();
  product.has_large_result = vectors > cache_bytes && vectors + streamed > target.l3_bytes / 2;
  if (target.is_gpu && request.width == 0) {
    product.has_many_pieces = pattern.most_pieces > 2;
    if (fills_gpu(target, pattern.rows)) {
      product.batch = best_batch(pattern);
      product.batched_forms = forms_worth_batches(values);
    } else {
      plan_teams(target, pattern, product);
    }
  }
  return product;
}

}  // namespace treadle::sparse
