#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "treadle/ir/kernel.hpp"
#include "treadle/support/target.hpp"

/// Transformations of loops. They do not look at dependences: `lower` refuses a schedule that
/// breaks one. `within` is a match string; statements that it leaves out keep their loops.
/// Unless stated, the cost is linear in the statements inside the loops named and in the rules.
namespace treadle {

/// Pairs of a loop, or a pattern of loops, and a tag. Also written "i:g.0, j*:unr".
struct InameTags : std::vector<std::pair<std::string, std::string>> {
  using vector::vector;
  InameTags(std::string_view text);                                          // NOLINT(*-explicit-*)
  InameTags(const std::string& text) : InameTags(std::string_view(text)) {}  // NOLINT(*-explicit-*)
  InameTags(const char* text) : InameTags(std::string_view(text)) {}         // NOLINT(*-explicit-*)
};

struct SplitOptions {
  Symbol outer_iname{};  ///< `i_outer` if empty.
  Symbol inner_iname{};  ///< `i_inner` if empty.
  std::string outer_tag{};
  std::string inner_tag{};
  /// How many first and last outer iterations are peeled, so that the bulk has no guard.
  std::pair<int, int> slabs{0, 0};
  bool do_tagged_check = true;
  std::string within{};
};

///   for i: f(i)  =>  for i_outer: for i_inner < length: f(length*i_outer + i_inner)
///
/// Throws Error if the loop is tagged or the length is not positive.
[[nodiscard]] Kernel split_iname(const Kernel& kernel, Symbol iname, std::int64_t inner_length,
                                 const SplitOptions& options = {});

/// As `split_iname`, but it is the outer loop whose length is given.
[[nodiscard]] Kernel chunk_iname(const Kernel& kernel, Symbol iname, std::int64_t num_chunks,
                                 const SplitOptions& options = {});

struct JoinOptions {
  Symbol new_iname{};  ///< `i_and_j` if empty.
  std::string tag{};
  std::string within{};
};

///   for i: for j < 4: f(i, j)  =>  for i_and_j: f(i_and_j // 4, i_and_j % 4)
///
/// Throws Error unless every loop but the first has a constant bound on its length.
[[nodiscard]] Kernel join_inames(const Kernel& kernel, const Names& inames,
                                 const JoinOptions& options = {});

struct TagOptions {
  bool force = false;  ///< Replace a tag that conflicts.
  bool ignore_nonexistent = false;
};

/// Besides the tags of `parse_tag`, takes `like.NAME`, `unused.g` and `unused.l`.
/// Cost: a look-up for each name; linear in the loops for a pattern.
[[nodiscard]] Kernel tag_inames(const Kernel& kernel, const InameTags& iname_to_tag,
                                const TagOptions& options = {});

/// Removes the tags that begin with `tag_type`, such as "g" or "unr"; any tag if it is empty.
[[nodiscard]] Kernel untag_inames(const Kernel& kernel, const Names& inames,
                                  const std::string& tag_type = {});

/// Nests each loop outside the next. Among loops as first written this states what the kernel
/// means; with any other loop it is `reorder_loops`.
[[nodiscard]] Kernel prioritize_loops(const Kernel& kernel, const Names& loop_priority);

/// Nests each loop outside the next, as a schedule that must keep the kernel's results.
[[nodiscard]] Kernel reorder_loops(const Kernel& kernel, const Names& inames);

struct DuplicateOptions {
  Names new_inames{};  ///< A missing or empty one is the old name with `suffix`, made unique.
  std::string suffix{};
  InameTags tags{};  ///< By old or new name.
};

///   for i: f(i); g(i)  =>  for i: f(i)
///                          for i_0: g(i_0)
[[nodiscard]] Kernel duplicate_inames(const Kernel& kernel, const Names& inames,
                                      const std::string& within,
                                      const DuplicateOptions& options = {});

struct RenameOptions {
  bool existing_ok = false;  ///< The new name may be a loop, which the old ones then join.
  std::string within{};
  bool preserve_tags = true;
  bool raise_on_domain_mismatch = true;  ///< Accepted; loops that differ are always refused.
};

/// Throws Error if a statement would run over other values, or is inside both loops.
[[nodiscard]] Kernel rename_iname(const Kernel& kernel, Symbol old_iname, Symbol new_iname,
                                  const RenameOptions& options = {});
[[nodiscard]] Kernel rename_inames(const Kernel& kernel, const Names& old_inames, Symbol new_iname,
                                   const RenameOptions& options = {});

/// Replaces loops by others through equations such as "2*a + b = i".
/// Throws Error unless the equations give every old loop, and map iterations one to one.
[[nodiscard]] Kernel affine_map_inames(const Kernel& kernel, const Names& old_inames,
                                       const Names& new_inames,
                                       const std::vector<std::string>& equations);

/// `affine_map_inames` in the notation of maps: "{[i] -> [a, b]: 0 <= b < 4 and 4*a + b = i}".
[[nodiscard]] Kernel map_domain(const Kernel& kernel, const std::string& transform_map);

/// Removes those of `inames`, or of all loops, that nothing uses.
[[nodiscard]] Kernel remove_unused_inames(const Kernel& kernel, const Names& inames = {});

/// Puts statements inside more loops, which changes what the kernel means.
[[nodiscard]] Kernel add_inames_to_insn(const Kernel& kernel, const Names& inames,
                                        const std::string& insn_match);
/// Throws Error if a statement names the loop.
[[nodiscard]] Kernel remove_inames_from_insn(const Kernel& kernel, const Names& inames,
                                             const std::string& insn_match);

/// Returns an equivalent kernel: a statement may lack hardware axes, and takes effect once along
/// them. Throws Error if `within` does not parse.
[[nodiscard]] Kernel add_inames_for_unused_hw_axes(const Kernel& kernel,
                                                   const std::string& within = {});

/// Arguments for `duplicate_inames` that each mend a pair of loops that cannot be nested: a loop
/// and a match string. Empty if there is no such pair. Cost: linear in the kernel.
[[nodiscard]] std::vector<std::pair<Symbol, std::string>> get_iname_duplication_options(
    const Kernel& kernel);
[[nodiscard]] bool has_schedulable_iname_nesting(const Kernel& kernel);

/// The first axis of kind "g" or "l" that no selected statement uses.
[[nodiscard]] Tag find_unused_axis_tag(const Kernel& kernel, std::string_view kind,
                                       const std::string& insn_match = {});

/// Spreads the loops tagged `l.auto` over the work items of their launch, with neighbours on
/// neighbouring elements, and splits each `l.N` loop that has no constant bound. For a GPU, loops
/// that fit the group badly are joined first. Rules must be expanded.
/// Cost: linear in the loops if there is nothing to do, else in the kernel.
[[nodiscard]] Kernel assign_automatic_axes(const Kernel& kernel,
                                           const Target& target = {.is_gpu = true});

}  // namespace treadle
