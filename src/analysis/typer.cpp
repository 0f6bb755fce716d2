#include "analysis/typer.hpp"

#include <algorithm>
#include <cctype>
#include <mutex>
#include <unordered_set>
#include <utility>

#include "analysis/literals.hpp"
#include "ir/size_literal.hpp"
#include "support/format.hpp"
#include "treadle/analysis/functions.hpp"
#include "treadle/support/error.hpp"

namespace treadle {
namespace {

int rank_of(DType type) {
  return type.is_bool() ? 0 : type.is_integer() ? 1 : type.is_float() ? 2 : 3;
}

/// The names in a kernel's domains and in the shapes of its arguments.
struct SizeNames {
  std::once_flag collected;
  std::unordered_set<Symbol> names;

  void add(const Expr& expr) {
    if (!expr.null()) {
      visit(expr, [&](const Expr& node) { names.insert(node->name); });
    }
  }
};

bool is_size(const Kernel& kernel, const Variable& variable) {
  if (variable.kind != VariableKind::value ||
      (variable.dtype != int32 && variable.dtype != int64)) {
    return false;
  }
  auto& sizes = kernel.attachment<SizeNames>();
  std::call_once(sizes.collected, [&] {
    for (const Domain* domain : kernel.domains()) {
      std::ranges::for_each(domain->constraints, [&](const Expr& each) { sizes.add(each); });
    }
    for (const Variable* array : kernel.arguments()) {
      std::ranges::for_each(array->axes, [&](const Axis& axis) { sizes.add(axis.extent); });
    }
  });
  return sizes.names.contains(variable.name);
}

Typed literal(const Expr& expr) {
  if (expr->type.known()) {
    const Expr rounded = expr.is(Op::integer) ? Expr{} : literal_as(expr, expr->type);
    return {{expr->type}, rounded.null() ? expr : rounded};
  }
  const DType integer_type = fits(expr->integer, int32) ? int32 : int64;
  if (is_size_literal(expr)) {
    const bool is_wide = expr == size_literal(expr->integer, int64);
    return {{is_wide ? int64 : integer_type, Weakness::index}, integer(expr->integer)};
  }
  const DType type = expr.is(Op::integer) ? integer_type : expr.is(Op::real) ? float64 : complex128;
  return {{type, Weakness::literal}, expr};
}

bool is_weak_literal(const Typed& value) { return value.is_weak() && is_literal(value.expr); }

bool is_one(const Typed& value) {
  return !value.is_weak() && ((value.expr.is(Op::integer) && value.expr->integer == 1) ||
                              (value.expr.is(Op::real) && value.expr->number == 1.0));
}

/// Truth values count as 0 and 1 in arithmetic.
Type as_number(Type type) { return type.dtype.is_bool() ? Type{int32, Weakness::index} : type; }

Typed member_of(const Expr& expr, const Typed& whole) {
  const std::string& field = expr->name.str();
  const auto part = [&](Symbol name, DType type) {
    return Typed{{type}, member(converted(whole, whole.dtype), name, type)};
  };
  if (whole.dtype.is_record()) {
    std::vector<std::string> valid;
    for (const Record::Field& each : whole.dtype.record->fields) {
      if (each.name == expr->name) {
        return part(each.name, each.type);
      }
      valid.push_back(each.name.str());
    }
    refuse_type(expr, fmt::format("there is no field '{}'", field), suggest(field, valid));
  }
  const std::size_t lane =
      field.size() == 1 ? std::string_view("xyzw").find(field[0])
      : field.size() == 2 && (field[0] == 's' || field[0] == 'S')
          ? std::string_view("0123456789abcdef").find(static_cast<char>(std::tolower(field[1])))
          : std::string_view::npos;
  if (!whole.dtype.is_vector() || lane >= whole.dtype.lanes) {
    refuse_type(expr, fmt::format("{} has no lane or field '{}'", whole.dtype, field),
                whole.dtype.is_complex() ? "write real(z) or imag(z)"
                                         : "the lanes of a vector are s0, s1, ... or x, y, z, w");
  }
  return part(fmt::format("s{:x}", lane), whole.dtype.element());
}

/// `type`, or 64 bits if that is int32 and an operand is an exact index.
DType held_type(DType type, const std::vector<Typed>& operands) {
  const auto is_exact = [](const Typed& operand) { return operand.held() != operand.dtype; };
  return type == int32 && std::ranges::any_of(operands, is_exact) ? int64 : type;
}

Typed choice(const std::vector<Typed>& operands) {
  const Type type = common_type({operands[1], operands[2]});
  if (operands[0].expr.null() || operands[1].expr.null() || operands[2].expr.null()) {
    return {type};
  }
  const DType held = type.is_weak() ? held_type(type.dtype, operands) : type.dtype;
  return {type, select(converted(operands[0], boolean), converted(operands[1], held),
                       converted(operands[2], held))};
}

Typed comparison(const Expr& expr, const std::vector<Typed>& operands) {
  DType type = common_type(operands).dtype;
  const bool may_be_negative = std::ranges::any_of(operands, [](const Typed& operand) {
    return operand.is_weak() && operand.dtype.is_signed() && !is_literal(operand.expr);
  });
  if (type.is_integer() && type != uint64 && may_be_negative && !type.is_vector()) {
    type = promote(type, int32);
  }
  const bool orders = !expr.is(Op::equal) && !expr.is(Op::not_equal);
  if (type.is_vector() || type.is_record() || (type.is_complex() && orders)) {
    refuse_type(expr, fmt::format("values of {} cannot be compared in this way", type),
                type.is_complex() ? "compare abs(z), real(z) or imag(z)" : "compare their parts");
  }
  return rebuilt(expr, operands, type, {boolean});
}

Typed folded_literals(const Expr& expr, const std::vector<Typed>& operands) {
  if (!std::ranges::all_of(operands, is_weak_literal)) {
    return {};
  }
  const Expr result = expr.is(Op::negate)    ? folded(Op::multiply, -1, operands[0].expr)
                      : operands.size() == 2 ? folded(expr->op, operands[0].expr, operands[1].expr)
                                             : Expr{};
  if (result.null()) {
    return {};
  }
  Typed constant = literal(result);
  if (const Type joined = common_type(operands); joined.weakness == Weakness::index) {
    static_cast<Type&>(constant) = join(constant, joined);
  }
  return constant;
}

/// The type in which an operator works on operands whose join is `type`.
Type working_type(const Expr& expr, Type type, const std::vector<Typed>& operands) {
  const Op op = expr->op;
  const bool is_bitwise =
      op == Op::bit_and || op == Op::bit_or || op == Op::bit_xor || op == Op::bit_not;
  const bool is_extremum = op == Op::minimum || op == Op::maximum;
  type = is_bitwise || is_extremum ? type : as_number(type);
  const bool needs_integers = is_bitwise || op == Op::shift_left || op == Op::shift_right;
  const bool needs_order = is_extremum || op == Op::floor_divide || op == Op::modulo;
  if (type.dtype.is_record() || (needs_integers && rank_of(type.dtype) > 1) ||
      (needs_order && type.dtype.is_complex())) {
    refuse_type(expr, fmt::format("this operation is not defined on {}", type.dtype),
                op == Op::bit_xor ? "write '**' for a power" : "");
  }
  const bool gives_fraction =
      op == Op::divide || (op == Op::power && as_integer(operands[1].expr).value_or(0) < 0);
  if (gives_fraction && type.dtype.is_integer()) {
    return {float64.with_lanes(type.dtype.lanes),
            type.is_weak() ? Weakness::literal : Weakness::none};
  }
  return type;
}

Typed arithmetic(const Expr& expr, const std::vector<Typed>& operands) {
  if (Typed constant = folded_literals(expr, operands); !constant.expr.null()) {
    return constant;
  }
  const Type joined = common_type(operands);
  const bool is_partial =
      std::ranges::any_of(operands, [](const Typed& t) { return t.expr.null(); });
  const bool is_provisional = is_partial && joined.is_weak();
  if (!joined.dtype.known() || (is_provisional && !expr.is(Op::divide))) {
    return {joined};
  }
  const Type type = working_type(expr, joined, operands);
  if (expr.is(Op::multiply) && !is_partial && is_one(operands[0])) {
    return {type, converted(operands[1], type.dtype)};
  }
  return rebuilt(expr, operands, type.dtype, type);
}

}  // namespace

void refuse_type(const Expr& expr, std::string_view fault, std::string help) {
  throw Error(ErrorCode::type, fmt::format("in '{:.200}': {}", to_string(expr), fault),
              std::move(help));
}

Type join(Type a, Type b) {
  if (a == Type::pending() || b == Type::pending()) {
    return a == Type::pending() ? b : a;
  }
  if (!a.dtype.known() || !b.dtype.known()) {
    return {};
  }
  if (a.is_weak() == b.is_weak()) {
    const DType type = promote(a.dtype, b.dtype);
    const bool stays_index =
        type.is_integer() && std::min(a.weakness, b.weakness) == Weakness::index;
    return {type, stays_index ? Weakness::index : a.is_weak() ? Weakness::literal : Weakness::none};
  }
  const auto [weak, strong] = a.is_weak() ? std::pair(a, b.dtype) : std::pair(b, a.dtype);
  if (weak.dtype.is_complex() && strong.is_float()) {
    return {promote(strong, complex64)};
  }
  const bool would_narrow = weak.weakness == Weakness::index && strong.is_integer() &&
                            strong.element().bytes() < weak.dtype.bytes();
  const bool yields =
      !strong.is_record() && rank_of(weak.dtype) <= rank_of(strong) && !would_narrow;
  return {yields ? strong : promote(strong, weak.dtype)};
}

Type common_type(const std::vector<Typed>& operands) {
  Type type = Type::pending();
  for (const Typed& operand : operands) {
    type = join(type, operand);
  }
  for (const Typed& operand : operands) {
    if (type.dtype.is_integer() && operand.is_weak() && operand.expr.is(Op::integer) &&
        !fits(operand.expr->integer, type.dtype)) {
      type.dtype = promote(type.dtype, operand.dtype);
    }
  }
  return type;
}

Expr converted(const Typed& value, DType type) {
  const Expr& expr = value.expr;
  const DType from = value.held();
  if (from == type && expr->type == type) {
    return expr;
  }
  if (from.is_record() || type.is_record() || (from.is_vector() && from.lanes != type.lanes) ||
      (from.is_complex() && !type.is_complex() && !type.is_bool())) {
    refuse_type(expr, fmt::format("{} cannot be converted to {}", from, type),
                from.is_complex() ? "take real(z), imag(z) or abs(z)" : "");
  }
  if (type.is_vector() && !from.is_vector()) {
    return cast(type, converted(value, type.element()));
  }
  if (is_literal(expr)) {
    const Expr same = literal_as(expr, type);
    return same.null() ? cast(type, with_type(expr, from)) : same;
  }
  if (value.is_weak() && expr.is(Op::select)) {
    return select(expr.operand(0), converted({value, expr.operand(1)}, type),
                  converted({value, expr.operand(2)}, type));
  }
  return type.is_bool() ? not_equal(expr, converted(literal(0), from)) : cast(type, expr);
}

Typed rebuilt(const Expr& expr, const std::vector<Typed>& operands, DType operand_type,
              Type result) {
  ExprNode node{.op = expr->op, .type = result.dtype, .name = expr->name};
  const bool counts_bits = expr.is(Op::call) && expr->name.str() != "abs";
  if (!counts_bits && (result.weakness == Weakness::index || result.dtype.is_bool())) {
    operand_type = held_type(operand_type, operands);
    node.type = result.dtype.is_bool() ? result.dtype : operand_type;
  }
  node.operands.reserve(operands.size());
  for (const Typed& operand : operands) {
    if (operand.expr.null()) {
      return {result};
    }
    node.operands.push_back(converted(operand, operand_type));
  }
  return {result, Expr(std::move(node))};
}

Typer::Operands Typer::operands_of(const Expr& expr) const {
  Operands operands;
  operands.reserve(expr->operands.size());
  for (const Expr& operand : expr->operands) {
    operands.push_back((*this)(operand));
  }
  return operands;
}

Type Typer::type_of(const Variable& variable) const {
  if (variable.dtype.known()) {
    const bool holds_indices =
        variable.is_weak && !variable.is_argument() && variable.dtype.is_integer();
    return {variable.dtype, holds_indices || is_size(kernel_, variable) ? Weakness::index
                            : variable.is_weak                          ? Weakness::literal
                                                                        : Weakness::none};
  }
  if (assumed_ != nullptr) {
    if (const auto found = assumed_->find(variable.name); found != assumed_->end()) {
      return found->second;
    }
  }
  if (unknowns_ == Unknowns::refuse) {
    throw Error(
        ErrorCode::type,
        fmt::format("kernel '{}': the type of '{}' is not known", kernel_.name(), variable.name),
        fmt::format("give it with add_dtypes(kernel, {{\"{}\": ...}})", variable.name));
  }
  return {};
}

void Typer::check_subscripts(const Expr& expr, const Variable& array) const {
  const std::size_t count = expr->operands.size();
  if (!expr.is(Op::flat) && count != array.axes.size()) {
    throw Error(
        ErrorCode::shape,
        fmt::format("'{}' has {} ax{}s, but '{}' has {} subscript{}", array.name, array.axes.size(),
                    array.axes.size() == 1 ? "i" : "e", expr, count, count == 1 ? "" : "s"));
  }
  for (const Expr& index : expr->operands) {
    const bool is_plain = index.is(Op::integer) ||
                          (index.is(Op::variable) && kernel_.find_loop(index->name) != nullptr);
    const DType type = is_plain ? int32 : (*this)(index).dtype;
    if (rank_of(type) > 1 || type.is_vector()) {
      refuse_type(expr, fmt::format("the subscript '{}' is {}, not an integer", index, type),
                  "divide with '//', or convert with int32(...)");
    }
  }
}

Typed Typer::access(const Expr& expr) const {
  if (expr.is(Op::variable) && kernel_.find_loop(expr->name) != nullptr) {
    const DType type = promote(kernel_.settings().index_dtype, int32);
    return {{type, Weakness::index}, with_type(expr, has_exact_indices_ ? int64 : type)};
  }
  const Variable& variable = kernel_.variable(expr->name);
  if (unknowns_ == Unknowns::refuse) {
    check_subscripts(expr, variable);
  }
  const Type type = type_of(variable);
  if (has_exact_indices_ && type == Type{int32, Weakness::index}) {
    return {type, cast(int64, with_type(expr, int32))};
  }
  return {type, type.dtype.known() ? with_type(expr, type.dtype) : Expr{}};
}

std::vector<Typed> Typer::reduction(const Expr& expr) const {
  const std::string& name = expr->name.str();
  const bool has_two = name.starts_with("arg") || name.starts_with("segmented");
  const bool is_nested = has_two && expr->operands.size() == 1;
  Operands parts = is_nested ? results(expr.operand(0)) : operands_of(expr);
  if (parts.size() != (has_two ? 2U : 1U)) {
    refuse_type(expr, fmt::format("'{}' takes {}", name, has_two ? "two operands" : "one operand"));
  }
  const bool adds =
      name.find("sum") != std::string::npos || name.find("product") != std::string::npos;
  ExprNode node = *expr;
  for (std::size_t k = 0; k < parts.size(); ++k) {
    Type type = name == "any" || name == "all" ? Type{boolean}
                : adds && k == 0               ? as_number(parts[k])
                                               : parts[k];
    if (type.dtype.is_record() || (!adds && (type.dtype.is_complex() || type.dtype.is_vector()))) {
      refuse_type(expr, fmt::format("'{}' is not defined on {}", name, type.dtype));
    }
    if (k < node.operands.size()) {
      node.operands[k] = parts[k].expr.null() ? Expr{} : converted(parts[k], type.dtype);
    }
    // The accumulator has a type of its own, unless the operand's is not final yet.
    type.weakness = parts[k].expr.null() ? type.weakness : Weakness::none;
    parts[k] = {type};
  }
  if (std::ranges::none_of(node.operands, &Expr::null)) {
    node.type = parts[0].dtype;
    parts[0].expr = Expr(std::move(node));
  }
  return parts;
}

std::vector<Typed> Typer::results(const Expr& expr) const {
  if (expr.is(Op::reduce)) {
    return reduction(expr);
  }
  std::vector<Typed> all;
  for (const Expr& result : results_of(expr)) {
    all.push_back((*this)(result));
  }
  return all;
}

Typed Typer::operator()(const Expr& expr) const {
  switch (expr->op) {
    case Op::integer:
    case Op::real:
    case Op::complex:
      return literal(expr);
    case Op::variable:
    case Op::subscript:
    case Op::flat:
      return access(expr);
    case Op::member: {
      const Typed whole = (*this)(expr.operand(0));
      return whole.expr.null() ? Typed{whole.is_weak() ? Type::pending() : Type{}}
                               : member_of(expr, whole);
    }
    case Op::call:
      return application(expr);
    case Op::cast: {
      const Typed operand = (*this)(expr.operand(0));
      return {{expr->type}, operand.expr.null() ? Expr{} : converted(operand, expr->type)};
    }
    case Op::reduce:
      return reduction(expr).front();
    case Op::slice:
      refuse_type(expr, "a slice can only be passed to a callee",
                  "merge the callee into this kernel");
    case Op::select:
      return choice(operands_of(expr));
    case Op::logical_not:
    case Op::logical_and:
    case Op::logical_or:
      return rebuilt(expr, operands_of(expr), boolean, {boolean});
    case Op::group_id:
    case Op::local_id:
    case Op::checked:
    case Op::intrinsic:
      return {{expr->type}, expr};
    default:
      return is_comparison(expr->op) ? comparison(expr, operands_of(expr))
                                     : arithmetic(expr, operands_of(expr));
  }
}

}  // namespace treadle
