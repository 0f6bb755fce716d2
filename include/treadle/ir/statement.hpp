#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "treadle/ir/expr.hpp"

namespace treadle {

enum class StatementKind : std::uint8_t {
  assign,
  local_barrier,
  global_barrier,
  nop,
  prefetch,  ///< Asks the cache for `value`, an access that may lie outside its array.
};

enum class SyncScope : std::uint8_t { local, global, any };

/// The user's promise that no barrier of this scope is needed against `statement`.
struct NoSync {
  Symbol statement{};
  SyncScope scope = SyncScope::any;
};

/// A loop as first written, and its value in terms of the present loops: after a split by 16,
/// `{i, 16*i_outer + i_inner}`. The reference order is defined on these values, so any
/// transformation that substitutes into them is checked when code is generated.
struct Origin {
  Symbol iname{};
  Expr value{};
};

/// An access that the kernel as first written makes in this statement, and that a prefetch, a
/// precompute or a buffer now makes in `statement`. The checks see from it whether the copy is
/// stale. Only accesses to variables that the kernel writes need one.
struct MovedAccess {
  Expr access{};
  bool is_write = false;
  Symbol statement{};
};

struct Statement {
  Symbol id{};
  StatementKind kind = StatementKind::assign;
  Exprs targets{};  ///< Several for a reduction or a call with several results.
  Expr value{};
  Symbols within{};    ///< Its loops, in no order. The loops of its reductions are not among them.
  Exprs predicates{};  ///< It runs where all hold, tested from first to last.
  Symbols depends_on{};
  bool atomic = false;

  Symbols tags{};
  int priority = 0;
  std::vector<NoSync> no_sync_with{};
  Symbols groups{};
  Symbols conflicts{};
  bool fences_global_memory = false;  ///< Of a local barrier.

  /// One for each loop that it had as first written. Ignored if `derived`.
  std::vector<Origin> origins{};
  /// Made by a transformation, and at no one instance of a statement as first written: a fill, a
  /// stage of a tree. It is ordered against others by the loops that they share at present.
  bool derived = false;
  std::vector<MovedAccess> moved{};

  Symbol instruction{};       ///< The matrix instruction that carries it out, if any.
  bool asynchronous = false;  ///< A copy that may complete as late as the barrier before its use.

  int line = 0;  ///< Where the user wrote it; 0 if nowhere.
};

/// Applies `map` to the targets, the value, the predicates, the origins and the moved accesses.
[[nodiscard]] Statement map_expressions(Statement statement,
                                        const std::function<Expr(const Expr&)>& map);
/// Calls `action` on the targets, the value and the predicates.
void for_each_expression(const Statement& statement,
                         const std::function<void(const Expr&)>& action);

/// The loops that its reductions and slices bind.
[[nodiscard]] Symbols bound_inames(const Statement& statement);
[[nodiscard]] Symbols written_names(const Statement& statement);
/// The variables, arrays and loops that it reads, in order of first use. Rules are not expanded.
[[nodiscard]] Symbols read_names(const Statement& statement);

/// `targets = value` without attributes, as messages show it.
[[nodiscard]] std::string summary(const Statement& statement);
/// The statement as a Diagnostic's place.
[[nodiscard]] std::string place_of(const Statement& statement);

/// `name(parameters) := body`
struct Rule {
  Symbol name{};
  Symbols parameters{};
  Expr body{};
};

}  // namespace treadle
