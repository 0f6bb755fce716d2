#include <algorithm>
#include <limits>
#include <numeric>
#include <set>

#include "lower/plan.hpp"

namespace treadle::lowering {
namespace {

using Numbers = std::vector<std::size_t>;

bool is_global_barrier(const Statement& statement) {
  return statement.kind == StatementKind::global_barrier;
}

/// Statement numbers in the order in which they are preferred. Each stands after as many global
/// barriers as it depends on, but a value that cannot cross one is made after the same as its use.
Numbers preferred_order(const Plan& plan) {
  const StatementGraph& graph = plan.survey.graph();
  Numbers order(graph.size());
  std::iota(order.begin(), order.end(), 0);
  Numbers phase(graph.size());
  for (const std::size_t k : order) {
    for (const std::size_t earlier : graph.prerequisites(k)) {
      phase[k] = std::max(phase[k], phase[earlier] + (is_global_barrier(graph[earlier]) ? 1 : 0));
    }
  }
  constexpr std::size_t never = std::numeric_limits<std::size_t>::max();
  Numbers needed_in(graph.size(), never);
  const auto is_short_lived = [&](const Expr& target) {
    const Variable& variable = plan.kernel().variable(base_access(target)->name);
    return !variable.is_argument() && variable.address_space != AddressSpace::global;
  };
  for (std::size_t k = graph.size(); k-- > 0;) {
    if (needed_in[k] != never && needed_in[k] > phase[k] && !graph[k].targets.empty() &&
        std::ranges::all_of(graph[k].targets, is_short_lived)) {
      phase[k] = needed_in[k];
    }
    for (const std::size_t earlier : graph.prerequisites(k)) {
      needed_in[earlier] = std::min(needed_in[earlier], phase[k]);
    }
  }
  std::ranges::stable_sort(
      order, {}, [&](std::size_t k) { return std::pair(phase[k], is_global_barrier(graph[k])); });
  return order;
}

class Linearizer {
 public:
  explicit Linearizer(Plan& plan)
      : plan_(plan),
        graph_(plan.survey.graph()),
        loops_(graph_.size()),
        dependents_(graph_.size()),
        group_of_(graph_.size()),
        is_placed_(graph_.size(), true) {
    const LoopRanks ranks = schedule_ranks(plan.kernel(), plan.survey.ranks());
    plan.positions.resize(graph_.size());
    for (std::size_t k = 0; k < graph_.size(); ++k) {
      plan.positions[k].nest = &plan.survey.nest(graph_[k].within);
      const bool is_barrier =
          is_global_barrier(graph_[k]) || graph_[k].kind == StatementKind::local_barrier;
      loops_[k] = sorted_by(ranks, graph_[k].within);
      std::erase_if(loops_[k], [&](Symbol iname) {
        const Tag tag = plan.kernel().loop(iname).tag;
        return tag.is_hardware() || (tag.is_lane() && is_barrier);
      });
      for (const std::size_t earlier : graph_.prerequisites(k)) {
        dependents_[earlier].push_back(k);
      }
    }
  }

  void run() {
    plan_.scopes.emplace_back();
    fill(0, preferred_order(plan_), 0);
    std::vector<Level> path;
    record(0, path);
  }

 private:
  /// The statements that share their next loop, or one statement that has no further loop.
  struct Group {
    Symbol iname;
    Numbers members;
    std::size_t waiting = 0;  ///< Dependencies on other groups' statements not yet placed.
  };

  std::vector<Group> make_groups(const Numbers& statements, std::size_t depth) {
    std::vector<Group> groups;
    std::unordered_map<Symbol, std::size_t> by_loop;
    for (const std::size_t k : statements) {
      const Symbol iname = depth < loops_[k].size() ? loops_[k][depth] : Symbol();
      group_of_[k] =
          iname.empty() ? groups.size() : by_loop.emplace(iname, groups.size()).first->second;
      groups.resize(std::max(groups.size(), group_of_[k] + 1), {iname, {}});
      groups[group_of_[k]].members.push_back(k);
      is_placed_[k] = false;
    }
    for (const std::size_t k : statements) {
      for (const std::size_t earlier : graph_.prerequisites(k)) {
        groups[group_of_[k]].waiting +=
            !is_placed_[earlier] && group_of_[earlier] != group_of_[k] ? 1 : 0;
      }
    }
    return groups;
  }

  /// Marks as placed, and takes from `group`, all the members that can run now.
  Numbers take_runnable(Group& group) {
    Numbers taken;
    std::erase_if(group.members, [&](std::size_t k) {
      const bool can_run = std::ranges::all_of(graph_.prerequisites(k),
                                               [&](std::size_t e) { return is_placed_[e]; });
      if (can_run) {
        taken.push_back(k);
        is_placed_[k] = true;
      }
      return can_run;
    });
    return taken;
  }

  /// With no group ready, they wait for each other, and the earliest that can begin is cut in two.
  /// The loop of a fill or a cache prefetch comes last, since its users must stay in it.
  [[nodiscard]] std::size_t group_to_cut(const std::vector<Group>& groups,
                                         Numbers::const_iterator first,
                                         Numbers::const_iterator last) const {
    const auto can_begin = [&](std::size_t k) {
      const Symbol iname = groups[group_of_[k]].iname;
      return !is_placed_[k] && !iname.empty() && graph_[k].kind != StatementKind::prefetch &&
             (!is_fill(plan_.kernel(), graph_[k]) || plan_.kernel().loop(iname).tag.is_lane()) &&
             std::ranges::all_of(graph_.prerequisites(k), [&](auto e) { return is_placed_[e]; });
    };
    // Lanes lose nothing by a cut, since each keeps its own values.
    auto found = std::find_if(first, last, [&](std::size_t k) {
      return can_begin(k) && plan_.kernel().loop(groups[group_of_[k]].iname).tag.is_lane();
    });
    found = found != last ? found : std::find_if(first, last, can_begin);
    return group_of_[found != last ? *found : *first];
  }

  /// `statements` as a sequence of groups that keeps their dependencies. All others count as
  /// placed.
  std::vector<Group> sequence(const Numbers& statements, std::size_t depth) {
    std::vector<Group> groups = make_groups(statements, depth);
    std::set<std::size_t> ready;
    for (std::size_t g = 0; g < groups.size(); ++g) {
      if (groups[g].waiting == 0) {
        ready.insert(g);
      }
    }
    std::vector<Group> sequence;
    for (auto unplaced = statements.begin(); unplaced != statements.end();) {
      const std::size_t g = ready.empty() ? group_to_cut(groups, unplaced, statements.end())
                                          : ready.extract(ready.begin()).value();
      sequence.push_back({groups[g].iname, take_runnable(groups[g])});
      for (const std::size_t k : sequence.back().members) {
        for (const std::size_t later : dependents_[k]) {
          if (!is_placed_[later] && group_of_[later] != g &&
              --groups[group_of_[later]].waiting == 0) {
            ready.insert(group_of_[later]);
          }
        }
      }
      unplaced =
          std::find_if(unplaced, statements.end(), [&](std::size_t k) { return !is_placed_[k]; });
    }
    return sequence;
  }

  std::size_t open_scope(std::size_t parent, Symbol iname, std::optional<std::size_t> grid) {
    plan_.scopes[parent].items.push_back({Item::Kind::scope, plan_.scopes.size()});
    plan_.scopes.push_back({.iname = iname, .grid = grid});
    return plan_.scopes.size() - 1;
  }

  void fill(std::size_t scope, const Numbers& statements, std::size_t depth) {
    const bool is_host = !plan_.scopes[scope].grid;
    std::size_t current = scope;
    for (const Group& group : sequence(statements, depth)) {
      if (is_host && std::ranges::any_of(group.members,
                                         [&](auto k) { return is_global_barrier(graph_[k]); })) {
        current = scope;
      } else if (is_host && current == scope) {
        current = open_scope(scope, {}, plan_.grids.size());
        plan_.grids.push_back({.scope = current});
      }
      if (group.iname.empty()) {
        plan_.scopes[current].items.push_back({Item::Kind::statement, group.members.front()});
      } else {
        fill(open_scope(current, group.iname, plan_.scopes[current].grid), group.members,
             depth + 1);
      }
    }
  }

  void record(std::size_t index, std::vector<Level>& path) {
    Scope& scope = plan_.scopes[index];
    scope.first = plan_.ordered.size();
    for (std::size_t k = 0; k < scope.items.size(); ++k) {
      Item& item = scope.items[k];
      path.push_back({index, k});
      if (item.kind == Item::Kind::scope) {
        record(item.index, path);
      } else {
        Position& position = plan_.positions[item.index];
        position.path = path;
        position.order = plan_.ordered.size();
        position.grid = scope.grid;
        plan_.ordered.push_back(item.index);
        const Statement& statement = graph_[item.index];
        if (statement.kind == StatementKind::local_barrier) {
          item.barrier_before = lowered::Barrier{statement.fences_global_memory};
        }
        if ((item.barrier_before || is_global_barrier(statement)) && !statement.derived) {
          plan_.stated_barriers.push_back(position.order);
        }
      }
      path.pop_back();
    }
    scope.last = plan_.ordered.size();
  }

  Plan& plan_;
  const StatementGraph& graph_;
  std::vector<Symbols> loops_;  ///< Of each statement, outermost first.
  std::vector<Numbers> dependents_;
  Numbers group_of_;
  std::vector<bool> is_placed_;
};

}  // namespace

void linearize(Plan& plan) { Linearizer(plan).run(); }

}  // namespace treadle::lowering
