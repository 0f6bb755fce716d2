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
#include <optional>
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

/// Spins until `is_done` or for about `helpers_patience`, and tells which.
template <class Test>
bool spin_until(const Test& is_done) {
  constexpr int tests_between_yields = 2000;
  for (std::optional<std::chrono::steady_clock::time_point> end;; std::this_thread::yield()) {
    for (int k = 0; k < tests_between_yields; ++k) {
      if (is_done()) {
        return true;
      }
    }
    const auto now = std::chrono::steady_clock::now();
    end = end.value_or(now + helpers_patience);
    if (now > *end) {
      return false;
    }
  }
}

struct Job {
  std::int64_t count = 0;
  std::int64_t grain = 0;
  RangeFunction body = nullptr;
  const void* state = nullptr;

  [[nodiscard]] int threads() const {
    return static_cast<int>(std::min<std::int64_t>(thread_count(), (count - 1) / grain + 1));
  }
};

/// Where a caller's helpers wait a moment for its next job. Starting and joining TBB's tasks takes
/// over 2 microseconds. A cache line takes a tenth of that to reach another core, so all that a
/// helper needs is in one.
///
/// A thread starts on its own share of the indices, so that it meets the same data from call to
/// call, and then helps with the others'.
class Meeting {
 public:
  explicit Meeting(int threads) : seats_(threads), is_attended_(threads) {}

  /// Whether nobody attended the seat. Whoever takes it must see that `attend` runs for it.
  bool take_seat(int thread) {
    return !is_attended_[thread].load() && !is_attended_[thread].exchange(true);
  }

  void attend(int thread) {
    const auto is_offered = [&] { return seats_[thread].status.load() == Status::offered; };
    do {
      while (spin_until(is_offered)) {
        help(thread);
      }
      is_attended_[thread].store(false);
    } while (is_offered() && take_seat(thread));
  }

  /// Takes up the offer to this thread, unless the caller has withdrawn it.
  void help(int thread) {
    Seat& seat = seats_[thread];
    const auto* state = static_cast<const char*>(seat.state.load(std::memory_order_relaxed));
    for (int line = 0; line < 3; ++line) {
      __builtin_prefetch(state + line * line_bytes);
    }
    if (Status offered = Status::offered;
        seat.status.compare_exchange_strong(offered, Status::taken)) {
      work(thread, seat.is_divisible ? seat.threads : 1);
      seat.status.store(Status::idle);
      seat.status.notify_one();
    }
  }

  [[nodiscard]] bool is_open() const { return is_open_; }
  void open(const Job& job, int threads) {
    is_open_ = true;
    const std::int64_t each = job.count / threads;
    const std::int64_t longer = job.count % threads;
    for (int k = 0; k < threads; ++k) {
      Seat& seat = seats_[k];
      const std::int64_t first = each * k + std::min<std::int64_t>(k, longer);
      seat.next.store(first, std::memory_order_relaxed);
      seat.end = first + each + (k < longer ? 1 : 0);
      seat.grain = job.grain;
      seat.body = job.body;
      seat.state.store(job.state, std::memory_order_relaxed);
      seat.threads = threads;
      seat.is_divisible = each + (longer > 0 ? 1 : 0) > job.grain;
    }
    for (int k = 1; k < threads; ++k) {
      seats_[k].status.store(Status::offered, std::memory_order_release);
    }
    std::atomic_thread_fence(std::memory_order_seq_cst);  // Before looking who attends.
  }

  /// Does the caller's part and whatever no helper comes for, and waits for those at work.
  void finish() {
    const int threads = seats_[0].threads;
    work(0, threads);
    for (int k = 1; k < threads; ++k) {
      std::atomic<Status>& status = seats_[k].status;
      if (Status seen = status.load(); seen == Status::offered) {
        status.compare_exchange_strong(seen, Status::idle);
      }
      if (!spin_until([&] { return status.load() == Status::idle; })) {
        status.wait(Status::taken);
      }
    }
    is_open_ = false;
    if (failure_) {
      std::rethrow_exception(std::exchange(failure_, nullptr));
    }
  }

 private:
  static constexpr std::ptrdiff_t line_bytes = 64;

  enum class Status : int { idle, offered, taken };  // NOLINT(performance-enum-size): a futex.

  /// Processors fetch lines in pairs.
  struct alignas(2 * line_bytes) Seat {
    std::atomic<Status> status = Status::idle;
    int threads = 0;
    bool is_divisible = false;  ///< Whether the job's shares come in several pieces.
    std::atomic<std::int64_t> next = 0;
    std::int64_t end = 0;
    std::int64_t grain = 0;
    RangeFunction body = nullptr;
    std::atomic<const void*> state = nullptr;
  };

  /// Works through this many shares, from the thread's own.
  void work(int thread, int shares) {
    const int threads = seats_[thread].threads;
    try {
      for (int k = 0; k < shares; ++k) {
        use_up(seats_[(thread + k) % threads]);
      }
    } catch (...) {
      const std::scoped_lock lock(failure_mutex_);
      failure_ = std::current_exception();
    }
  }

  /// Taking half of what is left gives long ranges first, and short ones to end together.
  static void use_up(Seat& seat) {
    for (std::int64_t first = seat.next.load(std::memory_order_relaxed); first < seat.end;) {
      const std::int64_t left = seat.end - first;
      const std::int64_t last = first + (left <= seat.grain ? left : (left + 1) / 2);
      if (seat.next.compare_exchange_weak(first, last, std::memory_order_relaxed)) {
        seat.body(seat.state.load(std::memory_order_relaxed), first, last);
        first = last;
      }
    }
  }

  std::vector<Seat> seats_;
  std::vector<std::atomic<bool>> is_attended_;
  alignas(2 * line_bytes) bool is_open_ = false;  ///< Only the caller uses it.
  std::mutex failure_mutex_;
  std::exception_ptr failure_;
};

/// The workers of one calling thread. Having its own lets callers run side by side, and keeps the
/// application's own TBB tasks off a thread that is in the middle of a launch.
class Team {
 public:
  Team() : arena_(thread_count()), spreader_(arena_) {}

  void run(const Job& job) {
    if (meeting_->is_open()) {
      job.body(job.state, 0, job.count);  // A call from inside another.
      return;
    }
    const int threads = job.threads();
    meeting_->open(job, threads);
    bool has_woken = false;
    for (int thread = 1; thread < threads; ++thread) {
      if (meeting_->take_seat(thread)) {
        has_woken = true;
        spreader_.callers_cpu.store(sched_getcpu(), std::memory_order_relaxed);
        arena_.enqueue([meeting = meeting_, thread] { meeting->attend(thread); });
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
void run_on_new_threads(const Job& job) {
  Meeting meeting(job.threads());
  meeting.open(job, job.threads());
  std::vector<std::future<void>> helpers;
  for (int thread = 1; thread < job.threads(); ++thread) {
    helpers.push_back(std::async(std::launch::async, &Meeting::help, &meeting, thread));
  }
  meeting.finish();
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
  const Job job{count, grain, body, state};
  static const int depth_of_workers = fork_depth();
  if (fork_depth() != depth_of_workers) {
    run_on_new_threads(job);
    return;
  }
  const auto release = [](Team* unused) {
    // In a child, TBB would look for its workers' threads, whose stacks are gone.
    if (fork_depth() == depth_of_workers) {
      delete unused;
    }
  };
  thread_local const std::unique_ptr<Team, decltype(release)> team(new Team);
  team->run(job);
}

}  // namespace treadle
