#include <algorithm>
#include <utility>

#include "lower/cpu/intrinsics.hpp"
#include "lower/cpu/passes.hpp"

namespace treadle::cpu {
namespace {

/// Whether the loop over groups is the only source of lanes. Others are preferred, since the
/// threads divide the groups anywhere.
bool supplies_lanes(const Context& context) {
  const auto is_local = [](const Storage& storage) { return !storage.read_only; };
  const auto is_independent = [](const Node& node) {
    const auto* loop = as<For>(node);
    return loop != nullptr && loop->independent;
  };
  return std::ranges::none_of(context.launch().storage, is_local) &&
         std::ranges::none_of(context.body(),
                              [&](const Node& node) { return any_of_nodes(node, is_independent); });
}

}  // namespace

void loop_over_groups(Context& context) {
  const Indices& indices = context.indices();
  std::array<Expr, 3> counts;
  std::ranges::transform(context.launch().groups, counts.begin(), [&](const Expr& count) {
    return count.null() ? index_literal(1) : indices.simplify(count);
  });
  const auto is_single = [](const Expr& count) { return as_integer(count) == 1; };
  if (std::ranges::all_of(counts, is_single)) {
    return;
  }
  const Expr first = intrinsic(Intrinsic::first_group, {}, int64);
  const Expr last = intrinsic(Intrinsic::last_group, {}, int64);
  For columns{.iname = context.group(0),
              .begin = first,
              .end = last,
              .independent = supplies_lanes(context)};
  columns.body = std::move(context.body());
  if (is_single(counts[1]) && is_single(counts[2])) {
    context.body() = block_of(std::move(columns));
    return;
  }
  // Groups are numbered row by row, so that there is no division for each.
  For rows = context.new_loop("row", binary(Op::quotient, first, counts[0]),
                              binary(Op::quotient, last + counts[0] - index_literal(1), counts[0]));
  rows.independent = false;
  const Expr row = index_variable(rows.iname);
  rows.body.emplace_back(declare_value(context.group(1), binary(Op::remainder, row, counts[1])));
  rows.body.emplace_back(declare_value(context.group(2), binary(Op::quotient, row, counts[1])));
  columns.begin = maximum(index_literal(0), first - row * counts[0]);
  columns.end = minimum(counts[0], last - row * counts[0]);
  rows.body.emplace_back(std::move(columns));
  context.body() = block_of(std::move(rows));
}

}  // namespace treadle::cpu
