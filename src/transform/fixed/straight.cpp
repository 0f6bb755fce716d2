#include "transform/fixed/straight.hpp"

#include <algorithm>

namespace treadle::fixed {
namespace {

constexpr std::size_t operands_at_once = 4;

/// Places each root after what it needs, and arithmetic as soon as its operands exist.
class Orderer {
 public:
  explicit Orderer(const Column& column)
      : nodes_(column.nodes), users_(nodes_.size()), placed_(nodes_.size()) {
    for (const NodeId id : column.needed()) {
      for (const NodeId operand : nodes_[id].operands) {
        users_[operand].push_back(id);
      }
    }
  }

  StraightOrder run(const NodeIds& roots) && {
    for (const NodeId root : roots) {
      demand(root);
    }
    return {order_, live_bytes()};
  }

 private:
  /// With `may_load`, loads count as there.
  [[nodiscard]] bool is_ready(NodeId id, bool may_load) const {
    return nodes_[id].kind == Node::Kind::compute &&
           std::ranges::all_of(nodes_[id].operands, [&](NodeId operand) {
             return placed_[operand] || (may_load && nodes_[operand].is_leaf());
           });
  }

  void demand(NodeId root) {
    for (NodeIds pending{root}; !pending.empty();) {
      const NodeId id = pending.back();
      const NodeIds& operands = nodes_[id].operands;
      const auto missing = std::ranges::find_if(operands, [&](NodeId o) { return !placed_[o]; });
      if (missing != operands.end()) {
        pending.push_back(*missing);
        continue;
      }
      pending.pop_back();
      if (!placed_[id]) {
        placed_[id] = true;
        order_.push_back(id);
        std::copy_if(users_[id].rbegin(), users_[id].rend(), std::back_inserter(pending),
                     [&](NodeId user) { return is_ready(user, !nodes_[id].is_leaf()); });
      }
    }
  }

  [[nodiscard]] std::int64_t live_bytes() const {
    std::vector<std::size_t> uses(nodes_.size(), 0);
    std::int64_t live = 0;
    std::int64_t most = 0;
    const auto bytes = [&](NodeId id) {
      return nodes_[id].kind == Node::Kind::constant ? 0 : nodes_[id].type.bytes();
    };
    for (const NodeId id : order_) {
      for (const NodeId operand : nodes_[id].operands) {
        live -= ++uses[operand] == users_[operand].size() ? bytes(operand) : 0;
      }
      live += users_[id].empty() ? 0 : bytes(id);
      most = std::max(most, live);
    }
    return most;
  }

  const std::vector<Node>& nodes_;
  std::vector<NodeIds> users_;
  std::vector<bool> placed_;
  NodeIds order_;
};

/// The operands of `rows` in small sets, with those that are computed together adjacent.
std::vector<NodeIds> operand_batches(const Column& column, const NodeIds& rows) {
  std::vector<bool> is_operand(column.nodes.size());
  NodeIds operands;
  for (const NodeId row : rows) {
    for (const NodeId operand : column.nodes[row].operands) {
      is_operand[operand] = true;
      operands.push_back(operand);
    }
  }
  std::ranges::sort(operands);
  std::vector<NodeIds> batches;
  for (const NodeId id : Orderer(column).run(operands).nodes) {
    if (is_operand[id]) {
      if (batches.empty() || batches.back().size() == operands_at_once) {
        batches.emplace_back();
      }
      batches.back().push_back(id);
    }
  }
  return batches;
}

/// Cuts each of `rows` into a part for each batch of operands. Gives the parts, batch by batch.
NodeIds cut_rows(Column& column, const NodeIds& rows) {
  const std::vector<NodeIds> batches = operand_batches(column, rows);
  std::vector<std::size_t> batch_of(column.nodes.size());
  for (std::size_t k = 0; k < batches.size(); ++k) {
    for (const NodeId operand : batches[k]) {
      batch_of[operand] = k;
    }
  }
  std::vector<std::pair<std::size_t, NodeId>> parts;
  for (const NodeId row : rows) {
    std::vector<std::size_t> used;
    for (const NodeId operand : column.nodes[row].operands) {
      used.push_back(batch_of[operand]);
    }
    std::ranges::sort(used);
    used.erase(std::unique(used.begin(), used.end()), used.end());
    std::vector<NodeIds> sets;
    sets.reserve(used.size());
    for (const std::size_t batch : used) {
      sets.push_back(batches[batch]);
    }
    const NodeIds cut = column.cut_row(row, sets);
    for (std::size_t k = 0; k < cut.size(); ++k) {
      parts.emplace_back(used[k], cut[k]);
    }
  }
  std::ranges::stable_sort(parts, {}, &std::pair<std::size_t, NodeId>::first);
  NodeIds ids;
  std::ranges::transform(parts, std::back_inserter(ids), &std::pair<std::size_t, NodeId>::second);
  return ids;
}

}  // namespace

StraightOrder order_straight(Column& column) {
  const std::vector<int> depths = column.depths();
  const int deepest = depths.empty() ? 0 : std::ranges::max(depths);
  NodeIds stored;
  NodeIds last_rows;
  for (NodeId id = 0; id < column.nodes.size(); ++id) {
    if (!column.nodes[id].stores.empty()) {
      stored.push_back(id);
    }
    if (column.nodes[id].kind == Node::Kind::row && deepest > 0 && depths[id] == deepest) {
      last_rows.push_back(id);
    }
  }
  StraightOrder whole = Orderer(column).run(stored);

  Column cut = column;
  NodeIds roots = cut_rows(cut, last_rows);
  roots.insert(roots.end(), stored.begin(), stored.end());
  StraightOrder in_parts = Orderer(cut).run(roots);
  if (whole.live_bytes <= in_parts.live_bytes) {
    return whole;
  }
  column = std::move(cut);
  return in_parts;
}

}  // namespace treadle::fixed
