#include "transform/embedding.hpp"

#include <algorithm>

#include "parse/kernel_text.hpp"

namespace treadle {
namespace {

void merge_settings(Settings& host, const Settings& guest) {
  const auto merge = [](auto& list, const auto& more, const auto& key) {
    for (const auto& entry : more) {
      if (std::ranges::find(list, std::invoke(key, entry), key) == list.end()) {
        list.push_back(entry);
      }
    }
  };
  merge(host.preambles, guest.preambles, std::identity());
  merge(host.silenced_warnings, guest.silenced_warnings, std::identity());
  merge(host.functions, guest.functions, &UserFunction::name);
}

}  // namespace

Embedding::Embedding(KernelEditor& editor, const Kernel& guest, const std::string& prefix,
                     const std::string& suffix)
    : editor_(editor), guest_(guest), loops_(named_loops(guest)) {
  // No new name may be one of the guest's arguments, which `bind` looks for.
  const auto claim = [&](Symbol old, const std::string& wanted) {
    Symbol& name = names_[old];
    while (name.empty() ||
           (guest.find_variable(name) != nullptr && guest.variable(name).is_argument())) {
      name = editor.fresh_name(wanted);
    }
  };
  for (const Symbol iname : loops_) {
    claim(iname, prefix + iname.str());
  }
  for (const Variable* variable : guest.variables()) {
    for (const Symbol name : {variable->name, variable->base_storage}) {
      if (!variable->is_argument() && !name.empty()) {
        claim(name, (prefix + name.str()).append(suffix));
      }
    }
  }
  for (const Statement* statement : guest.statements()) {
    ids_.emplace(statement->id, editor.fresh_id(prefix + statement->id.str()));
  }
}

Symbol Embedding::name(Symbol guest_name) const {
  const auto found = names_.find(guest_name);
  return found == names_.end() ? guest_name : found->second;
}

Symbols Embedding::names(Symbols guest_names) const {
  for (Symbol& each : guest_names) {
    each = name(each);
  }
  return guest_names;
}

void Embedding::copy_loops() {
  for (const Symbol iname : loops_) {
    if (const Loop* present = guest_.find_loop(iname)) {
      Loop loop = *present;
      loop.name = name(iname);
      loop.root = name(loop.root);
      editor_.set(std::move(loop));
    } else {
      editor_.set_parts(name(iname), names(guest_.parts_of(iname)));
    }
  }
  for (Nesting nesting : guest_.nestings()) {
    nesting.inames = names(nesting.inames);
    editor_.add_nesting(std::move(nesting));
  }
}

std::vector<Statement> Embedding::copy(const ExprMap& bind) {
  const ExprMap translate = [&](const Expr& expr) { return bind(rename_all(expr, names_)); };
  merge_settings(editor_.settings(), guest_.settings());
  copy_loops();
  for (const Domain* each : guest_.domains()) {
    Domain domain{names(each->inames)};
    for (const Expr& constraint : each->constraints) {
      domain.constraints.push_back(simplify_condition(translate(constraint)));
    }
    editor_.add_domain(std::move(domain));
  }
  for (const Variable* each : guest_.variables()) {
    if (!each->is_argument()) {
      Variable temporary = map_layout(*each, translate);
      temporary.name = name(each->name);
      temporary.base_storage = name(each->base_storage);
      editor_.set(std::move(temporary));
    }
  }
  std::vector<Statement> statements;
  for (const Statement* each : guest_.statements()) {
    Statement& statement = statements.emplace_back(map_expressions(*each, translate));
    const auto rename = [&](Symbol& id) { id = ids_.contains(id) ? ids_.at(id) : id; };
    rename(statement.id);
    std::ranges::for_each(statement.depends_on, rename);
    std::ranges::for_each(statement.no_sync_with, rename, &NoSync::statement);
    std::ranges::for_each(statement.moved, rename, &MovedAccess::statement);
    statement.within = names(statement.within);
    for (Origin& origin : statement.origins) {
      origin.iname = name(origin.iname);
    }
  }
  return statements;
}

}  // namespace treadle
