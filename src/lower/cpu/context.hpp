#pragma once

#include <array>
#include <cstdint>
#include <unordered_map>

#include "lower/cpu/indices.hpp"
#include "lower/cpu/tree.hpp"

namespace treadle::cpu {

/// One launch on its way through the passes. From `normalize` on, every loop is an int64 with
/// step 1, and the loops that share a name share their bounds.
class Context {
 public:
  Context(const lowered::Program& program, lowered::Launch& launch);

  [[nodiscard]] const Target& target() const { return program_.target; }
  [[nodiscard]] const Kernel& kernel() const { return program_.kernel; }
  /// Whether an element's offset in its array may need more than 32 bits.
  [[nodiscard]] bool has_wide_offsets() const { return program_.offset_type == int64; }
  [[nodiscard]] lowered::Launch& launch() const { return launch_; }
  [[nodiscard]] Block& body() const { return launch_.body; }
  [[nodiscard]] const Indices& indices() const { return indices_; }
  [[nodiscard]] Indices& indices() { return indices_; }

  /// The variables that stand for `Op::group_id` and `Op::local_id`.
  [[nodiscard]] Symbol group(std::size_t axis) const { return groups_[axis]; }
  [[nodiscard]] Symbol item(std::size_t axis) const { return items_[axis]; }

  /// An unused name that resembles `model`, for a variable of the same kind.
  [[nodiscard]] Symbol fresh(Symbol model);
  /// An independent loop with a fresh name and no body yet.
  [[nodiscard]] For new_loop(Symbol model, const Expr& begin, const Expr& end,
                             TagKind tag = TagKind::none);
  /// A copy of `block` with `values` substituted, whose variables have fresh names.
  [[nodiscard]] Block instantiate(Block block, const Substitution& values);

  /// A copy of the body for each iteration of a loop with literal bounds.
  [[nodiscard]] Block unrolled(const For& loop);

  /// Whether the updates of a variable may be regrouped.
  [[nodiscard]] bool is_accumulator(Symbol name) const;
  /// Whether it is an array that nothing in the launch writes.
  [[nodiscard]] bool is_read_only(Symbol name) const { return read_only_.contains(name); }
  /// Whether it is a variable or array that the body declares.
  [[nodiscard]] bool is_private(Symbol name) const { return !outside_.contains(name); }
  /// The elements of a dense array that is not private, in terms of the launch's parameters; null
  /// if that is unknown.
  [[nodiscard]] Expr length_of(Symbol name) const;
  /// Gives each thread an array that outlives the groups.
  void add_local(Storage storage);

 private:
  [[nodiscard]] Symbol original(Symbol name) const;

  const lowered::Program& program_;
  lowered::Launch& launch_;
  Indices indices_;
  NameSet taken_;
  NameSet outside_;
  NameSet read_only_;
  std::unordered_map<Symbol, Symbol> originals_;
  std::unordered_map<Symbol, int> copies_;
  std::array<Symbol, 3> groups_;
  std::array<Symbol, 3> items_;
};

/// Renames variables and arrays, both where they are declared and where they are used.
void rename(Block& block, const std::unordered_map<Symbol, Symbol>& names);

}  // namespace treadle::cpu
