#include "lower/offsets.hpp"

#include <algorithm>
#include <unordered_set>

#include "treadle/ir/linear.hpp"

namespace treadle::lowering {
namespace {

/// Leaves room below 2^31 for the last tile of a split loop to overshoot.
constexpr std::int64_t most_narrow = (std::int64_t{1} << 31) - (std::int64_t{1} << 26);

/// How far from its first element an array reaches, in either direction.
Expr reach_of(Variable array) {
  for (std::size_t k = 0; k < array.axes.size(); ++k) {
    Axis& axis = array.axes[k];
    axis.extent =
        axis.extent.null() ? variable(lowered::extent_parameter(array.name, k)) : axis.extent;
    if (!axis.stride.null()) {
      axis.stride = simplify_index(maximum(axis.stride, -axis.stride));
    }
  }
  return array.offset.null() ? span_of(array) : span_of(array) + array.offset;
}

}  // namespace

void choose_offset_type(Plan& plan, lowered::Program& program) {
  const Kernel& kernel = plan.kernel();
  bool is_wide = plan.options.wide_offsets || kernel.settings().index_dtype == int64;
  std::unordered_set<Expr> seen;
  const auto keep_narrow = [&](const Expr& size) {
    if (const auto constant = constant_index(size)) {
      is_wide = is_wide || *constant > most_narrow;
    } else if (seen.insert(size).second) {
      program.narrow_offsets.push_back(size <= most_narrow);
    }
  };
  for (const Variable* variable : kernel.variables()) {
    if (const auto home = plan.homes.find(variable->name); home != plan.homes.end()) {
      keep_narrow(home->second.size.null() ? Expr(1) : home->second.size);
    } else if (variable->is_argument() && !variable->axes.empty()) {
      keep_narrow(reach_of(*variable));
    }
  }
  for (const Domain* domain : kernel.domains()) {
    for (const Expr& constraint : domain->constraints) {
      Linear sizes = is_comparison(constraint->op)
                         ? linear_of(constraint.operand(0) - constraint.operand(1))
                         : Linear{};
      std::erase_if(sizes.terms, [&](const Linear::Term& term) {
        return any_node(term.atom, [&](const Expr& node) {
          const Variable* scalar =
              node.is(Op::variable) ? kernel.find_variable(node->name) : nullptr;
          const bool is_data = scalar != nullptr && kernel.is_written(scalar->name);
          is_wide = is_wide || (is_data && (scalar->dtype.bytes() == 8 || scalar->dtype == uint32));
          return node.is(Op::variable) && (scalar == nullptr || is_data);
        });
      });
      keep_narrow(to_expr(sizes));
      keep_narrow(to_expr(Linear().add(sizes, -1)));
    }
  }
  for (const Grid& grid : plan.grids) {
    Expr groups = 1;
    for (const HardwareAxis& axis : grid.axes) {
      groups =
          axis.is_group && !any_node(axis.count,
                                     [&](auto& e) { return kernel.find_loop(e->name) != nullptr; })
              ? groups * axis.count
              : groups;
    }
    keep_narrow(simplify_index(groups));
  }
  program.offset_type = is_wide ? int64 : int32;
  if (is_wide) {
    program.narrow_offsets.clear();
  }
}

}  // namespace treadle::lowering
