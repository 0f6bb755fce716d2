#include <algorithm>

#include "lower/site_pair.hpp"
#include "support/format.hpp"
#include "treadle/parse/match.hpp"

namespace treadle::lowering {
namespace {

/// Clears `independent` on the loops between whose iterations the pair can meet.
void find_carriers(const SitePair& pair) {
  const Kernel& kernel = pair.plan.kernel();
  const auto scopes = pair.shared_scopes();
  // The loops around a declaration carry nothing through that variable.
  Symbols equal = pair.home != nullptr ? pair.home->replicated : Symbols{};
  for (const auto& [depth, scope] : scopes) {
    if (pair.home != nullptr && depth <= pair.home->declared_depth) {
      equal.push_back(scope->iname);
    }
  }
  if (std::ranges::all_of(scopes, [&](auto& s) {
        return !s.second->independent || contains(equal, s.second->iname);
      })) {
    return;
  }
  // Work items are another matter: only those at the same hardware loops count here.
  for (const Symbol iname : shared_loops(*pair.first.nest, *pair.second.nest)) {
    if (kernel.loop(iname).tag.is_hardware()) {
      add_unique(equal, iname);
    }
  }
  Conflict conflict(pair.plan.survey, pair.first, pair.second, equal);
  for (const auto& [depth, scope] : scopes) {
    const Expr iname = variable(scope->iname);
    if (conflict.agrees_in(scope->iname)) {
      continue;
    }
    // The promise covers the loops that are tagged as parallel, and no others.
    const bool is_promised = kernel.loop(scope->iname).tag.is_lane() && pair.is_promised_apart();
    if (scope->independent && scope->grid && !is_promised &&
        (pair.first.expr.is(Op::variable) || conflict.may_differ(iname, iname))) {
      scope->independent = false;
    }
    if (scope != scopes.back().second && !pair.first.expr.is(Op::variable)) {
      conflict.assume_equal(iname, iname);
    }
  }
}

void check_variable(Plan& plan, Symbol name, Hazards& hazards) {
  const Sites& sites = plan.survey.sites(name);
  const auto found = plan.homes.find(name);
  const Home* home = found != plan.homes.end() ? &found->second : nullptr;
  const auto confining = [&](const Site& site) -> const Symbols& {
    return home->confining[static_cast<std::size_t>(&site - sites.data())];
  };
  const auto is_plain = [&](const Site& site) {
    const Statement& statement = plan.statement(site.statement);
    return !site.is_moved() && !statement.atomic && statement.no_sync_with.empty();
  };
  const auto alike = [&](const Site& a, const Site& b) {
    const Statement& first = plan.statement(a.statement);
    const Statement& second = plan.statement(b.statement);
    return is_plain(a) && is_plain(b) && first.derived == second.derived &&
           plan.positions[a.statement].path.back().scope ==
               plan.positions[b.statement].path.back().scope &&
           std::ranges::equal(first.origins, second.origins, {}, &Origin::value, &Origin::value) &&
           (home == nullptr || confining(a) == confining(b));
  };
  std::vector<SitePair> pairs;
  for_each_pair(sites, alike, [&](const Site& a, const Site& b) {
    if (commute(plan.survey, a, b)) {
      return;
    }
    if (a.is_moved() && b.is_moved()) {
      // A buffer serves both, in the order of their own statements.
      Site first = a;
      Site second = b;
      first.made_by = a.statement;
      second.made_by = b.statement;
      check_sequence({plan, first, second, home, home != nullptr ? confining(a) : Symbols{}});
      return;
    }
    SitePair pair{plan, a, b, home};
    if (home != nullptr) {
      const Site& read = a.is_write ? b : a;
      const Site& write = a.is_write ? a : b;
      pair.confined = confining(read);
      const std::size_t dropped = std::erase_if(pair.confined, [&](Symbol iname) {
        return !contains(read.is_write ? confining(write) : write.nest->inames, iname);
      });
      pair.is_shadowed = dropped > 0 && !read.is_write;
    }
    if (!a.is_moved() && !b.is_moved()) {
      check_parallelism(pair, hazards);
      find_carriers(pair);
    }
    pairs.push_back(std::move(pair));
  });
  // A race explains a reversal too, and its remedy is the more useful.
  std::ranges::for_each(pairs, check_sequence);
}

}  // namespace

std::vector<std::pair<std::size_t, Scope*>> SitePair::shared_scopes() const {
  std::vector<std::pair<std::size_t, Scope*>> scopes;
  const std::size_t shared = plan.shared_depth(first.made_by, second.made_by);
  for (std::size_t depth = 0; depth < shared; ++depth) {
    Scope& scope = plan.scopes[position(first).path[depth].scope];
    if (contains(first.nest->inames, scope.iname) && contains(second.nest->inames, scope.iname)) {
      scopes.emplace_back(depth, &scope);
    }
  }
  return scopes;
}

bool SitePair::is_waived(SyncScope scope) const {
  const auto waives = [&](const Statement& from, const Statement& other) {
    return std::ranges::any_of(from.no_sync_with, [&](const NoSync& promise) {
      return promise.statement == other.id &&
             (promise.scope == scope || promise.scope == SyncScope::any);
    });
  };
  return waives(statement(first), statement(second)) || waives(statement(second), statement(first));
}

bool SitePair::is_promised_apart() const {
  const Kernel& kernel = plan.kernel();
  const auto is_silenced = [&](const Site& site) {
    return site.is_write &&
           std::ranges::any_of(
               kernel.settings().silenced_warnings, [&](const std::string& pattern) {
                 const Symbol id = statement(site).id;
                 return pattern == "write_race" ||
                        fits_glob(pattern, fmt::format("write_race({})", id)) ||
                        fits_glob(pattern, fmt::format("write_race_local({})", id)) ||
                        fits_glob(pattern, fmt::format("write_race_global({})", id));
               });
  };
  const auto all_static = [&](const Exprs& exprs) {
    return std::ranges::all_of(exprs, [&](const Expr& e) { return is_static(kernel, e); });
  };
  // A loop whose bounds come from data makes a subscript depend on data too.
  const auto is_affine = [&](const Site& site) {
    return all_static(site.expr->operands) &&
           std::ranges::all_of(free_names(site.expr), [&](Symbol name) {
             return kernel.find_loop(name) == nullptr ||
                    all_static(kernel.domain_of(name).constraints);
           });
  };
  // The promise is about data, or about a statement's own writes; the rest can be proved.
  return (is_silenced(first) || is_silenced(second)) &&
         plan.space_of(name()) != AddressSpace::private_ &&
         (!is_affine(first) || !is_affine(second) || &first == &second);
}

Hazards check_order(Plan& plan) {
  Hazards hazards;
  for (const Variable* variable : plan.kernel().variables()) {
    if (plan.kernel().is_written(variable->name)) {
      check_variable(plan, variable->name, hazards);
    }
  }
  return hazards;
}

}  // namespace treadle::lowering
