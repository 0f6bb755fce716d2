#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "treadle/ir/kernel.hpp"

namespace treadle {

/// The rows, the columns or the terms of a contraction, cut into tiles.
struct Side {
  struct Cut {
    Symbol iname;
    std::int64_t length = 1;  ///< Its iterations in one tile.
    Expr first{};
    Expr count{};
    Symbol outer{};  ///< Picks the tile.
  };
  std::vector<Cut> cuts{};  ///< One loop, or two with the faster last.
  std::int64_t length = 1;
  Symbols inner{};
  Expr place = 0;  ///< Within the tile, in terms of `inner`.

  [[nodiscard]] Symbols outer() const;
  [[nodiscard]] bool is_named_by(const Expr& expr) const;
};

/// A loop that gives one digit of the place within a tile.
struct Digit {
  const char* suffix;
  std::int64_t length;
  Tag tag;
};

/// An axis of a tile: the digit `place / unit % length` of a side.
struct TileAxis {
  const Side* side;
  std::int64_t length;
  std::int64_t unit = 1;
};
using TileAxes = std::vector<TileAxis>;

/// A place within the tile for each of some sides.
using Places = std::vector<std::pair<const Side*, Expr>>;

/// The loops as first written at some places, and the conditions under which that point exists.
struct TilePoint {
  Substitution values;
  Exprs exist;
};

/// Writes the loops, arrays and derived statements of tiles into a kernel.
class TileWriter {
 public:
  /// Each statement goes before `model`, and takes its loops, conditions, dependencies and line.
  TileWriter(const Kernel& kernel, KernelEditor& editor, Statement model);

  /// A loop from 0 while `scale` times its value is below `count`.
  [[nodiscard]] Expr add_loop(std::string_view name, Tag tag, const Expr& scale, const Expr& count);
  /// Adds the loops that pick a tile, the fastest first. Their names begin with `stem`.
  [[nodiscard]] Side cut(std::vector<Side::Cut> cuts, const std::function<Tag()>& next_tag,
                         const std::string& stem = {});
  /// Gives the side new inner loops, the slowest first.
  void add_digits(Side& side, const std::vector<Digit>& digits, const std::string& stem = {});

  [[nodiscard]] Symbol declare(std::string_view name, const Exprs& extents, Variable temporary);
  Symbol add(std::string_view name, Statement statement);
  /// Adds a global barrier after `last`, which all later statements wait for.
  Symbol end_launch(const Symbols& last);
  /// Has the loops nest in this order, inside those of the model.
  void nest(const Symbols& inames);

  /// `place / unit` and `place % unit`, digit by digit.
  [[nodiscard]] std::pair<Expr, Expr> divide(const Expr& place, std::int64_t unit) const;
  [[nodiscard]] TilePoint point_at(const Places& places) const;
  [[nodiscard]] Exprs indices_at(const TileAxes& axes, const Places& places) const;

  /// Adds a loop for each of `axes`, outermost first, and gives the place that they reach in each
  /// of `sides`. Where a side has two loops, that along which `source` lies runs fastest.
  [[nodiscard]] Places add_copying_loops(Symbol tile, const TileAxes& axes,
                                         const std::vector<const Side*>& sides, const Expr& source,
                                         Symbols& loops);

 private:
  [[nodiscard]] Loop part_of(Symbol iname, const std::string& stem, const char* suffix, Tag tag);
  [[nodiscard]] Expr add_loop(Loop loop, const Expr& scale, const Expr& count);

  const Kernel& kernel_;
  KernelEditor& editor_;
  Statement model_;
  std::unordered_map<Symbol, std::int64_t> lengths_;  ///< Of the loops of constant length.
  int parts_ = 0;
};

}  // namespace treadle
