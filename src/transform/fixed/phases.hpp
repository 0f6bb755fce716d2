#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "transform/fixed/tasks.hpp"

/// Tasks as code, where tasks that differ only in their numbers share it.
///
/// Code names its locals by `local_name` and its numbers by `hole_name`. A value that passes
/// between tasks is `scratch_name(type)[slot]`.
namespace treadle::fixed {

struct Line {
  Expr target;  ///< Null for a prefetch of `value`.
  Expr value;
  bool in_loop = false;
  friend bool operator==(const Line&, const Line&) = default;
};

struct Code {
  std::vector<Line> lines;
  std::vector<DType> locals;
  friend bool operator==(const Code&, const Code&) = default;
};

/// What one task puts in one hole: a value, or one for each step if the hole is in the loop.
struct Filling {
  DType type{};
  bool in_loop = false;
  std::vector<Coefficient> values{};
  /// What it is a subscript of. Each axis has its own table, whose range proves it in bounds.
  std::string axis{};
};

struct Instance {
  std::vector<Filling> holes;
  std::int64_t steps = 0;  ///< Of the loop.
};

struct Phase {
  int level = 0;
  Code code;
  std::vector<Instance> instances;
};

struct Phases {
  std::vector<Phase> phases;             ///< By rising level.
  std::map<Scalar, std::int64_t> slots;  ///< For each type.
};

[[nodiscard]] Symbol local_name(std::size_t index);
[[nodiscard]] Symbol hole_name(std::size_t index);
[[nodiscard]] Symbol scratch_name(Scalar type);

/// Throws Error if one task would overwrite an element before another has read it.
[[nodiscard]] Phases group_into_phases(const Column& column, const std::vector<Task>& tasks,
                                       const OperatorTiling& tiling);

/// Spreads a prefetch of each element in `elements` over the phases, in step with their work.
void add_prefetches(std::vector<Phase>& phases, const Exprs& elements);

}  // namespace treadle::fixed
