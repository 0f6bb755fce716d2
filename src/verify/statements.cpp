#include <algorithm>
#include <unordered_map>
#include <utility>

#include "analysis/typer.hpp"
#include "treadle/analysis/dependences.hpp"
#include "treadle/analysis/functions.hpp"
#include "treadle/analysis/types.hpp"
#include "verify/machine.hpp"

namespace treadle::verify {
namespace {

/// One target of an assignment, with room for its value until all have been computed.
struct Store {
  struct Part {
    Code value;
    void (*write)(std::byte*, Cell);
    std::int64_t offset;
    Cell held;
  };
  std::function<std::byte*()> address;
  std::vector<Part> parts{};
  std::byte* held_address = nullptr;
};

Store compile_store(const Scope& scope, const Expr& target, Codes values, DType type) {
  Place place = compile_place(scope, target);
  values = converted(std::move(values), type, place.type);
  Store store{std::move(place.address)};
  for (const Leaf& leaf : leaves_of(place.type)) {
    store.parts.push_back(
        {std::move(values.at(store.parts.size())), codec_of(leaf.type).store, leaf.offset, {}});
  }
  return store;
}

Action compile_assignment(const Scope& scope, const Exprs& values) {
  const Exprs& targets = scope.statement->targets;
  Accumulator right;
  if (values.front().is(Op::reduce)) {
    right = compile_reduction(scope, values.front());
  } else {
    for (const Expr& value : values) {
      right.types.push_back(value->type);
      right.results.push_back(compile(scope, value));
    }
  }
  std::vector<Store> stores;
  for (std::size_t k = 0; k < targets.size(); ++k) {
    stores.push_back(
        compile_store(scope, targets[k], std::move(right.results.at(k)), right.types[k]));
  }
  return [stores = std::move(stores)]() mutable {
    for (Store& store : stores) {
      store.held_address = store.address();
      for (Store::Part& part : store.parts) {
        part.held = part.value();
      }
    }
    for (const Store& store : stores) {
      for (const Store::Part& part : store.parts) {
        part.write(store.held_address + part.offset, part.held);
      }
    }
  };
}

Action guarded(const Scope& scope, Action action) {
  const Exprs& predicates = scope.statement->predicates;
  if (predicates.empty()) {
    return action;
  }
  const Expr condition = with_exact_indices(scope.machine->kernel, all_of(predicates));
  return [holds = converted(compile(scope, condition), condition->type, boolean).front(),
          action = std::move(action)] {
    if (holds().integer != 0) {
      action();
    }
  };
}

class TaskList {
 public:
  explicit TaskList(Machine& machine) : machine_(machine), kernel_(machine.kernel) {
    for (const Statement* statement : kernel_.statements()) {
      numbers_[statement->id] = tasks_.size();
      tasks_.push_back({statement, reference_nest(kernel_, *statement), {}, [] {}});
    }
  }

  std::vector<Task> compile_all() && {
    for (const Statement* statement : kernel_.statements()) {
      add(*statement);
    }
    return std::move(tasks_);
  }

 private:
  void add(const Statement& statement) {
    const std::size_t number = numbers_[statement.id];
    earlier_.clear();
    std::vector<std::size_t> updates;
    for (const Symbol id : statement.depends_on) {
      if (numbers_.contains(id)) {
        earlier_.push_back(numbers_[id]);
      }
    }
    if (statement.kind == StatementKind::assign) {
      outside_.clear();
      const Scope scope{&machine_, &statement, tasks_[number].nest, &outside_};
      Exprs values = results_of(statement.value);
      for (Expr& value : values) {
        value = with_exact_indices(kernel_, value);
        share_loops(scope, value, updates);
      }
      tasks_[number].action = guarded(scope, compile_assignment(scope, values));
    }
    tasks_[number].after = updates.empty() ? earlier_ : updates;
  }

  /// A statement that writes, inside the loops of a reduction in `expr`, what the reduction reads.
  [[nodiscard]] const Statement* writer_in_own_loops(const Expr& expr) const {
    const Statement* found = nullptr;
    visit(expr, [&](const Expr& node) {
      for (const Symbol name : node.is(Op::reduce) ? free_names(node) : Symbols{}) {
        for (const Statement* writer : kernel_.writers_of(name)) {
          if (std::ranges::find_first_of(writer->within, node->inames) != writer->within.end()) {
            found = writer;
          }
        }
      }
    });
    return found;
  }

  /// Makes tasks of the reductions that must be updated in a loop with other statements, and
  /// adds them to `after`.
  void share_loops(const Scope& scope, const Expr& expr, std::vector<std::size_t>& after) {
    if (!expr.is(Op::reduce)) {
      for (const Expr& operand : expr->operands) {
        share_loops(scope, operand, after);
      }
    } else if (const Statement* writer = writer_in_own_loops(expr);
               writer != nullptr && !outside_.contains(expr)) {
      Scope inner = inside(scope, expr);
      // The loops that the two share go outside, in the writer's order.
      const Symbols shared = tasks_[numbers_[writer->id]].nest;
      std::ranges::stable_sort(inner.nest, {},
                               [&](Symbol iname) { return std::ranges::find(shared, iname); });
      const bool is_nested = std::equal(scope.nest.begin(), scope.nest.end(), inner.nest.begin());
      std::vector<std::size_t> before_update;
      for (const Expr& operand : expr->operands) {
        share_loops(inner, operand, before_update);
      }
      const Accumulator& accumulator = outside_[expr] = make_accumulator(
          scope, expr, is_nested && machine_.exchanges.empty() ? Symbols{} : scope.nest);
      before_update = before_update.empty() ? earlier_ : before_update;
      before_update.push_back(tasks_.size());
      tasks_.push_back({scope.statement, scope.nest, {}, accumulator.reset});
      after.push_back(tasks_.size());
      tasks_.push_back(
          {scope.statement, inner.nest, before_update, guarded(inner, accumulator.update)});
    }
  }

  Machine& machine_;
  const Kernel& kernel_;
  std::vector<Task> tasks_;
  std::vector<std::size_t> earlier_;  ///< What the present statement depends on.
  std::unordered_map<Symbol, std::size_t> numbers_;
  std::unordered_map<Expr, Accumulator> outside_;
};

}  // namespace

Action compile_statements(Machine& machine) {
  std::vector<Task> tasks = TaskList(machine).compile_all();
  add_exchanges(machine, tasks);
  return compile_order(machine, std::move(tasks));
}

}  // namespace treadle::verify
