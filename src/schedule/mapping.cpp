#include "schedule/mapping.hpp"

#include <algorithm>
#include <bit>
#include <unordered_map>

#include "support/format.hpp"
#include "transform/editing.hpp"
#include "treadle/analysis/iteration.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/support/error.hpp"
#include "treadle/transform/loops.hpp"
#include "treadle/transform/staging.hpp"
#include "treadle/transform/variables.hpp"

namespace treadle::schedule {

std::int64_t scaled(std::int64_t value, int doublings) {
  return std::max<std::int64_t>(doublings >= 0 ? value << doublings : value >> -doublings, 1);
}

std::int64_t power_above(std::int64_t value) {
  return static_cast<std::int64_t>(
      std::bit_ceil(static_cast<std::uint64_t>(std::max<std::int64_t>(value, 1))));
}

Steps::Parts Steps::split(Symbol iname, std::int64_t length, const std::string& outer_tag,
                          const std::string& inner_tag, std::pair<int, int> slabs) {
  if (extent_of(kernel_, iname).most.value_or(length + 1) <= length) {
    tag(iname, inner_tag);
    return {{}, iname};
  }
  if (length == 1) {
    tag(iname, outer_tag);
    return {iname, {}};
  }
  KernelEditor names(kernel_);
  const Parts parts{names.fresh_name(iname.str() + "_outer"),
                    names.fresh_name(iname.str() + "_inner")};
  const auto unless_usual = [&](Symbol part, const char* suffix) {
    return part.str() == iname.str() + suffix ? Symbol() : part;
  };
  kernel_ = split_iname(kernel_, iname, length,
                        {.outer_iname = unless_usual(parts.outer, "_outer"),
                         .inner_iname = unless_usual(parts.inner, "_inner"),
                         .outer_tag = outer_tag,
                         .inner_tag = inner_tag,
                         .slabs = slabs});
  return parts;
}

void Steps::tag(Symbol iname, const std::string& tag) {
  if (!iname.empty() && !tag.empty()) {
    kernel_ = tag_inames(kernel_, iname.str() + ":" + tag);
  }
}

void Steps::nest(Symbols inames) {
  std::erase_if(inames, [&](Symbol iname) {
    return iname.empty() || kernel_.loop(iname).tag.is_hardware() ||
           kernel_.loop(iname).tag.is_lane();
  });
  const auto is_in_order = [&](Symbol outer, Symbol inner) {
    const Loop& a = kernel_.loop(outer);
    const Loop& b = kernel_.loop(inner);
    return !a.root.empty() && a.root == b.root && a.path < b.path;
  };
  if (std::ranges::adjacent_find(inames, std::not_fn(is_in_order)) != inames.end()) {
    kernel_ = reorder_loops(kernel_, inames);
  }
}

Steps::Fill Steps::stage(const NestAccess& access, const Crossing& crossing, const Symbols& swept,
                         Rows rows, std::int64_t padding) {
  const std::string array = access.expr->name.str();
  KernelEditor names(kernel_);
  const Symbol tile = names.fresh_name(array + "_tile");
  PrefetchOptions options{.temporary_name = tile,
                          .temporary_address_space = AddressSpace::local,
                          .within = "id:" + access.statement.str()};
  Fill fill;
  bool lanes_come_last = false;
  for (const Expr& index : access.expr->operands) {
    const Symbol iname =
        names.fresh_name(fmt::format("{}_{}", array, options.dim_arg_names.size()));
    options.dim_arg_names.push_back(iname);
    if (mentions_any(index, {crossing.lanes->name, crossing.other->name})) {
      lanes_come_last = mentions(index, crossing.lanes->name);
      (lanes_come_last ? fill.lanes : fill.crossing) = iname;
    }
  }
  Symbols loops = swept;
  std::erase(loops, Symbol());
  kernel_ = add_prefetch(kernel_, array, loops, options);
  if (kernel_.variable(tile).axes.size() != 2) {
    throw Error(ErrorCode::transform,
                fmt::format("the tile of '{}' does not have two axes", array));
  }
  const bool last_is_fastest = lanes_come_last == (rows == Rows::transposed);
  const std::int64_t row =
      constant_index(kernel_.variable(tile).axes.at(last_is_fastest ? 1 : 0).extent).value_or(1);
  const std::int64_t stride = (ceil_div(row, padding) | 1) * padding;
  kernel_ = tag_array_axes(kernel_, {tile},
                           last_is_fastest ? fmt::format("stride:{},stride:1", stride)
                                           : fmt::format("stride:1,stride:{}", stride));
  return fill;
}

Crossing crossing_of(const Nest& nest, const NestLoop* lanes) {
  Crossing crossing{lanes, crossing_loop(nest, lanes)};
  const auto jumps = [&](const NestAccess& access) {
    return std::abs(access.stride(crossing.lanes)) > 1 && access.stride(crossing.other) == 1;
  };
  if (std::ranges::any_of(nest.accesses,
                          [&](const NestAccess& a) { return a.is_write && jumps(a); })) {
    std::swap(crossing.lanes, crossing.other);
  }
  for (const NestAccess& access : nest.accesses) {
    const auto axes_along = [&](const Symbols& inames) {
      return std::ranges::count_if(access.expr->operands,
                                   [&](const Expr& index) { return mentions_any(index, inames); });
    };
    const auto is_same_array = [&](const NestAccess& other) {
      return other.expr->name == access.expr->name;
    };
    if (!access.is_write && jumps(access) &&
        std::ranges::all_of(access.expr->operands, is_quasi_affine) && access.loop->in_band &&
        access.stride(crossing.lanes) != irregular && crossing.lanes->trips > 1 &&
        std::ranges::count_if(nest.accesses, is_same_array) == 1 &&
        axes_along({crossing.lanes->name}) == 1 &&
        axes_along({crossing.lanes->name, crossing.other->name}) == 2) {
      crossing.loads.push_back(&access);
    }
  }
  return crossing;
}

void Steps::unroll_short_loops(const Nest& nest) {
  constexpr std::int64_t longest = 11;
  constexpr double most_operations = 400;
  std::unordered_map<const NestLoop*, double> inside;
  for (auto loop = nest.loops.rbegin(); loop != nest.loops.rend(); ++loop) {
    const Loop* present = kernel_.find_loop(loop->name);
    const double size = (inside[&*loop] + loop->operations + 1) * static_cast<double>(loop->trips);
    const bool unrolls = present != nullptr && present->tag.kind == TagKind::none &&
                         !loop->in_band && loop->is_static && loop->most == loop->trips &&
                         loop->trips <= longest && size <= most_operations;
    if (unrolls) {
      tag(loop->name, "unr");
    }
    inside[loop->parent] += unrolls ? size : most_operations;
  }
}

std::pair<int, int> edge_slabs(const Nest& nest, const NestLoop* loop) {
  const auto bends = [&](const Expr& node) {
    return (node.is(Op::modulo) || node.is(Op::minimum) || node.is(Op::maximum) ||
            node.is(Op::select) || node.is(Op::call)) &&
           mentions(node, loop->name);
  };
  const bool has_edges = std::ranges::any_of(nest.accesses, [&](const NestAccess& access) {
    return access.stride(loop) != irregular && any_node(access.expr, bends);
  });
  return has_edges ? std::pair(1, 1) : std::pair(0, 0);
}

bool can_reduce_across_groups(const Nest& nest, const NestLoop* reduction) {
  if (reduction == nullptr || !nest.scans.empty() ||
      std::ranges::any_of(nest.loops,
                          [](const NestLoop& loop) { return loop.in_band && !loop.is_free; })) {
    return false;
  }
  // Whatever else the nest computed in private would not outlive the first launch.
  return std::ranges::all_of(nest.statements, [&](const Statement* statement) {
    const Symbols read = read_names(*statement);
    const bool is_second_stage = contains(bound_inames(*statement), reduction->name) &&
                                 std::ranges::none_of(nest.statements, [&](const Statement* other) {
                                   return !contains(other->within, reduction->name) &&
                                          other != statement &&
                                          contains_any(read, written_names(*other));
                                 });
    return contains(statement->within, reduction->name) || is_second_stage;
  });
}

}  // namespace treadle::schedule
