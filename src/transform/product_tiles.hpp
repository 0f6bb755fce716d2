#pragma once

#include <cstddef>
#include <functional>
#include <utility>
#include <vector>

#include "transform/convert.hpp"
#include "treadle/analysis/contraction.hpp"
#include "treadle/transform/products.hpp"

namespace treadle {

/// What `tile_sum` adds up in place of a contraction's sum.
struct ProductSum {
  Contraction contraction;
  Symbols statements;  ///< All that lie in its loops.
  Exprs left;          ///< Each gets a tile.
  Exprs right;
  std::vector<std::pair<std::size_t, std::size_t>> products{{0, 0}};
  /// The operands exist, as zeros, up to the end of the last tile, and run the same way as the
  /// contraction's own.
  bool is_padded = false;
  /// Each tile of terms has a sum of its own, which ordinary additions then add to the total.
  bool adds_by_tiles = false;
  Exprs predicates{};    ///< For every statement.
  Symbols depends_on{};  ///< For every statement.
  /// The sum's value from the total; the total itself if there is none.
  std::function<Expr(const Expr&)> result{};
};

/// The halves in a line of `wgmma`.
inline constexpr std::int64_t line_length = 64;

[[nodiscard]] bool is_for_warpgroups(const TileOptions& tile);

/// The first value and the count of a loop that depends on no other.
[[nodiscard]] std::pair<Expr, Expr> whole_range(const Kernel& kernel, Symbol iname);

/// Throws Error unless the sizes divide, and suit the instruction.
void check_tile(const Kernel& kernel, const TileOptions& tile);

/// Throws Error unless the kernel is a product.
[[nodiscard]] ProductSum find_product(const Kernel& kernel);

[[nodiscard]] Kernel tile_sum(const Kernel& kernel, const ProductSum& sum,
                              const TileOptions& options);

/// A dictionary of the fields.
template <>
struct Convert<TileOptions> {
  static std::string python_type() { return "Mapping[str, int | str]"; }
  static Value to(const TileOptions& argument);
  static TileOptions from(const Value& value);
};

}  // namespace treadle
