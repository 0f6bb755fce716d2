#include "treadle/support/parallel.hpp"

#include <oneapi/tbb/task_arena.h>
#include <oneapi/tbb/task_scheduler_observer.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <exception>
#include <fstream>
#include <future>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "support/environment.hpp"

namespace treadle {
namespace {

int allowed_cores(pid_t process) {
  cpu_set_t cores;
  return sched_getaffinity(process, sizeof cores, &cores) == 0
             ? CPU_COUNT(&cores)
             : static_cast<int>(std::thread::hardware_concurrency());
}

/// The cores' worth of time that a container may use, which its affinity does not show.
std::int64_t quota_of_cores() {
  std::ifstream file("/sys/fs/cgroup/cpu.max");
  std::int64_t quota = 0;
  std::int64_t period = 0;
  return file >> quota >> period && period > 0 ? (quota + period - 1) / period : CPU_SETSIZE;
}

int choose_thread_count() {
  const int own = std::max(1, allowed_cores(0));
  // A launcher may have bound this rank already, so the share is taken from what the first
  // process of the machine or container may use.
  const std::int64_t share =
      std::min<std::int64_t>(std::max(own, allowed_cores(1)), quota_of_cores()) /
      local_rank().count;
  return static_cast<int>(std::clamp<std::int64_t>(
      environment_number("TREADLE_NUM_THREADS", 1).value_or(share), 1, own));
}

/// The indices of one call, with a share for each thread. A thread starts on its own share, so
/// that it meets the same data from call to call, and then helps with the others'.
class Shares {
 public:
  Shares(std::int64_t count, std::int64_t grain, RangeFunction body, const void* state)
      : threads(static_cast<int>(std::min<std::int64_t>(thread_count(), (count - 1) / grain + 1))),
        least_(grain),
        body_(body),
        state_(state),
        shares_(threads) {
    for (int k = 0; k < threads; ++k) {
      const auto boundary = [&](int share) {
        return count / threads * share + std::min<std::int64_t>(share, count % threads);
      };
      shares_[k].next.store(boundary(k), std::memory_order_relaxed);
      shares_[k].end = boundary(k + 1);
    }
  }

  void work(int thread) {
    for (int k = 0; k < threads; ++k) {
      Share& share = shares_[(thread + k) % threads];
      // Taking half of what is left gives long ranges first, and short ones to end together.
      for (std::int64_t first = share.next.load(std::memory_order_relaxed); first < share.end;) {
        const std::int64_t left = share.end - first;
        const std::int64_t last = first + (left <= least_ ? left : (left + 1) / 2);
        if (share.next.compare_exchange_weak(first, last, std::memory_order_relaxed)) {
          body_(state_, first, last);
          first = last;
        }
      }
    }
  }

  const int threads;

 private:
  struct alignas(64) Share {
    std::atomic<std::int64_t> next;
    std::int64_t end;
  };

  std::int64_t least_;
  RangeFunction body_;
  const void* state_;
  std::vector<Share> shares_;
};

/// Spins until `is_done` or for about `patience`, and tells which.
template <class Test>
bool spin_until(const Test& is_done, std::chrono::microseconds patience) {
  constexpr int tests_between_yields = 2000;
  for (const auto end = std::chrono::steady_clock::now() + patience;; std::this_thread::yield()) {
    for (int k = 0; k < tests_between_yields; ++k) {
      if (is_done()) {
        return true;
      }
    }
    if (std::chrono::steady_clock::now() > end) {
      return false;
    }
  }
}

/// Where a caller's helpers wait a moment for its next call. Starting and joining TBB's tasks
/// takes over 2 microseconds, which is a third of a small kernel.
class Meeting {
 public:
  explicit Meeting(int threads) : seats_(threads) {}

  /// Whether the seat was free. Whoever takes it must see that `help` runs for it.
  bool take_seat(int thread) { return !seats_[thread].load() && !seats_[thread].exchange(true); }

  void help(int thread) {
    std::uint64_t seen = 0;
    const auto is_new = [&] { return calls_.load() != seen; };
    do {
      while (spin_until(is_new, patience)) {
        seen = calls_.load();
        ++inside_;
        work(thread);
        --inside_;
        inside_.notify_one();
      }
      seats_[thread].store(false);
    } while (is_new() && take_seat(thread));
  }

  [[nodiscard]] bool is_open() const { return shares_.load(std::memory_order_relaxed) != nullptr; }
  void open(Shares& shares) {
    shares_.store(&shares);
    ++calls_;
  }

  /// Does the caller's part and whatever no helper comes for, and waits for those at work.
  void finish() {
    work(0);
    shares_.store(nullptr);
    spin_until([&] { return inside_.load() == 0; }, patience);
    for (int count = inside_.load(); count != 0; count = inside_.load()) {
      inside_.wait(count);
    }
    if (failure_) {
      std::rethrow_exception(std::exchange(failure_, nullptr));
    }
  }

 private:
  static constexpr std::chrono::microseconds patience{100};

  void work(int thread) {
    try {
      if (Shares* shares = shares_.load(); shares != nullptr && thread < shares->threads) {
        shares->work(thread);
      }
    } catch (...) {
      const std::scoped_lock lock(failure_mutex_);
      failure_ = std::current_exception();
    }
  }

  alignas(64) std::atomic<Shares*> shares_ = nullptr;
  std::atomic<std::uint64_t> calls_ = 0;
  std::atomic<int> inside_ = 0;  ///< Helpers that may be reading `shares_`.
  alignas(64) std::vector<std::atomic<bool>> seats_;
  std::mutex failure_mutex_;
  std::exception_ptr failure_;
};

/// The workers of one calling thread. Having its own lets callers run side by side, and keeps the
/// application's own TBB tasks off a thread that is in the middle of a launch.
class Team {
 public:
  Team() : arena_(thread_count()), spreader_(arena_) {}

  void run(Shares& shares) {
    if (meeting_->is_open()) {
      shares.work(0);  // A call from inside another.
      return;
    }
    if (const int cpu = sched_getcpu();
        spreader_.callers_cpu.load(std::memory_order_relaxed) != cpu) {
      spreader_.callers_cpu.store(cpu, std::memory_order_relaxed);
    }
    meeting_->open(shares);
    bool has_woken = false;
    for (int thread = 1; thread < shares.threads; ++thread) {
      if (meeting_->take_seat(thread)) {
        has_woken = true;
        arena_.enqueue([meeting = meeting_, thread] { meeting->help(thread); });
      }
    }
    if (has_woken) {
      std::this_thread::yield();  // A worker that woke on this core must run to move itself.
    }
    meeting_->finish();
  }

 private:
  /// Linux often wakes a worker on the core of the thread that woke it, and leaves it there.
  struct Spreader : tbb::task_scheduler_observer {
    explicit Spreader(tbb::task_arena& arena) : task_scheduler_observer(arena) { observe(); }
    ~Spreader() override { observe(false); }

    void on_scheduler_entry(bool is_worker) override {
      cpu_set_t allowed;
      if (const int cpu = sched_getcpu(); is_worker &&
                                          cpu == callers_cpu.load(std::memory_order_relaxed) &&
                                          sched_getaffinity(0, sizeof allowed, &allowed) == 0) {
        cpu_set_t others = allowed;
        CPU_CLR(cpu, &others);
        sched_setaffinity(0, sizeof others, &others);
        sched_setaffinity(0, sizeof allowed, &allowed);
      }
    }

    std::atomic<int> callers_cpu = -1;
  };

  tbb::task_arena arena_;
  Spreader spreader_;
  std::shared_ptr<Meeting> meeting_ = std::make_shared<Meeting>(thread_count());
};

/// TBB's workers do not survive a fork, and its locks may have been held across it.
void run_on_new_threads(Shares& shares) {
  std::vector<std::future<void>> helpers;
  for (int thread = 1; thread < shares.threads; ++thread) {
    helpers.push_back(std::async(std::launch::async, &Shares::work, &shares, thread));
  }
  shares.work(0);
  for (auto& helper : helpers) {
    helper.get();
  }
}

}  // namespace

int thread_count() {
  static const int count = choose_thread_count();
  return count;
}

void parallel_for(std::int64_t count, std::int64_t grain, RangeFunction body, const void* state) {
  grain = std::max<std::int64_t>(grain, 1);
  if (count <= grain || thread_count() == 1) {
    if (count > 0) {
      body(state, 0, count);
    }
    return;
  }
  Shares shares(count, grain, body, state);
  static const int depth_of_workers = fork_depth();
  if (fork_depth() != depth_of_workers) {
    run_on_new_threads(shares);
    return;
  }
  const auto release = [](Team* unused) {
    // In a child, TBB would look for its workers' threads, whose stacks are gone.
    if (fork_depth() == depth_of_workers) {
      delete unused;
    }
  };
  thread_local const std::unique_ptr<Team, decltype(release)> team(new Team);
  team->run(shares);
}

}  // namespace treadle
