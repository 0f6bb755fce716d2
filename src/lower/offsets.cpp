#include "lower/offsets.hpp"

#include <algorithm>
#include <numeric>
#include <unordered_set>

#include "analysis/typer.hpp"
#include "treadle/analysis/accesses.hpp"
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

/// Bounds, in terms of sizes, on the arithmetic that statements do on loops and sizes alone, such
/// as `n*n` or `i*(i + 1)//2`. It is exact, and so needs 64 bits where it outgrows 32.
class IndexBounds {
 public:
  explicit IndexBounds(Plan& plan) : plan_(plan), kernel_(plan.kernel()) {
    for (const Statement* statement : kernel_.statements()) {
      for_each_expression(*statement, [&](const Expr& expr) { search(expr, false); });
    }
  }

  Exprs found;

 private:
  /// The size of an array bounds its subscripts, but not what they divide or compare.
  void search(const Expr& expr, bool is_bounded) {
    const bool grows = expr.is(Op::multiply) || expr.is(Op::shift_left) || expr.is(Op::power);
    const bool adds = expr.is(Op::add) || expr.is(Op::subtract);
    const bool is_examined = !is_bounded && (grows || adds) && is_on_indices(expr);
    const Expr bound = is_examined ? magnitude(expr) : Expr();
    if (!bound.null()) {
      found.push_back(simplify_index(bound));
    }
    // The bound on a sum or a product holds for its parts too.
    const bool covers_parts = (is_bounded || !bound.null()) && (adds || expr.is(Op::multiply));
    for (const Expr& operand : expr->operands) {
      search(operand, is_access(expr) || covers_parts);
    }
  }

  [[nodiscard]] bool is_on_indices(const Expr& expr) const {
    const auto is_index = [&](const Expr& part) {
      return Typer(kernel_, Typer::Unknowns::refuse)(part).weakness == Weakness::index;
    };
    const auto is_data = [&](const Expr& node) {
      return node.is(Op::variable) ? kernel_.find_loop(node->name) == nullptr && !is_index(node)
                                   : is_access(node) || node.is(Op::reduce) || node.is(Op::real);
    };
    return !any_node(expr, is_data) && (is_static(kernel_, expr) || is_index(expr));
  }

  static Expr product(const Expr& a, const Expr& b) {
    const auto capped = [](const Expr& factor) {
      return factor.is(Op::integer) ? Expr(std::min(factor->integer, most_narrow + 1))
                                    : minimum(factor, most_narrow + 1);
    };
    return capped(a) * capped(b);
  }

  /// Null for a loop with bounds from data.
  Expr magnitude(const Expr& expr) {
    if (const auto constant = constant_index(expr)) {
      return std::abs(std::clamp(*constant, -most_narrow - 1, most_narrow + 1));
    }
    if (expr.is(Op::variable)) {
      if (kernel_.find_loop(expr->name) == nullptr) {
        return kernel_.is_written(expr->name) ? Expr() : maximum(expr, -expr);
      }
      if (!plan_.survey.nest({expr->name}).bounding_scalars.empty()) {
        return {};
      }
      const LoopExtent& extent = plan_.survey.extent(expr->name);
      const Expr most = maximum(extent.last, -extent.first);
      const auto is_loop = [&](Symbol name) { return kernel_.find_loop(name) != nullptr; };
      return std::ranges::any_of(free_names(most), is_loop) ? magnitude(most) : most;
    }
    Exprs parts;
    for (const Expr& operand : expr->operands) {
      if (parts.emplace_back(magnitude(operand)).null()) {
        return {};
      }
    }
    const std::int64_t right =
        parts.size() == 2 ? constant_index(parts[1]).value_or(most_narrow) : 0;
    switch (expr->op) {
      case Op::multiply:
        return product(parts[0], parts[1]);
      case Op::shift_left:
        return product(parts[0], std::int64_t{1} << std::min<std::int64_t>(right, 31));
      case Op::power:
        return right == 2 ? product(parts[0], parts[0]) : Expr(most_narrow + 1);
      case Op::floor_divide:
      case Op::shift_right:
        return parts[0];
      case Op::modulo:
        return parts[1];
      default:
        return parts.empty() ? Expr() : std::accumulate(parts.begin() + 1, parts.end(), parts[0]);
    }
  }

  Plan& plan_;
  const Kernel& kernel_;
};

/// OpenCL on a processor makes vectors of work items only if it can rule out an overflow of 32 bits
/// in each row that they read, and it gives up on many rows whose distance is not a constant.
bool has_many_rows(const Kernel& kernel) {
  constexpr std::size_t few = 16;
  std::unordered_set<Expr> rows;
  for (const Statement* statement : kernel.statements()) {
    for (const Access& access : accesses_of(kernel, *statement)) {
      const Exprs& indices = access.expr->operands;
      if (indices.size() > 1 && is_literal(indices.end()[-2]) &&
          !is_literal(kernel.variable(access.expr->name).axes.back().extent)) {
        rows.insert(access.expr);
      }
    }
  }
  return rows.size() > few;
}

}  // namespace

void choose_offset_type(Plan& plan, lowered::Program& program) {
  const Kernel& kernel = plan.kernel();
  const bool is_on_processor = plan.target.backend == Backend::opencl && !plan.target.is_gpu;
  bool is_wide = plan.options.wide_offsets || kernel.settings().index_dtype == int64 ||
                 (is_on_processor && has_many_rows(kernel));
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
  std::ranges::for_each(IndexBounds(plan).found, keep_narrow);
  program.offset_type = is_wide ? int64 : int32;
  if (is_wide) {
    program.narrow_offsets.clear();
  }
}

}  // namespace treadle::lowering
