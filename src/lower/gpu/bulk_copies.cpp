#include "lower/gpu/bulk_copies.hpp"

#include <algorithm>
#include <ranges>

#include "lower/gpu/runs.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/ir/matrix_instruction.hpp"

namespace treadle::gpu {
namespace {

/// The halves in a swizzled line, and in the 16 bytes by which the engine counts.
constexpr std::int64_t line_elements = 64;
constexpr std::int64_t unit_elements = 8;
constexpr std::int64_t most_box_rows = 256;
constexpr std::int64_t most_boxes = 16;

bool feeds_warpgroups(const Assign& assignment) {
  return is_matrix_update(assignment) && matrix_instruction(assignment.instruction.str()).unit ==
                                             MatrixInstruction::Unit::warpgroup;
}

/// The offset of each iteration in a dense array.
Linear dense_offset(const Fill& fill) {
  Linear dense;
  std::int64_t count = 1;
  for (const Fill::Dimension& dimension : fill.dimensions | std::views::reverse) {
    dense.terms.push_back({variable(dimension.iname), count});
    count *= dimension.length;
  }
  return dense;
}

Assign whole_tile(const Expr& target, const Expr& source, std::int64_t count) {
  return {.target = target,
          .value = intrinsic(Intrinsic::whole_tile, {source, count * target->type.bytes()},
                             target->type),
          .asynchronous = true};
}

bool add_piece(Work& work, const Fill& fill, BulkCopies& result) {
  const Assign& copy = fill.assignment;
  const Linear dense = dense_offset(fill);
  const std::int64_t count = dense.terms.back().coefficient * fill.dimensions[0].length;
  const Linear start = linear_of(copy.value.operand(0)).add(dense, -1);
  const auto is_whole_tiles = [&](const Linear::Term& term) {
    return known_factor(term) % count == 0 &&
           std::ranges::none_of(fill.dimensions, [&](const Fill::Dimension& each) {
             return mentions(term.atom, each.iname);
           });
  };
  result.copies.emplace_back(whole_tile(with_operands(copy.target, {work.index(0)}),
                                        with_operands(copy.value, {to_expr(start)}), count));
  return start.constant % count == 0 && std::ranges::all_of(start.terms, is_whole_tiles);
}

/// What one iteration of `loop` adds to `index`, if that is the same throughout the launch.
std::optional<Expr> slope_of(const Work& work, const Expr& index, Symbol loop) {
  Expr slope = work.index(0);
  for (const auto& [atom, coefficient] : linear_of(index).terms) {
    if (!mentions(atom, loop)) {
      continue;
    }
    Expr own = work.index(coefficient);
    if (!atom.is(Op::variable)) {
      const std::size_t fixed = work.is_invariant(atom.operand(0)) ? 0 : 1;
      const auto inner = atom.is(Op::multiply) && work.is_invariant(atom.operand(fixed))
                             ? slope_of(work, atom.operand(1 - fixed), loop)
                             : std::nullopt;
      if (!inner) {
        return {};
      }
      own = own * atom.operand(fixed) * *inner;
    }
    slope = slope + own;
  }
  return simplify_index(slope);
}

/// Where a box starts along an axis of its matrix, and how long that is.
struct BoxAxis {
  Expr start;
  Expr extent;
};

/// Takes from `conditions` the upper bound on a dimension. One with none is a matrix by itself.
std::optional<BoxAxis> take_axis(const Work& work, const Fill::Dimension& dimension,
                                 Exprs& conditions) {
  const auto names_it = [&](const Expr& part) { return mentions(part, dimension.iname); };
  const auto bound = std::ranges::find_if(conditions, names_it);
  if (bound == conditions.end()) {
    return BoxAxis{work.index(0), work.index(dimension.length)};
  }
  const Expr& part = *bound;
  if (std::ranges::count_if(conditions, names_it) > 1 ||
      !(part.is(Op::less) || part.is(Op::less_equal)) ||
      stride_along(part.operand(0) - part.operand(1), dimension.iname) != 1) {
    return {};
  }
  const Linear gap = linear_of(substitute(part.operand(0) - part.operand(1), dimension.iname, 0));
  Linear fixed{.constant = gap.constant - (part.is(Op::less) ? 0 : 1)};
  conditions.erase(bound);
  Linear start;
  for (const Linear::Term& term : gap.terms) {
    (work.is_invariant(term.atom) ? fixed : start).terms.push_back(term);
  }
  return BoxAxis{work.index(0) + to_expr(start), to_expr(Linear{}.add(fixed, -1))};
}

/// The last two dimensions make a box, and the others are unrolled. The matrix has a third axis
/// that counts 16 bytes, which takes whatever else the subscript adds.
bool add_boxes(Work& work, const Fill& fill, BulkCopies& result) {
  const Assign& copy = fill.assignment;
  const Expr source = is_padded(copy.value) ? copy.value.operand(1) : copy.value;
  Exprs conditions = is_padded(copy.value) ? conjuncts(copy.value.operand(0)) : Exprs{};
  const Fill::Dimension& along = fill.dimensions.back();
  const Fill::Dimension& down = fill.dimensions.end()[-2];
  if (!work.is_global(source) || work.parameter(source->name)->is_written ||
      source->type.bytes() != 2 || reads_memory(source.operand(0)) || work.index_type() != int32 ||
      along.length != line_elements || down.length % 8 != 0 || down.length > most_box_rows) {
    return false;
  }
  const auto aligned = Run{work, along.iname, unit_elements}.is_aligned_vector(source);
  const auto stride = slope_of(work, source.operand(0), down.iname);
  const auto x = take_axis(work, along, conditions);
  const auto y = take_axis(work, down, conditions);
  const auto is_whole_units = [](const Linear::Term& term) {
    return known_factor(term) % unit_elements == 0;
  };
  if (!aligned || !stride || !x || !y || mentions(x->start, down.iname) ||
      !std::ranges::all_of(linear_of(x->start).terms, is_whole_units)) {
    return false;
  }
  add_conditions(result.conditions, *aligned);
  add_conditions(result.conditions, {work.index(0) < *stride});
  const Expr rest = source.operand(0) - *stride * y->start - x->start;
  const Expr box = intrinsic(
      Intrinsic::box,
      {intrinsic(Intrinsic::matrix,
                 {variable(source->name, uint64), *stride, x->extent, y->extent, down.length}),
       x->start,
       conditions.empty() ? y->start
                          : select(all_of(conditions), y->start, work.index(-most_box_rows)),
       binary(Op::quotient, rest, work.index(unit_elements))});
  Block copies = block_of(whole_tile(copy.target, box, down.length * line_elements));
  for (const Fill::Dimension& dimension : fill.dimensions) {
    Block unrolled;
    for (std::int64_t k = 0; k < (&dimension < &down ? dimension.length : 1); ++k) {
      Block one = copies;
      substitute(one, {{dimension.iname, work.index(k)}});
      append(unrolled, std::move(one));
    }
    if (copies = std::move(unrolled); std::ssize(copies) > most_boxes) {
      return false;
    }
  }
  append(result.copies, std::move(copies));
  return true;
}

}  // namespace

std::optional<BulkCopies> as_bulk_copies(Work& work, const std::vector<Fill>& fills) {
  if (fills.empty() || std::ranges::none_of(work.body(), [](const Node& node) {
        return has_assignment(node, feeds_warpgroups);
      })) {
    return {};
  }
  BulkCopies result;
  for (const Fill& fill : fills) {
    const Assign& copy = fill.assignment;
    if (!fill.guards.empty() || fill.dimensions.size() < 2 ||
        work.swizzle_bytes(copy.target->name) != 2 * line_elements ||
        work.kernel().variable(copy.target->name).stages < 2 ||
        constant_index(copy.target.operand(0) - to_expr(dense_offset(fill))) != 0) {
      return {};
    }
    const bool is_swizzled = work.is_global(copy.value) && work.swizzle_bytes(copy.value->name) > 0;
    if (is_swizzled ? !add_piece(work, fill, result)
                    : !work.options().has_tensor_maps || !add_boxes(work, fill, result)) {
      return {};
    }
  }
  return result;
}

Exprs matrices_of(const lowered::Launch& launch) {
  Exprs matrices;
  visit_parts(launch.body, [&](const Expr& part) {
    if (is(part, Intrinsic::matrix) && std::ranges::count(matrices, part) == 0) {
      matrices.push_back(part);
    }
  });
  return matrices;
}

}  // namespace treadle::gpu
