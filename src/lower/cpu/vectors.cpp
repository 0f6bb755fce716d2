#include "lower/cpu/vectors.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <numeric>
#include <optional>
#include <utility>

#include "lower/cpu/intrinsics.hpp"

namespace treadle::cpu {
namespace {

/// How far each subscript is from the first, if that is known.
std::optional<std::vector<std::int64_t>> distances(std::span<const Linear> subscripts) {
  std::vector<std::int64_t> result;
  for (const Linear& subscript : subscripts) {
    const Linear distance = difference(subscript, subscripts[0]);
    if (!distance.terms.empty()) {
      return std::nullopt;
    }
    result.push_back(distance.constant);
  }
  return result;
}

Expr element_at(const Expr& element, Linear subscript, std::int64_t offset = 0) {
  subscript.constant += offset;
  return with_operands(element, {index_of(subscript)});
}

std::vector<int> counting(int first, int count) {
  std::vector<int> numbers(static_cast<std::size_t>(count));
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

}  // namespace

bool are_consecutive(std::span<const Linear> subscripts) {
  const auto steps = distances(subscripts);
  return steps && std::ranges::adjacent_find(*steps, [](std::int64_t a, std::int64_t b) {
                    return b != a + 1;
                  }) == steps->end();
}

DType vector_of(DType element, int lanes) {
  return (element.is_bool() && lanes > 1 ? uint8 : element).with_lanes(lanes);
}

Expr splat(const Expr& scalar, int lanes) { return cast(vector_of(scalar->type, lanes), scalar); }

Expr pack(Exprs lanes) {
  const DType type = vector_of(lanes[0]->type, static_cast<int>(lanes.size()));
  return lanes.size() == 1 ? lanes[0] : intrinsic(Intrinsic::pack, std::move(lanes), type);
}

Expr lane_of(const Expr& vector, const Expr& number) {
  return intrinsic(Intrinsic::lane, {vector, number}, vector->type.element());
}

Expr shuffled(const Expr& a, const Expr& b, const std::vector<int>& numbers) {
  if (numbers == counting(0, a->type.lanes)) {
    return a;
  }
  Exprs operands{a, b};
  for (const int number : numbers) {
    operands.push_back(integer(number, int32));
  }
  return intrinsic(Intrinsic::shuffle, std::move(operands),
                   a->type.with_lanes(static_cast<int>(numbers.size())));
}

Expr slice(const Expr& vector, int first, int count) {
  return count == 1 ? lane_of(vector, index_literal(first))
                    : shuffled(vector, vector, counting(first, count));
}

Expr concatenate(const Expr& a, const Expr& b) {
  if (!a->type.is_vector()) {
    return pack({a, b});
  }
  if (is(a, Intrinsic::pack) && is(b, Intrinsic::pack)) {
    Exprs lanes = a->operands;
    lanes.insert(lanes.end(), b->operands.begin(), b->operands.end());
    return pack(std::move(lanes));
  }
  return shuffled(a, b, counting(0, 2 * a->type.lanes));
}

Expr load(const Expr& element, int lanes) {
  return lanes == 1 ? element
                    : intrinsic(Intrinsic::load, {element}, vector_of(element->type, lanes));
}

Node store(const Expr& element, const Expr& value) {
  if (!value->type.is_vector()) {
    return Assign{element, value};
  }
  return Effect{intrinsic(Intrinsic::store, {element, value})};
}

Expr VectorBuilder::bind(const Expr& value) {
  if (value->operands.empty() || (value.is(Op::cast) && is_literal(value.operand(0)))) {
    return value;
  }
  static const Symbol stem = "v";
  const Symbol name = context_.fresh(stem);
  block_.emplace_back(declare_value(name, value));
  return variable(name, value->type);
}

Expr VectorBuilder::load_each(const Expr& element, std::span<const Linear> subscripts) {
  const auto count = static_cast<int>(subscripts.size());
  if (count == 1) {
    return element_at(element, subscripts[0]);
  }
  if (const auto offsets = distances(subscripts)) {
    const auto [lowest, highest] = std::ranges::minmax(*offsets);
    const std::int64_t span = highest - lowest + 1;
    if (span == 1) {
      return splat(element_at(element, subscripts[0]), count);
    }
    const std::int64_t longest = context_.target().vector_bytes / element->type.bytes();
    const auto lanes = static_cast<int>(std::min(
        longest, static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(span)))));
    // Two vectors that overlap cover the span without reading past it.
    if (span <= std::int64_t{2} * lanes && (count >= 4 || span == count)) {
      const std::int64_t second = highest + 1 - lanes;
      std::vector<int> numbers;
      for (const std::int64_t offset : *offsets) {
        numbers.push_back(
            static_cast<int>(offset - lowest < lanes ? offset - lowest : lanes + offset - second));
      }
      return shuffled(load(element_at(element, subscripts[0], lowest), lanes),
                      load(element_at(element, subscripts[0], second), lanes), numbers);
    }
  }
  const std::size_t half = subscripts.size() / 2;
  const Expr low = load_each(element, subscripts.first(half));
  return concatenate(low, load_each(element, subscripts.last(half)));
}

void VectorBuilder::store_each(const Expr& element, std::span<const Linear> subscripts,
                               const Expr& value, Store kind, int first) {
  const std::size_t count = subscripts.size();
  if (std::has_single_bit(count) && are_consecutive(subscripts)) {
    const Exprs operands{element_at(element, subscripts[0]),
                         slice(value, first, static_cast<int>(count))};
    const bool streams = kind == Store::streaming && operands[1]->type.bytes() >= 16;
    block_.push_back(streams ? Effect{intrinsic(Intrinsic::stream, operands)}
                             : store(operands[0], operands[1]));
    return;
  }
  const std::size_t half = std::bit_ceil(count) / 2;
  store_each(element, subscripts.first(half), value, kind, first);
  store_each(element, subscripts.subspan(half), value, kind, first + static_cast<int>(half));
}

}  // namespace treadle::cpu
