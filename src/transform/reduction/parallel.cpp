// Reductions across lanes, work items and groups.

#include <algorithm>
#include <string>

#include "support/format.hpp"
#include "transform/reduction/expansion.hpp"
#include "treadle/analysis/accesses.hpp"
#include "treadle/analysis/dependences.hpp"
#include "treadle/analysis/integers.hpp"
#include "treadle/analysis/iteration.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/support/error.hpp"

namespace treadle::reduction {
namespace {

/// How many values a work item combines between two barriers.
constexpr std::int64_t radix = 8;

/// Whether `iname` takes all `count` values from its first wherever the site runs.
bool fills_its_slots(const Kernel& kernel, const Site& site, Symbol iname, const Expr& slot,
                     std::int64_t count) {
  Exprs facts = facts_within(kernel, site.within);
  facts.push_back(slot >= 0);
  facts.push_back(slot < count);
  return implies(facts, all_of(iteration_constraints(kernel, site.inside({iname}).within)));
}

/// Stores the element of each iteration of the one loop in its own slot; the identity in the rest.
Values store_elements(Expansion& expansion, const Reduction& reduction, const Site& site,
                      const Slots& slots, AddressSpace space) {
  const Kernel kernel = expansion.kernel();
  const Symbol iname = reduction.inames.front();
  const std::int64_t count = slots.extents.back()->integer;
  const Exprs scratch = expansion.add_storage(reduction.operation, "partial_" + iname.str(), space,
                                              slots.extents, slots.indices);
  Symbols cleared;
  if (!fills_its_slots(kernel, site, iname, slots.indices.back(), count)) {
    const Tag tag = space == AddressSpace::local ? kernel.loop(iname).tag : Tag{TagKind::unroll};
    const Symbol slot = expansion.add_loop(iname.str() + "_slot", tag, count);
    cleared = expansion
                  .assign(at_slot(scratch, variable(slot)), {reduction.operation.identity()},
                          site.inside({slot}).as_derived(), "clear")
                  .after;
  }
  const Site inside = site.inside({iname});
  Values elements = reduction.elements(inside);
  elements.after.insert(elements.after.end(), cleared.begin(), cleared.end());
  return expansion.assign(scratch, elements, inside, "store");
}

/// The state of the first `count` slots, `spacing` apart.
Values combine_slots(Expansion& expansion, const Operation& operation, const Values& scratch,
                     std::int64_t count, std::int64_t spacing, const Site& site) {
  std::vector<Exprs> states;
  for (std::int64_t slot = 0; slot < count; ++slot) {
    states.push_back(at_slot(scratch.parts, slot * spacing));
  }
  return combine_all(expansion, operation, states, scratch.after, site);
}

/// Whether the iterations of a loop around a reduction must each finish before the next starts.
bool runs_on_host(const Kernel& kernel, Symbol iname) {
  const Loop* loop = kernel.find_loop(iname);
  const auto ends_launch = [](const Statement* user) {
    return user->kind == StatementKind::global_barrier;
  };
  return loop != nullptr && !loop->tag.is_hardware() && !loop->tag.is_lane() &&
         (std::ranges::any_of(kernel.users_of(iname), ends_launch) ||
          carried_dependence(kernel, iname).has_value());
}

}  // namespace

void Slots::add_fixed(const Kernel& kernel, Symbol iname) {
  const LoopExtent extent = extent_of(kernel, iname);
  if (!extent.most) {
    throw Error(ErrorCode::transform,
                fmt::format("loop '{}' is tagged {} but its length has no constant bound", iname,
                            kernel.loop(iname).tag),
                "split it, and tag the inner part");
  }
  extents.emplace_back(std::max<std::int64_t>(*extent.most, 1));
  indices.push_back(simplify_index(variable(iname) - extent.first));
}

Slots Slots::of_group(const Kernel& kernel, const Site& site) {
  Slots slots;
  for (const Symbol iname : site.within) {
    const Tag tag = kernel.loop(iname).tag;
    // An `l.auto` loop around a reduction across work items is left to run in order.
    if (tag.is_lane() || tag.kind == TagKind::local) {
      slots.add_fixed(kernel, iname);
    }
  }
  return slots;
}

Exprs at_slot(const Exprs& accesses, const Expr& index) {
  Exprs moved;
  for (const Expr& access : accesses) {
    Exprs indices = access->operands;
    indices.back() = simplify_index(index);
    moved.push_back(with_operands(access, std::move(indices)));
  }
  return moved;
}

Exprs where(const Expr& condition, const Exprs& parts, const Operation& operation) {
  Exprs result = operation.identity();
  for (std::size_t part = 0; part < parts.size(); ++part) {
    result[part] = select(condition, parts[part], result[part]);
  }
  return result;
}

Values combine_all(Expansion& expansion, const Operation& operation,
                   const std::vector<Exprs>& states, const Symbols& after, const Site& site) {
  if (operation.width() > 1) {
    Values state = expansion.assign(expansion.add_storage(operation, "acc", AddressSpace::private_),
                                    {states.front(), after}, site, "init");
    for (std::size_t next = 1; next < states.size(); ++next) {
      state =
          expansion.assign(state.parts, {operation.combine(state.parts, states[next]), state.after},
                           site, "combine");
    }
    return state;
  }
  // In pairs, so that the operations do not wait for each other.
  std::vector<Exprs> level = states;
  while (level.size() > 1) {
    std::vector<Exprs> next;
    for (std::size_t k = 0; k < level.size(); k += 2) {
      next.push_back(k + 1 < level.size() ? operation.combine(level[k], level[k + 1]) : level[k]);
    }
    level = std::move(next);
  }
  return {level.front(), after};
}

Values reduce_across_lanes(Expansion& expansion, const Reduction& reduction, const Site& site) {
  Slots slots;
  slots.add_fixed(expansion.kernel(), reduction.inames.front());
  const std::int64_t count = slots.extents.back()->integer;
  const Values scratch = store_elements(expansion, reduction, site, slots, AddressSpace::private_);
  if (reduction.operation.width() == 1 && count <= 2 * radix) {
    return combine_slots(expansion, reduction.operation, scratch, count, 1, site);
  }
  const Symbol lane = expansion.add_loop(reduction.inames.front().str() + "_lane", {}, count);
  const auto elements = [&](const Site&) {
    return Values{at_slot(scratch.parts, variable(lane)), scratch.after};
  };
  return reduce_in_sequence(expansion, {reduction.operation, {lane}, elements}, site);
}

Values reduce_across_items(Expansion& expansion, const Reduction& reduction, const Site& site) {
  const Kernel kernel = expansion.kernel();
  const Operation& operation = reduction.operation;
  const Symbol iname = reduction.inames.front();
  Slots slots = Slots::of_group(kernel, site);
  slots.add_fixed(kernel, iname);
  Values scratch = store_elements(expansion, reduction, site, slots, AddressSpace::local);

  std::int64_t count = slots.extents.back()->integer;
  std::int64_t spacing = 1;
  while (count > radix) {
    const std::int64_t items = ceil_div(count, radix);
    const Symbol item = expansion.add_loop(iname.str() + "_tree", kernel.loop(iname).tag, items);
    // Neighbouring items read neighbouring slots, unless the order of the elements matters.
    const std::int64_t item_step = operation.commutes() ? 1 : radix;
    const std::int64_t term_step = operation.commutes() ? items : 1;
    std::vector<Exprs> states;
    for (std::int64_t term = 0; term < radix && term * term_step < count; ++term) {
      const Expr position = simplify_index(item_step * variable(item) + term * term_step);
      const Exprs state = at_slot(scratch.parts, spacing * position);
      const bool always_there = item_step * (items - 1) + term * term_step < count;
      states.push_back(always_there ? state : where(position < count, state, operation));
    }
    const Site stage = site.inside({item}).as_derived();
    spacing *= item_step;
    scratch = expansion.assign(at_slot(scratch.parts, spacing * variable(item)),
                               combine_all(expansion, operation, states, scratch.after, stage),
                               stage, "tree");
    count = items;
  }
  return combine_slots(expansion, operation, scratch, count, spacing, site);
}

Items items_of(const Kernel& kernel, Symbol iname) {
  const Tag tag = kernel.loop(iname).tag;
  return {tag, tag.kind == TagKind::local ? extent_of(kernel, iname).most.value_or(0) : 0};
}

Values publish(Expansion& expansion, const Operation& operation, const Values& state,
               const Site& site) {
  const Kernel kernel = expansion.kernel();
  Symbols host_loops;
  Slots slots;
  for (const Symbol iname : site.within) {
    if (runs_on_host(expansion.kernel_before(), iname)) {
      host_loops.push_back(iname);
      continue;
    }
    const LoopExtent extent = extent_of(kernel, iname);
    if (!is_static(kernel, extent.first) || !is_static(kernel, extent.last)) {
      throw Error({.code = ErrorCode::unsupported,
                   .message = fmt::format("the bounds of '{}' come from data, so the results of "
                                          "the groups have no place to be kept",
                                          iname),
                   .place = place_of(expansion.original()),
                   .help = "reduce across work items (l.N) instead"});
    }
    slots.extents.push_back(simplify_index(extent.last - extent.first + 1));
    slots.indices.push_back(simplify_index(variable(iname) - extent.first));
  }
  const Exprs partial = expansion.add_storage(operation, "partial", AddressSpace::global,
                                              slots.extents, slots.indices);
  Values stored = expansion.assign(partial, state, site, "store");
  stored.after.push_back(expansion.add_global_barrier(host_loops, stored.after));
  return stored;
}

Values reduce_published(Expansion& expansion, const Operation& operation, const Values& published,
                        const Copies& copies, Site site) {
  const auto elements = [&](const Site&) {
    Values values{{}, published.after};
    for (const Expr& access : published.parts) {
      values.parts.push_back(simplify_subscripts(substitute(access, copies.values)));
    }
    return values;
  };
  site.after.push_back(published.after.back());
  return expansion.reduce({operation, copies.inames, elements}, site);
}

Values reduce_across_groups(Expansion& expansion, const Reduction& reduction, const Site& site,
                            const Items& items) {
  const Site inside = site.inside(reduction.inames);
  const Values published =
      publish(expansion, reduction.operation, reduction.elements(inside), inside);
  const Copies copies = expansion.copy_loops(reduction.inames, site.within, {.spread = items});
  return reduce_published(expansion, reduction.operation, published, copies, site);
}

}  // namespace treadle::reduction
