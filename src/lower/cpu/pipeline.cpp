#include "lower/cpu/pipeline.hpp"

#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include "lower/cpu/nest.hpp"

namespace treadle::cpu {
namespace {

constexpr std::array to_loops{normalize, loop_over_work_items, loop_over_groups, move_to_scratch};

constexpr std::array to_vectors{
    normalize,
    split_components,
    unroll_short_loops,
    loop_over_work_items,
    prefetch_next_groups,
    loop_over_groups,
    privatize_atomics,
    hold_state,
    form_tiles,
    split_nests,
    lay_out_private_arrays,
    assign_lanes,
    separate_full_tiles,
    unroll_tiles,
    widen,
    lower_strides,
    share_overlaps,
    promote_to_registers,
    move_to_scratch,
};

void drop_local_atomics(lowered::Launch& launch) {
  map_nodes(launch.body, [&](Node&& node, Block& result) {
    if (auto* update = std::get_if<Assign>(&node); update != nullptr && update->atomic) {
      const Symbol array = base_access(update->target)->name;
      update->atomic = std::ranges::count(launch.storage, array, &Storage::name) == 0;
    }
    result.push_back(std::move(node));
  });
}

/// Gives the groups that lie wholly inside their guards a copy without them. A driver would
/// otherwise mask every access, and AMD's masked stores take dozens of cycles.
void separate_full_groups(Context& context) {
  const auto retag = [&](const auto& is_chosen, Tag tag) {
    map_nodes(context.body(), [&](Node&& node, Block& result) {
      if (auto* loop = as<For>(node);
          loop != nullptr && trip_count(*loop) && is_chosen(loop->tag)) {
        loop->tag = tag;
      }
      result.push_back(std::move(node));
    });
  };
  constexpr Tag work_items{TagKind::ilp, partial_tile + 1};
  retag([](Tag tag) { return tag.kind == TagKind::local; }, work_items);
  separate_full_tiles(context);
  retag([&](Tag tag) { return tag == work_items; }, {});
}

}  // namespace

void serialize_work_items(lowered::Program& program) {
  program.offset_type = int64;
  for (lowered::Launch& launch : program.launches) {
    Context context(program, launch);
    normalize(context);
    loop_over_work_items(context);
    if (program.target.backend == Backend::opencl) {
      separate_full_groups(context);
    }
    Substitution ids;
    for (std::size_t axis = 0; axis < 3; ++axis) {
      ids.emplace(context.group(axis), Expr(ExprNode{.op = Op::group_id,
                                                     .type = int64,
                                                     .integer = static_cast<std::int64_t>(axis)}));
    }
    lowered::map_expressions(launch.body, [&](const Expr& expr) { return substitute(expr, ids); });
    launch.group_size = {1, 1, 1};
    if (program.target.backend == Backend::opencl) {  // In C, `omp simd` relies on the mark.
      drop_local_atomics(launch);
    }
  }
}

std::vector<std::vector<Part>> optimize(lowered::Program& program) {
  std::vector<std::vector<Part>> parts;
  for (lowered::Launch& launch : program.launches) {
    Context context(program, launch);
    const bool is_traced = program.kernel.options().trace_assignments ||
                           program.kernel.options().trace_assignment_values;
    using Passes = std::span<void (*const)(Context&)>;
    for (const auto pass : is_traced ? Passes(to_loops) : Passes(to_vectors)) {
      pass(context);
    }
    parts.push_back(outline(context));
  }
  program.offset_type = int64;
  return parts;
}

}  // namespace treadle::cpu
