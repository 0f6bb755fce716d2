#include "transform/loop_change.hpp"

#include <algorithm>

#include "support/format.hpp"
#include "transform/definition.hpp"
#include "transform/rule_uses.hpp"
#include "treadle/analysis/accesses.hpp"
#include "treadle/analysis/integers.hpp"
#include "treadle/analysis/iteration.hpp"
#include "treadle/ir/linear.hpp"

namespace treadle {
namespace {

class Changer {
 public:
  Changer(const Kernel& kernel, const LoopChange& change)
      : kernel_(kernel), change_(change), editor_(kernel) {
    for (const LoopChange::Group& group : change.groups) {
      append(old_, group.from);
    }
    rules_ = rules_naming(kernel, old_);
  }

  Kernel run() {
    const bool is_complete = change_statements();
    const bool is_new = kernel_.find_loop(change_.groups.front().to.front().name) == nullptr;
    if (is_new) {
      change_domains(is_complete);
    } else {
      tie_neighbours();
    }
    Kernel result = editor_.finish();
    if (!is_complete) {
      result = without_unused_rules(result, rules_);
    }
    if (!is_complete || !is_new) {
      result = without_loops(result, old_);
    }
    return with_parts(result);
  }

 private:
  /// Returns whether no statement is left with the old loops.
  bool change_statements() {
    const Selection selection(kernel_, change_.within);
    const std::vector<const Statement*> users = users_through_rules(kernel_, old_);
    std::vector<const Statement*> chosen = users;
    std::erase_if(chosen, [&](const Statement* user) { return !selection.has(*user); });
    if (!chosen.empty()) {
      const Statement& first = *chosen.front();
      std::erase_if(chosen, [&](const Statement* user) { return !can_change(*user); });
      if (chosen.empty()) {
        refuse(kernel_, first,
               fmt::format("{} are not loops of one statement, or of one reduction", join(old_)));
      }
    }
    const bool is_complete = chosen.size() == users.size();
    if (!is_complete) {
      expect_copies_stay_with_users(users, chosen);
    }
    for (const Statement* user : chosen) {
      editor_.set(changed(is_complete ? *user : expand_only(kernel_, *user, rules_)));
    }
    for (const Statement* user : is_complete ? chosen : std::vector<const Statement*>{}) {
      change_moved_accesses(*user);
    }
    for (const Symbol name : is_complete ? rules_ : Symbols{}) {
      Rule rule = kernel_.rule(name);
      rule.body = map_body(rule, [&](const Expr& body) { return changed(body); });
      editor_.set(std::move(rule));
    }
    return is_complete;
  }

  /// A fill is tied to its users by the loops that they share, and by nothing else. So is any
  /// statement in the loops of a realised reduction.
  void expect_copies_stay_with_users(const std::vector<const Statement*>& users,
                                     const std::vector<const Statement*>& chosen) const {
    const auto changes = [&](const Statement* each) {
      return std::ranges::count(chosen, each) > 0;
    };
    for (const Statement* fill : users) {
      Symbols shared = fill->within;
      std::erase_if(shared, [&](Symbol iname) {
        return !contains(old_, iname) || mentions(all_of(fill->targets), iname) ||
               has_reference_order(*fill, iname);
      });
      for (const Symbol name : shared.empty() ? Symbols{} : written_names(*fill)) {
        for (const Statement* other : users_through_rules(kernel_, {name})) {
          if (changes(other) != changes(fill) && std::ranges::count(users, other) > 0) {
            refuse(kernel_, *other,
                   fmt::format("the statement would no longer share loop '{}' with '{}', which "
                               "fills '{}' in each iteration",
                               shared.front(), fill->id, name),
                   "change the loops first, and add the copy afterwards");
          }
        }
      }
    }
  }

  /// The accesses that a fill took over may name the loops of its reductions.
  void change_moved_accesses(const Statement& fill) {
    if (!fill.derived) {
      return;
    }
    for (const Statement* user : kernel_.dependents_of(fill.id)) {
      if (!user->moved.empty()) {
        editor_.set(changed(editor_.finish().statement(user->id)));
      }
    }
  }

  [[nodiscard]] bool has_whole_groups(const Symbols& inames) const {
    return std::ranges::all_of(change_.groups, [&](const LoopChange::Group& group) {
      return contains_all(inames, group.from) || !contains_any(inames, group.from);
    });
  }

  [[nodiscard]] bool can_change(const Statement& statement) const {
    bool can = has_whole_groups(statement.within);
    for_each_expression(statement, [&](const Expr& expr) {
      visit(expand_only(kernel_, expr, rules_), [&](const Expr& node) {
        // A slice's loops are the axes that a callee sees.
        const bool reshapes =
            node.is(Op::slice) && changed(node->inames).size() != node->inames.size();
        can = can && !reshapes && has_whole_groups(node->inames);
      });
    });
    return can;
  }

  [[nodiscard]] Symbols changed(const Symbols& inames) const {
    Symbols result;
    for (const Symbol iname : inames) {
      const auto group = std::ranges::find_if(change_.groups, [&](const LoopChange::Group& each) {
        return contains(each.from, iname);
      });
      if (group == change_.groups.end()) {
        add_unique(result, iname);
        continue;
      }
      for (const Loop& loop : group->to) {
        add_unique(result, loop.name);
      }
    }
    return result;
  }

  [[nodiscard]] Expr changed(const Expr& expr) const {
    const Expr result = rewrite(expr, [&](const Expr& node) {
      if (node.is(Op::variable)) {
        const auto found = change_.values.find(node->name);
        return found == change_.values.end() ? node : found->second;
      }
      if (!contains_any(node->inames, old_)) {
        return node;
      }
      ExprNode copy = *node;
      copy.inames = changed(node->inames);
      return Expr(std::move(copy));
    });
    return result.same_node(expr) ? expr : simplify_subscripts(result);
  }

  [[nodiscard]] Statement changed(Statement statement) const {
    for (Expr& predicate : statement.predicates) {
      // Spelled as in the subscripts, a quotient is one unknown to the solver.
      if (is_static(kernel_, predicate)) {
        predicate = simplify_condition(changed(predicate));
      }
    }
    statement = map_expressions(std::move(statement), [&](const Expr& e) { return changed(e); });
    statement.within = changed(statement.within);
    for (Origin& origin : statement.origins) {
      origin.value = simplify_index(origin.value);
    }
    return statement;
  }

  /// The domains that hold or name an old loop. The first holds the first old loop.
  [[nodiscard]] std::vector<const Domain*> domains() const {
    std::vector<const Domain*> all;
    const auto add = [&](const Domain* domain) {
      if (std::ranges::find(all, domain) == all.end()) {
        all.push_back(domain);
      }
    };
    for (const Symbol iname : old_) {
      add(&kernel_.domain_of(iname));
      std::ranges::for_each(kernel_.domains_using(iname), add);
    }
    return all;
  }

  [[nodiscard]] Exprs handed_down(const Domain& domain) const {
    Exprs constraints;
    for (const Expr& constraint : domain.constraints) {
      if (mentions_any(constraint, old_)) {
        constraints.push_back(simplify_condition(substitute(constraint, change_.values)));
      }
    }
    return constraints;
  }

  /// `domain` with the new loops of each group whose first old loop it holds.
  [[nodiscard]] Domain changed(const Domain& domain, bool is_complete) const {
    Domain result;
    for (const Symbol iname : domain.inames) {
      if (!is_complete || !contains(old_, iname)) {
        result.inames.push_back(iname);
      }
      for (const LoopChange::Group& group : change_.groups) {
        if (group.from.front() == iname) {
          append(result.inames, changed(Symbols{iname}));
          append(result.constraints, from_other_domains(group, domain));
        }
      }
    }
    if (contains(domain.inames, old_.front())) {
      append(result.constraints, change_.constraints);
    }
    for (const Expr& constraint : domain.constraints) {
      if (!is_complete || !mentions_any(constraint, old_)) {
        result.constraints.push_back(constraint);
      }
    }
    append(result.constraints, handed_down(domain));
    return result;
  }

  [[nodiscard]] Exprs from_other_domains(const LoopChange::Group& group, const Domain& home) const {
    Exprs constraints;
    for (const Symbol iname : group.from) {
      if (!contains(home.inames, iname)) {
        append(constraints, handed_down(kernel_.domain_of(iname)));
      }
    }
    return constraints;
  }

  void change_domains(bool is_complete) {
    for (const Domain* domain : domains()) {
      if (!domain->inames.empty()) {
        editor_.replace_domain(domain->inames.front(), changed(*domain, is_complete));
      }
    }
    for (const LoopChange::Group& group : change_.groups) {
      for (const Loop& loop : group.to) {
        editor_.set(loop);
      }
    }
  }

  /// Gives the constraints between an old loop and others to the existing loop that replaces it.
  void tie_neighbours() {
    for (const Domain* each : domains()) {
      Domain domain = *each;
      Symbols others = domain.inames;
      std::erase_if(others, [&](Symbol iname) {
        return contains(old_, iname) || iname == change_.groups.front().to.front().name;
      });
      for (const Expr& constraint : handed_down(*each)) {
        if (mentions_any(constraint, others)) {
          domain.constraints.push_back(constraint);
        }
      }
      editor_.replace_domain(each->inames.front(), std::move(domain));
    }
  }

  [[nodiscard]] Kernel with_parts(const Kernel& result) const {
    KernelEditor editor(result);
    for (const Symbol iname : old_) {
      if (result.find_loop(iname) == nullptr) {
        editor.set_parts(iname, changed(Symbols{iname}));
      }
    }
    return editor.finish();
  }

  const Kernel& kernel_;
  const LoopChange& change_;
  KernelEditor editor_;
  Symbols old_;
  Symbols rules_;
};

void collect_nests(const Expr& expr, Symbols loops, std::vector<Symbols>& nests) {
  if (!expr->inames.empty()) {
    append(loops, expr->inames);
    nests.push_back(loops);
  }
  for (const Expr& operand : expr->operands) {
    collect_nests(operand, loops, nests);
  }
}

/// `domain` without `iname`. A loop that its own constraints bound owes nothing to its
/// neighbours, so only the others inherit what follows from the constraints that go.
Domain without_loop(const Kernel& kernel, const Domain& domain, Symbol iname) {
  Domain result = domain;
  std::erase(result.inames, iname);
  std::erase_if(result.constraints, [&](const Expr& each) { return mentions(each, iname); });
  Exprs dropped = kernel.domain_of(iname).constraints;
  if (!contains(domain.inames, iname)) {
    append(dropped, domain.constraints);
  }
  std::erase_if(dropped, [&](const Expr& each) { return !mentions(each, iname); });
  Exprs shadow;
  for (const Symbol other : result.inames) {
    if (!mentions(all_of(dropped), other)) {
      continue;
    }
    const Bounds own = bounds_of(variable(other), result.constraints, {other});
    if (own.lower.empty() || own.upper.empty()) {
      shadow = eliminate_exists(dropped, {iname}).value_or(project_out(dropped, {iname}));
    }
  }
  append(result.constraints, shadow);
  return result;
}

}  // namespace

Kernel change_loops(const Kernel& kernel, LoopChange change) {
  const Kernel ready = with_names_freed(kernel, change);
  return change.groups.empty() ? kernel : Changer(ready, change).run();
}

bool has_reference_order(const Statement& statement, Symbol iname) {
  return !statement.derived && std::ranges::any_of(statement.origins, [&](const Origin& origin) {
    return mentions(origin.value, iname);
  });
}

void expect_affine(const Kernel& kernel, const Symbols& inames) {
  for (const Symbol iname : inames) {
    for (const Expr& constraint : kernel.domain_of(iname).constraints) {
      if (mentions(constraint, iname) &&
          !std::ranges::all_of(constraint->operands, is_quasi_affine)) {
        refuse(kernel,
               fmt::format("loop '{}' belongs to chunks whose length depends on a size", iname),
               "fix the size first, or use split_iname");
      }
    }
  }
}

Loop successor(const Loop& old, Symbol name, Tag tag, std::optional<int> part) {
  Loop loop{.name = name,
            .tag = tag,
            .root = old.root.empty() ? old.name : old.root,
            .path = old.path,
            .cause = current_step()};
  if (part) {
    loop.path.push_back(*part);
  }
  return loop;
}

std::vector<Symbols> nests_of(const Statement& statement) {
  std::vector<Symbols> nests{statement.within};
  for_each_expression(statement,
                      [&](const Expr& expr) { collect_nests(expr, statement.within, nests); });
  return nests;
}

Kernel without_loops(const Kernel& kernel, const Symbols& inames) {
  Kernel result = kernel;
  for (const Symbol iname : inames) {
    if (result.find_loop(iname) == nullptr || !result.users_of(iname).empty() ||
        !rules_naming(result, {iname}).empty()) {
      continue;
    }
    KernelEditor editor(result);
    const Domain* home = &result.domain_of(iname);
    for (const Domain* domain : result.domains_using(iname)) {
      if (domain != home && !domain->inames.empty()) {
        editor.replace_domain(domain->inames.front(), without_loop(result, *domain, iname));
      }
    }
    editor.replace_domain(iname, without_loop(result, *home, iname));
    result = editor.finish();
  }
  return result;
}

}  // namespace treadle
