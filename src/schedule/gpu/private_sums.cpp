#include <algorithm>
#include <map>
#include <optional>

#include "schedule/gpu/forms.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/transform/launches.hpp"

namespace treadle::schedule {
namespace {

/// The usual extents of the arrays that the nest only adds to, as many as fit in local memory.
std::map<Symbol, Shape> contended_arrays(const GpuGrid& grid) {
  std::map<Symbol, bool> is_sum;
  for (const Statement* statement : grid.nest.statements) {
    const Symbol target = is_atomic_sum(*statement) ? statement->targets[0]->name : Symbol();
    is_sum.emplace(target, !target.empty());
    for (const Symbols& names : {read_names(*statement), written_names(*statement)}) {
      for (const Symbol name : names) {
        is_sum[name] = is_sum[name] && name == target;
      }
    }
  }
  std::map<Symbol, Shape> contended;
  auto room = static_cast<double>(grid.local_room());
  for (const NestAccess& access : grid.nest.accesses) {
    const Variable& array = grid.problem.typed.variable(access.expr->name);
    if (!access.is_atomic || !is_sum[array.name] || span_of(array).null()) {
      continue;
    }
    Shape shape;
    auto bytes = static_cast<double>(access.bytes);
    for (const Axis& axis : array.axes) {
      shape.push_back(std::max<std::int64_t>(grid.problem.estimate(axis.extent), 1));
      bytes *= static_cast<double>(shape.back());
    }
    if (bytes <= room && contended.emplace(array.name, shape).second) {
      room -= bytes;
    }
  }
  return contended;
}

/// The group's work items go to the fastest loops, and one wave of groups to the longest.
void spread_in_long_shares(GpuGrid& grid, const NestLoop* lanes) {
  const std::vector<const NestLoop*> loops = grid.open_loops();
  const NestLoop* longest = std::ranges::max(loops, {}, &NestLoop::trips);
  const std::int64_t group = grid.allowed(2 * grid.usual_group);
  const std::int64_t width = std::min(lanes->trips, group);
  const NestLoop* second = nullptr;
  for (const NestLoop* loop : loops) {
    second = loop != lanes && 2 * width <= group ? loop : second;
  }
  const std::int64_t height = second != nullptr ? evenly(second->trips, group / width) : 1;
  const std::int64_t turns = scaled(is_plain_leaf(*grid.nest.band_end()) ? 8 : 1, grid.knobs.depth);
  const std::int64_t groups = static_cast<std::int64_t>(grid.capacity) / (width * height);
  // Where even the longest loop is short, the others go to groups as well.
  const bool is_enough = longest->trips >= groups / 4;
  for (const NestLoop* loop : loops) {
    const std::int64_t items = loop == lanes ? width : loop == second ? height : 1;
    const std::int64_t unit = items > 1 ? items * turns : 1;
    GpuGrid::Block block{loop->name, loop->trips};
    if (loop == longest) {
      block.trips = unit * ceil_div(loop->trips, unit * groups);
      block.iname = grid.in_blocks(loop, block.trips);
    } else if (is_enough || items > 1) {
      grid.keep_inside(loop);
    }
    if (loop == lanes || loop == second) {
      grid.deal(block.iname, block.trips, items, loop == lanes ? "l.0" : "l.1", turns);
    }
  }
  grid.steps.unroll_short_loops(grid.nest);
  grid.finish();
}

}  // namespace

bool try_private_sums(GpuGrid& grid, const NestLoop* lanes) {
  if (grid.nest.parallelism() < grid.capacity / 4 ||
      std::ranges::none_of(grid.nest.accesses, &NestAccess::is_atomic)) {
    return false;
  }
  const std::map<Symbol, Shape> contended = contended_arrays(grid);
  if (contended.empty()) {
    return false;
  }
  spread_in_long_shares(grid, lanes);
  for (const auto& [array, shape] : contended) {
    Kernel& kernel = grid.steps.kernel();
    kernel = privatize_atomics(kernel, array, shape, "iname:" + grid.group_loop().str());
  }
  return true;
}

}  // namespace treadle::schedule
