#include <algorithm>

#include "lower/site_pair.hpp"
#include "lower/witness.hpp"
#include "support/format.hpp"
#include "treadle/analysis/accesses.hpp"

namespace treadle::lowering {
namespace {

/// Where two statements stand on one axis.
struct AxisPair {
  const HardwareAxis* axis = nullptr;
  Symbols loops;
  /// The id of the group or work item that makes each access; null if all do.
  Expr first;
  Expr second;
};

class Checker {
 public:
  Checker(const SitePair& pair, const Grid& grid, Hazards& hazards)
      : pair_(pair), plan_(pair.plan), hazards_(hazards), space_(plan_.space_of(pair.name())) {
    for (std::size_t k = 0; k < grid.axes.size(); ++k) {
      AxisPair entry{&grid.axes[k], {}, {}, {}};
      entry.first = id_of(pair.first, k, entry);
      entry.second = id_of(pair.second, k, entry);
      if (as_integer(entry.axis->count) != 1) {
        axes_.push_back(std::move(entry));
      }
    }
  }

  void run() {
    check_copies();
    if (space_ == AddressSpace::private_) {
      return;
    }
    Conflict conflict(plan_.survey, pair_.first, pair_.second, loops_of_one_launch());
    for (const AxisPair& axis : axes_) {
      if (!axis.axis->is_group || agrees(conflict, axis)) {
        continue;
      }
      if (space_ == AddressSpace::global && !pair_.is_waived(SyncScope::global) &&
          !pair_.is_promised_apart()) {
        where_ids_differ(conflict, axis, [&] { return refuse_between_groups(conflict, axis); });
      }
      if (!axis.first.null() && !axis.second.null()) {
        conflict.assume_equal(axis.first, axis.second);
      }
    }
    std::erase_if(
        axes_, [&](const AxisPair& axis) { return axis.axis->is_group || agrees(conflict, axis); });
    if (!pair_.is_waived(SyncScope::local) && between_items(conflict)) {
      find_hazards(conflict);
    }
  }

 private:
  Expr id_of(const Site& site, std::size_t index, AxisPair& entry) const {
    const Position& position = pair_.position(site);
    const Symbol iname = position.on_axis[index];
    const bool everywhere = plan_.runs_all_along(site.statement, *entry.axis);
    if (iname.empty() || (!everywhere && contains(position.first_only, iname))) {
      return everywhere ? Expr() : Expr(0);
    }
    add_unique(entry.loops, iname);
    const Expr& first =
        std::ranges::find(entry.axis->loops, iname, &std::pair<Symbol, Expr>::first)->second;
    return as_integer(first) == 0 ? variable(iname) : variable(iname) - first;
  }

  [[nodiscard]] Symbols loops_of_one_launch() const {
    Symbols equal = pair_.home != nullptr ? pair_.home->replicated : Symbols{};
    for (const auto& [depth, scope] : pair_.shared_scopes()) {
      if (!scope->grid) {
        equal.push_back(scope->iname);
      }
    }
    for (const AxisPair& axis : axes_) {
      if (axis.axis->is_group && space_ == AddressSpace::local && axis.loops.size() == 1 &&
          axis.first == axis.second) {
        equal.push_back(axis.loops[0]);
      }
    }
    return equal;
  }

  static bool agrees(const Conflict& conflict, const AxisPair& axis) {
    return !axis.first.null() && !axis.second.null() && conflict.agrees_in(axis.first, axis.second);
  }

  /// Calls `found` for each way in which the ids can differ, until it returns true.
  template <class Found>
  static bool where_ids_differ(Conflict& conflict, const AxisPair& axis, const Found& found) {
    if (axis.first.null() || axis.second.null()) {
      return conflict.is_possible() && found();
    }
    for (const int sign : {1, -1}) {
      const IntegerModel::Scope scope(conflict.model());
      conflict.assume_ordered(axis.first, axis.second, sign);
      if (conflict.is_possible() && found()) {
        return true;
      }
    }
    return false;
  }

  bool between_items(Conflict& conflict) const {
    return std::ranges::any_of(axes_, [&](const AxisPair& axis) {
      return where_ids_differ(conflict, axis, [] { return true; });
    });
  }

  [[nodiscard]] std::string sequential_remedy(const AxisPair& axis) const {
    Symbols roots;
    for (const Symbol iname : axis.loops) {
      const Symbol root = plan_.kernel().loop(iname).root;
      add_unique(roots, root.empty() ? iname : root);
    }
    return roots.empty() ? "run the kernel sequentially"
                         : fmt::format("leave '{}' sequential", join(roots, "' and '"));
  }

  void refuse(Conflict& conflict, const AxisPair& axis, ErrorCode code, std::string message,
              std::string_view remedy) const {
    refuse_if_real(plan_.survey, conflict, pair_.first, pair_.second, axis.loops,
                   {.code = code,
                    .message = std::move(message),
                    .help = fmt::format("{}, or {}", remedy, sequential_remedy(axis))});
  }

  [[nodiscard]] std::string race_remedy() const {
    if (pair_.first.expr != pair_.second.expr) {
      return "write to a second array";
    }
    if (is_static(plan_.kernel(), all_of(pair_.first.expr->operands))) {
      return "mark the update {atomic}, write it as a reduction";
    }
    return fmt::format(
        "mark the update {{atomic}}, promise that no subscript repeats with "
        "silenced_warnings=\"write_race({})\"",
        pair_.statement(pair_.first).id);
  }

  /// A private or local temporary has a copy for each work item or group, and no value passes from
  /// one copy to another.
  void check_copies() const {
    const bool is_flow = pair_.first.is_write != pair_.second.is_write && !pair_.is_shadowed;
    if (space_ == AddressSpace::global || !is_flow || pair_.is_waived(SyncScope::any)) {
      return;
    }
    const Symbols shared = shared_loops(*pair_.first.nest, *pair_.second.nest);
    if (!pair_.first.is_write && shared.size() == pair_.confined.size()) {
      return;
    }
    for (const AxisPair& axis : axes_) {
      const bool varies = !(pair_.first.is_write ? axis.first : axis.second).null();
      const bool is_confined = axis.first == axis.second && axis.loops.size() == 1 &&
                               contains(pair_.confined, axis.loops[0]);
      if (!varies || is_confined || (space_ == AddressSpace::local && !axis.axis->is_group)) {
        continue;
      }
      Conflict conflict(plan_.survey, pair_.first, pair_.second, pair_.confined);
      const std::string_view owner = axis.axis->is_group ? "group" : "work item";
      if (!agrees(conflict, axis)) {
        where_ids_differ(conflict, axis, [&] {
          refuse(conflict, axis, ErrorCode::race,
                 fmt::format("each {0} has its own copy of {{}}, but one needs the value that "
                             "another {0} writes",
                             owner),
                 "write it as a reduction, keep it in memory that both share");
          return false;
        });
      }
    }
  }

  bool refuse_between_groups(Conflict& conflict, const AxisPair& axis) const {
    const std::size_t a = pair_.first.statement;
    const std::size_t b = pair_.second.statement;
    if (a == b) {
      refuse(conflict, axis, ErrorCode::race, "two work-groups touch {} in no fixed order",
             race_remedy());
    } else if (!plan_.survey.graph().depends(b, a)) {
      refuse(conflict, axis, ErrorCode::unordered,
             "two work-groups touch {} with no dependency between the statements",
             "order them with {dep=...} and a global barrier");
    } else if (plan_.kernel().options().insert_gbarriers || plan_.statement(a).derived) {
      hazards_.global.emplace_back(a, b);
      return true;
    } else {
      refuse(conflict, axis, ErrorCode::missing_barrier,
             "two work-groups touch {} with no global barrier between",
             fmt::format(R"(call add_barrier(knl, "id:{}", "id:{}"))", plan_.statement(a).id,
                         plan_.statement(b).id));
    }
    return false;
  }

  void find_hazards(Conflict& conflict) const {
    const std::size_t a = pair_.first.statement;
    const std::size_t b = pair_.second.statement;
    const bool in_global = space_ == AddressSpace::global;
    const bool is_promised = pair_.is_promised_apart();
    for (const auto& [depth, scope] : pair_.shared_scopes()) {
      const Expr iname = variable(scope->iname);
      if (conflict.agrees_in(scope->iname)) {
        continue;
      }
      for (const int sign : {1, -1}) {
        const IntegerModel::Scope assumption(conflict.model());
        conflict.assume_ordered(iname, iname, sign);
        if (!(is_promised && (a == b || in_global)) && between_items(conflict)) {
          hazards_.local.push_back({sign > 0 ? a : b, sign > 0 ? b : a, depth, true, in_global});
        }
      }
      conflict.assume_equal(iname, iname);
    }
    if (is_promised && (a == b || in_global || (pair_.first.is_write && pair_.second.is_write))) {
      return;
    }
    if (a == b) {
      for (const AxisPair& axis : axes_) {
        where_ids_differ(conflict, axis, [&] {
          refuse(conflict, axis, ErrorCode::race, "two work items touch {} in no fixed order",
                 race_remedy());
          return false;
        });
      }
    } else if (between_items(conflict)) {
      const bool in_order = plan_.positions[a].order < plan_.positions[b].order;
      hazards_.local.push_back(
          {in_order ? a : b, in_order ? b : a, plan_.shared_depth(a, b) - 1, false, in_global});
    }
  }

  const SitePair& pair_;
  Plan& plan_;
  Hazards& hazards_;
  AddressSpace space_;
  std::vector<AxisPair> axes_;
};

}  // namespace

void check_parallelism(const SitePair& pair, Hazards& hazards) {
  const Position& first = pair.position(pair.first);
  const Position& second = pair.position(pair.second);
  if (!first.grid || first.grid != second.grid || first.on_axis.empty() || second.on_axis.empty()) {
    return;
  }
  // The usual private scalar, which each iteration writes before it reads.
  if (first.nest == second.nest && pair.confined.size() == first.nest->inames.size() &&
      pair.plan.space_of(pair.name()) == AddressSpace::private_) {
    return;
  }
  Checker(pair, pair.plan.grids[*first.grid], hazards).run();
}

}  // namespace treadle::lowering
