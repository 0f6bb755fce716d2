#pragma once

#include <functional>
#include <string>
#include <vector>

#include "transform/convert.hpp"
#include "transform/tile_writer.hpp"
#include "treadle/analysis/contraction.hpp"
#include "treadle/transform/products.hpp"

namespace treadle {

/// An operand that gets a tile.
struct TiledOperand {
  Expr value;
  DType converted{};  ///< A tile holds halves as they are, and this is what they are read as.
  /// An array with a whole tile for each iteration of the other loops that `value` names, of its
  /// side's outer loops, and of the terms'.
  Symbol packed{};
};

/// What `tile_sum` adds up in place of a contraction's sum.
struct ProductSum {
  Contraction contraction;
  std::vector<TiledOperand> left{};
  std::vector<TiledOperand> right{};
  Exprs predicates{};    ///< For every statement.
  Symbols depends_on{};  ///< For every statement.
  /// The sum's value from the total; the total itself if there is none.
  std::function<Expr(const Expr&)> result{};
};

/// A contraction's loops, as tiles of some size take them.
struct TiledLoops {
  std::vector<Side::Cut> rows;
  std::vector<Side::Cut> columns;
  std::vector<Side::Cut> terms;
  Symbols other_results;  ///< The batch, and the rows and columns that join it.
  Symbols other_terms;

  /// Those of the other loops that `operand` names.
  [[nodiscard]] Symbols others_in(const Expr& operand) const;
};

/// The halves in a line of `wgmma`.
inline constexpr std::int64_t line_length = 64;

[[nodiscard]] bool is_for_warpgroups(const TileOptions& tile);

/// Throws Error unless the sizes divide, and suit the instruction and the contraction.
[[nodiscard]] TiledLoops tiled_loops(const Kernel& kernel, const Contraction& contraction,
                                     const TileOptions& tile);

/// How a tile of an operand lies in memory, slowest first.
[[nodiscard]] TileAxes stored_axes(const TileOptions& tile, const Side& side, const Side& terms,
                                   bool runs_along_terms);

[[nodiscard]] ProductSum product_sum(const Kernel& kernel, const Contraction& contraction);

/// What the statements that a transformation adds to `sum` have in common.
[[nodiscard]] Statement model_for(const Kernel& kernel, const ProductSum& sum);

/// Adds a launch that packs each operand of the sides for which `tile` asks it, and notes that in
/// `sum`.
[[nodiscard]] Kernel pack_operands(const Kernel& kernel, ProductSum& sum, const TileOptions& tile);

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
