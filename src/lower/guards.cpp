// The part of TreeBuilder that decides which conditions are tested where.

#include <algorithm>

#include "lower/loop_tree.hpp"

namespace treadle::lowering {

using namespace lowered;

bool TreeBuilder::does_work(std::size_t number) const {
  const Statement& statement = plan_.statement(number);
  if (statement.kind != StatementKind::prefetch) {
    return statement.kind == StatementKind::assign;
  }
  // No cache stands before private and local memory. And a temporary may since have gained a copy
  // for each iteration of a loop that the request is not in.
  const auto home = plan_.homes.find(statement.value->name);
  const auto is_known = [&](Symbol name) {
    return kernel_.find_loop(name) == nullptr || contains(statement.within, name);
  };
  return std::ranges::all_of(free_names(statement.value), is_known) &&
         (home == plan_.homes.end() || (home->second.space == AddressSpace::global &&
                                        std::ranges::all_of(home->second.replicated, is_known)));
}

std::pair<std::size_t, std::size_t> TreeBuilder::positions_of(const Item& item) const {
  if (item.kind == Item::Kind::scope) {
    return {plan_.scopes[item.index].first, plan_.scopes[item.index].last};
  }
  return {plan_.positions[item.index].order, plan_.positions[item.index].order + 1};
}

bool TreeBuilder::is_written_in(const Expr& expr, std::size_t first, std::size_t last) const {
  return any_node(expr, [&](const Expr& node) {
    return is_access(node) && kernel_.is_written(node->name) &&
           std::ranges::any_of(plan_.survey.sites(node->name), [&](const Site& site) {
             const std::size_t order = plan_.positions[site.made_by].order;
             return site.is_write && first <= order && order < last;
           });
  });
}

/// Whether all the work items of a group agree on its value.
bool TreeBuilder::is_uniform(const Expr& expr) const {
  const auto is_local = [&](Symbol name) {
    const Loop* loop = kernel_.find_loop(name);
    return loop != nullptr && loop->tag.kind == TagKind::local;
  };
  return std::ranges::none_of(free_names(expr), [&](Symbol name) {
    if (kernel_.find_loop(name) == nullptr && kernel_.find_variable(name) == nullptr) {
      return true;  // The id on an axis.
    }
    return is_local(name) ||
           (plan_.space_of(name) == AddressSpace::private_ &&
            std::ranges::any_of(kernel_.writers_of(name), [&](const Statement* writer) {
              return std::ranges::any_of(writer->within, is_local);
            }));
  });
}

TreeBuilder::Guards TreeBuilder::guards_of_statement(std::size_t number) {
  const Position& position = plan_.positions[number];
  Guards guards;
  if (!does_work(number) || !position.grid) {
    return guards;
  }
  for (std::size_t k = 0; k < position.on_axis.size(); ++k) {
    const HardwareAxis& axis = plan_.grids[*position.grid].axes[k];
    const Symbol iname = position.on_axis[k];
    if ((iname.empty() || contains(position.first_only, iname)) &&
        !plan_.runs_all_along(number, axis)) {
      guards.push_back({equal(axis.id, 0)});
    }
  }
  // Those on computed scalars come last, so that the scalars have been written.
  for (const bool on_data : {false, true}) {
    for (const Expr& constraint : position.nest->constraints) {
      if (mentions_any(constraint, position.nest->bounding_scalars) == on_data) {
        guards.push_back({constraint});
      }
    }
  }
  for (const Expr& predicate : plan_.statement(number).predicates) {
    guards.push_back({predicate, true});
  }
  return guards;
}

/// Those that all its statements have, and that do not change inside it.
TreeBuilder::Guards TreeBuilder::guards_of_loop(const Scope& scope) {
  std::optional<Guards> common;
  bool is_bounded_by_data = false;
  for (std::size_t k = scope.first; k < scope.last && scope.grid && !scope.iname.empty(); ++k) {
    const std::size_t number = plan_.ordered[k];
    if (!does_work(number)) {
      continue;
    }
    const Guards& own = guards_of({Item::Kind::statement, number});
    is_bounded_by_data =
        is_bounded_by_data || !plan_.positions[number].nest->bounding_scalars.empty();
    if (!common) {
      common = own;
    } else if (*common != own) {
      std::erase_if(*common,
                    [&](const Guard& guard) { return std::ranges::count(own, guard) == 0; });
    }
  }
  Guards guards = common.value_or(Guards{});
  const Symbols known = known_inside(scope);
  bool has_left_one = false;
  std::erase_if(guards, [&](const Guard& guard) {
    const auto is_unknown = [&](const Expr& node) {
      return node.is(Op::variable) && kernel_.find_loop(node->name) != nullptr &&
             !contains(known, node->name);
    };
    // An element that a predicate reads may exist only where the loop is not empty.
    const bool loads =
        any_node(guard.condition, [](auto& e) { return is_access(e) && !e.is(Op::variable); });
    const bool stays = any_node(guard.condition, is_unknown) ||
                       is_written_in(guard.condition, scope.first, scope.last) ||
                       (scope.has_barrier && !is_uniform(guard.condition)) ||
                       (loads && (has_left_one || !is_bounded_by_data));
    has_left_one = has_left_one || (stays && guard.is_predicate);
    return stays;
  });
  return guards;
}

const TreeBuilder::Guards& TreeBuilder::guards_of(const Item& item) {
  const std::pair key(item.kind, item.index);
  if (const auto found = guards_.find(key); found != guards_.end()) {
    return found->second;
  }
  Guards guards = item.kind == Item::Kind::scope ? guards_of_loop(plan_.scopes[item.index])
                                                 : guards_of_statement(item.index);
  return guards_[key] = std::move(guards);
}

/// Those of an item's guards that are not known to hold here.
TreeBuilder::Guards TreeBuilder::pending(const Item& item) {
  Guards guards;
  for (const Guard& guard : guards_of(item)) {
    const bool is_provable = !guard.is_predicate || is_static(kernel_, guard.condition);
    if (std::ranges::count(open_guards_, guard) == 0 &&
        !(is_provable && expressions_.implies(guard.condition))) {
      guards.push_back(guard);
    }
  }
  return guards;
}

void TreeBuilder::add_items(Block& block, std::span<const Item> items, bool is_after_barrier) {
  for (std::size_t k = 0; k < items.size();) {
    const Item& item = items[k];
    if (item.barrier_before && !(k == 0 && is_after_barrier)) {
      block.emplace_back(*item.barrier_before);
    }
    const Guards guards = pending(item);
    if (guards.empty()) {
      add_item(block, items[k++]);
      continue;
    }
    // One test serves the items that follow, until one of them changes what it reads.
    const Guard& guard = guards.front();
    std::size_t stop = k + 1;
    for (; stop < items.size() && !items[stop].barrier_before; ++stop) {
      const auto [first, last] = positions_of(items[stop - 1]);
      const Guards next = pending(items[stop]);
      const auto found = std::ranges::find(next, guard);
      if (found == next.end() || (guard.is_predicate && found != next.begin()) ||
          is_written_in(guard.condition, first, last)) {
        break;
      }
    }
    expressions_.enter(plan_.ordered[positions_of(item).first]);
    const bool is_index = !guard.is_predicate || (is_comparison(guard.condition->op) &&
                                                  is_static(kernel_, guard.condition));
    If branch{is_index ? expressions_.index(guard.condition)
                       : expressions_.value_as(boolean, guard.condition),
              {}};
    const ExpressionLowerer::Region region(expressions_);
    guard.is_predicate ? expressions_.assume_guard(guard.condition)
                       : expressions_.assume(guard.condition);
    open_guards_.push_back(guard);
    add_items(branch.then_body, items.subspan(k, stop - k), true);
    open_guards_.pop_back();
    if (auto* inner =
            branch.then_body.size() == 1 ? std::get_if<If>(branch.then_body.data()) : nullptr;
        inner != nullptr && inner->else_body.empty() && is_index &&
        !any_node(inner->condition, [](auto& e) { return e.is(Op::flat); })) {
      branch = If{branch.condition && inner->condition, std::move(inner->then_body)};
    }
    block.emplace_back(std::move(branch));
    k = stop;
  }
}

}  // namespace treadle::lowering
