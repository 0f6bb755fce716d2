#pragma once

#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

#include "transform/reduction/operation.hpp"
#include "treadle/ir/kernel.hpp"

namespace treadle::reduction {

/// Where a new statement runs.
struct Site {
  Symbols within;
  Exprs predicates;
  bool derived = false;
  Symbols
      after{};  ///< What it follows beside what it reads, such as the barrier before its launch.

  [[nodiscard]] Site inside(const Symbols& inames) const;
  [[nodiscard]] Site as_derived() const { return {within, predicates, true, after}; }
};

/// Expressions, and the new statements that must have run before they are evaluated.
struct Values {
  Exprs parts;
  Symbols after{};
};

/// Gives the state of the elements at one point of a reduction's loops.
using Elements = std::function<Values(const Site&)>;

/// A reduction over `inames`, outermost first, at a site that is outside them.
struct Reduction {
  const Operation& operation;
  Symbols inames;
  Elements elements;
};

/// Work items along one axis; none if `count` is below 2.
struct Items {
  Tag tag{};
  std::int64_t count = 0;
};

struct CopyOptions {
  bool keep_tags = false;
  Items spread{};  ///< The last loop's values are dealt out to these.
  Expr below{};    ///< A further bound on the last loop.
};

struct Copies {
  Symbols inames;
  Substitution values;  ///< Of the loops that were copied.
};

/// Replaces one statement by those that carry out its reductions.
class Expansion {
 public:
  Expansion(KernelEditor& editor, const Statement& original);

  /// Returns the ids of the new statements.
  Symbols run();

  /// With the loops and variables added so far.
  [[nodiscard]] Kernel kernel() const { return editor_.finish(); }
  [[nodiscard]] const Kernel& kernel_before() const { return before_; }
  [[nodiscard]] const Statement& original() const { return original_; }

  /// The state of `reduction`, by whichever method the tags of its loops call for.
  [[nodiscard]] Values reduce(const Reduction& reduction, const Site& site);

  /// One new variable for each part of the state, subscripted by `indices`.
  [[nodiscard]] Exprs add_storage(const Operation& operation, std::string_view name,
                                  AddressSpace space, const Exprs& extents = {},
                                  const Exprs& indices = {});
  /// A new loop, whose constraints `constraints_of` gives from its variable.
  Symbol add_loop(std::string_view name, Tag tag,
                  const std::function<Exprs(const Expr&)>& constraints_of);
  /// A new loop over [0, `count`).
  Symbol add_loop(std::string_view name, Tag tag, std::int64_t count);
  /// New loops over the values that `inames` take inside the loops `outer`.
  Copies copy_loops(const Symbols& inames, const Symbols& outer, const CopyOptions& options);

  /// Stores each part, from the last to the first. Returns `targets`, to be read afterwards.
  Values assign(const Exprs& targets, const Values& values, const Site& site,
                std::string_view purpose);
  /// Combines `state` with `elements` in place.
  Values update(const Operation& operation, const Values& state, Values elements, const Site& site);
  /// Returns the barrier's id.
  Symbol add_global_barrier(const Symbols& within, const Symbols& after);

  /// The operands of a reduction's node, with the reductions inside them realised.
  [[nodiscard]] Values elements_of(const Exprs& operands, const Operation& operation,
                                   const Site& site);

 private:
  [[nodiscard]] Expr expand(const Expr& expr, const Site& site, Symbols& after);
  /// A condition with reductions is evaluated once, outside the loops of those that it guards.
  [[nodiscard]] Expr decide(const Expr& condition, const Site& site, Symbols& after);
  [[nodiscard]] Values realize(const Expr& node, const Operation& operation, const Site& site);
  [[nodiscard]] Operation operation_of(const Expr& node) const;
  /// A statement like the original, with those of its dependencies and moves that concern it.
  [[nodiscard]] Statement statement_at(const Site& site, Exprs targets, Expr value,
                                       const Symbols& after) const;
  Symbol add(Statement statement, std::string_view purpose);

  KernelEditor& editor_;
  const Kernel before_;
  const Statement& original_;
  Symbols bound_;
  Symbols added_;
};

// The methods. Each returns the state.

/// Over loops that run one after another.
[[nodiscard]] Values reduce_in_sequence(Expansion& expansion, const Reduction& reduction,
                                        const Site& site);
/// Over one loop tagged `ilp` or `vec`.
[[nodiscard]] Values reduce_across_lanes(Expansion& expansion, const Reduction& reduction,
                                         const Site& site);
/// Over one loop tagged `l.N`.
[[nodiscard]] Values reduce_across_items(Expansion& expansion, const Reduction& reduction,
                                         const Site& site);
/// Over loops tagged `g.N`. In the second launch, `items` share the work.
[[nodiscard]] Values reduce_across_groups(Expansion& expansion, const Reduction& reduction,
                                          const Site& site, const Items& items);

/// The work items of a loop tagged `l.N`; none for any other.
[[nodiscard]] Items items_of(const Kernel& kernel, Symbol iname);
/// Keeps a state for each iteration of the site's loops in global memory, and ends the launch. The
/// barrier comes last among the statements to follow.
[[nodiscard]] Values publish(Expansion& expansion, const Operation& operation, const Values& state,
                             const Site& site);
/// The state of what was published at the values of `copies`.
[[nodiscard]] Values reduce_published(Expansion& expansion, const Operation& operation,
                                      const Values& published, const Copies& copies, Site site);

/// The axes that keep the scratch values of different iterations apart.
struct Slots {
  Exprs extents;
  Exprs indices;

  /// Adds an axis for a loop of constant length. Throws Error if it has none.
  void add_fixed(const Kernel& kernel, Symbol iname);
  /// One for each work item and lane of the site.
  [[nodiscard]] static Slots of_group(const Kernel& kernel, const Site& site);
};

/// `accesses` with `index` as their last subscript.
[[nodiscard]] Exprs at_slot(const Exprs& accesses, const Expr& index);
/// `parts` where `condition` holds, and the identity elsewhere.
[[nodiscard]] Exprs where(const Expr& condition, const Exprs& parts, const Operation& operation);
/// The state of `states` in order. Those with two parts need statements, which go at `site`.
[[nodiscard]] Values combine_all(Expansion& expansion, const Operation& operation,
                                 const std::vector<Exprs>& states, const Symbols& after,
                                 const Site& site);

}  // namespace treadle::reduction
