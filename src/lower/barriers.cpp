#include <algorithm>
#include <tuple>

#include "lower/plan.hpp"

namespace treadle::lowering {
namespace {

class Separator {
 public:
  Separator(Plan& plan, const Hazard& hazard)
      : plan_(plan),
        hazard_(hazard),
        source_(plan.positions[hazard.source].path),
        sink_(plan.positions[hazard.sink].path) {}

  void run() {
    const Level from = source_[hazard_.depth];
    const Level to = sink_[hazard_.depth];
    // A barrier in a loop that holds neither statement does not count: it may never be reached.
    bool is_separated = hazard_.is_carried ? uses_one_after(from) || uses_one_before(to)
                                           : uses_one(from.scope, from.item + 1, to.item + 1);
    for (std::size_t depth = hazard_.depth + 1; !is_separated && depth < source_.size(); ++depth) {
      is_separated = uses_one_after(source_[depth]);
    }
    for (std::size_t depth = hazard_.depth + 1; !is_separated && depth < sink_.size(); ++depth) {
      is_separated = uses_one_before(sink_[depth]);
    }
    if (!is_separated) {
      plan_.scopes[to.scope].items[to.item].barrier_before =
          lowered::Barrier{hazard_.in_global_memory};
    }
  }

 private:
  /// Whether one of the items [first, last) has a barrier before it, which then takes on the fence.
  bool uses_one(std::size_t scope, std::size_t first, std::size_t last) {
    for (std::size_t k = last; k-- > first;) {
      if (auto& barrier = plan_.scopes[scope].items[k].barrier_before) {
        barrier->fences_global_memory = barrier->fences_global_memory || hazard_.in_global_memory;
        return true;
      }
    }
    return false;
  }

  bool uses_one_before(Level level) { return uses_one(level.scope, 0, level.item + 1); }
  bool uses_one_after(Level level) {
    return uses_one(level.scope, level.item + 1, plan_.scopes[level.scope].items.size());
  }

  Plan& plan_;
  const Hazard& hazard_;
  const std::vector<Level>& source_;
  const std::vector<Level>& sink_;
};

}  // namespace

void place_barriers(Plan& plan, std::vector<Hazard> hazards) {
  // Inner scopes first, since their barriers can serve outer hazards; then by the sink, which makes
  // the greedy choice the best for intervals.
  std::ranges::sort(hazards, {}, [&](const Hazard& hazard) {
    return std::tuple(~hazard.depth, hazard.is_carried, plan.positions[hazard.sink].order,
                      hazard.source, hazard.in_global_memory);
  });
  for (const Hazard& hazard : hazards) {
    Separator(plan, hazard).run();
  }
  // A scope comes before those inside it.
  for (auto scope = plan.scopes.rbegin(); scope != plan.scopes.rend(); ++scope) {
    scope->has_barrier = std::ranges::any_of(scope->items, [&](const Item& item) {
      return item.barrier_before ||
             (item.kind == Item::Kind::scope && plan.scopes[item.index].has_barrier);
    });
  }
}

}  // namespace treadle::lowering
