#include <algorithm>
#include <map>
#include <unordered_set>
#include <utility>

#include "parse/inference.hpp"
#include "support/format.hpp"
#include "treadle/ir/linear.hpp"

namespace treadle {
namespace {

class Inference {
 public:
  Inference(Outline& outline, Scope& scope)
      : outline_(outline), options_(outline.options), scope_(scope) {}

  void add_declared_sizes() {
    sizes_.insert(outline_.listed_sizes.begin(), outline_.listed_sizes.end());
    for (const Domain& domain : outline_.domains) {
      for (const Expr& constraint : domain.constraints) {
        add_sizes(constraint);
      }
    }
    for (const Variable& variable : outline_.variables) {
      add_sizes(variable.offset);
      for (const Axis& axis : variable.axes) {
        add_sizes(axis.extent);
        add_sizes(axis.stride);
      }
    }
  }

  void add_use(const StatementUse& use) {
    const Statement& statement = use.statement;
    for (const Symbol name : use.writes) {
      const Scope::Kind kind = scope_.kind(name);
      if (kind == Scope::Kind::loop || kind == Scope::Kind::rule) {
        refuse_statement(statement, ErrorCode::definition,
                         fmt::format("cannot assign to '{}', which is a {}", name,
                                     kind == Scope::Kind::loop ? "loop" : "rule"));
      }
      if (kind == Scope::Kind::none) {
        need(name, statement).kind = VariableKind::array;
      }
    }
    for_each_expression(statement, [&](const Expr& expr) {
      visit(expr, [&](const Expr& node) { add_node(node, statement); });
    });
  }

  void finish() {
    // A scalar in an affine subscript can only be an integer, so it is a size too.
    for (const Expr& index : subscripted_) {
      add_sizes(index);
    }
    for (const Symbol name : sizes_) {
      if (scope_.kind(name) == Scope::Kind::none) {
        inferred_.try_emplace(name, value_arg(name));
      }
    }
    for (auto& [name, variable] : inferred_) {
      if (variable.kind == VariableKind::array) {
        variable = global_arg(name, {}, {}, {.order = options_.default_order});
        variable.any_offset = options_.any_offset;
      }
      scope_.add(std::move(variable));
    }
    for (const Symbol name : sizes_) {
      Variable* size = scope_.variable(name);
      if (size != nullptr && size->kind == VariableKind::value && !size->dtype.known()) {
        size->dtype = options_.index_dtype;
      }
    }
  }

 private:
  void add_sizes(const Expr& expr) {
    if (!expr.null()) {
      visit(expr, [&](const Expr& node) {
        if (node.is(Op::variable) && !scope_.is_loop(node->name)) {
          sizes_.insert(node->name);
        }
      });
    }
  }

  Variable& need(Symbol name, const Statement& user) {
    const bool is_allowed = options_.infer_arguments || sizes_.contains(name) ||
                            contains(options_.argument_order, name);
    if (!is_allowed) {
      refuse_statement(user, ErrorCode::unknown_name, fmt::format("'{}' is not declared", name),
                       fmt::format("{}; declare it, or end the arguments with '...'",
                                   suggest(name.str(), scope_.names())));
    }
    return inferred_.try_emplace(name, value_arg(name)).first->second;
  }

  void add_node(const Expr& node, const Statement& user) {
    for (const Symbol iname : node->inames) {
      scope_.expect_loop(iname, user);
    }
    if (!is_access(node)) {
      return;
    }
    const Scope::Kind kind = scope_.kind(node->name);
    Variable* inferred = kind == Scope::Kind::none ? &need(node->name, user) : nullptr;
    if (node.is(Op::variable)) {
      return;
    }
    if (inferred != nullptr) {
      inferred->kind = VariableKind::array;
    } else if (kind != Scope::Kind::variable) {
      refuse_statement(user, ErrorCode::definition,
                       fmt::format("'{}' has subscripts, but is not an array", node->name),
                       kind == Scope::Kind::rule ? "call a rule with parentheses" : "");
    }
    for (const Expr& index : node->operands) {
      const bool names_scalar = any_node(index, [&](const Expr& part) {
        return part.is(Op::variable) && !scope_.is_loop(part->name);
      });
      if (names_scalar && is_quasi_affine(index)) {
        subscripted_.push_back(index);
      }
    }
  }

  Outline& outline_;
  const KernelOptions& options_;
  Scope& scope_;
  std::unordered_set<Symbol> sizes_;
  std::map<Symbol, Variable> inferred_;
  Exprs subscripted_;
};

/// Only sizes can be checked at a call, so nothing else is assumed.
void check_assumptions(Outline& outline, const Scope& scope) {
  std::erase_if(outline.assumptions, [&](const Expr& assumption) {
    const Symbols names = free_names(assumption);
    if (names.empty() && evaluate(assumption, {}) == 0) {
      throw Error(ErrorCode::definition, fmt::format("kernel '{}': the assumption {} is false",
                                                     outline.options.name, assumption));
    }
    for (const Symbol name : names) {
      if (scope.variable(name) == nullptr) {
        throw Error(ErrorCode::unknown_name,
                    fmt::format("kernel '{}': '{}' in the assumption {} is not a size",
                                outline.options.name, name, assumption),
                    scope.is_loop(name) ? "bound a loop in its domain"
                                        : suggest(name.str(), scope.names()));
      }
    }
    return names.empty() || std::ranges::any_of(names, [&](Symbol name) {
             return scope.variable(name)->kind != VariableKind::value;
           });
  });
}

}  // namespace

void infer_arguments(Outline& outline, Scope& scope, const std::vector<StatementUse>& uses) {
  Inference inference(outline, scope);
  inference.add_declared_sizes();
  for (const StatementUse& use : uses) {
    inference.add_use(use);
  }
  inference.finish();
  check_assumptions(outline, scope);
}

}  // namespace treadle
