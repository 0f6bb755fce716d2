#include <algorithm>
#include <functional>
#include <string>

#include "support/format.hpp"
#include "treadle/parse/make_kernel.hpp"
#include "treadle/runtime/cache.hpp"
#include "treadle/transform/loops.hpp"
#include "treadle/tune/explain.hpp"
#include "tune/trial.hpp"

namespace treadle {
namespace {

constexpr double duration = 0.05;
constexpr int attempts = 3;

double best_time(const Kernel& kernel, const CommandQueue& queue, const Arguments& arguments) {
  const BoundCall call = Executor(kernel).bind(queue, arguments);
  double best = tuning::time_call(call, queue, duration);
  for (int attempt = 1; attempt < attempts; ++attempt) {
    best = std::min(best, tuning::time_call(call, queue, duration));
  }
  return best;
}

double copy_time(const CommandQueue& queue, std::int64_t count) {
  return best_time(make_kernel("{[i]: 0 <= i < n}", "y[i] = x[i]", {}, {.name = "copy"}), queue,
                   {{"x", zeros(queue, {count}, float32)}});
}

/// Chains of multiply-adds, enough of them side by side that none waits for another.
double arithmetic_rate(const CommandQueue& queue, DType type) {
  const Target& target = queue.target();
  const std::int64_t lanes = target.is_gpu ? 256 : target.vector_bytes / type.bytes();
  const std::int64_t chains = target.is_gpu ? 8 : 12;
  const std::int64_t groups = std::int64_t{16} * target.cores;
  constexpr std::int64_t steps = 4096;
  const Kernel kernel = make_kernel(
      fmt::format(
          "{{[g, c, lane, k]: 0 <= g < {} and 0 <= c < {} and 0 <= lane < {} and 0 <= k < {}}}",
          groups, chains, lanes, steps),
      R"(for g, c, lane
           <> t = x[g, c, lane]  {id=load}
           for k
             t = t*a + a  {id=step, dep=load}
           end
           y[g, c, lane] = t  {dep=step}
         end)",
      {}, {.name = "multiply_add"});
  const Kernel tagged = tag_inames(
      kernel, target.is_gpu ? "g:g.0, c:ilp, lane:l.0, k:unr_hint.16" : "g:g.0, c:ilp, lane:vec");
  const double seconds =
      best_time(tagged, queue,
                {{"x", zeros(queue, {groups, chains, lanes}, type)}, {"a", Number(0.5).as(type)}});
  return 2.0 * static_cast<double>(groups * chains * lanes * steps) / seconds;
}

double remembered(const CommandQueue& queue, const std::string& what,
                  const std::function<double()>& measure) {
  const Device& device = queue.device();
  const CacheKey key{"limit",
                     what,
                     device.id,
                     device.name,
                     device.driver_version,
                     std::to_string(device.target.cores)};
  if (const std::optional<std::string> text = load_cached(key)) {
    return std::stod(*text);
  }
  const double value = measure();
  store_cached(key, fmt::format("{}", value));
  return value;
}

}  // namespace

DeviceLimits measure_limits(const CommandQueue& queue, DType type, std::int64_t bytes) {
  const Target& target = queue.target();
  const DType real = type.real_part().bytes() == 8 && target.has_float64 ? float64 : float32;
  // Below the least size a copy measures its launch; past the largest, memory is no slower.
  const std::int64_t least = target.is_gpu ? 16 << 20 : 32 << 10;
  const std::int64_t largest = target.is_gpu ? 1 << 30 : 256 << 20;
  const std::int64_t count = size_class(std::clamp(bytes, least, largest)) / (2 * float32.bytes());
  return {.bytes_per_second = remembered(queue, fmt::format("copy {}", count),
                                         [&] {
                                           return static_cast<double>(2 * count * float32.bytes()) /
                                                  copy_time(queue, count);
                                         }),
          .operations_per_second =
              remembered(queue, to_string(real), [&] { return arithmetic_rate(queue, real); }),
          .launch_seconds = remembered(queue, "launch", [&] { return copy_time(queue, 1); })};
}

}  // namespace treadle
