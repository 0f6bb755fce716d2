#include "transform/fixed/tasks.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "transform/fixed/blocks.hpp"
#include "transform/fixed/components.hpp"

namespace treadle::fixed {
namespace {

constexpr std::size_t few_uses = 8;

class Cutter {
 public:
  Cutter(Column& column, const OperatorTiling& tiling) : column_(column), tiling_(tiling) {}

  std::vector<Task> run() && {
    const std::vector<int> depths = column_.depths();
    std::map<int, NodeIds> arithmetic;
    std::map<int, std::map<Scalar, NodeIds>> rows;
    int deepest = 0;
    for (const NodeId id : column_.needed()) {
      const Node& node = column_.nodes[id];
      deepest = std::max(deepest, depths[id]);
      if (node.kind == Node::Kind::row) {
        rows[depths[id]][node.type.scalar].push_back(id);
      } else if (!node.is_leaf()) {
        arithmetic[depths[id]].push_back(id);
      }
    }
    for (int depth = 0; depth <= deepest; ++depth) {
      const std::size_t first_block = tasks_.size();
      for (auto& entry : rows[depth]) {
        std::ranges::sort(entry.second);
        add_operator(entry.second);
      }
      add_arithmetic(arithmetic[depth], first_block);
    }
    std::ranges::stable_sort(tasks_, {}, &Task::level);
    return std::move(tasks_);
  }

 private:
  void add(Task task) {
    tasks_.push_back(std::move(task));
    claim(tasks_.back().loop_rows, tasks_.size() - 1);
    claim(tasks_.back().nodes, tasks_.size() - 1);
  }

  void claim(const NodeIds& nodes, std::size_t task) {
    for (const NodeId id : nodes) {
      task_of_[id] = task;
    }
  }

  /// The first level at which the operands of `nodes` from other tasks exist.
  [[nodiscard]] int level_after(const NodeIds& nodes) const {
    int level = 0;
    for (const NodeId id : nodes) {
      for (const NodeId operand : column_.nodes[id].operands) {
        if (const auto found = task_of_.find(operand); found != task_of_.end()) {
          level = std::max(level, tasks_[found->second].level + 1);
        }
      }
    }
    return level;
  }

  /// Whether a loop can read all of `operands` where they are, and that is worth it.
  [[nodiscard]] bool may_read_in_place(const NodeIds& operands,
                                       const std::vector<Block>& blocks) const {
    std::size_t reads = 0;
    bool has_loop = false;
    for (const Block& block : blocks) {
      reads += block.columns.size();
      has_loop = has_loop || !block.is_small;
    }
    const Node& first = column_.nodes[operands.front()];
    const auto fits = [&](NodeId id) {
      const Node& node = column_.nodes[id];
      if (node.kind == Node::Kind::load && column_.kernel.is_written(node.expr->name)) {
        return false;
      }
      return !has_loop || (node.kind == Node::Kind::load && first.kind == Node::Kind::load &&
                           pattern_of(node.expr) == pattern_of(first.expr));
    };
    return reads < static_cast<std::size_t>(tiling_.pack_from) * operands.size() &&
           std::ranges::all_of(operands, fits);
  }

  /// Makes every operand a value of a task, with the rows' type.
  void pack(const NodeIds& rows, NodeIds& operands) {
    const DType type = column_.nodes[rows.front()].type;
    std::map<NodeId, NodeId> copies;
    for (NodeId& operand : operands) {
      if (column_.nodes[operand].is_leaf() || column_.nodes[operand].type != type) {
        const NodeId copy = column_.add_copy(operand, type);
        add({.level = level_after({copy}), .nodes = {copy}});
        operand = copies[operand] = copy;
      }
    }
    for (const NodeId row : rows) {
      for (NodeId& operand : column_.nodes[row].operands) {
        operand = copies.contains(operand) ? copies[operand] : operand;
      }
    }
  }

  /// The operands of `rows`: loads by their places, so that like blocks look alike.
  [[nodiscard]] NodeIds operands_of(const NodeIds& rows) const {
    std::set<std::pair<Shape, NodeId>> sorted;
    for (const NodeId row : rows) {
      for (const NodeId id : column_.nodes[row].operands) {
        Shape place;
        if (const Node& node = column_.nodes[id]; node.kind == Node::Kind::load) {
          for (const Expr& index : node.expr->operands) {
            place.push_back(as_integer(index).value_or(0));
          }
        }
        sorted.emplace(std::move(place), id);
      }
    }
    NodeIds operands;
    std::ranges::transform(sorted, std::back_inserter(operands), &std::pair<Shape, NodeId>::second);
    return operands;
  }

  [[nodiscard]] std::vector<Support> supports_of(const NodeIds& rows,
                                                 const NodeIds& operands) const {
    std::vector<std::size_t> column_of(column_.nodes.size());
    for (std::size_t k = 0; k < operands.size(); ++k) {
      column_of[operands[k]] = k;
    }
    std::vector<Support> supports;
    for (const NodeId row : rows) {
      std::set<std::size_t> columns;
      for (const NodeId operand : column_.nodes[row].operands) {
        columns.insert(column_of[operand]);
      }
      supports.emplace_back(columns.begin(), columns.end());
    }
    return supports;
  }

  void add_operator(const NodeIds& rows) {
    NodeIds operands = operands_of(rows);
    const std::vector<Block> blocks =
        find_blocks(supports_of(rows, operands), static_cast<std::size_t>(tiling_.rows));
    if (!may_read_in_place(operands, blocks)) {
      pack(rows, operands);
    }
    const int first_level = level_after(rows);
    std::vector<NodeIds> used(blocks.size());
    std::vector<std::vector<NodeIds>> sets(rows.size());
    for (std::size_t k = 0; k < blocks.size(); ++k) {
      for (const std::size_t column : blocks[k].columns) {
        used[k].push_back(operands[column]);
      }
      for (const std::size_t row : blocks[k].rows) {
        sets[row].push_back(used[k]);
      }
    }
    std::vector<NodeIds> parts;
    for (std::size_t row = 0; row < rows.size(); ++row) {
      std::ranges::reverse(parts.emplace_back(column_.cut_row(rows[row], sets[row])));
    }
    for (std::size_t k = 0; k < blocks.size(); ++k) {
      NodeIds nodes;
      for (const std::size_t row : blocks[k].rows) {
        nodes.push_back(parts[row].back());
        parts[row].pop_back();
      }
      const int level = first_level + blocks[k].pass;
      if (blocks[k].is_small) {
        add({.level = level, .nodes = std::move(nodes)});
      } else if (tiling_.instruction.empty()) {
        add({level, std::move(nodes), used[k]});
      } else {
        std::ranges::for_each(nodes, [&](NodeId row) { add({level, {row}, used[k]}); });
      }
    }
  }

  /// The block from `first_block` on that gives `nodes` all their operands of that depth, if any.
  [[nodiscard]] std::optional<std::size_t> sole_block(const NodeIds& nodes,
                                                      std::size_t first_block) const {
    std::set<std::size_t> sources;
    int level = 0;
    for (const NodeId id : nodes) {
      for (const NodeId operand : column_.nodes[id].operands) {
        const auto found = task_of_.find(operand);
        if (found != task_of_.end() && found->second >= first_block) {
          sources.insert(found->second);
        } else if (found != task_of_.end()) {
          level = std::max(level, tasks_[found->second].level + 1);
        }
      }
    }
    const bool is_sole = sources.size() == 1 && tasks_[*sources.begin()].level >= level;
    return is_sole ? std::optional(*sources.begin()) : std::nullopt;
  }

  void add_arithmetic(const NodeIds& nodes, std::size_t first_block) {
    std::map<NodeId, std::size_t> places;
    std::map<NodeId, std::size_t> uses;
    for (const NodeId id : nodes) {
      for (const NodeId operand : column_.nodes[id].operands) {
        ++uses[operand];
      }
    }
    Components components(nodes.size());
    for (std::size_t k = 0; k < nodes.size(); ++k) {
      places[nodes[k]] = k;
      for (const NodeId operand : column_.nodes[nodes[k]].operands) {
        // The few that share an operand go together, so that it is fetched once.
        if (places.contains(operand) || uses[operand] <= few_uses) {
          components.connect(k, places.try_emplace(operand, k).first->second);
        }
      }
    }
    std::vector<NodeIds> separate;
    for (const std::vector<std::size_t>& component : components.list()) {
      NodeIds members;
      std::ranges::transform(component, std::back_inserter(members),
                             [&](auto k) { return nodes[k]; });
      if (const auto block = sole_block(members, first_block)) {
        tasks_[*block].nodes.insert(tasks_[*block].nodes.end(), members.begin(), members.end());
        claim(members, *block);
      } else {
        separate.push_back(std::move(members));
      }
    }
    // One level for all, so that like ones share a loop.
    int level = 0;
    for (const NodeIds& members : separate) {
      level = std::max(level, level_after(members));
    }
    for (NodeIds& members : separate) {
      add({.level = level, .nodes = std::move(members)});
    }
  }

  Column& column_;
  const OperatorTiling& tiling_;
  std::vector<Task> tasks_;
  std::map<NodeId, std::size_t> task_of_;
};

}  // namespace

std::vector<Task> cut_into_tasks(Column& column, const OperatorTiling& tiling) {
  return Cutter(column, tiling).run();
}

}  // namespace treadle::fixed
