#include <algorithm>
#include <limits>
#include <numeric>
#include <utility>

#include "ops/sparse/product.hpp"
#include "treadle/ir/linear.hpp"

namespace treadle::sparse {
namespace {

int knob(const char* n, int d) {
  const char* v = getenv(n);
  return v ? atoi(v) : d;
}

/// The length of batch that wastes the least on loads past the slices' ends and on waiting.
int best_batch(const Pattern& pattern) {
  // Longer ones take too many registers, unless nearly every read of x misses the cache.
  const int longest = pattern.near.size() > pattern.far.size() ? 5 : 9;
  constexpr int wait_in_steps = 2;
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

/// A matrix that leaves a GPU room takes as long as its longest slice, so teams share the steps.
void plan_batches(const Target& target, const Pattern& pattern, const Values& values,
                  Product& product) {
  constexpr int largest_team = 16;
  constexpr int longest_batch = 8;
  const std::int64_t lanes = pattern.slices.size() * product.height;
  const std::int64_t longest = std::ssize(pattern.slices_by_steps) - 1;
  const auto fits = [&](int team) {
    return team <= knob("TEAM", largest_team) && team * product.height <= target.max_group_size &&
           !fills_gpu(target, lanes * team * knob("ROOM", 1) / 2);
  };
  while (longest >
             (lanes * product.team < knob("FEW", 20000) && product.team < 4 ? 2 : knob("EACH", 4)) *
                 product.team &&
         fits(2 * product.team)) {
    product.team *= 2;
  }
  product.batch = fills_gpu(target, lanes)
                      ? knob("BATCH", best_batch(pattern))
                      : static_cast<int>(std::clamp<std::int64_t>(ceil_div(longest, product.team),
                                                                  1, longest_batch));
  product.batched_forms = product.forms;

  if (fills_gpu(target, lanes)) {
    // Batches take registers from all forms, and gain nothing for rare ones or for those that
    // read only the cache.
    const auto& steps = values.steps_by_form;
    const std::int64_t rare = std::reduce(steps.begin(), steps.end()) / 32;
    for (std::size_t form = 0; form < steps.size(); ++form) {
      const bool is_cached =
          form == Slice::form_of(ColumnKind::diagonal, ValueKind::shared) && knob("PLAIN", 1);
      product.batched_forms &=
          (steps[form] < rare && knob("RARE", 1)) || is_cached ? ~(1U << form) : ~0U;
    }
  }
  product.has_many_pieces = pattern.most_pieces > knob("MANY", 2);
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
  product.tag = knob("TAG", 0);
  const std::int64_t streamed =
      pattern.near.nbytes() + pattern.far.nbytes() + values.codes.nbytes() + values.own.nbytes();
  const std::int64_t cache_bytes =
      target.is_gpu ? target.l2_bytes / 2 : target.l2_bytes * target.cores;
  product.is_large = streamed > cache_bytes;
  product.has_large_result = (pattern.rows + pattern.columns) * DType{request.y}.bytes() >
                             std::max(cache_bytes, target.l3_bytes);
  if (target.is_gpu && request.width == 0) {
    plan_batches(target, pattern, values, product);
  }
  return product;
}

}  // namespace treadle::sparse
