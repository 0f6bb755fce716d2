#pragma once

#include <cstdint>
#include <unordered_map>
#include <vector>

#include "treadle/ir/kernel.hpp"

namespace treadle {

/// The scalars that the kernel computes and that bound one of `inames`.
[[nodiscard]] Symbols bounding_scalars(const Kernel& kernel, const Symbols& inames);

/// Statements in an order that keeps their dependencies, and otherwise that of their priorities
/// and their text. A statement's number is its place in that order.
///
/// Besides what it states, a statement depends on the only writer of a scalar that bounds one of
/// its loops, and stands wholly before or after each group that it conflicts with.
class StatementGraph {
 public:
  /// Throws Error for a cycle and for a dependency on a statement that does not exist.
  explicit StatementGraph(const Kernel& kernel);

  [[nodiscard]] std::size_t size() const { return statements_.size(); }
  [[nodiscard]] const Statement& operator[](std::size_t number) const {
    return *statements_[number];
  }
  [[nodiscard]] std::size_t number_of(Symbol id) const { return numbers_.at(id); }
  [[nodiscard]] const std::vector<std::size_t>& prerequisites(std::size_t number) const {
    return prerequisites_[number];
  }
  /// Directly or through others.
  [[nodiscard]] bool depends(std::size_t later, std::size_t earlier) const;

 private:
  void sort(const Kernel& kernel);
  void separate_groups(const Kernel& kernel);
  [[nodiscard]] bool search(std::size_t later, std::size_t earlier) const;

  std::vector<const Statement*> statements_;
  std::unordered_map<Symbol, std::size_t> numbers_;
  std::vector<std::vector<std::size_t>> prerequisites_;
  /// For each statement, a bit for each earlier one. Made when first needed.
  mutable std::vector<std::vector<std::uint64_t>> ancestors_;
};

}  // namespace treadle
