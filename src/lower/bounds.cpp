// The part of ExpressionLowerer that keeps subscripts inside their arrays.

#include <algorithm>

#include "analysis/conflict.hpp"
#include "ir/first_written.hpp"
#include "lower/expressions.hpp"
#include "support/format.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/support/error.hpp"

namespace treadle::lowering {
namespace {

template <class T>
Range range_of_entries(const HostArray& table) {
  const auto values = table.values<const T>();
  if (values.empty()) {
    return {};
  }
  const auto [least, greatest] = std::ranges::minmax_element(values);
  return {*least, *greatest};
}

Range range_of_entries(const HostArray& table) {
  const DType type = table.dtype();
  return type == int32    ? range_of_entries<std::int32_t>(table)
         : type == int64  ? range_of_entries<std::int64_t>(table)
         : type == int16  ? range_of_entries<std::int16_t>(table)
         : type == uint16 ? range_of_entries<std::uint16_t>(table)
         : type == uint8  ? range_of_entries<std::uint8_t>(table)
                          : Range{};
}

bool has_a_choice(const Expr& condition) {
  return any_node(condition, [](const Expr& node) {
    return node.is(Op::not_equal) || node.is(Op::logical_or) || node.is(Op::select) ||
           node.is(Op::minimum) || node.is(Op::maximum) ||
           (node.is(Op::logical_not) &&
            (node.operand(0).is(Op::equal) || !is_comparison(node.operand(0)->op)));
  });
}

/// `not all_of(conditions)`, as users would write it.
Expr opposite_of(const Exprs& conditions) {
  Expr any;
  for (const Expr& condition : conditions) {
    const Expr opposite = condition.is(Op::less) ? condition.operand(1) <= condition.operand(0)
                          : condition.is(Op::less_equal)
                              ? condition.operand(1) < condition.operand(0)
                              : !condition;
    any = any.null() ? opposite : any || opposite;
  }
  return any.null() ? truth(false) : any;
}

std::string describe(const Expr& access, const Verdict& verdict) {
  Substitution values;
  std::vector<std::string> parts;
  for (const auto& [name, value] : verdict.witness) {
    values[name] = value;
    parts.push_back(fmt::format("{} = {}", name, value));
  }
  return fmt::format("{}{}{}it is {}", parts.empty() ? "" : "with ", fmt::join(parts, ", "),
                     parts.empty() ? "" : ", ", simplify_subscripts(substitute(access, values)));
}

}  // namespace

bool ExpressionLowerer::checks_at_run_time() const {
  return kernel_.options().enforce_array_accesses_within_bounds && !plan_.options.exported;
}

std::int64_t ExpressionLowerer::add_fault(const Expr& access) {
  program_.faults.push_back(fmt::format("kernel '{}': {} is outside the array '{}'\n  {}",
                                        kernel_.name(),
                                        as_first_written(plan_.statement(statement_), access),
                                        access->name, place_of(plan_.statement(statement_))));
  return std::ssize(program_.faults) - 1;
}

/// The entries of a constant table are known, and so are those of a scalar that is loaded from one.
void ExpressionLowerer::assume_table_ranges(const Expr& expr) {
  visit(expr, [&](const Expr& node) {
    const Variable* source = is_access(node) ? kernel_.find_variable(node->name) : nullptr;
    if (source == nullptr || source->is_argument()) {
      return;
    }
    const auto writers = kernel_.writers_of(source->name);
    if (writers.size() == 1 && node.is(Op::variable) && writers[0]->value.is(Op::subscript) &&
        source->dtype == kernel_.variable(writers[0]->value->name).dtype) {
      source = &kernel_.variable(writers[0]->value->name);
    }
    if (!source->initializer || kernel_.is_written(source->name)) {
      return;
    }
    if (!table_ranges_.contains(source->name)) {
      table_ranges_[source->name] = range_of_entries(source->initializer);
    }
    if (const auto [lowest, highest] = table_ranges_[source->name]; lowest && highest) {
      model_.assume(node >= *lowest && node <= *highest);
    }
  });
}

/// Makes `claim` a condition on the sizes, if it is exactly that. Throws Error if it cannot hold.
bool ExpressionLowerer::require(const Expr& access, const Expr& claim) {
  const Nest& nest = *plan_.positions[statement_].nest;
  const auto is_known = [&](const Expr& expr) { return is_static(kernel_, expr); };
  Exprs facts = kernel_.settings().assumptions;
  facts.insert(facts.end(), nest.constraints.begin(), nest.constraints.end());
  std::ranges::copy_if(guards_, std::back_inserter(facts), is_known);
  const Verdict verdict = prove(facts, claim);
  // In a slab that is empty, a guard that `claim` rests on may have been dropped.
  if (verdict.answer == Answer::proved || model_.contradictory()) {
    return true;
  }
  if (!nest.bounding_scalars.empty()) {
    return false;
  }
  const Exprs violation = [&] {
    Exprs all = facts;
    all.push_back(!claim);
    return without_implied(project_out(all, nest.inames), kernel_.settings().assumptions);
  }();
  const bool is_exact =
      std::ranges::none_of(
          facts, [&](auto& f) { return has_a_choice(f) && mentions_any(f, nest.inames); }) &&
      !has_a_choice(claim);
  const bool is_reached = std::ranges::all_of(guards_, is_known);
  const bool is_certain =
      is_exact ? treadle::implies(project_out(facts, nest.inames), all_of(violation))
               : std::ranges::all_of(verdict.witness,
                                     [&](auto& v) { return contains(nest.inames, v.first); });
  const Expr written = as_first_written(plan_.statement(statement_), access);
  // Exported source has no call to check. Sizes that bound none of the loops are its user's
  // promise, and so are the subscripts of an array with an open extent.
  const bool is_hopeless =
      plan_.options.exported &&
      std::ranges::none_of(kernel_.variable(access->name).axes, &Expr::null, &Axis::extent) &&
      std::ranges::all_of(free_names(claim),
                          [&](Symbol name) { return mentions(all_of(nest.constraints), name); });
  const std::string shape = fmt::format("({})", fmt::join(limits_of(access), ", "));
  if (verdict.answer == Answer::refuted && is_reached && (is_certain || is_hopeless)) {
    throw Error({.code = ErrorCode::bounds,
                 .message = fmt::format("kernel '{}': {} is outside the array '{}' of shape {}",
                                        kernel_.name(), written, access->name, shape),
                 .place = place_of(plan_.statement(statement_)),
                 .witness = describe(access, verdict),
                 .help = "narrow the loop's domain, guard the statement, enlarge the array or "
                         "state an assumption"});
  }
  if (!is_exact || !is_reached) {
    return false;
  }
  const Expr condition = opposite_of(violation);
  if (std::ranges::count(program_.requirements, condition, &lowered::Requirement::condition) == 0) {
    program_.requirements.push_back(
        {condition, fmt::format("{} is outside the array '{}' of shape {} when {}", written,
                                access->name, shape, all_of(violation))});
  }
  return true;
}

Expr ExpressionLowerer::checked(const Expr& access, std::size_t axis, const Expr& limit) {
  const Expr& subscript = access.operand(axis);
  if (!kernel_.options().enforce_array_accesses_within_bounds) {
    return {};
  }
  const bool is_affine = is_static(kernel_, subscript);
  if (is_affine) {
    const auto holds = [&](const Expr& claim) { return implies(claim) || require(access, claim); };
    if (holds(subscript >= 0) && holds(subscript < limit)) {
      return {};
    }
  } else if (is_access(subscript) || never_wraps(kernel_, subscript)) {
    const IntegerModel::Scope scope(model_);
    assume_table_ranges(subscript);
    if (model_.implies(subscript >= 0 && subscript < limit)) {
      return {};
    }
  }
  if (!checks_at_run_time()) {
    return {};
  }
  Expr lowered = is_index_arithmetic(subscript) ? index(subscript) : value(subscript);
  // A wide subscript is checked before it is narrowed.
  const DType type = lowered->type.bytes() == 8 ? int64 : program_.offset_type;
  const auto widened = [&](const Expr& expr) {
    return expr->type == type ? expr : cast(type, expr);
  };
  return Expr(ExprNode{.op = Op::checked,
                       .type = type,
                       .operands = {widened(lowered), widened(index(limit))},
                       .integer = add_fault(access)});
}

}  // namespace treadle::lowering
