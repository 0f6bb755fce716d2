#pragma once

#include <string>
#include <vector>

#include "transform/editing.hpp"

namespace treadle {

/// New loops for old ones, one to one in their iterations.
struct LoopChange {
  /// Whatever runs over all of `from` comes to run over `to`.
  struct Group {
    Symbols from;
    std::vector<Loop> to;
  };
  std::vector<Group> groups{};
  Substitution values{};  ///< Each old loop in terms of the new ones.
  Exprs constraints{};    ///< On the new loops, beside those that the old ones hand down.
  std::string within{};
};

/// Rewrites the statements, rules and domains. An old loop stays for the statements that `within`
/// leaves out and those inside only a part of a group; otherwise it is retired. New loops that
/// exist already keep their domains. Throws Error if some statements have the old loops and none
/// can change.
[[nodiscard]] Kernel change_loops(const Kernel& kernel, LoopChange change);

/// Refuses if a loop is a part of a chunk whose length is a size. The order of such parts is known
/// only while they stay in the shape that `chunk_iname` gave them.
void expect_affine(const Kernel& kernel, const Symbols& inames);

/// As `new_name`, but `given` may be that of a former loop, which `change_loops` then forgets.
[[nodiscard]] Symbol new_loop_name(const Kernel& kernel, KernelEditor& editor, Symbol given,
                                   std::string_view fallback);

/// Renames the former loops whose names `change` gives to new ones, in the kernel and in `change`.
/// Cost: linear in the kernel for each.
[[nodiscard]] Kernel with_names_freed(Kernel kernel, LoopChange& change);

/// A loop that takes the place of `old` in the nest, or of its part number `part`.
[[nodiscard]] Loop successor(const Loop& old, Symbol name, Tag tag, std::optional<int> part = {});

/// The sets of loops that parts of a statement run in: its own, and with those of each reduction.
[[nodiscard]] std::vector<Symbols> nests_of(const Statement& statement);

/// Drops loops that nothing uses from their domains, keeping the bounds that they gave the others.
[[nodiscard]] Kernel without_loops(const Kernel& kernel, const Symbols& inames);

/// Whether the checks know how `iname` ordered the statement in the kernel as first written.
[[nodiscard]] bool has_reference_order(const Statement& statement, Symbol iname);

}  // namespace treadle
