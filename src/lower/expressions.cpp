#include "lower/expressions.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "analysis/typer.hpp"
#include "support/format.hpp"
#include "treadle/analysis/types.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/support/error.hpp"

namespace treadle::lowering {
namespace {

Expr converted(DType type, const Expr& expr) {
  return expr->type == type ? expr : cast(type, expr);
}

/// A typed condition as the user wrote it, but for conversions that can change a value.
Expr without_widening(const Expr& typed) {
  return rewrite(typed, [](const Expr& node) {
    const bool widens = node.is(Op::cast) && node->type == int64 && node.operand(0)->type == int32;
    return widens ? node.operand(0) : node;
  });
}

/// A power such as `r2**-1.5` as a whole power and a square root, which take a tenth of `pow`'s
/// time.
Expr with_square_root(const Expr& expr) {
  const auto is_inexact_power = [](const Expr& node) {
    return node.is(Op::power) && node->type.is_float() && node.operand(1).is(Op::real);
  };
  if (!is_inexact_power(expr)) {
    return expr;
  }
  const double exponent = expr.operand(1)->number.real();
  const double whole = std::abs(exponent) - 0.5;
  const DType type = expr->type;
  // The base is written several times, so nested powers would multiply the code at each level.
  if (exponent == 0.5 || whole != std::trunc(whole) || whole > 4 || type.element().bytes() < 4 ||
      type.is_vector() || any_node(expr.operand(0), [](auto& e) {
        return e.is(Op::call) && e->name.str() == "sqrt";
      })) {
    return expr;
  }
  // Such powers of -0 and of minus infinity are those of their magnitudes.
  const Expr& given = expr.operand(0);
  const Expr base = with_type(select(equal(given, real(-HUGE_VAL, type)), real(HUGE_VAL, type),
                                     with_type(given + real(0, type), type)),
                              type);
  Expr value = call("sqrt", {base}, type);
  if (whole > 0) {
    const Expr factor = whole == 1 ? base : with_operands(expr, {base, real(whole, type)});
    value = with_type(value * factor, type);
  }
  return exponent > 0 ? value : with_type(real(1, type) / value, type);
}

/// `a % b`, for `-b <= a < 2*b`.
Expr wrapped_once(const Expr& a, const Expr& b) {
  const Expr zero = integer(0, a->type);
  return a + select(a < zero, b, select(a < b, zero, -b));
}

}  // namespace

ExpressionLowerer::ExpressionLowerer(Plan& plan, lowered::Program& program)
    : plan_(plan),
      kernel_(plan.kernel()),
      program_(program),
      model_(kernel_.settings().assumptions) {}

ExpressionLowerer::Region::Region(ExpressionLowerer& lowerer)
    : lowerer_(lowerer), scope_(lowerer.model_), guards_(lowerer.guards_.size()) {
  lowerer.memos_.emplace_back();
}

ExpressionLowerer::Region::~Region() {
  lowerer_.guards_.resize(guards_);
  lowerer_.memos_.pop_back();
}

void ExpressionLowerer::assume(const Expr& fact) {
  assume_table_ranges(fact);
  model_.assume(fact);
  memos_.back() = {};
}

void ExpressionLowerer::assume_guard(const Expr& predicate) {
  if (predicate.is(Op::logical_and)) {
    assume_guard(predicate.operand(0));
    assume_guard(predicate.operand(1));
    return;
  }
  guards_.push_back(predicate);
  if (is_static(kernel_, predicate)) {
    assume(predicate);
  }
}

bool ExpressionLowerer::implies(const Expr& claim) {
  const auto [entry, is_new] = memos_.back().implied.emplace(claim, false);
  if (is_new) {
    entry->second = model_.implies(claim);
  }
  return entry->second;
}

bool ExpressionLowerer::is_index_arithmetic(const Expr& expr) const {
  if (expr.is(Op::variable)) {
    const Variable* scalar = kernel_.find_variable(expr->name);
    return scalar == nullptr || scalar->dtype == int32 || scalar->dtype == program_.offset_type;
  }
  const bool is_operator = expr.is(Op::integer) || expr.is(Op::negate) || expr.is(Op::minimum) ||
                           expr.is(Op::maximum) ||
                           (Op::add <= expr->op && expr->op <= Op::modulo && !expr.is(Op::divide));
  return is_static(kernel_, expr) ||
         (is_operator &&
          std::ranges::all_of(expr->operands, [&](auto& e) { return is_index_arithmetic(e); }));
}

Expr ExpressionLowerer::index(const Expr& expr) {
  const DType type = program_.offset_type;
  const auto operand = [&](std::size_t k) { return index(expr.operand(k)); };
  switch (expr->op) {
    case Op::integer:
      return expr->type.is_bool() ? expr : integer(expr->integer, type);
    case Op::variable:
      return kernel_.find_variable(expr->name) == nullptr
                 ? variable(expr->name, type)
                 : converted(type,
                             lower_typed(variable(expr->name, kernel_.variable(expr->name).dtype)));
    case Op::checked:
    case Op::group_id:
    case Op::local_id:
      return converted(type, expr);
    case Op::negate:
    case Op::logical_not:
      return unary(expr->op, operand(0));
    case Op::floor_divide:
    case Op::modulo:
      // A GPU divides slowly. The processor's passes peel the edges of a periodic subscript
      // instead.
      if (const Expr& period = expr.operand(1);
          expr.is(Op::modulo) && plan_.target.is_gpu && !is_literal(period) &&
          implies(expr.operand(0) >= -period && expr.operand(0) < 2 * period)) {
        return wrapped_once(operand(0), operand(1));
      }
      if (implies(expr.operand(1) > 0 && expr.operand(0) >= 0)) {
        return binary(expr.is(Op::modulo) ? Op::remainder : Op::quotient, operand(0), operand(1));
      }
      [[fallthrough]];
    case Op::add:
    case Op::subtract:
    case Op::multiply:
    case Op::minimum:
    case Op::maximum:
    case Op::logical_and:
    case Op::logical_or:
      return binary(expr->op, operand(0), operand(1));
    default:
      return is_comparison(expr->op) ? binary(expr->op, operand(0), operand(1))
                                     : value_as(type, expr);
  }
}

Expr ExpressionLowerer::add_types(const Expr& expr) const {
  return program_.offset_type == int64 ? with_exact_indices(kernel_, expr)
                                       : with_types(kernel_, expr);
}

Expr ExpressionLowerer::value(const Expr& expr) { return lower_typed(add_types(expr)); }

Expr ExpressionLowerer::value_as(DType type, const Expr& expr) {
  const Expr own = add_types(expr);
  if (own->type == type) {
    return lower_typed(own);
  }
  if (own->type.is_complex() && !type.is_complex() && !type.is_bool()) {
    throw Error({.code = ErrorCode::type,
                 .message = fmt::format("kernel '{}': a {} value is stored as {}", kernel_.name(),
                                        own->type, type),
                 .place = place_of(plan_.statement(statement_)),
                 .help = "take real(...) or abs(...) of it, or make the target complex"});
  }
  return value(cast(type, expr));
}

Expr ExpressionLowerer::address(const Expr& access) {
  return element(access, kernel_.variable(access->name).dtype, false);
}

Expr ExpressionLowerer::lower_under(const Expr& condition, const Expr& typed) {
  if (!any_node(typed,
                [](const Expr& node) { return node.is(Op::subscript) || node.is(Op::flat); })) {
    return lower_typed(typed);
  }
  const Region region(*this);
  assume_guard(without_widening(condition));
  return lower_typed(typed);
}

Expr ExpressionLowerer::lower_typed(const Expr& typed) {
  const auto operand = [&](std::size_t k) { return typed.operand(k); };
  switch (typed->op) {
    case Op::variable:
      if (kernel_.find_variable(typed->name) == nullptr) {
        return converted(typed->type, variable(typed->name, program_.offset_type));
      }
      return element(typed, typed->type, true);
    case Op::subscript:
    case Op::flat: {
      Expr& known = memos_.back().elements[typed];
      // Lowering the subscripts can add to the memo, so `known` is looked up again.
      if (known.null()) {
        const Expr lowered = element(typed, typed->type, true);
        return memos_.back().elements[typed] = lowered;
      }
      return known;
    }
    case Op::select:
      return with_operands(typed, {lower_typed(operand(0)), lower_under(operand(0), operand(1)),
                                   lower_under(!operand(0), operand(2))});
    case Op::logical_and:
    case Op::logical_or:
      return with_operands(
          typed, {lower_typed(operand(0)),
                  lower_under(typed.is(Op::logical_or) ? !operand(0) : operand(0), operand(1))});
    default:
      return with_square_root(
          map_operands(typed, [&](const Expr& part) { return lower_typed(part); }));
  }
}

const Variable& ExpressionLowerer::with_extents(Symbol array) {
  const Variable& declared = kernel_.variable(array);
  if (std::ranges::none_of(declared.axes, [](const Axis& axis) { return axis.extent.null(); })) {
    return declared;
  }
  Variable& completed = completed_.emplace(array, declared).first->second;
  for (std::size_t k = 0; k < completed.axes.size(); ++k) {
    if (Expr& extent = completed.axes[k].extent; extent.null()) {
      extent = variable(lowered::extent_parameter(array, k));
    }
  }
  return completed;
}

Exprs ExpressionLowerer::limits_of(const Expr& access) {
  const Variable& array = with_extents(access->name);
  if (access.is(Op::flat)) {
    return {span_of(array)};
  }
  if (access->operands.size() != array.axes.size()) {
    throw Error({.code = ErrorCode::shape,
                 .message = fmt::format("kernel '{}': '{}' has {} axes, but {} has {} subscripts",
                                        kernel_.name(), array.name, array.axes.size(), access,
                                        access->operands.size()),
                 .place = place_of(plan_.statement(statement_))});
  }
  Exprs extents(array.axes.size());
  std::ranges::transform(array.axes, extents.begin(), &Axis::extent);
  return extents;
}

/// Copies for the lanes of a vector lie side by side, and the others one after another.
Expr ExpressionLowerer::copy_offset(const Home& home, const Expr& within_copy) {
  Expr offset = 0;
  bool is_placed = false;
  const auto place = [&] {
    if (!std::exchange(is_placed, true) && !home.copy_size.null()) {
      offset = offset * home.copy_size + within_copy;
    }
  };
  for (const Symbol iname : home.replicated) {
    if (kernel_.loop(iname).tag.kind == TagKind::vector) {
      place();
    }
    const LoopExtent& extent = plan_.survey.extent(iname);
    offset = offset * (extent.most ? Expr(*extent.most) : extent.last - extent.first + 1) +
             variable(iname) - extent.first;
  }
  place();
  return offset;
}

Expr ExpressionLowerer::element(const Expr& access, DType type, bool is_checked) {
  const Variable& array = with_extents(access->name);
  const auto home = plan_.homes.find(array.name);
  const bool has_home = home != plan_.homes.end();
  const Exprs limits = limits_of(access);
  if (array.kind == VariableKind::value || (has_home && home->second.size.null())) {
    return access.is(Op::variable) ? access : variable(array.name, type);
  }
  Exprs subscripts = access->operands;
  Substitution computed;
  for (std::size_t k = 0; k < subscripts.size(); ++k) {
    Expr lowered = is_checked ? checked(access, k, limits[k]) : Expr();
    if (lowered.null() && !is_index_arithmetic(subscripts[k])) {
      lowered = value(subscripts[k]);
    }
    // What is lowered already stays out of the arithmetic below under a name.
    if (!lowered.null()) {
      subscripts[k] = variable(fmt::format("subscript.{}", k));
      computed[subscripts[k]->name] = converted(program_.offset_type, lowered);
    }
  }
  const auto finish = [&](const Expr& offset) {
    const Expr lowered = index(simplify(offset));
    return computed.empty() ? lowered : substitute(lowered, computed);
  };
  if (array.kind == VariableKind::image) {
    std::ranges::transform(subscripts, subscripts.begin(), finish);
    return with_type(subscript(array.name, subscripts), type);
  }
  const Exprs strides = access.is(Op::flat) ? Exprs{1} : strides_of(array);
  Expr offset = array.offset.null() ? Expr(0) : array.offset;
  for (std::size_t k = 0; k < subscripts.size(); ++k) {
    offset = offset + strides[k] * subscripts[k];
  }
  const bool has_copies = has_home && !home->second.replicated.empty();
  const bool is_guest = has_home && !home->second.stored_in.empty();
  return flat(is_guest ? home->second.stored_in : array.name,
              finish(has_copies ? copy_offset(home->second, offset) : offset), type);
}

}  // namespace treadle::lowering
