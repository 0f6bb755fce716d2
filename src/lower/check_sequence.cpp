#include <algorithm>

#include "lower/site_pair.hpp"
#include "lower/witness.hpp"
#include "support/format.hpp"
#include "treadle/ir/linear.hpp"

namespace treadle::lowering {
namespace {

/// One level of a lexicographic order: an expression of each of the two instances.
using Clock = std::vector<std::pair<Expr, Expr>>;

void add_loop(Clock& clock, Symbol iname) { clock.emplace_back(variable(iname), variable(iname)); }

class Checker {
 public:
  explicit Checker(const SitePair& pair)
      : pair_(pair),
        plan_(pair.plan),
        kernel_(plan_.kernel()),
        first_(pair.statement(pair.first)),
        second_(pair.statement(pair.second)),
        shared_(shared_loops(*pair.first.nest, *pair.second.nest)) {}

  void run() {
    const bool is_unordered = &first_ != &second_ && !is_ordered();
    const bool is_moved = pair_.first.is_moved() || pair_.second.is_moved();
    if (!is_unordered && !is_moved && shared_.size() == pair_.confined.size() &&
        have_the_same_origins()) {
      return;
    }
    Conflict conflict(plan_.survey, pair_.first, pair_.second, pair_.confined);
    const auto scopes = pair_.shared_scopes();
    for (const auto& [depth, scope] : scopes) {
      sequential_.push_back(scope->iname);
      add_loop(schedule_, scope->iname);
    }
    Clock reference = reference_clock();
    for (Clock* clock : {&reference, &schedule_}) {
      std::erase_if(
          *clock, [&](const auto& level) { return conflict.agrees_in(level.first, level.second); });
    }
    if (is_unordered) {
      check_unordered(conflict);
    }
    const bool is_trusted = pair_.is_shadowed || pair_.is_promised_apart() ||
                            pair_.is_waived(SyncScope::local) || pair_.is_waived(SyncScope::global);
    if (!is_trusted && (reference != schedule_ || is_moved)) {
      check_reversals(conflict, reference, is_unordered);
    }
  }

 private:
  [[nodiscard]] bool is_ordered() const {
    return plan_.survey.graph().depends(pair_.second.statement, pair_.first.statement);
  }

  /// Whether all the loops first written that both have are spelled alike in both.
  [[nodiscard]] bool have_the_same_origins() const {
    return std::ranges::all_of(first_.origins, [&](const Origin& origin) {
      const auto other = std::ranges::find(second_.origins, origin.iname, &Origin::iname);
      return other == second_.origins.end() || other->value == origin.value;
    });
  }

  /// A barrier that the user put between the two statements says that all of the first comes before
  /// all of the second, in the loops that it synchronises.
  [[nodiscard]] std::optional<StatementKind> barrier_between() const {
    const std::size_t from = plan_.positions[pair_.first.statement].order;
    const std::size_t to = plan_.positions[pair_.second.statement].order;
    const StatementGraph& graph = plan_.survey.graph();
    std::optional<StatementKind> strongest;
    for (auto at = std::ranges::upper_bound(plan_.stated_barriers, from);
         at != plan_.stated_barriers.end() && *at < to &&
         strongest != StatementKind::global_barrier;
         ++at) {
      const std::size_t barrier = plan_.ordered[*at];
      if (graph.depends(barrier, pair_.first.statement) &&
          graph.depends(pair_.second.statement, barrier)) {
        strongest = graph[barrier].kind;
      }
    }
    return strongest;
  }

  /// The parts of a split loop, outermost first, if `value` is their number in a mixed radix.
  [[nodiscard]] std::optional<Symbols> digits_of(const Expr& value) const {
    if (value.is(Op::variable)) {
      return Symbols{value->name};
    }
    Symbols parts = shared_;
    std::erase_if(parts, [&](Symbol iname) { return !mentions(value, iname); });
    if (!is_static(kernel_, value)) {
      // Only chunk_iname makes such a value.
      return parts;
    }
    const Linear linear = linear_of(value);
    std::int64_t reach = 0;
    for (auto part = parts.rbegin(); part != parts.rend(); ++part) {
      const std::int64_t weight = linear.coefficient(*part);
      if (weight <= reach || linear.terms.size() != parts.size()) {
        return std::nullopt;
      }
      if (part + 1 != parts.rend()) {
        const LoopExtent& extent = plan_.survey.extent(*part);
        if (!extent.most || !extent.first.is(Op::integer)) {
          return std::nullopt;
        }
        reach += weight * (*extent.most - 1);
      }
    }
    return parts;
  }

  /// A fill is complete before its readers begin, even in a loop that it has come to share. Along a
  /// loop that only turns its buffers, it starts afresh.
  [[nodiscard]] bool is_filled_along(Symbol iname) const {
    const auto unturned = [](const Expr& node) { return node.is(Op::modulo) ? Expr(0) : node; };
    return first_.derived && &first_ != &second_ && pair_.first.is_write &&
           !pair_.second.is_write && pair_.home != nullptr &&
           kernel_.writers_of(pair_.name()).size() == 1 &&
           mentions(rewrite(pair_.first.expr, unturned), iname);
  }

  /// Whether a buffer takes part, whose iterations on a hardware axis are not alike. It stores its
  /// whole box, also where another work item has since changed an element, and one in shared memory
  /// may be written by another work item between its fill and its store.
  [[nodiscard]] bool involves_a_buffer() const {
    const auto is_buffered = [&](const Statement& user) {
      return std::ranges::any_of(user.moved, &MovedAccess::is_write) &&
             contains(written_names(user), pair_.name());
    };
    return is_buffered(first_) || is_buffered(second_) ||
           std::ranges::any_of(plan_.survey.sites(pair_.name()), [&](const Site& site) {
             return site.is_write && site.is_moved() &&
                    (site.made_by == pair_.first.statement ||
                     site.made_by == pair_.second.statement);
           });
  }

  [[nodiscard]] Clock reference_clock() const {
    Clock clock;
    const bool is_derived = first_.derived || second_.derived;
    std::vector<Origin> origins = is_derived ? std::vector<Origin>{} : first_.origins;
    std::ranges::sort(origins, {},
                      [&](const Origin& o) { return plan_.survey.ranks().at(o.iname); });
    for (const auto& [iname, value] : origins) {
      const auto other = std::ranges::find(second_.origins, iname, &Origin::iname);
      if (other == second_.origins.end()) {
        continue;
      }
      if (const auto digits = other->value == value ? digits_of(value) : std::nullopt) {
        std::ranges::for_each(*digits, [&](Symbol digit) { add_loop(clock, digit); });
      } else {
        clock.emplace_back(value, other->value);
      }
    }
    // The loops of reductions and of derived statements have no order but the schedule's.
    const bool counts_hardware = is_derived && involves_a_buffer();
    Symbols rest = sequential_;
    std::ranges::for_each(shared_, [&](Symbol iname) { add_unique(rest, iname); });
    for (const Symbol iname : rest) {
      const auto names_it = [&](const Origin& origin) { return mentions(origin.value, iname); };
      // A statement inside the loop of a later reduction refills a temporary in step with it.
      const auto is_in_step = [&] {
        return std::ranges::none_of(first_.origins, names_it) ||
               (pair_.home != nullptr && pair_.first.is_write && !reads_only_written_values());
      };
      if ((!kernel_.loop(iname).tag.is_hardware() || counts_hardware) && !is_filled_along(iname) &&
          (is_derived || (std::ranges::none_of(second_.origins, names_it) && is_in_step()))) {
        add_loop(clock, iname);
      }
    }
    if (const auto barrier = barrier_between()) {
      std::erase_if(clock, [&](const auto& level) {
        return std::ranges::any_of(free_names(level.first + level.second), [&](Symbol name) {
          const Loop* loop = kernel_.find_loop(name);
          return loop != nullptr && !contains(sequential_, name) &&
                 (barrier == StatementKind::global_barrier || loop->tag.kind != TagKind::group);
        });
      });
    }
    return clock;
  }

  void check_unordered(Conflict& conflict) const {
    if (!kernel_.options().enforce_variable_access_ordered || first_.derived || second_.derived ||
        pair_.is_waived(SyncScope::local) || pair_.is_waived(SyncScope::global) ||
        (pair_.is_promised_apart() && pair_.first.is_write && pair_.second.is_write) ||
        exclude_each_other()) {
      return;
    }
    if (conflict.is_possible()) {
      refuse_if_real(
          plan_.survey, conflict, pair_.first, pair_.second, {},
          {.code = ErrorCode::unordered,
           .message = fmt::format("no dependency orders '{}' and '{}', which both touch {{}}",
                                  first_.id.str(), second_.id.str()),
           .help = fmt::format("add {{dep={}}} to '{}', or {{dep={}}} to '{}'", first_.id,
                               second_.id, second_.id, first_.id)});
    }
  }

  /// The two sides of an `if` on data, in the same loops.
  [[nodiscard]] bool exclude_each_other() const {
    const auto negates = [&](const Site& a, const Site& b) {
      return std::ranges::any_of(a.guards, [&](const Expr& guard) {
        return guard.is(Op::logical_not) && std::ranges::count(b.guards, guard.operand(0)) > 0 &&
               !mentions(guard, pair_.name()) &&
               std::ranges::all_of(free_names(guard), [&](Symbol name) {
                 return kernel_.find_loop(name) == nullptr || contains(shared_, name);
               });
      });
    };
    return negates(pair_.first, pair_.second) || negates(pair_.second, pair_.first);
  }

  /// Whether a read that comes before the write, as first written, would find nothing there. The
  /// dependency on the only writer then means its value, whichever iteration makes it.
  [[nodiscard]] bool reads_only_written_values() const {
    if (pair_.home == nullptr || !pair_.first.is_write || pair_.second.is_write ||
        &first_ == &second_ || kernel_.variable(pair_.name()).initializer ||
        kernel_.writers_of(pair_.name()).size() > 1) {
      return false;
    }
    Conflict again(plan_.survey, pair_.first, pair_.first, pair_.confined);
    return std::ranges::none_of(pair_.first.nest->inames, [&](Symbol iname) {
      return again.may_differ(variable(iname), variable(iname));
    });
  }

  /// Refuses if the schedule can run the two against `sign`, which is positive for first, second.
  void check_against(Conflict& conflict, int sign, ErrorCode code) const {
    const IntegerModel::Scope outer(conflict.model());
    for (const auto& [a, b] : schedule_) {
      {
        const IntegerModel::Scope scope(conflict.model());
        conflict.assume_ordered(a, b, -sign);
        refuse_if_possible(conflict, code);
      }
      conflict.assume_equal(a, b);
    }
    const std::size_t a = pair_.position(pair_.first).order;
    const std::size_t b = pair_.position(pair_.second).order;
    if (a != b && (a < b) != (sign > 0)) {
      refuse_if_possible(conflict, code);
    }
  }

  void check_reversals(Conflict& conflict, const Clock& reference, bool is_unordered) const {
    const bool only_forwards = !is_unordered && reads_only_written_values();
    for (const auto& [a, b] : reference) {
      const bool across_groups = a.is(Op::variable) && contains(shared_, a->name) &&
                                 kernel_.loop(a->name).tag.kind == TagKind::group;
      for (const int sign : {1, -1}) {
        const IntegerModel::Scope scope(conflict.model());
        conflict.assume_ordered(a, b, sign);
        if ((sign > 0 || !only_forwards) && conflict.is_possible()) {
          check_against(conflict, sign,
                        across_groups ? ErrorCode::missing_barrier : ErrorCode::reordered);
        }
      }
      conflict.assume_equal(a, b);
    }
    if (&first_ != &second_ && !is_unordered) {
      check_against(conflict, 1, ErrorCode::reordered);
    }
  }

  void refuse_if_possible(Conflict& conflict, ErrorCode code) const {
    if (!conflict.is_possible()) {
      return;
    }
    Symbols culprits = pair_.first.nest->inames;
    std::ranges::for_each(pair_.second.nest->inames, [&](Symbol i) { add_unique(culprits, i); });
    const Site& moved = pair_.first.is_moved() ? pair_.first : pair_.second;
    Diagnostic diagnostic{.code = code,
                          .message = "the schedule reverses two accesses to {}",
                          .help =
                              "keep these loops in their order; to finish one statement before the "
                              "other starts, give them "
                              "loops of their own with {dup=...} or put a barrier between them"};
    if (moved.is_moved()) {
      diagnostic.message = fmt::format("the copy of {{}} that '{}' makes is stale",
                                       plan_.statement(moved.made_by).id);
      diagnostic.help = "sweep fewer loops, or do without the copy";
    }
    refuse_if_real(plan_.survey, conflict, pair_.first, pair_.second, culprits,
                   std::move(diagnostic));
  }

  const SitePair& pair_;
  Plan& plan_;
  const Kernel& kernel_;
  const Statement& first_;
  const Statement& second_;
  Symbols shared_;
  Symbols sequential_;  ///< The loops of the scopes that both are in, outermost first.
  Clock schedule_;
};

}  // namespace

void check_sequence(const SitePair& pair) { Checker(pair).run(); }

}  // namespace treadle::lowering
