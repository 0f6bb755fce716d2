#include "schedule/wavefront.hpp"

#include <algorithm>
#include <cstdlib>
#include <optional>

#include "support/format.hpp"
#include "transform/editing.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/transform/loops.hpp"

namespace treadle::schedule {
namespace {

constexpr std::int64_t least_trips = 32;
constexpr std::int64_t longest_lag = 4;
constexpr std::size_t most_accesses = 32;

/// How far apart two accesses to one array are along `columns`; nothing unless they are the same
/// in all but constants, and each loop has an axis of its own.
std::optional<std::int64_t> gap_along(const Expr& a, const Expr& b, Symbol rows, Symbol columns) {
  std::optional<std::int64_t> apart;
  for (std::size_t axis = 0; a->op == b->op && axis < a->operands.size(); ++axis) {
    const Expr& index = a.operand(axis);
    const auto gap = constant_index(index - b.operand(axis));
    if (!gap || (mentions(index, rows) && mentions(index, columns))) {
      return std::nullopt;
    }
    apart = std::abs(linear_of(index).coefficient(columns)) == 1 ? std::abs(*gap) : apart;
  }
  return apart;
}

/// The columns by which a row must stay behind the one before it.
std::optional<std::int64_t> lag_of(const Nest& nest, Symbol rows, Symbol columns, Tag tag) {
  std::int64_t lag = 1;
  for (const NestAccess& store : nest.accesses) {
    for (const NestAccess& use : nest.accesses) {
      if (!store.is_write || use.expr->name != store.expr->name) {
        continue;
      }
      const auto apart = gap_along(store.expr, use.expr, rows, columns);
      if (!apart || *apart > longest_lag) {
        return std::nullopt;
      }
      // Work items do not take their turns in order, so none may need another's present step.
      const auto rows_apart = gap_along(store.expr, use.expr, columns, rows);
      lag = std::max(lag, *apart + (tag.is_hardware() && rows_apart != 0 ? 1 : 0));
    }
  }
  return lag;
}

/// Whether no scalar takes a value from one iteration to another.
bool is_carried_by_arrays(const Kernel& kernel, const NestLoop& loop) {
  return loop.dependence && !kernel.variable(loop.dependence->variable).axes.empty();
}

}  // namespace

bool skew_rows(Steps& steps, const Nest& nest, std::int64_t count, const std::string& tag) {
  if (nest.loops.size() < 2 || nest.accesses.size() > most_accesses) {
    return false;
  }
  Kernel& kernel = steps.kernel();
  const NestLoop& columns = nest.loops.back();
  const NestLoop& rows = nest.loops[nest.loops.size() - 2];
  const auto suits = [&](const NestLoop& loop) {
    return loop.in_band && loop.is_static && !loop.bounds_inner && !loop.reduces &&
           loop.trips >= least_trips && is_carried_by_arrays(kernel, loop);
  };
  const auto lag = suits(rows) && suits(columns)
                       ? lag_of(nest, rows.name, columns.name, parse_tag(tag))
                       : std::nullopt;
  if (!lag) {
    return false;
  }
  const auto [outer, inner] = steps.split(rows.name, std::min(count, rows.trips), "", tag);
  if (!inner.empty()) {
    const Symbol skewed = KernelEditor(kernel).fresh_name(columns.name.str() + "_skewed");
    kernel = affine_map_inames(kernel, {columns.name}, {skewed},
                               {fmt::format("{} = {} + {}*{}", skewed, columns.name, *lag, inner)});
    steps.nest({outer, skewed, inner});
  }
  return true;
}

}  // namespace treadle::schedule
