#include "transform/placement.hpp"

#include <algorithm>

#include "support/format.hpp"
#include "treadle/analysis/iteration.hpp"

namespace treadle {
namespace {

using Statements = std::vector<const Statement*>;

bool is_sequential(const Kernel& kernel, Symbol iname) {
  const Tag tag = kernel.loop(iname).tag;
  return !tag.is_hardware() && !tag.is_lane();
}

Statements ancestors(const Kernel& kernel, const Statements& statements, bool past_barriers) {
  Statements found;
  SymbolSet seen;
  const auto add_parents = [&](const Statement* statement) {
    for (const Symbol id : statement->depends_on) {
      const Statement* parent = kernel.find_statement(id);
      if (parent != nullptr && seen.insert(id).second) {
        found.push_back(parent);
      }
    }
  };
  std::ranges::for_each(statements, add_parents);
  // NOLINTNEXTLINE(modernize-loop-convert): the list grows.
  for (std::size_t k = 0; k < found.size(); ++k) {
    if (past_barriers || found[k]->kind != StatementKind::global_barrier) {
      add_parents(found[k]);
    }
  }
  return found;
}

/// Whether the nestings put `a` outside `b`; nothing if none lists both.
std::optional<bool> stated_order(const Kernel& kernel, Symbol a, Symbol b) {
  std::optional<bool> outside;
  auto rank = Nesting::Source::block;
  for (const Nesting& nesting : kernel.nestings()) {
    Symbols order;
    for (const Symbol name : nesting.inames) {
      append(order, kernel.parts_of(name));
    }
    if (nesting.source >= rank && contains(order, a) && contains(order, b)) {
      outside = std::ranges::find(order, a) < std::ranges::find(order, b);
      rank = nesting.source;
    }
  }
  return outside;
}

bool is_declared_first(const Kernel& kernel, Symbol a, Symbol b) {
  const auto key = [&](const Loop& loop) {
    return std::pair(kernel.declaration_order(loop.root.empty() ? loop.name : loop.root),
                     loop.path);
  };
  return key(kernel.loop(a)) < key(kernel.loop(b));
}

/// Whether each iteration writes elements of its own, and reads none that another writes.
bool is_plainly_parallel(const Kernel& kernel, Symbol iname) {
  Symbols written;
  Symbols read;
  for (const Statement* user : kernel.users_of(iname)) {
    if (!std::ranges::all_of(user->targets, [&](const Expr& e) { return mentions(e, iname); })) {
      return false;
    }
    add_all(written, written_names(*user));
    add_all(read, read_names(*user));
  }
  return !contains_any(written, read);
}

bool must_enclose(const Kernel& kernel, const UseSite& use, Symbol outer, Symbol inner) {
  if (!contains(use.statement->within, inner) || !contains(use.statement->within, outer)) {
    return std::ranges::find(use.loops, outer) < std::ranges::find(use.loops, inner);
  }
  const auto has_more_than = [&](Symbol a, Symbol b) {
    return std::ranges::any_of(kernel.users_of(a), [&](const Statement* user) {
      return contains(user->within, a) && !contains(user->within, b);
    });
  };
  if (has_more_than(outer, inner) || has_more_than(inner, outer)) {
    return !has_more_than(inner, outer);
  }
  return stated_order(kernel, outer, inner)
      .value_or(is_declared_first(kernel, outer, inner) && !is_plainly_parallel(kernel, outer));
}

/// The loops among `common` from one iteration of which to the next `variable` can differ.
Symbols loops_that_change(const Kernel& kernel, Symbol variable, const Symbols& common,
                          const Statements& ignored) {
  Symbols loops;
  for (const Statement* writer : kernel.writers_of(variable)) {
    if (std::ranges::find(ignored, writer) != ignored.end()) {
      continue;
    }
    for (const Symbol iname : writer->within) {
      const bool is_shared = mentions(all_of(writer->targets), iname);
      if (contains(common, iname) && (is_sequential(kernel, iname) || !is_shared)) {
        add_unique(loops, iname);
      }
    }
  }
  return loops;
}

Symbols dependencies(const Kernel& kernel, const Statements& users, const Symbols& reads) {
  const bool reads_changing =
      std::ranges::any_of(reads, [&](Symbol name) { return kernel.is_written(name); });
  Statements needed = ancestors(kernel, users, false);
  std::erase_if(needed, [&](const Statement* each) {
    return each->kind != StatementKind::global_barrier &&
           !(each->kind == StatementKind::local_barrier && reads_changing) &&
           !contains_any(written_names(*each), reads);
  });
  // What follows one user cannot precede the fill. If another user needs it, lowering refuses.
  const SymbolSet late =
      users.size() > 1 && !needed.empty() ? descendants_of(kernel, users) : SymbolSet{};
  Symbols ids;
  for (const Statement* each : needed) {
    if (!late.contains(each->id) && std::ranges::find(users, each) == users.end()) {
      ids.push_back(each->id);
    }
  }
  return ids;
}

}  // namespace

Placement place_ahead(const Kernel& kernel, const Uses& uses, const PlacementRequest& request) {
  Symbols common = uses.common_loops();
  std::erase_if(common, [&](Symbol iname) { return contains(request.swept, iname); });
  Symbols loops = common;
  std::erase_if(loops, [&](Symbol iname) {
    const bool is_group = kernel.loop(iname).tag.kind == TagKind::group;
    return !contains(request.wanted, iname) && (!is_group || request.is_for_all_groups);
  });
  Symbols reads = request.reads;
  add_all(reads, free_names(all_of(iteration_constraints(kernel, uses.common_loops()))));
  std::erase_if(reads, [&](Symbol name) { return !kernel.is_written(name); });
  for (const Symbol name : reads) {
    add_all(loops, loops_that_change(kernel, name, common,
                                     name == request.buffered ? uses.statements() : Statements{}));
  }
  const Symbols depends_on = dependencies(kernel, uses.statements(), reads);
  for (const Symbol id : depends_on) {
    for (const Symbol iname : kernel.statement(id).within) {
      if (contains(common, iname) && is_sequential(kernel, iname)) {
        add_unique(loops, iname);
      }
    }
  }
  for (std::size_t k = 0; k < loops.size(); ++k) {
    for (const Symbol other : is_sequential(kernel, loops[k]) ? common : Symbols{}) {
      if (!contains(loops, other) && is_sequential(kernel, other) &&
          must_enclose(kernel, uses.chosen().front(), other, loops[k])) {
        loops.push_back(other);
      }
    }
  }
  std::erase_if(common, [&](Symbol iname) { return !contains(loops, iname); });
  return {common, depends_on};
}

Statements ancestors_of(const Kernel& kernel, const Statements& statements) {
  return ancestors(kernel, statements, true);
}

SymbolSet descendants_of(const Kernel& kernel, const Statements& statements) {
  SymbolSet found;
  for (Statements pending = statements; !pending.empty();) {
    const Symbol id = pending.back()->id;
    pending.pop_back();
    for (const Statement* child : kernel.dependents_of(id)) {
      if (found.insert(child->id).second) {
        pending.push_back(child);
      }
    }
  }
  return found;
}

std::unordered_map<Symbol, int> launch_numbers(const Kernel& kernel) {
  std::unordered_map<Symbol, int> numbers;
  std::unordered_map<Symbol, std::size_t> waiting;
  std::vector<const Statement*> ready;
  for (const Statement* statement : kernel.statements()) {
    const SymbolSet parents(statement->depends_on.begin(), statement->depends_on.end());
    waiting[statement->id] = parents.size();
    if (parents.empty()) {
      ready.push_back(statement);
    }
  }
  while (!ready.empty()) {
    const Statement* statement = ready.back();
    ready.pop_back();
    const int next =
        numbers[statement->id] + static_cast<int>(statement->kind == StatementKind::global_barrier);
    for (const Statement* child : kernel.dependents_of(statement->id)) {
      numbers[child->id] = std::max(numbers[child->id], next);
      if (--waiting[child->id] == 0) {
        ready.push_back(child);
      }
    }
  }
  return numbers;
}

Kernel take_turns(const Kernel& kernel, Symbol variable, const Symbols& earlier,
                  const Symbols& later) {
  const auto statements = [&](const Symbols& ids) {
    Statements all;
    for (const Symbol id : ids) {
      all.push_back(&kernel.statement(id));
    }
    return all;
  };
  const auto overlap = [&](Symbol id, std::string_view reason) {
    refuse(kernel, kernel.statement(id),
           fmt::format("two values would be alive at once in the memory of '{}': {}", variable,
                       reason),
           "give them separate temporaries");
  };
  const SymbolSet after = descendants_of(kernel, statements(later));
  Symbols earlier_loops;
  for (const Symbol id : earlier) {
    if (after.contains(id) || contains(later, id)) {
      overlap(id, "this statement needs the first after the second is written");
    }
    add_all(earlier_loops, kernel.statement(id).within);
  }
  Symbols both = earlier;
  append(both, later);
  KernelEditor editor(kernel);
  for (const Statement* each : statements(later)) {
    for (const Symbol iname : each->within) {
      const auto outside = std::ranges::find_if(both, [&](Symbol id) {
        return !contains(kernel.statement(id).within, iname) &&
               !contains(bound_inames(kernel.statement(id)), iname);
      });
      if (contains(earlier_loops, iname) && !kernel.loop(iname).tag.is_hardware() &&
          outside != both.end()) {
        overlap(*outside, fmt::format("one is kept across loop '{}', which uses both", iname));
      }
    }
    Statement statement = *each;
    add_all(statement.depends_on, earlier);
    editor.set(std::move(statement));
  }
  return editor.finish();
}

}  // namespace treadle
