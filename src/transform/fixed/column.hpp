#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "transform/fixed/rows.hpp"

/// What a kernel does for one column, as a graph of values.
namespace treadle::fixed {

using NodeId = std::size_t;
using NodeIds = std::vector<NodeId>;

struct Node {
  enum class Kind : std::uint8_t {
    constant,  ///< The literal `expr`.
    load,      ///< What the element `expr` holds before the kernel runs.
    compute,   ///< `expr`, in which `operand_name(k)` stands for operand k.
    row,       ///< The sum of the operands times their coefficients.
  };
  Kind kind = Kind::compute;
  DType type{};
  Expr expr{};
  NodeIds operands{};
  std::vector<Coefficient> coefficients{};
  bool continues = false;  ///< A row whose first operand is the sum of its earlier terms.
  Exprs stores{};          ///< The elements that end up with this value. A leaf has none.

  /// A value that is fetched again wherever it is needed.
  [[nodiscard]] bool is_leaf() const { return kind == Kind::constant || kind == Kind::load; }
};

struct Column {
  Kernel kernel;  ///< Typed, and with no loops but `loops`.
  Symbols loops;  ///< Outermost first. Their iterations are independent.
  std::vector<Node> nodes;

  NodeId add(Node node);
  /// A new node that is `source` converted to `type`.
  NodeId add_copy(NodeId source, DType type);
  /// Cuts a row into parts that continue each other, one for each set of its operands, with their
  /// terms in that order. The last part takes the row's place.
  NodeIds cut_row(NodeId row, const std::vector<NodeIds>& sets);
  /// The nodes that a store needs, each after its operands.
  [[nodiscard]] NodeIds needed() const;
  /// For each node, the most rows on a path to it, itself included.
  [[nodiscard]] std::vector<int> depths() const;
};

[[nodiscard]] Symbol operand_name(std::size_t index);

/// An access with 0 for each constant subscript: the same for all rows of one column of an array.
[[nodiscard]] Expr pattern_of(const Expr& access);

/// The loops that all statements which write arguments are in.
[[nodiscard]] Symbols column_loops(const Kernel& kernel);

/// Throws Error, naming the condition of `tile_operators` that does not hold.
[[nodiscard]] Column read_column(const Kernel& kernel);

}  // namespace treadle::fixed
