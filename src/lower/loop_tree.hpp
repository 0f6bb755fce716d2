#pragma once

#include <functional>
#include <map>
#include <span>

#include "lower/expressions.hpp"

namespace treadle::lowering {

/// Builds the blocks of the loop tree from a plan's scopes: the bounds of each loop, and each
/// condition once, as far out as it can be decided and only where it is not known already.
class TreeBuilder {
 public:
  /// Called for each launch that the host's block reaches; gives the nodes that start it.
  using OnLaunch = std::function<lowered::Block(const Grid&)>;

  TreeBuilder(Plan& plan, ExpressionLowerer& expressions, OnLaunch on_launch);

  /// The declarations and the items of a scope, without its own loop.
  [[nodiscard]] lowered::Block body_of(const Scope& scope);

 private:
  struct Guard {
    Expr condition;
    bool is_predicate = false;  ///< The user's own, to be tested after those before it.
    friend bool operator==(const Guard&, const Guard&) = default;
  };
  using Guards = std::vector<Guard>;

  // guards.cpp
  const Guards& guards_of(const Item& item);
  Guards guards_of_statement(std::size_t number);
  Guards guards_of_loop(const Scope& scope);
  Guards pending(const Item& item);
  [[nodiscard]] bool is_written_in(const Expr& expr, std::size_t first, std::size_t last) const;
  [[nodiscard]] std::pair<std::size_t, std::size_t> positions_of(const Item& item) const;
  [[nodiscard]] bool is_uniform(const Expr& expr) const;
  [[nodiscard]] bool does_work(std::size_t number) const;
  void add_items(lowered::Block& block, std::span<const Item> items, bool is_after_barrier);

  // loop_bounds.cpp
  [[nodiscard]] Symbols known_inside(const Scope& scope) const;
  std::pair<Expr, Expr> bounds_of_loop(const Scope& scope);
  void add_loop(lowered::Block& block, const Scope& scope);
  void add_unrolled(lowered::Block& block, const Scope& scope, const Expr& first,
                    std::int64_t count);
  void add_range(lowered::Block& block, const Scope& scope, Tag tag, const Expr& first,
                 const Expr& last);
  Expr hoisted_checks(const Scope& scope, const Expr& first, const Expr& last, std::int64_t& fault);

  // loop_tree.cpp
  void add_item(lowered::Block& block, const Item& item);
  void add_statement(lowered::Block& block, std::size_t number);

  Plan& plan_;
  const Kernel& kernel_;
  ExpressionLowerer& expressions_;
  OnLaunch on_launch_;
  std::map<std::pair<Item::Kind, std::size_t>, Guards> guards_;
  Guards open_guards_;
  std::int64_t copies_ = 1;    ///< How often unrolling repeats the present place.
  std::int64_t unrolled_ = 0;  ///< The copies of statements so far in this launch.
};

[[nodiscard]] lowered::Storage storage_of(const Plan& plan, ExpressionLowerer& expressions,
                                          Symbol temporary);

}  // namespace treadle::lowering
