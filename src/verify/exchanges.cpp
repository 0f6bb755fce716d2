#include <algorithm>

#include "treadle/analysis/accesses.hpp"
#include "treadle/analysis/dependences.hpp"
#include "verify/machine.hpp"

namespace treadle::verify {
namespace {

/// Those of the statement's loops that the schedule gives to the work items of a group, or to any
/// work items if `is_global`.
Symbols parallel_loops(const Kernel& scheduled, const Statement& statement, bool is_global) {
  Symbols loops = statement.within;
  std::erase_if(loops, [&](Symbol iname) {
    return std::ranges::none_of(scheduled.parts_of(iname), [&](Symbol part) {
      const Loop* loop = scheduled.find_loop(part);
      return loop != nullptr && loop->tag.is_hardware() &&
             (is_global || loop->tag.kind != TagKind::group);
    });
  });
  return loops;
}

/// Whether the statement alone fills an array temporary along `loops`, and another reads a
/// different element inside them.
bool hands_over(const Kernel& kernel, const Statement& statement, const Symbols& loops) {
  const Expr target = statement.targets.size() == 1 ? base_access(statement.targets[0]) : Expr{};
  if (!target.is(Op::subscript) || kernel.variable(target->name).is_argument() ||
      !mentions_any(target, loops) || kernel.writers_of(target->name).size() != 1 ||
      contains(read_names(statement), target->name)) {
    return false;
  }
  return std::ranges::any_of(kernel.users_of(target->name), [&](const Statement* reader) {
    return std::ranges::find_first_of(reader->within, loops) != reader->within.end() &&
           depends_on(kernel, reader->id, statement.id) &&
           std::ranges::any_of(accesses_of(kernel, *reader), [&](const Access& access) {
             return access.name() == target->name && access.expr != target;
           });
  });
}

}  // namespace

std::vector<Exchange> find_exchanges(const Kernel& kernel, const Kernel& scheduled) {
  std::vector<Exchange> exchanges;
  for (const Statement* statement : kernel.statements()) {
    const bool is_global = statement->kind == StatementKind::global_barrier;
    Symbols loops = parallel_loops(scheduled, *statement, is_global);
    if (!loops.empty() && (is_global || statement->kind == StatementKind::local_barrier ||
                           hands_over(kernel, *statement, loops))) {
      exchanges.push_back({statement, std::move(loops)});
    }
  }
  return exchanges;
}

Symbols loops_with_own_copy(const Machine& machine, const Variable& variable) {
  Symbols loops;
  if (machine.exchanges.empty() || variable.is_argument() || variable.initializer ||
      (variable.address_space != AddressSpace::automatic &&
       variable.address_space != AddressSpace::private_)) {
    return loops;
  }
  for (const Exchange& exchange : machine.exchanges) {
    std::ranges::for_each(exchange.loops, [&](Symbol iname) { add_unique(loops, iname); });
  }
  for (const Statement* user : machine.kernel.users_of(variable.name)) {
    std::erase_if(loops, [&](Symbol iname) {
      return !contains(user->within, iname) ||
             std::ranges::any_of(user->targets, [&](const Expr& target) {
               return base_access(target)->name == variable.name && mentions(target, iname);
             });
    });
  }
  return loops;
}

void add_exchanges(const Machine& machine, std::vector<Task>& tasks) {
  for (const auto& [statement, loops] : machine.exchanges) {
    const auto is_inside = [&loops = loops](Symbol iname) { return contains(loops, iname); };
    const std::size_t source =
        std::ranges::find(tasks, statement, &Task::statement) - tasks.begin();
    Task meeting{statement, tasks[source].nest, {source}, [] {}};
    std::erase_if(meeting.nest, is_inside);
    for (Task& task : tasks) {
      if (std::ranges::any_of(task.nest, is_inside)) {
        std::ranges::stable_partition(task.nest,
                                      [&](Symbol iname) { return contains(meeting.nest, iname); });
      }
      std::ranges::replace(task.after, source, tasks.size());
    }
    tasks.push_back(std::move(meeting));
  }
}

}  // namespace treadle::verify
