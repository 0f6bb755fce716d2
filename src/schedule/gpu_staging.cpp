// Nests that go through local memory.

#include <algorithm>
#include <cstdlib>

#include "schedule/gpu_grid.hpp"
#include "schedule/partition.hpp"
#include "support/format.hpp"
#include "transform/editing.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/support/error.hpp"
#include "treadle/transform/launches.hpp"
#include "treadle/transform/rules.hpp"
#include "treadle/transform/staging.hpp"
#include "treadle/transform/variables.hpp"

namespace treadle::schedule {
namespace {

/// The usual extents of an array, if the nest only adds to it and it fits in local memory.
std::optional<Shape> contended_shape(const GpuGrid& grid, const NestAccess& access) {
  constexpr double most_bytes = 32 << 10;
  const Kernel& kernel = grid.problem.typed;
  const Variable& array = kernel.variable(access.expr->name);
  const auto is_sum = [&](const Statement* user) {
    return std::ranges::count(grid.nest.statements, user) == 0 ||
           (is_atomic_sum(*user) && user->targets[0]->name == array.name);
  };
  if (!access.is_atomic || array.axes.empty() || span_of(array).null() ||
      !std::ranges::all_of(kernel.users_of(array.name), is_sum)) {
    return std::nullopt;
  }
  Shape shape;
  auto bytes = static_cast<double>(access.bytes);
  for (const Axis& axis : array.axes) {
    shape.push_back(std::max<std::int64_t>(grid.problem.estimate(axis.extent), 1));
    bytes *= static_cast<double>(shape.back());
  }
  return bytes <= most_bytes ? std::optional(shape) : std::nullopt;
}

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

/// The distinct loads that jump along the lanes and are contiguous along the other loop, unless
/// there are too many for local memory.
std::vector<const NestAccess*> crossing_loads(const Nest& nest, const Crossing& crossing) {
  constexpr std::size_t most = 4;
  std::vector<const NestAccess*> loads;
  for (const NestAccess& access : nest.accesses) {
    const auto is_store = [&](const NestAccess& other) {
      return other.is_write && other.expr->name == access.expr->name;
    };
    const std::int64_t stride = std::abs(access.stride(crossing.lanes));
    if (stride > 1 && stride != irregular && access.stride(crossing.other) == 1 &&
        crossing.lanes->trips > 1 && access.loop->in_band && !access.is_scratch &&
        std::ranges::all_of(access.expr->operands, is_quasi_affine) &&
        std::ranges::count(loads, access.expr, &NestAccess::expr) == 0 &&
        std::ranges::none_of(nest.accesses, is_store)) {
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

/// The arrays in which each work item walks along a row of its own.
std::vector<Crossed> walked_arrays(const Nest& nest, const NestLoop* lanes) {
  constexpr std::int64_t least_trips = 16;
  std::vector<Crossed> found;
  for (const NestAccess& access : nest.accesses) {
    const NestLoop* walk = access.loop == lanes ? lanes->parent : access.loop;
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
        crossing.other != nullptr && !crossing.other->bounds_inner &&
        !crossing.lanes->bounds_inner) {
      add_crossed(found, access, crossing.other, crossing.lanes);
    }
  }
  return found;
}

/// Keeps a tile of an array in local memory while the loops `swept` run. So many `items` move it.
void buffer_tile(GpuGrid& grid, const Crossed& crossed, const Symbols& swept, std::int64_t items) {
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
    grid.deal_together(loops, items);
  }
  give_odd_rows(grid, buffer, crossed.along_axis > crossed.lanes_axis ? 1 : 0);
}

}  // namespace

bool try_private_sums(GpuGrid& grid, const NestLoop* lanes) {
  std::map<Symbol, Shape> contended;
  for (const NestAccess& access : grid.nest.accesses) {
    if (const std::optional<Shape> shape = contended_shape(grid, access)) {
      contended[access.expr->name] = *shape;
    }
  }
  if (contended.empty() || grid.nest.parallelism() < grid.capacity / 4) {
    return false;
  }
  // The group's work items go to the fastest loops, and the groups to the longest.
  const std::vector<const NestLoop*> loops = grid.open_loops();
  const NestLoop* longest = std::ranges::max(grid.nest.free_loops(), {}, &NestLoop::trips);
  const std::int64_t group = grid.allowed(2 * grid.usual_group);
  const std::int64_t width = std::min(lanes->trips, group);
  const NestLoop* second = nullptr;
  for (const NestLoop* loop : loops) {
    second = loop != lanes && 2 * width <= group ? loop : second;
  }
  const std::int64_t height = second != nullptr ? evenly(second->trips, group / width) : 1;
  const std::int64_t turns = scaled(grid.nest.band_end()->is_leaf ? 8 : 1, grid.knobs.depth);
  const std::int64_t unit = longest == lanes    ? width * turns
                            : longest == second ? height * turns
                                                : 1;
  const auto groups = static_cast<std::int64_t>(grid.capacity) * 1 / (width * height);
  const std::int64_t length = unit * ceil_div(longest->trips, unit * groups);
  for (const NestLoop* loop : loops) {
    const std::int64_t trips = loop == longest ? length : loop->trips;
    const Symbol iname = loop == longest ? grid.in_blocks(loop, length) : grid.keep_inside(loop);
    if (loop == lanes) {
      grid.deal(iname, trips, width, "l.0", turns);
    } else if (loop == second) {
      grid.deal(iname, trips, height, "l.1", turns);
    }
  }
  grid.steps.unroll_short_loops(grid.nest);
  grid.finish();
  for (const auto& [array, shape] : contended) {
    Kernel& kernel = grid.steps.kernel();
    kernel = privatize_atomics(kernel, array, shape, "iname:" + grid.group_loop().str());
  }
  return true;
}

bool try_transposing(GpuGrid& grid, const NestLoop* lanes) {
  const Crossing crossing = crossing_of(grid.nest, lanes);
  const std::vector<const NestAccess*> loads = crossing_loads(grid.nest, crossing);
  // Loads that cannot be staged are left as they are, and the results cross instead.
  const std::vector<Crossed> stores = loads.empty() && crossing.lanes != lanes
                                          ? crossing_stores(grid.nest, crossing)
                                          : std::vector<Crossed>{};
  const std::int64_t tiles = std::ssize(loads) + std::ssize(stores);
  if (tiles == 0 || grid.nest.operations() > 64 * grid.nest.footprint()) {
    return false;
  }
  const bool is_large =
      grid.nest.footprint() > static_cast<double>(grid.problem.target.l2_bytes) / 2;
  const std::int64_t area = std::min(scaled(is_large ? 4096 : 1024, grid.knobs.depth),
                                     (32 << 10) / (grid.nest.element_bytes * tiles));
  // The stores get the longer runs, since those that are not aligned cost the most. A short loop
  // is taken whole.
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

  Kernel& kernel = grid.steps.kernel();
  Symbols rules;
  for (const NestAccess* load : loads) {
    rules.push_back(KernelEditor(kernel).fresh_name(load->expr->name.str() + "_across"));
    kernel = extract_subst(kernel, rules.back(), to_string(load->expr), {},
                           match_of(grid.nest.statements));
  }
  const Symbol along = grid.in_blocks(crossing.lanes, columns);
  const Symbol across = grid.in_blocks(crossing.other, rows);
  grid.finish();
  for (const Symbol rule : rules) {
    KernelEditor names(kernel);
    const Symbols fill{names.fresh_name(rule.str() + "_row"),
                       names.fresh_name(rule.str() + "_column")};
    const Symbol tile = names.fresh_name(rule.str() + "_tile");
    kernel = precompute(kernel, rule.str(), {along, across},
                        {.storage_axes = {along, across},
                         .temporary_name = tile,
                         .precompute_inames = fill,
                         .temporary_address_space = AddressSpace::local});
    give_odd_rows(grid, tile, 1);
    grid.deal_together(fill, items);
  }
  for (const Crossed& store : stores) {
    buffer_tile(grid, store, {along, across}, items);
  }
  grid.deal_together(stores.empty() ? Symbols{across, along} : Symbols{along, across}, items);
  grid.steps.unroll_short_loops(grid.nest);
  return true;
}

bool try_staged_walks(GpuGrid& grid, const NestLoop* lanes) {
  const std::vector<Crossed> arrays = walked_arrays(grid.nest, lanes);
  if (arrays.empty() || lanes->trips < warp / 2 || grid.usual_group < warp) {
    return false;
  }
  const std::int64_t row_bytes = scaled(1024, grid.knobs.depth);
  const std::int64_t most = std::clamp<std::int64_t>(
      power_above(row_bytes / (grid.nest.element_bytes * std::ssize(arrays)) + 1) / 2, 8, 4 * warp);
  const Symbol rows = grid.in_blocks(lanes, warp);
  grid.steps.tag(rows, grid.add_axis(warp));
  grid.finish();
  std::map<const NestLoop*, Symbol> pieces;
  for (const Crossed& crossed : arrays) {
    if (!pieces.contains(crossed.along)) {
      const std::int64_t length = std::min(most, crossed.along->trips);
      pieces[crossed.along] = grid.steps.split(crossed.along->name, length, "", "unr_hint.8").inner;
    }
    buffer_tile(grid, crossed, {rows, pieces[crossed.along]}, grid.usual_group);
  }
  return true;
}

}  // namespace treadle::schedule
