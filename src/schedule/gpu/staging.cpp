// Nests that go through local memory.

#include "treadle/transform/staging.hpp"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <optional>

#include "schedule/gpu/forms.hpp"
#include "schedule/partition.hpp"
#include "support/format.hpp"
#include "transform/editing.hpp"
#include "treadle/analysis/accesses.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/support/error.hpp"
#include "treadle/transform/rules.hpp"
#include "treadle/transform/variables.hpp"

namespace treadle::schedule {
namespace {

/// Lays out a tile so that a column does not fall into one bank.
void give_odd_rows(GpuGrid& grid, Symbol tile, std::size_t fastest) {
  Kernel& kernel = grid.steps.kernel();
  const std::vector<Axis>& axes = kernel.variable(tile).axes;
  if (axes.size() != 2) {
    throw Error(ErrorCode::transform, fmt::format("the tile '{}' does not have two axes", tile));
  }
  const std::int64_t row = grid.problem.estimate(axes[fastest].extent) | 1;
  kernel = tag_array_axes(kernel, {tile},
                          fastest == 1 ? fmt::format("stride:{},stride:1", row)
                                       : fmt::format("stride:1,stride:{}", row));
}

/// The loop along which a large access is contiguous, if each of the lanes finds it in a sector of
/// its own. The loop of the stores counts as the lanes.
Crossing crossing_for_warps(const Nest& nest, const NestLoop* lanes) {
  constexpr std::int64_t sector_bytes = 32;
  Crossing crossing{lanes};
  for (const NestAccess& access : nest.accesses) {
    const std::int64_t stride = std::abs(access.stride(lanes));
    if (stride == irregular || stride <= sector_bytes / access.bytes ||
        4 * access.footprint() < access.visits()) {
      continue;
    }
    for (const auto& [loop, step] : access.strides) {
      if (loop->is_free && std::abs(step) == 1 && loop->trips > 1) {
        if (access.is_write) {
          return {loop, lanes};
        }
        crossing.other = crossing.other != nullptr ? crossing.other : loop;
      }
    }
  }
  return crossing;
}

/// The distinct loads that jump along the lanes and are contiguous along the other loop, unless
/// there are too many for local memory.
std::vector<const NestAccess*> crossing_loads(const Nest& nest, const Crossing& crossing) {
  constexpr std::size_t most = 4;
  const SymbolSet written = written_arrays(nest);
  std::vector<const NestAccess*> loads;
  for (const NestAccess& access : nest.accesses) {
    const std::int64_t stride = std::abs(access.stride(crossing.lanes));
    if (stride > 1 && stride != irregular && std::abs(access.stride(crossing.other)) == 1 &&
        crossing.lanes->trips > 1 && access.loop->in_band && !access.is_scratch &&
        std::ranges::all_of(access.expr->operands, is_quasi_affine) &&
        std::ranges::count(loads, access.expr, &NestAccess::expr) == 0 &&
        !written.contains(access.expr->name) && loads.size() <= most) {
      loads.push_back(&access);
    }
  }
  return loads.size() <= most ? loads : std::vector<const NestAccess*>{};
}

/// The accesses to one array that cross the lanes, with the axes of the two loops.
struct Crossed {
  const NestAccess* access = nullptr;
  const NestLoop* along = nullptr;  ///< The loop along which they are contiguous.
  std::size_t lanes_axis = 0;
  std::size_t along_axis = 0;
};

/// The one axis whose subscript names the loop.
std::optional<std::size_t> axis_of(const NestAccess& access, const NestLoop* loop) {
  const Exprs& indices = access.expr->operands;
  const auto names_it = [&](const Expr& index) { return mentions(index, loop->name); };
  const auto found = std::ranges::find_if(indices, names_it);
  return std::ranges::count_if(indices, names_it) == 1 &&
                 std::abs(linear_of(*found).coefficient(loop->name)) == 1
             ? std::optional<std::size_t>(found - indices.begin())
             : std::nullopt;
}

/// Adds the access, unless its array is there already or has no axis for each of the loops.
void add_crossed(std::vector<Crossed>& found, const NestAccess& access, const NestLoop* lanes,
                 const NestLoop* along) {
  const auto lanes_axis = axis_of(access, lanes);
  const auto along_axis = axis_of(access, along);
  const auto is_known = [&](const Crossed& each) {
    return each.access->expr->name == access.expr->name && each.along == along;
  };
  if (lanes_axis && along_axis && lanes_axis != along_axis && std::abs(access.stride(along)) == 1 &&
      !access.is_scratch && !access.is_atomic && std::ranges::none_of(found, is_known)) {
    found.push_back({&access, along, *lanes_axis, *along_axis});
  }
}

/// Whether it is an output that is read, and that a call may leave out because it is written first.
bool is_read_back(const Kernel& kernel, Symbol array) {
  const auto reads = [&](const Statement* user) { return contains(read_names(*user), array); };
  return kernel.variable(array).is_argument() &&
         std::ranges::any_of(kernel.users_of(array), reads) && !needs_initial_values(kernel, array);
}

/// Leaves out those that cannot go through a tile: a result with gaps, or one that is read back,
/// would have to be passed, and an array that changes can have only one copy.
std::vector<Crossed> without_obstacles(const GpuGrid& grid, std::vector<Crossed> arrays) {
  constexpr std::size_t most = 12;
  const Kernel& kernel = grid.problem.typed;
  SymbolSet seen;
  std::erase_if(arrays, [&](const Crossed& each) {
    const Symbol name = each.access->expr->name;
    const auto is_conditional = [](const Statement* writer) { return !writer->predicates.empty(); };
    return is_read_back(kernel, name) ||
           std::ranges::any_of(kernel.writers_of(name), is_conditional) ||
           (!seen.insert(name).second && kernel.is_written(name));
  });
  arrays.resize(arrays.size() <= most ? arrays.size() : 0);
  return arrays;
}

/// The arrays in which each work item walks along a row of its own.
std::vector<Crossed> walked_arrays(const Nest& nest, const NestLoop* lanes) {
  constexpr std::int64_t least_trips = 16;
  std::vector<Crossed> found;
  for (const NestAccess& access : nest.accesses) {
    const NestLoop* walk = access.loop;
    while (walk != nullptr && walk->is_free) {
      walk = walk->parent;
    }
    if (walk != nullptr && !walk->is_parallel && !walk->is_sweep && walk->is_static &&
        walk->trips >= least_trips && access.loop->is_leaf && !lanes->bounds_inner) {
      add_crossed(found, access, lanes, walk);
    }
  }
  return found;
}

/// The results that run along the crossing's lanes, where the loads run along its other loop.
std::vector<Crossed> crossing_stores(const Nest& nest, const Crossing& crossing) {
  std::vector<Crossed> found;
  for (const NestAccess& access : nest.accesses) {
    if (access.is_write && access.loop != nullptr && access.loop->in_band &&
        !crossing.other->bounds_inner && !crossing.lanes->bounds_inner) {
      add_crossed(found, access, crossing.other, crossing.lanes);
    }
  }
  return found;
}

/// Keeps a tile of an array in local memory while the loops `swept` run. The whole group moves it.
void buffer_tile(GpuGrid& grid, const Crossed& crossed, const Symbols& swept, GroupShape group) {
  Kernel& kernel = grid.steps.kernel();
  const Kernel before = kernel;
  const Symbol array = crossed.access->expr->name;
  kernel = buffer_array(kernel, array, swept,
                        {.within = "iname:" + swept.back().str(),
                         .default_tag = "",
                         .temporary_scope = AddressSpace::local});
  Symbol buffer;
  const Kernel buffered = kernel;
  for (const Statement* copy : buffered.statements()) {
    if (before.find_statement(copy->id) != nullptr) {
      continue;
    }
    const Expr& held = copy->targets[0]->name == array ? copy->value : copy->targets[0];
    buffer = held->name;
    Symbols loops = copy->within;
    std::erase_if(loops, [&](Symbol iname) { return before.find_loop(iname) != nullptr; });
    if (crossed.along_axis < crossed.lanes_axis) {
      std::ranges::reverse(loops);
    }
    grid.deal_together(loops, group);
  }
  give_odd_rows(grid, buffer, crossed.along_axis > crossed.lanes_axis ? 1 : 0);
}

/// Computes a rule's values for the loops `swept` in local memory, along the last of them.
void precompute_tile(GpuGrid& grid, Symbol rule, const Symbols& swept, GroupShape group) {
  Kernel& kernel = grid.steps.kernel();
  KernelEditor names(kernel);
  const Symbols fill{names.fresh_name(rule.str() + "_row"),
                     names.fresh_name(rule.str() + "_column")};
  const Symbol tile = names.fresh_name(rule.str() + "_tile");
  kernel = precompute(kernel, rule.str(), swept,
                      {.storage_axes = swept,
                       .temporary_name = tile,
                       .precompute_inames = fill,
                       .temporary_address_space = AddressSpace::local});
  give_odd_rows(grid, tile, 1);
  grid.deal_together(fill, group);
}

struct TileShape {
  std::int64_t rows = 1;
  std::int64_t columns = 1;  ///< Along the stores.
  GroupShape group{};
};

/// The stores get the longer runs, since those that are not aligned cost the most.
TileShape tile_shape(const GpuGrid& grid, const Crossing& crossing, std::int64_t tiles) {
  const bool is_large =
      grid.nest.footprint() > static_cast<double>(grid.problem.target.l2_bytes) / 2;
  const std::int64_t area = std::min(scaled(is_large ? 4096 : 1024, grid.knobs.depth),
                                     grid.local_room() / (grid.nest.element_bytes * tiles));
  // A short loop is taken whole.
  const auto side = [](const NestLoop* loop, std::int64_t usual) {
    usual = std::max(usual / warp, std::int64_t{1}) * warp;
    return 2 * loop->trips < 3 * usual ? loop->trips : usual;
  };
  std::int64_t rows = side(crossing.other, warp);
  const std::int64_t columns = side(crossing.lanes, area / rows);
  if (2 * rows * columns <= area) {
    rows = side(crossing.other, area / columns);
  }
  const std::int64_t each = is_large ? 8 : 4;
  const std::int64_t items =
      grid.allowed(std::min(2 * grid.usual_group, warp * ceil_div(rows * columns, warp * each)));
  // One axis is the faster, but joined loops would hide what is written.
  const bool needs_proof = std::ranges::any_of(grid.nest.accesses, [&](const NestAccess& access) {
    return access.is_write && is_read_back(grid.problem.typed, access.expr->name);
  });
  return {rows, columns, needs_proof ? GroupShape{warp, ceil_div(items, warp)} : GroupShape{items}};
}

}  // namespace

bool try_transposing(GpuGrid& grid, const NestLoop* lanes) {
  // With more operations for each byte, the loads are not what takes the time.
  constexpr double most_intensity = 64;
  const Crossing crossing = crossing_for_warps(grid.nest, lanes);
  if (crossing.other == nullptr ||
      grid.nest.operations() > most_intensity * grid.nest.footprint()) {
    return false;
  }
  // Loads that cannot be staged are left as they are, and the results cross instead.
  const std::vector<const NestAccess*> loads = crossing_loads(grid.nest, crossing);
  const std::vector<Crossed> stores =
      loads.empty() && crossing.lanes != lanes
          ? without_obstacles(grid, crossing_stores(grid.nest, crossing))
          : std::vector<Crossed>{};
  if (loads.empty() && stores.empty()) {
    return false;
  }
  const TileShape shape = tile_shape(grid, crossing, std::ssize(loads) + std::ssize(stores));
  Kernel& kernel = grid.steps.kernel();
  Symbols rules;
  for (const NestAccess* load : loads) {
    rules.push_back(KernelEditor(kernel).fresh_name(load->expr->name.str() + "_across"));
    kernel = extract_subst(kernel, rules.back(), to_string(load->expr), {},
                           match_of(grid.nest.statements));
  }
  const Symbol along = grid.in_blocks(crossing.lanes, shape.columns);
  const Symbol across = grid.in_blocks(crossing.other, shape.rows);
  grid.finish();
  for (const Symbol rule : rules) {
    precompute_tile(grid, rule, {along, across}, shape.group);
  }
  for (const Crossed& store : stores) {
    buffer_tile(grid, store, {along, across}, shape.group);
  }
  grid.deal_together(stores.empty() ? Symbols{across, along} : Symbols{along, across}, shape.group);
  grid.steps.unroll_short_loops(grid.nest);
  return true;
}

bool try_staged_walks(GpuGrid& grid, const NestLoop* lanes) {
  const std::vector<Crossed> arrays = without_obstacles(grid, walked_arrays(grid.nest, lanes));
  if (arrays.empty() || lanes->trips < warp / 2 || grid.usual_group < warp) {
    return false;
  }
  const std::int64_t row_bytes = scaled(grid.local_room() / warp, grid.knobs.depth);
  const std::int64_t most = std::clamp<std::int64_t>(
      power_below(row_bytes / (grid.nest.element_bytes * std::ssize(arrays))), 8, 4 * warp);
  const Symbol rows = grid.in_blocks(lanes, warp);
  grid.steps.tag(rows, grid.add_axis(warp));
  grid.finish();
  std::map<const NestLoop*, Symbol> pieces;
  for (const Crossed& crossed : arrays) {
    if (!pieces.contains(crossed.along)) {
      const std::int64_t length = std::min(most, crossed.along->trips);
      pieces[crossed.along] = grid.steps.split(crossed.along->name, length, "", "unr_hint.8").inner;
    }
    buffer_tile(grid, crossed, {rows, pieces[crossed.along]}, {grid.allowed(2 * grid.usual_group)});
  }
  return true;
}

}  // namespace treadle::schedule
