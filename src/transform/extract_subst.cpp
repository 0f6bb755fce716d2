#include <algorithm>

#include "support/format.hpp"
#include "transform/definition.hpp"
#include "transform/rule_uses.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/parse/expression.hpp"
#include "treadle/transform/rules.hpp"

namespace treadle {
namespace {

struct Arguments {
  Symbol name;
  std::string pattern;
  Names parameters;
  std::string within;
};

/// `text` with a name in the place of each `*` that stands for an operand.
std::string name_wildcards(const std::string& text, Symbols& wildcards) {
  std::string result;
  char last = '(';
  for (std::size_t k = 0; k < text.size(); ++k) {
    const bool is_power = k > 0 && text[k - 1] == '*' && last == '*';
    if (text[k] == '*' && !is_power &&
        std::string_view("([,+-*/").find(last) != std::string_view::npos) {
      wildcards.emplace_back(fmt::format("_wildcard_{}", wildcards.size()));
      result += wildcards.back().str();
      last = '_';
    } else {
      result += text[k];
      last = text[k] == ' ' ? last : text[k];
    }
  }
  return result;
}

class Extractor {
 public:
  explicit Extractor(const Arguments& arguments)
      : arguments_(arguments),
        pattern_(
            simplify_subscripts(parse_expression(name_wildcards(arguments.pattern, wildcards_)))) {}

  /// Replaces what fits, outermost first.
  Expr operator()(const Expr& expr) {
    const ExprMap inside = [&](const Expr& part) { return (*this)(part); };
    Substitution values = agreed_;
    if (expr.is(Op::slice) || !fits(pattern_, expr, values) || names_parameter(values)) {
      return expr.is(Op::slice) ? expr : map_operands(expr, inside);
    }
    for (const Symbol wildcard : wildcards_) {
      agreed_.emplace(wildcard, values.at(wildcard));
    }
    ++count_;
    Exprs operands;
    for (const Symbol parameter : arguments_.parameters) {
      const Expr& value = values.at(parameter);
      operands.push_back(value == expr ? value : inside(value));
    }
    return call(arguments_.name, operands);
  }

  [[nodiscard]] int count() const { return count_; }
  [[nodiscard]] Expr body() const { return substitute(pattern_, agreed_); }

 private:
  /// Whether a wildcard took the parameter of a rule, which has no meaning outside that rule.
  [[nodiscard]] bool names_parameter(const Substitution& values) const {
    return std::ranges::any_of(wildcards_, [&](Symbol wildcard) {
      return std::ranges::any_of(free_names(values.at(wildcard)),
                                 [](Symbol name) { return name.str().starts_with('#'); });
    });
  }

  bool fits(const Expr& pattern, const Expr& expr, Substitution& values) const {
    if (pattern.is(Op::variable) &&
        (contains(arguments_.parameters, pattern->name) || contains(wildcards_, pattern->name))) {
      return values.try_emplace(pattern->name, expr).first->second == expr;
    }
    if (pattern->operands.empty()) {
      return pattern == expr;
    }
    if (pattern->op != expr->op || pattern->name != expr->name || pattern->type != expr->type ||
        pattern->inames != expr->inames || pattern->operands.size() != expr->operands.size() ||
        (!pattern->tag.empty() && pattern->tag != expr->tag)) {
      return false;
    }
    const auto all_fit = [&](const Exprs& parts) {
      Substitution tried = values;
      for (std::size_t k = 0; k < parts.size(); ++k) {
        if (!fits(pattern.operand(k), parts[k], tried)) {
          return false;
        }
      }
      // An argument is evaluated outside the reduction, so it cannot name its loops.
      if (std::ranges::any_of(
              tried, [&](const auto& e) { return mentions_any(e.second, expr->inames); })) {
        return false;
      }
      values = std::move(tried);
      return true;
    };
    const bool commutes = expr.is(Op::add) || expr.is(Op::multiply);
    return all_fit(expr->operands) || (commutes && all_fit({expr.operand(1), expr.operand(0)}));
  }

  const Arguments& arguments_;
  Symbols wildcards_;
  Expr pattern_;
  Substitution agreed_;
  int count_ = 0;
};

Kernel extract(const Kernel& kernel, const Arguments& arguments) {
  KernelEditor editor(kernel);
  static_cast<void>(new_name(kernel, editor, arguments.name, {}));
  Extractor extractor(arguments);
  for (const Symbol parameter : arguments.parameters) {
    if (!any_node(extractor.body(), [&](const Expr& e) { return e == variable(parameter); })) {
      refuse(kernel, fmt::format("'{}' does not occur in '{}'", parameter, arguments.pattern));
    }
  }
  const ExprMap replace = [&](const Expr& expr) { return extractor(expr); };
  const Selection selection(kernel, arguments.within);
  for (const Statement* each : kernel.statements()) {
    if (each->kind != StatementKind::assign || each->atomic || !selection.has(*each)) {
      continue;
    }
    const int before = extractor.count();
    Statement statement = *each;
    statement.value = replace(statement.value);
    std::ranges::transform(statement.predicates, statement.predicates.begin(), replace);
    if (extractor.count() != before) {
      editor.set(std::move(statement));
    }
  }
  for (const Rule* rule : arguments.within.empty() ? kernel.rules() : std::vector<const Rule*>{}) {
    editor.set(Rule{rule->name, rule->parameters, map_body(*rule, replace)});
  }
  if (extractor.count() == 0) {
    refuse(kernel, fmt::format("no expression fits '{}'", arguments.pattern));
  }
  editor.set(Rule{arguments.name, arguments.parameters, extractor.body()});
  return editor.finish();
}

const Definition<Arguments> definition{"extract_subst",
                                       Role::schedule,
                                       "Makes a substitution rule of what fits a template.",
                                       extract,
                                       {{"subst_name", &Arguments::name, Need::required},
                                        {"template", &Arguments::pattern, Need::required},
                                        {"parameters", &Arguments::parameters},
                                        {"within", &Arguments::within}}};

}  // namespace

Kernel extract_subst(const Kernel& kernel, Symbol subst_name, const std::string& pattern,
                     const Names& parameters, const std::string& within) {
  return definition(kernel, {subst_name, pattern, parameters, within});
}

}  // namespace treadle
