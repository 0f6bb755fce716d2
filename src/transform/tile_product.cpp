#include <array>

#include "support/format.hpp"
#include "transform/definition.hpp"
#include "transform/product_tiles.hpp"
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
