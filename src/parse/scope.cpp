#include <algorithm>
#include <utility>

#include "parse/inference.hpp"
#include "support/format.hpp"

namespace treadle {

void refuse_statement(const Statement& statement, ErrorCode code, std::string message,
                      std::string help) {
  throw Error({.code = code,
               .message = std::move(message),
               .place = show_place(statement.line, summary(statement)),
               .help = std::move(help)});
}

Scope::Scope(Outline& outline) : outline_(outline) {
  entries_.reserve(outline.domains.size() + outline.variables.size() + outline.entries.size());
  for (std::size_t k = 0; k < outline.domains.size(); ++k) {
    for (const Symbol iname : outline.domains[k].inames) {
      enter(iname, {Kind::loop, k});
    }
  }
  for (std::size_t k = 0; k < outline.variables.size(); ++k) {
    enter(outline.variables[k].name, {Kind::variable, k});
  }
  for (const Rule& rule : outline.rules) {
    enter(rule.name, {Kind::rule});
  }
  for (const Draft& draft : outline.entries) {
    const Exprs& targets = draft.statement.targets;
    for (std::size_t k = 0; k < std::min(draft.declares.size(), targets.size()); ++k) {
      const std::optional<DType>& type = draft.declares[k];
      const Symbol name = base_access(targets[k])->name;
      if (type && kind(name) != Kind::none) {
        refuse_statement(draft.statement, ErrorCode::definition,
                         fmt::format("cannot declare the temporary '{}': the name exists", name),
                         "leave out '<>' to assign to it, or choose another name");
      }
      if (type) {
        add(temporary(name, *type));
      }
    }
  }
}

void Scope::enter(Symbol name, Entry entry) {
  const auto noun = [](Kind kind) {
    return kind == Kind::loop ? "loop" : kind == Kind::rule ? "rule" : "variable";
  };
  if (!is_identifier(name.str())) {
    throw Error(ErrorCode::definition, fmt::format("'{}' cannot name a {}", name, noun(entry.kind)),
                "use letters, digits and '_', and start with no digit");
  }
  if (const auto [found, is_new] = entries_.emplace(name, entry); !is_new) {
    throw Error(
        ErrorCode::definition,
        fmt::format("kernel '{}': '{}' is declared twice, as a {} and as a {}",
                    outline_.options.name, name, noun(found->second.kind), noun(entry.kind)),
        "rename one of them");
  }
}

Scope::Kind Scope::kind(Symbol name) const {
  const auto found = entries_.find(name);
  return found != entries_.end() ? found->second.kind : Kind::none;
}

Variable* Scope::variable(Symbol name) const {
  const auto found = entries_.find(name);
  const bool is_variable = found != entries_.end() && found->second.kind == Kind::variable;
  return is_variable ? &outline_.variables[found->second.index] : nullptr;
}

Domain& Scope::domain_of(Symbol iname) const { return outline_.domains[entries_.at(iname).index]; }

void Scope::expect_loop(Symbol name, const Statement& user) const {
  if (!is_loop(name)) {
    std::vector<std::string> loops = names();
    std::erase_if(loops, [&](const std::string& each) { return !is_loop(each); });
    refuse_statement(user, ErrorCode::unknown_name, fmt::format("no domain has a loop '{}'", name),
                     suggest(name.str(), loops));
  }
}

std::vector<std::string> Scope::names() const {
  std::vector<std::string> all;
  all.reserve(entries_.size());
  for (const auto& [name, entry] : entries_) {
    all.push_back(name.str());
  }
  std::ranges::sort(all);
  return all;
}

void Scope::add(Variable variable) {
  enter(variable.name, {Kind::variable, outline_.variables.size()});
  outline_.variables.push_back(std::move(variable));
}

void Scope::add(Domain domain) {
  for (const Symbol iname : domain.inames) {
    enter(iname, {Kind::loop, outline_.domains.size()});
  }
  outline_.domains.push_back(std::move(domain));
}

void Scope::add_beside(Symbol iname, Symbol added) {
  enter(added, entries_.at(iname));
  Symbols& inames = domain_of(iname).inames;
  inames.insert(std::ranges::find(inames, iname) + 1, added);
}

Symbol Scope::fresh(std::string_view wanted) {
  if (taken_.empty()) {
    const auto take_names = [&](const Expr& expr) {
      visit(expr, [&](const Expr& node) { taken_.emplace(node->name, 0); });
    };
    for (const Draft& draft : outline_.entries) {
      for_each_expression(draft.statement, take_names);
      for (const auto& [old_name, new_name] : draft.duplicates) {
        taken_.emplace(new_name, 0);
      }
    }
    for (const Rule& rule : outline_.rules) {
      take_names(rule.body);
    }
    for (const Domain& domain : outline_.domains) {
      std::ranges::for_each(domain.constraints, take_names);
    }
  }
  Symbol name = wanted;
  while (kind(name) != Kind::none || !taken_.emplace(name, 0).second) {
    name = fmt::format("{}_{}", wanted, taken_[wanted]++);
  }
  return name;
}

}  // namespace treadle
