#include "analysis/lifetimes.hpp"

#include <algorithm>
#include <span>

#include "analysis/conflict.hpp"
#include "support/format.hpp"
#include "treadle/ir/linear.hpp"

namespace treadle {
namespace {

using Writes = std::vector<const Site*>;

bool includes(const Symbols& all, const Symbols& some) {
  return std::ranges::all_of(some, [&](Symbol name) { return contains(all, name); });
}

/// Conditions, each of which makes `condition` false.
Exprs negations_of(const Expr& condition) {
  const auto side = [&](std::size_t k) { return condition.operand(k); };
  switch (condition->op) {
    case Op::logical_and: {
      Exprs all = negations_of(side(0));
      std::ranges::move(negations_of(side(1)), std::back_inserter(all));
      return all;
    }
    case Op::equal:
      return {side(0) < side(1), side(1) < side(0)};
    case Op::less:
      return {side(1) <= side(0)};
    case Op::less_equal:
      return {side(1) < side(0)};
    default:
      return {!condition};
  }
}

/// Conditions under which a write has given a read its element, in terms of the read's loops.
class Coverage {
 public:
  Coverage(Survey& survey, const Site& read) : survey_(survey), read_(read) {
    model_.assume(survey.kernel().settings().assumptions);
    model_.assume(read.nest->constraints);
    for (const Expr& guard : read.guards) {
      model_.assume(as_condition(guard));
    }
    // A subscript from data is inside the array, or the call fails.
    const std::vector<Axis>& axes = survey.kernel().variable(read.expr->name).axes;
    for (std::size_t k = 0; read.expr.is(Op::subscript) && k < axes.size(); ++k) {
      const Expr& index = read.expr.operand(k);
      if (!is_static(survey.kernel(), index) && !axes[k].extent.null()) {
        model_.assume(index >= 0 && index < axes[k].extent);
      }
    }
  }

  /// Whether writes in the read's own iteration of `loops` always cover it.
  bool holds_within(const Symbols& loops, const Writes& writes) {
    constexpr std::size_t most_alternatives = 64;
    const IntegerModel::Scope scope(model_);
    std::size_t alternatives = 0;
    for (const Site* write : writes) {
      Symbols shared = shared_loops(*read_.nest, *write->nest);
      // Work items take each other's values, and a barrier lets the earlier statement finish.
      if (survey_.graph().depends(read_.statement, write->statement) &&
          read_.statement != write->statement && write->expr != read_.expr) {
        std::erase_if(shared, [&](Symbol iname) {
          return !contains(loops, iname) &&
                 survey_.kernel().loop(iname).tag.kind == TagKind::local &&
                 !survey_.kernel().variable(read_.expr->name).is_argument();
        });
      }
      for (std::size_t level = shared.size() + 1;
           includes(shared, loops) && level-- > loops.size();) {
        if (level == shared.size() && !survey_.graph().depends(read_.statement, write->statement)) {
          continue;
        }
        const auto condition = written_at(*write, shared, level);
        if (!condition || (alternatives > most_alternatives && !model_.implies(*condition))) {
          continue;
        }
        ++alternatives;
        model_.assume(!*condition);
        if (model_.contradictory()) {
          return true;
        }
      }
    }
    return false;
  }

  /// See `unwritten_cases`. The read and the writes must not depend on data.
  std::vector<Exprs> gaps(const std::vector<OrderedWrite>& writes) {
    Exprs written;
    for (const auto& [write, shared, is_first] : writes) {
      for (std::size_t level = 0; level < shared.size() + (is_first ? 1 : 0); ++level) {
        const auto condition = written_at(*write, shared, level);
        if (!condition) {
          return {};
        }
        written.push_back(*condition);
      }
    }
    Exprs facts = read_.nest->constraints;
    facts.insert(facts.end(), read_.guards.begin(), read_.guards.end());
    std::vector<Exprs> cases;
    int budget = 256;
    add_gaps(written, facts, cases, budget);
    return cases;
  }

 private:
  /// Goes through the ways in which each of `written` can fail, one conjunct at a time.
  void add_gaps(std::span<const Expr> written, Exprs& facts, std::vector<Exprs>& cases,
                int& budget) {
    if (--budget < 0 || model_.contradictory()) {
      return;
    }
    if (written.empty()) {
      if (const auto sizes = eliminate_exists(facts, read_.nest->inames)) {
        cases.push_back(without_implied(*sizes, survey_.kernel().settings().assumptions));
      } else if (includes(read_.nest->inames, free_names(all_of(facts))) &&
                 model_.sample().feasibility == poly::Feasibility::has_points) {
        cases.emplace_back();
      }
      return;
    }
    for (const Expr& failure : negations_of(written.front())) {
      const IntegerModel::Scope scope(model_);
      model_.assume(facts.emplace_back(failure));
      add_gaps(written.subspan(1), facts, cases, budget);
      facts.pop_back();
    }
  }

  /// A guard on data becomes a flag, so that an `if` and its `else` add up.
  Expr as_condition(const Expr& guard) {
    if (is_static(survey_.kernel(), guard)) {
      return guard;
    }
    if (guard.is(Op::logical_not) || guard.is(Op::logical_and) || guard.is(Op::logical_or)) {
      return map_operands(guard, [&](const Expr& part) { return as_condition(part); });
    }
    const auto number = std::ranges::find(flags_, guard) - flags_.begin();
    if (number == std::ssize(flags_)) {
      flags_.push_back(guard);
    }
    return variable(fmt::format("flag.{}", number)) > 0;
  }

  /// Whether an expression on data means the same at the write as at the read.
  [[nodiscard]] bool is_steady(const Expr& expr, const Symbols& same_loops,
                               bool same_iteration) const {
    const Kernel& kernel = survey_.kernel();
    return is_static(kernel, expr) || std::ranges::all_of(free_names(expr), [&](Symbol name) {
             return contains(same_loops, name) || survey_.is_invariant(name) ||
                    (same_iteration && kernel.writers_of(name).size() == 1 &&
                     includes(same_loops, kernel.writers_of(name)[0]->within));
           });
  }

  /// The write happened in an earlier iteration of `shared[level]`; past the last level, earlier
  /// in the same iteration of them all.
  std::optional<Expr> written_at(const Site& write, const Symbols& shared, std::size_t level) {
    const bool is_tie = level == shared.size();
    if (write.expr->op != read_.expr->op ||
        write.expr->operands.size() != read_.expr->operands.size()) {
      return std::nullopt;
    }
    const Symbols same(shared.begin(), shared.begin() + static_cast<std::ptrdiff_t>(level));
    Substitution renamed;
    Symbols unknown;
    for (const Symbol iname : write.nest->inames) {
      if (!contains(same, iname)) {
        renamed[iname] = variable(unknown.emplace_back(iname.str() + "'"));
      }
    }
    Exprs conditions;
    for (std::size_t k = 0; k < write.expr->operands.size(); ++k) {
      if (!is_steady(write.expr.operand(k), same, is_tie)) {
        return std::nullopt;
      }
      conditions.push_back(
          equal(substitute(write.expr.operand(k), renamed), read_.expr.operand(k)));
    }
    for (const Expr& constraint : write.nest->constraints) {
      conditions.push_back(substitute(constraint, renamed));
    }
    for (const Expr& guard : write.guards) {
      if (!is_steady(guard, same, is_tie)) {
        return std::nullopt;
      }
      conditions.push_back(substitute(as_condition(guard), renamed));
    }
    if (!is_tie) {
      conditions.push_back(renamed[shared[level]] < variable(shared[level]));
    }
    // Each condition is a branch in every later search, and skewed loops give dozens.
    constexpr std::size_t most_conditions = 12;
    auto exists = eliminate_exists(conditions, unknown);
    if (exists && exists->size() > most_conditions) {
      exists = without_implied(*exists, read_.nest->constraints);
    }
    return exists && exists->size() <= most_conditions ? std::optional(all_of(*exists))
                                                       : std::nullopt;
  }

  Survey& survey_;
  const Site& read_;
  IntegerModel model_;
  Exprs flags_;
};

/// The outermost loops in whose every iteration a temporary is accessed in the same pattern. A
/// value that passed between two iterations would be missing in the first.
Symbols repeating_loops(Survey& survey, const Sites& sites) {
  Symbols all = sites.front().nest->inames;
  std::vector<const Nest*> nests;
  for (const Site& site : sites) {
    if (std::ranges::find(nests, site.nest) == nests.end()) {
      nests.push_back(site.nest);
      std::erase_if(all, [&](Symbol iname) { return !contains(site.nest->inames, iname); });
    }
  }
  std::size_t count = all.size();
  const auto depends_on = [&](const Expr& expr) {
    for (const Symbol name : free_names(expr)) {
      const auto level = static_cast<std::size_t>(std::ranges::find(all, name) - all.begin());
      count = survey.kernel().is_written(name) ? 0 : std::min(count, level);
    }
  };
  for (const Site& site : sites) {
    std::ranges::for_each(site.expr->operands, depends_on);
    std::ranges::for_each(site.guards, depends_on);
  }
  for (const Nest* nest : nests) {
    Symbols inner = nest->inames;
    std::erase_if(inner, [&](Symbol iname) { return contains(all, iname); });
    for (const Expr& constraint : nest->constraints) {
      if (mentions_any(constraint, inner)) {
        depends_on(constraint);
      }
    }
  }
  all.resize(count);
  return all;
}

/// A transformation's own fill or accumulator starts afresh in each iteration of the loops that
/// all its writers share with the read and do not index it by.
std::optional<Symbols> trusted_loops(Survey& survey, const Variable& temporary, const Site& read,
                                     const Writes& writes) {
  const auto is_fill = [&](const Site* write) { return survey.graph()[write->statement].derived; };
  if (!temporary.is_accumulator && std::ranges::none_of(writes, is_fill)) {
    return std::nullopt;
  }
  Symbols loops = read.nest->inames;
  for (const Site* write : writes) {
    std::erase_if(loops, [&](Symbol iname) {
      return !contains(write->nest->inames, iname) || mentions(write->expr, iname);
    });
  }
  return loops;
}

/// Loops in each iteration of which, at the latest, the element that `read` takes has been written
/// by one of `writes`: as many as can be proved. Nothing if it may never have been written.
std::optional<Symbols> covering_loops(Survey& survey, const Site& read, const Writes& writes) {
  const StatementGraph& graph = survey.graph();
  Writes whole;
  std::optional<Symbols> best;
  std::size_t most = 0;
  for (const Site* write : writes) {
    if (graph[write->statement].targets[0].is(Op::member) &&
        survey.kernel().variable(read.expr->name).is_argument()) {
      continue;
    }
    whole.push_back(write);
    const Symbols shared = shared_loops(*read.nest, *write->nest);
    most = std::max(most, shared.size());
    const bool is_plainly_before = write->expr == read.expr && write->guards.empty() &&
                                   shared.size() == write->nest->inames.size() &&
                                   is_static(survey.kernel(), all_of(read.expr->operands)) &&
                                   graph.depends(read.statement, write->statement);
    if (is_plainly_before && (!best || shared.size() > best->size())) {
      best = shared;
    }
    if (best && best->size() == read.nest->inames.size()) {
      return best;
    }
  }
  if (whole.empty() || (best && best->size() == most)) {
    return best;
  }
  Coverage coverage(survey, read);
  for (std::size_t count = most + 1; count-- > (best ? best->size() + 1 : 0);) {
    Symbols outer(read.nest->inames.begin(),
                  read.nest->inames.begin() + static_cast<std::ptrdiff_t>(count));
    if (coverage.holds_within(outer, whole)) {
      return outer;
    }
  }
  return best;
}

}  // namespace

Writes writes_among(const Sites& sites) {
  Writes writes;
  for (const Site& site : sites) {
    if (site.is_write && !site.is_moved()) {
      writes.push_back(&site);
    }
  }
  return writes;
}

bool is_covered(Survey& survey, const Site& read, const Writes& writes, const Symbols& loops) {
  const auto holds = [&](const Writes& some) {
    const std::optional<Symbols> covering = covering_loops(survey, read, some);
    return covering && includes(*covering, loops);
  };
  // A first pass usually settles it, and is far cheaper to ask about than the loops that follow.
  const bool has_first_pass =
      writes.size() > 1 && shared_loops(*read.nest, *writes[0]->nest).empty();
  return (has_first_pass && holds({writes[0]})) || holds(writes);
}

std::vector<Exprs> unwritten_cases(Survey& survey, const Site& read,
                                   const std::vector<OrderedWrite>& writes) {
  const auto is_exact = [&](const Site& site) {
    return site.expr->op == read.expr->op && site.nest->bounding_scalars.empty() &&
           is_static(survey.kernel(), all_of(site.expr->operands) && all_of(site.guards));
  };
  if (!is_exact(read) || !std::ranges::all_of(writes, [&](auto& w) { return is_exact(*w.site); })) {
    return {};
  }
  return Coverage(survey, read).gaps(writes);
}

std::vector<Symbols> confining_loops(Survey& survey, Symbol temporary) {
  const Sites& sites = survey.sites(temporary);
  const Variable& declared = survey.kernel().variable(temporary);
  if (sites.empty() || declared.is_argument() || declared.initializer) {
    return std::vector<Symbols>(sites.size());
  }
  const Symbols repeating = repeating_loops(survey, sites);
  const Writes writes = writes_among(sites);
  Symbols written_in;
  for (const Site* write : writes) {
    for (const Symbol iname : write->nest->inames) {
      add_unique(written_in, iname);
    }
  }
  std::vector<Symbols> confining(sites.size(), repeating);
  if (written_in.size() == repeating.size()) {
    return confining;
  }
  std::vector<Symbols> distinct;
  for (std::size_t k = 0; k < sites.size(); ++k) {
    const Site& read = sites[k];
    if (read.is_write) {
      continue;
    }
    const bool shares_a_loop =
        std::ranges::any_of(read.nest->inames, [&](Symbol i) { return contains(written_in, i); });
    auto more = trusted_loops(survey, declared, read, writes);
    more = more || !shares_a_loop ? more : covering_loops(survey, read, writes);
    for (const Symbol iname : more.value_or(Symbols{})) {
      // A copy that is made outside a loop cannot follow its iterations.
      if (!read.is_moved() || contains(survey.graph()[read.made_by].within, iname)) {
        add_unique(confining[k], iname);
      }
    }
    if (std::ranges::find(distinct, confining[k]) == distinct.end()) {
      distinct.push_back(confining[k]);
    }
  }
  for (const Site* write : writes) {
    Symbols loops = write->nest->inames;
    for (const Symbols& of_read : distinct) {
      if (includes(write->nest->inames, of_read)) {
        std::erase_if(loops, [&](Symbol iname) { return !contains(of_read, iname); });
      }
    }
    confining[static_cast<std::size_t>(write - sites.data())] = loops;
  }
  return confining;
}

}  // namespace treadle
