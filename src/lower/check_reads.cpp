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
      plan.requirements.push_back({!all_of(sizes), fmt::format("{} when {}", fault, all_of(sizes))});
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
    for (const Site& read : sites) {
      if (!read.is_write && !is_derived(read) && !covering_loops(plan.survey, read, writes)) {
        check_read(plan, read, writes);
      }
    }
  }
}

}  // namespace treadle::lowering
