#include <algorithm>
#include <unordered_set>

#include "ir/kernel_data.hpp"
#include "support/format.hpp"
#include "treadle/support/error.hpp"
#include "treadle/support/limits.hpp"

namespace treadle {

struct KernelEditor::State : KernelContent {
  std::unordered_set<Symbol> given_names{};
  std::unordered_set<Symbol> given_ids{};

  /// Keeps the place of the entry that it replaces.
  template <class T>
  void put(NameTable<T>& table, Symbol name, T item) {
    auto& entry = table[name];
    ListPlace place = entry != nullptr ? entry->place : ListPlace{next_place++};
    entry = std::make_shared<const ListEntry<T>>(ListEntry<T>{std::move(item), std::move(place)});
  }

  template <class Taken>
  Symbol fresh(std::string_view wanted, std::unordered_set<Symbol>& given, const Taken& taken) {
    const Symbol stem = wanted;
    Symbol name = stem;
    while (taken(name) || !given.insert(name).second) {
      name = fmt::format("{}_{}", wanted, suffixes[stem]++);
    }
    return name;
  }

  void index_statement(Symbol id, const Statement& before, const Statement& after);
  void put_domain(Symbol key, Domain domain);
};

namespace {

void sort_unique(Symbols& names) {
  std::ranges::sort(names, {}, &Symbol::hash);
  names.erase(std::unique(names.begin(), names.end()), names.end());
}

/// Moves `key` from under the names `before` to under the names `after`.
void update(UseIndex& index, Symbol key, Symbols before, Symbols after) {
  sort_unique(before);
  sort_unique(after);
  const auto lacks = [](const Symbols& names, Symbol name) {
    return !std::ranges::binary_search(names, name.hash(), {}, &Symbol::hash);
  };
  for (const Symbol name : before) {
    if (lacks(after, name)) {
      auto& keys = index[name];
      keys.erase(key);
      if (keys.size() == 0) {
        index.erase(name);
      }
    }
  }
  for (const Symbol name : after) {
    if (lacks(before, name)) {
      index[name][key] = true;
    }
  }
}

void collect_names(const Expr& expr, Symbols& names) {
  if (is_access(expr) || expr.is(Op::call)) {
    names.push_back(expr->name);
  }
  names.insert(names.end(), expr->inames.begin(), expr->inames.end());
  for (const Expr& operand : expr->operands) {
    collect_names(operand, names);
  }
}

Symbols names_in(const Statement& statement) {
  Symbols names = statement.within;
  for_each_expression(statement, [&](const Expr& expr) { collect_names(expr, names); });
  return names;
}

Symbols names_in(const Domain& domain) {
  Symbols names;
  for (const Expr& constraint : domain.constraints) {
    collect_names(constraint, names);
  }
  return names;
}

}  // namespace

void KernelEditor::State::index_statement(Symbol id, const Statement& before,
                                          const Statement& after) {
  update(users, id, names_in(before), names_in(after));
  if (before.targets != after.targets) {
    update(writers, id, written_names(before), written_names(after));
  }
  if (before.depends_on != after.depends_on) {
    update(dependents, id, before.depends_on, after.depends_on);
  }
}

void KernelEditor::State::put_domain(Symbol key, Domain domain) {
  const auto* found = domains.find(key);
  const Domain before = found != nullptr ? (*found)->item : Domain{};
  if (domain.inames.empty()) {
    domain.constraints.clear();
  }
  update(domain_users, key, names_in(before), names_in(domain));
  for (const Symbol iname : before.inames) {
    const Symbol* owner = domain_keys.find(iname);
    if (!contains(domain.inames, iname) && owner != nullptr && *owner == key) {
      domain_keys.erase(iname);
      auto& retired = retired_loops[iname];
      retired = std::make_shared<const ListEntry<Symbols>>(ListEntry<Symbols>{
          retired != nullptr ? retired->item : Symbols{}, (*loops.find(iname))->place});
      loops.erase(iname);
    }
  }
  for (const Symbol iname : domain.inames) {
    if (const Symbol* owner = domain_keys.find(iname); owner == nullptr || *owner != key) {
      domain_keys[iname] = key;
    }
    if (loops.find(iname) == nullptr) {
      put(loops, iname, Loop{.name = iname});
    }
  }
  if (domain.inames.empty()) {
    domains.erase(key);
  } else {
    put(domains, key, std::move(domain));
  }
}

KernelEditor::KernelEditor(const Kernel& kernel)
    : state_(std::make_unique<State>(State{kernel.data_->content})) {}

KernelEditor::~KernelEditor() = default;

Settings& KernelEditor::settings() {
  if (state_->settings.use_count() > 1) {
    state_->settings = std::make_shared<Settings>(*state_->settings);
  }
  return *state_->settings;
}

void KernelEditor::set(Statement statement) {
  static const Statement none;
  const Symbol id = statement.id;
  const auto* found = state_->statements.find(id);
  if (found == nullptr && std::cmp_greater_equal(state_->statements.size(), limits::statements)) {
    throw Error(ErrorCode::limit,
                fmt::format("the kernel has more than {} statements", limits::statements),
                "split it into several kernels");
  }
  state_->index_statement(id, found != nullptr ? (*found)->item : none, statement);
  state_->put(state_->statements, id, std::move(statement));
}

void KernelEditor::set(Variable variable) {
  const Symbol name = variable.name;
  state_->put(state_->variables, name, std::move(variable));
}

void KernelEditor::set(Rule rule) {
  const Symbol name = rule.name;
  state_->put(state_->rules, name, std::move(rule));
}

void KernelEditor::set(Loop loop) {
  const Symbol name = loop.name;
  state_->put(state_->loops, name, std::move(loop));
}

void KernelEditor::insert_before(Symbol next, Statement statement) {
  const auto* following = state_->statements.find(next);
  if (following != nullptr && state_->statements.find(statement.id) == nullptr) {
    ListPlace place = (*following)->place;
    place.inserted.push_back(state_->next_place++);
    state_->statements[statement.id] =
        std::make_shared<const ListEntry<Statement>>(ListEntry<Statement>{{}, std::move(place)});
  }
  set(std::move(statement));
}

void KernelEditor::remove_statement(Symbol id) {
  if (const auto* found = state_->statements.find(id)) {
    state_->index_statement(id, (*found)->item, {});
    state_->statements.erase(id);
  }
}

void KernelEditor::remove_variable(Symbol name) { state_->variables.erase(name); }

void KernelEditor::remove_rule(Symbol name) { state_->rules.erase(name); }

void KernelEditor::add_domain(Domain domain) {
  state_->put_domain(fmt::format("#{}", state_->next_place++), std::move(domain));
}

void KernelEditor::replace_domain(Symbol iname, Domain domain) {
  const Symbol* key = state_->domain_keys.find(iname);
  if (key == nullptr) {
    internal_error(fmt::format("the loop '{}' has no domain to replace", iname));
  }
  state_->put_domain(*key, std::move(domain));
}

void KernelEditor::set_parts(Symbol name, Symbols parts) {
  state_->put(state_->retired_loops, name, std::move(parts));
}

void KernelEditor::add_nesting(Nesting nesting) {
  state_->nestings = std::make_shared<History<Nesting>>(std::move(nesting), state_->nestings);
}

void KernelEditor::set_nestings(const std::vector<Nesting>& nestings) {
  state_->nestings.reset();
  for (const Nesting& nesting : nestings) {
    add_nesting(nesting);
  }
}

Symbol KernelEditor::fresh_name(std::string_view wanted) {
  return state_->fresh(wanted, state_->given_names,
                       [&](Symbol name) { return state_->has_name(name); });
}

Symbol KernelEditor::fresh_id(std::string_view wanted) {
  return state_->fresh(wanted, state_->given_ids,
                       [&](Symbol id) { return state_->statements.find(id) != nullptr; });
}

Kernel KernelEditor::finish() const {
  return Kernel(std::make_shared<const Kernel::Data>(static_cast<const KernelContent&>(*state_)));
}

}  // namespace treadle
