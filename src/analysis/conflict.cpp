#include "analysis/conflict.hpp"

#include <algorithm>
#include <array>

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

/// Subscripts of the two that are equal wherever the elements are.
std::vector<std::pair<Expr, Expr>> subscript_pairs(const Kernel& kernel, const Expr& a,
                                                   const Expr& b) {
  std::vector<std::pair<Expr, Expr>> pairs;
  if (a->op != b->op) {
    pairs.emplace_back(offset_of(kernel, a), offset_of(kernel, b));
    std::erase_if(pairs, [](const auto& pair) { return pair.first.null() || pair.second.null(); });
    return pairs;
  }
  const std::vector<Axis>& axes = kernel.variable(a->name).axes;
  for (std::size_t k = 0; k < a->operands.size() && k < b->operands.size(); ++k) {
    if (k >= axes.size() || as_integer(axes[k].stride) != 0) {
      pairs.emplace_back(a.operand(k), b.operand(k));
    }
  }
  return pairs;
}

/// `factor * iname`, where the factor may be a size.
struct Digit {
  Symbol iname;
  Expr factor;
};

std::optional<Digit> digit_of(const Kernel& kernel, const Linear::Term& term) {
  const auto is_loop = [&](const Expr& e) {
    return e.is(Op::variable) && kernel.find_loop(e->name) != nullptr;
  };
  const std::int64_t size = std::abs(term.coefficient);
  if (is_loop(term.atom)) {
    return Digit{term.atom->name, size};
  }
  for (std::size_t k = 0; term.atom.is(Op::multiply) && k < 2; ++k) {
    if (is_loop(term.atom.operand(k))) {
      return Digit{term.atom.operand(k)->name, size * term.atom.operand(1 - k)};
    }
  }
  return std::nullopt;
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
  for (const auto& [a, b] : subscript_pairs(survey.kernel(), first.expr, second.expr)) {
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
  for (const Symbol iname : settled) {
    if (!contains(open, iname)) {
      add_unique(equal_, iname);
    }
  }
}

/// A subscript such as `64*i + 4*j + k` or `n*i + j` is a number in a mixed radix: its digits
/// agree if each weighs more than the smaller ones can reach.
void Conflict::learn_from_digits(const Expr& subscript) {
  std::vector<Digit> digits;
  for (const Linear::Term& term : linear_of(subscript).terms) {
    if (is_fixed(term.atom)) {
      continue;
    }
    const auto digit = digit_of(survey_.kernel(), term);
    if (!digit || !is_fixed(digit->factor)) {
      return;
    }
    digits.push_back(*digit);
  }
  std::ranges::stable_sort(digits, {}, [](const Digit& digit) {
    return std::pair(!digit.factor.is(Op::integer), digit.factor->integer + digit.factor->depth);
  });
  Expr reach = 0;
  for (std::size_t k = 0; k < digits.size(); ++k) {
    const auto& [iname, factor] = digits[k];
    const auto gap = constant_index(factor - reach);
    if (gap ? *gap <= 0 : !implies(first_.nest->constraints, reach < factor)) {
      return;
    }
    if (k + 1 < digits.size()) {
      const LoopExtent& extent = survey_.extent(iname);
      const Expr width = extent.most ? Expr(*extent.most - 1) : extent.last - extent.first;
      if (!is_fixed(width)) {
        return;
      }
      reach = simplify_index(reach + factor * width);
    }
  }
  for (const Digit& digit : digits) {
    add_unique(equal_, digit.iname);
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
      if (is_static(kernel, guard)) {
        model.assume(guard, instance);
      }
    }
  }
  for (const auto& [a, b] : subscript_pairs(kernel, first_.expr, second_.expr)) {
    if (never_wraps(kernel, a) && never_wraps(kernel, b)) {
      assume_equal(a, b);
    }
  }
  return model;
}

bool Conflict::is_possible() { return !model().contradictory(); }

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

bool commute(const StatementGraph& graph, const Site& a, const Site& b) {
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
