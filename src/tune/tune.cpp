#include "treadle/tune/tune.hpp"

#include <algorithm>
#include <set>
#include <string>

#include "runtime/executor/plan.hpp"
#include "support/format.hpp"
#include "treadle/lower/lower.hpp"
#include "treadle/parse/kernel_file.hpp"
#include "treadle/support/error.hpp"
#include "treadle/transform/registry.hpp"
#include "tune/search.hpp"
#include "tune/trial.hpp"

namespace treadle {
namespace {

/// The candidate that is the kernel as it was given. The others are steps.
constexpr const char* own_schedule = "own";

/// The steps of the first schedule that passes the checks and also applies to `kernel`, which may
/// lack the types that some steps need.
std::vector<Step> automatic_steps(const Kernel& kernel, const schedule::Problem& problem) {
  const auto accept = [&](const Kernel& scheduled) {
    static_cast<void>(tuning::with_steps(kernel, scheduled.steps()));
    static_cast<void>(lower(scheduled, problem.target));
  };
  return schedule::choose(problem, accept).kernel.value_or(problem.kernel).steps();
}

/// What the strategies offer, each once, without `automatic`.
std::vector<std::string> other_schedules(const schedule::Problem& problem,
                                         const std::string& automatic) {
  std::vector<std::string> all;
  std::set<std::string> seen{automatic};
  const auto add = [&](const Kernel& kernel) {
    if (const auto [text, is_new] = seen.insert(to_file_text(kernel.steps())); is_new) {
      all.push_back(*text);
    }
  };
  for (const schedule::Strategy* strategy : schedule::strategies()) {
    try {
      const std::optional<Kernel> usual = strategy->schedule(problem);
      if (usual && strategy->rank != schedule::Rank::last_resort) {
        add(*usual);
      }
      if (strategy->candidates != nullptr) {
        std::ranges::for_each(strategy->candidates(problem), add);
      }
    } catch (const Error&) {
      continue;  // The strategy does not apply.
    }
  }
  return all;
}

/// Runs the kernel once on fresh copies. Outputs that are left out start as zeros.
tuning::Contender start(const Kernel& kernel, const CommandQueue& queue, const Arguments& given) {
  const BoundCall call = Executor(kernel, {.auto_schedule = false})
                             .bind(queue, tuning::own_copies(kernel, queue, given));
  tuning::Contender contender{call, {}};
  for (const auto& [name, array] : call.results().outputs) {
    if (std::ranges::count(given, name, &Argument::name) == 0) {
      array.set(zeros_like(array));
    }
    contender.outputs.push_back(array);
  }
  call();
  queue.finish();
  return contender;
}

}  // namespace

Kernel auto_schedule(const Kernel& kernel, const CommandQueue& queue, const Arguments& arguments,
                     const std::optional<Target>& target) {
  if (has_schedule(kernel)) {
    return kernel;
  }
  schedule::Problem problem = runtime::problem_of(kernel, queue, arguments);
  problem.target = target.value_or(problem.target);
  return tuning::with_steps(kernel, automatic_steps(kernel, problem));
}

Kernel tune(const Kernel& kernel, const CommandQueue& queue, const Arguments& arguments,
            const TuneOptions& options) {
  const bool has_own = has_schedule(kernel);
  const Kernel plain = has_own ? without_schedule(kernel) : kernel;
  const Arguments given = tuning::own_copies(kernel, queue, tuning::with_inputs(kernel, arguments));
  const schedule::Problem problem = runtime::problem_of(plain, queue, given);
  // Tags that were given in `make_kernel` stay, and leave nothing to choose.
  const bool is_open = !has_schedule(plain);
  const std::string automatic = is_open ? to_file_text(automatic_steps(plain, problem)) : "";
  const auto kernel_of = [&](const std::string& candidate) {
    return candidate == own_schedule ? kernel : tuning::with_steps(plain, parse_steps(candidate));
  };
  const auto others = [&] {
    std::vector<std::string> all =
        is_open ? other_schedules(problem, automatic) : std::vector<std::string>{};
    if (has_own && is_open) {
      all.insert(all.begin(), automatic);
    }
    return all;
  };
  const auto applies = [&](const std::string& candidate) {
    try {
      return kernel_of(candidate).name() == kernel.name();
    } catch (const Error&) {
      return false;
    }
  };
  std::string subject = canonical_text(kernel) + canonical_text(problem.typed);
  for (const auto& [name, size] : problem.sizes) {
    subject += fmt::format("{}={} ", name, size);
  }
  return kernel_of(tuning::search(
      queue,
      {.name = kernel.name(),
       .subject = subject,
       .first = has_own ? own_schedule : automatic,
       .others = others,
       .compulsory = has_own ? 1U : 0U,
       .start = [&](const std::string& each) { return start(kernel_of(each), queue, given); },
       .applies = applies},
      options));
}

}  // namespace treadle
