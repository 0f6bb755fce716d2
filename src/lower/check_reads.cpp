#include <algorithm>

#include "analysis/lifetimes.hpp"
#include "ir/first_written.hpp"
#include "lower/plan.hpp"
#include "lower/site_pair.hpp"
#include "support/format.hpp"
#include "treadle/analysis/integers.hpp"
#include "treadle/support/error.hpp"

namespace treadle::lowering {
namespace {

/// Tells whether a write reaches every element of its array. Generated kernels repeat a few
/// patterns under many names, so each is decided once.
class WholeFills {
 public:
  bool includes(const Kernel& kernel, const Site& write) {
    const std::vector<Axis>& axes = kernel.variable(write.expr->name).axes;
    if (!write.expr.is(Op::subscript) || !write.guards.empty()) {
      return false;
    }
    Substitution renamed;
    Symbols loops;
    for (const Symbol iname : write.nest->inames) {
      renamed[iname] = variable(loops.emplace_back(fmt::format("loop.{}", loops.size())));
    }
    Exprs reached = write.nest->constraints;
    Exprs inside;
    for (std::size_t k = 0; k < axes.size(); ++k) {
      const Expr place = variable(fmt::format("place.{}", k));
      reached.push_back(equal(place, write.expr.operand(k)));
      inside.push_back(place >= 0 && place < axes[k].extent);
    }
    const Expr pattern = substitute(all_of(reached), renamed);
    const auto [entry, is_new] = known_.emplace(pattern && all_of(inside), false);
    if (is_new && is_static(kernel, all_of(write.expr->operands))) {
      const auto conditions = eliminate_exists({pattern}, loops);
      entry->second = conditions && implies(inside, all_of(*conditions));
    }
    return entry->second;
  }

 private:
  std::unordered_map<Expr, bool> known_;
};

void check_read(Plan& plan, const Site& read, const std::vector<const Site*>& writes) {
  std::vector<OrderedWrite> ordered;
  for (const Site* write : writes) {
    const SitePair pair{plan, *write, read};
    ordered.push_back({write, {}, pair.position(*write).order < pair.position(read).order});
    for (const auto& [depth, scope] : pair.shared_scopes()) {
      ordered.back().shared.push_back(scope->iname);
    }
  }
  const Statement& statement = plan.statement(read.statement);
  const std::string fault =
      fmt::format("{} is read before it is written", as_first_written(statement, read.expr));
  const Exprs runs = project_out(read.nest->constraints, read.nest->inames);
  for (const Exprs& sizes : unwritten_cases(plan.survey, read, ordered)) {
    if (!implies(runs, all_of(sizes))) {
      plan.requirements.push_back(
          {!all_of(sizes), fmt::format("{} when {}", fault, all_of(sizes))});
      continue;
    }
    throw Error({.code = ErrorCode::uninitialized,
                 .message = fmt::format("kernel '{}': {}", plan.kernel().name(), fault),
                 .place = place_of(statement),
                 .help = "give it a first value; for a second pass over an array, use a second "
                         "loop, as with {dup=...} or duplicate_inames"});
  }
}

}  // namespace

void check_reads(Plan& plan) {
  WholeFills whole_fills;
  for (const Variable* temporary : plan.kernel().variables()) {
    if (!plan.homes.contains(temporary->name) || temporary->initializer ||
        temporary->is_accumulator || !temporary->base_storage.empty()) {
      continue;
    }
    const Sites& sites = plan.survey.sites(temporary->name);
    // What a transformation fills or fetches may reach past the elements that are used.
    const auto is_derived = [&](const Site& site) { return plan.statement(site.made_by).derived; };
    const std::vector<const Site*> writes = writes_among(sites);
    if (std::ranges::any_of(sites, [&](auto& site) { return site.is_write && is_derived(site); })) {
      continue;
    }
    const bool is_filled = whole_fills.includes(plan.kernel(), *writes.front());
    const auto follows_fill = [&](const Site& read) {
      return is_filled && shared_loops(*read.nest, *writes.front()->nest).empty() &&
             plan.survey.graph().depends(read.statement, writes.front()->statement);
    };
    for (const Site& read : sites) {
      if (!read.is_write && !is_derived(read) && !follows_fill(read) &&
          !is_covered(plan.survey, read, writes)) {
        check_read(plan, read, writes);
      }
    }
  }
}

}  // namespace treadle::lowering
