#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "lower/cpu/context.hpp"

/// Builds expressions on vectors. A count of lanes is a power of two, and one lane is a scalar.
namespace treadle::cpu {

inline constexpr std::int64_t cache_line_bytes = 64;

/// The vector that holds `lanes` elements of an array of `element`. A bool is a byte.
[[nodiscard]] DType vector_of(DType element, int lanes);

[[nodiscard]] Expr splat(const Expr& scalar, int lanes);
[[nodiscard]] Expr pack(Exprs lanes);
[[nodiscard]] Expr lane_of(const Expr& vector, const Expr& number);
/// Lanes of `a` followed by `b`, which have one type. -1 picks any value.
[[nodiscard]] Expr shuffled(const Expr& a, const Expr& b, const std::vector<int>& numbers);
[[nodiscard]] Expr slice(const Expr& vector, int first, int count);
[[nodiscard]] Expr concatenate(const Expr& a, const Expr& b);

[[nodiscard]] bool are_consecutive(std::span<const Linear> subscripts);

/// `element` and those after it.
[[nodiscard]] Expr load(const Expr& element, int lanes);
[[nodiscard]] Node store(const Expr& element, const Expr& value);

enum class Store : std::uint8_t { plain, streaming };

/// Appends statements to a block.
class VectorBuilder {
 public:
  VectorBuilder(Context& context, Block& block) : context_(context), block_(block) {}

  /// A variable or a constant that holds `value`, to be used more than once.
  [[nodiscard]] Expr bind(const Expr& value);

  /// The elements at `subscripts` of the array that `element` is in, with as few loads as their
  /// distances allow. It reads nothing outside the lowest and the highest of them.
  [[nodiscard]] Expr load_each(const Expr& element, std::span<const Linear> subscripts);
  /// Stores the lanes from `first` on at `subscripts`, lowest first.
  void store_each(const Expr& element, std::span<const Linear> subscripts, const Expr& value,
                  Store kind = Store::plain, int first = 0);

 private:
  Context& context_;
  Block& block_;
};

}  // namespace treadle::cpu
