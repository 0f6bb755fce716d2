#include "schedule/partition.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <unordered_map>
#include <utility>

#include "schedule/mapping.hpp"
#include "transform/editing.hpp"
#include "treadle/transform/distribute.hpp"
#include "treadle/transform/loops.hpp"
#include "treadle/transform/reductions.hpp"

namespace treadle::schedule {
namespace {

using Statements = std::vector<const Statement*>;

/// Operations in one launch that outweigh starting it on all threads of a CPU.
constexpr double threaded_work = 6e4;
/// Work items past which a GPU needs more than one group.
constexpr double group_work = 16384;

/// The statements in sets that share no loop.
std::vector<Statements> components(const Statements& statements, const Symbols& host_loops) {
  std::vector<std::size_t> leader(statements.size());
  std::iota(leader.begin(), leader.end(), 0);
  const auto find = [&](std::size_t k) {
    while (leader[k] != k) {
      k = leader[k] = leader[leader[k]];
    }
    return k;
  };
  std::unordered_map<Symbol, std::size_t> first_user;
  for (std::size_t k = 0; k < statements.size(); ++k) {
    Symbols inames = bound_inames(*statements[k]);
    append(inames, statements[k]->within);
    for (const Symbol iname : inames) {
      if (!contains(host_loops, iname)) {
        const std::size_t other = find(first_user.try_emplace(iname, k).first->second);
        const std::size_t own = find(k);
        leader[std::max(own, other)] = std::min(own, other);
      }
    }
  }
  std::map<std::size_t, Statements> sets;
  for (std::size_t k = 0; k < statements.size(); ++k) {
    sets[find(k)].push_back(statements[k]);
  }
  std::vector<Statements> result;
  for (auto& [first, set] : sets) {
    result.push_back(std::move(set));
  }
  return result;
}

/// The sets in an order that keeps the dependencies. Those that wait for each other become one.
std::vector<Statements> in_order(std::vector<Statements> sets) {
  std::unordered_map<Symbol, std::size_t> set_of;
  for (std::size_t k = 0; k < sets.size(); ++k) {
    for (const Statement* statement : sets[k]) {
      set_of[statement->id] = k;
    }
  }
  std::vector<std::vector<std::size_t>> later(sets.size());
  std::vector<std::size_t> waiting(sets.size());
  for (std::size_t k = 0; k < sets.size(); ++k) {
    for (const Statement* statement : sets[k]) {
      for (const Symbol id : statement->depends_on) {
        if (const auto other = set_of.find(id); other != set_of.end() && other->second != k) {
          later[other->second].push_back(k);
          ++waiting[k];
        }
      }
    }
  }
  std::set<std::size_t> ready;
  for (std::size_t k = 0; k < sets.size(); ++k) {
    if (waiting[k] == 0) {
      ready.insert(k);
    }
  }
  std::vector<Statements> ordered;
  while (!ready.empty()) {
    const std::size_t next = ready.extract(ready.begin()).value();
    ordered.push_back(std::exchange(sets[next], {}));
    for (const std::size_t k : later[next]) {
      if (--waiting[k] == 0) {
        ready.insert(k);
      }
    }
  }
  Statements rest;
  for (const Statements& set : sets) {
    append(rest, set);
  }
  if (!rest.empty()) {
    ordered.push_back(std::move(rest));
  }
  return ordered;
}

bool has_loops(const Statements& statements, const Symbols& host_loops) {
  return std::ranges::any_of(statements, [&](const Statement* statement) {
    return !contains_all(host_loops, statement->within) || !bound_inames(*statement).empty();
  });
}

class Partitioner {
 public:
  explicit Partitioner(const Problem& problem) : problem_(problem) {}

  Partition run() {
    add(problem_.typed.statements(), {});
    return std::move(partition_);
  }

 private:
  void add(const Statements& statements, const Symbols& host_loops) {
    Partition::Sequence sequence{host_loops, {}};
    for (Statements& set : joined(in_order(components(statements, host_loops)), host_loops)) {
      Nest nest(problem_, std::move(set), host_loops);
      const NestLoop* outer = nest.loops.empty() ? nullptr : &nest.loops.front();
      const bool is_one_loop = outer != nullptr && outer->in_band && !outer->reduces;
      sequence.parts.push_back(is_one_loop ? "iname:" + outer->name.str()
                                           : match_of(nest.statements));
      if (is_one_loop && belongs_on_host(nest)) {
        Symbols inner = host_loops;
        inner.push_back(outer->name);
        add(nest.statements, inner);
      } else {
        partition_.nests.push_back(std::move(nest));
      }
    }
    partition_.sequences.push_back(std::move(sequence));
  }

  /// Neighbours that have no loops share a launch.
  static std::vector<Statements> joined(std::vector<Statements> sets, const Symbols& host_loops) {
    std::vector<Statements> result;
    bool is_open = false;
    for (Statements& set : sets) {
      const bool is_scalar = !has_loops(set, host_loops);
      if (is_scalar && is_open) {
        append(result.back(), set);
      } else {
        result.push_back(std::move(set));
      }
      is_open = is_scalar;
    }
    return result;
  }

  [[nodiscard]] bool belongs_on_host(const Nest& nest) const {
    const NestLoop& outer = nest.loops.front();
    if (std::ranges::any_of(nest.statements, [&](const Statement* statement) {
          return statement->kind == StatementKind::global_barrier;
        })) {
      return true;
    }
    const Target& target = problem_.target;
    if (!outer.is_static || outer.is_sweep ||
        nest.parallelism() >= (target.is_gpu ? 0.5 : 2.0) * target.cores) {
      return false;
    }
    // The most parallel iterations that one iteration of the outer loop holds in one place.
    std::unordered_map<const NestLoop*, double> side_by_side{{nullptr, 1}};
    double most = 1;
    for (const NestLoop& loop : nest.loops) {
      const bool counts = &loop != &outer && loop.is_parallel && loop.is_static;
      const double count =
          side_by_side[loop.parent] * (counts ? static_cast<double>(loop.trips) : 1);
      most = std::max(most, side_by_side[&loop] = count);
    }
    const bool is_plain_reduction =
        outer.is_free && (nest.statements.size() == 1 ||
                          (target.is_gpu && can_reduce_across_groups(nest, outer_reduction(nest))));
    if (is_plain_reduction || most < 4 * nest.parallelism()) {
      return false;
    }
    return target.is_gpu ? most > group_work * (outer.is_free ? nest.parallelism() : 1)
                         : nest.operations() / static_cast<double>(outer.trips) > threaded_work;
  }

  const Problem& problem_;
  Partition partition_;
};

/// The loops around one use of a loop, and how many reductions over it must have ended by then.
using Place = std::pair<Symbols, int>;

struct Use {
  const Statement* statement = nullptr;
  Symbols around;
  bool reduces = false;
};

void add_reductions(const Expr& expr, const Statement& statement, Symbols around,
                    std::map<Symbol, std::vector<Use>>& uses) {
  for (const Symbol iname : expr.is(Op::reduce) ? expr->inames : Symbols{}) {
    uses[iname].push_back({&statement, around, true});
    around.push_back(iname);
  }
  for (const Expr& operand : expr->operands) {
    add_reductions(operand, statement, around, uses);
  }
}

/// Whether a reduction reads what a statement inside its loop writes, and so runs in step with it.
bool is_fed(const std::vector<Use>& uses) {
  SymbolSet written;
  for (const Use& use : uses) {
    for (const Symbol name : use.reduces ? Symbols{} : written_names(*use.statement)) {
      written.insert(name);
    }
  }
  return std::ranges::any_of(uses, [&](const Use& use) {
    return use.reduces && std::ranges::any_of(read_names(*use.statement),
                                              [&](Symbol name) { return written.contains(name); });
  });
}

/// The users of a loop by place, the first place first.
std::vector<Statements> by_place(const Kernel& kernel, const std::vector<Use>& uses) {
  constexpr std::size_t most_compared = 64;
  std::vector<int> phases(uses.size());
  for (bool changed = uses.size() <= most_compared; changed;) {
    changed = false;
    for (std::size_t a = 0; a < uses.size(); ++a) {
      for (std::size_t b = 0; b < uses.size() && uses[a].reduces; ++b) {
        if (phases[b] <= phases[a] && phases[a] < std::ssize(uses) &&
            uses[a].statement != uses[b].statement &&
            depends_on(kernel, uses[b].statement->id, uses[a].statement->id)) {
          phases[b] = phases[a] + 1;
          changed = true;
        }
      }
    }
  }
  std::map<Place, std::size_t> numbers;
  std::vector<Statements> places;
  for (std::size_t k = 0; k < uses.size(); ++k) {
    const auto [entry, is_new] = numbers.try_emplace({uses[k].around, phases[k]}, places.size());
    if (is_new) {
      places.emplace_back();
    }
    places[entry->second].push_back(uses[k].statement);
  }
  return places;
}

}  // namespace

std::string match_of(const Statements& statements) {
  Symbols ids(statements.size());
  std::ranges::transform(statements, ids.begin(), &Statement::id);
  return "id:" + join(ids, " or id:");
}

Partition partition(const Problem& problem) { return Partitioner(problem).run(); }

std::vector<Nest> nests_of(const Problem& problem, const Statements& statements,
                           const Symbols& outer) {
  std::vector<Nest> nests;
  for (Statements& set : in_order(components(statements, outer))) {
    nests.emplace_back(problem, std::move(set), outer);
  }
  return nests;
}

Kernel separate_loops(const Problem& problem) {
  std::map<Symbol, std::vector<Use>> uses;
  for (const Statement* statement : problem.typed.statements()) {
    Symbols around;
    for (const Symbol iname : reference_nest(problem.typed, *statement)) {
      uses[iname].push_back({statement, around});
      around.push_back(iname);
    }
    for_each_expression(*statement,
                        [&](const Expr& expr) { add_reductions(expr, *statement, around, uses); });
  }
  Kernel kernel = problem.kernel;
  for (const Loop* loop : problem.typed.loops()) {
    if (is_fed(uses[loop->name])) {
      continue;
    }
    const std::vector<Statements> places = by_place(problem.typed, uses[loop->name]);
    for (std::size_t k = 1; k < places.size(); ++k) {
      const Statements& users = places[k];
      const auto is_elsewhere_too = [&](const Statement* user) {
        return std::ranges::count(uses[loop->name], user, &Use::statement) >
               std::ranges::count(users, user);
      };
      const bool reduces_twice =
          !bound_inames(*users.front()).empty() && is_elsewhere_too(users.front());
      kernel = reduces_twice ? make_reduction_inames_unique(kernel, {loop->name}, match_of(users))
                             : distribute_loops(kernel, {loop->name}, match_of(users));
    }
  }
  return kernel;
}

}  // namespace treadle::schedule
