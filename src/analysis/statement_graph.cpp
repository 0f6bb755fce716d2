#include "analysis/statement_graph.hpp"

#include <algorithm>
#include <map>
#include <queue>
#include <unordered_set>
#include <utility>

#include "support/format.hpp"
#include "treadle/support/error.hpp"

namespace treadle {
namespace {

/// The table of ancestors takes a sixteenth of the square of this in bytes.
constexpr std::size_t most_tabulated = 32'768;

[[noreturn]] void refuse_cycle(const Kernel& kernel, const std::vector<const Statement*>& all,
                               const std::vector<std::vector<std::size_t>>& prerequisites,
                               const std::vector<std::size_t>& waiting) {
  const auto is_stuck = [&](std::size_t number) { return waiting[number] > 0; };
  std::size_t at = 0;
  while (!is_stuck(at)) {
    ++at;
  }
  std::vector<std::size_t> path;
  for (std::vector<bool> seen(all.size()); !seen[at];) {
    seen[at] = true;
    path.push_back(at);
    at = *std::ranges::find_if(prerequisites[at], is_stuck);
  }
  path.erase(path.begin(), std::ranges::find(path, at));
  path.resize(std::min<std::size_t>(path.size(), 12));
  Symbols ids;
  std::vector<std::string> places;
  for (const std::size_t number : path) {
    ids.push_back(all[number]->id);
    places.push_back(place_of(*all[number]));
  }
  throw Error({.code = ErrorCode::dependency_cycle,
               .message = fmt::format("kernel '{}': statements depend on each other in a cycle: {}",
                                      kernel.name(), join(ids, " -> ")),
               .place = fmt::format("{}", fmt::join(places, "\n")),
               .note = "a statement depends on the only writer of each variable that it reads",
               .help = "state the order with {dep=...}; a leading '*' turns off what is inferred"});
}

}  // namespace

Symbols bounding_scalars(const Kernel& kernel, const Symbols& inames) {
  Symbols scalars;
  for (const Symbol iname : inames) {
    for (const Expr& constraint : kernel.domain_of(iname).constraints) {
      visit(constraint, [&](const Expr& node) {
        if (node.is(Op::variable) && kernel.is_written(node->name) && mentions(constraint, iname)) {
          add_unique(scalars, node->name);
        }
      });
    }
  }
  return scalars;
}

StatementGraph::StatementGraph(const Kernel& kernel)
    : statements_(kernel.statements()), prerequisites_(statements_.size()) {
  for (std::size_t k = 0; k < size(); ++k) {
    numbers_[statements_[k]->id] = k;
  }
  for (std::size_t k = 0; k < size(); ++k) {
    const Statement& statement = *statements_[k];
    for (const Symbol id : statement.depends_on) {
      if (kernel.options().check_dep_resolution || numbers_.contains(id)) {
        prerequisites_[k].push_back(number_of(kernel.statement(id).id));
      }
    }
    for (const Symbol scalar : bounding_scalars(kernel, statement.within)) {
      if (const auto writers = kernel.writers_of(scalar); writers.size() == 1) {
        prerequisites_[k].push_back(number_of(writers[0]->id));
      }
    }
  }
  sort(kernel);
  separate_groups(kernel);
}

void StatementGraph::sort(const Kernel& kernel) {
  std::vector<std::vector<std::size_t>> dependents(size());
  std::vector<std::size_t> waiting(size());
  using Key = std::pair<std::int64_t, std::size_t>;
  std::priority_queue<Key, std::vector<Key>, std::greater<>> ready;
  const auto release = [&](std::size_t k) {
    ready.emplace(-std::int64_t{statements_[k]->priority}, k);
  };
  for (std::size_t k = 0; k < size(); ++k) {
    waiting[k] = prerequisites_[k].size();
    for (const std::size_t earlier : prerequisites_[k]) {
      dependents[earlier].push_back(k);
    }
    if (waiting[k] == 0) {
      release(k);
    }
  }
  std::vector<std::size_t> order;
  std::vector<std::size_t> renumbered(size());
  while (!ready.empty()) {
    const std::size_t next = ready.top().second;
    ready.pop();
    renumbered[next] = order.size();
    order.push_back(next);
    for (const std::size_t later : dependents[next]) {
      if (--waiting[later] == 0) {
        release(later);
      }
    }
  }
  if (order.size() < size()) {
    refuse_cycle(kernel, statements_, prerequisites_, waiting);
  }
  auto statements = statements_;
  auto prerequisites = std::exchange(prerequisites_, {});
  for (std::size_t k = 0; k < size(); ++k) {
    statements_[k] = statements[order[k]];
    numbers_[statements_[k]->id] = k;
    for (std::size_t& earlier : prerequisites_.emplace_back(std::move(prerequisites[order[k]]))) {
      earlier = renumbered[earlier];
    }
  }
  ancestors_.clear();
}

void StatementGraph::separate_groups(const Kernel& kernel) {
  using Numbers = std::vector<std::size_t>;
  std::map<Symbol, Numbers> members;
  for (std::size_t k = 0; k < size(); ++k) {
    for (const Symbol group : statements_[k]->groups) {
      members[group].push_back(k);
    }
  }
  std::vector<std::pair<std::size_t, std::size_t>> added;
  for (std::size_t k = 0; k < size() && !members.empty(); ++k) {
    const Statement& statement = *statements_[k];
    // The statement's own group goes with it, so that two groups do not interleave.
    const Numbers own = statement.groups.empty() ? Numbers{k} : members[statement.groups.front()];
    for (const Symbol group : statement.conflicts) {
      const Numbers& others = members[group];
      const auto any_depends = [&](const Numbers& later, const Numbers& earlier) {
        return std::ranges::any_of(later, [&](std::size_t a) {
          return std::ranges::any_of(earlier, [&](std::size_t b) { return depends(a, b); });
        });
      };
      if (others.empty() || contains(statement.groups, group)) {
        continue;
      }
      const bool goes_first =
          any_depends(others, own) || (!any_depends(own, others) && own[0] < others[0]);
      for (const std::size_t other : others) {
        added.emplace_back(goes_first ? other : k, goes_first ? k : other);
      }
    }
  }
  for (const auto& [later, earlier] : added) {
    prerequisites_[later].push_back(earlier);
  }
  if (!added.empty()) {
    sort(kernel);
  }
}

bool StatementGraph::search(std::size_t later, std::size_t earlier) const {
  std::unordered_set<std::size_t> seen;
  for (std::vector<std::size_t> open{later}; !open.empty();) {
    const std::size_t at = open.back();
    open.pop_back();
    for (const std::size_t next : prerequisites_[at]) {
      if (next == earlier) {
        return true;
      }
      if (next > earlier && seen.insert(next).second) {
        open.push_back(next);
      }
    }
  }
  return false;
}

bool StatementGraph::depends(std::size_t later, std::size_t earlier) const {
  constexpr std::size_t bits = 64;
  if (later <= earlier) {
    return false;
  }
  if (ancestors_.size() <= later && std::ranges::count(prerequisites_[later], earlier) > 0) {
    return true;
  }
  if (later >= most_tabulated) {
    return search(later, earlier);
  }
  for (std::size_t k = ancestors_.size(); k <= later; ++k) {
    std::vector<std::uint64_t> row(k / bits + 1);
    for (const std::size_t direct : prerequisites_[k]) {
      std::ranges::transform(ancestors_[direct], row, row.begin(), std::bit_or<>());
      row[direct / bits] |= std::uint64_t{1} << (direct % bits);
    }
    ancestors_.push_back(std::move(row));
  }
  return ((ancestors_[later][earlier / bits] >> (earlier % bits)) & 1U) != 0;
}

}  // namespace treadle
