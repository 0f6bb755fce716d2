#include "transform/second_pass.hpp"

#include <algorithm>

#include "transform/rule_uses.hpp"
#include "treadle/analysis/accesses.hpp"
#include "treadle/analysis/dependences.hpp"
#include "treadle/transform/registry.hpp"

namespace treadle {
namespace {

using Statements = std::vector<const Statement*>;
using Accesses = std::vector<Access>;

bool depends_directly(const Statements& later, const Statements& earlier) {
  const Symbols ids = ids_of(earlier);
  const SymbolSet known(ids.begin(), ids.end());
  return std::ranges::any_of(later, [&](const Statement* each) {
    return std::ranges::any_of(each->depends_on, [&](Symbol id) { return known.contains(id); });
  });
}

std::unordered_map<Symbol, Accesses> by_variable(const Kernel& kernel, const Statements& side) {
  std::unordered_map<Symbol, Accesses> accesses;
  for (const Statement* statement : side) {
    for (Access& access : accesses_of(kernel, expand_rules(kernel, *statement))) {
      accesses[access.name()].push_back(std::move(access));
    }
  }
  return accesses;
}

/// The arrays that `earlier` fills and `later` takes at other subscripts. None if the two meet in
/// any other way.
Symbols arrays_passed(const Kernel& kernel, const Symbols& inames, const Statements& earlier,
                      const Statements& later) {
  const auto moves_along = [&](const Access& access) {
    return std::ranges::all_of(inames, [&](Symbol iname) {
      return !contains(access.inames, iname) || mentions(access.expr, iname);
    });
  };
  Symbols passed;
  auto seconds = by_variable(kernel, later);
  for (const auto& [name, first] : by_variable(kernel, earlier)) {
    const Accesses& second = seconds[name];
    const bool is_filled = std::ranges::any_of(first, &Access::is_write);
    const bool is_changed = std::ranges::any_of(second, &Access::is_write);
    if (second.empty() || (!is_filled && !is_changed)) {
      continue;
    }
    const auto is_alike = [&, &one = first.front()](const Access& each) {
      return each.expr == one.expr && moves_along(each);
    };
    if (std::ranges::all_of(first, is_alike) && std::ranges::all_of(second, is_alike)) {
      continue;
    }
    if (!std::ranges::all_of(first, [&](const Access& each) {
          return each.is_write ? moves_along(each) : !is_changed;
        })) {
      return {};
    }
    passed.push_back(name);
  }
  return passed;
}

Symbols renamed(Symbols inames, const Renaming& copies) {
  for (Symbol& iname : inames) {
    iname = copies.contains(iname) ? copies.at(iname) : iname;
  }
  return inames;
}

/// Also keeps the order of each statement's loops, which would follow that of their declarations.
Kernel with_own_origins(const Kernel& kernel, const Kernel& duplicated, const Renaming& copies,
                        const Statements& moved) {
  KernelEditor editor(duplicated);
  for (const auto& [iname, copy] : copies) {
    Loop loop = duplicated.loop(copy);
    loop.root = {};
    editor.set(std::move(loop));
  }
  Symbols previous;
  for (const Statement* each : moved) {
    Statement statement = duplicated.statement(each->id);
    for (Origin& origin : statement.origins) {
      origin.iname = renamed({origin.iname}, copies).front();
    }
    editor.set(std::move(statement));
    if (const Symbols nest = renamed(reference_nest(kernel, *each), copies); nest != previous) {
      editor.add_nesting({nest, Nesting::Source::block});
      previous = nest;
    }
  }
  return editor.finish();
}

}  // namespace

Kernel as_second_pass(const Kernel& kernel, const Kernel& duplicated, const Renaming& copies) {
  Symbols inames;
  Symbols new_inames;
  for (const auto& [iname, copy] : copies) {
    if (!kernel.loop(iname).path.empty() || duplicated.find_loop(copy) == nullptr) {
      return duplicated;
    }
    inames.push_back(iname);
    new_inames.push_back(copy);
  }
  const Statements users = users_through_rules(kernel, inames);
  Statements moved;
  Statements rest;
  for (const Statement* user : users) {
    if (user->derived || !user->moved.empty()) {
      return duplicated;
    }
    (contains_any(duplicated.statement(user->id).within, new_inames) ? moved : rest)
        .push_back(user);
  }
  const bool moves_later = depends_directly(moved, rest);
  const Symbols passed =
      arrays_passed(kernel, inames, moves_later ? rest : moved, moves_later ? moved : rest);
  if (moves_later == depends_directly(rest, moved) || passed.empty()) {
    return duplicated;
  }
  const Kernel result = with_own_origins(kernel, duplicated, copies, moved);
  const auto keeps_its_nest = [&](const Statement* user) {
    const Statement& now = result.statement(user->id);
    const Symbols nest = reference_nest(kernel, *user);
    return reference_nest(result, now) ==
           (contains_any(now.within, new_inames) ? renamed(nest, copies) : nest);
  };
  // With values from before, the single pass has a meaning, and that must stay.
  const auto starts_empty = [&](Symbol name) {
    const Variable& array = kernel.variable(name);
    const auto is_user = [&](const Statement* each) { return std::ranges::count(users, each) > 0; };
    return std::ranges::all_of(kernel.writers_of(name), is_user) && !array.initializer &&
           !(array.is_argument() && array.is_input.value_or(needs_initial_values(result, name)));
  };
  return std::ranges::all_of(users, keeps_its_nest) && std::ranges::all_of(passed, starts_empty)
             ? result
             : duplicated;
}

Kernel with_meaning_of(const Kernel& plain, Step step) {
  if (step.name != "duplicate_inames") {
    return plain;
  }
  std::erase_if(step.keywords, [](const auto& keyword) { return keyword.first == "tags"; });
  const Kernel duplicated = apply_step(plain, step);
  const auto count_of = [](const Kernel& kernel) {
    const auto own = [](const Kernel& each) {
      return std::ranges::count_if(each.loops(), &Symbol::empty, &Loop::root);
    };
    auto count = own(kernel);
    for (const auto& callee : kernel.settings().callees) {
      count += own(*callee);
    }
    return count;
  };
  return count_of(duplicated) > count_of(plain) ? duplicated : plain;
}

}  // namespace treadle
