#include "lower/cpu/tree.hpp"

#include <algorithm>
#include <utility>

#include "ir/chains.hpp"
#include "lower/cpu/intrinsics.hpp"
#include "support/overloaded.hpp"
#include "treadle/ir/linear.hpp"

namespace treadle::cpu {
namespace {

std::int64_t operations_in(const Expr& expr) {
  if (expr.is(Op::flat)) {
    return 1 + static_cast<std::int64_t>(reads_memory(expr.operand(0)));
  }
  std::int64_t count = expr->operands.empty() || expr.is(Op::cast) ? 0 : 1;
  for (const Expr& operand : expr->operands) {
    count += operations_in(operand);
  }
  return count;
}

}  // namespace

Block block_of(Node node) {
  Block block;
  block.push_back(std::move(node));
  return block;
}

void append(Block& block, Block more) {
  block.insert(block.end(), std::make_move_iterator(more.begin()),
               std::make_move_iterator(more.end()));
}

void for_each_body(Node& node, const std::function<void(Block&)>& action) {
  if (auto* loop = as<For>(node)) {
    action(loop->body);
  } else if (auto* branch = as<If>(node)) {
    action(branch->then_body);
    action(branch->else_body);
  }
}

void for_each_body(const Node& node, const std::function<void(const Block&)>& action) {
  if (const auto* loop = as<For>(node)) {
    action(loop->body);
  } else if (const auto* branch = as<If>(node)) {
    action(branch->then_body);
    action(branch->else_body);
  }
}

void visit_nodes(const Node& node, const std::function<void(const Node&)>& action) {
  action(node);
  for_each_body(node, [&](const Block& body) { lowered::visit(body, action); });
}

void visit_parts(const Node& node, const std::function<void(const Expr&)>& action) {
  visit_nodes(node, [&](const Node& inner) {
    lowered::for_each_expression(inner, [&](const Expr& expr) { visit(expr, action); });
  });
}

void visit_parts(const Block& block, const std::function<void(const Expr&)>& action) {
  for (const Node& node : block) {
    visit_parts(node, action);
  }
}

bool any_of_nodes(const Node& node, const std::function<bool(const Node&)>& test) {
  bool found = test(node);
  for_each_body(node, [&](const Block& body) {
    found = found ||
            std::ranges::any_of(body, [&](const Node& inner) { return any_of_nodes(inner, test); });
  });
  return found;
}

void map_own_expressions(Node& node, const std::function<Expr(const Expr&)>& map) {
  const auto apply = [&](auto&... exprs) { ((exprs = exprs.null() ? exprs : map(exprs)), ...); };
  std::visit(
      Overloaded{[&](Declare& it) { apply(it.value); },
                 [&](Assign& it) { apply(it.value, it.target); },
                 [&](For& it) { apply(it.begin, it.end); }, [&](If& it) { apply(it.condition); },
                 [&](lowered::Prefetch& it) { apply(it.element); },
                 [&](Effect& it) { apply(it.call); }, [](auto&) {}},
      node.kind());
}

void map_nodes(Block& block, const std::function<void(Node&&, Block&)>& map) {
  Block result;
  result.reserve(block.size());
  for (Node& node : block) {
    for_each_body(node, [&](Block& body) { map_nodes(body, map); });
    map(std::move(node), result);
  }
  block = std::move(result);
}

bool has_loop(const Block& block) {
  return std::ranges::any_of(block, [](const Node& node) {
    return any_of_nodes(node, [](const Node& inner) { return as<For>(inner) != nullptr; });
  });
}

std::optional<std::int64_t> trip_count(const For& loop) {
  const auto begin = as_integer(loop.begin);
  const auto end = as_integer(loop.end);
  if (!begin || !end) {
    return std::nullopt;
  }
  return std::max<std::int64_t>(0, ceil_div(*end - *begin, loop.step));
}

bool is_tile(const For& loop) {
  const TagKind kind = loop.tag.kind;
  return (kind == TagKind::unroll || kind == TagKind::ilp || kind == TagKind::vector) &&
         trip_count(loop);
}

std::int64_t size_of(const Node& node) {
  std::int64_t size = 0;
  visit_nodes(node, [&](const Node& inner) {
    lowered::for_each_expression(inner, [&](const Expr& expr) { size += operations_in(expr); });
  });
  return std::max<std::int64_t>(size, 1);
}

std::int64_t size_of(const Block& block) {
  std::int64_t size = 0;
  for (const Node& node : block) {
    size += size_of(node);
  }
  return size;
}

Symbol written_name(const Node& node) {
  return std::visit(
      Overloaded{
          [](const Declare& it) { return it.storage.name; },
          [](const Assign& it) {
            const Expr& target = base_access(it.target);
            return is(target, Intrinsic::lane) ? target.operand(0)->name : target->name;
          },
          [](const For& it) { return it.iname; },
          [](const Effect& it) { return is_store(it.call) ? it.call.operand(0)->name : Symbol{}; },
          [](const auto&) { return Symbol{}; }},
      node.kind());
}

void add_written_names(const Node& node, NameSet& names) {
  visit_nodes(node, [&](const Node& inner) {
    if (const Symbol name = written_name(inner); !name.empty()) {
      names.insert(name);
    }
  });
}

void add_used_names(const Node& node, NameSet& names) {
  add_written_names(node, names);
  visit_parts(node, [&](const Expr& part) {
    if (is_access(part)) {
      names.insert(part->name);
    }
  });
}

bool mentions_any(const Expr& expr, const NameSet& names) {
  return (is_access(expr) && names.contains(expr->name)) ||
         std::ranges::any_of(expr->operands,
                             [&](const Expr& operand) { return mentions_any(operand, names); });
}

bool reads_memory(const Expr& expr) {
  return expr.is(Op::flat) || expr.is(Op::subscript) || expr.is(Op::checked) ||
         std::ranges::any_of(expr->operands, reads_memory);
}

Exprs conjuncts(const Expr& condition) {
  Exprs parts;
  add_conjuncts(condition, parts);
  return parts;
}

Block guarded(Exprs conditions, Block body) {
  if (conditions.empty() || body.empty()) {
    return body;
  }
  if (If* inner = as<If>(body[0]);
      inner != nullptr && body.size() == 1 && inner->else_body.empty()) {
    add_conjuncts(inner->condition, conditions);
    inner->condition = all_of(conditions);
    return body;
  }
  return block_of(If{all_of(conditions), std::move(body)});
}

Expr index_literal(std::int64_t value) { return integer(value, int64); }

Expr index_variable(Symbol name) { return variable(name, int64); }

Expr zero_of(DType type) {
  if (type.is_vector()) {
    return cast(type, zero_of(type.element()));
  }
  if (type.is_complex()) {
    return complex({}, type);
  }
  return type.is_float() ? real(0, type) : integer(0, type);
}

Declare declare_value(Symbol name, Expr value) {
  return {{.name = name, .type = value->type}, std::move(value)};
}

}  // namespace treadle::cpu
