#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <unordered_map>
#include <utility>
#include <vector>

#include "analysis/survey.hpp"
#include "treadle/lower/lower.hpp"

/// What lowering decides before it builds the loop tree. The passes run in the order of their
/// declarations here, and each fills in its part of the Plan.
namespace treadle::lowering {

struct Item {
  enum class Kind : std::uint8_t { statement, scope };
  Kind kind = Kind::statement;
  std::size_t index = 0;  ///< A statement's number in the graph, or a place in `Plan::scopes`.
  std::optional<lowered::Barrier> barrier_before{};
};

/// The whole kernel, a launch or a loop. Hardware loops are in no scope: a work item is at one
/// iteration of each throughout.
struct Scope {
  Symbol iname{};  ///< Empty unless it is a loop.
  std::vector<Item> items{};
  std::optional<std::size_t> grid{};  ///< Nothing on the host.
  /// The statements beneath it are those at the positions [first, last).
  std::size_t first = 0;
  std::size_t last = 0;
  bool has_barrier = false;  ///< At any depth.
  bool independent = true;
  Symbols declared{};  ///< Private variables that live for one pass through it.
};

struct Level {
  std::size_t scope = 0;
  std::size_t item = 0;
};

/// Where a statement stands.
struct Position {
  std::vector<Level> path{};  ///< From the whole kernel inwards.
  std::size_t order = 0;      ///< In the generated text.
  std::optional<std::size_t> grid{};
  const Nest* nest = nullptr;
  /// For each axis of its grid, its loop on that axis; empty if it lacks one.
  Symbols on_axis{};
  /// Its loops in which every iteration would store the same value in one place, so only the first
  /// does.
  Symbols first_only{};
};

struct HardwareAxis {
  bool is_group = false;
  Expr count{};
  Expr id{};  ///< A variable that stands for the number of the group or the work item.
  /// Each loop on it, with the value that it has at id 0.
  std::vector<std::pair<Symbol, Expr>> loops{};
};

struct Grid {
  std::size_t scope = 0;
  std::vector<HardwareAxis> axes{};  ///< Of groups, then of work items, each fastest first.
};

struct Home {
  AddressSpace space = AddressSpace::global;
  bool is_table = false;  ///< Never written, and small enough to be part of the source.
  Symbols replicated{};   ///< Loops for each of whose iterations it has a copy, slowest first.
  Expr copy_size{};       ///< Elements in one copy; null for a scalar.
  Expr size{};            ///< Elements in all; null for a private scalar.
  Symbol stored_in{};     ///< The temporary whose memory it uses, if not its own.
  std::size_t declared_depth = 0;  ///< Of a private variable's scope; the least over launches.
  /// For each of its sites, the `confining_loops` in which the schedule keeps iterations apart.
  std::vector<Symbols> confining{};
};

struct Plan {
  Survey survey;
  Target target;
  LowerOptions options;
  std::vector<Scope> scopes{};
  std::vector<Position> positions{};           ///< By statement number.
  std::vector<std::size_t> ordered{};          ///< Statement numbers by position.
  std::vector<std::size_t> stated_barriers{};  ///< The positions of those that state meaning.
  std::vector<Grid> grids{};
  std::unordered_map<Symbol, Home> homes{};  ///< Of the temporaries that are used.
  std::vector<lowered::Requirement> requirements{};

  [[nodiscard]] const Kernel& kernel() const { return survey.kernel(); }
  [[nodiscard]] const Statement& statement(std::size_t number) const {
    return survey.graph()[number];
  }
  [[nodiscard]] AddressSpace space_of(Symbol variable) const;
  /// Whether a statement that lacks `axis` runs all along it, to give each its own copy of a value.
  [[nodiscard]] bool runs_all_along(std::size_t statement, const HardwareAxis& axis) const;
  /// How many scopes two statements share.
  [[nodiscard]] std::size_t shared_depth(std::size_t a, std::size_t b) const;
};

/// Orders the statements into scopes, and cuts launches at global barriers. A loop is left and
/// entered again only where dependencies demand it.
void linearize(Plan& plan);

/// Gives each launch its axes. Throws Error for a group that the target cannot have.
void lay_out_grids(Plan& plan);

/// Chooses each temporary's address space, copies and scope.
/// Throws Error for one that is read where it holds no value.
void place_temporaries(Plan& plan);

/// Accesses by different work items of a group that a barrier must separate.
struct Hazard {
  std::size_t source = 0;  ///< Statement numbers.
  std::size_t sink = 0;
  std::size_t depth = 0;    ///< Of the scope in which they meet.
  bool is_carried = false;  ///< From one iteration of that scope to a later one.
  bool in_global_memory = false;
};

struct Hazards {
  std::vector<Hazard> local;
  /// Between groups; after a fill, or with the option `insert_gbarriers`.
  std::vector<std::pair<std::size_t, std::size_t>> global;
};

/// Proves that the plan keeps every dependence of the reference order once the hazards have their
/// barriers, or throws Error. Clears `Scope::independent` where it does not hold.
[[nodiscard]] Hazards check_order(Plan& plan);

/// Throws Error if a temporary is read before it is written, whatever the sizes. Where that depends
/// on them, adds a requirement.
void check_reads(Plan& plan);

/// Lets temporaries with one `base_storage` use the same memory, where barriers can keep them
/// apart, and adds the hazards that this brings. Throws Error if two are in use at once.
void share_storage(Plan& plan, std::vector<Hazard>& hazards);

/// Places the fewest barriers that separate the hazards, each as late as it can be.
void place_barriers(Plan& plan, std::vector<Hazard> hazards);

/// Builds the loop trees, proving subscripts in bounds or arranging their checks.
[[nodiscard]] lowered::Program build_program(Plan& plan);

}  // namespace treadle::lowering
