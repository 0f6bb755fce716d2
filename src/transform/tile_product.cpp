#include <algorithm>
#include <array>

#include "support/format.hpp"
#include "transform/definition.hpp"
#include "transform/editing.hpp"
#include "transform/product_tiles.hpp"
#include "treadle/analysis/integers.hpp"
#include "treadle/analysis/iteration.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/ir/matrix_instruction.hpp"
#include "treadle/support/error.hpp"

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
});

Kernel tile(const Kernel& kernel, const TileOptions& options) {
  return tile_sum(kernel, find_product(kernel), options);
}

std::vector<Definition<TileOptions>::Field> fields() {
  std::vector<Definition<TileOptions>::Field> all;
  for (const auto& [name, member] : sizes) {
    all.emplace_back(name, member);
  }
  all.emplace_back("instruction", &TileOptions::instruction);
  return all;
}

const Definition<TileOptions> definition{
    "tile_product", Role::schedule,
    "Cuts a matrix product into tiles in local memory and in registers.", tile, fields()};

}  // namespace

bool is_for_warpgroups(const TileOptions& tile) {
  return !tile.instruction.empty() &&
         matrix_instruction(tile.instruction).unit == MatrixInstruction::Unit::warpgroup;
}

std::pair<Expr, Expr> whole_range(const Kernel& kernel, Symbol iname) {
  const Bounds bounds = bounds_of(variable(iname), iteration_constraints(kernel, {iname}), {});
  if (bounds.lower.size() != 1 || bounds.upper.size() != 1) {
    refuse(kernel, fmt::format("the loop '{}' must have one lower and one upper bound", iname));
  }
  return {bounds.lower[0], simplify_index(bounds.upper[0] - bounds.lower[0] + 1)};
}

void check_tile(const Kernel& kernel, const TileOptions& tile) {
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
  const bool suits_warpgroups = tile.depth == line_length && tile.columns % line_length == 0 &&
                                tile.columns == 4 * tile.item_columns && tile.item_rows % 2 == 0 &&
                                tile.rows / tile.item_rows % 32 == 0 && tile.batch == 0;
  if (!suits_warpgroups && is_for_warpgroups(tile)) {
    refuse(kernel, "the tile does not suit wgmma",
           "take depth=64, columns in multiples of 64, a quarter of them for item_columns, an even "
           "item_rows, and rows in multiples of 32*item_rows");
  }
}

ProductSum find_product(const Kernel& kernel) {
  const auto contraction = kernel.rules().empty() ? find_contraction(kernel) : std::nullopt;
  if (!contraction) {
    refuse(kernel, "it is not a matrix product",
           "it needs one sum(k, left*right) over loops with bounds of their own, in which each "
           "factor lacks a loop of the other; call expand_subst first if it has rules");
  }
  for (const Symbol iname : kernel.statement(contraction->statement).within) {
    if (kernel.loop(iname).tag.kind != TagKind::none) {
      refuse(kernel, fmt::format("the loop '{}' is tagged already", iname), "call untag_inames");
    }
  }
  return {*contraction, ids_of(kernel.statements()), contraction->left, contraction->right};
}

Value Convert<TileOptions>::to(const TileOptions& argument) {
  Value::List entries;
  for (const auto& field : fields()) {
    entries.push_back({Value::List{{field.parameter.name}, field.get(argument)}});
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
