#pragma once

#include <array>
#include <forward_list>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/executor/passed.hpp"
#include "treadle/ops/array_math.hpp"

/// What the operations on arrays share.
namespace treadle::ops {

/// All that an operation's kernel depends on. Making and comparing one allocates nothing.
struct KernelKey {
  std::string_view kind;
  std::string_view formula{};
  std::array<DType, 2> types{};
  std::array<std::int64_t, 3> numbers{};
  friend bool operator==(const KernelKey&, const KernelKey&) = default;
};

/// Pass `std::cref` of a lambda, which allocates nothing.
using MakeKernel = std::function<Kernel()>;

/// Calls the kernel that `make` gives, or gave earlier for this key, and that has one output.
/// Returns that output unless it is among the arguments.
std::optional<Array> call_kernel(const KernelKey& key, const MakeKernel& make,
                                 const CommandQueue& queue,
                                 std::span<const runtime::Passed> arguments,
                                 const ExecutorOptions& options);

/// The arguments of a kernel that runs over all the elements of one shape.
class Operands {
 public:
  /// Room for `most`. `shape` and all that is added must outlive this.
  Operands(std::size_t most, const Shape& shape);

  void add(Symbol name, const Number& number) { passed_.add({name, &number}); }
  /// Broadcast to the shape. Throws Error unless it is on the device of the first array.
  void add(Symbol name, const Array& array);

  /// Views the arrays with as few axes as they allow, at least one, ordered from slowest to fastest
  /// as in `leader`, or else as in a dense array of `order`. Elements keep their partners.
  /// Returns the number of axes. Allocates nothing if all are dense and row-major.
  std::size_t merge_axes(const Array* leader, Order order = Order::row_major);

  [[nodiscard]] bool are_column_major() const;
  std::optional<Array> call(const KernelKey& key, const MakeKernel& make,
                            const ExecutorOptions& options) const {
    return call_kernel(key, make, first_->queue(), passed_, options);
  }

 private:
  /// Makes `argument` stand for its array in another layout.
  void view(runtime::Passed& argument, Layout layout);

  const Shape& shape_;
  const Array* first_ = nullptr;
  bool are_dense_ = true;
  runtime::PassedList passed_;
  runtime::ArgumentRoom<std::int64_t> flat_;  ///< The size, and a stride for each array.
  std::forward_list<Layout> views_;
};

/// "{[i0, i1]: 0 <= i0 < n0 and 0 <= i1 < n1}", "i0, i1" and "n0, n1".
struct Box {
  explicit Box(std::size_t rank);
  std::string domain;
  std::string indices;
  std::string extents;
};

}  // namespace treadle::ops
