#include <algorithm>
#include <cstdlib>
#include <ranges>
#include <utility>

#include "lower/cpu/intrinsics.hpp"
#include "lower/cpu/passes.hpp"
#include "lower/cpu/survey.hpp"
#include "lower/cpu/widener.hpp"

namespace treadle::cpu {
namespace {

int lane_bytes(const Context& context, const For& loop) {
  bool has_doubles = false;
  visit_parts(loop.body, [&](const Expr& part) {
    has_doubles =
        has_doubles || part->type == float64 || (part.is(Op::flat) && part->type.bytes() == 8);
  });
  return has_doubles && loop.end->integer * 8 <= context.target().vector_bytes ? 8 : 4;
}

bool is_half(DType type) { return type == float16 || type == bfloat16; }

bool divides_integers(const Expr& expr) {
  return (expr.is(Op::quotient) || expr.is(Op::remainder) || expr.is(Op::floor_divide) ||
          expr.is(Op::modulo)) &&
         expr->type.is_integer() && !expr.operand(1).is(Op::integer);
}

bool may_trap(const Expr& expr) { return reads_memory(expr) || any_node(expr, divides_integers); }

/// Adds the elements that `expr` reads whatever its conditions come to.
void add_certain_reads(const Expr& expr, Exprs& elements) {
  if (expr.is(Op::flat)) {
    elements.push_back(expr);
  }
  const bool branches = expr.is(Op::select) || expr.is(Op::logical_and) || expr.is(Op::logical_or);
  for (const Expr& operand : expr->operands | std::views::take(branches ? 1 : 4)) {
    add_certain_reads(operand, elements);
  }
}

/// Gives each lane its own copy of the arrays that `body` declares.
void copy_arrays(const Context& context, const For& loop, Block& body) {
  NameSet arrays;
  map_nodes(body, [&](Node&& node, Block& result) {
    if (auto* declare = as<Declare>(node); declare != nullptr && !declare->storage.size.null()) {
      declare->storage.size = index_literal(declare->storage.size->integer * loop.end->integer);
      arrays.insert(declare->storage.name);
    }
    result.push_back(std::move(node));
  });
  if (arrays.empty()) {
    return;
  }
  lowered::map_expressions(body, [&](const Expr& expr) {
    return rewrite(expr, [&](const Expr& part) {
      if (!part.is(Op::flat) || !arrays.contains(part->name)) {
        return part;
      }
      return with_operands(part, {context.indices().simplify(loop.end * part.operand(0) +
                                                             index_variable(loop.iname))});
    });
  });
}

}  // namespace

Widener::Widener(Context& context, const For& loop)
    : context_(context),
      indices_(context.indices()),
      lane_(loop.iname),
      lanes_(static_cast<int>(loop.end->integer)),
      masks_(context.target(), lanes_, lane_bytes(context, loop)),
      truth_(truth_type(context.target(), lanes_)) {}

Block Widener::run(const Block& body) {
  return nested([&] { statements(body, masks_.all()); });
}

Block Widener::nested(const std::function<void()>& fill) {
  Block block;
  Block* const outer = std::exchange(out_, &block);
  fill();
  out_ = outer;
  return block;
}

void Widener::statements(const Block& block, const Mask& mask) {
  for (const Node& node : block) {
    certain_.clear();
    lowered::for_each_expression(node,
                                 [this](const Expr& expr) { add_certain_reads(expr, certain_); });
    if (const auto* declaration = as<Declare>(node)) {
      declare(*declaration, mask);
    } else if (const auto* choice = as<If>(node)) {
      branch(*choice, mask);
    } else if (const auto* request = as<lowered::Prefetch>(node)) {
      prefetch(*request, mask);
    } else if (as<lowered::Fault>(node) != nullptr) {
      out_->push_back(node);
    } else if (is_lane_wise(node)) {
      assign(*as<Assign>(node), mask);
    } else {
      lane_by_lane(node, mask);
    }
  }
}

void Widener::declare(const Declare& node, const Mask& mask) {
  const Storage& storage = node.storage;
  if (!storage.size.null() || (!node.value.null() && !varies(node.value))) {
    out_->emplace_back(node);
    return;
  }
  const bool is_bool = storage.type.is_bool();
  Declare wide{
      {.name = storage.name, .type = is_bool ? masks_.type() : storage.type.with_lanes(lanes_)}};
  const bool is_direct = !node.value.null() && is_lane_wise(node.value);
  if (is_direct) {
    wide.value = is_bool ? condition(node.value, mask).value : value(node.value, mask);
  } else if (is_bool) {
    out_->emplace_back(wide);
    out_->emplace_back(Assign{variable(storage.name, masks_.type()), masks_.constant(0).value});
  }
  const bool is_cheap = is_direct && storage.type.is_integer() && is_cheap_by_lanes(node.value);
  variables_[storage.name] = {variable(storage.name, wide.storage.type), mask.value,
                              is_cheap ? node.value : Expr{}};
  varying_.insert(storage.name);
  if (is_direct || !is_bool) {
    out_->emplace_back(std::move(wide));
  }
  if (!is_direct && !is_bool) {
    // A masked assignment reads the old lanes, and C compilers make anything of unset ones.
    const DType type = storage.type.with_lanes(lanes_);
    out_->emplace_back(Assign{variable(storage.name, type), zero_of(type)});
  }
  if (!is_direct && !node.value.null()) {
    lane_by_lane(Assign{variable(storage.name, storage.type), node.value}, mask);
  }
}

void Widener::assign(const Assign& node, const Mask& mask) {
  if (!node.target.is(Op::variable)) {
    write(node, mask);
    return;
  }
  const Varying& target = variables_.at(node.target->name);
  const Mask changed = target.mask.same_node(mask.value) ? masks_.all() : mask;
  Expr result;
  if (node.target->type.is_bool()) {
    result = masks_
                 .either(masks_.both(changed, condition(node.value, mask)),
                         masks_.both(masks_.inverse(changed), {target.vector}))
                 .value;
  } else {
    result = masks_.blend(changed, value(node.value, mask), target.vector);
  }
  out_->emplace_back(Assign{target.vector, std::move(result)});
}

void Widener::branch(const If& node, const Mask& mask) {
  if (!varies(node.condition)) {
    Block then_body = nested([&] { statements(node.then_body, mask); });
    Block else_body = nested([&] { statements(node.else_body, mask); });
    out_->emplace_back(If{node.condition, std::move(then_body), std::move(else_body)});
    return;
  }
  const Mask taken = bind(condition(node.condition, mask));
  under(masks_.both(mask, taken), node.then_body);
  under(masks_.both(mask, masks_.inverse(taken)), node.else_body);
}

void Widener::under(const Mask& mask, const Block& block) {
  if (block.empty() || mask.bits == 0U) {
    return;
  }
  if (mask.bits) {
    statements(block, mask);
    return;
  }
  Mask active = bind(mask);
  if (context_.target().instruction_set == InstructionSet::avx512 &&
      is_cheaper_than_a_branch(block)) {
    statements(block, active);
    return;
  }
  active.has_lane = true;
  Block body = nested([&] { statements(block, active); });
  out_->emplace_back(If{Masks::any(active), std::move(body)});
}

/// Whether it is a short assignment between whole vectors, which is safe with no lane active.
bool Widener::is_cheaper_than_a_branch(const Block& block) const {
  const auto* assignment = block.size() == 1 ? as<Assign>(block[0]) : nullptr;
  const auto is_obstacle = [this](const Expr& part) {
    return part.is(Op::call) ||
           (part.is(Op::flat) && (may_trap(part.operand(0)) || mentions_any(part, varying_) ||
                                  constant_stride(indices_.expand(part.operand(0)), lane_) != 1));
  };
  return assignment != nullptr && !assignment->streaming && is_lane_wise(block[0]) &&
         size_of(block) <= 6 && !any_node(assignment->value, is_obstacle) &&
         !any_node(assignment->target, is_obstacle);
}

void Widener::lane_by_lane(Node node, const Mask& mask) {
  const Expr lane = index_variable(lane_);
  map_own_expressions(node, [&](const Expr& expr) { return at_lane(expr, lane); });
  Block body = guarded(masks_.is_all(mask) ? Exprs{} : Exprs{masks_.has(mask, lane)},
                       block_of(std::move(node)));
  out_->emplace_back(For{lane_, index_literal(0), index_literal(lanes_), std::move(body)});
}

bool Widener::varies(const Expr& expr) const {
  return mentions(expr, lane_) || (!varying_.empty() && mentions_any(expr, varying_));
}

Expr Widener::at_lane(const Expr& expr, const Expr& lane) const {
  return indices_.fold(rewrite(expr, [&](const Expr& part) {
    if (!part.is(Op::variable)) {
      return part;
    }
    const auto found = variables_.find(part->name);
    if (found == variables_.end()) {
      return part->name == lane_ ? lane : part;
    }
    const Varying& known = found->second;
    if (!known.source.null()) {
      return at_lane(known.source, lane);
    }
    return part->type.is_bool() ? masks_.has({known.vector}, lane) : lane_of(known.vector, lane);
  }));
}

Exprs Widener::at_lanes(const Expr& expr) const {
  Exprs lanes;
  for (int lane = 0; lane < lanes_; ++lane) {
    lanes.push_back(at_lane(expr, index_literal(lane)));
  }
  return lanes;
}

bool Widener::needs_mask(const Expr& expr) const {
  if (expr.is(Op::flat)) {
    return std::ranges::find(certain_, expr) == certain_.end();
  }
  const auto has_need = [this](const Expr& operand) { return needs_mask(operand); };
  return expr.is(Op::subscript) || expr.is(Op::checked) || divides_integers(expr) ||
         std::ranges::any_of(expr->operands, has_need);
}

Expr Widener::uniform(const Expr& expr, const Mask& mask) {
  return mask.has_lane || !may_trap(expr) ? expr
                                          : select(Masks::any(mask), expr, zero_of(expr->type));
}

Mask Widener::bind(Mask mask) {
  mask.value = mask.bits ? mask.value : bind(mask.value);
  return mask;
}

Expr Widener::value(const Expr& expr, const Mask& mask) {
  if (!varies(expr)) {
    return splat(uniform(expr, mask), lanes_);
  }
  if (expr->type.is_bool()) {
    return cast(uint8.with_lanes(lanes_), value(cast(truth_, expr), mask));
  }
  if (is_narrowed(expr)) {
    return index_vector(indices_.expand(expr), expr->type, mask);
  }
  switch (expr->op) {
    case Op::variable:
      return expr->name == lane_ ? pack(at_lanes(expr)) : variables_.at(expr->name).vector;
    case Op::flat:
      return read(expr, mask);
    case Op::member: {
      Exprs lanes = at_lanes(expr);
      for (int lane = 0; lane < lanes_ && !masks_.is_all(mask); ++lane) {
        Expr& field = lanes[static_cast<std::size_t>(lane)];
        field = select(masks_.has(mask, index_literal(lane)), field, zero_of(expr->type));
      }
      return pack(std::move(lanes));
    }
    case Op::checked:
      return checked(expr, mask);
    case Op::select:
      return choice(expr, mask);
    default:
      return operation(expr, mask);
  }
}

Expr Widener::operation(const Expr& expr, const Mask& mask) {
  const DType type = expr->type;
  if (expr.is(Op::cast) && expr.operand(0)->type.is_bool()) {
    const Expr one = type.is_float() ? real(1, type) : integer(1, type);
    return masks_.blend(condition(expr.operand(0), mask), splat(one, lanes_),
                        splat(zero_of(type), lanes_));
  }
  if (is_half(type) && !expr.is(Op::cast) && !expr.is(Op::call)) {
    const Expr single =
        map_operands(expr, [](const Expr& operand) { return cast(float32, operand); });
    return value(cast(type, with_type(single, float32)), mask);
  }
  Exprs operands;
  for (const Expr& operand : expr->operands) {
    operands.push_back(value(operand, mask));
  }
  if (divides_integers(expr)) {
    operands[1] = masks_.blend(mask, operands[1], splat(integer(1, type), lanes_));
  }
  return with_type(with_operands(expr, std::move(operands)), type.with_lanes(lanes_));
}

Expr Widener::choice(const Expr& expr, const Mask& mask) {
  const Expr& test = expr.operand(0);
  if (!varies(test)) {
    const Expr result = variable(context_.fresh("chosen"), expr->type.with_lanes(lanes_));
    const auto side = [&](std::size_t number) {
      return nested([&] {
        Expr chosen = value(expr.operand(number), mask);
        out_->emplace_back(Assign{result, std::move(chosen)});
      });
    };
    out_->emplace_back(Declare{{.name = result->name, .type = result->type}});
    out_->emplace_back(If{uniform(test, mask), side(1), side(2)});
    return result;
  }
  const Mask taken = bind(condition(test, mask));
  if (masks_.is_all(taken) || taken.bits == 0U) {
    return value(expr.operand(masks_.is_all(taken) ? 1 : 2), mask);
  }
  const auto side = [&](const Expr& chosen, const Mask& where) {
    return value(chosen, needs_mask(chosen) ? bind(masks_.both(mask, where)) : mask);
  };
  const Expr if_true = side(expr.operand(1), taken);
  return masks_.blend(taken, if_true, side(expr.operand(2), masks_.inverse(taken)));
}

Mask Widener::condition(const Expr& expr, const Mask& mask) {
  if (!varies(expr)) {
    return masks_.from_scalar(uniform(expr, mask));
  }
  const auto is_set = [&](const Expr& bytes) {
    return masks_.compare(Op::not_equal, cast(truth_.with_lanes(lanes_), bytes),
                          splat(zero_of(truth_), lanes_));
  };
  switch (expr->op) {
    case Op::variable:
      return {variables_.at(expr->name).vector};
    case Op::flat:
      return is_set(read(expr, mask));
    case Op::member:
      return is_set(value(with_type(expr, uint8), mask));
    case Op::cast:
      return condition(expr.operand(0)->type.is_bool()
                           ? expr.operand(0)
                           : not_equal(expr.operand(0), zero_of(expr.operand(0)->type)),
                       mask);
    case Op::call:
      return expr->name.str() == "isnan"
                 ? comparison(not_equal(expr.operand(0), expr.operand(0)), mask)
                 : is_set(operation(expr, mask));
    default:
      return is_comparison(expr->op) ? comparison(expr, mask) : logic(expr, mask);
  }
}

std::optional<Mask> Widener::lane_guard(const Expr& expr) const {
  if (mentions_any(expr, varying_)) {
    return std::nullopt;
  }
  if (free_names(expr) == Symbols{lane_}) {
    const Exprs lanes = at_lanes(expr);
    if (std::ranges::all_of(lanes, is_literal)) {
      std::uint32_t bits = 0;
      for (const Expr& lane : lanes | std::views::reverse) {
        bits = 2 * bits + static_cast<std::uint32_t>(lane->integer);
      }
      return masks_.constant(bits);
    }
  }
  if (expr.is(Op::equal) || expr.is(Op::not_equal)) {
    const auto below = lane_guard(expr.operand(0) <= expr.operand(1));
    const auto above = lane_guard(expr.operand(0) >= expr.operand(1));
    if (!below || !above) {
      return std::nullopt;
    }
    return expr.is(Op::equal) ? masks_.both(*below, *above)
                              : masks_.inverse(masks_.both(*below, *above));
  }
  const auto slack = indices_.slack(expr);
  const std::int64_t stride = slack ? constant_stride(*slack, lane_).value_or(0) : 0;
  if (stride == 0) {
    return std::nullopt;
  }
  const Expr at_first = substitute(index_of(*slack), lane_, index_literal(0));
  const Expr steps = floor_divide(at_first, index_literal(std::abs(stride)));
  const Mask first =
      masks_.first_lanes(indices_.simplify(stride < 0 ? steps + index_literal(1) : -steps));
  return stride < 0 ? first : masks_.inverse(first);
}

/// `(bits >> lane) & 1 != 0`, where `bits` is the same for all lanes and so is a mask already.
std::optional<Mask> Widener::lane_bits(const Expr& expr, const Mask& mask) const {
  const auto bare = [](Expr part) {
    while (part.is(Op::cast) && part->type.is_integer() && part.operand(0)->type.is_integer()) {
      part = Expr(part.operand(0));
    }
    return part;
  };
  const Expr bit = bare(expr.operand(0));
  if (!expr.is(Op::not_equal) || as_integer(expr.operand(1)) != 0 || !bit.is(Op::bit_and) ||
      as_integer(bit.operand(1)) != 1 || !bit.operand(0).is(Op::shift_right)) {
    return std::nullopt;
  }
  const Expr& bits = bit.operand(0).operand(0);
  const Linear place = indices_.expand(bit.operand(0).operand(1));
  if (varies(bits) || place.terms.size() != 1 || place.coefficient(lane_) != 1 ||
      place.constant < 0 || place.constant + lanes_ > 8 * bits->type.bytes()) {
    return std::nullopt;
  }
  return masks_.from_bits(cast(
      uint32, binary(Op::shift_right, uniform(bits, mask), integer(place.constant, bits->type))));
}

Mask Widener::comparison(const Expr& expr, const Mask& mask) {
  if (const auto bits = lane_bits(expr, mask)) {
    return *bits;
  }
  if (const auto guard = mask.has_lane || !may_trap(expr) ? lane_guard(expr) : std::nullopt) {
    return *guard;
  }
  const auto side = [&](const Expr& operand) {
    const DType type = operand->type;
    const DType least = type.is_float() ? float32 : truth_;
    const bool fits = !type.is_bool() && type.bytes() >= least.bytes();
    return value(fits ? operand : cast(least, operand), mask);
  };
  const Expr left = side(expr.operand(0));
  return masks_.compare(expr->op, left, side(expr.operand(1)));
}

Mask Widener::logic(const Expr& expr, const Mask& mask) {
  const Op op = expr->op;
  if (op == Op::logical_not || op == Op::bit_not) {
    return masks_.inverse(condition(expr.operand(0), mask));
  }
  const bool is_and =
      op == Op::logical_and || op == Op::bit_and || op == Op::multiply || op == Op::minimum;
  const bool is_or = op == Op::logical_or || op == Op::bit_or || op == Op::add || op == Op::maximum;
  if (!is_and && !is_or) {
    Exprs numbers = expr->operands;
    std::ranges::transform(numbers, numbers.begin(),
                           [&](const Expr& operand) { return cast(truth_, operand); });
    numbers[0] = op == Op::select ? expr.operand(0) : numbers[0];
    return comparison(not_equal(with_type(with_operands(expr, numbers), truth_), zero_of(truth_)),
                      mask);
  }
  const Mask left = bind(condition(expr.operand(0), mask));
  const bool stops = (op == Op::logical_and || op == Op::logical_or) && needs_mask(expr.operand(1));
  const Mask right =
      condition(expr.operand(1),
                stops ? bind(masks_.both(mask, is_and ? left : masks_.inverse(left))) : mask);
  return is_and ? masks_.both(left, right) : masks_.either(left, right);
}

void widen(Context& context) {
  map_nodes(context.body(), [&](Node&& node, Block& result) {
    auto* loop = as<For>(node);
    if (loop == nullptr || loop->tag.kind != TagKind::vector) {
      result.push_back(std::move(node));
      return;
    }
    Widener widener(context, *loop);
    copy_arrays(context, *loop, loop->body);
    append(result, widener.run(loop->body));
  });
}

}  // namespace treadle::cpu
