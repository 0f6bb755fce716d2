#pragma once

#include <unordered_map>
#include <vector>

#include "transform/uses.hpp"

/// Where a statement goes that works ahead of its users.
namespace treadle {

struct PlacementRequest {
  Symbols swept{};
  Symbols wanted{};   ///< Loops that it names or that the caller asked for.
  Symbols reads{};    ///< The variables that it reads.
  Symbol buffered{};  ///< The users' own writes to this one do not count as changes.
  bool is_for_all_groups = false;
};

struct Placement {
  Symbols loops;
  Symbols depends_on;
};

/// The statement is in the wanted loops, in the users' groups, in the loops in which what it reads
/// changes, and in those that must enclose any of these. It follows the writers of what it reads
/// and the global barriers, as far as the users do.
[[nodiscard]] Placement place_ahead(const Kernel& kernel, const Uses& uses,
                                    const PlacementRequest& request);

/// The statements that `statements` depend on, directly or not, nearest first.
[[nodiscard]] std::vector<const Statement*> ancestors_of(
    const Kernel& kernel, const std::vector<const Statement*>& statements);
/// The ids of the statements that depend on one of `statements`, directly or not.
[[nodiscard]] SymbolSet descendants_of(const Kernel& kernel,
                                       const std::vector<const Statement*>& statements);

/// For each statement, the most global barriers on a path of dependencies that ends in it.
[[nodiscard]] std::unordered_map<Symbol, int> launch_numbers(const Kernel& kernel);

/// Makes every statement of `later` follow those of `earlier`, so that both can keep values in
/// the memory of `variable`. Throws Error if the order is the other way, or if a loop of both
/// would interleave a value that one keeps across its iterations.
[[nodiscard]] Kernel take_turns(const Kernel& kernel, Symbol variable, const Symbols& earlier,
                                const Symbols& later);

}  // namespace treadle
