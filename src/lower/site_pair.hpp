#pragma once

#include "analysis/conflict.hpp"
#include "lower/plan.hpp"

namespace treadle::lowering {

/// Two accesses to one variable, at least one of them a write. `first` is not later than `second`
/// among the statements' dependencies.
struct SitePair {
  Plan& plan;
  const Site& first;
  const Site& second;
  const Home* home = nullptr;  ///< Null for an argument.
  /// Loops that both have, and between whose iterations no value passes from one to the other.
  Symbols confined{};
  /// No value passes between them at all: the read always takes a later write's.
  bool is_shadowed = false;

  [[nodiscard]] Symbol name() const { return first.expr->name; }
  [[nodiscard]] const Statement& statement(const Site& site) const {
    return plan.statement(site.statement);
  }
  [[nodiscard]] const Position& position(const Site& site) const {
    return plan.positions[site.made_by];
  }
  /// The scopes of the loops that hold both, outermost first, with the depth of each.
  [[nodiscard]] std::vector<std::pair<std::size_t, Scope*>> shared_scopes() const;
  /// Whether the user promised that they need no barrier of this scope.
  [[nodiscard]] bool is_waived(SyncScope scope) const;
  /// Whether the user promised, by silencing `write_race`, that their iterations never meet.
  [[nodiscard]] bool is_promised_apart() const;
};

/// Throws Error if they can meet with no dependency to order them, or in an order
/// that is not the reference's, taking barriers for granted.
void check_sequence(const SitePair& pair);

/// Throws Error if they can meet in different groups, or at once in different work items.
/// Adds the hazards that barriers can mend.
void check_parallelism(const SitePair& pair, Hazards& hazards);

}  // namespace treadle::lowering
