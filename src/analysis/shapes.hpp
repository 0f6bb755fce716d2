#pragma once

#include <cstddef>
#include <optional>
#include <unordered_map>
#include <vector>

#include "treadle/ir/kernel.hpp"

namespace treadle {

/// Whether the subscripts decide how many axes the array has: its shape is inferred or unknown,
/// and it has at most one axis, which then only tells the order.
[[nodiscard]] bool has_open_rank(const Variable& array);
/// Gives such an array `rank` axes in its order.
void set_rank(Variable& array, std::size_t rank);

/// Finds the shapes that subscripts imply: along each axis, the largest subscript plus one, as if
/// no condition held a statement back. An extent that depends on data stays unknown.
/// Cost: linear in the accesses, with no solver where each loop has one bound on each side.
class ShapeFinder {
 public:
  /// `kernel` declares the variables and loops. It need not hold the statements.
  explicit ShapeFinder(const Kernel& kernel) : kernel_(kernel) {}

  /// Rules must be expanded. Throws Error if an array is used with different ranks.
  void add(const Statement& statement);
  /// The variables whose shapes or ranks were open. Throws Error if that of a temporary stays so.
  [[nodiscard]] std::vector<Variable> shaped_variables() const;

 private:
  /// The extent that one access needs, and the loops that it is made in.
  struct Need {
    Expr extent;
    Symbols inames;
    void absorb(const Need& other);
  };
  struct AxisNeeds {
    std::vector<Need> needs;
    bool depends_on_data = false;
    void add(Need need);
  };
  struct ArrayNeeds {
    std::vector<AxisNeeds> axes;
    const Statement* first_user = nullptr;
  };
  struct Box {
    Expr first;
    Expr last;
  };

  void add(const Expr& expr, const Statement& statement, Symbols& inames);
  void add_access(const Expr& access, const Statement& statement, const Symbols& inames);
  [[nodiscard]] const std::optional<Box>& box_of(Symbol iname);
  [[nodiscard]] Expr largest_in_boxes(const Expr& index);
  [[nodiscard]] Expr largest(const Expr& index, const Symbols& inames);
  [[nodiscard]] Expr extent_of(const AxisNeeds& axis) const;
  [[nodiscard]] bool is_of_sizes(const Expr& expr) const;

  const Kernel& kernel_;
  std::unordered_map<Symbol, ArrayNeeds> arrays_;
  std::unordered_map<Symbol, std::optional<Box>> boxes_;
};

}  // namespace treadle
