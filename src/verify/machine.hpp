#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <unordered_map>
#include <vector>

#include "treadle/ir/kernel.hpp"
#include "treadle/support/host_array.hpp"
#include "verify/cell.hpp"

/// The interpreter turns a kernel into closures over a Machine, and then calls them.
namespace treadle::verify {

using Action = std::function<void()>;
using Code = std::function<Cell()>;
/// One closure for each of `leaves_of` a value's type.
using Codes = std::vector<Code>;

/// The state of a reduction, whose results can be read after any number of updates.
struct Accumulator {
  Action reset;
  Action update;  ///< Takes in the operands at the present values of the loops.
  std::vector<DType> types;
  std::vector<Codes> results;
};

/// A statement at which the work items along some loops meet: a barrier, or the filling of an
/// array that the others read. Each does all that comes before it, and only then what comes after.
struct Exchange {
  const Statement* statement;
  Symbols loops;
};
/// The one use of tags: they say which loops of `kernel` are work items.
[[nodiscard]] std::vector<Exchange> find_exchanges(const Kernel& kernel, const Kernel& scheduled);

/// Closures point into it, so it must not move.
struct Machine {
  Kernel kernel;  ///< Typed, with no rule or callee.
  /// The elements of every variable, in row-major order.
  std::unordered_map<Symbol, HostArray> memory{};
  std::unordered_map<Symbol, Shape> shapes{};
  /// The sizes, and the present value of each loop.
  std::unordered_map<Symbol, std::int64_t> integers{};
  std::vector<Exchange> exchanges{};
  /// Of the temporaries that have `loops_with_own_copy`, by the values of those loops.
  std::unordered_map<Symbol, std::map<Shape, HostArray>> copies{};
  Action poll{};                 ///< May be empty.
  std::uint16_t iterations = 0;  ///< Since the last poll.

  [[nodiscard]] Shape values_of(const Symbols& loops) const {
    Shape values;
    for (const Symbol iname : loops) {
      values.push_back(integers.at(iname));
    }
    return values;
  }
};

/// The loops of exchanges along which a temporary is private to each work item.
[[nodiscard]] Symbols loops_with_own_copy(const Machine& machine, const Variable& variable);

/// Where an expression stands.
struct Scope {
  Machine* machine;
  const Statement* statement;
  Symbols nest;  ///< The loops around it, outermost first.
  /// The reductions that are updated elsewhere, and only read here.
  const std::unordered_map<Expr, Accumulator>* outside = nullptr;
};

/// An integer expression in 64 bits, as subscripts and bounds are computed.
class Index {
 public:
  Index(const Scope& scope, const Expr& index);

  std::int64_t operator()() const {
    auto value = static_cast<std::uint64_t>(constant_);
    for (const auto& [source, factor] : integers_) {
      value += factor * *source;
    }
    for (const auto& [source, factor] : others_) {
      value += factor * source().integer;
    }
    return static_cast<std::int64_t>(value);
  }

 private:
  std::int64_t constant_ = 0;
  std::vector<std::pair<const std::int64_t*, std::uint64_t>> integers_;
  std::vector<std::pair<Code, std::uint64_t>> others_;
};

/// A condition on integers, such as a domain's constraint.
[[nodiscard]] Code compile_constraint(const Scope& scope, const Expr& constraint);

/// Of an expression that `with_types` gave.
[[nodiscard]] Codes compile(const Scope& scope, const Expr& typed);
/// `values` of type `from` as type `to`. A scalar fills a vector.
[[nodiscard]] Codes converted(Codes values, DType from, DType to);

/// Finds an element, or a member of one. Throws Error if it lies outside its array.
struct Place {
  std::function<std::byte*()> address;
  DType type;
};
[[nodiscard]] Place compile_place(const Scope& scope, const Expr& access);
/// Which of `leaves_of(type)` make up a lane or a field, as a range.
[[nodiscard]] std::pair<std::size_t, std::size_t> member_leaves(DType type, Symbol name);

/// `scope.nest` must not hold the reduction's own loops. There is a state for each value of the
/// loops `apart`.
[[nodiscard]] Accumulator make_accumulator(const Scope& scope, const Expr& reduction,
                                           const Symbols& apart = {});
/// The same results, each of which runs the whole reduction when it is read.
[[nodiscard]] Accumulator compile_reduction(const Scope& scope, const Expr& reduction);
/// `scope` inside the loops of `reduction`.
[[nodiscard]] Scope inside(Scope scope, const Expr& reduction);

/// Runs `body` for each value of the last loop of `scope.nest`, in increasing order.
[[nodiscard]] Action compile_loop(const Scope& scope, Action body);

/// Something to do inside some loops, after the tasks of these numbers.
struct Task {
  const Statement* statement = nullptr;
  Symbols nest{};
  std::vector<std::size_t> after{};
  Action action{};
};
/// Adds a task outside the loops of each exchange, and moves those loops inside its others.
void add_exchanges(const Machine& machine, std::vector<Task>& tasks);
/// All the tasks in the reference order. A loop is entered again only where that cannot be
/// avoided. Throws Error if they wait for each other.
[[nodiscard]] Action compile_order(Machine& machine, std::vector<Task> tasks);

/// Every statement of the machine's kernel.
[[nodiscard]] Action compile_statements(Machine& machine);

}  // namespace treadle::verify
