#pragma once

#include <string>
#include <utility>
#include <vector>

#include "treadle/ir/kernel.hpp"

/// Transformations of statements, which match strings select. The cost is linear in the
/// statements selected and in the dependencies added.
namespace treadle {

/// Makes the statements of `insn_match` depend on those of `depends_on`.
/// Throws Error if either selects nothing.
[[nodiscard]] Kernel add_dependency(const Kernel& kernel, const std::string& insn_match,
                                    const std::string& depends_on);

struct BarrierOptions {
  std::string id_based_on{};  ///< `g_barrier` or `l_barrier` if empty.
  Names tags{};
  std::string synchronization_kind = "global";  ///< Or "local".
  std::string mem_kind{};                       ///< The memory that a local barrier fences.
  Names within_inames{};
};

/// Adds a barrier that follows the statements of `insn_before` and precedes those of `insn_after`.
[[nodiscard]] Kernel add_barrier(const Kernel& kernel, const std::string& insn_before,
                                 const std::string& insn_after, const BarrierOptions& options = {});

struct NosyncOptions {
  bool bidirectional = false;
  bool force = false;  ///< Also for pairs with no dependency between them.
  bool empty_ok = false;
};

/// Promises that no barrier of `scope` ("local", "global" or "any") is needed from `source` to
/// `sink`.
[[nodiscard]] Kernel add_nosync(const Kernel& kernel, const std::string& scope,
                                const std::string& source, const std::string& sink,
                                const NosyncOptions& options = {});

[[nodiscard]] Kernel tag_instructions(const Kernel& kernel, Symbol new_tag,
                                      const std::string& within = {});
[[nodiscard]] Kernel set_instruction_priority(const Kernel& kernel, const std::string& insn_match,
                                              int priority);

/// Removes statements, given by their ids or by one match string. What depended on one depends on
/// its dependencies instead.
[[nodiscard]] Kernel remove_instructions(const Kernel& kernel,
                                         const std::vector<std::string>& insn_ids);

/// Gives a statement the first of its new ids; what depended on it depends on all of them.
[[nodiscard]] Kernel replace_instruction_ids(
    const Kernel& kernel, const std::vector<std::pair<Symbol, Names>>& replacements);

[[nodiscard]] Kernel remove_predicates_from_insn(const Kernel& kernel, const Exprs& predicates,
                                                 const std::string& insn_match);

/// Drops from subscripts the `//`, `%`, `min` and `max` that the loops' bounds decide.
[[nodiscard]] Kernel simplify_indices(const Kernel& kernel);

/// Evaluates the integer arithmetic on literals in every statement.
[[nodiscard]] Kernel fold_constants(const Kernel& kernel);

///   t = 0;  for j: t = t + c*x[j];  y = t  =>  t = 0;  for j: t = t + x[j];  y = c*t
///
/// Throws Error if the increments have no common factor that stays the same while they run.
[[nodiscard]] Kernel collect_common_factors_on_increment(const Kernel& kernel, Symbol var_name,
                                                         const Names& vary_by_axes = {});

}  // namespace treadle
