#include "transform/fixed/unroll.hpp"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "support/format.hpp"
#include "transform/editing.hpp"
#include "transform/fixed/folder.hpp"
#include "treadle/analysis/dependences.hpp"
#include "treadle/analysis/types.hpp"
#include "treadle/support/error.hpp"

namespace treadle::fixed {
namespace {

using Statements = std::vector<const Statement*>;

/// A statement, or a loop that is unrolled with what is inside it.
struct Part {
  Symbol loop;
  Statements statements;  ///< At any depth.
  std::vector<Part> inner;
};

/// `parts` with each after those that it depends on, and otherwise as they are.
std::vector<Part> in_order(const Kernel& kernel, std::vector<Part> parts) {
  std::unordered_map<Symbol, std::size_t> part_of;
  for (std::size_t k = 0; k < parts.size(); ++k) {
    for (const Statement* statement : parts[k].statements) {
      part_of[statement->id] = k;
    }
  }
  enum class State : std::uint8_t { waiting, open, placed };
  std::vector<State> states(parts.size(), State::waiting);
  std::vector<Part> ordered;
  const std::function<void(std::size_t)> place = [&](std::size_t k) {
    states[k] = State::open;
    for (const Statement* statement : parts[k].statements) {
      for (const Symbol id : statement->depends_on) {
        const auto found = part_of.find(id);
        const std::size_t other = found != part_of.end() ? found->second : k;
        if (other != k && states[other] == State::open) {
          throw Error({.code = ErrorCode::dependency_cycle,
                       .message = fmt::format("kernel '{}': '{}' and '{}' wait for each other",
                                              kernel.name(), statement->id, id),
                       .place = place_of(*statement),
                       .help = "give the later of them a loop of its own"});
        }
        if (states[other] == State::waiting) {
          place(other);
        }
      }
    }
    states[k] = State::placed;
    ordered.push_back(std::move(parts[k]));
  };
  for (std::size_t k = 0; k < parts.size(); ++k) {
    if (states[k] == State::waiting) {
      place(k);
    }
  }
  return ordered;
}

/// Groups statements by the unrolled loop that they are in at `depth`.
std::vector<Part> parts_of(const Kernel& kernel, const Statements& statements, const Symbols& loops,
                           std::size_t depth) {
  std::vector<Part> parts;
  std::unordered_map<Symbol, std::size_t> places;
  for (const Statement* statement : statements) {
    Symbols nest;
    if (contains_any(loops, statement->within)) {
      nest = reference_nest(kernel, *statement);
      std::erase_if(nest, [&](Symbol loop) { return !contains(loops, loop); });
    }
    const Symbol loop = depth < nest.size() ? nest[depth] : Symbol();
    const std::size_t place =
        loop.empty() ? parts.size() : places.try_emplace(loop, parts.size()).first->second;
    if (place == parts.size()) {
      parts.push_back({loop, {}, {}});
    }
    parts[place].statements.push_back(statement);
  }
  for (Part& part : parts) {
    if (!part.loop.empty()) {
      part.inner = in_order(kernel, parts_of(kernel, part.statements, loops, depth + 1));
    }
  }
  return parts;
}

/// Replaces each outermost part by a chain of statements, each of which depends on the one before.
class Unroller final : Hoister {
 public:
  Unroller(const Kernel& kernel, const Symbols& loops, const FixOptions& options)
      : kernel_(kernel),
        loops_(loops),
        editor_(kernel),
        types_(with_certain_types(kernel)),
        typed_(types_.finish()),
        folder_(kernel, loops, [this](const Expr& e) { return type_of(typed_, e); }, options) {}

  Kernel run() && {
    for (const Part& part : parts_of(kernel_, kernel_.statements(), loops_, 0)) {
      replace(part);
    }
    for (const auto& replaced : stand_ins_) {
      editor_.remove_statement(replaced.first);
    }
    const Kernel unrolled = editor_.finish();
    for (const Statement* statement : unrolled.statements()) {
      redirect(*statement);
    }
    std::vector<Nesting> nestings = kernel_.nestings();
    for (Nesting& nesting : nestings) {
      std::erase_if(nesting.inames, [&](Symbol loop) { return contains(loops_, loop); });
    }
    std::erase_if(nestings, [](const Nesting& nesting) { return nesting.inames.size() < 2; });
    editor_.set_nestings(nestings);
    return loops_.empty() ? editor_.finish() : remove_unused_inames(editor_.finish(), loops_);
  }

 private:
  void replace(const Part& part) {
    written_.clear();
    Symbols before;
    for (const Statement* statement : part.statements) {
      add_all(written_, written_names(*statement));
      add_all(before, statement->depends_on);
    }
    for (const Statement* statement : part.statements) {
      std::erase(before, statement->id);
    }
    execute(part);
    std::vector<Statement> chain = std::exchange(invariant_, {});
    std::ranges::move(std::exchange(chain_, {}), std::back_inserter(chain));
    hoisted_.clear();
    if (part.loop.empty() && chain.size() == 1) {
      editor_.set(std::move(chain.front()));
      return;
    }
    const Symbol first = part.statements.front()->id;
    for (Statement& statement : chain) {
      if (kernel_.find_statement(statement.id) != nullptr) {
        statement.id = editor_.fresh_id(statement.id.str());
      }
      statement.depends_on = std::exchange(before, {statement.id});
      editor_.insert_before(first, std::move(statement));
    }
    for (const Statement* statement : part.statements) {
      stand_ins_[statement->id] = before;
    }
  }

  void execute(const Part& part) {
    if (part.loop.empty()) {
      copy(*part.statements.front());
      return;
    }
    folder_.for_each_value(part.loop, part.statements.front()->within, [&] {
      for (const Part& inner : part.inner) {
        execute(inner);
      }
    });
  }

  void copy(const Statement& original) {
    const Symbols& around = original.within;
    present_ = original;
    std::erase_if(present_.within, [&](Symbol loop) { return contains(loops_, loop); });
    std::erase_if(present_.origins, [&](const Origin& o) { return contains(loops_, o.iname); });
    present_.predicates.clear();
    for (const Expr& predicate : original.predicates) {
      const Expr folded = folder_.fold(predicate, around);
      const auto value = folded.same_node(predicate) ? std::nullopt : value_of(folded);
      if (value == 0.0) {
        return;
      }
      if (!value) {
        present_.predicates.push_back(folded);
      }
    }
    for (Expr& target : present_.targets) {
      target = folder_.fold(target, around);
    }
    if (!original.value.null()) {
      // An atomic update must read its target itself.
      Hoister* hoister = present_.predicates.empty() && !original.atomic ? this : nullptr;
      if (hoister != nullptr && folder_.becomes_row(original.value)) {
        present_.value = folder_.fold_row(original.value, around, hoister);
        present_.tags.push_back(tag_of(original.value));
      } else {
        present_.value = folder_.fold(original.value, around, hoister);
      }
    }
    forget_values_of(written_names(present_));
    chain_.push_back(present_);
  }

  Symbol tag_of(const Expr& reduction) {
    Symbol& tag = tags_[present_.id][reduction];
    if (tag.empty()) {
      const Symbol target = base_access(present_.targets.front())->name;
      tag = operator_tag(editor_.fresh_name(fmt::format("{}_sum", target)));
    }
    return tag;
  }

  Expr hoist(const Expr& value, const Expr& reduction) override {
    if (const auto found = hoisted_.find(value); found != hoisted_.end()) {
      return found->second;
    }
    const Symbol target = base_access(present_.targets.front())->name;
    const Symbol name =
        editor_.fresh_name(fmt::format("{}_{}", target, reduction.null() ? "operand" : "sum"));
    const Variable temporary{.name = name,
                             .kind = VariableKind::temporary,
                             .dtype = type_of(typed_, value),
                             .address_space = AddressSpace::private_};
    editor_.set(temporary);
    types_.set(temporary);
    typed_ = types_.finish();

    Statement statement{.id = editor_.fresh_id(name.str()),
                        .targets = {variable(name)},
                        .value = value,
                        .within = present_.within,
                        .tags = reduction.null() ? Symbols{} : Symbols{tag_of(reduction)},
                        .origins = present_.origins,
                        .line = present_.line};
    // Operands come before all rows where they can, which `factor_symmetries` relies on.
    const bool varies = std::ranges::any_of(free_names(value), [&](Symbol read) {
      return contains(written_, read) || varying_.contains(read);
    });
    if (varies) {
      varying_.insert(name);
      perishable_.push_back(value);
    }
    (varies ? chain_ : invariant_).push_back(std::move(statement));
    return hoisted_[value] = variable(name);
  }

  void forget_values_of(const Symbols& written) {
    std::erase_if(perishable_, [&](const Expr& value) {
      return mentions_any(value, written) && hoisted_.erase(value) > 0;
    });
  }

  /// Makes a statement wait for what took the place of its dependencies.
  void redirect(const Statement& statement) {
    const auto is_replaced = [&](Symbol id) { return stand_ins_.contains(id); };
    if (std::ranges::none_of(statement.depends_on, is_replaced)) {
      return;
    }
    Statement changed = statement;
    Symbols& waits = changed.depends_on;
    for (std::size_t k = 0; k < waits.size(); ++k) {
      if (is_replaced(waits[k])) {
        add_all(waits, stand_ins_[waits[k]]);
      }
    }
    std::erase_if(waits, is_replaced);
    editor_.set(std::move(changed));
  }

  const Kernel& kernel_;
  const Symbols& loops_;
  KernelEditor editor_;
  KernelEditor types_;
  Kernel typed_;
  Folder folder_;

  std::unordered_map<Symbol, Symbols> stand_ins_;
  std::unordered_map<Symbol, std::unordered_map<Expr, Symbol>> tags_;
  Statement present_;

  // Of the outermost part that is being replaced.
  Symbols written_;
  std::vector<Statement> invariant_;
  std::vector<Statement> chain_;
  std::unordered_map<Expr, Expr> hoisted_;
  SymbolSet varying_;
  Exprs perishable_;
};

}  // namespace

std::vector<const Statement*> in_dependency_order(const Kernel& kernel) {
  Statements statements;
  for (const Part& part : in_order(kernel, parts_of(kernel, kernel.statements(), {}, 0))) {
    statements.push_back(part.statements.front());
  }
  return statements;
}

Kernel unroll(const Kernel& kernel, const Symbols& loops, const FixOptions& options) {
  return Unroller(kernel, loops, options).run();
}

}  // namespace treadle::fixed
