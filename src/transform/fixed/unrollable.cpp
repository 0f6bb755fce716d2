#include <algorithm>
#include <optional>
#include <unordered_map>

#include "transform/editing.hpp"
#include "transform/fixed/unroll.hpp"
#include "treadle/analysis/dependences.hpp"
#include "treadle/analysis/integers.hpp"
#include "treadle/analysis/iteration.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/support/number.hpp"

namespace treadle::fixed {
namespace {

constexpr double most_copies = 4096;
constexpr double most_iterations = 1 << 24;
constexpr double sparse_share = 1.0 / 3;

bool is_simple_reduction(const Expr& expr) {
  return expr.is(Op::reduce) && expr->operands.size() == 1 &&
         (expr->name == "sum" || expr->name == "product");
}

class Chooser {
 public:
  explicit Chooser(const Kernel& kernel) : kernel_(kernel) {
    for (const Statement* statement : kernel.statements()) {
      for (const NoSync& promise : statement->no_sync_with) {
        promised_.insert({statement->id, promise.statement});
      }
    }
  }

  Symbols choose(const std::vector<Symbols>& wanted) {
    while (true) {
      chosen_.clear();
      for (const Symbols& group : wanted) {
        if (std::ranges::none_of(group, [&](Symbol loop) { return banned_.contains(loop); })) {
          add_all(chosen_, group);
        }
      }
      const Symbol obstacle = complete();
      if (obstacle.empty()) {
        return chosen_;
      }
      banned_.insert(obstacle);
    }
  }

 private:
  /// Adds the loops that the chosen ones need. Gives one that cannot be unrolled, if any.
  Symbol complete() {
    for (std::size_t k = 0; k < chosen_.size(); ++k) {
      const Symbol loop = chosen_[k];
      const auto [entry, is_new] = needs_.try_emplace(loop);
      if (is_new) {
        entry->second = needs_of(loop);
      }
      const std::optional<Symbols>& needs = entry->second;
      if (!needs || std::ranges::any_of(*needs, [&](Symbol n) { return banned_.contains(n); })) {
        return loop;
      }
      add_all(chosen_, *needs);
    }
    for (const Symbol loop : chosen_) {
      for (const Statement* statement : kernel_.users_of(loop)) {
        if (!is_affordable(*statement) || !may_sink(loop, *statement)) {
          return longest_of(*statement, loop);
        }
      }
    }
    return {};
  }

  [[nodiscard]] bool may_copy(const Statement& statement) const {
    return statement.kind == StatementKind::assign && !statement.derived &&
           statement.moved.empty() && statement.groups.empty() && statement.conflicts.empty() &&
           statement.instruction.empty() && !promised_.contains(statement.id);
  }

  /// The loops that must be unrolled with `loop`; nothing if it cannot be.
  std::optional<Symbols> needs_of(Symbol loop) {
    const Loop* found = kernel_.find_loop(loop);
    if (found == nullptr || !found->root.empty() ||
        (found->tag.kind != TagKind::none && found->tag.kind != TagKind::unroll)) {
      return std::nullopt;
    }
    const Range range = range_of(variable(loop), kernel_.domain_of(loop).constraints);
    const std::optional<std::int64_t> length = range.lowest && range.highest
                                                   ? *range.highest - *range.lowest + 1
                                                   : extent_of(kernel_, loop).most;
    if (!length) {
      return std::nullopt;
    }
    lengths_[loop] = static_cast<double>(std::max<std::int64_t>(*length, 0));

    Symbols needs;
    for (const Domain* domain : kernel_.domains_using(loop)) {
      for (const Expr& constraint : domain->constraints) {
        if (mentions(constraint, loop)) {
          add_all(needs, free_names(constraint));
        }
      }
    }
    return add_inner_loops(loop, needs) ? std::optional(needs) : std::nullopt;
  }

  /// Copies can share only the loops that all statements of `loop` are in, and no reduction.
  bool add_inner_loops(Symbol loop, Symbols& needs) const {
    std::unordered_map<Symbol, std::size_t> members;
    Symbols others;
    bool possible = true;
    for (const Statement* statement : kernel_.users_of(loop)) {
      const bool is_inside = contains(statement->within, loop);
      possible = possible && may_copy(*statement);
      for_each_expression(*statement, [&](const Expr& expr) {
        possible = add_bound_loops(expr, loop, is_inside, needs) && possible;
      });
      for (const Symbol other : is_inside ? statement->within : Symbols{}) {
        ++members[other];
        add_unique(others, other);
      }
    }
    for (const Symbol other : others) {
      if (members[other] != members[loop]) {
        add_unique(needs, other);
      }
    }
    return possible;
  }

  static bool add_bound_loops(const Expr& expr, Symbol loop, bool is_inside, Symbols& needs) {
    const bool binds = contains(expr->inames, loop);
    if (!expr->inames.empty() && (binds || is_inside) && !is_simple_reduction(expr)) {
      return false;
    }
    if (is_inside) {
      add_all(needs, expr->inames);
    }
    return std::ranges::all_of(expr->operands, [&](const Expr& operand) {
      return add_bound_loops(operand, loop, is_inside || binds, needs);
    });
  }

  /// Whether `loop` may move inside the loops that stay, where its copies end up.
  bool may_sink(Symbol loop, const Statement& statement) {
    if (!contains(statement.within, loop)) {
      return true;
    }
    Symbols outer;
    bool is_inner = false;
    for (const Symbol other : reference_nest(kernel_, statement)) {
      is_inner = is_inner || other == loop;
      if (contains(chosen_, other)) {
        continue;
      }
      if (!is_inner) {
        outer.push_back(other);
      } else if (carries(other, outer) && carries(loop, outer)) {
        return false;
      }
    }
    return true;
  }

  bool carries(Symbol loop, const Symbols& outer) {
    const auto [entry, is_new] = carries_.try_emplace(loop.str() + ":" + join(outer));
    if (is_new) {
      entry->second = carried_dependence(kernel_, loop, outer).has_value();
    }
    return entry->second;
  }

  [[nodiscard]] double iterations(const Symbols& loops) const {
    double count = 1;
    for (const Symbol loop : loops) {
      count *= contains(chosen_, loop) ? lengths_.at(loop) : 1;
    }
    return count;
  }

  /// The share of a product's values that are not zero for a table among its factors.
  double density(const Expr& expr) {
    if (expr.is(Op::multiply)) {
      return std::min(density(expr.operand(0)), density(expr.operand(1)));
    }
    if (!expr.is(Op::subscript) || !is_table(kernel_.find_variable(expr->name))) {
      return 1;
    }
    const auto [entry, is_new] = densities_.try_emplace(expr->name, 0);
    const HostArray& table = kernel_.variable(expr->name).initializer;
    const std::int64_t step = table.dtype().bytes();
    for (std::int64_t at = 0, end = is_new ? table.bytes() : 0; at < end; at += step) {
      entry->second += Number(table.dtype(), table.data() + at).to_complex() != 0.0 ? 1 : 0;
    }
    return entry->second / std::max(static_cast<double>(table.size()), 1.0);
  }

  bool is_affordable(const Expr& expr, double copies) {
    if (expr.is(Op::reduce) && contains_any(chosen_, expr->inames)) {
      copies *= iterations(expr->inames);
      if (copies > most_iterations) {
        return false;
      }
      const double share = expr->name == "sum" ? density(expr.operand(0)) : 1;
      const auto most =
          share <= sparse_share ? limits::unrolled_sparse_terms : limits::unrolled_terms;
      if (copies * share > static_cast<double>(most)) {
        return false;
      }
    }
    return std::ranges::all_of(expr->operands,
                               [&](const Expr& operand) { return is_affordable(operand, copies); });
  }

  bool is_affordable(const Statement& statement) {
    const double copies = iterations(statement.within);
    return copies <= most_copies && is_affordable(statement.value, copies);
  }

  /// The loop to give up: `loop`, unless the statement is too large and has a longer one.
  Symbol longest_of(const Statement& statement, Symbol loop) {
    if (!is_affordable(statement)) {
      Symbols loops = bound_inames(statement);
      add_all(loops, statement.within);
      for (const Symbol other : loops) {
        loop = iterations({other}) > iterations({loop}) && contains(chosen_, other) ? other : loop;
      }
    }
    return loop;
  }

  const Kernel& kernel_;
  SymbolSet promised_;
  SymbolSet banned_;
  Symbols chosen_;
  std::unordered_map<Symbol, std::optional<Symbols>> needs_;
  std::unordered_map<Symbol, double> lengths_;
  std::unordered_map<Symbol, double> densities_;  ///< Counts of entries that are not zero.
  std::unordered_map<std::string, bool> carries_;
};

}  // namespace

bool is_table(const Variable* variable) {
  return variable != nullptr && variable->read_only && variable->initializer &&
         !variable->dtype.is_vector() && !variable->dtype.is_record() &&
         variable->initializer.dtype() == variable->dtype &&
         variable->initializer.shape().size() == variable->axes.size();
}

Symbols unrollable_loops(const Kernel& kernel, const std::vector<Symbols>& wanted) {
  return Chooser(kernel).choose(wanted);
}

}  // namespace treadle::fixed
