#include <algorithm>
#include <numeric>
#include <set>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "support/format.hpp"
#include "treadle/support/error.hpp"
#include "verify/machine.hpp"

namespace treadle::verify {
namespace {

using Numbers = std::vector<std::size_t>;

/// Orders tasks that share their outer loops. A part is one task that has no further loop, or
/// all those that share the next one.
class Level {
 public:
  Level(const std::vector<Task>& tasks, const Numbers& members, std::size_t depth) : tasks_(tasks) {
    std::unordered_map<Symbol, std::size_t> loops;
    for (const std::size_t task : members) {
      const Symbols& nest = tasks[task].nest;
      const std::size_t part = nest.size() > depth
                                   ? loops.emplace(nest[depth], parts_.size()).first->second
                                   : parts_.size();
      parts_.resize(std::max(parts_.size(), part + 1));
      parts_[part].push_back(task);
      pending_[task] = part;
    }
    waits_.resize(parts_.size());
    for (const std::size_t task : members) {
      for (const std::size_t earlier : tasks[task].after) {
        if (pending_.contains(earlier) && pending_[earlier] != pending_[task]) {
          waiting_[earlier].push_back(pending_[task]);
          ++waits_[pending_[task]];
        }
      }
    }
    for (std::size_t part = 0; part < parts_.size(); ++part) {
      if (waits_[part] == 0) {
        ready_.insert(part);
      }
    }
  }

  [[nodiscard]] bool is_done() const { return pending_.empty(); }

  /// The tasks of the next part. If every part waits for another, as many of one as can run.
  /// Empty if none can.
  Numbers next() {
    Numbers taken;
    if (!ready_.empty()) {
      taken = std::exchange(parts_[ready_.extract(ready_.begin()).value()], {});
    }
    for (std::size_t part = 0; taken.empty() && part < parts_.size(); ++part) {
      taken = take_runnable(parts_[part]);
    }
    for (const std::size_t task : taken) {
      pending_.erase(task);
      for (const std::size_t part : waiting_[task]) {
        if (--waits_[part] == 0) {
          ready_.insert(part);
        }
      }
    }
    return taken;
  }

 private:
  Numbers take_runnable(Numbers& part) {
    std::unordered_set<std::size_t> runnable;
    Numbers taken;
    for (const std::size_t task : part) {
      if (std::ranges::all_of(tasks_[task].after, [&](std::size_t earlier) {
            return !pending_.contains(earlier) || runnable.contains(earlier);
          })) {
        runnable.insert(task);
        taken.push_back(task);
      }
    }
    if (std::ranges::all_of(taken, [&](std::size_t task) { return waiting_[task].empty(); })) {
      return {};  // Cutting this loop would free no other.
    }
    std::erase_if(part, [&](std::size_t task) { return runnable.contains(task); });
    return taken;
  }

  const std::vector<Task>& tasks_;
  std::vector<Numbers> parts_;
  std::unordered_map<std::size_t, std::size_t> pending_;  ///< Each task's part.
  std::unordered_map<std::size_t, Numbers> waiting_;      ///< The parts that wait for a task.
  Numbers waits_;
  std::set<std::size_t> ready_;
};

/// Each task after those that it waits for, and otherwise by priority and then as listed.
Numbers sorted(const Machine& machine, const std::vector<Task>& tasks) {
  Numbers listed(tasks.size());
  std::iota(listed.begin(), listed.end(), 0);
  std::ranges::stable_sort(listed, std::greater{},
                           [&](std::size_t task) { return tasks[task].statement->priority; });
  Level level(tasks, listed, SIZE_MAX);
  Numbers order;
  while (!level.is_done()) {
    const Numbers next = level.next();
    if (next.empty()) {
      throw Error(ErrorCode::dependency_cycle,
                  fmt::format("kernel '{}': statements wait for each other", machine.kernel.name()),
                  "state their order with {dep=*...}, or pass seq_dependencies=True");
    }
    order.push_back(next.front());
  }
  return order;
}

Action compile_level(Machine& machine, std::vector<Task>& tasks, const Numbers& members,
                     std::size_t depth) {
  std::vector<Action> actions;
  for (Level level(tasks, members, depth); !level.is_done();) {
    const Numbers part = level.next();
    Task& first = tasks[part.at(0)];
    if (first.nest.size() == depth) {
      actions.push_back(std::move(first.action));
    } else {
      Scope scope{&machine, first.statement, first.nest};
      scope.nest.resize(depth + 1);
      actions.push_back(compile_loop(scope, compile_level(machine, tasks, part, depth + 1)));
    }
  }
  if (actions.size() == 1) {
    return std::move(actions.front());
  }
  return [actions = std::move(actions)] {
    for (const Action& action : actions) {
      action();
    }
  };
}

}  // namespace

Action compile_order(Machine& machine, std::vector<Task> tasks) {
  for (std::size_t task = 0; task < tasks.size(); ++task) {
    std::erase(tasks[task].after, task);
  }
  return compile_level(machine, tasks, sorted(machine, tasks), 0);
}

}  // namespace treadle::verify
