#include "transform/fixed/folder.hpp"

#include <algorithm>
#include <cstring>

#include "transform/editing.hpp"
#include "transform/fixed/unroll.hpp"
#include "treadle/analysis/integers.hpp"
#include "treadle/analysis/iteration.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/support/error.hpp"
#include "treadle/support/number.hpp"

namespace treadle::fixed {
namespace {

Expr element_of(const HostArray& table, std::int64_t offset) {
  const DType type = table.dtype();
  const std::byte* data = table.data() + offset * type.bytes();
  if (type == uint64) {
    std::int64_t bits = 0;
    std::memcpy(&bits, data, sizeof bits);
    return integer(bits, type);
  }
  const Number number(type, data);
  return type == int64 ? integer(number.to_integer(), type) : literal_of(number.to_complex(), type);
}

bool is_weak_integer(const Expr& expr) { return expr.is(Op::integer) && !expr->type.known(); }

/// The value of an operator on two literals, where no type can change it.
Expr on_literals(const Expr& expr) {
  const Expr& left = expr.operand(0);
  const Expr& right = expr.operand(1);
  const auto a = value_of(left);
  const auto b = value_of(right);
  if (!a || !b) {
    return expr;
  }
  if (is_comparison(expr->op)) {
    const bool is_exact = (left.is(Op::integer) && right.is(Op::integer)) || *a == 0.0 || *b == 0.0;
    const auto order = a->real() <=> b->real();
    if (!is_exact || a->imag() != 0 || b->imag() != 0 ||
        order == std::partial_ordering::unordered) {
      return expr;
    }
    return truth(evaluate(binary(expr->op, order > 0 ? 1 : 0, order < 0 ? 1 : 0), {}) != 0);
  }
  if (is_weak_integer(left) && is_weak_integer(right)) {
    if (const auto value = constant_index(expr)) {
      return *value;
    }
  }
  return expr;
}

/// Whether a coefficient of type `type` can take up `factor` with one more rounding.
bool absorbs(DType type, const Expr& factor) {
  return (type.real_part() == float32 || type.real_part() == float64) &&
         (factor->type == type || (!factor->type.known() && !factor.is(Op::complex)));
}

/// Arithmetic on loops and sizes alone has no type of its own, which a temporary would give it.
bool needs_temporary(const Kernel& kernel, const Expr& operand) {
  return !is_access(operand) && any_node(operand, [&](const Expr& node) {
    const Variable* read = is_access(node) ? kernel.find_variable(node->name) : nullptr;
    const bool is_index =
        kernel.find_loop(node->name) != nullptr ||
        (read != nullptr && read->kind == VariableKind::value && read->dtype.is_integer());
    return is_access(node) ? !is_index
                           : node.is(Op::cast) || (is_literal(node) && node->type.known());
  });
}

Expr multiply_all(Exprs factors, DType type) {
  while (factors.size() > 1) {
    Exprs pairs;
    for (std::size_t k = 0; k < factors.size(); k += 2) {
      pairs.push_back(k + 1 < factors.size() ? factors[k] * factors[k + 1] : factors[k]);
    }
    factors = std::move(pairs);
  }
  return factors.empty() ? literal_of(1.0, type) : factors.front();
}

}  // namespace

Folder::Folder(const Kernel& kernel, Symbols loops, TypeOf type_of, const FixOptions& options)
    : kernel_(kernel), loops_(std::move(loops)), type_of_(std::move(type_of)), options_(options) {}

const std::int64_t* Folder::find_value(Symbol loop) const {
  const auto found = std::ranges::find(present_, loop, &std::pair<Symbol, std::int64_t>::first);
  return found != present_.end() ? &found->second : nullptr;
}

const Folder::Values& Folder::values_of(Symbol loop, const Symbols& around) {
  Symbols inames;
  std::ranges::copy_if(around, std::back_inserter(inames),
                       [&](Symbol other) { return !contains(loops_, other); });
  for (const auto& entered : present_) {
    inames.push_back(entered.first);
  }
  inames.push_back(loop);
  const auto [entry, is_new] = values_.try_emplace(inames);
  if (is_new) {
    Exprs facts = iteration_constraints(kernel_, inames);
    std::erase_if(facts, [&](const Expr& fact) { return !contains_all(loops_, free_names(fact)); });
    const Range range = range_of(variable(loop), facts);
    if (!range.lowest || !range.highest) {
      internal_error("a loop that is unrolled has no constant bounds");
    }
    const Exprs box{variable(loop) >= *range.lowest, variable(loop) <= *range.highest};
    std::erase_if(facts, [&](const Expr& f) { return !mentions(f, loop) || implies(box, f); });
    entry->second = {*range.lowest, *range.highest, std::move(facts)};
  }
  return entry->second;
}

void Folder::for_each_value(Symbol loop, const Symbols& around,
                            const std::function<void()>& action) {
  const Values& values = values_of(loop, around);
  const auto holds = [&](const Expr& condition) {
    return evaluate(condition, [&](Symbol name) { return *find_value(name); }) != 0;
  };
  for (std::int64_t value = values.first; value <= values.last; ++value) {
    present_.emplace_back(loop, value);
    if (std::ranges::all_of(values.conditions, holds)) {
      action();
    }
    present_.pop_back();
  }
}

void Folder::for_each_point(const Symbols& loops, std::size_t first, const Symbols& around,
                            const std::function<void()>& action) {
  if (first == loops.size()) {
    action();
  } else if (!contains(loops_, loops[first])) {
    for_each_point(loops, first + 1, around, action);
  } else {
    for_each_value(loops[first], around, [&] { for_each_point(loops, first + 1, around, action); });
  }
}

bool Folder::reads_table(const Expr& expr) const {
  return any_node(expr, [&](const Expr& node) {
    return is_access(node) && is_table(kernel_.find_variable(node->name));
  });
}

Folder::Product Folder::product_of(const Expr& addend, double sign) const {
  if (addend.is(Op::negate)) {
    return product_of(addend.operand(0), -sign);
  }
  if (addend.is(Op::multiply) && reads_table(addend)) {
    Product product = product_of(addend.operand(0), sign);
    const Product right = product_of(addend.operand(1), 1);
    product.sign *= right.sign;
    append(product.constants, right.constants);
    append(product.others, right.others);
    return product;
  }
  const bool may_fold =
      is_literal(addend) || (!addend.is(Op::reduce) && reads_table(addend) &&
                             std::ranges::all_of(free_names(addend), [&](Symbol n) {
                               return contains(loops_, n) || is_table(kernel_.find_variable(n));
                             }));
  return may_fold ? Product{sign, {addend}, {}} : Product{sign, {}, {addend}};
}

std::vector<Folder::Product> Folder::products_of(const Expr& operand, double sign) const {
  if (operand.is(Op::add) || operand.is(Op::subtract)) {
    std::vector<Product> products = products_of(operand.operand(0), sign);
    append(products, products_of(operand.operand(1), operand.is(Op::add) ? sign : -sign));
    // Other sums stay whole, since their terms may be meant to cancel first.
    if (std::ranges::all_of(products, [&](const Product& product) {
          return product.constants.size() == 1 && !product.others.empty() &&
                 reads_table(product.constants.front());
        })) {
      return products;
    }
  }
  Product product = product_of(operand, sign);
  std::ranges::stable_partition(product.constants, std::not_fn(is_literal));
  return {product};
}

void Folder::add_term(Row& row, const Product& product, const Symbols& around, Hoister* hoister) {
  Coefficient coefficient = product.sign;
  DType type;
  Exprs factors;
  for (const Expr& constant : product.constants) {
    const Expr factor = fold(constant, around);
    const auto value = value_of(factor);
    if (value && !type.known() && factor->type.known() && !is_literal(constant)) {
      type = factor->type;
      coefficient = *value * product.sign;
      row.type = row.type.known() ? promote(row.type, type) : type;
      if (coefficient == 0.0) {
        return;
      }
    } else if (value && absorbs(type, factor) && coefficient.imag() == 0) {
      coefficient =
          value->imag() == 0 ? coefficient.real() * value->real() : coefficient.real() * *value;
    } else {
      factors.push_back(factor);
    }
  }
  for (const Expr& other : product.others) {
    factors.push_back(fold(other, around, hoister));
  }
  Expr operand;
  for (const Expr& factor : factors) {
    operand = !operand.null()      ? operand * factor
              : factors.size() > 1 ? widened(factor, type, type_of_)
                                   : factor;
  }
  if (hoister != nullptr && !operand.null() && needs_temporary(kernel_, operand)) {
    operand = hoister->hoist(operand, {});
  }
  row.terms.push_back({coefficient, operand});
}

bool Folder::becomes_row(const Expr& expr) const {
  return expr.is(Op::reduce) && expr->name == "sum" && contains_all(loops_, expr->inames);
}

Expr Folder::fold_row(const Expr& sum, const Symbols& around, Hoister* hoister) {
  const std::vector<Product> products = products_of(sum.operand(0), 1);
  Row row;
  for_each_point(sum->inames, 0, around, [&] {
    for (const Product& product : products) {
      add_term(row, product, around, hoister);
    }
  });
  if (!row.terms.empty()) {
    return write_row(row, type_of_, options_.factor_equal);
  }
  const DType known = type_of_(sum);
  const DType type = known.known() ? known : row.type;
  const Expr zero = type.known() ? literal_of(0.0, type.element()) : Expr(0);
  return type.is_vector() ? cast(type, zero) : zero;
}

Expr Folder::fold_reduction(const Expr& reduction, const Symbols& around, Hoister* hoister) {
  if (becomes_row(reduction)) {
    const Expr row = fold_row(reduction, around, hoister);
    return hoister == nullptr || is_literal(row) ? row : hoister->hoist(row, reduction);
  }
  ExprNode rest = *reduction;
  std::erase_if(rest.inames, [&](Symbol loop) { return contains(loops_, loop); });
  Symbols inside = around;
  add_all(inside, rest.inames);
  if (rest.inames.size() == reduction->inames.size()) {
    return map_operands(reduction, [&](const Expr& operand) { return fold(operand, inside); });
  }
  if (reduction->name == "sum") {
    rest.operands = {fold_row(reduction, inside, nullptr)};
  } else {
    Exprs factors;
    for_each_point(reduction->inames, 0, inside,
                   [&] { factors.push_back(fold(reduction.operand(0), inside)); });
    rest.operands = {multiply_all(std::move(factors), type_of_(reduction).element())};
  }
  return rest.inames.empty() ? rest.operands.front() : Expr(std::move(rest));
}

Expr Folder::fold_access(const Expr& access, const Symbols& around) {
  const auto fold_index = [&](const Expr& index) {
    const Expr folded = fold(index, around);
    return folded.same_node(index) ? index : simplify_index(folded);
  };
  const Variable* array = kernel_.find_variable(access->name);
  if (!is_table(array) || access.is(Op::flat) || access->operands.size() != array->axes.size()) {
    return map_operands(access, fold_index);
  }
  std::int64_t offset = 0;
  for (std::size_t axis = 0; axis < access->operands.size(); ++axis) {
    const Expr& index = access.operand(axis);
    const std::int64_t* known = index.is(Op::variable) ? find_value(index->name) : nullptr;
    const std::int64_t place =
        known != nullptr ? *known : as_integer(fold_index(index)).value_or(-1);
    const std::int64_t extent = array->initializer.shape()[axis];
    if (place < 0 || place >= extent) {
      return map_operands(access, fold_index);
    }
    offset = offset * extent + place;
  }
  return element_of(array->initializer, offset);
}

/// A select, an `and` or an `or`, whose later operands are conditional.
Expr Folder::fold_choice(const Expr& choice, const Symbols& around, Hoister* hoister) {
  const Expr condition = fold(choice.operand(0), around, hoister);
  const auto value = condition.same_node(choice.operand(0)) ? std::nullopt : value_of(condition);
  if (value && choice.is(Op::select)) {
    const Expr taken = fold(choice.operand(*value != 0.0 ? 1 : 2), around, hoister);
    const DType type = type_of_(choice);
    if (is_literal(taken) && !taken->type.known() && type.is_float()) {
      return real(value_of(taken).value_or(0.0).real());
    }
    return !type.known() || type_of_(taken) == type ? taken : cast(type, taken);
  }
  if (value && (*value != 0.0) == choice.is(Op::logical_or)) {
    return truth(*value != 0.0);
  }
  Exprs operands{condition};
  for (std::size_t k = 1; k < choice->operands.size(); ++k) {
    operands.push_back(fold(choice.operand(k), around));
  }
  if (value && (is_comparison(operands[1]->op) || operands[1]->type == boolean)) {
    return operands[1];
  }
  return with_operands(choice, std::move(operands));
}

/// Drops the zeros and ones that tables gave to the operator `after`, which was `before`.
Expr Folder::simplified(const Expr& before, const Expr& after) const {
  if (after->operands.size() != 2 || after->op < Op::add) {
    return after;
  }
  if (Expr value = on_literals(after); !value.same_node(after)) {
    return value;
  }
  for (const std::size_t side : {0, 1}) {
    const Expr& constant = after.operand(side);
    const Expr& other = after.operand(1 - side);
    const auto value = value_of(constant);
    if (!value || !constant->type.known() || constant.same_node(before.operand(side))) {
      continue;
    }
    if (after.is(Op::multiply) && *value == 0.0) {
      const DType type = type_of_(after);
      return type.is_vector() ? after : literal_of(0.0, type.known() ? type : constant->type);
    }
    const bool is_unit = after.is(Op::multiply) && (*value == 1.0 || *value == -1.0);
    const bool is_zero = (after.is(Op::add) || after.is(Op::subtract)) && *value == 0.0;
    if (is_unit || is_zero) {
      const Expr kept = widened(other, constant->type, type_of_);
      return *value == -1.0 || (after.is(Op::subtract) && side == 0) ? -kept : kept;
    }
  }
  return after;
}

Expr Folder::fold(const Expr& expr, const Symbols& around, Hoister* hoister) {
  if (const std::int64_t* value = expr.is(Op::variable) ? find_value(expr->name) : nullptr) {
    return *value;
  }
  if (is_access(expr)) {
    return fold_access(expr, around);
  }
  if (expr.is(Op::reduce)) {
    return fold_reduction(expr, around, hoister);
  }
  if (expr.is(Op::select) || expr.is(Op::logical_and) || expr.is(Op::logical_or)) {
    return fold_choice(expr, around, hoister);
  }
  if (expr.is(Op::slice) || (expr.is(Op::call) && expr->name.str().starts_with("indexof"))) {
    // These name an element rather than read it.
    return map_operands(expr, [&](const Expr& access) {
      return map_operands(access, [&](const Expr& index) { return fold(index, around); });
    });
  }
  const Expr folded = map_operands(expr, [&](const Expr& e) { return fold(e, around, hoister); });
  return folded.same_node(expr) ? expr : simplified(expr, folded);
}

}  // namespace treadle::fixed
