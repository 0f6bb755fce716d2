#include "analysis/conflict.hpp"

#include <algorithm>
#include <array>

#include "analysis/strides.hpp"
#include "treadle/analysis/accesses.hpp"
#include "treadle/ir/linear.hpp"

namespace treadle {
namespace {

Expr offset_of(const Kernel& kernel, const Expr& access) {
  if (access.is(Op::flat)) {
    return access.operand(0);
  }
  const Exprs strides = strides_of(kernel.variable(access->name));
  Expr offset = 0;
  for (std::size_t k = 0; k < access->operands.size() && k < strides.size(); ++k) {
    if (strides[k].null()) {
      return {};
    }
    offset = offset + strides[k] * access.operand(k);
  }
  return offset;
}

/// Adds two equal subscripts. One such as `n*i + j` with `0 <= j < n` counts as two.
void add_subscripts(const Survey& survey, const Site& a, const Site& b, const Expr& of_a,
                    const Expr& of_b, std::vector<std::pair<Expr, Expr>>& pairs) {
  const auto splits_at = [&](const Expr& size) {
    const auto [high_a, low_a] = divide_index(of_a, size);
    const auto [high_b, low_b] = divide_index(of_b, size);
    const auto is_digit = [&](const Site& site, const Linear& low) {
      IntegerModel facts(survey.kernel().settings().assumptions);
      facts.assume(site.nest->constraints);
      return facts.implies(to_expr(low) >= 0 && to_expr(low) < size);
    };
    if (high_a.terms.empty() || !is_digit(a, low_a) || !is_digit(b, low_b)) {
      return false;
    }
    pairs.emplace_back(to_expr(low_a), to_expr(low_b));
    add_subscripts(survey, a, b, to_expr(high_a), to_expr(high_b), pairs);
    return true;
  };
  // The whole is kept as well where it is the value of a chunked loop.
  if (!any_stride(survey, of_a, splits_at) || of_a == of_b) {
    pairs.emplace_back(of_a, of_b);
  }
}

/// `x` is known from `x ^ s`, and from `x // s` together with `x % s`, for a size `s`.
void add_operands(const Survey& survey, const Site& site,
                  std::vector<std::pair<Expr, Expr>>& pairs) {
  for (std::size_t k = 0; k < pairs.size(); ++k) {
    if (!pairs[k].first.is(Op::bit_xor) && !pairs[k].first.is(Op::modulo)) {
      continue;
    }
    const auto [a, b] = pairs[k];
    const Expr& size = a.operand(1);
    if (a->op != b->op || size != b.operand(1) || !is_static(survey.kernel(), size) ||
        !std::ranges::all_of(free_names(size), [&](Symbol s) { return survey.is_invariant(s); })) {
      continue;
    }
    const std::pair quotients(floor_divide(a.operand(0), size), floor_divide(b.operand(0), size));
    // Division by zero gives 0 for every `x`, but an axis of that extent has no element.
    const auto is_positive = [&, &remainder = a] {
      IntegerModel facts(survey.kernel().settings().assumptions);
      facts.assume(site.nest->constraints);
      const std::vector<Axis>& axes = survey.kernel().variable(site.expr->name).axes;
      const auto axis = static_cast<std::size_t>(std::ranges::find(site.expr->operands, remainder) -
                                                 site.expr->operands.begin());
      return (axis < axes.size() && axes[axis].extent == size) || facts.implies(size > 0);
    };
    if (a.is(Op::bit_xor) || (std::ranges::count(pairs, quotients) > 0 && is_positive())) {
      pairs.emplace_back(a.operand(0), b.operand(0));
    }
  }
}

/// Subscripts of the two that are equal wherever the elements are.
std::vector<std::pair<Expr, Expr>> subscript_pairs(const Survey& survey, const Site& first,
                                                   const Site& second) {
  const Kernel& kernel = survey.kernel();
  const Expr& a = first.expr;
  const Expr& b = second.expr;
  std::vector<std::pair<Expr, Expr>> pairs;
  const auto add = [&](const Expr& x, const Expr& y) {
    if (!x.null() && !y.null()) {
      add_subscripts(survey, first, second, x, y, pairs);
    }
  };
  if (a->op != b->op) {
    add(offset_of(kernel, a), offset_of(kernel, b));
    return pairs;
  }
  const std::vector<Axis>& axes = kernel.variable(a->name).axes;
  for (std::size_t k = 0; k < a->operands.size() && k < b->operands.size(); ++k) {
    if (k >= axes.size() || as_integer(axes[k].stride) != 0) {
      add(a.operand(k), b.operand(k));
    }
  }
  add_operands(survey, first, pairs);
  return pairs;
}

/// Arithmetic on loops and sizes, or an element that they select of an array that is only read.
bool is_function_of_loops(const Survey& survey, const Expr& expr) {
  const auto is_so = [&](const Expr& index) { return is_function_of_loops(survey, index); };
  return expr.is(Op::subscript)
             ? survey.is_invariant(expr->name) && std::ranges::all_of(expr->operands, is_so)
             : is_on_indices(survey.kernel(), expr);
}

}  // namespace

Conflict::Conflict(Survey& survey, const Site& first, const Site& second, Symbols equal)
    : survey_(survey), first_(first), second_(second), equal_(std::move(equal)) {
  const auto is_settled = [&] {
    return std::ranges::all_of(first.nest->inames, [&](Symbol iname) {
      return agrees_in(iname) || !contains(second.nest->inames, iname);
    });
  };
  if (is_settled()) {
    return;
  }
  Exprs same;
  for (const auto& [a, b] : subscript_pairs(survey, first, second)) {
    if (a == b) {
      same.push_back(a);
    }
  }
  learn_from_origins(same);
  for (std::size_t known = 0; !is_settled() && known <= equal_.size();) {
    known = equal_.size() + 1;
    for (const Expr& subscript : same) {
      learn_from_digits(subscript);
    }
  }
}

bool Conflict::is_fixed(const Expr& expr) const {
  return !any_node(expr, [&](const Expr& node) {
    return is_access(node) && !agrees_in(node->name) && !survey_.is_invariant(node->name);
  });
}

bool Conflict::agrees_in(const Expr& of_first, const Expr& of_second) const {
  return of_first == of_second && is_fixed(of_first);
}

/// Transformations of loops are one to one, so a loop agrees if all the origins that name it do.
void Conflict::learn_from_origins(const Exprs& subscripts) {
  const Statement& a = survey_.graph()[first_.statement];
  const Statement& b = survey_.graph()[second_.statement];
  if (a.derived || b.derived) {
    return;
  }
  Symbols settled;
  Symbols open;
  for (const Origin& origin : a.origins) {
    const auto is_same = [&](const Origin& other) {
      return other.iname == origin.iname && other.value == origin.value;
    };
    const auto determines = [&](const Expr& subscript) {
      return subscript == origin.value || is_fixed(simplify_index(subscript - origin.value));
    };
    const bool agrees =
        std::ranges::any_of(b.origins, is_same) && std::ranges::any_of(subscripts, determines);
    for (const Symbol iname : a.within) {
      if (mentions(origin.value, iname)) {
        add_unique(agrees ? settled : open, iname);
      }
    }
  }
  // After a skew, `j = i - v` tells nothing of `v` unless `i` agrees as well.
  for (std::size_t k = 0; k < open.size(); ++k) {
    for (const Origin& origin : a.origins) {
      for (const Symbol iname : mentions(origin.value, open[k]) ? settled : Symbols{}) {
        if (mentions(origin.value, iname)) {
          add_unique(open, iname);
        }
      }
    }
  }
  for (const Symbol iname : settled) {
    if (!contains(open, iname)) {
      add_unique(equal_, iname);
    }
  }
}

/// A subscript such as `64*i + 4*j + k` is a number in a mixed radix: its digits agree if each
/// weighs more than the smaller ones can reach.
void Conflict::learn_from_digits(const Expr& subscript) {
  std::vector<Linear::Term> digits = linear_of(subscript).terms;
  std::erase_if(digits, [&](const Linear::Term& term) { return is_fixed(term.atom); });
  std::ranges::stable_sort(digits, {},
                           [](const Linear::Term& d) { return std::abs(d.coefficient); });
  std::int64_t reach = 0;
  for (const Linear::Term& digit : digits) {
    const Symbol iname = digit.atom->name;
    if (!digit.atom.is(Op::variable) || !contains(first_.nest->inames, iname) ||
        std::abs(digit.coefficient) <= reach) {
      return;
    }
    if (&digit != &digits.back()) {
      const LoopExtent& extent = survey_.extent(iname);
      if (!extent.most || !is_fixed(extent.first)) {
        return;
      }
      reach += std::abs(digit.coefficient) * (*extent.most - 1);
    }
  }
  for (const Linear::Term& digit : digits) {
    add_unique(equal_, digit.atom->name);
  }
}

IntegerModel& Conflict::model() {
  if (model_) {
    return *model_;
  }
  const Kernel& kernel = survey_.kernel();
  IntegerModel& model =
      model_.emplace([this](Symbol name) { return agrees_in(name) || survey_.is_invariant(name); });
  model.assume(kernel.settings().assumptions);
  int instance = 0;
  for (const Site* site : {&first_, &second_}) {
    model.assume(site->nest->constraints, ++instance);
    for (const Expr& guard : site->guards) {
      if (is_on_indices(survey_.kernel(), guard)) {
        model.assume(guard, instance);
      }
    }
  }
  for (const auto& [a, b] : subscript_pairs(survey_, first_, second_)) {
    if (never_wraps(kernel, a) && never_wraps(kernel, b)) {
      assume_equal(a, b);
    }
  }
  return model;
}

bool Conflict::is_possible() {
  if (model().contradictory()) {
    return false;
  }
  if (model().is_exact()) {
    return true;
  }
  const IntegerModel::Scope scope(model());
  const std::vector<IntegerModel::Atom> atoms = model().atoms();
  bool has_learnt = false;
  for (const auto& [atom, instance] : atoms) {
    if (instance == 1 && is_function_of_loops(survey_, atom) &&
        !is_static(survey_.kernel(), atom)) {
      has_learnt = learn_from_function(atom) || has_learnt;
    }
  }
  return !has_learnt || !model().contradictory();
}

/// A part that is not affine, such as `8 >> s` or `start[b]`, has one value where its loops have.
/// A remainder tells apart numbers that are less than a period from each other.
bool Conflict::learn_from_function(const Expr& atom) {
  const auto stays_within = [&](const Expr& value, const Expr& distance) {
    return std::ranges::all_of(std::array{1, -1}, [&](int sign) {
      const IntegerModel::Scope scope(model());
      assume_ordered(value + sign * distance, value, sign);
      return model().contradictory();
    });
  };
  const auto is_same = [&](Symbol name) { return stays_within(variable(name), 0); };
  if (std::ranges::all_of(free_names(atom), is_same)) {
    assume_equal(atom, atom);
    return true;
  }
  if (atom.is(Op::modulo) && is_fixed(atom.operand(1)) && stays_within(atom, 0) &&
      stays_within(atom.operand(0), atom.operand(1) - 1)) {
    assume_equal(atom.operand(0), atom.operand(0));
    return true;
  }
  return false;
}

void Conflict::assume_equal(const Expr& of_first, const Expr& of_second) {
  IntegerModel& facts = model();
  auto first = facts.row_of(of_first, 1);
  facts.assume({IntegerModel::difference(std::move(first), facts.row_of(of_second, 2)), true});
}

void Conflict::assume_ordered(const Expr& of_first, const Expr& of_second, int sign) {
  IntegerModel& facts = model();
  const auto first = facts.row_of(of_first, 1);
  const auto second = facts.row_of(of_second, 2);
  facts.assume({sign > 0 ? IntegerModel::difference(second, first, 1)
                         : IntegerModel::difference(first, second, 1)});
}

bool Conflict::may_differ(const Expr& of_first, const Expr& of_second) {
  return !agrees_in(of_first, of_second) && std::ranges::any_of(std::array{1, -1}, [&](int sign) {
    const IntegerModel::Scope scope(model());
    assume_ordered(of_first, of_second, sign);
    return is_possible();
  });
}

Symbols shared_loops(const Nest& a, const Nest& b) {
  Symbols shared = a.inames;
  if (&a != &b) {
    std::erase_if(shared, [&](Symbol iname) { return !contains(b.inames, iname); });
  }
  return shared;
}

bool never_wraps(const Kernel& kernel, const Expr& index) {
  return !any_node(index, [&](const Expr& node) {
    const Variable* data = is_access(node) ? kernel.find_variable(node->name) : nullptr;
    return data != nullptr && data->dtype.known() && data->dtype != int32 && data->dtype != int64;
  });
}

bool commute(const Survey& survey, const Site& a, const Site& b) {
  const StatementGraph& graph = survey.graph();
  if (&a == &b && !a.is_moved() && survey.kernel().variable(a.expr->name).is_argument() &&
      !graph[a.statement].value.null() && is_literal(graph[a.statement].value)) {
    return true;
  }
  const auto is_atomic = [&](const Site& site) {
    const Statement& statement = graph[site.statement];
    return statement.atomic && !site.is_moved() &&
           contains(written_names(statement), site.expr->name);
  };
  const auto update_of = [&](const Site& site) {
    const Expr& value = graph[site.statement].value;
    const Op op = value.is(Op::subtract) ? Op::add : value->op;
    return mentions(value, site.expr->name) ? std::optional(op) : std::nullopt;
  };
  return is_atomic(a) && is_atomic(b) &&
         (a.statement == b.statement || (update_of(a) && update_of(a) == update_of(b)));
}

}  // namespace treadle
