#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <unordered_map>

#include "lower/cpu/tree.hpp"
#include "lower/gpu/intrinsics.hpp"
#include "treadle/lower/program.hpp"

namespace treadle::gpu {

using cpu::any_of_nodes;
using cpu::append;
using cpu::as;
using cpu::block_of;
using cpu::conjuncts;
using cpu::declare_value;
using cpu::for_each_body;
using cpu::guarded;
using cpu::map_nodes;
using cpu::mentions_any;
using cpu::NameSet;
using cpu::reads_memory;
using cpu::trip_count;
using cpu::visit_nodes;
using cpu::visit_parts;
using cpu::zero_of;
using lowered::Assign;
using lowered::Barrier;
using lowered::Block;
using lowered::Declare;
using lowered::Effect;
using lowered::For;
using lowered::If;
using lowered::Node;
using lowered::Storage;

inline constexpr std::int64_t warp_size = 32;
/// The most that one instruction moves for a work item.
inline constexpr std::int64_t widest_bytes = 16;

struct PassOptions {
  /// Whether Treadle launches the functions, and so can pass them more than their parameters.
  bool has_tensor_maps = false;
};

/// One launch on its way through the passes.
class Work {
 public:
  Work(const lowered::Program& program, lowered::Launch& launch, const PassOptions& options);

  [[nodiscard]] const Target& target() const { return program_.target; }
  [[nodiscard]] const PassOptions& options() const { return options_; }
  [[nodiscard]] const Kernel& kernel() const { return program_.kernel; }
  [[nodiscard]] lowered::Launch& launch() const { return launch_; }
  [[nodiscard]] Block& body() const { return launch_.body; }

  /// Null unless there is one of this name.
  [[nodiscard]] const lowered::Parameter* parameter(Symbol name) const;
  [[nodiscard]] Storage* local_array(Symbol name) const;
  /// Of a local array or a global temporary; 0 for none.
  [[nodiscard]] int swizzle_bytes(Symbol array) const;
  /// Whether `expr` is an element of an array in global memory.
  [[nodiscard]] bool is_global(const Expr& expr) const;
  /// Whether it has one value throughout the launch, because it names only value parameters.
  [[nodiscard]] bool is_invariant(const Expr& expr) const;

  [[nodiscard]] DType index_type() const { return program_.offset_type; }
  [[nodiscard]] Expr index(std::int64_t value) const { return integer(value, index_type()); }
  /// An index variable whose name is unused.
  [[nodiscard]] Expr fresh_index(std::string_view stem) { return fresh(stem, index_type()); }
  [[nodiscard]] Expr fresh(std::string_view stem, DType type);
  /// An unrolled loop from 0.
  [[nodiscard]] For unrolled(const Expr& counter, std::int64_t count, Block body) const;

  [[nodiscard]] std::int64_t group_size() const;
  /// The work item's number in its group as the hardware counts, which `finish` declares.
  [[nodiscard]] Expr item();
  /// `item() / unit % count`
  [[nodiscard]] Expr item_digit(std::int64_t unit, std::int64_t count);
  /// The number of its four warps, as `item()`.
  [[nodiscard]] Expr warpgroup();
  [[nodiscard]] Expr local_id(std::size_t axis) const;
  void finish();

 private:
  const lowered::Program& program_;
  lowered::Launch& launch_;
  PassOptions options_;
  std::unordered_map<Symbol, const lowered::Parameter*> parameters_;
  Expr item_;
  Expr warpgroup_;
  int names_ = 0;
};

[[nodiscard]] inline bool has_asynchronous_copies(const Target& target) {
  return target.compute_capability >= 80;
}

[[nodiscard]] Node effect(Intrinsic kind, Exprs operands = {});
[[nodiscard]] bool is(const Node& node, Intrinsic kind);
[[nodiscard]] bool uses_local_id(const Expr& expr, std::optional<std::size_t> axis = {});
void substitute(Block& block, const Substitution& values);
/// Whether the node is, or holds, an assignment that passes `test`.
[[nodiscard]] bool has_assignment(const Node& node, bool (*test)(const Assign&));
/// Whether it is `e if condition else 0`.
[[nodiscard]] bool is_padded(const Expr& value);
[[nodiscard]] bool is_asynchronous(const Assign& node);
[[nodiscard]] bool is_matrix_update(const Assign& node);

}  // namespace treadle::gpu
