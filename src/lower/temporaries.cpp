#include <algorithm>
#include <map>
#include <utility>

#include "analysis/lifetimes.hpp"
#include "lower/plan.hpp"
#include "support/format.hpp"
#include "treadle/analysis/accesses.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/support/error.hpp"

namespace treadle::lowering {
namespace {

/// Larger tables are uploaded, since they would slow the device's compiler.
constexpr std::int64_t most_table_bytes = 16 << 10;
/// Larger temporaries with no stated address space go to global memory.
constexpr std::int64_t most_private_bytes = 256 << 10;
constexpr std::int64_t most_replicated_bytes = 16 << 20;

class Placer {
 public:
  Placer(Plan& plan, const Variable& temporary)
      : plan_(plan),
        kernel_(plan.kernel()),
        temporary_(temporary),
        sites_(plan.survey.sites(temporary.name)),
        writes_(writes_among(sites_)),
        home_(plan.homes[temporary.name]) {}

  void run() {
    home_.copy_size = temporary_.axes.empty() ? Expr() : span_of(temporary_);
    if (!temporary_.axes.empty() && home_.copy_size.null()) {
      refuse(ErrorCode::shape, *kernel_.users_of(temporary_.name).front(), "has no known shape",
             "declare it with TemporaryVariable(..., shape=...)");
    }
    home_.size = home_.copy_size;
    if (writes_.empty()) {
      place_unwritten();
      return;
    }
    home_.confining = confining_loops(plan_.survey, temporary_.name);
    home_.space = choose_space();
    replicate();
    if (home_.space != AddressSpace::global) {
      make_size_constant();
      check_launches();
    }
    keep_what_the_schedule_separates();
    if (home_.space == AddressSpace::private_) {
      declare();
    } else if (home_.size.null()) {
      home_.size = 1;
    }
  }

 private:
  [[noreturn]] void refuse(ErrorCode code, const Statement& at, std::string_view fault,
                           std::string help) const {
    throw Error({.code = code,
                 .message = fmt::format("kernel '{}': the temporary '{}' {}", kernel_.name(),
                                        temporary_.name, fault),
                 .place = place_of(at),
                 .help = std::move(help)});
  }

  [[nodiscard]] const Position& position(const Site& site) const {
    return plan_.positions[site.made_by];
  }

  void place_unwritten() {
    if (!temporary_.initializer) {
      refuse(ErrorCode::uninitialized, *kernel_.users_of(temporary_.name).front(),
             "is read but never written",
             "assign to it, give it an initializer, or make it an argument");
    }
    home_.is_table = plan_.options.exported || temporary_.initializer.bytes() <= most_table_bytes;
    home_.size = temporary_.initializer.size();
  }

  /// An upper bound on the elements of a copy, for any sizes.
  [[nodiscard]] std::optional<std::int64_t> most_elements() const {
    if (const auto count = home_.copy_size.null() ? 1 : constant_index(home_.copy_size)) {
      return count;
    }
    return range_of(home_.copy_size, kernel_.settings().assumptions).highest;
  }

  [[nodiscard]] bool confines_all_sites(Symbol iname) const {
    return std::ranges::all_of(home_.confining,
                               [&](const Symbols& loops) { return contains(loops, iname); });
  }

  /// Whether the iterations of a loop write different elements of one array. Those of `h[a[i]]`
  /// do not, if each of them fills `h` afresh.
  [[nodiscard]] bool is_spread_by(const Site& write, Symbol iname) const {
    return std::ranges::any_of(write.expr->operands, [&](const Expr& index) {
      return mentions(index, iname) && (is_static(kernel_, index) || !confines_all_sites(iname));
    });
  }

  [[nodiscard]] AddressSpace choose_space() const {
    if (temporary_.address_space != AddressSpace::automatic) {
      return temporary_.address_space;
    }
    const auto elements = most_elements();
    AddressSpace space = elements && *elements <= most_private_bytes / temporary_.dtype.bytes()
                             ? AddressSpace::private_
                             : AddressSpace::global;
    for (const Site* write : writes_) {
      for (const Symbol iname : write->nest->inames) {
        const Tag tag = kernel_.loop(iname).tag;
        if (tag.is_hardware() && is_spread_by(*write, iname)) {
          space = std::max(space,
                           tag.kind == TagKind::group ? AddressSpace::global : AddressSpace::local);
        }
      }
    }
    return space;
  }

  /// Whether the sites inside a loop are all in one run of it.
  [[nodiscard]] bool is_one_scope(Symbol iname) const {
    std::optional<std::size_t> common;
    for (const Site& site : sites_) {
      for (const Level& level : position(site).path) {
        if (plan_.scopes[level.scope].iname == iname &&
            std::exchange(common, level.scope).value_or(level.scope) != level.scope) {
          return false;
        }
      }
    }
    return true;
  }

  /// A fill lacks some of its users' loops, so it may run over more values than they leave.
  [[nodiscard]] bool fills_stay_within(Symbol iname, const Expr& first, const Expr& count) const {
    return std::ranges::all_of(writes_, [&](const Site* write) {
      if (!plan_.statement(write->statement).derived || kernel_.loop(iname).tag.is_hardware()) {
        return true;
      }
      const Expr is_within = first <= variable(iname) && variable(iname) < first + count;
      return prove(facts_within(kernel_, write->nest->inames), is_within).answer != Answer::refuted;
    });
  }

  void replicate() {
    const auto confines_all = [&](Symbol iname) {
      return confines_all_sites(iname) && std::ranges::none_of(writes_, [&](const Site* write) {
               return is_spread_by(*write, iname);
             });
    };
    const bool is_spilled =
        home_.space == AddressSpace::global && temporary_.address_space == AddressSpace::automatic;
    Symbols candidates = home_.confining.front();
    // The copies for the lanes of a vector lie side by side.
    std::ranges::stable_partition(
        candidates, [&](Symbol i) { return kernel_.loop(i).tag.kind != TagKind::vector; });
    for (const Symbol iname : candidates) {
      const bool is_shared =
          kernel_.loop(iname).tag.is_hardware() ? is_spilled : !is_one_scope(iname);
      if (!is_shared || !confines_all(iname)) {
        continue;
      }
      const LoopExtent& extent = plan_.survey.extent(iname);
      const Expr copies = extent.most ? Expr(std::max<std::int64_t>(*extent.most, 1))
                                      : maximum(extent.last - extent.first + 1, 1);
      const Expr size = simplify_index(home_.size.null() ? copies : copies * home_.size);
      const bool fits = extent.most && constant_index(size).value_or(0) <=
                                           most_replicated_bytes / temporary_.dtype.bytes();
      if ((is_spilled ? is_static(kernel_, copies) : fits) &&
          fills_stay_within(iname, extent.first, copies)) {
        home_.replicated.push_back(iname);
        home_.size = size;
      }
    }
  }

  void make_size_constant() {
    const Statement& writer = plan_.statement(writes_.front()->statement);
    if (temporary_.initializer && home_.space == AddressSpace::local) {
      refuse(ErrorCode::unsupported, writer,
             "is local and written, so it cannot have an initializer", "fill it with a statement");
    }
    if (home_.size.null() || home_.size.is(Op::integer)) {
      return;
    }
    const auto most = range_of(home_.size, kernel_.settings().assumptions).highest;
    if (!most) {
      refuse(ErrorCode::shape, writer,
             fmt::format("has {} elements, but private and local arrays need a constant bound",
                         home_.size),
             "bound the size with assume(...), or put it in global memory");
    }
    home_.size = *most;
  }

  /// Private and local values end with their launch.
  void check_launches() const {
    const bool has_global_barrier = plan_.grids.size() > 1 || plan_.grids[0].scope != 1;
    const auto in_launch_of = [&](const Site& site) {
      auto writes = writes_;
      std::erase_if(
          writes, [&](const Site* write) { return position(*write).grid != position(site).grid; });
      return writes;
    };
    for (std::size_t k = 0; k < sites_.size() && has_global_barrier; ++k) {
      const Site& read = sites_[k];
      if (read.is_write || read.is_moved()) {
        continue;
      }
      const auto writes = in_launch_of(read);
      const bool is_confined = std::ranges::all_of(position(read).path, [&](const Level& level) {
        const Scope& scope = plan_.scopes[level.scope];
        return scope.grid || scope.iname.empty() || contains(home_.confining[k], scope.iname);
      });
      if (!is_confined || (writes.size() < writes_.size() &&
                           !is_covered(plan_.survey, read, writes, home_.confining[k]))) {
        refuse(ErrorCode::uninitialized, plan_.statement(read.statement),
               "is read after a global barrier, which its value does not outlive",
               "call save_and_reload_temporaries, or put it in global memory");
      }
    }
  }

  void keep_what_the_schedule_separates() {
    std::map<Symbol, bool> separates;
    const auto is_separated = [&](Symbol iname) {
      const Tag tag = kernel_.loop(iname).tag;
      if (!tag.is_hardware() || contains(home_.replicated, iname)) {
        return contains(home_.replicated, iname) || is_one_scope(iname);
      }
      return home_.space == AddressSpace::private_ ||
             (home_.space == AddressSpace::local && tag.kind == TagKind::group);
    };
    for (Symbols& loops : home_.confining) {
      std::erase_if(loops, [&](Symbol iname) {
        const auto [entry, is_new] = separates.emplace(iname, false);
        entry->second = is_new ? is_separated(iname) : entry->second;
        return !entry->second;
      });
    }
  }

  /// In each launch, in the innermost scope that holds all its sites and carries no value.
  void declare() {
    std::map<std::optional<std::size_t>, std::vector<Level>> paths;
    for (std::size_t k = 0; k < sites_.size(); ++k) {
      const Position& at = position(sites_[k]);
      std::vector<Level>& path = paths.emplace(at.grid, at.path).first->second;
      std::size_t depth = 0;
      for (; depth < std::min(path.size(), at.path.size()) &&
             path[depth].scope == at.path[depth].scope;
           ++depth) {
        const Scope& scope = plan_.scopes[path[depth].scope];
        if (scope.grid && !scope.iname.empty() && !contains(home_.confining[k], scope.iname)) {
          break;
        }
      }
      path.resize(depth);
    }
    home_.declared_depth = paths.begin()->second.size();
    for (const auto& [grid, path] : paths) {
      home_.declared_depth = std::min(home_.declared_depth, path.size() - 1);
      plan_.scopes[path.back().scope].declared.push_back(temporary_.name);
    }
  }

  Plan& plan_;
  const Kernel& kernel_;
  const Variable& temporary_;
  const Sites& sites_;
  std::vector<const Site*> writes_;
  Home& home_;
};

}  // namespace

void place_temporaries(Plan& plan) {
  for (const Variable* variable : plan.kernel().variables()) {
    if (!variable->is_argument() && !plan.kernel().users_of(variable->name).empty()) {
      Placer(plan, *variable).run();
    }
  }
}

}  // namespace treadle::lowering
