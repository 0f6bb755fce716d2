#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "treadle/ir/kernel.hpp"
#include "treadle/support/target.hpp"

/// The loop tree between a kernel and its source text.
///
/// Every expression is typed at every node, with conversions as casts (see `with_types`). It has
/// no reduction, rule or slice. An array element is `Op::flat`; only an image keeps its
/// `Op::subscript`. A private scalar, a value argument and a loop are `Op::variable`; a scalar in
/// local or global memory is element 0 of an array. Loops, offsets and hardware ids have the
/// program's `offset_type`. Names are the user's, and unique within a launch but for copies of a
/// loop in separate scopes; the printer makes them safe.
namespace treadle::lowered {

struct Node;
using Block = std::vector<Node>;

/// Memory that a launch or the program owns.
struct Storage {
  Symbol name{};
  DType type{};
  AddressSpace space = AddressSpace::private_;
  Expr size{};  ///< In elements; null for a private scalar. A literal unless the space is global.
  HostArray initializer{};
  bool read_only = false;
  std::int64_t alignment = 0;
  int swizzle_bytes = 0;
};

/// A private variable that lives until the end of the block, with `value` unless that is null.
/// One with a value is never assigned again.
struct Declare {
  Storage storage;
  Expr value{};
};

struct Assign {
  Expr target;  ///< A variable or an element, or a member of one.
  Expr value;   ///< Of the target's type.
  /// Reading the target within `value` and writing it are one indivisible step.
  bool atomic = false;
  bool streaming = false;
  bool asynchronous = false;
  Symbol instruction{};
};

/// `for (iname = begin; iname < end; iname += step)`; `end` does not change in the loop.
struct For {
  Symbol iname;
  Expr begin;
  Expr end;
  Block body;
  /// None, `unroll`, `unroll_hint`, `ilp`, `ilp_sequential` or `vector`. A loop tagged `unroll`,
  /// `ilp` or `vector` has literal bounds, with any others as a guard in its body.
  Tag tag{};
  /// Proved: no iteration touches what another writes, but for atomic updates and the variables
  /// declared in the body.
  bool independent = false;
  std::int64_t step = 1;
};

struct If {
  Expr condition;
  Block then_body;
  Block else_body;
};

/// All work items of the group meet here. The loops and conditions around it are the same for all.
struct Barrier {
  bool fences_global_memory = false;
};

/// Reports fault `number`, as a failed `Op::checked` does, and goes on.
struct Fault {
  std::int64_t number = 0;
};

/// Asks the cache for an element, which may lie outside its array.
struct Prefetch {
  Expr element;
};

/// An `Op::intrinsic` or a call that is made for its effect.
struct Effect {
  Expr call;
};

/// In the host's block only: runs `Program::launches[index]`.
struct Start {
  std::size_t index = 0;
};

struct Node : std::variant<Declare, Assign, For, If, Barrier, Fault, Prefetch, Effect, Start> {
  using variant::variant;
  /// For `std::visit`.
  [[nodiscard]] const variant& kind() const { return *this; }
  [[nodiscard]] variant& kind() { return *this; }
};

struct Parameter {
  enum class Kind : std::uint8_t {
    value,  ///< A value argument, or a loop of the host.
    array,  ///< An array argument or a global temporary. No two overlap if one is written.
    image,
    faults,  ///< One int32, set to `number + 1` by a fault. Last, and only where one can happen.
  };
  Symbol name{};
  Kind kind = Kind::value;
  DType type{};
  bool is_written = false;
  bool is_constant = false;    ///< In OpenCL's constant memory.
  int image_rank = 0;          ///< Subscripts are (row, column) or (plane, row, column).
  std::int64_t alignment = 0;  ///< Of an array's first element in bytes, checked at the call.
};

/// One function, and the grid that it runs on. `body` is what each work item does. Work items are
/// independent between barriers, and groups throughout, but for atomic updates.
struct Launch {
  std::string name{};
  std::vector<Parameter> parameters{};
  /// Groups along each axis, from values and host loops. Nothing runs if one is not positive.
  std::array<Expr, 3> groups{};
  std::array<std::int64_t, 3> group_size{1, 1, 1};
  std::vector<Storage> storage{};  ///< Local arrays, and read-only tables with initializers.
  Block body{};
  Expr work{};  ///< A rough count of one group's operations, from values and host loops.
};

/// What the sizes must satisfy at a call. Evaluated in 64 bits.
struct Requirement {
  Expr condition;
  std::string message;
  bool is_assumption = false;  ///< Otherwise it keeps a subscript in bounds.
};

struct Program {
  Kernel kernel;  ///< With every variable typed, for its arguments and settings.
  Target target;
  DType offset_type = int32;
  std::vector<Storage> temporaries{};  ///< In global memory; the caller provides them.
  std::vector<Launch> launches{};
  Block host{};  ///< `For`, `If` and `Start` alone.
  std::vector<Requirement> requirements{};
  /// Conditions on the sizes under which 32-bit offsets are wide enough; none if they are 64-bit.
  Exprs narrow_offsets{};
  std::vector<std::string> faults{};  ///< The message for each fault number.
};

/// The name of the value parameter that holds the extent of an axis whose extent is unknown.
[[nodiscard]] Symbol extent_parameter(Symbol array, std::size_t axis);

/// Calls `action` on every node, parents first.
void visit(const Block& block, const std::function<void(const Node&)>& action);
/// Calls `action` on the node's own expressions, not on those of its children.
void for_each_expression(const Node& node, const std::function<void(const Expr&)>& action);
/// Applies `map` to every expression in the block, at any depth.
void map_expressions(Block& block, const std::function<Expr(const Expr&)>& map);

[[nodiscard]] std::string to_string(const Block& block);
[[nodiscard]] std::string to_string(const Program& program);

}  // namespace treadle::lowered
