#include "transform/reduction/scan.hpp"

#include <algorithm>
#include <string_view>
#include <utility>

#include "support/format.hpp"
#include "treadle/analysis/integers.hpp"
#include "treadle/analysis/iteration.hpp"
#include "treadle/ir/linear.hpp"

namespace treadle::reduction {
namespace {

constexpr std::string_view scan_prefix = "scan_";
/// How many values a work item combines between two barriers.
constexpr std::int64_t radix = 4;

Site outside(Site site, Symbol iname) {
  std::erase(site.within, iname);
  return site.as_derived();
}

/// A variable of `exprs` that changes inside one of `inames`, if any.
Symbol changing_name(const Kernel& kernel, const Exprs& exprs, const Symbols& inames) {
  for (const Expr& expr : exprs) {
    for (const Symbol name : free_names(expr)) {
      if (name == inames.front()) {
        return name;
      }
      for (const Statement* writer : kernel.writers_of(name)) {
        if (std::ranges::any_of(inames, [&](Symbol i) { return contains(writer->within, i); })) {
          return name;
        }
      }
    }
  }
  return {};
}

/// The bounds of the scan, or nothing unless they have its form.
std::optional<Scan> triangular_bounds(const Kernel& kernel, const Site& site, Symbol iname,
                                      Symbol sweep) {
  const Exprs facts = iteration_constraints(kernel, site.within);
  Exprs own = iteration_constraints(kernel, site.inside({iname}).within);
  std::erase_if(own, [&](const Expr& constraint) { return !mentions(constraint, iname); });
  const Bounds bounds = bounds_of(variable(iname), without_implied(own, facts), {iname});
  const Bounds swept = bounds_of(variable(sweep), facts, {sweep});
  if (bounds.lower.size() != 1 || mentions(bounds.lower[0], sweep) || swept.lower.size() != 1) {
    return std::nullopt;
  }
  Scan scan{.sweep = sweep, .first = swept.lower[0], .lower = bounds.lower[0], .upper = {}};
  for (const Expr& upper : bounds.upper) {
    if (!mentions(upper, sweep)) {
      scan.others.push_back(variable(iname) <= upper);
    } else if (scan.upper.null()) {
      scan.upper = upper;
    } else {
      return std::nullopt;
    }
  }
  if (scan.upper.null()) {
    return std::nullopt;
  }
  scan.stride = linear_of(scan.upper).coefficient(sweep);
  const bool is_linear =
      !mentions(simplify_index(scan.upper - scan.stride * variable(sweep)), sweep);
  // The first iteration takes the first element, or none for a scan that lags by whole steps.
  const auto lag = constant_index(scan.lower - substitute(scan.upper, sweep, scan.first));
  if (scan.stride < 1 || !is_linear || !lag || *lag < 0 || *lag % scan.stride != 0) {
    return std::nullopt;
  }
  return scan;
}

/// The elements that the scan gains when its sweep is at `position`.
struct Gain {
  Symbols inames;  ///< A loop over them, if there are several.
  Exprs operands;
  Exprs conditions;  ///< Without a loop: those under which there is one.
};

Gain gain_at(Expansion& expansion, const Scan& scan, const Expr& node, const Site& site,
             const Expr& position) {
  const Symbol iname = node->inames.front();
  const Expr last = simplify_index(substitute(scan.upper, scan.sweep, position));
  Gain gain{{}, node->operands, scan.others};
  gain.conditions.push_back(variable(iname) >= scan.lower);
  Expr element = last;
  const auto place = [&](Exprs& exprs) {
    for (Expr& expr : exprs) {
      expr = simplify_subscripts(substitute(expr, iname, element));
    }
  };
  const bool has_inner_loops =
      any_node(all_of(node->operands), [](const Expr& inner) { return inner.is(Op::reduce); });
  if (scan.stride > 1 || has_inner_loops) {
    gain.inames = {expansion.add_loop(iname.str() + "_scan", {}, [&](const Expr& index) {
      element = index;
      place(gain.conditions);
      Exprs constraints = std::exchange(gain.conditions, {});
      constraints.push_back(index > last - scan.stride);
      constraints.push_back(index <= last);
      return constraints;
    })};
  }
  place(gain.operands);
  place(gain.conditions);
  gain.conditions = without_implied(gain.conditions, facts_within(expansion.kernel(), site.within));
  return gain;
}

Values scan_in_sequence(Expansion& expansion, const Scan& scan, const Expr& node,
                        const Operation& operation, const Site& site) {
  const Exprs accumulator =
      expansion.add_storage(operation, "acc_" + node->inames.front().str(), AddressSpace::private_);
  const Values initial =
      expansion.assign(accumulator, {operation.identity()}, outside(site, scan.sweep), "init");
  const Gain gain = gain_at(expansion, scan, node, site, variable(scan.sweep));
  Site inside = site.inside(gain.inames);
  inside.predicates.insert(inside.predicates.end(), gain.conditions.begin(), gain.conditions.end());
  return expansion.update(operation, initial,
                          expansion.elements_of(gain.operands, operation, inside), inside);
}

/// Each stage extends what a slot covers by the factor `radix`, between two arrays in turn.
Values scan_across_items(Expansion& expansion, const Scan& scan, const Expr& node,
                         const Operation& operation, const Site& site) {
  const Kernel kernel = expansion.kernel();
  const Site around = outside(site, scan.sweep);
  const Tag tag = kernel.loop(scan.sweep).tag;
  Slots slots = Slots::of_group(kernel, around);
  slots.add_fixed(kernel, scan.sweep);
  const std::int64_t count = slots.extents.back()->integer;
  const auto add_scratch = [&] {
    return expansion.add_storage(operation, "scan_" + scan.sweep.str(), AddressSpace::local,
                                 slots.extents, slots.indices);
  };

  Symbol item = expansion.copy_loop(scan.sweep, around.within, tag);
  Site stage = around.inside({item});
  const Gain gain = gain_at(expansion, scan, node, stage, variable(item));
  const auto elements = [&](const Site& inside) {
    return expansion.elements_of(gain.operands, operation, inside);
  };
  Values gained = expansion.reduce({operation, gain.inames, elements}, stage);
  if (!gain.conditions.empty()) {
    gained.parts = where(all_of(gain.conditions), gained.parts, operation);
  }
  Values source =
      expansion.assign(at_slot(add_scratch(), variable(item) - scan.first), gained, stage, "store");

  const auto extended = [&](Symbol at, std::int64_t covered, const Site& inside) {
    const Expr slot = simplify_index(variable(at) - scan.first);
    std::vector<Exprs> states;
    for (std::int64_t back = std::min(radix - 1, (count - 1) / covered); back > 0; --back) {
      states.push_back(
          where(slot >= back * covered, at_slot(source.parts, slot - back * covered), operation));
    }
    states.push_back(at_slot(source.parts, slot));
    return combine_all(expansion, operation, states, source.after, inside);
  };
  Exprs spare;
  std::int64_t covered = 1;
  for (; covered * radix < count; covered *= radix) {
    item = expansion.copy_loop(scan.sweep, around.within, tag);
    stage = around.inside({item});
    const Exprs target =
        at_slot(spare.empty() ? add_scratch() : spare, variable(item) - scan.first);
    spare = source.parts;
    source = expansion.assign(target, extended(item, covered, stage), stage, "scan");
  }
  return extended(scan.sweep, covered, site);
}

}  // namespace

Symbols possible_sweeps(const Kernel& kernel, const Site& site, const Expr& node) {
  Exprs own = iteration_constraints(kernel, site.inside(node->inames).within);
  std::erase_if(own, [&](const Expr& bound) { return !mentions_any(bound, node->inames); });
  Symbols sweeps = site.within;
  std::erase_if(sweeps, [&, all = all_of(own)](Symbol iname) { return !mentions(all, iname); });
  return sweeps;
}

ScanMatch find_scan(const Kernel& kernel, const Site& site, const Expr& node, Symbol sweep) {
  if (node->inames.size() != 1) {
    return {{}, "it is over several loops"};
  }
  const Symbol iname = node->inames.front();
  if (!contains(site.within, sweep)) {
    return {{}, fmt::format("the statement is not inside a loop '{}'", sweep)};
  }
  const Tag tag = kernel.loop(sweep).tag;
  if (tag.kind == TagKind::group || tag.is_lane()) {
    return {{}, fmt::format("'{}' is tagged {}", sweep, tag)};
  }
  const auto scan = triangular_bounds(kernel, site, iname, sweep);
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
  fixed.push_back(substitute(scan->upper, sweep, 0));
  if (const Symbol name = changing_name(kernel, fixed, {sweep, iname}); !name.empty()) {
    return {{}, fmt::format("it reads '{}', which changes inside '{}'", name, sweep)};
  }
  Symbols inner;
  visit(all_of(node->operands), [&](const Expr& part) {
    inner.insert(inner.end(), part->inames.begin(), part->inames.end());
  });
  for (const Symbol loop : inner) {
    if (!possible_sweeps(kernel, {{iname, sweep}, {}}, reduce("sum", {loop}, {0})).empty()) {
      return {{}, fmt::format("the bounds of the inner reduction over '{}' change", loop)};
    }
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
  const bool across_items = expansion.kernel().loop(scan.sweep).tag.is_hardware();
  return (across_items ? scan_across_items : scan_in_sequence)(expansion, scan, node, operation,
                                                               site);
}

}  // namespace treadle::reduction
