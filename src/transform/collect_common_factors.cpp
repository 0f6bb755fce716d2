#include <algorithm>

#include "support/format.hpp"
#include "transform/definition.hpp"
#include "transform/definitions.hpp"
#include "transform/rule_uses.hpp"
#include "treadle/transform/rules.hpp"
#include "treadle/transform/statements.hpp"

namespace treadle {
namespace {

struct Arguments {
  Symbol name;
  Value axes;  ///< Numbers or names.
};

void add_terms(const Expr& expr, Exprs& terms) {
  const bool is_sum = expr.is(Op::add) || expr.is(Op::subtract);
  for (const Expr& part : is_sum ? expr->operands : Exprs{}) {
    add_terms(part, terms);
  }
  append(terms, is_sum ? Exprs{} : Exprs{expr});
}

/// How many operands of a node, from the first, it is proportional to.
std::size_t factor_count(const Expr& expr) {
  if (expr.is(Op::multiply)) {
    return 2;
  }
  return static_cast<std::size_t>(expr.is(Op::negate) || expr.is(Op::divide));
}

void add_factors(const Expr& term, Exprs& factors) {
  for (std::size_t k = 0; k < factor_count(term); ++k) {
    add_factors(term.operand(k), factors);
  }
  append(factors, factor_count(term) == 0 ? Exprs{term} : Exprs{});
}

/// `term` without one occurrence of `factor`; null if it has none.
Expr divided(const Expr& term, const Expr& factor) {
  if (term == factor) {
    return 1;
  }
  for (std::size_t k = 0; k < factor_count(term); ++k) {
    if (const Expr rest = divided(term.operand(k), factor); !rest.null()) {
      Exprs operands = term->operands;
      operands[k] = rest;
      return term.is(Op::multiply) && rest == Expr(1) ? operands[1 - k]
                                                      : with_operands(term, operands);
    }
  }
  return {};
}

class Collector {
 public:
  Collector(const Kernel& kernel, const Arguments& arguments)
      : kernel_(kernel), array_(kernel.variable(arguments.name)) {
    const auto* several = std::get_if<Value::List>(&arguments.axes.data);
    for (const Value& entry : several != nullptr ? *several : Value::List{arguments.axes}) {
      const bool is_number = std::holds_alternative<std::int64_t>(entry.data);
      for (const Symbol axis : is_number ? Names(to_string(entry)) : Convert<Names>::from(entry)) {
        axes_.push_back(axis_number(axis));
      }
    }
    if (array_.is_argument() || array_.initializer) {
      refuse(kernel, fmt::format("'{}' must be a temporary that starts from zero", array_.name));
    }
  }

  /// Moves one factor from the increments to the reads.
  std::optional<Kernel> run() const {
    const Uses uses(kernel_, array_.name, Uses::Writes::included);
    for (const Expr& factor : candidates()) {
      if (is_steady(factor, uses)) {
        if (std::optional<Kernel> result = without(factor)) {
          return result;
        }
      }
    }
    return std::nullopt;
  }

 private:
  [[nodiscard]] std::size_t axis_number(Symbol name) const {
    for (std::size_t k = 0; k < array_.axes.size(); ++k) {
      if (array_.axes[k].name == name || name.str() == std::to_string(k)) {
        return k;
      }
    }
    refuse(kernel_, fmt::format("'{}' has no axis '{}'", array_.name, name));
  }

  static Symbol place(std::size_t axis) { return fmt::format("#{}", axis); }

  /// `factor` for the element `access`.
  [[nodiscard]] Expr at(const Expr& factor, const Expr& access) const {
    Substitution values;
    for (const std::size_t axis : axes_) {
      values.emplace(place(axis), access->operands.at(axis));
    }
    return substitute(factor, values);
  }

  /// The factors of the first increment, in terms of the places along the varying axes.
  [[nodiscard]] Exprs candidates() const {
    for (const Statement* writer : kernel_.writers_of(array_.name)) {
      Exprs terms;
      add_terms(writer->value, terms);
      if (std::erase(terms, writer->targets[0]) == 0 || terms.empty()) {
        continue;
      }
      Exprs factors;
      add_factors(terms.front(), factors);
      for (Expr& factor : factors) {
        for (const std::size_t axis : axes_) {
          factor = rewrite(factor, [&](const Expr& node) {
            const bool is_index = node == writer->targets[0].operand(axis) && !is_literal(node);
            return is_index ? variable(place(axis)) : node;
          });
        }
      }
      std::erase(factors, Expr(1));
      return factors;
    }
    return {};
  }

  [[nodiscard]] bool is_steady(const Expr& factor, const Uses& uses) const {
    const Symbols common = uses.common_loops();
    return changing_reads(kernel_, factor).empty() &&
           reduction_bounds(kernel_, factor, common).empty() &&
           std::ranges::all_of(free_names(factor), [&](Symbol name) {
             return kernel_.find_loop(name) == nullptr || contains(common, name);
           });
  }

  /// A sum in which every term but the target has lost `factor`; null if one lacks it.
  [[nodiscard]] static Expr reduced(const Expr& value, const Expr& target, const Expr& factor) {
    if (value == target || value == Expr(0) || value == Expr(0.0)) {
      return value;
    }
    if (!value.is(Op::add) && !value.is(Op::subtract)) {
      return mentions(value, target->name) ? Expr() : divided(value, factor);
    }
    const Expr left = reduced(value.operand(0), target, factor);
    const Expr right = reduced(value.operand(1), target, factor);
    return left.null() || right.null() ? Expr() : with_operands(value, {left, right});
  }

  [[nodiscard]] std::optional<Kernel> without(const Expr& factor) const {
    const auto scaled = [&](const Expr& node) {
      return is_access(node) && node->name == array_.name ? at(factor, node) * node : node;
    };
    KernelEditor editor(kernel_);
    for (const Statement* user : kernel_.users_of(array_.name)) {
      Statement statement = *user;
      if (!contains(written_names(*user), array_.name)) {
        statement = map_expressions(statement, [&](const Expr& e) { return rewrite(e, scaled); });
      } else if (user->targets.size() == 1 && !mentions(all_of(user->predicates), array_.name)) {
        statement.value = reduced(user->value, user->targets[0], at(factor, user->targets[0]));
      } else {
        return std::nullopt;
      }
      if (statement.value.null()) {
        return std::nullopt;
      }
      editor.set(std::move(statement));
    }
    for (const Symbol name : free_names(factor)) {
      if (kernel_.find_loop(name) != nullptr) {
        expect_local_to(kernel_, array_.name, name);
      }
    }
    return editor.finish();
  }

  const Kernel& kernel_;
  const Variable& array_;
  std::vector<std::size_t> axes_;
};

Kernel collect(const Kernel& kernel, const Arguments& arguments) {
  std::optional<Kernel> next = Collector(expand_subst(kernel), arguments).run();
  if (!next) {
    refuse(kernel, fmt::format("the increments of '{}' have no common factor that stays the same",
                               arguments.name));
  }
  Kernel result;
  for (; next; next = Collector(result, arguments).run()) {
    result = *next;
  }
  return result;
}

const Definition<Arguments> definition{
    "collect_common_factors_on_increment",
    Role::schedule,
    "Applies the factors that all increments of a temporary share where it is read instead.",
    collect,
    {{"var_name", &Arguments::name, Need::required}, {"vary_by_axes", &Arguments::axes}}};

}  // namespace

Kernel collect_common_factors_on_increment(const Kernel& kernel, Symbol var_name,
                                           const Names& vary_by_axes) {
  return definition(kernel, {var_name, Convert<Names>::to(vary_by_axes)});
}

}  // namespace treadle
