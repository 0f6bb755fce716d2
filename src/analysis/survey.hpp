#pragma once

#include <functional>
#include <map>
#include <optional>
#include <unordered_map>
#include <vector>

#include "analysis/loop_order.hpp"
#include "analysis/statement_graph.hpp"
#include "treadle/analysis/accesses.hpp"
#include "treadle/analysis/integers.hpp"
#include "treadle/analysis/iteration.hpp"

namespace treadle {

/// A set of loops, with what holds inside it. Statements in the same loops share one.
struct Nest {
  Symbols inames;  ///< In the reference order.
  Exprs constraints;
  Symbols bounding_scalars;
};

/// An access to a variable that the kernel writes.
struct Site {
  std::size_t statement = 0;  ///< Its number in the graph.
  /// The statement that really makes the access: another one if it was moved.
  std::size_t made_by = 0;
  Expr expr;  ///< With scalars that only name an index replaced by it.
  bool is_write = false;
  const Nest* nest = nullptr;
  Exprs guards;

  [[nodiscard]] bool is_moved() const { return made_by != statement; }
};

using Sites = std::vector<Site>;

/// What the analyses of one kernel share, each part computed once. Rules must be expanded.
class Survey {
 public:
  explicit Survey(const Kernel& kernel);

  [[nodiscard]] const Kernel& kernel() const { return *kernel_; }
  /// Points it at a copy of the same kernel, for a survey that outlives the first.
  void rebind(const Kernel& same) { kernel_ = &same; }
  [[nodiscard]] const StatementGraph& graph() const { return graph_; }
  [[nodiscard]] const LoopRanks& ranks() const { return ranks_; }

  [[nodiscard]] const Nest& nest(const Symbols& inames);
  [[nodiscard]] const LoopExtent& extent(Symbol iname);
  /// In the order of their statements; within one, reads come first.
  [[nodiscard]] const Sites& sites(Symbol variable);
  /// Whether a name has one value throughout a call.
  [[nodiscard]] bool is_invariant(Symbol name) const;

 private:
  void collect_sites();
  void add_site(Site site);
  [[nodiscard]] Expr with_named_indices(const Expr& index, const Nest& nest, std::size_t statement);

  const Kernel* kernel_;
  StatementGraph graph_;
  LoopRanks ranks_;
  std::map<std::vector<std::size_t>, Nest> nests_;
  std::unordered_map<Symbol, LoopExtent> extents_;
  std::optional<std::unordered_map<Symbol, Sites>> sites_;
};

/// Whether it is integer arithmetic on loops and sizes alone, affine or not, or a test of such.
[[nodiscard]] bool is_on_indices(const Kernel& kernel, const Expr& expr);

/// Calls `action` on the pairs of sites that may touch one element, with at least one write among
/// them. The first is not the later one, and a write is paired with itself. Where a run of sites
/// is `alike`, the pairs that follow from others by transitivity are left out.
void for_each_pair(const Sites& sites, const std::function<bool(const Site&, const Site&)>& alike,
                   const std::function<void(const Site&, const Site&)>& action);

}  // namespace treadle
