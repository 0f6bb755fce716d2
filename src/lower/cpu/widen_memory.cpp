#include <algorithm>
#include <bit>
#include <cstdlib>
#include <numeric>
#include <utility>

#include "lower/cpu/intrinsics.hpp"
#include "lower/cpu/widener.hpp"

namespace treadle::cpu {
namespace {

bool is_constant(const std::optional<Linear>& stride, std::int64_t value) {
  return stride && stride->terms.empty() && stride->constant == value;
}

/// How many lanes the mask has, if it is a constant and they are the first.
std::optional<int> leading_lanes(const Mask& mask) {
  return mask.bits && std::has_single_bit(*mask.bits + std::uint64_t{1}) && *mask.bits != 0
             ? std::optional(std::popcount(*mask.bits))
             : std::nullopt;
}

}  // namespace

std::optional<Linear> Widener::stride_of(const Linear& index) const {
  const bool is_from_data = std::ranges::any_of(
      index.terms, [this](const Linear::Term& term) { return mentions_any(term.atom, varying_); });
  return is_from_data ? std::nullopt : stride_along(index, lane_);
}

std::vector<Linear> Widener::subscripts_of(const Expr& index, int count) const {
  std::vector<Linear> subscripts;
  const auto stride = stride_of(indices_.expand(index));
  for (int lane = 0; lane < count; ++lane) {
    subscripts.push_back(stride && lane > 0 ? Linear(subscripts.back()).add(*stride)
                                            : indices_.expand(at_lane(index, index_literal(lane))));
  }
  return subscripts;
}

/// Index arithmetic on loads from read-only arrays. Scalar loads of these beat moving the lanes of
/// a vector to scalar registers.
bool Widener::is_cheap_by_lanes(const Expr& expr) const {
  if (expr.is(Op::variable)) {
    const auto found = variables_.find(expr->name);
    return found == variables_.end() || !found->second.source.null();
  }
  if (expr.is(Op::flat) && !context_.is_read_only(expr->name)) {
    return false;
  }
  const bool is_simple = expr.is(Op::flat) || expr.is(Op::cast) || expr.is(Op::integer) ||
                         expr.is(Op::add) || expr.is(Op::subtract) || expr.is(Op::multiply);
  return is_simple && expr->type.is_integer() && expr->depth < 12 &&
         std::ranges::all_of(
             expr->operands, [this](const Expr& operand) { return is_cheap_by_lanes(operand); });
}

Expr Widener::index_vector(const Linear& index, DType type, const Mask& mask) {
  Linear shared{.constant = index.constant};
  Linear by_lane;
  // A check must see the mask, even where its outcome is a constant.
  const auto is_known_by_lane = [this](const Expr& atom) {
    return !reads_memory(atom) && free_names(atom) == Symbols{lane_};
  };
  Expr total;
  const auto add = [&](const Expr& term) { total = total.null() ? term : total + term; };
  for (const Linear::Term& term : index.terms) {
    if (!varies(term.atom) || is_known_by_lane(term.atom)) {
      (varies(term.atom) ? by_lane : shared).terms.push_back(term);
      continue;
    }
    Expr product =
        term.coefficient == 1 ? Expr{} : splat(cast(type, index_literal(term.coefficient)), lanes_);
    for (const Expr& factor : factors_of(term.atom)) {
      const Expr lanes = !varies(factor) ? value(cast(type, factor), mask)
                         : is_known_by_lane(factor)
                             ? pack(at_lanes(narrowed(type, cast(int64, factor))))
                             : cast(type.with_lanes(lanes_), value(factor, mask));
      product = product.null() ? lanes : product * lanes;
    }
    add(product);
  }
  if (!by_lane.terms.empty()) {
    add(pack(at_lanes(cast(type, narrowed(type, index_of(by_lane))))));
  }
  if (total.null() || !shared.terms.empty() || shared.constant != 0) {
    add(splat(cast(type, uniform(index_of(shared), mask)), lanes_));
  }
  return total;
}

Expr Widener::offsets(const Linear& index, const Mask& mask) {
  return index_vector(index, context_.has_wide_offsets() ? int64 : int32, mask);
}

Mask Widener::outside(const Expr& check, const Expr& indices, const Mask& mask) {
  const bool is_wide = indices->type.element().bytes() == 8 ||
                       (check.operand(1)->type.bytes() == 8 && context_.has_wide_offsets());
  const DType word = is_wide ? uint64 : uint32;
  const Mask beyond = masks_.compare(Op::greater_equal, cast(word.with_lanes(lanes_), indices),
                                     value(cast(word, check.operand(1)), mask));
  Mask faulty = bind(masks_.both(mask, beyond));
  out_->emplace_back(If{Masks::any(faulty), block_of(lowered::Fault{check->integer})});
  return faulty;
}

Expr Widener::checked(const Expr& expr, const Mask& mask) {
  const Expr indices = bind(value(expr.operand(0), mask));
  const Mask faulty = outside(expr, indices, mask);
  return cast(expr->type.with_lanes(lanes_), masks_.blend(faulty, zero_of(indices->type), indices));
}

std::optional<Widener::Shifted> Widener::shifted(const Expr& element, const Mask& mask) {
  Linear index = indices_.expand(element.operand(0));
  const auto by_lane = [this](const Linear::Term& term) { return varies(term.atom); };
  if (std::ranges::count_if(index.terms, by_lane) != 1) {
    return std::nullopt;
  }
  Linear::Term& term = *std::ranges::find_if(index.terms, by_lane);
  const Exprs factors = factors_of(term.atom);
  const Expr& check = factors[0];
  if (term.coefficient != 1 || factors.size() != 1 || !check.is(Op::checked) ||
      !is_signed_sum(check.operand(0)) ||
      !is_constant(stride_of(indices_.expand(check.operand(0))), 1)) {
    return std::nullopt;
  }
  const Mask faulty = outside(check, bind(value(check.operand(0), mask)), mask);
  // In a variable, a sum that wraps around is the same as the one that was checked.
  term.atom = bind(cast(int64, uniform(at_lane(check.operand(0), index_literal(0)), mask)));
  return Shifted{with_operands(element, {uniform(index_of(index), mask)}), Masks::any(faulty)};
}

/// Whether the lanes enter by sums in one signed type alone, so that those in bounds are in step.
bool Widener::is_signed_sum(const Expr& index) const {
  const auto is_in_step = [&](const Expr& operand) {
    return operand->type == index->type && is_signed_sum(operand);
  };
  return !varies(index) || is_narrowed(index) ||
         (is_index_type(index->type) &&
          (index.is(Op::variable) || ((index.is(Op::add) || index.is(Op::subtract)) &&
                                      std::ranges::all_of(index->operands, is_in_step))));
}

/// With every lane active, and a subscript that depends on data.
Expr Widener::read_by_lanes(const Expr& element) {
  const Mask all = masks_.all();
  Mask faulty = masks_.constant(0);
  // A check is made on the whole vector, and all loads are skipped if it fails.
  const auto settle = [&](const auto& self, const Expr& part) -> Expr {
    if (!varies(part) || part.is(Op::variable) || is_cheap_by_lanes(part)) {
      return part;
    }
    if (part.is(Op::checked) && is_cheap_by_lanes(part.operand(0))) {
      faulty = masks_.either(faulty, outside(part, value(part.operand(0), all), all));
      return cast(part->type, part.operand(0));
    }
    const bool is_sum = part->type == int64 && (part.is(Op::add) || part.is(Op::subtract) ||
                                                part.is(Op::multiply) || part.is(Op::cast));
    if (is_sum && is_index_type(part.operand(0)->type)) {
      return map_operands(part, [&](const Expr& operand) { return self(self, operand); });
    }
    return lane_of(bind(value(part, all)), index_variable(lane_));
  };
  const Expr& index = element.operand(0);
  const Expr settled =
      reads_memory(index) || mentions_any(index, varying_) ? settle(settle, index) : index;
  Expr loaded = pick(element, settled);
  if (loaded.null()) {
    Exprs lanes;
    for (int lane = 0; lane < lanes_; ++lane) {
      lanes.push_back(
          with_operands(element, {indices_.simplify(at_lane(settled, index_literal(lane)))}));
    }
    loaded = pack(std::move(lanes));
  }
  return faulty.bits == 0U ? loaded : select(Masks::any(faulty), zero_of(loaded->type), loaded);
}

/// For a subscript such as `first + columns[k + lane]`. Null for any other.
Expr Widener::pick(const Expr& element, const Expr& index) const {
  Linear shared = indices_.expand(at_lane(index, index_variable(lane_)));
  const auto by_lane = [this](const Linear::Term& term) { return varies(term.atom); };
  if (lanes_ < 2 || std::ranges::count_if(shared.terms, by_lane) != 1) {
    return {};
  }
  auto [number, scale] = *std::ranges::find_if(shared.terms, by_lane);
  std::erase_if(shared.terms, by_lane);
  const auto widens = [](DType from, DType to) {
    return from.is_integer() && from.bytes() < to.bytes() && to.is_signed();
  };
  while (number.is(Op::cast) && widens(number.operand(0)->type, number->type)) {
    number = Expr(number.operand(0));
  }
  if (!number.is(Op::flat) || !number->type.is_integer() || !context_.is_read_only(number->name) ||
      !is_constant(stride_of(indices_.expand(number.operand(0))), 1)) {
    return {};
  }
  const Expr offsets = intrinsic(Intrinsic::load, {at_lane(number, index_literal(0))},
                                 number->type.with_lanes(lanes_));
  return intrinsic(Intrinsic::pick,
                   {with_operands(element, {index_of(shared)}), offsets, index_literal(scale)},
                   vector_of(element->type, lanes_));
}

/// An array that fits two registers is permuted, not read lane by lane. Null for any other.
Expr Widener::read_from_table(const Expr& element, const Mask& mask) {
  const DType type = element->type.with_lanes(lanes_);
  const Expr length =
      context_.is_private(element->name) ? Expr{} : context_.length_of(element->name);
  const std::int64_t count = length.null() ? 0 : as_integer(length).value_or(0);
  if (type.bytes() < 32 || type.bytes() > context_.target().vector_bytes ||
      element->type.bytes() < 4 || count < 1 || count > std::int64_t{2} * lanes_) {
    return {};
  }
  std::vector<Linear> places;
  for (std::int64_t place = 0; place < std::int64_t{2} * lanes_; ++place) {
    places.push_back({.constant = std::min(place, count - 1)});
  }
  VectorBuilder builder(context_, *out_);
  const auto half = static_cast<std::size_t>(lanes_);
  const Expr low = builder.load_each(element, std::span(places).first(half));
  const Expr high = builder.load_each(element, std::span(places).last(half));
  const Expr numbers = index_vector(indices_.expand(element.operand(0)),
                                    element->type.bytes() == 8 ? int64 : int32, mask);
  return intrinsic(Intrinsic::permute, {low, high, numbers}, type);
}

Expr Widener::read(const Expr& element, const Mask& mask) {
  const DType type = vector_of(element->type, lanes_);
  if (mask.bits == 0U) {
    return zero_of(type);
  }
  const Expr& subscript = element.operand(0);
  const Linear index = indices_.expand(subscript);
  const auto stride = stride_of(index);
  const auto first = [&] {
    return with_operands(element,
                         {uniform(indices_.simplify(at_lane(subscript, index_literal(0))), mask)});
  };
  const auto load_from = [&](const Expr& place) {
    return intrinsic(Intrinsic::load, masks_.is_all(mask) ? Exprs{place} : Exprs{place, mask.value},
                     type);
  };
  if (is_constant(stride, 1)) {
    return load_from(first());
  }
  if (const auto run = stride ? std::nullopt : shifted(element, mask)) {
    return select(run->has_faulted, zero_of(type), load_from(run->first));
  }
  if (stride && masks_.is_all(mask)) {
    return intrinsic(Intrinsic::strided_load, {first(), index_of(*stride)}, type);
  }
  const bool is_from_data =
      !stride && (reads_memory(subscript) || mentions_any(subscript, varying_));
  if (Expr looked_up = is_from_data ? read_from_table(element, mask) : Expr{}; !looked_up.null()) {
    return looked_up;
  }
  if (const auto count = leading_lanes(mask); count && !is_from_data) {
    std::vector<Linear> subscripts = subscripts_of(subscript, *count);
    subscripts.resize(static_cast<std::size_t>(lanes_), Linear(subscripts.back()));
    return VectorBuilder(context_, *out_).load_each(element, subscripts);
  }
  if (masks_.is_all(mask)) {
    return read_by_lanes(element);
  }
  if (!is_from_data && !stride && are_consecutive(subscripts_of(subscript, lanes_))) {
    return intrinsic(Intrinsic::load, {first(), mask.value}, type);
  }
  return intrinsic(Intrinsic::gather,
                   {with_operands(element, {index_literal(0)}), offsets(index, mask), mask.value},
                   type);
}

void Widener::write(const Assign& node, const Mask& mask) {
  const Expr& element = node.target;
  const Expr& subscript = element.operand(0);
  const Linear index = indices_.expand(subscript);
  const auto stride = stride_of(index);
  const bool is_from_data =
      !stride && (reads_memory(subscript) || mentions_any(subscript, varying_));
  const auto effect = [](Intrinsic kind, Exprs operands) {
    return Effect{intrinsic(kind, std::move(operands))};
  };
  const Expr stored = value(node.value, mask);
  const auto first = [&] {
    return with_operands(element, {indices_.simplify(at_lane(subscript, index_literal(0)))});
  };
  if (stride ? is_constant(stride, 1)
             : !is_from_data && are_consecutive(subscripts_of(subscript, lanes_))) {
    const Intrinsic whole = node.streaming ? Intrinsic::stream : Intrinsic::store;
    if (masks_.is_all(mask)) {
      out_->emplace_back(effect(whole, {first(), stored}));
    } else if (const auto count = leading_lanes(mask);
               node.streaming && count && *count * element->type.bytes() % 16 == 0) {
      // A plain store into a line that is being streamed would cost hundreds of cycles.
      VectorBuilder(context_, *out_)
          .store_each(element, subscripts_of(subscript, *count), bind(stored), Store::streaming);
    } else if (node.streaming && !mask.bits) {
      const Expr once = bind(stored);
      out_->emplace_back(If{Masks::any(masks_.inverse(mask)),
                            block_of(effect(whole, {first(), once, mask.value})),
                            block_of(effect(whole, {first(), once}))});
    } else {
      out_->emplace_back(effect(Intrinsic::store, {first(), stored, mask.value}));
    }
  } else if (const auto run = stride ? std::nullopt : shifted(element, mask)) {
    const Exprs operands =
        masks_.is_all(mask) ? Exprs{run->first, stored} : Exprs{run->first, stored, mask.value};
    out_->emplace_back(If{!run->has_faulted, block_of(effect(Intrinsic::store, operands))});
  } else if (is_constant(stride, -1) && masks_.is_all(mask) && lanes_ > 1) {
    std::vector<int> backwards(static_cast<std::size_t>(lanes_));
    std::iota(backwards.rbegin(), backwards.rend(), 0);
    const Expr once = bind(stored);
    const Expr last = indices_.simplify(at_lane(subscript, index_literal(lanes_ - 1)));
    out_->emplace_back(effect(Intrinsic::store,
                              {with_operands(element, {last}), shuffled(once, once, backwards)}));
  } else if (stride && masks_.is_all(mask)) {
    out_->emplace_back(effect(Intrinsic::strided_store,
                              {first(), stored, index_of(*stride), truth(node.streaming)}));
  } else if (const auto count = leading_lanes(mask); count && !is_from_data) {
    VectorBuilder(context_, *out_)
        .store_each(element, subscripts_of(subscript, *count), bind(stored));
  } else if (masks_.is_all(mask)) {
    const Expr once = bind(stored);
    const Expr places = bind(offsets(index, mask));
    for (int lane = 0; lane < lanes_; ++lane) {
      out_->push_back(store(with_operands(element, {cast(int64, slice(places, lane, 1))}),
                            slice(once, lane, 1)));
    }
  } else {
    const Expr places = offsets(index, mask);
    out_->emplace_back(effect(Intrinsic::scatter, {with_operands(element, {index_literal(0)}),
                                                   stored, places, mask.value}));
  }
}

void Widener::prefetch(const lowered::Prefetch& node, const Mask& mask) {
  const Expr& element = base_access(node.element);
  const auto stride =
      element.is(Op::flat) ? stride_of(indices_.expand(element.operand(0))) : std::nullopt;
  if (!stride) {
    lane_by_lane(node, mask);
    return;
  }
  const std::int64_t bytes =
      stride->terms.empty() ? std::abs(stride->constant) * element->type.bytes() : cache_line_bytes;
  const std::int64_t step =
      bytes == 0 ? lanes_ : std::max<std::int64_t>(1, cache_line_bytes / bytes);
  for (std::int64_t lane = 0; lane < lanes_; lane += step) {
    out_->emplace_back(lowered::Prefetch{at_lane(element, index_literal(lane))});
  }
}

}  // namespace treadle::cpu
