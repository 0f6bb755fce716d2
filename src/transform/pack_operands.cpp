#include <algorithm>
#include <numeric>
#include <ranges>

#include "transform/contraction_edits.hpp"
#include "transform/editing.hpp"
#include "transform/product_tiles.hpp"
#include "treadle/analysis/types.hpp"
#include "treadle/ir/linear.hpp"

namespace treadle {
namespace {

constexpr std::int64_t group_size = 128;

/// A launch in which each group reads a tile as the operand lies, and stores it as it will be used.
class OperandPacker {
 public:
  OperandPacker(const Kernel& typed, TileWriter& writer, const TiledLoops& loops,
                const TileOptions& options, const Expr& operand, std::string stem)
      : typed_(typed),
        writer_(writer),
        loops_(loops),
        options_(options),
        operand_(operand),
        stem_(std::move(stem)),
        type_(type_of(typed, operand)),
        runs_along_terms_(is_contiguous_along(typed, operand, loops.terms.back().iname)) {}

  /// Gives the packed array and the barrier that ends the launch.
  std::pair<Symbol, Symbol> run(const std::vector<Side::Cut>& cuts) {
    add_groups(cuts);
    const TileAxes stored =
        stored_axes(options_, side_, terms_, runs_along_terms_ && !options_.instruction.empty());
    const TileAxis own{&side_, side_.length};
    const TileAxis terms{&terms_, terms_.length};
    const TileAxes as_read = runs_along_terms_ ? TileAxes{own, terms} : TileAxes{terms, own};
    const bool transposes = as_read.back().side != stored.back().side;
    const Symbol tile = writer_.declare(
        stem_ + "tile", {as_read[0].length, as_read[1].length + (transposes ? 1 : 0)},
        {.dtype = type_, .alignment = 16, .address_space = AddressSpace::local});
    const Symbol filled = fill(tile, as_read);

    for (const TileAxis& axis : stored) {
      extents_.emplace_back(axis.length);
    }
    const Symbol packed = writer_.declare(stem_ + "packed", extents_,
                                          {.dtype = type_,
                                           .alignment = 16,
                                           .address_space = AddressSpace::global,
                                           .swizzle_bytes = is_for_warpgroups(options_) ? 128 : 0});
    Symbols items;
    Exprs indices = variables_named(groups_);
    const Places places = add_storing_loops(stored, items, indices);
    const Symbol store =
        writer_.add(stem_ + "store", {.targets = {subscript(packed, std::move(indices))},
                                      .value = subscript(tile, writer_.indices_at(as_read, places)),
                                      .within = joined({groups_, items}),
                                      .depends_on = {filled}});
    return {packed, writer_.end_launch({store})};
  }

 private:
  /// Neighbouring groups read neighbouring tiles.
  void add_groups(const std::vector<Side::Cut>& cuts) {
    int axis = 0;
    const auto group = [&] { return Tag{TagKind::group, axis++}; };
    for (Side* side :
         runs_along_terms_ ? std::vector{&terms_, &side_} : std::vector{&side_, &terms_}) {
      *side = writer_.cut(side == &side_ ? cuts : loops_.terms, group, stem_);
    }
    for (const Symbol iname : loops_.others_in(operand_)) {
      others_.push_back(writer_.cut({{iname}}, group, stem_));
    }
    const auto add = [&](const Side& side) {
      for (const Side::Cut& cut : side.cuts) {
        groups_.push_back(cut.outer);
        extents_.push_back(simplify_index(floor_divide(cut.count + (cut.length - 1), cut.length)));
      }
    };
    std::ranges::for_each(others_, add);
    add(side_);
    add(terms_);
  }

  Symbol fill(Symbol tile, const TileAxes& axes) {
    Symbols loops;
    Places places = writer_.add_copying_loops(tile, axes, {&side_, &terms_}, operand_, loops);
    writer_.nest(loops);
    for (const Side& other : others_) {
      places.emplace_back(&other, 0);
    }
    const TilePoint point = writer_.point_at(places);
    return writer_.add(stem_ + "fill",
                       {.targets = {subscript(tile, writer_.indices_at(axes, places))},
                        .value = select(all_of(point.exist),
                                        simplify_subscripts(substitute(operand_, point.values)), 0),
                        .within = joined({groups_, loops}),
                        .asynchronous = true});
  }

  /// Each work item stores whole vectors. Adds its loops to `items`, and its place to `indices`.
  Places add_storing_loops(const TileAxes& stored, Symbols& items, Exprs& indices) {
    const std::int64_t lanes = std::gcd<std::int64_t>(
        stored.back().length, type_.known() ? std::max<std::int64_t>(16 / type_.bytes(), 1) : 1);
    const std::int64_t vectors = side_.length * terms_.length / lanes;
    const std::int64_t size = std::gcd(vectors, group_size);
    Side all{side_.cuts};
    writer_.add_digits(all,
                       {{"_round", vectors / size, {TagKind::ilp}},
                        {"_item", size, {TagKind::local}},
                        {"_lane", lanes, {TagKind::ilp}}},
                       stem_);
    items = all.inner;
    writer_.nest(items);
    Places places{{&side_, 0}, {&terms_, 0}};
    const auto first = std::ssize(indices);
    Expr rest = all.place;
    for (const TileAxis& axis : stored | std::views::reverse) {
      Expr digit = rest;
      if (&axis != &stored.front()) {
        std::tie(rest, digit) = writer_.divide(rest, axis.length);
      }
      indices.insert(indices.begin() + first, digit);
      Expr& place = places[axis.side == &side_ ? 0 : 1].second;
      place = simplify_index(place + axis.unit * digit);
    }
    return places;
  }

  const Kernel& typed_;
  TileWriter& writer_;
  const TiledLoops& loops_;
  const TileOptions& options_;
  const Expr& operand_;
  std::string stem_;
  DType type_;
  bool runs_along_terms_;

  Side side_;
  Side terms_;
  std::vector<Side> others_;
  Symbols groups_;
  Exprs extents_;  ///< Of the packed array.
};

}  // namespace

Kernel pack_operands(const Kernel& kernel, ProductSum& sum, const TileOptions& tile) {
  const TiledLoops loops = tiled_loops(kernel, sum.contraction, tile);
  const Kernel typed = infer_known_types(kernel);
  KernelEditor editor(kernel);
  TileWriter writer(kernel, editor, model_for(kernel, sum));
  const auto pack = [&](std::vector<TiledOperand>& operands, const std::vector<Side::Cut>& cuts,
                        const char* stem) {
    for (TiledOperand& operand : operands) {
      const auto [packed, barrier] =
          OperandPacker(typed, writer, loops, tile, operand.value, stem).run(cuts);
      operand.packed = packed;
      sum.depends_on = {barrier};
    }
  };
  if (tile.pack_left) {
    pack(sum.left, loops.rows, "left_");
  }
  if (tile.pack_right) {
    pack(sum.right, loops.columns, "right_");
  }
  return editor.finish();
}

}  // namespace treadle
