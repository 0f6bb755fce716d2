#include "transform/fixed/column.hpp"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "support/format.hpp"
#include "transform/editing.hpp"
#include "transform/fixed/unroll.hpp"
#include "treadle/analysis/dependences.hpp"
#include "treadle/analysis/types.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/transform/rules.hpp"

namespace treadle::fixed {
namespace {

bool writes_argument(const Kernel& kernel, const Statement& statement) {
  return std::ranges::any_of(written_names(statement),
                             [&](Symbol name) { return kernel.variable(name).is_argument(); });
}

class Reader {
 public:
  explicit Reader(Column& column) : column_(column), kernel_(column.kernel) {}

  void run() && {
    for (const Statement* statement : in_dependency_order(kernel_)) {
      statement_ = statement;
      if (statement->kind != StatementKind::nop) {
        read(*statement);
      }
    }
    for (const Expr& element : stored_) {
      NodeId value = held_.at(element);
      if (column_.nodes[value].is_leaf()) {
        value = column_.add_copy(value, column_.nodes[value].type);
      }
      column_.nodes[value].stores.push_back(element);
    }
  }

 private:
  [[noreturn]] void fail(std::string_view reason) const { refuse(kernel_, *statement_, reason); }

  void read(const Statement& statement) {
    if (statement.kind != StatementKind::assign || statement.targets.size() != 1 ||
        !is_access(statement.targets.front()) || statement.atomic ||
        !statement.predicates.empty() || !bound_inames(statement).empty()) {
      fail("only plain assignments with no condition can be tiled as operators");
    }
    const Expr target = element_of(statement.targets.front());
    const Variable& array = kernel_.variable(target->name);
    if (!array.base_storage.empty()) {
      fail("a temporary shares its storage");
    }
    NodeId value = operator_of(statement).empty() ? value_of(statement.value, array.dtype)
                                                  : row_of(statement.value);
    if (column_.nodes[value].type != array.dtype) {
      value = column_.add_copy(value, array.dtype);
    }
    if (held_.insert_or_assign(target, value).second && array.is_argument()) {
      stored_.push_back(target);
    }
  }

  [[nodiscard]] bool reads_written(const Exprs& indices) const {
    return std::ranges::any_of(indices, [&](const Expr& index) {
      return std::ranges::any_of(free_names(index),
                                 [&](Symbol n) { return kernel_.is_written(n); });
    });
  }

  /// An element of a written variable. Two of them are the same only if they are spelled so.
  Expr element_of(const Expr& access) {
    const Expr element = simplify_subscripts(access);
    const Expr pattern = pattern_of(element);
    if (reads_written(element->operands) ||
        patterns_.try_emplace(element->name, pattern).first->second != pattern) {
      fail(fmt::format("'{}' is written, and used in more than one column", element->name));
    }
    return element;
  }

  NodeId numbered(Node node) {
    Exprs key{cast(node.type, node.expr)};
    key.insert(key.end(), node.operands.begin(), node.operands.end());
    const auto [entry, is_new] = numbers_.try_emplace(call("node", key), column_.nodes.size());
    return is_new ? column_.add(std::move(node)) : entry->second;
  }

  NodeId access_of(const Expr& access) {
    const Variable& array = kernel_.variable(access->name);
    const bool is_written = kernel_.is_written(array.name);
    const Expr element = is_written ? element_of(access) : simplify_subscripts(access);
    if (const auto found = held_.find(element); found != held_.end()) {
      return found->second;
    }
    if (is_written && !array.is_argument()) {
      fail(fmt::format("'{}' is read before it is written", element));
    }
    return numbered({.kind = Node::Kind::load, .type = array.dtype, .expr = element});
  }

  /// Whether an expression is a value of its own. A read that is conditional may lie outside its
  /// array, so it stays where it is.
  [[nodiscard]] bool is_operand(const Expr& expr, bool is_conditional) const {
    const Variable* array = is_access(expr) ? kernel_.find_variable(expr->name) : nullptr;
    if (array == nullptr || array->kind == VariableKind::value) {
      return false;
    }
    return kernel_.is_written(array->name) || (!is_conditional && !reads_written(expr->operands));
  }

  Expr with_operands_named(const Expr& expr, bool is_conditional, NodeIds& operands) {
    const bool is_constant = is_literal(expr) && (expr->type.is_float() || expr->type.is_complex());
    if (is_constant || is_operand(expr, is_conditional)) {
      const NodeId operand =
          is_constant
              ? column_.add({.kind = Node::Kind::constant, .type = expr->type, .expr = expr})
              : access_of(expr);
      const auto place = std::ranges::find(operands, operand) - operands.begin();
      if (std::cmp_equal(place, operands.size())) {
        operands.push_back(operand);
      }
      return variable(operand_name(static_cast<std::size_t>(place)));
    }
    if (expr.is(Op::call) && expr->name.str().starts_with("indexof")) {
      fail("the place of an element is taken");
    }
    const bool chooses = expr.is(Op::select) || expr.is(Op::logical_and) || expr.is(Op::logical_or);
    return map_operands(expr, [&](const Expr& operand) {
      return with_operands_named(operand, is_conditional || chooses, operands);
    });
  }

  NodeId value_of(const Expr& value, DType type) {
    if (is_operand(value, false)) {
      return access_of(value);
    }
    Node node{.kind = Node::Kind::compute, .type = type};
    node.expr = with_operands_named(value, false, node.operands);
    return numbered(std::move(node));
  }

  NodeId row_of(const Expr& sum) {
    const DType type = type_of(kernel_, sum);
    const DType parts = type.real_part();
    const Row row = read_row(sum);
    if ((parts != float32 && parts != float64) || row.terms.empty()) {
      return value_of(sum, type);
    }
    Node node{.kind = Node::Kind::row, .type = type};
    for (const auto& [coefficient, operand] : row.terms) {
      node.operands.push_back(value_of(operand.null() ? Expr(1) : operand, type));
      node.coefficients.push_back(coefficient);
    }
    return column_.add(std::move(node));
  }

  Column& column_;
  const Kernel& kernel_;
  const Statement* statement_ = nullptr;
  std::unordered_map<Expr, NodeId> held_;
  std::unordered_map<Expr, NodeId> numbers_;
  std::unordered_map<Symbol, Expr> patterns_;
  Exprs stored_;
};

Kernel with_inner_loops_unrolled(const Kernel& kernel, const Symbols& outer) {
  Symbols inner;
  for (const Loop* loop : kernel.loops()) {
    if (loop->tag.kind != TagKind::none) {
      refuse(kernel, fmt::format("the loop '{}' is tagged already", loop->name));
    }
    if (!contains(outer, loop->name) && !kernel.users_of(loop->name).empty()) {
      inner.push_back(loop->name);
    }
  }
  if (inner.empty()) {
    return kernel;
  }
  const Symbols loops = unrollable_loops(kernel, {inner});
  if (loops.size() != inner.size()) {
    refuse(kernel, fmt::format("the loops {} cannot all be unrolled", join(inner)),
           "give them short constant bounds");
  }
  return infer_types(unroll(kernel, loops, {}));
}

}  // namespace

NodeId Column::add(Node node) {
  nodes.push_back(std::move(node));
  return nodes.size() - 1;
}

NodeId Column::add_copy(NodeId source, DType type) {
  return add({.type = type, .expr = variable(operand_name(0)), .operands = {source}});
}

NodeIds Column::cut_row(NodeId row, const std::vector<NodeIds>& sets) {
  const Node whole = nodes[row];
  std::multimap<NodeId, Coefficient> terms;
  for (std::size_t k = 0; k < whole.operands.size(); ++k) {
    terms.emplace(whole.operands[k], whole.coefficients[k]);
  }
  NodeIds parts;
  for (const NodeIds& set : sets) {
    Node part{.kind = Node::Kind::row, .type = whole.type, .continues = !parts.empty()};
    if (part.continues) {
      part.operands = {parts.back()};
      part.coefficients = {1};
    }
    for (const NodeId operand : set) {
      for (auto [term, end] = terms.equal_range(operand); term != end; ++term) {
        part.operands.push_back(operand);
        part.coefficients.push_back(term->second);
      }
    }
    if (&set == &sets.back()) {
      part.stores = whole.stores;
      nodes[row] = std::move(part);
      parts.push_back(row);
    } else {
      parts.push_back(add(std::move(part)));
    }
  }
  return parts;
}

NodeIds Column::needed() const {
  NodeIds order;
  std::vector<bool> seen(nodes.size());
  std::vector<std::pair<NodeId, std::size_t>> path;
  const auto enter = [&](NodeId node) {
    if (!seen[node]) {
      seen[node] = true;
      path.emplace_back(node, 0);
    }
  };
  for (NodeId root = 0; root < nodes.size(); ++root) {
    if (!nodes[root].stores.empty()) {
      enter(root);
    }
    while (!path.empty()) {
      auto& [node, next] = path.back();
      if (next < nodes[node].operands.size()) {
        enter(nodes[node].operands[next++]);
      } else {
        order.push_back(node);
        path.pop_back();
      }
    }
  }
  return order;
}

std::vector<int> Column::depths() const {
  std::vector<int> result(nodes.size(), 0);
  for (const NodeId id : needed()) {
    const Node& node = nodes[id];
    for (const NodeId operand : node.operands) {
      result[id] = std::max(result[id], result[operand]);
    }
    result[id] += node.kind == Node::Kind::row ? 1 : 0;
  }
  return result;
}

Symbol operand_name(std::size_t index) { return fmt::format("#operand{}", index); }

Expr pattern_of(const Expr& access) {
  return map_operands(access, [](const Expr& index) { return index.is(Op::integer) ? 0 : index; });
}

Symbols column_loops(const Kernel& kernel) {
  std::optional<Symbols> common;
  for (const Statement* statement : kernel.statements()) {
    if (writes_argument(kernel, *statement)) {
      if (!common) {
        common = reference_nest(kernel, *statement);
      }
      std::erase_if(*common, [&](Symbol loop) { return !contains(statement->within, loop); });
    }
  }
  return common.value_or(Symbols{});
}

Column read_column(const Kernel& kernel) {
  const Kernel typed = infer_types(expand_subst(kernel));
  const Symbols loops = column_loops(typed);
  Column column{with_inner_loops_unrolled(typed, loops), loops, {}};
  for (const Symbol loop : loops) {
    if (const auto dependence = carried_dependence(typed, loop)) {
      refuse(kernel, fmt::format("the iterations of '{}' depend on each other through '{}'", loop,
                                 dependence->variable));
    }
    for (const Expr& constraint : typed.domain_of(loop).constraints) {
      if (std::ranges::any_of(free_names(constraint),
                              [&](Symbol n) { return typed.is_written(n); })) {
        refuse(kernel, fmt::format("the bounds of '{}' come from data", loop));
      }
    }
  }
  Reader(column).run();
  return column;
}

}  // namespace treadle::fixed
