#include "transform/reduction/scan.hpp"

#include <algorithm>
#include <functional>
#include <string_view>
#include <utility>

#include "support/format.hpp"
#include "transform/editing.hpp"
#include "treadle/analysis/integers.hpp"
#include "treadle/analysis/iteration.hpp"
#include "treadle/ir/linear.hpp"

namespace treadle::reduction {
namespace {

constexpr std::string_view scan_prefix = "scan_";
/// How many values a work item combines between two barriers.
constexpr std::int64_t radix = 4;

Site outside(Site site, const Symbols& inames) {
  std::erase_if(site.within, [&](Symbol iname) { return contains(inames, iname); });
  return site.as_derived();
}

Exprs constraints_on(const Kernel& kernel, const Site& site, const Symbols& inames) {
  Exprs own = iteration_constraints(kernel, site.inside(inames).within);
  std::erase_if(own, [&](const Expr& constraint) { return !mentions_any(constraint, inames); });
  return own;
}

Symbol unsplit_name(const Loop& loop) { return loop.path.empty() ? loop.name : loop.root; }

/// A name in `exprs` whose value changes inside one of `inames`, if any.
Symbol changing_name(const Kernel& kernel, const Exprs& exprs, const Symbols& sweep, Symbol iname) {
  const auto is_inside = [&](const Statement* writer) {
    return contains(writer->within, iname) || contains(writer->within, sweep.front());
  };
  for (const Symbol name : free_names(all_of(exprs))) {
    if (contains(sweep, name) || std::ranges::any_of(kernel.writers_of(name), is_inside)) {
      return name;
    }
  }
  return {};
}

/// The bounds of the scan, or nothing unless they have its form.
std::optional<Scan> triangular_bounds(const Kernel& kernel, const Site& site, Symbol iname,
                                      const Symbols& sweep) {
  const Exprs facts = iteration_constraints(kernel, site.within);
  const Exprs own = without_implied(constraints_on(kernel, site, {iname}), facts);
  const Bounds bounds = bounds_of(variable(iname), own, {});
  if (bounds.lower.size() != 1 || mentions_any(bounds.lower[0], sweep)) {
    return std::nullopt;
  }
  Scan scan{.sweep = sweep, .lower = bounds.lower[0], .upper = {}};
  for (const Expr& upper : bounds.upper) {
    if (!mentions_any(upper, sweep)) {
      scan.others.push_back(variable(iname) <= upper);
    } else if (!std::exchange(scan.upper, upper).null()) {
      return std::nullopt;
    }
  }
  if (scan.upper.null()) {
    return std::nullopt;
  }
  const Linear upper = linear_of(scan.upper);
  scan.stride = upper.coefficient(sweep.back());
  const bool is_linear = std::ranges::none_of(upper.terms, [&](const Linear::Term& term) {
    return !term.atom.is(Op::variable) && mentions_any(term.atom, sweep);
  });
  // The first iteration takes the first element, or none for a scan that lags by whole steps.
  const Exprs starts = bounds_of(scan.upper, facts, sweep).lower;
  const auto lag = starts.size() == 1 ? constant_index(scan.lower - starts[0]) : std::nullopt;
  if (scan.stride < 1 || !is_linear || !lag || *lag < 0 || *lag % scan.stride != 0) {
    return std::nullopt;
  }
  return scan;
}

/// Groups may take the outermost part of a sweep and work items the innermost. Returns a part that
/// is tagged otherwise.
Symbol misplaced_part(const Kernel& kernel, const Symbols& sweep) {
  for (const Symbol part : sweep) {
    const Tag tag = kernel.loop(part).tag;
    const bool fits = tag.kind == TagKind::group ? part == sweep.front() && part != sweep.back()
                      : tag.is_hardware()        ? part == sweep.back()
                                                 : !tag.is_lane();
    if (!fits) {
      return part;
    }
  }
  return {};
}

class Scanner {
 public:
  Scanner(Expansion& expansion, const Scan& scan, const Expr& node, const Operation& operation)
      : expansion_(expansion),
        kernel_(expansion.kernel()),
        scan_(scan),
        node_(node),
        operation_(operation),
        inner_(scan.sweep.back()) {}

  Values run(Site site) {
    const bool across_items = kernel_.loop(inner_).tag.is_hardware();
    if (across_items && scan_.sweep.size() == 1) {
      const Values scratch = scan_items(site);
      return prefix_at(scratch, slot_, site);
    }
    const Values carry = initial_carry(site);
    if (!across_items) {
      const Gain gain = gain_at({}, site);
      Site inside = site.inside(gain.inames);
      inside.predicates.insert(inside.predicates.end(), gain.conditions.begin(),
                               gain.conditions.end());
      return expansion_.update(operation_, carry,
                               expansion_.elements_of(gain.operands, operation_, inside), inside);
    }
    // Every work item keeps the state of the blocks before the present one.
    if (const Symbol turn = scan_.sweep.end()[-2]; is_tiled(turn)) {
      return scan_tile(turn, carry, site);
    }
    const Site block = outside(site, {inner_});
    const Values scratch = scan_items(site);
    const Values before =
        expansion_.assign(expansion_.add_storage(operation_, "before", AddressSpace::private_),
                          carry, block, "carry");
    const Values updated = expansion_.update(operation_, {carry.parts, before.after},
                                             prefix_at(scratch, count_ - 1, block), block);
    const Values within = prefix_at(scratch, slot_, site);
    Symbols after = within.after;
    after.insert(after.end(), updated.after.begin(), updated.after.end());
    return combine_all(expansion_, operation_, {before.parts, within.parts}, after, site);
  }

 private:
  /// The elements that the scan gains in one iteration of its sweep.
  struct Gain {
    Symbols inames;  ///< A loop over them, if there are several.
    Exprs operands;
    Exprs conditions;  ///< Without a loop: those under which there is one.
  };

  Gain gain_at(const Substitution& position, const Site& site, const Exprs& conditions = {}) {
    const Symbol iname = node_->inames.front();
    const Expr last = simplify_index(substitute(scan_.upper, position));
    Gain gain{{}, node_->operands, conditions};
    gain.conditions.insert(gain.conditions.end(), scan_.others.begin(), scan_.others.end());
    gain.conditions.push_back(variable(iname) >= scan_.lower);
    Expr element = last;
    const auto place = [&](Exprs& exprs) {
      for (Expr& expr : exprs) {
        expr = simplify_subscripts(substitute(expr, iname, element));
      }
    };
    if (scan_.stride > 1 ||
        any_node(all_of(node_->operands), [](const Expr& part) { return part.is(Op::reduce); })) {
      gain.inames = {expansion_.add_loop(iname.str() + "_scan", {}, [&](const Expr& index) {
        element = index;
        place(gain.conditions);
        Exprs constraints = std::exchange(gain.conditions, {});
        constraints.push_back(index > last - scan_.stride);
        constraints.push_back(index <= last);
        return constraints;
      })};
    }
    place(gain.operands);
    place(gain.conditions);
    gain.conditions =
        without_implied(gain.conditions, facts_within(expansion_.kernel(), site.within));
    return gain;
  }

  /// The state of the elements gained at `position`; the identity unless `conditions` hold.
  Values gained(const Substitution& position, const Site& site, const Exprs& conditions = {}) {
    const Gain gain = gain_at(position, site, conditions);
    const auto elements = [&](const Site& inside) {
      return expansion_.elements_of(gain.operands, operation_, inside);
    };
    Values state = expansion_.reduce({operation_, gain.inames, elements}, site);
    if (!gain.conditions.empty()) {
      state.parts = where(all_of(gain.conditions), state.parts, operation_);
    }
    return state;
  }

  /// The accumulator as a group starts. If groups share the sweep, a first launch finds the total
  /// of each, and `site` is moved behind it.
  Values initial_carry(Site& site) {
    Site around = outside(site, scan_.sweep);
    Values start{operation_.identity()};
    if (const Symbol group = scan_.sweep.front(); kernel_.loop(group).tag.kind == TagKind::group) {
      const Symbols rest(scan_.sweep.begin() + 1, scan_.sweep.end());
      const Site each = around.inside({group});
      const Copies copies = expansion_.copy_loops(rest, each.within, {.keep_tags = true});
      const auto elements = [&](const Site& inside) { return gained(copies.values, inside); };
      const Values totals =
          publish(expansion_, operation_,
                  expansion_.reduce({operation_, copies.inames, elements}, each), each);
      const Copies earlier = expansion_.copy_loops(
          {group}, around.within, {.spread = items_of(kernel_, inner_), .below = variable(group)});
      start = reduce_published(expansion_, operation_, totals, earlier, each);
      site.after.push_back(totals.after.back());
      around = each;
    }
    return expansion_.assign(
        expansion_.add_storage(operation_, "acc_" + node_->inames.front().str(),
                               AddressSpace::private_),
        start, around, "init");
  }

  /// The state of what the sweep gains where `loops` have the values of `position`, if they do.
  Values gained_if_reached(const Symbols& loops, const Exprs& position, const Site& stage) {
    Substitution values;
    for (std::size_t k = 0; k < loops.size(); ++k) {
      values[loops[k]] = position[k] + extent_of(kernel_, loops[k]).first;
    }
    Exprs reached = constraints_on(kernel_, outside(stage, free_names(all_of(position))), loops);
    for (Expr& constraint : reached) {
      constraint = substitute(constraint, values);
    }
    return gained(values, stage, reached);
  }

  /// With one element for each work item.
  Values scan_items(const Site& site) {
    return fill_scratch(outside(site, {inner_}), [&](const Expr& item, const Site& stage) {
      return gained_if_reached({inner_}, {item}, stage);
    });
  }

  /// Whether the part of the sweep around the work items is unrolled, and short enough for a tile.
  [[nodiscard]] bool is_tiled(Symbol turn) const {
    constexpr std::int64_t most_elements = 2048;
    const auto length = [&](Symbol iname) {
      return std::clamp<std::int64_t>(extent_of(kernel_, iname).most.value_or(most_elements), 1,
                                      most_elements);
    };
    return kernel_.loop(turn).tag.kind == TagKind::unroll &&
           length(turn) * length(inner_) <= most_elements;
  }

  /// The work items bring in a tile in several turns. Each then takes a run of neighbours from
  /// local memory, so that they exchange only the totals of their runs.
  Values scan_tile(Symbol turn, const Values& carry, const Site& site) {
    const Site block = outside(site, {turn, inner_});
    Slots own;
    own.add_fixed(kernel_, turn);
    own.add_fixed(kernel_, inner_);
    const std::int64_t run = own.extents[0]->integer;
    count_ = own.extents[1]->integer;
    Slots slots = Slots::of_group(kernel_, block);
    slots.extents.emplace_back(run * count_);
    slots.indices.push_back(simplify_index(count_ * own.indices[0] + own.indices[1]));
    const Exprs tile = expansion_.add_storage(operation_, "tile_" + inner_.str(),
                                              AddressSpace::local, slots.extents, slots.indices);
    const auto add_turns = [&] {
      return variable(expansion_.add_loop(turn.str() + "_turn", {TagKind::unroll}, run));
    };

    Expr step = add_turns();
    Expr item = variable(add_items());
    Site stage = block.inside({step->name, item->name});
    const Values filled =
        expansion_.assign(at_slot(tile, count_ * step + item),
                          gained_if_reached({turn, inner_}, {step, item}, stage), stage, "store");

    const Values earlier = fill_scratch(block, [&](const Expr& next, const Site& inside) {
      const Expr term = add_turns();
      const auto elements = [&](const Site&) {
        return Values{where(next >= 1, at_slot(tile, run * (next - 1) + term), operation_),
                      filled.after};
      };
      return expansion_.reduce({operation_, {term->name}, elements}, inside);
    });

    item = variable(add_items());
    stage = block.inside({item->name});
    Values start = prefix_at(earlier, item, stage);
    append(start.after, carry.after);
    Values running = expansion_.assign(
        expansion_.add_storage(operation_, "running", AddressSpace::private_),
        combine_all(expansion_, operation_, {carry.parts, start.parts}, start.after, stage), stage,
        "start");
    step = add_turns();
    stage = stage.inside({step->name});
    const Exprs place = at_slot(tile, run * item + step);
    running = expansion_.update(operation_, running, {place, running.after}, stage);
    const Symbols scanned = expansion_.assign(place, running, stage, "scan").after;
    return {
        tile,
        expansion_.assign(carry.parts, {at_slot(tile, run * count_ - 1), scanned}, block, "carry")
            .after};
  }

  Symbol add_items() {
    return expansion_.add_loop(inner_.str() + "_stage", kernel_.loop(inner_).tag, count_);
  }

  /// Local arrays in which each slot covers the `covered_` work items that end at it. Each stage
  /// extends that by the factor `radix`, between two arrays in turn.
  Values fill_scratch(const Site& around,
                      const std::function<Values(const Expr&, const Site&)>& state_of_item) {
    Slots slots = Slots::of_group(kernel_, around);
    slots.add_fixed(kernel_, inner_);
    count_ = slots.extents.back()->integer;
    slot_ = slots.indices.back();
    const auto add_scratch = [&] {
      return expansion_.add_storage(operation_, "scan_" + inner_.str(), AddressSpace::local,
                                    slots.extents, slots.indices);
    };

    Symbol item = add_items();
    Site stage = around.inside({item});
    const Values states = state_of_item(variable(item), stage);
    Values source =
        expansion_.assign(at_slot(add_scratch(), variable(item)), states, stage, "store");
    for (Exprs spare; covered_ * radix < count_; covered_ *= radix) {
      item = add_items();
      stage = around.inside({item});
      const Exprs target = at_slot(spare.empty() ? add_scratch() : spare, variable(item));
      spare = source.parts;
      source = expansion_.assign(target, prefix_at(source, variable(item), stage), stage, "scan");
    }
    return source;
  }

  /// The state of the `radix` slots that end at `slot`, `covered_` apart.
  Values prefix_at(const Values& scratch, const Expr& slot, const Site& site) {
    std::vector<Exprs> states;
    for (std::int64_t back = std::min(radix - 1, (count_ - 1) / covered_); back >= 0; --back) {
      const Exprs state = at_slot(scratch.parts, slot - back * covered_);
      const bool is_there = back == 0 || as_integer(slot).has_value();
      states.push_back(is_there ? state : where(slot >= back * covered_, state, operation_));
    }
    return combine_all(expansion_, operation_, states, scratch.after, site);
  }

  Expansion& expansion_;
  const Kernel kernel_;
  const Scan& scan_;
  const Expr& node_;
  const Operation& operation_;
  Symbol inner_;
  Expr slot_;  ///< That of the sweep's present iteration.
  std::int64_t count_ = 0;
  std::int64_t covered_ = 1;
};

}  // namespace

Symbols possible_sweeps(const Kernel& kernel, const Site& site, const Expr& node) {
  const Expr bounds = all_of(constraints_on(kernel, site, node->inames));
  Symbols sweeps;
  for (const Symbol iname : site.within) {
    if (mentions(bounds, iname)) {
      add_unique(sweeps, unsplit_name(kernel.loop(iname)));
    }
  }
  return sweeps;
}

ScanMatch find_scan(const Kernel& kernel, const Site& site, const Expr& node, Symbol sweep) {
  if (node->inames.size() != 1) {
    return {{}, "it is over several loops"};
  }
  const Symbol iname = node->inames.front();
  Symbols parts = site.within;
  std::erase_if(parts,
                [&](Symbol part) { return part != sweep && kernel.loop(part).root != sweep; });
  std::ranges::sort(parts, {}, [&](Symbol part) { return kernel.loop(part).path; });
  if (parts.empty()) {
    return {{}, fmt::format("the statement is not inside a loop '{}'", sweep)};
  }
  if (const Symbol part = misplaced_part(kernel, parts); !part.empty()) {
    return {{}, fmt::format("'{}' is tagged {}", part, kernel.loop(part).tag)};
  }
  const auto scan = triangular_bounds(kernel, site, iname, parts);
  if (!scan) {
    return {{},
            fmt::format("'{}' does not run from a fixed start to an end that begins there and "
                        "grows evenly with '{}'",
                        iname, sweep)};
  }
  Exprs fixed = node->operands;
  fixed.insert(fixed.end(), site.predicates.begin(), site.predicates.end());
  fixed.insert(fixed.end(), scan->others.begin(), scan->others.end());
  fixed.push_back(scan->lower);
  for (const Symbol name : free_names(scan->upper)) {
    if (!contains(parts, name)) {
      fixed.push_back(variable(name));
    }
  }
  if (const Symbol name = changing_name(kernel, fixed, parts, iname); !name.empty()) {
    return {{}, fmt::format("it reads '{}', which changes inside '{}'", name, sweep)};
  }
  Symbols moving = parts;
  moving.push_back(iname);
  if (any_node(all_of(node->operands), [&](const Expr& part) {
        return part.is(Op::reduce) && !possible_sweeps(kernel, {moving, {}}, part).empty();
      })) {
    return {{}, "the bounds of a reduction inside it change"};
  }
  return {scan};
}

Expr as_scan(const Expr& node, Symbol sweep) {
  ExprNode marked = *node;
  marked.tag = std::string(scan_prefix) + sweep.str();
  return Expr(std::move(marked));
}

Symbol sweep_of(const Expr& node) {
  const std::string_view tag = node->tag.str();
  return tag.starts_with(scan_prefix) ? Symbol(tag.substr(scan_prefix.size())) : Symbol();
}

Values realize_scan(Expansion& expansion, const Scan& scan, const Expr& node,
                    const Operation& operation, const Site& site) {
  return Scanner(expansion, scan, node, operation).run(site);
}

}  // namespace treadle::reduction
