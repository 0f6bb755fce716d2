#include "treadle/transform/grid.hpp"

#include "treadle/analysis/iteration.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/transform/callees.hpp"
#include "treadle/transform/loops.hpp"
#include "treadle/transform/rules.hpp"

namespace treadle {

GridSize get_grid_size_upper_bounds(const Kernel& kernel) {
  const Kernel placed = assign_automatic_axes(expand_subst(inline_callees(kernel)));
  GridSize size;
  for (const Loop* loop : placed.loops()) {
    if (!loop->tag.is_hardware() || placed.users_of(loop->name).empty()) {
      continue;
    }
    Exprs& lengths = loop->tag.kind == TagKind::group ? size.groups : size.work_items;
    const auto axis = static_cast<std::size_t>(loop->tag.axis);
    if (lengths.size() <= axis) {
      lengths.resize(axis + 1, 1);
    }
    const LoopExtent extent = extent_of(placed, loop->name);
    const Expr length = extent.most ? Expr(*extent.most) : extent.last - extent.first + 1;
    Expr& longest = lengths[axis];
    longest = simplify_index(as_integer(longest) == 1 ? length : maximum(longest, length));
  }
  return size;
}

}  // namespace treadle
