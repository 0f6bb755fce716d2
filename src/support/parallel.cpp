#include "treadle/support/parallel.hpp"

#include <oneapi/tbb/blocked_range.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_arena.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <fstream>
#include <future>
#include <memory>
#include <thread>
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

/// TBB's workers do not survive a fork, and its locks may have been held across it.
void run_on_new_threads(std::int64_t count, std::int64_t grain, RangeFunction body,
                        const void* state) {
  const std::int64_t threads = std::min<std::int64_t>(thread_count(), (count - 1) / grain + 1);
  const std::int64_t chunk = std::max(grain / 2, count / (8 * threads)) + 1;
  std::atomic<std::int64_t> next = 0;
  const auto work = [&] {
    for (auto first = next.fetch_add(chunk); first < count; first = next.fetch_add(chunk)) {
      body(state, first, std::min(count, first + chunk));
    }
  };
  std::vector<std::future<void>> helpers(threads - 1);
  std::ranges::generate(helpers, [&] { return std::async(std::launch::async, work); });
  work();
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
  static const int depth_of_workers = fork_depth();
  if (fork_depth() != depth_of_workers) {
    run_on_new_threads(count, grain, body, state);
    return;
  }
  // An arena for each caller lets callers run side by side, and keeps the application's own TBB
  // tasks off a thread that is in the middle of a launch.
  const auto release = [](tbb::task_arena* unused) {
    // In a child, TBB would look for its workers' threads, whose stacks are gone.
    if (fork_depth() == depth_of_workers) {
      delete unused;
    }
  };
  thread_local const std::unique_ptr<tbb::task_arena, decltype(release)> arena(
      new tbb::task_arena(thread_count()));
  arena->execute([&] {
    tbb::parallel_for(tbb::blocked_range<std::int64_t>(0, count, grain),
                      [&](const auto& range) { body(state, range.begin(), range.end()); });
  });
}

}  // namespace treadle
