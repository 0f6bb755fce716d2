#include "treadle/ops/gimmik.hpp"

#include <algorithm>

#include "schedule/fixed_arrays.hpp"
#include "support/format.hpp"
#include "treadle/emit/emit.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/lower/lower.hpp"
#include "treadle/parse/variables.hpp"
#include "treadle/support/error.hpp"
#include "treadle/transform/loops.hpp"
#include "treadle/transform/registry.hpp"
#include "treadle/transform/settings.hpp"
#include "treadle/transform/variables.hpp"

namespace treadle::gimmik {
namespace {

/// What every CUDA and OpenCL device allows a group with no special request.
constexpr std::int64_t portable_local_bytes = 48 << 10;

Kernel with_leading_dimensions(const Kernel& product, const Names& order) {
  KernelEditor editor(product);
  for (const std::string name : {"b", "c"}) {
    Variable array = product.variable(name);
    array.axes[0].stride = variable("ld" + name);
    array.axes[1].stride = 1;
    editor.set(value_arg("ld" + name, int32));
    editor.set(std::move(array));
  }
  return set_argument_order(assume(editor.finish(), "ldb >= n and ldc >= n"), order);
}

/// With one launch even if there is nothing to compute, so that there is a function to call.
lowered::Program lowered_for_export(const Kernel& kernel, const Target& target, bool is_baked) {
  lowered::Program program = lower(kernel, target, {.wide_offsets = !is_baked, .exported = true});
  if (program.launches.empty()) {
    lowered::Launch& launch = program.launches.emplace_back();
    launch.name = kernel.name();
    launch.groups = {1, 1, 1};
    for (const Variable* argument : kernel.arguments()) {
      using Kind = lowered::Parameter::Kind;
      launch.parameters.push_back(
          {argument->name, argument->axes.empty() ? Kind::value : Kind::array, argument->dtype});
    }
  }
  return program;
}

/// The user's compiler makes the vectors, of a width that we do not know, from loops with no guard.
Kernel tiled_for_c(const Kernel& kernel, bool is_small) {
  const int lanes = static_cast<int>(64 / kernel.variable("c").dtype.bytes());
  const Kernel tiled = tile_operators(kernel, "e",
                                      {.lanes = lanes,
                                       .lane_tag = "vec",
                                       .columns = is_small ? 1 : 2,
                                       .rows = is_small ? 0 : 6,
                                       .pack_from = 4096});
  KernelEditor editor(tiled);
  Loop tiles = tiled.loop("e_tile");
  tiles.trailing_slabs = 1;
  editor.set(std::move(tiles));
  return editor.finish().recorded_as(kernel, tiled.steps().back());
}

Kernel by_columns(const Kernel& kernel, const Target& target) {
  if (target.backend == Backend::cpu) {
    return reorder_loops(split_iname(kernel, "e", 256, {.outer_tag = "g.0"}),
                         kernel.find_loop("i") != nullptr ? "i, e_inner" : "e_inner");
  }
  return split_iname(kernel, "e", 64, {.outer_tag = "g.0", .inner_tag = "l.0"});
}

}  // namespace

std::string generate_kernel(const HostArray& a, const ConstantMatmulOptions& options,
                            const Target& target) {
  const Kernel kernel =
      with_leading_dimensions(make_constant_matmul(a, options), "b, c, n, ldb, ldc");
  if (target.backend == Backend::cpu) {
    return emit(lowered_for_export(by_columns(kernel, target), target, false), {.exported = true})
        .text;
  }
  lowered::Program program = lowered_for_export(tag_inames(kernel, "e:g.0"), target, false);
  lowered::Launch& launch = program.launches.front();
  const Expr column(ExprNode{.op = Op::group_id, .type = program.offset_type});
  launch.body = {lowered::If{column < cast(program.offset_type, variable("n", int32)),
                             std::move(launch.body)}};
  return emit(program, {.exported = true, .any_group_size = true}).text;
}

Variants::Variants(const HostArray& a, const ConstantMatmulOptions& options, const Target& target,
                   const std::optional<BakedSizes>& sizes)
    : target_(target), is_baked_(sizes) {
  target_.local_memory_bytes = std::min(target.local_memory_bytes, portable_local_bytes);
  Kernel kernel = with_leading_dimensions(make_constant_matmul(a, options), "n, b, ldb, c, ldc");
  if (sizes) {
    if (sizes->n < 1 || sizes->ldb < sizes->n || sizes->ldc < sizes->n) {
      throw Error(ErrorCode::argument_value,
                  fmt::format("n = {} must be positive, and at most ldb = {} and ldc = {}",
                              sizes->n, sizes->ldb, sizes->ldc));
    }
    kernel = fix_parameters(kernel, {{"n", sizes->n}, {"ldb", sizes->ldb}, {"ldc", sizes->ldc}});
  }
  const schedule::Problem problem = schedule::make_problem(kernel, target_, {});
  if (target.backend != Backend::cpu) {
    kernels_ = schedule::tiled_operators(problem);
  } else if (kernel.find_loop("j") == nullptr && kernel.find_loop("e") != nullptr &&
             a.shape()[0] > 0) {
    constexpr std::int64_t most_straight_entries = 2500;
    kernels_.push_back(tiled_for_c(kernel, a.size() <= most_straight_entries));
  }
  if (kernels_.empty()) {
    kernels_.push_back(by_columns(kernel, target_));
  }
}

Variant Variants::at(std::size_t index) const {
  const Kernel& kernel = kernels_.at(index);
  const lowered::Program program = lowered_for_export(kernel, target_, is_baked_);
  const lowered::Launch& launch = program.launches.front();
  const Source source = emit(program, {.exported = true});
  const Step step = kernel.steps().back();
  Variant variant{.source = source.text,
                  .schedule = to_string(step),
                  .block = launch.group_size,
                  .columns_per_group = launch.group_size[0],
                  .dynamic_local_bytes = source.entry_points.front().scratch_bytes};
  for (const auto& [name, value] : step.keywords) {
    variant.columns_per_group *= name == "columns" ? std::get<std::int64_t>(value.data) : 1;
  }
  for (const lowered::Storage& storage : launch.storage) {
    if (storage.space == AddressSpace::local && variant.dynamic_local_bytes == 0) {
      variant.local_bytes += storage.type.bytes() * constant_index(storage.size).value_or(1);
    }
  }
  return variant;
}

}  // namespace treadle::gimmik
