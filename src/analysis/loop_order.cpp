#include "analysis/loop_order.hpp"

#include <algorithm>
#include <tuple>
#include <unordered_set>

#include "analysis/statement_graph.hpp"
#include "treadle/analysis/iteration.hpp"

namespace treadle {
namespace {

/// Wishes that one loop be outside another. A wish that contradicts earlier ones is dropped.
class Wishes {
 public:
  void add(Symbol outer, Symbol inner) {
    std::unordered_set<Symbol> seen;
    if (!is_inside(outer, inner, seen)) {
      add_unique(outer_[inner], outer);
    }
  }

  void add_chain(const Symbols& inames) {
    for (std::size_t k = 1; k < inames.size(); ++k) {
      add(inames[k - 1], inames[k]);
    }
  }

  /// `order`, with each loop preceded by those that are wished outside it.
  [[nodiscard]] LoopRanks applied_to(const Symbols& order) const {
    LoopRanks ranks;
    for (const Symbol iname : order) {
      place(iname, ranks);
    }
    return ranks;
  }

 private:
  [[nodiscard]] const Symbols& outside(Symbol iname) const {
    static const Symbols none;
    const auto found = outer_.find(iname);
    return found != outer_.end() ? found->second : none;
  }

  bool is_inside(Symbol inner, Symbol outer, std::unordered_set<Symbol>& seen) const {
    return inner == outer || std::ranges::any_of(outside(inner), [&](Symbol next) {
             return seen.insert(next).second && is_inside(next, outer, seen);
           });
  }

  void place(Symbol iname, LoopRanks& ranks) const {
    if (!ranks.contains(iname)) {
      for (const Symbol outer : outside(iname)) {
        place(outer, ranks);
      }
      ranks.emplace(iname, ranks.size());
    }
  }

  std::unordered_map<Symbol, Symbols> outer_;
};

template <class Key>
void sort_by_key(Symbols& inames, const Key& key) {
  std::vector<std::pair<decltype(key(Symbol())), Symbol>> keyed;
  keyed.reserve(inames.size());
  for (const Symbol iname : inames) {
    keyed.emplace_back(key(iname), iname);
  }
  std::ranges::sort(keyed);
  std::ranges::transform(keyed, inames.begin(), [](const auto& entry) { return entry.second; });
}

Symbols present_loops(const Kernel& kernel) {
  Symbols inames;
  for (const Loop* loop : kernel.loops()) {
    inames.push_back(loop->name);
  }
  return inames;
}

/// The loops first written, and which of them each present loop comes from.
struct Roots {
  Symbols all;
  std::unordered_map<Symbol, Symbol> of;
  std::unordered_map<Symbol, std::int64_t> statements;

  explicit Roots(const Kernel& kernel) {
    for (const Statement* statement : kernel.statements()) {
      for (std::size_t k = 0; k < statement->origins.size() && !statement->derived; ++k) {
        const auto& [root, value] = statement->origins[k];
        if (statements[root]++ == 0) {
          all.push_back(root);
        }
        for (const Symbol iname : statement->within) {
          if (!of.contains(iname) && mentions(value, iname)) {
            of.emplace(iname, root);
          }
        }
      }
    }
    for (const Loop* loop : kernel.loops()) {
      const Symbol stated = loop->root.empty() ? loop->name : loop->root;
      Symbol& root = of.emplace(loop->name, stated).first->second;
      // A joined loop comes from several, and says which it stands in for.
      root = statements.contains(stated) ? stated : root;
      if (statements.emplace(root, 0).second) {
        all.push_back(root);
      }
    }
  }
};

/// How many statements of each sort a loop holds, negated so that more come first.
struct Weight {
  std::int64_t global_barriers = 0;
  std::int64_t fills = 0;
  std::int64_t statements = 0;
  friend auto operator<=>(const Weight&, const Weight&) = default;
};

bool is_origin(const Statement& statement, Symbol iname) {
  return std::ranges::any_of(statement.origins,
                             [&](auto& origin) { return mentions(origin.value, iname); });
}

/// Whether a statement prepares a temporary for a reduction, inside that reduction's own loop.
bool feeds_a_reduction(const Kernel& kernel, const Statement& statement) {
  if (statement.targets.size() != 1 || !statement.targets[0].is(Op::subscript) ||
      kernel.variable(statement.targets[0]->name).is_argument()) {
    return false;
  }
  return std::ranges::any_of(kernel.dependents_of(statement.id), [&](const Statement* user) {
    return !user->derived && std::ranges::any_of(user->within, [&](Symbol iname) {
      return contains(statement.within, iname) && is_origin(statement, iname) &&
             !is_origin(*user, iname);
    });
  });
}

std::unordered_map<Symbol, Weight> weights_of(const Kernel& kernel) {
  std::unordered_map<Symbol, Weight> weights;
  for (const Statement* statement : kernel.statements()) {
    const bool fills = is_fill(kernel, *statement);
    for (const Symbol iname : statement->within) {
      Weight& weight = weights[iname];
      weight.global_barriers -= statement->kind == StatementKind::global_barrier ? 1 : 0;
      weight.fills -= fills ? 1 : 0;
      weight.statements -= 1;
    }
  }
  return weights;
}

/// The `ilp` and `vec` loops, but for those in which another loop's bound is computed.
std::unordered_set<Symbol> sinking_loops(const Kernel& kernel) {
  std::unordered_set<Symbol> sinking;
  for (const Loop* loop : kernel.loops()) {
    if (loop->tag.is_lane()) {
      sinking.insert(loop->name);
    }
  }
  for (const Symbol scalar :
       sinking.empty() ? Symbols{} : bounding_scalars(kernel, present_loops(kernel))) {
    for (const Statement* writer : kernel.writers_of(scalar)) {
      for (const Symbol iname : writer->within) {
        sinking.erase(iname);
      }
    }
  }
  return sinking;
}

}  // namespace

bool is_fill(const Kernel& kernel, const Statement& statement) {
  return statement.kind == StatementKind::assign &&
         (statement.derived || feeds_a_reduction(kernel, statement));
}

LoopRanks reference_ranks(const Kernel& kernel) {
  Roots roots(kernel);
  Wishes wishes;
  const std::vector<Nesting> nestings = kernel.nestings();
  const auto wish = [&](const Nesting& nesting, Nesting::Source source) {
    Symbols chain = nesting.source == source ? nesting.inames : Symbols{};
    for (Symbol& iname : chain) {
      iname = roots.of.contains(iname) ? roots.of[iname] : iname;
    }
    wishes.add_chain(chain);
  };
  std::for_each(nestings.rbegin(), nestings.rend(),
                [&](auto& n) { wish(n, Nesting::Source::priority); });
  std::ranges::for_each(nestings, [&](auto& n) { wish(n, Nesting::Source::block); });
  sort_by_key(roots.all, [&](Symbol root) { return kernel.declaration_order(root); });
  const LoopRanks wished = wishes.applied_to(roots.all);

  auto weights = weights_of(kernel);
  Symbols order = present_loops(kernel);
  std::ranges::copy_if(roots.all, std::back_inserter(order),
                       [&](Symbol root) { return kernel.find_loop(root) == nullptr; });
  sort_by_key(order, [&](Symbol iname) {
    const Loop* loop = kernel.find_loop(iname);
    const Symbol root = loop != nullptr ? roots.of[iname] : iname;
    const std::int64_t statements = roots.statements[root];
    // The loops of reductions are no statement's origin.
    return std::tuple(-statements, statements > 0 ? 0 : weights[iname].statements, wished.at(root),
                      loop != nullptr ? loop->path : std::vector<int>{},
                      kernel.declaration_order(iname));
  });
  return Wishes().applied_to(order);
}

LoopRanks schedule_ranks(const Kernel& kernel, const LoopRanks& reference) {
  auto weights = weights_of(kernel);
  Symbols order = present_loops(kernel);
  sort_by_key(order, [&](Symbol iname) { return std::pair(weights[iname], reference.at(iname)); });

  // To go inside a loop with fewer statements, a loop is cut in pieces and its values replicated.
  const auto can_nest = [&](Symbol outer, Symbol inner) {
    constexpr std::int64_t most_replicas = 1024;
    const Weight a = weights[outer];
    const Weight b = weights[inner];
    return a <= b || kernel.loop(outer).tag.is_hardware() || kernel.loop(inner).tag.is_hardware() ||
           (std::pair(a.global_barriers, a.fills) == std::pair(b.global_barriers, b.fills) &&
            extent_of(kernel, inner).most.value_or(most_replicas + 1) <= most_replicas);
  };
  Wishes wishes;
  const auto wish = [&](const Symbols& names, bool may_cut) {
    Symbols chain;
    for (const Symbol name : names) {
      for (const Symbol part : kernel.parts_of(name)) {
        for (const Symbol outer : chain) {
          if (may_cut ? can_nest(outer, part) : weights[outer] <= weights[part]) {
            wishes.add(outer, part);
          }
        }
        chain.push_back(part);
      }
    }
  };
  const std::vector<Nesting> nestings = kernel.nestings();
  if (std::ranges::count(nestings, Nesting::Source::schedule, &Nesting::source) > 0) {
    for (auto nesting = nestings.rbegin(); nesting != nestings.rend(); ++nesting) {
      if (nesting->source == Nesting::Source::schedule) {
        wish(nesting->inames, true);
      }
    }
    // A loop that is pulled outwards takes along those that were outside it in its statements.
    const Symbols* previous = nullptr;
    for (const Statement* statement : kernel.statements()) {
      if (previous == nullptr || statement->within != *previous) {
        Symbols nest = statement->within;
        sort_by_key(nest,
                    [&](Symbol iname) { return std::pair(weights[iname], reference.at(iname)); });
        wish(nest, false);
      }
      previous = &statement->within;
    }
  }
  LoopRanks ranks = wishes.applied_to(order);
  const std::size_t count = ranks.size();
  for (const Symbol iname : sinking_loops(kernel)) {
    ranks[iname] += kernel.loop(iname).tag.kind == TagKind::vector ? 2 * count : count;
  }
  return ranks;
}

Symbols sorted_by(const LoopRanks& ranks, Symbols inames) {
  std::ranges::sort(inames, {}, [&](Symbol iname) { return ranks.at(iname); });
  return inames;
}

}  // namespace treadle
