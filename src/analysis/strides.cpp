#include "analysis/strides.hpp"

#include <algorithm>
#include <mutex>

#include "treadle/analysis/accesses.hpp"
#include "treadle/analysis/integers.hpp"
#include "treadle/transform/rules.hpp"

namespace treadle {
namespace {

void add_stride_conditions(const Survey& survey, const Site& site, const Expr& index, Exprs& all) {
  Exprs facts = survey.kernel().settings().assumptions;
  facts.insert(facts.end(), site.nest->constraints.begin(), site.nest->constraints.end());
  any_stride(survey, index, [&](const Expr& size) {
    const auto [high, low] = divide_index(index, size);
    const Expr rest = to_expr(low);
    if (high.terms.empty() || !is_static(survey.kernel(), rest + size) ||
        !implies(facts, rest >= 0)) {
      return false;
    }
    for (const Expr& most : bounds_of(rest, facts, site.nest->inames).upper) {
      const Expr condition = simplify_index(most + 1) <= size;
      if (is_static(survey.kernel(), condition) && !implies(facts, rest < size) &&
          std::ranges::count(all, condition) == 0) {
        all.push_back(condition);
      }
    }
    add_stride_conditions(survey, site, to_expr(high), all);
    return true;
  });
}

Exprs find_stride_conditions(const Kernel& kernel) {
  const auto has_a_size_as_factor = [&](const Expr& node) {
    return node.is(Op::multiply) && !node.operand(0).is(Op::integer) &&
           std::ranges::any_of(node->operands, [&](const Expr& factor) {
             return !factor.is(Op::integer) && is_static(kernel, factor);
           });
  };
  bool may_have_one = false;
  for (const Statement* statement : kernel.statements()) {
    for_each_expression(*statement, [&](const Expr& expr) {
      may_have_one = may_have_one || any_node(expr, has_a_size_as_factor);
    });
  }
  Exprs conditions;
  if (!may_have_one || !kernel.settings().callees.empty()) {
    return conditions;
  }
  const Kernel expanded = expand_subst(kernel);
  Survey survey(expanded);
  for (const Variable* array : expanded.arguments()) {
    for (const Site& site : survey.sites(array->name)) {
      for (const Expr& index : site.is_write ? site.expr->operands : Exprs{}) {
        add_stride_conditions(survey, site, index, conditions);
      }
    }
  }
  return conditions;
}

}  // namespace

std::pair<Linear, Linear> divide_index(const Expr& index, const Expr& size) {
  Linear quotient;
  Linear rest = linear_of(index);
  std::erase_if(rest.terms, [&](const Linear::Term& term) {
    for (std::size_t k = 0; term.atom.is(Op::multiply) && k < 2; ++k) {
      const Expr& factor = term.atom.operand(k);
      const auto [times, left] =
          factor == size ? std::pair(linear_of(1), Linear{}) : divide_index(factor, size);
      if (left.terms.empty() && left.constant == 0) {
        quotient.add(linear_of(to_expr(times) * term.atom.operand(1 - k)), term.coefficient);
        return true;
      }
    }
    quotient.constant += term.atom == size ? term.coefficient : 0;
    return term.atom == size;
  });
  return {quotient, rest};
}

bool any_stride(const Survey& survey, const Expr& index,
                const std::function<bool(const Expr&)>& action) {
  const auto is_stride = [&](const Expr& factor) {
    const auto is_size = [&](Symbol name) { return survey.is_invariant(name); };
    return !factor.is(Op::integer) && std::ranges::all_of(free_names(factor), is_size) &&
           action(factor);
  };
  return any_node(index, [&](const Expr& node) {
    return node.is(Op::multiply) && !node.operand(0).is(Op::integer) &&
           std::ranges::any_of(node->operands, is_stride);
  });
}

const Exprs& stride_conditions(const Kernel& kernel) {
  struct Cached {
    std::once_flag once;
    Exprs conditions;
  };
  auto& cached = kernel.attachment<Cached>();
  std::call_once(cached.once, [&] { cached.conditions = find_stride_conditions(kernel); });
  return cached.conditions;
}

}  // namespace treadle
