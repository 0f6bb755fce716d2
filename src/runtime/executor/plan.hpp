#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <unordered_map>
#include <vector>

#include "runtime/executor/passed.hpp"
#include "runtime/executor/variant.hpp"
#include "schedule/strategy.hpp"
#include "treadle/runtime/executor.hpp"

namespace treadle::runtime {

/// Where a launch's parameter comes from.
struct Slot {
  enum class Kind : std::uint8_t {
    constant,       ///< `Plan::constants[index]`
    converted,      ///< The given number that `Plan::conversions[index]` names.
    host_loop,      ///< The present value of the loop `Plan::host_loops[index]`.
    given,          ///< The array or image that is given argument `index`.
    written_image,  ///< The image that is given argument `index`.
    output,         ///< `Outcome::made[index]`
    temporary,      ///< `Plan::temporaries[index]`
    absent,
  };
  Kind kind = Kind::absent;
  std::size_t index = 0;
};

struct PlannedLaunch {
  std::vector<Slot> slots;
  Grid grid;
  bool grid_varies = false;  ///< With the loops of the host.
  bool can_fault = false;
};

/// All that follows from a call's types, shapes, strides and sizes.
struct Plan {
  struct Conversion {
    Symbol name;
    std::size_t given = 0;
    DType type;
  };
  struct Output {
    Symbol name;
    int given = -1;
    Layout layout{};  ///< Of the array to make.
    bool starts_as_zeros = false;
  };
  struct Temporary {
    std::int64_t bytes = 0;
    Buffer initial{};
    bool read_only = false;
  };
  /// A given array that the kernel can use only through a copy, always or if it is misaligned.
  struct Demand {
    std::size_t given = 0;
    std::int64_t alignment = 0;  ///< 0 if always.
    Layout layout{};             ///< Of the copy.
  };

  std::shared_ptr<Variant> variant;  ///< Null if a copy is always needed.
  std::unordered_map<Symbol, std::int64_t> sizes;
  std::vector<Number> constants;
  std::vector<Conversion> conversions;
  std::vector<std::pair<Symbol, DType>> host_loops;
  std::vector<Output> outputs;
  std::vector<Temporary> temporaries;
  std::vector<Demand> demands;
  std::vector<PlannedLaunch> launches;
  bool passes_offsets = false;  ///< In parameters, since the device's pointers cannot carry them.
  bool has_separate_outputs = false;  ///< With a `sep` axis.
  bool is_long = false;               ///< It keeps the calling thread for more than a moment.
};

/// What `match_call` needs to know of the arguments.
[[nodiscard]] std::vector<GivenArgument> describe(const Kernel& kernel, const Arguments& arguments);

/// Checks the call and compiles what it needs. Every array is in the queue's context.
[[nodiscard]] Plan make_plan(const Kernel& kernel, const CommandQueue& queue,
                             const Arguments& arguments, bool auto_schedule);

/// What the scheduler is given for a call: the typed kernel with the strides of these arguments.
[[nodiscard]] schedule::Problem problem_of(const Kernel& kernel, const CommandQueue& queue,
                                           const Arguments& arguments);

/// The alignment of every array of this type that a kernel is given.
[[nodiscard]] inline std::int64_t least_alignment(DType type) {
  return type.is_record() ? 1 : type.element().real_part().bytes();
}

/// Gives a new array for this output the values that it starts with.
void ready_output(const Plan::Output& output, const Array& array);
/// The outputs that are not given.
[[nodiscard]] std::vector<Array> make_outputs(const Plan& plan, const CommandQueue& queue);

/// Starts the launches.
void start_plan(const Plan& plan, const CommandQueue& queue, std::span<const Passed> arguments,
                std::span<const Array> made);
/// The same, with an event for their end.
Event run_plan(const Plan& plan, const CommandQueue& queue, std::span<const Passed> arguments,
               std::span<const Array> made);

using LoopValues = std::unordered_map<Symbol, std::int64_t>;

/// Calls `start` with the number of each launch in turn, while `loops` holds the values of the
/// host's loops.
void for_each_start(const Plan& plan, LoopValues& loops,
                    const std::function<void(std::size_t)>& start);

[[nodiscard]] Grid grid_of(const lowered::Launch& launch,
                           const std::function<std::int64_t(Symbol)>& value_of);

}  // namespace treadle::runtime
