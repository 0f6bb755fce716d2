#include "treadle/ops/random.hpp"

#include <fmt/format.h>

#include <array>
#include <cmath>
#include <optional>
#include <string>
#include <vector>

#include "ops/array_kernels.hpp"
#include "support/format.hpp"
#include "treadle/parse/make_kernel.hpp"
#include "treadle/support/error.hpp"

namespace treadle {
namespace {

constexpr std::int64_t block_bytes = 16;

/// Random bits for entry `k` of a block, as an unsigned number of the entry's size.
std::string bits(DType type, int k) {
  return type.bytes() == 4
             ? fmt::format("words.s{}", k)
             : fmt::format("(uint64(words.s{}) << 32 | uint64(words.s{}))", 2 * k, 2 * k + 1);
}

/// A multiple of the type's precision in [0, 1), which every device computes exactly.
std::string fraction(DType type, int k) {
  const int digits = type == float32 ? 24 : 53;
  return fmt::format("({0}({1} >> {2})*{0}({3}))", type, bits(type, k), 8 * type.bytes() - digits,
                     std::ldexp(1.0, -digits));
}

std::string uniform_entry(DType type, int k) {
  // Rounding could otherwise reach the end of the range.
  return type.is_float() ? fmt::format("min(fma({}, scale, shift), last)", fraction(type, k))
                         : fmt::format("shift + mul_hi({}, scale)", bits(type, k));
}

/// Box and Muller's method, which makes two from each pair.
std::string normal_entry(DType type, int k) {
  return fmt::format("shift + scale*sqrt(-2*log(1 - {}))*{}(2*M_PI*{})", fraction(type, k - k % 2),
                     k % 2 == 0 ? "cos" : "sin", fraction(type, k - k % 2 + 1));
}

/// Computes in `type`, and stores each number or else each block as one vector. With `has_tail`,
/// the last block need not be whole.
Kernel make_generator(DType type, DType stored, std::string (*entry)(DType, int), bool has_tail) {
  const std::int64_t entries = block_bytes / type.bytes();
  const std::int64_t stores = entries / stored.lanes;
  std::vector<std::string> values;
  for (int k = 0; k < entries; ++k) {
    values.push_back(entry(type, k));
  }
  if (stored.is_vector()) {
    values = {fmt::format("make_{}({})", type == float32 ? "float4" : "double2",
                          fmt::join(values, ", "))};
  }
  std::string text =
      "for i\n"
      "<> block = first + uint64(i)\n"
      "<> words, <> unused = philox4x32(make_uint4(uint32(block), uint32(block >> 32), 0, 0), "
      "make_uint2(uint32(seed), uint32(seed >> 32)))\n";
  for (int k = 0; k < stores; ++k) {
    const std::string place = fmt::format("{}*i + {}", stores, k);
    text += fmt::format("result[{}] = {}{}\n", place, values[k],
                        has_tail && k > 0 ? fmt::format(" {{if={} < n}}", place) : "");
  }
  return make_kernel(
      fmt::format("{{[i]: 0 <= i and {}*i + {} < n}}", stores, has_tail ? 0 : stores - 1),
      text + "end",
      {global_arg("result", stored, {variable("n")}), value_arg("shift, scale, last", type),
       value_arg("first, seed", uint64)},
      {.name = "random", .seq_dependencies = true});
}

/// The same elements, with the parts of each along one more axis.
Array by_parts(const Array& array) {
  const DType part = array.dtype().element().real_part();
  Layout layout = array.layout();
  layout.shape.push_back(layout.dtype.is_complex() ? 2 * layout.dtype.lanes : layout.dtype.lanes);
  layout.strides.push_back(part.bytes());
  layout.dtype = part;
  return array.with_layout(std::move(layout));
}

/// An integer modulo 2^64.
std::uint64_t wrapped(const Number& number) {
  std::uint64_t value = 0;
  const bool is_large = number.dtype().is_unsigned();
  std::memcpy(&value, number.as(is_large ? uint64 : int64).data(), sizeof value);
  return value;
}

/// `shift`, `scale` and `last` for uniform numbers of type `own`, computed in type `work`.
std::array<Number, 3> uniform_constants(DType own, DType work, const Number& low,
                                        const Number& high) {
  const double from = low.to_complex().real();
  const double to = high.to_complex().real();
  if (!(from < to)) {
    throw Error(ErrorCode::argument_value, fmt::format("no number lies in [{}, {})", from, to));
  }
  if (work.is_float()) {
    const double last = own == float64 ? std::nextafter(to, from)
                        : own == float32
                            ? std::nextafter(static_cast<float>(to), static_cast<float>(from))
                            : std::max(from, to - std::abs(to) / (own == float16 ? 1024 : 128));
    return {Number(from).as(work), Number(to - from).as(work), Number(last).as(work)};
  }
  const std::uint64_t shift = wrapped(low);
  const std::uint64_t scale = wrapped(high) - shift;
  // These throw if the type does not hold both ends.
  const std::uint64_t last = shift + scale - 1;
  static_cast<void>(low.as(own));
  static_cast<void>(
      (own.is_signed() ? Number(static_cast<std::int64_t>(last)) : Number(last)).as(own));
  if (work == uint64) {
    return {shift, scale, last};
  }
  const auto narrow = [](std::uint64_t value) { return static_cast<std::uint32_t>(value); };
  return {narrow(shift), narrow(std::min<std::uint64_t>(scale, UINT32_MAX)), narrow(last)};
}

}  // namespace

void PhiloxGenerator::fill(const Array& array, Distribution distribution, const Number& first,
                           const Number& second) {
  const bool is_normal = distribution == Distribution::normal;
  const DType own = array.dtype().element().real_part();
  if (!own.is_float() && (is_normal || !own.is_integer())) {
    throw Error(ErrorCode::argument_type,
                fmt::format("there are no {} random numbers of type {}",
                            is_normal ? "normal" : "uniform", array.dtype()));
  }
  const bool is_wide = own.bytes() == 8;
  const DType work = own.is_float() ? (is_wide ? float64 : float32) : (is_wide ? uint64 : uint32);
  const std::array<Number, 3> constants =
      is_normal ? std::array{first.as(work), second.as(work), first.as(work)}
                : uniform_constants(own, work, first, second);
  const std::int64_t count =
      array.size() * (array.dtype() == own ? 1 : by_parts(array).shape().back());
  const std::int64_t entries = block_bytes / work.bytes();
  std::optional<Array> drawn;
  if (!array.layout().is_contiguous() || array.nbytes() != count * own.bytes()) {
    drawn.emplace(array.queue(), by_parts(array).shape(), own);
  }
  const Array& target = drawn ? *drawn : array;
  const std::uint64_t first_block = next_block_.fetch_add((count + entries - 1) / entries);

  // Fills `length` elements of type `stored`, from the start of a block.
  const auto draw = [&](DType stored, std::int64_t from, std::int64_t length) {
    const bool has_tail = length * stored.lanes % entries != 0;
    const auto make = [&] {
      return make_generator(work, stored, is_normal ? normal_entry : uniform_entry, has_tail);
    };
    static const std::array<Symbol, 6> names{"result", "shift", "scale", "last", "first", "seed"};
    const std::int64_t stride = stored.bytes();
    runtime::PassedList arguments(names.size());
    runtime::Passed& result = arguments.add(runtime::Passed::of(names[0], target));
    result.offset += from * entries * own.bytes();
    result.dtype = stored;
    result.shape = {&length, 1};
    result.strides = {&stride, 1};
    const Number block = first_block + static_cast<std::uint64_t>(from);
    const Number seed = seed_;
    for (const Number* number : {&constants[0], &constants[1], &constants[2], &block, &seed}) {
      arguments.add({names[arguments.size()], number});
    }
    ops::call_kernel({is_normal ? "normal" : "uniform", {}, {work, stored}, {has_tail ? 1 : 0}},
                     std::cref(make), target.queue(), arguments, options_);
  };
  // A GPU stores a block at once only as a vector, which is worth a second launch for the rest.
  constexpr std::int64_t many = 1 << 22;
  const bool has_vectors = array.queue().target().is_gpu && count >= many && own == work &&
                           own.is_float() && target.offset() % block_bytes == 0;
  const std::int64_t vectors = has_vectors ? count / entries : 0;
  if (vectors > 0) {
    draw(own.with_lanes(static_cast<int>(entries)), 0, vectors);
  }
  if (count > vectors * entries) {
    draw(own, vectors, count - vectors * entries);
  }
  if (drawn) {
    by_parts(array).set(*drawn);
  }
}

void PhiloxGenerator::fill_uniform(const Array& array, const Number& low, const Number& high) {
  fill(array, Distribution::uniform, low, high);
}

void PhiloxGenerator::fill_normal(const Array& array, double mean, double deviation) {
  fill(array, Distribution::normal, mean, deviation);
}

Array PhiloxGenerator::uniform(const CommandQueue& queue, Shape shape, DType dtype,
                               const Number& low, const Number& high) {
  Array array(queue, std::move(shape), dtype);
  fill_uniform(array, low, high);
  return array;
}

Array PhiloxGenerator::normal(const CommandQueue& queue, Shape shape, DType dtype, double mean,
                              double deviation) {
  Array array(queue, std::move(shape), dtype);
  fill_normal(array, mean, deviation);
  return array;
}

}  // namespace treadle
