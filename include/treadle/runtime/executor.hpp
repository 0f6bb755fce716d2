#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "treadle/ir/kernel.hpp"
#include "treadle/runtime/array.hpp"
#include "treadle/runtime/image.hpp"
#include "treadle/support/number.hpp"

namespace treadle {

/// A named argument of a call: `{"x", array}`, `{"alpha", 2.0f}`. An array may be on any device
/// and have any strides. One that is elsewhere is copied to the queue's device, and back if the
/// kernel writes it.
struct Argument {
  Argument(Symbol name, Array array) : name(name), value(std::move(array)) {}
  Argument(Symbol name, const HostArray& array) : name(name), value(Array::view(array)) {}
  Argument(Symbol name, Image image) : name(name), value(std::move(image)) {}
  Argument(Symbol name, const Number& number) : name(name), value(number) {}
  template <NumberLike T>
  Argument(Symbol name, const T& number) : name(name), value(Number(number)) {}

  Symbol name;
  std::variant<Number, Array, Image> value;
};
using Arguments = std::vector<Argument>;

struct Results {
  Event event;
  /// In the order of the kernel's arguments: the arrays that were given, or else new ones on the
  /// queue's device.
  std::vector<std::pair<Symbol, Array>> outputs;

  /// Throws Error if there is no such output.
  [[nodiscard]] const Array& operator[](Symbol name) const;
};

namespace runtime {
class Plans;
struct Plan;
struct Prepared;
}  // namespace runtime

/// A call whose arguments are checked and whose outputs exist. It holds its arrays.
class BoundCall {
 public:
  /// Starts the launches again, on what the arrays hold now. Nothing is checked or looked up.
  Event operator()() const;

  /// As a call gives them, but with no event.
  [[nodiscard]] const Results& results() const { return results_; }
  /// The kernel that runs: typed, and with the schedule that it was given or got.
  [[nodiscard]] const Kernel& kernel() const;
  [[nodiscard]] const std::string& source() const;
  [[nodiscard]] const runtime::Plan& plan() const;

 private:
  friend class Executor;
  BoundCall(CommandQueue queue, std::shared_ptr<const runtime::Prepared> prepared,
            Arguments arguments);

  CommandQueue queue_;
  std::shared_ptr<const runtime::Prepared> prepared_;
  Arguments arguments_;
  Results results_;
};

struct ExecutorOptions {
  /// Whether a kernel with no split or tagged loop gets `auto_schedule`.
  bool auto_schedule = true;
  /// Called before and after work that takes long, such as compiling or a large launch on `cpu`.
  /// What `begin_long_work` returns is given to `end_long_work`.
  void* (*begin_long_work)() = nullptr;
  void (*end_long_work)(void*) = nullptr;
};

/// Calls a kernel on any queue, from any thread:
///
///   const Results results = Executor(kernel)(queue, {{"a", 2.0F}, {"x", x}, {"y", y}});
///   const std::vector<float> z = results["z"].get<float>();
///
/// Untyped arguments take the types of their values, sizes are solved from the shapes, and
/// outputs that are left out are made. The kernel is compiled once for each device, set of types
/// and kind of layout, and checked once for each set of shapes. The executors of a kernel and of
/// its copies share this work, so making one costs a look-up. An input that overlaps an output is
/// copied first.
///
/// Throws Error for a wrong argument, for sizes that break an assumption or take a subscript out
/// of bounds, and for what `lower` refuses. A subscript from data that is out of bounds is
/// reported at the next wait.
class Executor {
 public:
  explicit Executor(Kernel kernel, const ExecutorOptions& options = {});

  Results operator()(const CommandQueue& queue, const Arguments& arguments) const;
  /// Checks and compiles, but runs nothing.
  [[nodiscard]] BoundCall bind(const CommandQueue& queue, Arguments arguments) const;

  [[nodiscard]] const Kernel& kernel() const { return kernel_; }

 private:
  Kernel kernel_;
  ExecutorOptions options_;
  runtime::Plans* plans_;  ///< Owned by `kernel_`.
};

/// `Executor(kernel)(queue, arguments)`.
Results run(const Kernel& kernel, const CommandQueue& queue, const Arguments& arguments);

}  // namespace treadle
