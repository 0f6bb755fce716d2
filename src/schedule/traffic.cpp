#include "schedule/traffic.hpp"

#include <algorithm>
#include <cstdlib>

#include "schedule/mapping.hpp"

namespace treadle::schedule {
namespace {

/// The part of each row that a walk down columns takes.
constexpr std::int64_t run_bytes = 8 << 10;

}  // namespace

Traffic::Traffic(const Nest& nest, const Target& target)
    : nest_(nest),
      target_(target),
      width_(lane_count(nest, target)),
      footprint_(nest.footprint()) {}

double Traffic::shared_bytes(const NestLoop* loop, const NestLoop* sharing) const {
  double bytes = 1;
  for (const NestAccess& access : nest_.accesses) {
    if (access.stride(sharing) == 0 && access.stride(loop) != 0) {
      double elements = 1;
      for (const auto& [moving, stride] : access.strides) {
        elements *= moving->is_free ? 1 : static_cast<double>(moving->trips);
      }
      bytes += elements * static_cast<double>(access.bytes);
    }
  }
  return bytes;
}

const NestLoop* Traffic::walked_loop(const NestAccess& access, const NestLoop* lanes) const {
  constexpr std::int64_t followed_streams = 16;
  const auto walk = std::ranges::find_if(access.strides, [&](const auto& step) {
    return !step.first->is_free && step.first->trips > followed_streams;
  });
  const bool walks = walk != access.strides.end() && lanes->trips >= 4 * width_ &&
                     access.stride(lanes) == 1 && access.footprint() * 2 > access.visits() &&
                     footprint_ > static_cast<double>(target_.l2_bytes) &&
                     std::ranges::none_of(nest_.accesses, [&](const NestAccess& other) {
                       return other.visits() > 4 * access.visits();
                     });
  return walks ? walk->first : nullptr;
}

std::int64_t Traffic::walked_length(const NestLoop* lanes) const {
  std::int64_t bytes = run_bytes;
  for (const NestAccess& access : nest_.accesses) {
    const NestLoop* walk = walked_loop(access, lanes);
    const auto walks_again = [&](const NestAccess& other) {
      return other.expr->name == access.expr->name && other.loop != access.loop &&
             walked_loop(other, lanes) != nullptr;
    };
    if (walk != nullptr && std::ranges::any_of(nest_.accesses, walks_again)) {
      const std::int64_t fitting = power_above(target_.l2_bytes / (6 * walk->trips));
      bytes = fitting >= std::int64_t{4} * target_.vector_bytes ? std::min(bytes, fitting) : bytes;
    }
  }
  return bytes / nest_.element_bytes;
}

std::int64_t Traffic::record_bytes(const NestLoop* rows) const {
  constexpr std::int64_t line_bytes = 64;
  constexpr std::int64_t longest_record = 1024;
  for (const NestAccess& access : nest_.accesses) {
    const std::int64_t stride = access.stride(rows);
    if (!access.is_write && stride <= longest_record / access.bytes &&
        stride * access.bytes > line_bytes && access.footprint() * 2 > access.visits() &&
        access.footprint() * static_cast<double>(2 * access.bytes) > footprint_) {
      return stride * access.bytes;
    }
  }
  return 0;
}

bool Traffic::steps_within(const NestLoop* loop, std::int64_t stride) const {
  return std::ranges::any_of(nest_.accesses, [&](const NestAccess& access) {
    const std::int64_t step = std::abs(access.stride(loop));
    return step > 0 && step <= stride &&
           (access.is_write || 4 * access.footprint() > access.visits());
  });
}

bool Traffic::comes_back_along(const NestLoop* loop) const {
  return std::ranges::any_of(nest_.accesses, [&](const NestAccess& access) {
    return access.stride(loop) != 0 &&
           std::ranges::any_of(nest_.accesses, [&](const NestAccess& other) {
             return other.expr->name == access.expr->name && !(other.expr == access.expr);
           });
  });
}

bool Traffic::has_few_results() const {
  constexpr double most_results = 24;
  const NestLoop* reduction = outer_reduction(nest_);
  const auto is_read_again = [&](const NestAccess& access) {
    return access.stride(reduction) != 0 && access.visits() >= 2 * access.footprint();
  };
  return nest_.parallelism() <= most_results && can_reduce_across_groups(nest_, reduction) &&
         footprint_ > static_cast<double>(target_.l2_bytes) &&
         std::ranges::none_of(nest_.free_loops(), &NestLoop::bounds_inner) &&
         std::ranges::any_of(nest_.accesses, is_read_again);
}

Symbols Traffic::written_once(const Lanes& lanes, bool is_transposed) const {
  Symbols names;
  for (const NestAccess& access : nest_.accesses) {
    const auto is_along = [&](const NestLoop* loop) {
      return access.stride(loop) == 1 && loop->trips >= (is_transposed ? 4 : 16) * width_;
    };
    const auto is_other_use = [&](const NestAccess& other) {
      return &other != &access && other.expr->name == access.expr->name;
    };
    // The ends of a row of narrow elements would be plain stores among the streams.
    if (access.is_write && !access.is_atomic && access.footprint() >= access.visits() &&
        (access.bytes >= 4 || !is_transposed) &&
        access.footprint() * static_cast<double>(access.bytes) > footprint_ / 16 &&
        std::ranges::any_of(lanes, is_along) &&
        std::ranges::none_of(nest_.accesses, is_other_use)) {
      names.push_back(access.expr->name);
    }
  }
  return names;
}

}  // namespace treadle::schedule
