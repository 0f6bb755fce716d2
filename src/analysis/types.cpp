#include "treadle/analysis/types.hpp"

#include <algorithm>
#include <limits>
#include <span>
#include <utility>

#include "analysis/literals.hpp"
#include "analysis/typer.hpp"
#include "support/format.hpp"
#include "treadle/analysis/functions.hpp"
#include "treadle/support/error.hpp"
#include "treadle/transform/callees.hpp"
#include "treadle/transform/rules.hpp"

namespace treadle {
namespace {

/// Runs `action`, and gives an Error that has no place that of `statement`.
template <class Action>
auto at_statement(const Statement& statement, const Action& action) {
  try {
    return action();
  } catch (const Error& error) {
    Diagnostic diagnostic = error.diagnostic();
    diagnostic.place = diagnostic.place.empty() ? place_of(statement) : diagnostic.place;
    throw Error(std::move(diagnostic));
  }
}

/// What becomes of an argument such as `a` in `a[i] = a[i] + 1`, whose type only a call can tell.
enum class Updates : std::uint8_t { stay_unknown, take_defaults };

/// Types the written variables, each after those that its writers read. Variables that read each
/// other are typed together, by raising their types until nothing changes.
class Inference {
 public:
  Inference(const Kernel& kernel, Updates updates) : kernel_(kernel), updates_(updates) {
    for (const Variable* variable : kernel.variables()) {
      if (!variable->dtype.known()) {
        positions_.emplace(variable->name, nodes_.size());
        nodes_.push_back({variable});
      }
    }
    if (!nodes_.empty()) {
      std::ranges::for_each(kernel.statements(), [this](const Statement* each) { add(*each); });
    }
    for (std::size_t k = 0; k < nodes_.size(); ++k) {
      search_from(k);
    }
  }

  [[nodiscard]] DType type_of(Symbol name) const {
    const auto found = types_.find(name);
    return found != types_.end() ? found->second.dtype : DType{};
  }

 private:
  static constexpr std::size_t unseen = 0;
  static constexpr std::size_t finished = std::numeric_limits<std::size_t>::max();
  struct Write {
    const Statement* statement;
    std::size_t target;
    Expr value;
  };
  struct Node {
    const Variable* variable;
    std::vector<Write> writes{};
    std::vector<std::size_t> reads{};
    std::size_t lowest = unseen;  ///< Tarjan's low link, as a height of `stack_`.
  };

  void add(const Statement& statement) {
    for (std::size_t k = 0; k < statement.targets.size(); ++k) {
      const auto found = positions_.find(base_access(statement.targets[k])->name);
      if (found != positions_.end() && !statement.targets[k].is(Op::member)) {
        Node& node = nodes_[found->second];
        node.writes.push_back({&statement, k, expand_rules(kernel_, statement.value)});
        add_reads(node, node.writes.back().value);
      }
    }
  }

  void add_reads(Node& node, const Expr& expr) {
    if (is_indexof(expr)) {
      return;
    }
    if (!is_access(expr)) {
      std::ranges::for_each(expr->operands, [&](const Expr& operand) { add_reads(node, operand); });
    } else if (const auto found = positions_.find(expr->name); found != positions_.end()) {
      node.reads.push_back(found->second);
    }
  }

  /// Tarjan's search for strongly connected components, without recursion.
  void search_from(std::size_t start) {
    struct Frame {
      std::size_t node;
      std::size_t height;
      std::size_t next_read = 0;
    };
    std::vector<Frame> path;
    const auto enter = [&](std::size_t k) {
      stack_.push_back(k);
      nodes_[k].lowest = stack_.size();
      path.push_back({k, stack_.size()});
    };
    if (nodes_[start].lowest == unseen) {
      enter(start);
    }
    while (!path.empty()) {
      Frame& frame = path.back();
      Node& node = nodes_[frame.node];
      if (frame.next_read == node.reads.size()) {
        if (node.lowest == frame.height) {
          solve(std::span(stack_).subspan(frame.height - 1));
          stack_.resize(frame.height - 1);
        }
        path.pop_back();
      } else if (const std::size_t read = node.reads[frame.next_read];
                 nodes_[read].lowest == unseen) {
        enter(read);
      } else {
        node.lowest = std::min(node.lowest, nodes_[read].lowest);
        ++frame.next_read;
      }
    }
  }

  [[nodiscard]] Type written_type(const Write& write) const {
    const Typer typer(kernel_, Typer::Unknowns::propagate, &types_);
    const std::vector<Typed> results = typer.results(write.value);
    if (write.target >= results.size()) {
      return {};
    }
    const Typed& result = results[write.target];
    const bool is_wide = result.is_weak() && result.expr.is(Op::integer) &&
                         (!fits(result.expr->integer, int8) || result.expr->integer < 0);
    return is_wide ? Type{result.dtype, Weakness::index} : Type(result);
  }

  /// Tells whether a type changed.
  bool raise(std::span<const std::size_t> group) {
    bool changed = false;
    for (const std::size_t k : group) {
      Type& type = types_.at(nodes_[k].variable->name);
      for (const Write& write : nodes_[k].writes) {
        const Type raised =
            at_statement(*write.statement, [&] { return join(type, written_type(write)); });
        changed = changed || raised != type;
        type = raised;
      }
    }
    return changed;
  }

  /// Whether nothing but its own old values tell an argument's type, so that the call must.
  [[nodiscard]] bool is_update(std::size_t k) const {
    const Node& node = nodes_[k];
    return updates_ == Updates::stay_unknown && node.variable->is_argument() &&
           std::ranges::count(node.reads, k) > 0 &&
           std::ranges::all_of(node.writes, [&](const Write& write) {
             return mentions(write.value, node.variable->name);
           });
  }

  void solve(std::span<const std::size_t> group) {
    for (const std::size_t k : group) {
      nodes_[k].lowest = finished;
      types_[nodes_[k].variable->name] = Type::pending();
    }
    const bool is_cyclic =
        group.size() > 1 || std::ranges::count(nodes_[group[0]].reads, group[0]) > 0;
    const auto settle = [&] {
      while (raise(group) && is_cyclic) {
      }
    };
    settle();
    for (const std::size_t k : group) {
      Type& type = types_.at(nodes_[k].variable->name);
      type = type.is_weak() && is_update(k) ? Type{} : Type{type.dtype};
    }
    if (is_cyclic) {
      settle();
    }
  }

  const Kernel& kernel_;
  Updates updates_;
  std::vector<Node> nodes_;
  std::unordered_map<Symbol, std::size_t> positions_;
  std::vector<std::size_t> stack_;
  Typer::Assumed types_;
};

/// Throws the Error for the first cause of a missing type.
[[noreturn]] void refuse_untyped(const Kernel& kernel,
                                 const std::vector<const Variable*>& untyped) {
  Symbols inputs;
  for (const Variable* variable : untyped) {
    if (!kernel.is_written(variable->name)) {
      inputs.push_back(variable->name);
    }
  }
  // A function that does not exist says more than the variables that it leaves untyped.
  const Typer strict(kernel, Typer::Unknowns::refuse);
  for (const Statement* statement : kernel.statements()) {
    for_each_expression(*statement, [&](const Expr& part) {
      visit(expand_rules(kernel, part), [&](const Expr& node) {
        if (node.is(Op::call) && !is_builtin_function(node->name) &&
            kernel.settings().functions.empty()) {
          at_statement(*statement, [&] { return strict(node); });
        }
      });
    });
  }
  for (const Statement* statement :
       inputs.empty() ? kernel.statements() : std::vector<const Statement*>{}) {
    if (statement->targets.size() > 1 &&
        result_types(kernel, statement->value).size() < statement->targets.size()) {
      throw Error({.code = ErrorCode::type,
                   .message = "this has more targets than its right side has results",
                   .place = place_of(*statement)});
    }
  }
  const Symbol name = inputs.empty() ? untyped.front()->name : inputs.front();
  inputs = inputs.empty() ? Symbols{name} : inputs;
  inputs.resize(std::min<std::size_t>(inputs.size(), 12));
  const std::vector<const Statement*> users = kernel.users_of(name);
  const bool is_unwritten = !kernel.variable(name).is_argument() && !kernel.is_written(name);
  throw Error(
      {.code = ErrorCode::type,
       .message = fmt::format("kernel '{}': could not determine the type of '{}'", kernel.name(),
                              join(inputs, "', '")),
       .place = users.empty() ? "" : place_of(*users.front()),
       .note = is_unwritten ? "nothing writes this temporary" : "",
       .help = fmt::format("declare the type, or give it with add_dtypes(kernel, {{\"{}\": ...}})",
                           join(inputs, ","))});
}

/// The first statement that has `expr` in it, or null.
const Statement* statement_holding(const Kernel& kernel, const Expr& expr) {
  for (const Statement* statement : kernel.statements()) {
    bool holds = false;
    for_each_expression(*statement, [&](const Expr& part) {
      holds = holds || any_node(part, [&](const Expr& node) { return node == expr; });
    });
    if (holds) {
      return statement;
    }
  }
  return nullptr;
}

bool is_untyped(const Variable* variable) { return !variable->dtype.known(); }

Kernel with_inferred_types(const Kernel& kernel, Updates updates) {
  if (std::ranges::none_of(kernel.variables(), is_untyped)) {
    return kernel;
  }
  const Kernel flat = inline_callees(kernel);
  const Inference inference(flat, updates);
  KernelEditor editor(kernel);
  for (const Variable* variable : kernel.variables()) {
    const Variable* inlined = flat.find_variable(variable->name);
    const DType type = inlined != nullptr && inlined->dtype.known()
                           ? inlined->dtype
                           : inference.type_of(variable->name);
    if (is_untyped(variable) && type.known()) {
      Variable typed = *variable;
      typed.dtype = type;
      editor.set(std::move(typed));
    }
  }
  return editor.finish();
}

}  // namespace

Kernel infer_known_types(const Kernel& kernel) {
  return with_inferred_types(kernel, Updates::stay_unknown);
}

Kernel infer_types(const Kernel& kernel) {
  const Kernel typed = with_inferred_types(kernel, Updates::take_defaults);
  std::vector<const Variable*> untyped;
  KernelEditor editor(typed);
  bool drops = false;
  for (const Variable* variable : typed.variables()) {
    if (is_untyped(variable) && !variable->is_argument() && typed.rules().empty() &&
        typed.users_of(variable->name).empty()) {
      editor.remove_variable(variable->name);
      drops = true;
    } else if (is_untyped(variable)) {
      untyped.push_back(variable);
    }
  }
  if (!untyped.empty()) {
    refuse_untyped(inline_callees(typed), untyped);
  }
  return drops ? editor.finish() : typed;
}

Expr with_exact_indices(const Kernel& kernel, const Expr& expr) {
  static_cast<void>(with_types(kernel, expr));  // Its refusals tell their place.
  const Typed typed = Typer(kernel, Typer::Unknowns::refuse).with_exact_indices()(expr);
  return converted(typed, typed.held());
}

Expr with_types(const Kernel& kernel, const Expr& expr) {
  const auto action = [&] {
    const Typed typed = Typer(kernel, Typer::Unknowns::refuse)(expr);
    return converted(typed, typed.dtype);
  };
  try {
    return action();
  } catch (const Error&) {
    // Only a refusal is worth the search for its place.
    const Statement* statement =
        statement_holding(kernel, expr.is(Op::cast) ? expr.operand(0) : expr);
    if (statement == nullptr) {
      throw;
    }
    return at_statement(*statement, action);
  }
}

DType type_of(const Kernel& kernel, const Expr& expr) {
  return Typer(kernel, Typer::Unknowns::propagate)(expr).dtype;
}

std::vector<DType> result_types(const Kernel& kernel, const Expr& expr) {
  std::vector<DType> types;
  for (const Typed& result : Typer(kernel, Typer::Unknowns::propagate).results(expr)) {
    types.push_back(result.dtype);
  }
  return types;
}

}  // namespace treadle
