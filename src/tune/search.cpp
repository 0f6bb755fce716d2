#include "tune/search.hpp"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <optional>

#include "support/format.hpp"
#include "treadle/runtime/cache.hpp"
#include "treadle/support/error.hpp"
#include "treadle/verify/auto_test.hpp"
#include "tune/trial.hpp"

namespace treadle::tuning {
namespace {

/// The share of its time that a candidate must save to count as faster.
constexpr double clear_gain = 0.03;
constexpr double longest_measurement = 0.1;

class Search {
 public:
  Search(const CommandQueue& queue, const Candidates& candidates, const TuneOptions& options)
      : queue_(queue),
        candidates_(candidates),
        options_(options),
        duration_(std::clamp(options.budget / 100, 0.005, longest_measurement)),
        winner_(candidates.first),
        best_(candidates.start(winner_)) {
    for (const Array& output : best_.outputs) {
      expected_.push_back(output.copy().get());
    }
    progress_.first_seconds = progress_.best_seconds = time_call(best_.call, queue_, duration_);
  }

  /// Returns the largest budget that would have found no more; nothing if it was stopped.
  std::optional<double> run() {
    const std::vector<std::string> others = candidates_.others();
    progress_.candidates = others.size();
    while (report()) {
      if (progress_.tried == others.size()) {
        return HUGE_VAL;
      }
      if (progress_.tried >= candidates_.compulsory && progress_.elapsed >= options_.budget) {
        return options_.budget;
      }
      consider(others[progress_.tried++]);
    }
    return std::nullopt;
  }

  [[nodiscard]] const std::string& winner() const { return winner_; }

 private:
  [[nodiscard]] bool agrees(const Contender& contender) const {
    return std::ranges::equal(contender.outputs, expected_,
                              [](const Array& output, const HostArray& expected) {
                                return !find_mismatch(output.get(), expected);
                              });
  }

  /// In turn with the best, so that a change in the machine's speed favours neither.
  [[nodiscard]] std::optional<double> winning_time(const Contender& contender) const {
    constexpr int rounds = 3;
    constexpr double beyond_noise = 3;
    double seconds = time_call(contender.call, queue_, duration_ / rounds);
    if (seconds > beyond_noise * progress_.best_seconds) {
      return std::nullopt;
    }
    // To time a very slow call again would only spend the budget.
    const bool is_settled = progress_.best_seconds > std::max(beyond_noise * seconds, 1.0);
    for (int round = 0; !is_settled && round < rounds; ++round) {
      const double to_beat = time_call(best_.call, queue_, duration_ / rounds);
      seconds = time_call(contender.call, queue_, duration_ / rounds);
      if (seconds > (1 - clear_gain) * to_beat) {
        return std::nullopt;
      }
    }
    return seconds;
  }

  void consider(const std::string& candidate) {
    try {
      Contender contender = candidates_.start(candidate);
      // The comparison of large results takes far longer than a turn on a GPU, so it comes last.
      const Contender first_run{{}, copies_of(contender.outputs)};
      if (const auto seconds = winning_time(contender); seconds && agrees(first_run)) {
        progress_.best_seconds = *seconds;
        best_ = std::move(contender);
        winner_ = candidate;
      }
    } catch (const Error&) {
      return;  // It was refused, or failed to build or launch.
    }
  }

  [[nodiscard]] static std::vector<Array> copies_of(std::vector<Array> arrays) {
    for (Array& array : arrays) {
      array = array.copy();
    }
    return arrays;
  }

  bool report() {
    progress_.elapsed = watch_.seconds();
    if (options_.progress_bar) {
      constexpr double length = 24;
      const double share = std::max(
          static_cast<double>(progress_.tried + 1) / static_cast<double>(progress_.candidates + 1),
          progress_.elapsed / std::max(options_.budget, progress_.elapsed));
      fmt::print(stderr, "\r{} [{:<24}] {}/{}, {} a call (from {})   ", candidates_.name,
                 std::string(static_cast<std::size_t>(share * length), '#'), progress_.tried,
                 progress_.candidates, time_text(progress_.best_seconds),
                 time_text(progress_.first_seconds));
    }
    return !options_.keep_going || options_.keep_going(progress_);
  }

  const Stopwatch watch_;
  const CommandQueue& queue_;
  const Candidates& candidates_;
  const TuneOptions& options_;
  double duration_;
  std::string winner_;
  Contender best_;
  std::vector<HostArray> expected_;
  TuneProgress progress_;
};

}  // namespace

std::string search(const CommandQueue& queue, const Candidates& candidates,
                   const TuneOptions& options) {
  if (!(options.budget >= 0)) {
    throw Error(ErrorCode::argument_value,
                fmt::format("the budget is {}, but must be 0 or more seconds", options.budget));
  }
  const Device& device = queue.device();
  const CacheKey key{"tuned with a budget",
                     candidates.subject,
                     candidates.first,
                     device.id,
                     device.name,
                     device.driver_version,
                     std::to_string(device.target.cores)};
  // An entry is the budget that it stands for, and on the next lines the winner.
  const std::optional<std::string> known = options.remember ? load_cached(key) : std::nullopt;
  if (known && std::strtod(known->c_str(), nullptr) >= options.budget) {
    if (std::string winner = known->substr(known->find('\n') + 1); candidates.applies(winner)) {
      return winner;
    }
  }
  Search search(queue, candidates, options);
  const std::optional<double> budget = search.run();
  if (options.progress_bar) {
    fmt::print(stderr, "\n");
  }
  if (budget && options.remember) {
    store_cached(key, fmt::format("{}\n{}", *budget, search.winner()));
  }
  return search.winner();
}

}  // namespace treadle::tuning
