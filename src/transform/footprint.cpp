#include "transform/footprint.hpp"

#include <algorithm>
#include <limits>

#include "analysis/lattice.hpp"
#include "analysis/survey.hpp"
#include "support/format.hpp"
#include "treadle/analysis/accesses.hpp"
#include "treadle/analysis/iteration.hpp"
#include "treadle/ir/linear.hpp"

namespace treadle {
namespace {

void add_new(Exprs& list, const Expr& expr) {
  if (std::ranges::find(list, expr) == list.end()) {
    list.push_back(expr);
  }
}

Expr without_constant(const Expr& index) {
  Linear linear = linear_of(index);
  linear.constant = 0;
  return to_expr(linear);
}

/// `slack >= 0` with the positive terms on one side and the negative ones on the other.
Expr not_negative(const Expr& slack) {
  const Linear linear = linear_of(slack);
  Linear left;
  Linear right;
  for (const Linear::Term& term : linear.terms) {
    (term.coefficient < 0 ? left : right).terms.push_back({term.atom, std::abs(term.coefficient)});
  }
  right.constant = linear.constant;
  return to_expr(left) <= to_expr(right);
}

Symbols loops_in(const Kernel& kernel, const Expr& expr) {
  Symbols names = free_names(expr);
  std::erase_if(names, [&](Symbol name) { return kernel.find_loop(name) == nullptr; });
  return names;
}

/// Whether `slack` can bound a loop over the offsets. A term that is not affine, such as the start
/// of a chunk, is as good as a constant there if it holds no offset.
bool can_bound_offsets(const Kernel& kernel, const Expr& slack) {
  return std::ranges::all_of(linear_of(slack).terms, [&](const Linear::Term& term) {
    return is_quasi_affine(term.atom) || is_on_indices(kernel, term.atom);
  });
}

}  // namespace

Footprint::Footprint(const Kernel& kernel, Symbol name, const std::vector<UseSite>& uses,
                     Symbols still)
    : kernel_(kernel), name_(name), still_(std::move(still)) {
  for (const UseSite& use : uses) {
    auto region = std::ranges::find_if(regions_, [&](const Region& each) {
      return each.loops == use.loops && each.guards == use.guards;
    });
    if (region == regions_.end()) {
      region = regions_.insert(region, {use.loops, use.guards, facts_of(kernel, use)});
      append(region->loops, use.ranges);
      for (const Expr& guard : use.ranges.empty() ? use.guards : Exprs{}) {
        has_data_guards_ =
            has_data_guards_ || !is_static(kernel, guard) ||
            slacks_of(guard.is(Op::logical_not) ? guard.operand(0) : guard).size() != 1;
      }
    }
    points_.push_back({&*region, use.indices});
  }
  for (std::size_t axis = 0; axis < uses.front().indices.size(); ++axis) {
    sides_.push_back(side(axis));
  }
}

Symbol Footprint::offset(std::size_t axis) { return fmt::format("#{}", axis); }

Range Footprint::range(const Point& point, const Expr& index) {
  // The uses of a stencil differ only in their constants, and share one question.
  Linear linear = linear_of(index);
  const std::int64_t constant = std::exchange(linear.constant, 0);
  if (linear.terms.empty()) {
    return {constant, constant};
  }
  const auto [entry, is_new] = point.region->ranges.try_emplace(to_expr(linear));
  if (is_new) {
    entry->second = range_of(entry->first, point.region->facts);
  }
  Range range = entry->second;
  if (range.lowest && range.highest && *range.lowest > *range.highest) {
    range = {0, 0};
  }
  for (auto* end : {&range.lowest, &range.highest}) {
    *end = *end ? std::optional(**end + constant) : std::nullopt;
  }
  return range;
}

Range Footprint::range_from(std::size_t axis, const Expr& base) const {
  Range all = range(points_.front(), points_.front().indices[axis] - base);
  for (const Point& point : points_) {
    const auto [lowest, highest] = range(point, point.indices[axis] - base);
    all.lowest = all.lowest && lowest ? std::min(all.lowest, lowest) : std::nullopt;
    all.highest = all.highest && highest ? std::max(all.highest, highest) : std::nullopt;
  }
  return all;
}

/// Lower bounds of the index in terms of the loops that stand still, or upper bounds of its
/// distance from `base` in terms of sizes; each up to a constant.
Exprs Footprint::bound_candidates(std::size_t axis, const Expr& base, bool upper) const {
  Exprs candidates;
  std::vector<std::pair<const Region*, Expr>> seen;
  for (const Point& point : points_) {
    const std::pair key{point.region, without_constant(point.indices[axis] - base)};
    if (std::ranges::find(seen, key) != seen.end()) {
      continue;
    }
    seen.push_back(key);
    Symbols moving = point.region->loops;
    std::erase_if(moving, [&](Symbol iname) { return !upper && contains(still_, iname); });
    const Bounds bounds = bounds_of(key.second, point.region->facts, moving);
    for (const Expr& bound : upper ? bounds.upper : bounds.lower) {
      if (!mentions_any(bound, moving) && contains_all(still_, loops_in(kernel_, bound)) &&
          (!upper || is_static(kernel_, bound))) {
        add_new(candidates, without_constant(bound));
      }
    }
  }
  return candidates;
}

std::optional<Footprint::Side> Footprint::constant_side(std::size_t axis,
                                                        const Exprs& bases) const {
  std::optional<Side> best;
  for (const Expr& base : bases) {
    const auto [lowest, highest] = range_from(axis, base);
    if (lowest && highest && (!best || *highest - *lowest + 1 < best->extent->integer)) {
      best = {simplify_index(base + *lowest), *highest - *lowest + 1};
    }
  }
  return best;
}

std::optional<Footprint::Side> Footprint::symbolic_side(std::size_t axis,
                                                        const Exprs& bases) const {
  for (const Expr& base : bases) {
    const std::optional<std::int64_t> lowest = range_from(axis, base).lowest;
    if (!lowest) {
      continue;
    }
    for (const Expr& top : bound_candidates(axis, base, true)) {
      if (const auto excess = range_from(axis, base + top).highest) {
        return Side{simplify_index(base + *lowest), simplify_index(top + (*excess - *lowest + 1))};
      }
    }
  }
  return std::nullopt;
}

Footprint::Side Footprint::side(std::size_t axis) const {
  const Expr& first = points_.front().indices[axis];
  const auto stands_still = [&](const Expr& expr) {
    return std::ranges::all_of(points_.front().region->loops, [&](Symbol iname) {
      return contains(still_, iname) || !mentions(expr, iname);
    });
  };
  const auto is_same = [&](const Point& point) { return point.indices[axis] == first; };
  if (stands_still(first) && std::ranges::all_of(points_, is_same)) {
    return {first, 1};
  }
  Linear fixed = linear_of(without_constant(first));
  std::erase_if(fixed.terms, [&](const Linear::Term& term) { return !stands_still(term.atom); });
  Exprs bases{0};
  add_new(bases, to_expr(fixed));
  for (const Expr& bound : bound_candidates(axis, 0, false)) {
    if (can_bound_offsets(kernel_, bound)) {  // `cover` can keep no other box in its array.
      add_new(bases, bound);
    }
  }
  if (const std::optional<Side> found = constant_side(axis, bases)) {
    return *found;
  }
  std::rotate(bases.begin(), bases.begin() + 1, bases.end());
  if (const std::optional<Side> found = symbolic_side(axis, bases)) {
    return *found;
  }
  refuse(kernel_, fmt::format("index {} of '{}', {}, has no known bounds", axis, name_, first),
         "sweep only loops on which the index depends affinely, or give a footprint");
}

Exprs Footprint::indices() const {
  Exprs all;
  for (std::size_t axis = 0; axis < sides_.size(); ++axis) {
    const Side& side = sides_[axis];
    all.push_back(side.is_trivial() ? side.base
                                    : simplify_index(side.base + variable(offset(axis))));
  }
  return all;
}

Exprs Footprint::stored_at(const Exprs& indices) const {
  Exprs all;
  for (std::size_t axis = 0; axis < sides_.size(); ++axis) {
    if (!sides_[axis].is_trivial()) {
      all.push_back(simplify_index(indices[axis] - sides_[axis].base));
    }
  }
  return all;
}

Exprs Footprint::shape() const {
  Exprs extents;
  for (const Side& side : sides_) {
    if (!side.is_trivial()) {
      extents.push_back(side.extent);
    }
  }
  return extents;
}

Substitution Footprint::offsets_at(const Exprs& indices) const {
  Substitution offsets;
  for (std::size_t axis = 0; axis < sides_.size(); ++axis) {
    if (!sides_[axis].is_trivial()) {
      offsets.emplace(offset(axis), indices[axis] - sides_[axis].base);
    }
  }
  return offsets;
}

std::optional<std::int64_t> Footprint::least(const Expr& slack) const {
  std::int64_t least = std::numeric_limits<std::int64_t>::max();
  for (const Point& point : points_) {
    const auto lowest = range(point, substitute(slack, offsets_at(point.indices))).lowest;
    if (!lowest) {
      return std::nullopt;
    }
    least = std::min(least, *lowest);
  }
  return least;
}

/// The conditions that tie the offsets to a use, and the loops that move within `outer`.
std::pair<Exprs, Symbols> Footprint::relation(const Point& point, const Symbols& outer) const {
  Exprs facts = point.region->facts;
  const Substitution offsets = offsets_at(point.indices);
  for (std::size_t axis = 0; axis < sides_.size(); ++axis) {
    if (const auto found = offsets.find(offset(axis)); found != offsets.end()) {
      facts.push_back(equal(variable(found->first), found->second));
    }
  }
  Symbols moving = point.region->loops;
  std::erase_if(moving, [&](Symbol iname) { return contains(outer, iname); });
  return {facts, moving};
}

/// The faces of each use's own footprint, up to their constants.
Exprs Footprint::shadows(const Symbols& outer) const {
  Exprs faces;
  std::vector<std::pair<const Region*, Exprs>> seen;
  for (const Point& point : points_) {
    std::pair<const Region*, Exprs> key{point.region, {}};
    std::ranges::transform(stored_at(point.indices), std::back_inserter(key.second),
                           without_constant);
    if (std::ranges::find(seen, key) != seen.end()) {
      continue;
    }
    seen.push_back(key);
    const auto [facts, moving] = relation(point, outer);
    for (const Expr& condition : project_out(facts, moving)) {
      for (const Expr& slack : slacks_of(condition)) {
        if (can_bound_offsets(kernel_, slack)) {
          add_new(faces, without_constant(slack));
        }
      }
    }
  }
  return faces;
}

/// Slacks that keep each subscript of `value` inside its array, where that is a matter of the
/// offsets and the outer loops alone.
Exprs Footprint::array_limits(const Symbols& outer, const Expr& value) const {
  Exprs slacks;
  const std::function<void(const Expr&)> look = [&](const Expr& node) {
    const Variable* array = node.is(Op::subscript) ? kernel_.find_variable(node->name) : nullptr;
    for (std::size_t k = 0; array != nullptr && k < array->axes.size() && k < node->operands.size();
         ++k) {
      const Expr& index = node.operand(k);
      const Expr& extent = array->axes[k].extent;
      if (can_bound_offsets(kernel_, index) && contains_all(outer, loops_in(kernel_, index))) {
        add_new(slacks, index);
        if (!extent.null() && is_quasi_affine(extent)) {
          add_new(slacks, simplify_index(extent - 1 - index));
        }
      }
    }
    // What is read under a condition or in a reduction may never be read.
    const bool is_lazy = node.is(Op::select) || node.is(Op::logical_and) || node.is(Op::logical_or);
    if (is_lazy) {
      look(node.operand(0));
    } else if (!node.is(Op::reduce)) {
      std::ranges::for_each(node->operands, look);
    }
  };
  look(value);
  return slacks;
}

Exprs Footprint::cover(const Symbols& outer, const Expr& value) const {
  Exprs box;
  for (std::size_t axis = 0; axis < sides_.size(); ++axis) {
    if (!sides_[axis].is_trivial()) {
      box.push_back(0 <= variable(offset(axis)));
      box.push_back(variable(offset(axis)) < sides_[axis].extent);
    }
  }
  Exprs conditions;
  for (const Expr& face : shadows(outer)) {
    if (const auto lowest = least(face)) {
      add_new(conditions, not_negative(face - *lowest));
    }
  }
  // Where the uses' footprints are not one convex set, their cover can reach past an array.
  if (points_.size() > 1 || has_data_guards_) {
    for (const Expr& slack : array_limits(outer, value)) {
      if (has_data_guards_ || least(slack).value_or(-1) >= 0) {
        add_new(conditions, not_negative(slack));
      }
    }
  }
  Exprs known = facts_within(kernel_, outer);
  append(known, box);
  append(box, without_implied(conditions, known));
  return box;
}

bool Footprint::is_exact(const Exprs& cover, const Symbols& outer) const {
  const auto [facts, moving] = relation(points_.front(), outer);
  const std::optional<Exprs> reached = eliminate_exists(facts, moving);
  Exprs known = facts_within(kernel_, outer);
  append(known, cover);
  return reached && points_.front().region->guards.empty() &&
         std::ranges::all_of(*reached, [&](const Expr& claim) { return implies(known, claim); });
}

bool Footprint::holds_at(const Exprs& conditions, const UseSite& use) const {
  const Exprs facts = facts_of(kernel_, use);
  for (std::size_t axis = 0; axis < sides_.size(); ++axis) {
    const Side& side = sides_[axis];
    if (side.is_trivial() && side.base != use.indices[axis] &&
        !implies(facts, equal(side.base, use.indices[axis]))) {
      return false;
    }
  }
  const Substitution offsets = offsets_at(use.indices);
  return std::ranges::all_of(conditions, [&](const Expr& condition) {
    return implies(facts, substitute(condition, offsets));
  });
}

void spread_over(const Kernel& kernel, KernelEditor& editor, const Footprint& footprint,
                 const Exprs& cover, const std::vector<Loop>& loops, Statement& statement) {
  Substitution offsets;
  Domain domain;
  for (std::size_t k = 0; k < loops.size(); ++k) {
    if (!footprint.sides()[k].is_trivial()) {
      offsets.emplace(Footprint::offset(k), variable(loops[k].name));
      statement.within.push_back(loops[k].name);
      add_all(domain.inames,
              kernel.find_loop(loops[k].name) == nullptr ? Symbols{loops[k].name} : Symbols{});
    }
  }
  statement = map_expressions(std::move(statement),
                              [&](const Expr& expr) { return substitute(expr, offsets); });
  Symbols known = statement.within;
  std::erase_if(known, [&](Symbol iname) { return contains(domain.inames, iname); });
  Exprs conditions;
  for (const Expr& each : cover) {
    const Expr condition = substitute(each, offsets);
    (mentions_any(condition, domain.inames) ? domain.constraints : conditions).push_back(condition);
  }
  if (!conditions.empty()) {
    conditions = without_implied(conditions, facts_within(kernel, known));
    statement.predicates.insert(statement.predicates.begin(), conditions.begin(), conditions.end());
  }
  if (!domain.inames.empty()) {
    editor.add_domain(domain);
  }
  for (const Loop& loop : loops) {
    if (contains(domain.inames, loop.name)) {
      editor.set(loop);
    }
  }
}

}  // namespace treadle
