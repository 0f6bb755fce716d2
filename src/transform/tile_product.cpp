#include <algorithm>
#include <array>

#include "support/format.hpp"
#include "transform/contraction_edits.hpp"
#include "transform/definition.hpp"
#include "transform/editing.hpp"
#include "transform/product_tiles.hpp"
#include "treadle/analysis/types.hpp"
#include "treadle/ir/matrix_instruction.hpp"
#include "treadle/support/error.hpp"
#include "treadle/transform/rules.hpp"

namespace treadle {
namespace {

constexpr auto sizes = std::to_array<std::pair<const char*, int TileOptions::*>>({
    {"rows", &TileOptions::rows},
    {"columns", &TileOptions::columns},
    {"depth", &TileOptions::depth},
    {"item_rows", &TileOptions::item_rows},
    {"item_columns", &TileOptions::item_columns},
    {"batch", &TileOptions::batch},
    {"stages", &TileOptions::stages},
    {"inner_rows", &TileOptions::inner_rows},
    {"inner_columns", &TileOptions::inner_columns},
    {"inner_depth", &TileOptions::inner_depth},
});

Kernel tile(const Kernel& kernel, const TileOptions& options) {
  const Kernel plain = expand_subst(kernel);
  ProductSum sum = product_sum(plain, selected_contraction(plain, options.within));
  const Kernel packed = pack_operands(plain, sum, options);
  return tile_sum(packed, sum, options);
}

std::vector<Definition<TileOptions>::Field> fields() {
  std::vector<Definition<TileOptions>::Field> all;
  for (const auto& [name, member] : sizes) {
    all.emplace_back(name, member);
  }
  all.insert(all.end() - 3, {"instruction", &TileOptions::instruction});
  all.emplace_back("loops", &TileOptions::loops);
  all.emplace_back("pack_left", &TileOptions::pack_left);
  all.emplace_back("pack_right", &TileOptions::pack_right);
  all.emplace_back("transpose_left", &TileOptions::transpose_left);
  all.emplace_back("stores_vectors", &TileOptions::stores_vectors);
  all.emplace_back("sums_tiles", &TileOptions::sums_tiles);
  all.emplace_back("within", &TileOptions::within);
  return all;
}

const Definition<TileOptions> definition{
    "tile_product", Role::schedule,
    "Cuts a matrix product into tiles in local memory and in registers.", tile, fields()};

void check_sizes(const Kernel& kernel, const TileOptions& tile) {
  constexpr int most = 1 << 12;
  const bool is_in_range = std::ranges::all_of(sizes, [&](const auto& size) {
    return tile.*size.second >= (size.second == &TileOptions::batch ? 0 : 1) &&
           tile.*size.second <= most;
  });
  if (!is_in_range || tile.rows % tile.item_rows != 0 || tile.columns % tile.item_columns != 0) {
    refuse(kernel,
           fmt::format("a tile of {} by {} by {} cannot be cut into pieces of {} by {}", tile.rows,
                       tile.columns, tile.depth, tile.item_rows, tile.item_columns),
           fmt::format("give sizes from 1 to {}, with a work item's dividing the group's", most));
  }
  if (tile.batch > 0 && (tile.pack_left || tile.pack_right)) {
    refuse(kernel, "the operands of a group with several products cannot be packed");
  }
  const bool suits_warpgroups = tile.depth == line_length && tile.columns % 8 == 0 &&
                                tile.columns == 4 * tile.item_columns && tile.item_rows % 2 == 0 &&
                                tile.rows / tile.item_rows % 32 == 0 && tile.batch == 0;
  if (!suits_warpgroups && is_for_warpgroups(tile)) {
    refuse(kernel, "the tile does not suit wgmma",
           "take depth=64, columns in multiples of 8, a quarter of them for item_columns, an even "
           "item_rows and rows in multiples of 32*item_rows");
  }
}

/// Takes those of `inames` that a tile of this length spans.
std::vector<Side::Cut> take_cuts(const Kernel& kernel, Symbols& inames, const Symbols& wanted,
                                 int length, int inner) {
  Symbols chosen = wanted;
  std::erase_if(chosen, [&](Symbol iname) { return std::erase(inames, iname) == 0; });
  if (chosen.empty()) {
    chosen = {inames.back()};
    inames.pop_back();
  }
  if (chosen.size() == 1) {
    return {{chosen[0], length}};
  }
  if (chosen.size() > 2 || length % inner != 0) {
    refuse(kernel, fmt::format("{} elements of a tile cannot span {} with {} of the last", length,
                               join(chosen), inner));
  }
  return {{chosen[0], length / inner}, {chosen[1], inner}};
}

}  // namespace

bool is_for_warpgroups(const TileOptions& tile) {
  return !tile.instruction.empty() &&
         matrix_instruction(tile.instruction).unit == MatrixInstruction::Unit::warpgroup;
}

Symbols TiledLoops::others_in(const Expr& operand) const {
  Symbols inames = joined({other_results, other_terms});
  std::erase_if(inames, [&](Symbol iname) { return !mentions(operand, iname); });
  return inames;
}

TiledLoops tiled_loops(const Kernel& kernel, const Contraction& contraction,
                       const TileOptions& tile) {
  check_sizes(kernel, tile);
  Symbols rows = contraction.rows;
  Symbols columns = contraction.columns;
  Symbols terms = contraction.summed;
  if (!contains_all(joined({rows, columns, contraction.is_ordered ? Symbols{} : terms}),
                    tile.loops)) {
    refuse(kernel,
           fmt::format("a tile can span the rows {}, the columns {} and the loops of a sum, "
                       "but not {}",
                       join(rows), join(columns), join(tile.loops)));
  }
  return {take_cuts(kernel, rows, tile.loops, tile.rows, tile.inner_rows),
          take_cuts(kernel, columns, tile.loops, tile.columns, tile.inner_columns),
          take_cuts(kernel, terms, tile.loops, tile.depth, tile.inner_depth),
          joined({contraction.batch, rows, columns}), terms};
}

TileAxes stored_axes(const TileOptions& tile, const Side& side, const Side& terms,
                     bool runs_along_terms) {
  const TileAxis own{&side, side.length};
  const TileAxis along_terms{&terms, terms.length};
  if (runs_along_terms) {
    return {own, along_terms};
  }
  // Lines of `wgmma` that would not be whole run along the terms instead.
  return !is_for_warpgroups(tile) ? TileAxes{along_terms, own}
         : side.length % line_length != 0
             ? TileAxes{own, along_terms}
             : TileAxes{{&side, side.length / line_length, line_length},
                        along_terms,
                        {&side, line_length}};
}

ProductSum product_sum(const Kernel& kernel, const Contraction& contraction) {
  ProductSum sum{contraction};
  const Kernel typed = infer_known_types(kernel);
  const auto as_tiled = [&](const Expr& operand) {
    const bool is_of_halves =
        operand.is(Op::cast) &&
        type_of(typed, operand.operand(0)).in(Scalar::float16, Scalar::bfloat16);
    return is_of_halves ? TiledOperand{operand.operand(0), operand->type} : TiledOperand{operand};
  };
  std::ranges::transform(sum.contraction.left, std::back_inserter(sum.left), as_tiled);
  std::ranges::transform(sum.contraction.right, std::back_inserter(sum.right), as_tiled);
  return sum;
}

Statement model_for(const Kernel& kernel, const ProductSum& sum) {
  Statement model = model_for(kernel, sum.contraction);
  model.predicates = sum.predicates;
  append(model.depends_on, sum.depends_on);
  return model;
}

Value Convert<TileOptions>::to(const TileOptions& argument) {
  Value::List entries;
  for (const auto& field : fields()) {
    if (Value value = field.get(argument); to_string(value) != to_string(field.get({}))) {
      Value::List entry(2);
      entry[0].data = field.parameter.name;
      entry[1] = std::move(value);
      entries.emplace_back().data = std::move(entry);
    }
  }
  return {std::move(entries)};
}

TileOptions Convert<TileOptions>::from(const Value& value) {
  TileOptions options;
  const auto known = fields();
  std::vector<std::string> names;
  names.reserve(known.size());
  for (const auto& field : known) {
    names.push_back(field.parameter.name);
  }
  for (const auto& [name, entry] :
       Convert<std::vector<std::pair<std::string, Value>>>::from(value)) {
    const auto found = std::ranges::find(names, name);
    if (found == names.end()) {
      throw Error(ErrorCode::unknown_name, fmt::format("a tile has no option '{}'", name),
                  suggest(name, names));
    }
    known[static_cast<std::size_t>(found - names.begin())].set(options, entry);
  }
  return options;
}

Kernel tile_product(const Kernel& kernel, const TileOptions& options) {
  return definition(kernel, options);
}

}  // namespace treadle
