#include "treadle/tune/explain.hpp"

#include <algorithm>
#include <iterator>
#include <map>

#include "runtime/executor/plan.hpp"
#include "schedule/partition.hpp"
#include "schedule/restructure.hpp"
#include "support/format.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/transform/registry.hpp"
#include "tune/trial.hpp"
#include "tune/work.hpp"

namespace treadle {
namespace {

using schedule::Nest;
using schedule::NestLoop;
using tuning::amount_text;

/// Below this share of the limits, a kernel with no parallel loop is held back by that.
constexpr double near_limit = 0.5;

std::string describe(const Kernel& kernel, Symbol iname, const Dependence& dependence) {
  const std::string source = summary(kernel.statement(dependence.source));
  const std::string sink = summary(kernel.statement(dependence.sink));
  const auto is_scatter = [&](const Expr& target) {
    return target->name == dependence.variable &&
           !std::ranges::all_of(target->operands, is_quasi_affine);
  };
  const bool scatters =
      std::ranges::any_of(kernel.statement(dependence.source).targets, is_scatter);
  return fmt::format(
      "'{}' is sequential: its iterations {}depend on each other through '{}', in {}{}", iname,
      scatters ? "may " : "", dependence.variable,
      source == sink ? source : fmt::format("{} and {}", source, sink),
      scatters ? "; an update that is marked atomic can run in parallel" : "");
}

/// Notes the dependences that keep loops sequential. Returns whether most of the work has no
/// parallel loop around it.
bool note_dependences(const schedule::Problem& given, std::vector<std::string>& notes) {
  constexpr std::size_t most_notes = 8;
  const schedule::Problem problem = schedule::with_kernel(given, schedule::separate_loops(given));
  const schedule::Partition parts = schedule::partition(problem);
  Symbols noted;
  const auto note = [&](Symbol iname, const std::optional<Dependence>& dependence) {
    if (dependence && !contains(noted, iname) && noted.size() < most_notes) {
      noted.push_back(iname);
      notes.push_back(describe(problem.typed, iname, *dependence));
    }
  };
  double serial = 0;
  double total = 0;
  for (const Nest& nest : parts.nests) {
    Symbols fixed;
    for (const Symbol iname : nest.host_loops) {
      note(iname, carried_dependence(problem.typed, iname, fixed));
      fixed.push_back(iname);
    }
    for (const NestLoop& loop : nest.loops) {
      note(loop.name, loop.dependence);
    }
    const auto is_parallel = [](const NestLoop& loop) {
      return loop.is_parallel || (loop.is_sweep && !loop.dependence);
    };
    total += nest.operations();
    serial += std::ranges::any_of(nest.loops, is_parallel) ? 0 : nest.operations();
  }
  return !noted.empty() && serial > total / 2;
}

void find_bound(Explanation& result, double effort, bool is_serial) {
  const std::map<Limit, double> least_seconds{
      {Limit::memory, result.bytes / result.limits.bytes_per_second},
      {Limit::arithmetic, effort / result.limits.operations_per_second},
      {Limit::launches, static_cast<double>(result.launches) * result.limits.launch_seconds}};
  const auto tightest =
      std::ranges::max_element(least_seconds, {}, &std::pair<const Limit, double>::second);
  result.share_of_limit = tightest->second / result.seconds;
  result.bound_by =
      is_serial && result.share_of_limit < near_limit ? Limit::dependence : tightest->first;
}

/// All but the notes on the schedule.
Explanation measure(const Kernel& kernel, const CommandQueue& queue, const BoundCall& call,
                    const tuning::Work& work, bool is_serial) {
  Explanation result{.kernel = kernel.name(),
                     .device = fmt::format("{} ({})", queue.device().id, queue.device().name),
                     .is_automatic = !has_schedule(kernel),
                     .type = work.type,
                     .operations = work.operations,
                     .bytes = work.bytes,
                     .launches = work.launches,
                     .is_estimate = work.is_estimate};
  result.schedule = (result.is_automatic ? call.kernel() : kernel).steps();
  call();  // The first one also touches new pages.
  queue.finish();
  result.seconds = tuning::time_call(call, queue, 0.2);
  result.limits = measure_limits(queue, work.type, static_cast<std::int64_t>(work.footprint));
  find_bound(result, work.effort, is_serial);
  return result;
}

}  // namespace

Explanation tuning::explain_counted(const Kernel& kernel, const CommandQueue& queue,
                                    const Arguments& arguments, double operations, DType type) {
  const BoundCall call = Executor(kernel).bind(queue, arguments);
  Work work = count_traffic(call);
  work.type = type;
  work.operations = work.effort = operations;
  return measure(kernel, queue, call, work, false);
}

Explanation explain(const Kernel& kernel, const CommandQueue& queue, const Arguments& arguments) {
  const Arguments copies =
      tuning::own_copies(kernel, queue, tuning::with_inputs(kernel, arguments));
  const BoundCall call = Executor(kernel).bind(queue, copies);
  const Kernel plain = has_schedule(kernel) ? without_schedule(kernel) : kernel;
  const schedule::Problem problem = runtime::problem_of(plain, queue, copies);
  std::vector<std::string> notes;
  const bool is_serial = note_dependences(problem, notes);
  Explanation result = measure(kernel, queue, call, tuning::count_work(call), is_serial);
  result.notes = std::move(notes);
  if (result.is_automatic) {
    for (const std::string& refusal : schedule::choose_checked(problem).refusals) {
      result.notes.push_back("a schedule was refused; " + refusal);
    }
  }
  if (result.bound_by != Limit::dependence && result.share_of_limit < near_limit / 2) {
    result.notes.emplace_back(
        "this is far from every limit; scattered accesses, short loops or scalar code are the "
        "usual causes, and tune may find a better schedule");
  }
  return result;
}

std::string to_string(Limit limit) {
  constexpr std::array<const char*, 4> names{"memory", "arithmetic", "launches", "dependence"};
  return names[static_cast<std::size_t>(limit)];
}

std::string to_string(const Explanation& explanation) {
  const Explanation& e = explanation;
  std::string text = fmt::format("kernel '{}' on {}\n", e.kernel, e.device);
  auto out = std::back_inserter(text);
  fmt::format_to(out, "schedule{}:{}\n", e.is_automatic ? " (automatic)" : "",
                 e.schedule.empty() ? " none" : "");
  for (const Step& step : e.schedule) {
    fmt::format_to(out, "  {}\n", to_string(step));
  }
  fmt::format_to(out, "work:     {}{} in {}, {}, {} launch{}\n", e.is_estimate ? "about " : "",
                 amount_text(e.operations, "op"), e.type, amount_text(e.bytes, "B"), e.launches,
                 e.launches == 1 ? "" : "es");
  fmt::format_to(out, "measured: {} a call, {}, {}\n", tuning::time_text(e.seconds),
                 amount_text(e.operations / e.seconds, "op/s"),
                 amount_text(e.bytes / e.seconds, "B/s"));
  fmt::format_to(out, "limits:   {} a launch, {}, {} at this size\n",
                 tuning::time_text(e.limits.launch_seconds),
                 amount_text(e.limits.operations_per_second, "op/s"),
                 amount_text(e.limits.bytes_per_second, "B/s"));
  fmt::format_to(out, "bound by: {}, at {:.0f}% of {}\n", to_string(e.bound_by),
                 100 * e.share_of_limit,
                 e.bound_by == Limit::dependence ? "the nearest limit" : "that limit");
  for (const std::string& note : e.notes) {
    fmt::format_to(out, "note: {}\n", note);
  }
  return text;
}

}  // namespace treadle
