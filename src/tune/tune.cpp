#include "treadle/tune/tune.hpp"

#include <algorithm>
#include <cstdio>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "runtime/executor/plan.hpp"
#include "support/format.hpp"
#include "treadle/lower/lower.hpp"
#include "treadle/parse/kernel_file.hpp"
#include "treadle/runtime/cache.hpp"
#include "treadle/support/error.hpp"
#include "treadle/transform/registry.hpp"
#include "treadle/verify/auto_test.hpp"
#include "tune/trial.hpp"

namespace treadle {
namespace {

using tuning::Stopwatch;

/// The share of its time that a candidate must save to count as faster.
constexpr double clear_gain = 0.03;
constexpr double longest_measurement = 0.1;

/// The steps of the first schedule that passes the checks and also applies to `kernel`, which may
/// lack the types that some steps need.
std::vector<Step> automatic_steps(const Kernel& kernel, const schedule::Problem& problem) {
  const auto accept = [&](const Kernel& scheduled) {
    static_cast<void>(tuning::with_steps(kernel, scheduled.steps()));
    static_cast<void>(lower(scheduled, problem.target));
  };
  return schedule::choose(problem, accept).kernel.value_or(problem.kernel).steps();
}

struct Contender {
  Kernel kernel;  ///< The user's, with a schedule.
  BoundCall call;
  double seconds = 0;
};

class Search {
 public:
  Search(const Kernel& kernel, const CommandQueue& queue, const Arguments& arguments,
         const TuneOptions& options)
      : kernel_(kernel),
        plain_(has_schedule(kernel) ? without_schedule(kernel) : kernel),
        queue_(queue),
        options_(options),
        given_(tuning::own_copies(kernel, queue, arguments)),
        problem_(runtime::problem_of(plain_, queue, given_)),
        duration_(std::clamp(options.budget / 100, 0.005, longest_measurement)) {}

  Kernel run() {
    const CacheKey key = cache_key();
    if (const std::optional<Kernel> known = options_.remember ? recall(key) : std::nullopt) {
      return *known;
    }
    const bool is_complete = search();
    if (options_.progress_bar) {
      fmt::print(stderr, "\n");
    }
    if (is_complete && options_.remember) {
      const std::vector<Step> steps = best_->kernel.steps();
      const bool is_own = &best_->kernel.statements() == &kernel_.statements();
      store_cached(
          key, is_own ? own_schedule
                      : to_file_text({steps.begin() + std::ssize(plain_.steps()), steps.end()}));
    }
    return best_->kernel;
  }

 private:
  static constexpr const char* own_schedule = "own";

  [[nodiscard]] CacheKey cache_key() const {
    std::string sizes;
    for (const auto& [name, size] : problem_.sizes) {
      sizes += fmt::format("{}={} ", name, size);
    }
    const Device& device = queue_.device();
    return {
        "tuned",     canonical_text(kernel_), canonical_text(problem_.typed),     sizes, device.id,
        device.name, device.driver_version,   std::to_string(device.target.cores)};
  }

  [[nodiscard]] std::optional<Kernel> recall(const CacheKey& key) const {
    const std::optional<std::string> text = load_cached(key);
    if (!text || *text == own_schedule) {
      return text ? std::optional(kernel_) : std::nullopt;
    }
    try {
      Kernel kernel = plain_;
      for (const Step& step : parse_steps(*text)) {
        kernel = apply_step(kernel, step);
      }
      return kernel;
    } catch (const Error&) {
      return std::nullopt;  // Another version stored it.
    }
  }

  /// Runs the kernel once on fresh copies. Outputs that are left out start as zeros.
  [[nodiscard]] Contender start(const Kernel& kernel) const {
    Contender contender{kernel, Executor(kernel, {.auto_schedule = false})
                                    .bind(queue_, tuning::own_copies(kernel, queue_, given_))};
    for (const auto& [name, array] : contender.call.results().outputs) {
      if (std::ranges::count(given_, name, &Argument::name) == 0) {
        array.set(zeros_like(array));
      }
    }
    contender.call();
    queue_.finish();
    return contender;
  }

  [[nodiscard]] bool agrees(const Contender& contender) const {
    const auto& outputs = contender.call.results().outputs;
    return outputs.size() == expected_.size() &&
           std::ranges::equal(outputs, expected_,
                              [](const auto& output, const HostArray& expected) {
                                return !find_mismatch(output.second.get(), expected);
                              });
  }

  [[nodiscard]] std::vector<Kernel> candidates() const {
    std::vector<std::vector<Kernel>> lists;
    for (const schedule::Strategy* strategy : schedule::strategies()) {
      std::vector<Kernel>& list = lists.emplace_back();
      try {
        const std::optional<Kernel> usual = strategy->schedule(problem_);
        if (usual && strategy->rank != schedule::Rank::last_resort) {
          list.push_back(*usual);
        }
        for (const Kernel& other : strategy->candidates != nullptr ? strategy->candidates(problem_)
                                                                   : std::vector<Kernel>{}) {
          list.push_back(other);
        }
      } catch (const Error&) {
        continue;  // The strategy does not apply.
      }
    }
    std::vector<Kernel> all;
    std::set<std::string> seen{to_file_text(first_steps_)};
    for (const std::vector<Kernel>& list : lists) {
      std::ranges::copy_if(list, std::back_inserter(all), [&](const Kernel& kernel) {
        return seen.insert(to_file_text(kernel.steps())).second;
      });
    }
    return all;
  }

  void consider(const Kernel& scheduled) {
    try {
      Contender contender = start(tuning::with_steps(plain_, scheduled.steps()));
      if (!agrees(contender) ||
          tuning::time_call(contender.call, queue_, duration_ / 4) > 1.1 * best_->seconds) {
        return;
      }
      // In turn with the best, so that a change in the machine's speed favours neither.
      constexpr int rounds = 3;
      for (int round = 0; round < rounds; ++round) {
        best_->seconds = tuning::time_call(best_->call, queue_, duration_ / rounds);
        contender.seconds = tuning::time_call(contender.call, queue_, duration_ / rounds);
        if (contender.seconds > (1 - clear_gain) * best_->seconds) {
          return;
        }
      }
      best_ = std::make_unique<Contender>(std::move(contender));
    } catch (const Error&) {
      return;  // It was refused, or failed to build or launch.
    }
  }

  /// Returns false if it was stopped.
  bool search() {
    if (!has_schedule(kernel_)) {
      first_steps_ = automatic_steps(plain_, problem_);
    }
    best_ = std::make_unique<Contender>(
        start(has_schedule(kernel_) ? kernel_ : tuning::with_steps(plain_, first_steps_)));
    for (const auto& [name, array] : best_->call.results().outputs) {
      expected_.push_back(array.copy().get());
    }
    const std::vector<Kernel> others = candidates();
    TuneProgress progress{.candidates = others.size()};
    progress.first_seconds = best_->seconds = tuning::time_call(best_->call, queue_, duration_);
    while (report(progress)) {
      if (progress.tried == others.size() || progress.elapsed >= options_.budget) {
        return true;
      }
      consider(others[progress.tried++]);
    }
    return false;
  }

  bool report(TuneProgress& progress) const {
    progress.elapsed = watch_.seconds();
    progress.best_seconds = best_->seconds;
    if (options_.progress_bar) {
      constexpr double length = 24;
      const double share = std::max(
          static_cast<double>(progress.tried + 1) / static_cast<double>(progress.candidates + 1),
          progress.elapsed / std::max(options_.budget, progress.elapsed));
      fmt::print(stderr, "\r{} [{:<24}] {}/{}, {} a call (from {})   ", kernel_.name(),
                 std::string(static_cast<std::size_t>(share * length), '#'), progress.tried,
                 progress.candidates, tuning::time_text(progress.best_seconds),
                 tuning::time_text(progress.first_seconds));
    }
    return !options_.keep_going || options_.keep_going(progress);
  }

  const Stopwatch watch_;
  const Kernel& kernel_;
  const Kernel plain_;
  const CommandQueue& queue_;
  const TuneOptions& options_;
  const Arguments given_;
  const schedule::Problem problem_;
  double duration_;
  std::vector<Step> first_steps_;
  std::vector<HostArray> expected_;
  std::unique_ptr<Contender> best_;
};

}  // namespace

Kernel auto_schedule(const Kernel& kernel, const CommandQueue& queue, const Arguments& arguments) {
  if (has_schedule(kernel)) {
    return kernel;
  }
  return tuning::with_steps(kernel,
                            automatic_steps(kernel, runtime::problem_of(kernel, queue, arguments)));
}

Kernel tune(const Kernel& kernel, const CommandQueue& queue, const Arguments& arguments,
            const TuneOptions& options) {
  if (!(options.budget >= 0)) {
    throw Error(ErrorCode::argument_value,
                fmt::format("the budget is {}, but must be 0 or more seconds", options.budget));
  }
  return Search(kernel, queue, arguments, options).run();
}

}  // namespace treadle
