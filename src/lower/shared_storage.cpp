#include <algorithm>
#include <map>

#include "lower/plan.hpp"
#include "support/format.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/support/error.hpp"

namespace treadle::lowering {
namespace {

struct Life {
  const Variable* temporary = nullptr;
  std::size_t first = 0;  ///< The statements that use it first and last.
  std::size_t last = 0;
};

Life life_of(Plan& plan, const Variable& temporary) {
  const auto [first, last] =
      std::ranges::minmax(plan.survey.sites(temporary.name), {},
                          [&](const Site& site) { return plan.positions[site.made_by].order; });
  return {&temporary, first.made_by, last.made_by};
}

/// Whether a value of it passes between iterations of a loop that also holds `other`.
bool outlives_an_iteration(const Plan& plan, const Life& life, const Life& other) {
  const std::vector<Level>& path = plan.positions[life.first].path;
  const auto depth = static_cast<std::ptrdiff_t>(std::max(
      plan.shared_depth(life.last, other.first), plan.shared_depth(life.first, other.last)));
  return std::any_of(
      path.begin(), path.begin() + std::min(depth, std::ssize(path)), [&](const Level& level) {
        const Symbol iname = plan.scopes[level.scope].iname;
        return !iname.empty() &&
               std::ranges::any_of(plan.homes.at(life.temporary->name).confining,
                                   [&](const Symbols& loops) { return !contains(loops, iname); });
      });
}

/// Barriers must keep the work items that write one from those that still use the other.
void add_hazards(Plan& plan, const Life& before, const Life& after, std::vector<Hazard>& hazards) {
  for (const Site& a : plan.survey.sites(before.temporary->name)) {
    for (const Site& b : plan.survey.sites(after.temporary->name)) {
      const std::size_t shared = plan.shared_depth(a.made_by, b.made_by);
      for (std::size_t depth = 0; depth < shared; ++depth) {
        const Scope& scope = plan.scopes[plan.positions[a.made_by].path[depth].scope];
        if (scope.grid && !scope.iname.empty()) {
          hazards.push_back({b.made_by, a.made_by, depth, true});
        }
        if (scope.grid && depth + 1 == shared) {
          hazards.push_back({a.made_by, b.made_by, depth, false});
        }
      }
    }
  }
}

bool can_follow(const Plan& plan, const Life& before, const Life& after) {
  const Home& first = plan.homes.at(before.temporary->name);
  const Home& second = plan.homes.at(after.temporary->name);
  const bool is_apart = first.space == AddressSpace::local ||
                        plan.positions[before.last].grid != plan.positions[after.first].grid;
  const auto is_plain = [](const Variable& v) { return !v.initializer && v.swizzle_bytes == 0; };
  return first.space == second.space && first.space != AddressSpace::private_ && is_apart &&
         before.temporary->dtype == after.temporary->dtype &&
         before.temporary->alignment == after.temporary->alignment && is_plain(*before.temporary) &&
         is_plain(*after.temporary) && !outlives_an_iteration(plan, before, after) &&
         !outlives_an_iteration(plan, after, before);
}

void share(Plan& plan, std::vector<Life> lives, std::vector<Hazard>& hazards) {
  std::ranges::stable_sort(lives, {},
                           [&](const Life& life) { return plan.positions[life.first].order; });
  std::size_t owner = 0;
  for (std::size_t k = 1; k < lives.size(); ++k) {
    const Life& before = lives[k - 1];
    const Life& after = lives[k];
    if (plan.positions[after.first].order < plan.positions[before.last].order) {
      throw Error(
          {.code = ErrorCode::definition,
           .message = fmt::format(
               "kernel '{}': '{}' and '{}' have one base_storage, but both are in use at once",
               plan.kernel().name(), before.temporary->name, after.temporary->name),
           .place =
               place_of(plan.statement(after.first)) + "\n" + place_of(plan.statement(before.last)),
           .help =
               "make the second wait for the last use of the first, or give each its own memory"});
    }
    if (after.first == before.last || !can_follow(plan, before, after)) {
      owner = k;
      continue;
    }
    Home& room = plan.homes.at(lives[owner].temporary->name);
    Home& home = plan.homes.at(after.temporary->name);
    home.stored_in = lives[owner].temporary->name;
    room.size = simplify_index(maximum(room.size, home.size));
    for (std::size_t earlier = owner; earlier < k && home.space == AddressSpace::local; ++earlier) {
      add_hazards(plan, lives[earlier], after, hazards);
    }
  }
}

}  // namespace

void share_storage(Plan& plan, std::vector<Hazard>& hazards) {
  std::map<Symbol, std::vector<Life>> sharing;
  for (const Variable* variable : plan.kernel().variables()) {
    if (!variable->base_storage.empty() && plan.homes.contains(variable->name) &&
        plan.kernel().is_written(variable->name)) {
      sharing[variable->base_storage].push_back(life_of(plan, *variable));
    }
  }
  for (auto& [storage, lives] : sharing) {
    share(plan, std::move(lives), hazards);
  }
}

}  // namespace treadle::lowering
