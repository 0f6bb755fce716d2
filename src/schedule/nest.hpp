#pragma once

#include <cstdint>
#include <deque>
#include <limits>
#include <optional>
#include <vector>

#include "schedule/strategy.hpp"
#include "treadle/analysis/dependences.hpp"

namespace treadle::schedule {

/// A loop of a nest, or of one of its reductions.
struct NestLoop {
  Symbol name;
  const NestLoop* parent = nullptr;
  std::int64_t trips = 1;              ///< Usually.
  std::optional<std::int64_t> most{};  ///< At any sizes.
  double visits = 1;                   ///< Usual iterations in the whole nest.
  double operations = 0;               ///< In one iteration, without those of inner loops.

  bool holds_statements = false;
  bool reduces = false;
  bool is_paired = false;   ///< A reduction over it has two results.
  bool is_ordered = false;  ///< A reduction over it does not commute.
  bool is_sweep = false;    ///< Of a scan, whose own loop is not listed.
  bool is_static = true;    ///< Its bounds do not come from data.
  bool is_leaf = true;
  bool bounds_inner = false;  ///< The bounds of an inner loop change with it.
  bool in_band = false;       ///< It is around every statement of the nest.
  /// What keeps its iterations in order at fixed values of the loops around it.
  std::optional<Dependence> dependence{};
  bool is_parallel = false;
  bool is_free = false;  ///< In the band, and it may be moved outermost and spread over groups.

  [[nodiscard]] bool encloses(const NestLoop* inner) const;
};

/// The stride of an access whose place depends on data.
inline constexpr std::int64_t irregular = std::numeric_limits<std::int64_t>::max();

/// An access to an array.
struct NestAccess {
  Expr expr;
  Symbol statement;
  std::int64_t bytes = 0;
  bool is_write = false;
  bool is_atomic = false;
  bool is_scratch = false;         ///< To a small temporary.
  const NestLoop* loop = nullptr;  ///< The innermost around it.
  /// In elements, for the loops along which it moves.
  std::vector<std::pair<const NestLoop*, std::int64_t>> strides{};

  [[nodiscard]] std::int64_t stride(const NestLoop* along) const;
  [[nodiscard]] double visits() const { return loop != nullptr ? loop->visits : 1; }
  /// How many elements it touches in the whole nest.
  [[nodiscard]] double footprint() const;
};

/// The statements of one launch, inside some loops of the host.
struct Nest {
  Nest(const Problem& problem, std::vector<const Statement*> members, Symbols outer);
  Nest(const Nest&) = delete;
  Nest(Nest&&) noexcept = default;
  Nest& operator=(const Nest&) = delete;
  Nest& operator=(Nest&&) noexcept = default;
  ~Nest() = default;

  std::vector<const Statement*> statements;
  Symbols host_loops;
  std::deque<NestLoop> loops;  ///< Each after its parent.
  std::vector<NestAccess> accesses;
  /// The statements with scans, each with its sweep.
  std::vector<std::pair<Symbol, const NestLoop*>> scans;
  bool has_large_scratch =
      false;  ///< A temporary that is filled anew in each iteration of the band.
  std::int64_t element_bytes = 1;  ///< Of the widest values that it computes with.

  [[nodiscard]] std::vector<const NestLoop*> free_loops() const;
  /// The product of the trips of the free loops.
  [[nodiscard]] double parallelism() const;
  [[nodiscard]] double operations() const;
  /// The bytes of memory that it touches.
  [[nodiscard]] double footprint() const;
  /// The innermost loop of the band; null if there is none.
  [[nodiscard]] const NestLoop* band_end() const;
};

/// A rough count of the instructions for one evaluation, without the insides of reductions.
[[nodiscard]] double operations_of(const Expr& expr);

}  // namespace treadle::schedule
