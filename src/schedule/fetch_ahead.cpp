#include "schedule/fetch_ahead.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <ranges>

#include "transform/editing.hpp"
#include "treadle/transform/staging.hpp"

namespace treadle::schedule {
namespace {

/// What memory delivers to one core while it answers a request, shared among the arrays.
constexpr double bytes_in_flight = 8 << 10;
constexpr double least_bytes_ahead = 2 << 10;
constexpr std::int64_t line_bytes = 64;
/// An access that comes to each element more often than this hardly waits for memory.
constexpr double most_reuse = 32;
constexpr std::size_t most_accesses = 256;
/// Each request looks at all the uses of its array.
constexpr std::size_t most_users = 32;

bool is_worth_asking(const Nest& nest, const NestAccess& access, const Target& target) {
  const auto is_irregular = [](const auto& step) { return step.second == irregular; };
  const auto is_dense = [&](const auto& step) {
    return std::abs(step.second) * access.bytes <= line_bytes;
  };
  const double busiest = std::ranges::max(nest.accesses, {}, &NestAccess::visits).visits();
  return !access.is_atomic && std::ranges::none_of(access.strides, is_irregular) &&
         std::ranges::any_of(access.strides, is_dense) &&
         access.footprint() * static_cast<double>(access.bytes) >
             static_cast<double>(target.l2_bytes) &&
         busiest < most_reuse * access.footprint();
}

/// The loops along which `access` comes to new elements, innermost first.
std::vector<Level> levels_of(const NestAccess& access, const Traversal& traversal) {
  std::vector<Level> levels;
  if (traversal.lanes != nullptr) {
    levels.push_back({traversal.lanes, traversal.length});
  }
  for (const auto& [loop, stride] : access.strides) {
    const auto slides_it = [&, step = stride](const auto& other) {
      return other.first->is_free && std::abs(other.second) == std::abs(step);
    };
    if (!loop->is_free && std::ranges::none_of(access.strides, slides_it)) {
      levels.push_back({loop, loop->trips});
    }
  }
  levels.insert(levels.end(), traversal.outside.rbegin(), traversal.outside.rend());
  std::erase_if(levels, [&](const Level& level) {
    return access.stride(level.loop) == 0 || level.count < 2;
  });
  return levels;
}

/// The bytes that `access` touches in one iteration of the free loops.
double bytes_in_a_pass(const NestAccess& access, const Traversal& traversal) {
  auto bytes = static_cast<double>(access.bytes);
  for (const auto& [loop, stride] : access.strides) {
    bytes *= static_cast<double>(loop == traversal.lanes ? traversal.length
                                 : loop->is_free         ? 1
                                                         : loop->trips);
  }
  return bytes;
}

double weight(const NestAccess* access) {
  return access->loop->operations * (access->loop->reduces ? 2 : 1);
}

struct Request {
  const NestAccess* access = nullptr;
  bool is_for_next_pass = false;
};

/// One for each walk through a large array. Where the cache keeps what several walks share, that
/// with the most arithmetic asks for the next pass, and the others for nothing.
std::vector<Request> choose_requests(const Nest& nest, const Traversal& traversal,
                                     const Target& target) {
  std::vector<Request> requests;
  for (const NestAccess& access : nest.accesses) {
    if (contains(traversal.skipped, access.expr->name) ||
        (access.is_write && traversal.has_plain_stores) || !is_worth_asking(nest, access, target)) {
      continue;
    }
    const bool is_kept =
        3 * bytes_in_a_pass(access, traversal) < static_cast<double>(target.l2_bytes);
    const auto other = std::ranges::find_if(requests, [&](const Request& request) {
      return request.access->expr->name == access.expr->name &&
             (request.access->loop == access.loop || is_kept);
    });
    if (other == requests.end()) {
      requests.push_back({&access});
    } else if (other->access->loop != access.loop) {
      const bool are_siblings = !other->access->loop->encloses(access.loop) &&
                                !access.loop->encloses(other->access->loop);
      *other = {
          std::max(other->access, &access, [](auto* a, auto* b) { return weight(a) < weight(b); }),
          other->is_for_next_pass || are_siblings};
    }
  }
  return requests;
}

}  // namespace

Kernel fetch_ahead(Kernel kernel, const Nest& nest, const Traversal& traversal,
                   const Target& target) {
  if (nest.accesses.size() > most_accesses) {
    return kernel;
  }
  const std::vector<Request> requests = choose_requests(nest, traversal, target);
  const double ahead =
      std::max(bytes_in_flight / static_cast<double>(requests.size() + 1) * 2, least_bytes_ahead);
  for (const auto& [access, is_for_next_pass] : requests) {
    const std::vector<Level> levels = levels_of(*access, traversal);
    // A scan without types is still a reduction, and scalar code is too slow to need requests.
    const bool is_unrealized =
        !nest.scans.empty() && !bound_inames(kernel.statement(access->statement)).empty();
    if (is_unrealized || levels.empty() || !levels[0].loop->is_parallel) {
      continue;
    }
    auto bytes = static_cast<double>(access->bytes);
    for (const Level& level : levels) {
      const bool is_within_pass =
          !level.loop->is_free || (level.loop == traversal.lanes && level.step == 1);
      // Past the end of one of a tile's rows lies the next, and not the next tile.
      const bool has_rows = std::any_of(&levels.front(), &level, [&](const Level& inner) {
        return std::abs(access->stride(inner.loop)) > std::abs(access->stride(level.loop));
      });
      const bool is_long = bytes * static_cast<double>(level.count) >= (has_rows ? 8 : 2) * ahead;
      if (&level != &levels.back() && (!is_long || (is_for_next_pass && is_within_pass))) {
        bytes *= static_cast<double>(level.count);
        continue;
      }
      const auto steps = static_cast<std::int64_t>(std::exp2(std::ceil(std::log2(ahead / bytes))));
      // A scan has become several statements, whose ids begin with its own.
      const std::string within = "id:" + access->statement.str() + (nest.scans.empty() ? "" : "*");
      const bool ends_early = !level.loop->is_free && level.loop->parent != nullptr &&
                              level.loop->parent->bounds_inner && traversal.lanes == nullptr;
      if (mentions(access->expr, level.loop->name) && !ends_early &&
          kernel.users_of(access->expr->name).size() <= most_users) {
        kernel =
            add_cache_prefetch(kernel, access->expr->name, kernel.parts_of(level.loop->name).back(),
                               std::max<std::int64_t>(steps, 1) * level.step, within);
      }
      break;
    }
  }
  return kernel;
}

}  // namespace treadle::schedule
