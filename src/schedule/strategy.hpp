#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "treadle/analysis/call.hpp"
#include "treadle/schedule/auto_schedule.hpp"

namespace treadle::schedule {

/// A kernel that has no schedule yet, and what it is to run on.
struct Problem {
  Kernel kernel;  ///< Rules are expanded. Apply public transformations to it, so they are recorded.
  Kernel typed;   ///< The same with every variable typed. Only to be looked at.
  Target target;
  Sizes sizes;  ///< Size classes. They guide choices: a schedule must be right for any sizes.
  /// The same in eight steps from one power of two to the next. For a GPU's tiles the steps are
  /// finer, and a class is a multiple of 8 or 16 only if its sizes are.
  Sizes fine_sizes{};

  /// The usual value of an integer expression of the sizes.
  [[nodiscard]] std::int64_t estimate(const Expr& expr) const;
  /// The usual number of iterations of one of `kernel`'s loops.
  [[nodiscard]] std::int64_t trip_count(Symbol iname) const;
};

/// The order in which strategies are asked.
enum class Rank : std::uint8_t { fixed_arrays, contraction, pattern, general, last_resort };

/// One way to schedule kernels of some form. Define one at namespace scope, in its own file:
///
///   const Strategy strategy{"contraction", Rank::contraction, schedule, candidates};
///
/// The first strategy that gives a kernel which passes the checks wins. One that throws Error
/// counts as one that does not apply.
struct Strategy {
  /// Nothing if the strategy does not apply to this kernel or target.
  using Schedule = std::optional<Kernel> (*)(const Problem&);
  /// Other schedules for `tune` to measure, the most promising first.
  using Candidates = std::vector<Kernel> (*)(const Problem&);

  Strategy(std::string_view name, Rank rank, Schedule schedule, Candidates candidates = nullptr);

  std::string_view name;
  Rank rank;
  Schedule schedule;
  Candidates candidates;
};

/// By rank, then by name.
[[nodiscard]] std::vector<const Strategy*> strategies();

[[nodiscard]] Problem make_problem(const Kernel& kernel, const Target& target, const Sizes& sizes);

/// The fine classes of those sizes of a call that can change its schedule.
[[nodiscard]] Sizes size_classes(const Call& call);

/// The least size of a GPU's fine class.
[[nodiscard]] std::int64_t least_of_class(std::int64_t size);

struct Choice {
  std::optional<Kernel> kernel;  ///< Nothing if no strategy gave one that was accepted.
  std::string_view strategy{};
  std::vector<std::string> refusals{};  ///< Why earlier strategies failed, each with its name.
};

/// The first schedule for which `accept` throws no Error.
Choice choose(const Problem& problem, const std::function<void(const Kernel&)>& accept);
/// The first schedule that `lower` takes.
[[nodiscard]] Choice choose_checked(const Problem& problem);

}  // namespace treadle::schedule
