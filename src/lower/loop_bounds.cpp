// The part of TreeBuilder that makes loops.

#include <algorithm>

#include "ir/chains.hpp"
#include "lower/loop_tree.hpp"
#include "support/format.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/support/error.hpp"
#include "treadle/support/limits.hpp"

namespace treadle::lowering {

using namespace lowered;

namespace {

bool is_unrolled(Tag tag) {
  return tag.kind == TagKind::unroll || tag.kind == TagKind::ilp || tag.kind == TagKind::vector;
}

}  // namespace

/// The loops around a scope, and the hardware loops that all its statements have.
Symbols TreeBuilder::known_inside(const Scope& scope) const {
  std::optional<Symbols> hardware;
  for (std::size_t k = scope.first; k < scope.last && scope.grid; ++k) {
    const Symbols& own = plan_.positions[plan_.ordered[k]].on_axis;
    if (does_work(plan_.ordered[k]) && hardware != own) {
      hardware = hardware.value_or(own);
      std::erase_if(*hardware, [&](Symbol iname) { return !contains(own, iname); });
    }
  }
  Symbols known = hardware.value_or(Symbols{});
  for (const Level& level : plan_.positions[plan_.ordered[scope.first]].path) {
    if (&plan_.scopes[level.scope] == &scope) {
      break;
    }
    known.push_back(plan_.scopes[level.scope].iname);
  }
  std::erase(known, Symbol());
  return known;
}

std::pair<Expr, Expr> TreeBuilder::bounds_of_loop(const Scope& scope) {
  const Loop& loop = kernel_.loop(scope.iname);
  Symbols known = known_inside(scope);
  // Work items go through a loop together if it has a barrier, or if it is a part of their own.
  std::erase_if(known, [&](Symbol iname) {
    const Loop& other = kernel_.loop(iname);
    return other.tag.kind == TagKind::local &&
           (scope.has_barrier || (!loop.root.empty() && other.root == loop.root));
  });
  std::vector<const Nest*> nests;
  for (std::size_t k = scope.first; k < scope.last; ++k) {
    const Nest* nest = plan_.positions[plan_.ordered[k]].nest;
    if (does_work(plan_.ordered[k]) && std::ranges::count(nests, nest) == 0) {
      nests.push_back(nest);
    }
  }
  Exprs firsts;
  Exprs lasts;
  for (const Nest* nest : nests) {
    Symbols eliminated = nest->inames;
    std::erase_if(eliminated, [&](Symbol iname) { return contains(known, iname); });
    for (const Symbol scalar : nest->bounding_scalars) {
      const Expr value = variable(scalar);
      if (!scope.grid || is_written_in(value, scope.first, scope.last) ||
          (scope.has_barrier && !is_uniform(value))) {
        eliminated.push_back(scalar);
      }
    }
    Exprs facts = kernel_.settings().assumptions;
    facts.insert(facts.end(), nest->constraints.begin(), nest->constraints.end());
    const Bounds bounds = bounds_of(variable(loop.name), facts, eliminated);
    if (bounds.lower.empty() || bounds.upper.empty()) {
      throw Error({.code = ErrorCode::definition,
                   .message = fmt::format(
                       "kernel '{}': the loop '{}' has no {} bound where it starts", kernel_.name(),
                       loop.name, bounds.lower.empty() ? "lower" : "upper"),
                   .note = loop.cause,
                   .help = nest->bounding_scalars.empty()
                               ? "bound it on both sides in its domain"
                               : fmt::format("compute '{}' outside it, on the device, and alike "
                                             "for all work items if it holds a barrier",
                                             join(nest->bounding_scalars, "', '"))});
    }
    for (auto [list, value] : {std::pair(&firsts, chained(Op::maximum, bounds.lower)),
                               std::pair(&lasts, chained(Op::minimum, bounds.upper))}) {
      if (std::ranges::count(*list, value) == 0) {
        list->push_back(value);
      }
    }
  }
  if (nests.empty()) {
    return {0, -1};
  }
  return {expressions_.simplify(chained(Op::minimum, firsts)),
          expressions_.simplify(chained(Op::maximum, lasts))};
}

void TreeBuilder::add_unrolled(Block& block, const Scope& scope, const Expr& first,
                               std::int64_t count) {
  const auto start = constant_index(first);
  const Symbol counter = start ? scope.iname : Symbol(scope.iname.str() + ".step");
  const Expr iname = variable(scope.iname);
  const ExpressionLowerer::Region region(expressions_);
  expressions_.assume(iname >= first && iname < first + count);
  const std::int64_t outer_copies = copies_;
  copies_ = std::min(copies_ * std::min(count, limits::unrolled_statements + 2),
                     limits::unrolled_statements + 2);
  Block body = body_of(scope);
  copies_ = outer_copies;
  if (!start) {
    const Expr value = expressions_.index(first + variable(counter));
    body.insert(body.begin(), Declare{{.name = scope.iname, .type = value->type}, value});
  }
  block.emplace_back(For{.iname = counter,
                         .begin = expressions_.index(start.value_or(0)),
                         .end = expressions_.index(start.value_or(0) + count),
                         .body = std::move(body),
                         .tag = kernel_.loop(scope.iname).tag,
                         .independent = scope.independent && !scope.has_barrier});
}

/// A subscript that runs along a loop with bounds from data is checked at the loop's two ends.
/// Returns that condition, or null, and assumes what follows from it.
Expr TreeBuilder::hoisted_checks(const Scope& scope, const Expr& first, const Expr& last,
                                 std::int64_t& fault) {
  Exprs conditions;
  if (!expressions_.checks_at_run_time() || scope.has_barrier || is_static(kernel_, first + last)) {
    return {};
  }
  for (const Item& item : scope.items) {
    if (item.kind != Item::Kind::statement || !pending(item).empty()) {
      continue;
    }
    expressions_.enter(item.index);
    const std::size_t open = plan_.statement(item.index).predicates.size();
    for (const Access& access : accesses_of(kernel_, plan_.statement(item.index))) {
      for (std::size_t k = 0; k < access.expr->operands.size() && access.guards.size() <= open;
           ++k) {
        const Expr& subscript = access.expr.operand(k);
        const Expr limit = expressions_.limits_of(access.expr)[k];
        const std::int64_t slope =
            is_static(kernel_, subscript) ? linear_of(subscript).coefficient(scope.iname) : 0;
        const auto at = [&](const Expr& end) {
          return simplify_index(substitute(subscript, scope.iname, end));
        };
        if (std::abs(slope) != 1 ||
            mentions(simplify_index(subscript - slope * variable(scope.iname)), scope.iname) ||
            expressions_.implies(subscript >= 0 && subscript < limit)) {
          continue;
        }
        fault = conditions.empty() ? expressions_.add_fault(access.expr) : fault;
        conditions.push_back(at(slope > 0 ? first : last) >= 0 &&
                             at(slope > 0 ? last : first) < limit);
        if (!subscript.is(Op::variable)) {  // Either end may have wrapped around.
          conditions.push_back(at(slope > 0 ? first : last) <= at(slope > 0 ? last : first));
        }
        expressions_.assume(subscript >= 0 && subscript < limit);
      }
    }
  }
  // Whether the loop is empty is hard to predict, so that is asked last.
  return conditions.empty() ? Expr() : all_of(conditions) || first > last;
}

void TreeBuilder::add_range(Block& block, const Scope& scope, Tag tag, const Expr& first,
                            const Expr& last) {
  if (const auto count = constant_index(last - first + 1); count && *count <= 0) {
    return;
  }
  For loop{.iname = scope.iname,
           .begin = expressions_.index(simplify_index(first)),
           .end = expressions_.index(simplify_index(last + 1)),
           .body = {},
           .tag = tag,
           .independent = scope.independent && scope.grid && !scope.has_barrier};
  Expr in_bounds;
  std::int64_t fault = 0;
  {
    const ExpressionLowerer::Region region(expressions_);
    expressions_.assume(variable(scope.iname) >= first && variable(scope.iname) <= last);
    in_bounds = hoisted_checks(scope, first, last, fault);
    loop.body = body_of(scope);
  }
  if (in_bounds.null()) {
    block.emplace_back(std::move(loop));
  } else {
    block.emplace_back(If{expressions_.index(in_bounds), {std::move(loop)}, {Fault{fault}}});
  }
}

void TreeBuilder::add_loop(Block& block, const Scope& scope) {
  const Loop& loop = kernel_.loop(scope.iname);
  expressions_.enter(plan_.ordered[scope.first]);
  const auto [first, last] = bounds_of_loop(scope);
  if (is_unrolled(loop.tag) && scope.grid) {
    const auto count = constant_index(last - first + 1);
    const Range range =
        count ? Range{} : range_of(variable(loop.name), facts_within(kernel_, {loop.name}));
    if (count || (range.lowest && range.highest)) {
      const std::int64_t length = count ? *count : *range.highest - *range.lowest + 1;
      if (length > 0) {
        add_unrolled(block, scope, count ? first : Expr(*range.lowest), length);
      }
      return;
    }
  }
  const bool keeps_tag = scope.grid && (loop.tag.kind == TagKind::unroll_hint ||
                                        loop.tag.kind == TagKind::ilp_sequential);
  const Tag tag = keeps_tag ? loop.tag : Tag{};
  const int leading = scope.grid ? loop.leading_slabs : 0;
  const int trailing = scope.grid ? loop.trailing_slabs : 0;
  if (leading > 0) {
    add_range(block, scope, tag, first,
              expressions_.simplify(minimum(last, first + (leading - 1))));
  }
  add_range(block, scope, tag, first + leading, last - trailing);
  if (trailing > 0) {
    add_range(block, scope, tag,
              expressions_.simplify(maximum(first + leading, last - (trailing - 1))), last);
  }
}

}  // namespace treadle::lowering
