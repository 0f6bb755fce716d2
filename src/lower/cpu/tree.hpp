#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <unordered_set>
#include <variant>

#include "treadle/lower/program.hpp"

/// Small questions about the loop tree, shared by the passes of the `cpu` back end.
namespace treadle::cpu {

using lowered::Assign;
using lowered::Block;
using lowered::Declare;
using lowered::Effect;
using lowered::For;
using lowered::If;
using lowered::Node;
using lowered::Storage;

using NameSet = std::unordered_set<Symbol>;

template <class T>
[[nodiscard]] T* as(Node& node) {
  return std::get_if<T>(&node.kind());
}
template <class T>
[[nodiscard]] const T* as(const Node& node) {
  return std::get_if<T>(&node.kind());
}

/// A block of one node. A braced list would copy it.
[[nodiscard]] Block block_of(Node node);
void append(Block& block, Block more);

/// Calls `action` on the bodies of a loop or a condition.
void for_each_body(Node& node, const std::function<void(Block&)>& action);
void for_each_body(const Node& node, const std::function<void(const Block&)>& action);
/// Calls `action` on the node and on every node inside it, parents first.
void visit_nodes(const Node& node, const std::function<void(const Node&)>& action);
/// Calls `action` on every part of every expression, at any depth.
void visit_parts(const Node& node, const std::function<void(const Expr&)>& action);
void visit_parts(const Block& block, const std::function<void(const Expr&)>& action);
[[nodiscard]] bool any_of_nodes(const Node& node, const std::function<bool(const Node&)>& test);
/// Applies `map` to the node's own expressions, not to those of its children.
void map_own_expressions(Node& node, const std::function<Expr(const Expr&)>& map);
/// Replaces every node by what `map` appends for it, children first.
void map_nodes(Block& block, const std::function<void(Node&&, Block&)>& map);

[[nodiscard]] bool has_loop(const Block& block);
[[nodiscard]] std::optional<std::int64_t> trip_count(const For& loop);
/// Whether the loop is tagged `unr`, `ilp` or `vec`: part of a tile, whose iterations all appear
/// in the code.
[[nodiscard]] bool is_tile(const For& loop);
/// A rough count of the instructions in the text of a node.
[[nodiscard]] std::int64_t size_of(const Node& node);
[[nodiscard]] std::int64_t size_of(const Block& block);

/// The variable or array that the node itself declares, steps or stores to; empty if none.
[[nodiscard]] Symbol written_name(const Node& node);
/// `written_name` of every node inside.
void add_written_names(const Node& node, NameSet& names);
/// The variables and arrays that the node or any inside it declares, reads or writes.
void add_used_names(const Node& node, NameSet& names);
[[nodiscard]] bool mentions_any(const Expr& expr, const NameSet& names);
[[nodiscard]] bool reads_memory(const Expr& expr);

/// The parts that `and` joins.
[[nodiscard]] Exprs conjuncts(const Expr& condition);
/// `body` under `conditions`, merged with a lone `If` that it consists of.
[[nodiscard]] Block guarded(Exprs conditions, Block body);

[[nodiscard]] Expr index_literal(std::int64_t value);
[[nodiscard]] Expr index_variable(Symbol name);
[[nodiscard]] Expr zero_of(DType type);
[[nodiscard]] Declare declare_value(Symbol name, Expr value);

[[nodiscard]] constexpr std::int64_t round_up(std::int64_t value, std::int64_t multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

}  // namespace treadle::cpu
