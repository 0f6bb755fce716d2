#include "treadle/analysis/accesses.hpp"

#include <algorithm>

#include "ir/chains.hpp"
#include "treadle/analysis/functions.hpp"
#include "treadle/analysis/iteration.hpp"
#include "treadle/ir/linear.hpp"

namespace treadle {
namespace {

class Collector {
 public:
  Collector(const Kernel& kernel, const Statement& statement)
      : kernel_(kernel), inames_(statement.within) {
    for (const Expr& predicate : statement.predicates) {
      read(predicate);
      add_conjuncts(predicate, guards_);
    }
    for (const Expr& target : statement.targets) {
      within(target, [&] { read_operands(base_access(target)); });
    }
    if (statement.kind == StatementKind::prefetch) {
      read_operands(statement.value);
    } else if (!statement.value.null()) {
      read(statement.value);
    }
    for (const Expr& target : statement.targets) {
      within(target, [&] { accesses_.push_back({base_access(target), true, inames_, guards_}); });
    }
  }

  std::vector<Access> take() { return std::move(accesses_); }

 private:
  template <class Action>
  void within(const Expr& binder, const Action& action) {
    inames_.insert(inames_.end(), binder->inames.begin(), binder->inames.end());
    action();
    inames_.resize(inames_.size() - binder->inames.size());
  }

  void read_under(const Expr& condition, const Expr& expr) {
    const std::size_t outer = guards_.size();
    add_conjuncts(condition, guards_);
    read(expr);
    guards_.resize(outer);
  }

  void read_operands(const Expr& expr) {
    for (const Expr& operand : expr->operands) {
      read(operand);
    }
  }

  void read(const Expr& expr) {
    if (expr.is(Op::select) || expr.is(Op::logical_and) || expr.is(Op::logical_or)) {
      const Expr& condition = expr.operand(0);
      read(condition);
      read_under(expr.is(Op::logical_or) ? !condition : condition, expr.operand(1));
      if (expr.is(Op::select)) {
        read_under(!condition, expr.operand(2));
      }
    } else if (expr.is(Op::call) && is_indexof(expr)) {
      read_operands(expr.operand(0));
    } else {
      within(expr, [&] { read_operands(expr); });
      if (is_access(expr) && (!expr.is(Op::variable) || kernel_.find_loop(expr->name) == nullptr)) {
        accesses_.push_back({expr, false, inames_, guards_});
      }
    }
  }

  const Kernel& kernel_;
  Symbols inames_;
  Exprs guards_;
  std::vector<Access> accesses_;
};

bool is_size(const Kernel& kernel, Symbol name) {
  const Variable* variable = kernel.find_variable(name);
  // An untyped scalar may yet turn out to be a float.
  return variable != nullptr && variable->kind == VariableKind::value &&
         variable->dtype.is_signed() && !variable->dtype.is_vector() && !kernel.is_written(name);
}

}  // namespace

std::vector<Access> accesses_of(const Kernel& kernel, const Statement& statement) {
  return Collector(kernel, statement).take();
}

bool is_static(const Kernel& kernel, const Expr& expr) {
  const auto operands_are_static = [&] {
    return std::ranges::all_of(expr->operands, [&](const Expr& e) { return is_static(kernel, e); });
  };
  switch (expr->op) {
    case Op::integer:
      return !expr->type.is_unsigned();
    case Op::variable:
      return kernel.find_loop(expr->name) != nullptr || is_size(kernel, expr->name);
    case Op::negate:
    case Op::add:
    case Op::subtract:
    case Op::minimum:
    case Op::maximum:
    case Op::select:
    case Op::logical_not:
    case Op::logical_and:
    case Op::logical_or:
      return operands_are_static();
    case Op::multiply:
      return operands_are_static() &&
             (constant_index(expr.operand(0)) || constant_index(expr.operand(1)));
    case Op::floor_divide:
    case Op::modulo:
      return operands_are_static() && constant_index(expr.operand(1)) > 0;
    default:
      return is_comparison(expr->op) && operands_are_static();
  }
}

Exprs facts_at(const Kernel& kernel, const Access& access) {
  Exprs facts = facts_within(kernel, access.inames);
  std::ranges::copy_if(access.guards, std::back_inserter(facts),
                       [&](const Expr& guard) { return is_static(kernel, guard); });
  return facts;
}

}  // namespace treadle
