#include "lower/gpu/work.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

namespace treadle::gpu {

using lowered::Parameter;

Work::Work(const lowered::Program& program, lowered::Launch& launch, const PassOptions& options)
    : program_(program), launch_(launch), options_(options) {
  for (const Parameter& each : launch.parameters) {
    parameters_.emplace(each.name, &each);
  }
}

const Parameter* Work::parameter(Symbol name) const {
  const auto found = parameters_.find(name);
  return found == parameters_.end() ? nullptr : found->second;
}

Storage* Work::local_array(Symbol name) const {
  const auto found = std::ranges::find(launch_.storage, name, &Storage::name);
  return found == launch_.storage.end() || found->initializer ? nullptr : &*found;
}

int Work::swizzle_bytes(Symbol array) const {
  const Variable* declared = kernel().find_variable(array);
  if (declared == nullptr || declared->swizzle_bytes == 0) {
    return 0;
  }
  if (const Storage* local = local_array(array)) {
    return local->swizzle_bytes;
  }
  const bool has_whole_lines =
      parameter(array) != nullptr && !declared->is_argument() && !declared->initializer &&
      !declared->axes.empty() &&
      as_integer(declared->axes.back().extent).value_or(0) * declared->dtype.bytes() ==
          declared->swizzle_bytes;
  return has_whole_lines ? declared->swizzle_bytes : 0;
}

bool Work::is_global(const Expr& expr) const {
  const Parameter* array = expr.is(Op::flat) ? parameter(expr->name) : nullptr;
  return array != nullptr && !array->is_constant;
}

bool Work::is_invariant(const Expr& expr) const {
  return !any_node(expr, [&](const Expr& node) {
    return node.is(Op::variable) ? parameter(node->name) == nullptr
                                 : is_access(node) || node->op >= Op::group_id;
  });
}

Expr Work::fresh(std::string_view stem, DType type) {
  Symbol name;
  do {
    name = fmt::format("{}{}", stem, names_++);
  } while (kernel().has_name(name));
  return variable(name, type);
}

For Work::unrolled(const Expr& counter, std::int64_t count, Block body) const {
  return {counter->name, index(0), index(count), std::move(body), {TagKind::unroll}};
}

std::int64_t Work::group_size() const {
  return launch_.group_size[0] * launch_.group_size[1] * launch_.group_size[2];
}

Expr Work::item() {
  if (item_.null()) {
    item_ = fresh_index("item");
  }
  return item_;
}

Expr Work::item_digit(std::int64_t unit, std::int64_t count) {
  if (count == 1) {
    return index(0);
  }
  const Expr units = unit == 1 ? item() : binary(Op::quotient, item(), index(unit));
  return binary(Op::remainder, units, index(count));
}

Expr Work::warpgroup() {
  if (warpgroup_.null()) {
    warpgroup_ = fresh_index("warpgroup");
  }
  return warpgroup_;
}

Expr Work::local_id(std::size_t axis) const {
  return Expr(
      {.op = Op::local_id, .type = index_type(), .integer = static_cast<std::int64_t>(axis)});
}

void Work::finish() {
  if (!warpgroup_.null()) {
    const Expr number = binary(Op::quotient, item(), index(4 * warp_size));
    body().insert(body().begin(),
                  declare_value(warpgroup_->name,
                                intrinsic(Intrinsic::first_in_warp, {number}, index_type())));
  }
  if (item_.null()) {
    return;
  }
  Expr number = local_id(0);
  std::int64_t unit = 1;
  for (std::size_t axis = 1; axis < 3; ++axis) {
    unit *= launch_.group_size[axis - 1];
    if (launch_.group_size[axis] > 1) {
      number = number + index(unit) * local_id(axis);
    }
  }
  body().insert(body().begin(), declare_value(item_->name, number));
}

Node effect(Intrinsic kind, Exprs operands) { return Effect{intrinsic(kind, std::move(operands))}; }

bool is(const Node& node, Intrinsic kind) {
  const auto* made = as<Effect>(node);
  return made != nullptr && is(made->call, kind);
}

bool uses_local_id(const Expr& expr, std::optional<std::size_t> axis) {
  return any_node(expr, [&](const Expr& node) {
    return node.is(Op::local_id) && (!axis || std::cmp_equal(node->integer, *axis));
  });
}

void substitute(Block& block, const Substitution& values) {
  lowered::map_expressions(block, [&](const Expr& expr) { return substitute(expr, values); });
}

bool has_assignment(const Node& node, bool (*test)(const Assign&)) {
  return any_of_nodes(node, [&](const Node& inner) {
    const auto* assignment = as<Assign>(inner);
    return assignment != nullptr && test(*assignment);
  });
}

bool is_padded(const Expr& value) {
  if (!value.is(Op::select)) {
    return false;
  }
  Expr other = value.operand(2);
  while (other.is(Op::cast)) {
    other = Expr(other.operand(0));
  }
  return is_literal(other) && other->integer == 0 && other->number == 0.0 &&
         !std::signbit(other->number.real());
}

bool is_asynchronous(const Assign& node) { return node.asynchronous; }

bool is_matrix_update(const Assign& node) { return !node.instruction.empty(); }

}  // namespace treadle::gpu
