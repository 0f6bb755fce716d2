#include "transform/fixed/phases.hpp"

#include <algorithm>
#include <cmath>
#include <set>
#include <unordered_map>

#include "support/format.hpp"
#include "transform/editing.hpp"

namespace treadle::fixed {
namespace {

Expr add_hole(Instance& instance, Filling filling) {
  instance.holes.push_back(std::move(filling));
  return variable(hole_name(instance.holes.size() - 1));
}

/// One access that stands for `elements`, which have one pattern: a hole for each constant
/// subscript.
Expr with_holes(Instance& instance, const Exprs& elements, bool in_loop) {
  Exprs indices = elements.front()->operands;
  for (std::size_t axis = 0; axis < indices.size(); ++axis) {
    if (indices[axis].is(Op::integer)) {
      Filling filling{int32, in_loop, {}, fmt::format("{}.{}", elements.front()->name, axis)};
      for (const Expr& element : elements) {
        filling.values.emplace_back(static_cast<double>(element.operand(axis)->integer));
      }
      indices[axis] = add_hole(instance, std::move(filling));
    }
  }
  return with_operands(elements.front(), std::move(indices));
}

/// Gives each value that leaves its task a slot, and takes it back after the last use.
class Slots {
 public:
  Slots(const Column& column, const std::vector<Task>& tasks)
      : column_(column), uses_(column.nodes.size()) {
    for (const Task& task : tasks) {
      std::set<NodeId> own(task.nodes.begin(), task.nodes.end());
      own.insert(task.loop_rows.begin(), task.loop_rows.end());
      for (const NodeId id : own) {
        for (const NodeId operand : column.nodes[id].operands) {
          Use& use = uses_[operand];
          if (!own.contains(operand) && use.last != &task) {
            use.is_shared = use.last != nullptr && use.last->level == task.level;
            use.last = &task;
          }
        }
      }
    }
  }

  [[nodiscard]] const std::map<Scalar, std::int64_t>& counts() const { return counts_; }
  /// The last task that takes a value from memory; null if none does.
  [[nodiscard]] const Task* last_user(NodeId id) const { return uses_[id].last; }
  [[nodiscard]] bool is_last_alone(NodeId id) const { return !uses_[id].is_shared; }

  void begin(const Task& task) {
    released_.insert(released_.end(), own_.begin(), own_.end());
    own_.clear();
    if (present_ != nullptr && present_->level != task.level) {
      for (const NodeId id : std::exchange(released_, {})) {
        free_[type_of(id)].insert(uses_[id].slot);
      }
    }
    present_ = &task;
  }

  /// `is_kept` tells that the task will not need the slot again.
  Expr read(NodeId id, bool is_kept) {
    Use& use = uses_[id];
    if (use.last == present_ && !std::exchange(use.is_released, true)) {
      (is_kept && !use.is_shared ? own_ : released_).push_back(id);
    }
    return element_of(id);
  }

  Expr write(NodeId id) {
    const Scalar type = type_of(id);
    const auto reusable = std::ranges::find(own_, type, [&](NodeId old) { return type_of(old); });
    std::set<std::int64_t>& free = free_[type];
    if (reusable != own_.end()) {
      uses_[id].slot = uses_[*reusable].slot;
      own_.erase(reusable);
    } else {
      uses_[id].slot = free.empty() ? counts_[type]++ : free.extract(free.begin()).value();
    }
    return element_of(id);
  }

 private:
  struct Use {
    const Task* last = nullptr;
    bool is_shared = false;  ///< Another task of that level reads it too.
    bool is_released = false;
    std::int64_t slot = 0;
  };

  [[nodiscard]] Scalar type_of(NodeId id) const { return column_.nodes[id].type.scalar; }
  [[nodiscard]] Expr element_of(NodeId id) const {
    if (const DType type = column_.nodes[id].type; type.is_vector() || type.is_record()) {
      refuse(column_.kernel, fmt::format("values of type {} cannot pass between blocks", type));
    }
    return subscript(scratch_name(type_of(id)), {uses_[id].slot});
  }

  const Column& column_;
  std::vector<Use> uses_;
  const Task* present_ = nullptr;
  NodeIds own_;       ///< Read for the last time, by the present task alone.
  NodeIds released_;  ///< Free from the next level on.
  std::map<Scalar, std::set<std::int64_t>> free_;
  std::map<Scalar, std::int64_t> counts_;
};

using Loads = std::unordered_map<Expr, NodeId>;

/// Writes the code of one task.
class Coder {
 public:
  /// The only task's numbers are written in place, where they can be factored.
  Coder(const Column& column, const Task& task, Slots& slots, const Loads& loads,
        const OperatorTiling& tiling)
      : column_(column),
        task_(task),
        slots_(slots),
        loads_(loads),
        is_only_(tiling.rows == 0),
        fuses_(tiling.lane_tag != "vec") {}

  Phase run() && {
    slots_.begin(task_);
    sum_in_loop();
    for (const NodeId id : task_.nodes) {
      const Node& node = column_.nodes[id];
      locals_[id] =
          define(node.type, node.kind == Node::Kind::row ? row_of(node) : formula_of(node));
      store(id);
    }
    return {task_.level, std::move(code_), {std::move(instance_)}};
  }

 private:
  Expr define(DType type, Expr value, bool in_loop = false) {
    Expr local = variable(local_name(code_.locals.size()));
    code_.locals.push_back(type);
    code_.lines.push_back({local, std::move(value), in_loop});
    types_[local->name] = type;
    return local;
  }

  Expr number(Coefficient value, DType type) {
    return is_only_ ? literal_of(value, type) : add_hole(instance_, {type, false, {value}});
  }

  Expr place(const Expr& element) {
    return is_only_ ? element : with_holes(instance_, {element}, false);
  }

  Expr source_of(NodeId id, bool is_kept = true) {
    const Node& node = column_.nodes[id];
    return node.kind == Node::Kind::load ? node.expr : slots_.read(id, is_kept);
  }

  Expr fetch(NodeId id) {
    Expr& local = locals_[id];
    if (const Node& node = column_.nodes[id]; local.null()) {
      local = node.kind == Node::Kind::constant ? number(node.expr->number, node.type)
                                                : define(node.type, place(source_of(id)));
    }
    return local;
  }

  static DType coefficient_type(DType row, const std::vector<Coefficient>& values) {
    const bool is_real = std::ranges::all_of(values, [](Coefficient c) { return c.imag() == 0; });
    return is_real ? row.real_part() : row;
  }

  Expr formula_of(const Node& node) {
    Substitution operands;
    for (std::size_t k = 0; k < node.operands.size(); ++k) {
      operands[operand_name(k)] = fetch(node.operands[k]);
    }
    return substitute(node.expr, operands);
  }

  Expr row_of(const Node& node) {
    const DType type = coefficient_type(node.type, node.coefficients);
    const std::size_t first = node.continues ? 1 : 0;
    Expr total = node.continues ? fetch(node.operands.front()) : Expr();
    Row row{type};
    for (std::size_t k = first; k < node.operands.size(); ++k) {
      row.terms.push_back({node.coefficients[k], fetch(node.operands[k])});
    }
    if (is_only_ && !node.continues) {
      return write_row(row, [&](const Expr& expr) {
        const auto found = types_.find(expr->name);
        return found != types_.end() ? found->second : node.type;
      });
    }
    for (const auto& [coefficient, operand] : row.terms) {
      const Expr factor = number(coefficient, type);
      // A GPU's compiler would share equal products between rows, and run out of registers.
      const bool fuses =
          is_only_ && fuses_ && node.type.is_float() && types_[operand->name] == node.type;
      total = total.null() ? factor * operand
              : fuses      ? call("fma", {factor, operand, total})
                           : total + factor * operand;
    }
    return total;
  }

  void sum_in_loop() {
    if (task_.loop_rows.empty()) {
      return;
    }
    const NodeIds& operands = task_.loop_operands;
    instance_.steps = std::ssize(operands);
    for (const NodeId id : task_.loop_rows) {
      const Node& row = column_.nodes[id];
      locals_[id] = define(row.type, row.continues ? place(source_of(row.operands.front()))
                                                   : literal_of(0.0, row.type));
    }
    Exprs sources;
    std::unordered_map<NodeId, std::size_t> steps;
    for (const NodeId id : operands) {
      steps[id] = sources.size();
      sources.push_back(source_of(id, false));
    }
    const Expr operand =
        define(column_.nodes[operands.front()].type, with_holes(instance_, sources, true), true);
    for (const NodeId id : task_.loop_rows) {
      const Node& row = column_.nodes[id];
      std::vector<Coefficient> values(operands.size());
      for (std::size_t k = row.continues ? 1 : 0; k < row.operands.size(); ++k) {
        values[steps.at(row.operands[k])] += row.coefficients[k];
      }
      const DType type = coefficient_type(row.type, values);
      const Expr coefficient = add_hole(instance_, {type, true, std::move(values)});
      code_.lines.push_back({locals_[id], locals_[id] + coefficient * operand, true});
    }
    for (const NodeId id : task_.loop_rows) {
      store(id);
    }
  }

  /// An element's old value must have been read by the time it is overwritten.
  void read_before_writing(const Expr& element) {
    const auto load = loads_.find(element);
    const Task* reader = load != loads_.end() ? slots_.last_user(load->second) : nullptr;
    if (reader == &task_ && slots_.is_last_alone(load->second)) {
      fetch(load->second);
    } else if (reader != nullptr && reader->level >= task_.level) {
      refuse(column_.kernel,
             fmt::format("one block would overwrite '{}' before another reads it", element),
             "write the results to another array, or leave 'rows' at 0");
    }
  }

  void store(NodeId id) {
    const Expr value = locals_[id];
    for (const Expr& element : column_.nodes[id].stores) {
      read_before_writing(element);
      code_.lines.push_back({place(element), value});
    }
    if (slots_.last_user(id) != nullptr) {
      code_.lines.push_back({place(slots_.write(id)), value});
    }
  }

  const Column& column_;
  const Task& task_;
  Slots& slots_;
  const Loads& loads_;
  bool is_only_;
  bool fuses_;
  Code code_;
  Instance instance_;
  std::unordered_map<NodeId, Expr> locals_;
  std::unordered_map<Symbol, DType> types_;
};

bool may_share(const Phase& a, const Phase& b) {
  return a.code == b.code &&
         std::ranges::equal(a.instances.front().holes, b.instances.front().holes, {},
                            &Filling::type, &Filling::type);
}

std::size_t hash_of(const Phase& phase) {
  auto hash = static_cast<std::size_t>(phase.level);
  for (const Line& line : phase.code.lines) {
    hash = hash * 31 + line.value->hash;
  }
  return hash;
}

/// A phase for each set of coefficients, which then are literals, if a long phase has few sets.
std::vector<Phase> by_coefficients(Phase phase) {
  constexpr std::size_t most_sets = 3;
  constexpr std::size_t fewest_instances = 12;
  const auto agree = [](const Filling& a, const Filling& b) {
    return a.type.is_integer() || a.values == b.values;
  };
  std::vector<Phase> parts;
  const bool may_split =
      phase.instances.size() >= fewest_instances && phase.instances.front().steps == 0;
  for (std::size_t k = 0; may_split && k < phase.instances.size() && parts.size() <= most_sets;
       ++k) {
    const auto found = std::ranges::find_if(parts, [&](const Phase& part) {
      return std::ranges::equal(part.instances.front().holes, phase.instances[k].holes, agree);
    });
    (found != parts.end() ? *found : parts.emplace_back(Phase{phase.level, phase.code, {}}))
        .instances.push_back(phase.instances[k]);
  }
  return may_split && parts.size() <= most_sets ? parts : std::vector{std::move(phase)};
}

double work_of(const Phase& phase) {
  double work = 0;
  for (const Line& line : phase.code.lines) {
    for (const Instance& instance : phase.instances) {
      work += line.in_loop ? static_cast<double>(instance.steps) : line.value->depth;
    }
  }
  return work;
}

std::vector<Exprs> by_pattern(const Exprs& elements) {
  std::vector<Exprs> groups;
  std::unordered_map<Expr, std::size_t> places;
  for (const Expr& element : elements) {
    const std::size_t place = places.try_emplace(pattern_of(element), places.size()).first->second;
    groups.resize(places.size());
    groups[place].push_back(element);
  }
  return groups;
}

/// Gives each instance `count` of the elements from `next` on, evenly between the lines.
void prefetch_in(Phase& phase, const Exprs& elements, std::size_t& next, std::size_t count) {
  Exprs accesses(count);
  for (Instance& instance : phase.instances) {
    for (Expr& access : accesses) {
      access = with_holes(instance, {elements[std::min(next++, elements.size() - 1)]}, false);
    }
  }
  std::vector<Line> lines;
  const std::vector<Line>& old = phase.code.lines;
  for (std::size_t k = 0, placed = 0; k < old.size(); ++k) {
    for (; !old[k].in_loop && placed < count && placed * (old.size() - 1) <= k * count; ++placed) {
      lines.push_back({{}, accesses[placed]});
    }
    lines.push_back(old[k]);
  }
  phase.code.lines = std::move(lines);
}

}  // namespace

Symbol local_name(std::size_t index) { return fmt::format("#local{}", index); }
Symbol hole_name(std::size_t index) { return fmt::format("#hole{}", index); }
Symbol scratch_name(Scalar type) { return fmt::format("#scratch_{}", DType{type}); }

Phases group_into_phases(const Column& column, const std::vector<Task>& tasks,
                         const OperatorTiling& tiling) {
  Loads loads;
  for (NodeId id = 0; id < column.nodes.size(); ++id) {
    if (column.nodes[id].kind == Node::Kind::load) {
      loads[column.nodes[id].expr] = id;
    }
  }
  Slots slots(column, tasks);
  std::vector<Phase> phases;
  std::unordered_map<std::size_t, std::vector<std::size_t>> by_hash;
  for (const Task& task : tasks) {
    Phase phase = Coder(column, task, slots, loads, tiling).run();
    std::vector<std::size_t>& like = by_hash[hash_of(phase)];
    const auto found = std::ranges::find_if(like, [&](std::size_t k) {
      return phases[k].level == phase.level && may_share(phases[k], phase);
    });
    if (found != like.end()) {
      phases[*found].instances.push_back(std::move(phase.instances.front()));
    } else {
      like.push_back(phases.size());
      phases.push_back(std::move(phase));
    }
  }
  Phases result{{}, slots.counts()};
  for (Phase& phase : phases) {
    std::ranges::move(by_coefficients(std::move(phase)), std::back_inserter(result.phases));
  }
  return result;
}

void add_prefetches(std::vector<Phase>& phases, const Exprs& elements) {
  std::vector<std::pair<double, Phase*>> busiest;
  double total = 0;
  for (Phase& phase : phases) {
    total += busiest.emplace_back(work_of(phase), &phase).first;
  }
  std::ranges::stable_sort(busiest, std::greater(), &std::pair<double, Phase*>::first);
  for (const Exprs& like : by_pattern(elements)) {
    std::size_t next = 0;
    for (const auto& [work, phase] : busiest) {
      if (next < like.size()) {
        const double share = work / total * static_cast<double>(like.size()) /
                             static_cast<double>(phase->instances.size());
        prefetch_in(*phase, like, next, static_cast<std::size_t>(std::ceil(share)));
      }
    }
  }
}

}  // namespace treadle::fixed
