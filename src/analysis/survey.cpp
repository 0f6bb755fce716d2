#include "analysis/survey.hpp"

#include <algorithm>
#include <span>
#include <utility>

#include "support/format.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/support/error.hpp"
#include "treadle/support/limits.hpp"

namespace treadle {
namespace {

using SiteList = std::vector<const Site*>;
using PairAction = std::function<void(const Site&, const Site&)>;

bool differ_by_constants(const Site& a, const Site& b) {
  const std::size_t axes = a.expr->op == b.expr->op ? a.expr->operands.size() : 0;
  for (std::size_t k = 0; k < axes && k < b.expr->operands.size(); ++k) {
    const auto x = as_integer(a.expr.operand(k));
    const auto y = as_integer(b.expr.operand(k));
    if (x && y && x != y) {
      return true;
    }
  }
  return false;
}

void pair_up(const Site* a, const Site* b, const PairAction& action) {
  if ((a->is_write || b->is_write) && !differ_by_constants(*a, *b)) {
    action(*std::min(a, b), *std::max(a, b));
  }
}

/// Pairs each of a run of alike sites with the write before it, and the last write with the first
/// site, which follows it in the next iteration.
void pair_run(const SiteList& run, const PairAction& action) {
  const Site* write = nullptr;
  SiteList reads;
  for (const Site* site : run) {
    if (write != nullptr) {
      pair_up(write, site, action);
    }
    if (site->is_write) {
      pair_up(site, site, action);
      for (const Site* read : std::exchange(reads, {})) {
        pair_up(read, site, action);
      }
      write = site;
    } else {
      reads.push_back(site);
    }
  }
  if (write != nullptr && write != run.front()) {
    pair_up(run.front(), write, action);
  }
}

/// The sites that stand for a run towards sites outside it.
SiteList ends_of(const SiteList& run) {
  const auto is_write = [](const Site* site) { return site->is_write; };
  const auto first = std::ranges::find_if(run, is_write);
  const auto last = std::find_if(run.rbegin(), run.rend(), is_write).base();
  if (last - first <= 2) {
    return run;
  }
  SiteList ends(run.begin(), first + 2);
  ends.insert(ends.end(), last - 1, run.end());
  return ends;
}

void pair_bucket(const SiteList& sites, const std::function<bool(const Site&, const Site&)>& alike,
                 const PairAction& action) {
  SiteList earlier;
  SiteList earlier_writes;
  for (auto start = sites.begin(); start != sites.end();) {
    const auto stop = std::find_if(start + 1, sites.end(), [&](const Site* site) {
      return site->expr != (*start)->expr || site->nest != (*start)->nest ||
             site->guards != (*start)->guards || !alike(**start, *site);
    });
    const SiteList run(start, stop);
    pair_run(run, action);
    const SiteList ends = ends_of(run);
    for (const Site* site : ends) {
      for (const Site* other : site->is_write ? earlier : earlier_writes) {
        pair_up(other, site, action);
      }
    }
    earlier.insert(earlier.end(), ends.begin(), ends.end());
    std::ranges::copy_if(ends, std::back_inserter(earlier_writes), &Site::is_write);
    start = stop;
  }
}

}  // namespace

Survey::Survey(const Kernel& kernel)
    : kernel_(&kernel), graph_(kernel), ranks_(reference_ranks(kernel)) {}

const Nest& Survey::nest(const Symbols& inames) {
  std::vector<std::size_t> key(inames.size());
  std::ranges::transform(inames, key.begin(),
                         [&](Symbol iname) { return ranks_.at(kernel_->loop(iname).name); });
  std::ranges::sort(key);
  if (const auto found = nests_.find(key); found != nests_.end()) {
    return found->second;
  }
  if (std::cmp_greater(inames.size(), limits::loop_nesting)) {
    throw Error(ErrorCode::limit,
                fmt::format("kernel '{}' nests {} loops; the limit is {}", kernel_->name(),
                            inames.size(), limits::loop_nesting));
  }
  const Symbols sorted = sorted_by(ranks_, inames);
  return nests_[key] = {sorted, iteration_constraints(*kernel_, sorted),
                        bounding_scalars(*kernel_, sorted)};
}

const LoopExtent& Survey::extent(Symbol iname) {
  const auto found = extents_.find(iname);
  return found != extents_.end()
             ? found->second
             : extents_.emplace(iname, extent_of(*kernel_, iname)).first->second;
}

bool Survey::is_invariant(Symbol name) const {
  return kernel_->find_loop(name) == nullptr && !kernel_->is_written(name);
}

bool is_on_indices(const Kernel& kernel, const Expr& expr) {
  const bool is_operator = expr.is(Op::multiply) || expr.is(Op::floor_divide) ||
                           expr.is(Op::modulo) || expr.is(Op::shift_left) ||
                           expr.is(Op::shift_right) || expr.is(Op::add) || expr.is(Op::subtract) ||
                           expr.is(Op::logical_and) || is_comparison(expr->op) ||
                           (expr.is(Op::power) && as_integer(expr.operand(1)).value_or(0) >= 0);
  const auto is_so = [&](const Expr& operand) { return is_on_indices(kernel, operand); };
  return is_operator ? std::ranges::all_of(expr->operands, is_so) : is_static(kernel, expr);
}

const Sites& Survey::sites(Symbol variable) {
  if (!sites_) {
    collect_sites();
  }
  return sites_.value()[variable];
}

Expr Survey::with_named_indices(const Expr& index, const Nest& nest, std::size_t statement) {
  return rewrite(index, [&](const Expr& node) {
    if (!node.is(Op::variable) || !kernel_->is_written(node->name)) {
      return node;
    }
    const Variable& scalar = kernel_->variable(node->name);
    const auto writers = kernel_->writers_of(node->name);
    const Statement& writer = *writers[0];
    const std::size_t number = graph_.number_of(writer.id);
    if (writers.size() > 1 || scalar.is_argument() ||
        (scalar.dtype != int32 && scalar.dtype != int64) || writer.targets.size() > 1 ||
        !writer.predicates.empty() || !graph_.depends(statement, number) ||
        !std::ranges::all_of(writer.within, [&](Symbol i) { return contains(nest.inames, i); })) {
      return node;
    }
    constexpr int deepest = 12;  // Each level can double the size.
    const Expr value =
        with_named_indices(writer.value->depth < deepest ? writer.value : node, nest, number);
    return value->depth < deepest && is_on_indices(*kernel_, value) ? value : node;
  });
}

void Survey::add_site(Site site) {
  if (!site.expr.is(Op::variable)) {
    site.expr = map_operands(site.expr, [&](const Expr& index) {
      return with_named_indices(index, *site.nest, site.statement);
    });
  }
  for (Expr& guard : site.guards) {
    guard = with_named_indices(guard, *site.nest, site.statement);
  }
  Sites& known = sites_.value()[site.expr->name];
  constexpr std::size_t looked_back = 8;
  for (const Site& other : std::span(known).last(std::min(known.size(), looked_back))) {
    if (other.statement == site.statement && other.made_by == site.made_by &&
        other.is_write == site.is_write && other.nest == site.nest && other.expr == site.expr &&
        other.guards == site.guards) {
      return;
    }
  }
  known.push_back(std::move(site));
}

void Survey::collect_sites() {
  sites_.emplace();
  for (std::size_t number = 0; number < graph_.size(); ++number) {
    const Statement& statement = graph_[number];
    const Nest& own = nest(statement.within);
    for (const MovedAccess& moved : statement.moved) {
      // It may name loops that a reduction binds, or that a realised one has left to its update.
      Symbols inames = statement.within;
      for (const Symbol name : free_names(moved.access)) {
        if (kernel_->find_loop(name) != nullptr) {
          add_unique(inames, name);
        }
      }
      const Variable* source = kernel_->find_variable(moved.access->name);
      if (source != nullptr && !moved.access.is(Op::flat) &&
          source->axes.size() != moved.access->operands.size()) {
        throw Error(ErrorCode::shape,
                    fmt::format("kernel '{}': the moved access {} of '{}' needs {} subscripts",
                                kernel_->name(), moved.access, statement.id, source->axes.size()));
      }
      if (kernel_->find_statement(moved.statement) != nullptr) {
        add_site({number, graph_.number_of(moved.statement), moved.access, moved.is_write,
                  &nest(inames), statement.predicates});
      }
    }
    for (const Symbol scalar : own.bounding_scalars) {
      add_site({number, number, variable(scalar), false, &own, statement.predicates});
    }
    for (Access& access : accesses_of(*kernel_, statement)) {
      if (kernel_->is_written(access.name())) {
        const Nest& around = access.inames.size() == own.inames.size() ? own : nest(access.inames);
        add_site({number, number, access.expr, access.is_write, &around, std::move(access.guards)});
      }
    }
  }
}

void for_each_pair(const Sites& sites, const std::function<bool(const Site&, const Site&)>& alike,
                   const PairAction& action) {
  // Unrolled code writes many constant subscripts. Those that differ never meet.
  std::vector<std::size_t> axes;
  for (auto site = sites.begin(); site != sites.end() && axes.empty(); ++site) {
    for (std::size_t k = 0;
         site->is_write && site->expr.is(Op::subscript) && k < site->expr->operands.size(); ++k) {
      if (site->expr.operand(k).is(Op::integer)) {
        axes.push_back(k);
      }
    }
  }
  std::map<std::vector<std::int64_t>, SiteList> buckets;
  SiteList bucketed;
  SiteList others;
  for (const Site& site : sites) {
    std::vector<std::int64_t> key;
    for (const std::size_t k : axes) {
      if (site.expr.is(Op::subscript) && k < site.expr->operands.size() &&
          site.expr.operand(k).is(Op::integer)) {
        key.push_back(site.expr.operand(k)->integer);
      }
    }
    const bool is_constant = !axes.empty() && key.size() == axes.size();
    (is_constant ? buckets[key] : others).push_back(&site);
    if (is_constant) {
      bucketed.push_back(&site);
    }
  }
  for (const auto& bucket : buckets) {
    pair_bucket(bucket.second, alike, action);
  }
  pair_bucket(others, alike, action);
  for (const Site* other : others) {
    for (const Site* site : bucketed) {
      pair_up(other, site, action);
    }
  }
}

}  // namespace treadle
