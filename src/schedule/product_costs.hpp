#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "schedule/strategy.hpp"
#include "treadle/analysis/contraction.hpp"
#include "treadle/transform/products.hpp"

/// A model of the time that tiles of a product take on a GPU.
namespace treadle::schedule {

/// The rows, the columns or the terms of a product, with their usual lengths.
struct Span {
  Symbol fast;
  Symbol slow{};  ///< A second loop that a tile may span.
  std::int64_t fast_count = 1;
  std::int64_t slow_count = 1;
  std::int64_t others = 1;

  struct Cut {
    int inner = 1;  ///< Iterations of the fast loop in a tile.
    std::int64_t tiles = 1;
    Symbol longest{};        ///< The loop with the most tiles along it,
    std::int64_t along = 1;  ///< and how many.
  };
  /// The way to cut it into tiles of this length that wastes the least.
  [[nodiscard]] Cut cut(int length) const;
  [[nodiscard]] std::int64_t count() const { return fast_count * slow_count * others; }
};

/// What keeps the tiles of one side from being plain copies of aligned vectors. With
/// `sectors`, rows start on 16 bytes, but halves then straddle the 32 bytes of the cache.
enum class Obstacle : std::uint8_t { none, sectors, alignment, work, strides };

struct OperandShape {
  Obstacle obstacle = Obstacle::none;
  bool runs_along_terms = false;
  double element_bytes = 0;  ///< Of all the side's operands together.
  double copies = 1;         ///< The matrices in the batch that differ.
};

struct ProductShape {
  Contraction contraction;
  Span rows;
  Span columns;
  Span terms;
  std::int64_t batches = 1;
  DType type{};
  /// Of the real numbers that are multiplied, if a matrix instruction may take them. Narrower than
  /// `type` if all factors are conversions of halves.
  DType operand{};
  std::array<OperandShape, 2> sides{};
  double room = 0;  ///< The bytes that the arrays take at the least.
  bool may_split = false;

  [[nodiscard]] std::int64_t groups(const TileOptions& tile) const;
  /// The bytes of one side in whole tiles.
  [[nodiscard]] double packed_bytes(const TileOptions& tile, std::size_t side) const;
};

/// Nothing if tiles do not suit the contraction.
[[nodiscard]] std::optional<ProductShape> product_shape(Problem problem,
                                                        const Contraction& contraction);

/// A tile, with what a multiprocessor of an H100 makes of it. On other GPUs the ratios serve.
struct Tiling {
  TileOptions tile;
  double rate = 1;         ///< Multiply-adds in a nanosecond,
  int groups = 1;          ///< when it runs so many groups at once.
  std::int64_t parts = 1;  ///< For `split_k`.
};

/// Those that fit the device, the fastest first, each with its loops, stages, packing and parts.
[[nodiscard]] std::vector<Tiling> ranked(const Target& target, const ProductShape& shape,
                                         const std::vector<Tiling>& tilings);

}  // namespace treadle::schedule
