#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "treadle/ir/kernel.hpp"

/// How much work a kernel does, as functions of its sizes.
namespace treadle {

using Sizes = std::map<Symbol, std::int64_t>;

/// A sum of multiples of the numbers of integer points in polyhedra.
class Count {
 public:
  Count() = default;
  /// How many values of `inames` satisfy `constraints`. Those that are not quasi-affine
  /// comparisons, `!=` among them, are taken to hold.
  Count(Symbols inames, const Exprs& constraints);

  Count& operator+=(const Count& other);
  [[nodiscard]] Count operator*(std::int64_t factor) const;

  /// The sizes that `evaluate` needs, and the scalars that bound loops.
  [[nodiscard]] Symbols parameters() const;
  /// Exact. Throws Error if a parameter is missing, or past 64 bits.
  /// Cost: constant for boxes and their tilings; for other shapes, the points of one face.
  [[nodiscard]] std::int64_t evaluate(const Sizes& sizes) const;

  /// Such as "2*n*(m - 1)", for sizes at which no loop is empty.
  friend std::string to_string(const Count& count);

 private:
  struct Term {
    std::int64_t factor = 1;
    Symbols inames;
    Exprs slacks;  ///< None is negative.
  };
  std::vector<Term> terms_;
};

/// Whether something counts once for each work item, or once for a sub-group of them.
enum class CountGranularity : std::uint8_t { workitem, subgroup };

struct Operation {
  DType dtype{};
  std::string name{};  ///< "add", "mul", "div", "pow", "shift", "bw", "maxmin" or "func:sqrt".
  CountGranularity count_granularity = CountGranularity::workitem;
  friend bool operator==(const Operation&, const Operation&) = default;
};

struct MemAccess {
  AddressSpace mtype = AddressSpace::global;  ///< Or local.
  DType dtype{};
  /// Elements from one work item or group to the next, for the axes that the subscripts name.
  std::map<int, Expr> lid_strides{};
  std::map<int, Expr> gid_strides{};
  bool is_store = false;
  Symbol variable{};
  Symbol variable_tag{};
  CountGranularity count_granularity = CountGranularity::workitem;
  friend bool operator==(const MemAccess&, const MemAccess&) = default;
};

template <class Key>
using CountMap = std::vector<std::pair<Key, Count>>;

struct CountOptions {
  bool count_within_subscripts = true;
  /// If positive, arithmetic, local accesses and global ones that are the same along `l.0` count
  /// once for each sub-group of this many work items.
  std::int64_t subgroup_size = 0;
  std::string within{};
};

// The types of the inputs must be known. Both sides of a choice count, and so do statements under
// a condition on data. Cost: linear in the kernel.

/// A subtraction is an "add", and each step of a reduction is one operation.
[[nodiscard]] CountMap<Operation> get_op_map(const Kernel& kernel,
                                             const CountOptions& options = {});
/// Every load and store that is written, of global and local memory.
[[nodiscard]] CountMap<MemAccess> get_mem_access_map(const Kernel& kernel,
                                                     const CountOptions& options = {});
/// "kernel_launch", "barrier_global" and "barrier_local", as one work item on a GPU meets them.
/// Throws what `lower` does.
[[nodiscard]] CountMap<std::string> get_synchronization_map(const Kernel& kernel);

}  // namespace treadle
