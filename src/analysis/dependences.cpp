#include "treadle/analysis/dependences.hpp"

#include <algorithm>
#include <mutex>
#include <unordered_set>

#include "analysis/conflict.hpp"
#include "analysis/lifetimes.hpp"

namespace treadle {
namespace {

/// Runs `question` on the survey that is kept with the kernel.
template <class Question>
auto ask(const Kernel& kernel, const Question& question) {
  struct Kept {
    std::mutex mutex;
    std::optional<Survey> survey;
  };
  auto& [mutex, kept] = kernel.attachment<Kept>();
  const std::scoped_lock lock(mutex);
  Survey& survey = kept ? *kept : kept.emplace(kernel);
  survey.rebind(kernel);
  return question(survey);
}

std::optional<Dependence> carried_through(Survey& survey, Symbol name, Symbol iname,
                                          const Symbols& fixed) {
  const Sites& all = survey.sites(name);
  const std::vector<Symbols> confining = confining_loops(survey, name);
  Sites inside;
  bool is_confined = true;
  for (std::size_t k = 0; k < all.size(); ++k) {
    if (contains(all[k].nest->inames, iname)) {
      inside.push_back(all[k]);
      is_confined = is_confined && contains(confining[k], iname);
    }
  }
  std::optional<Dependence> found;
  const StatementGraph& graph = survey.graph();
  const auto alike = [&](const Site& a, const Site& b) {
    return !graph[a.statement].atomic && !graph[b.statement].atomic;
  };
  for_each_pair(is_confined ? Sites{} : inside, alike, [&](const Site& a, const Site& b) {
    if (found || commute(survey, a, b)) {
      return;
    }
    Symbols equal = shared_loops(*a.nest, *b.nest);
    std::erase_if(equal, [&](Symbol loop) { return !contains(fixed, loop); });
    if (Conflict(survey, a, b, equal).may_differ(variable(iname), variable(iname))) {
      found = Dependence{name, graph[a.statement].id, graph[b.statement].id};
    }
  });
  return found;
}

}  // namespace

Symbols reference_nest(const Kernel& kernel, const Statement& statement) {
  return ask(kernel, [&](Survey& survey) { return sorted_by(survey.ranks(), statement.within); });
}

std::optional<Dependence> carried_dependence(const Kernel& kernel, Symbol iname,
                                             const Symbols& fixed) {
  return ask(kernel, [&](Survey& survey) -> std::optional<Dependence> {
    std::unordered_set<Symbol> seen;
    for (const Statement* statement : kernel.users_of(iname)) {
      for (const Symbol name : written_names(*statement)) {
        if (auto found = seen.insert(name).second ? carried_through(survey, name, iname, fixed)
                                                  : std::nullopt) {
          return found;
        }
      }
    }
    return std::nullopt;
  });
}

bool depends_on(const Kernel& kernel, Symbol later, Symbol earlier) {
  return ask(kernel, [&](Survey& survey) {
    const StatementGraph& graph = survey.graph();
    return graph.depends(graph.number_of(kernel.statement(later).id),
                         graph.number_of(kernel.statement(earlier).id));
  });
}

bool needs_initial_values(const Kernel& kernel, Symbol array) {
  const auto users = kernel.users_of(array);
  if (std::ranges::none_of(users, [&](auto* user) { return contains(read_names(*user), array); })) {
    return false;
  }
  return !kernel.is_written(array) || ask(kernel, [&](Survey& survey) {
    const Sites& sites = survey.sites(array);
    const auto writes = writes_among(sites);
    return std::ranges::any_of(sites, [&](const Site& site) {
      return !site.is_write && !site.is_moved() && !is_covered(survey, site, writes);
    });
  });
}

}  // namespace treadle
