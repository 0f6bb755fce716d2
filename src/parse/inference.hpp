#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "parse/outline.hpp"

// The passes of `complete`, in the order in which they run.

namespace treadle {

/// What each name in an outline stands for.
class Scope {
 public:
  enum class Kind : std::uint8_t { none, loop, variable, rule };

  /// Also adds the temporaries that statements declare. Throws Error for a name declared twice.
  explicit Scope(Outline& outline);

  [[nodiscard]] Kind kind(Symbol name) const;
  [[nodiscard]] bool is_loop(Symbol name) const { return kind(name) == Kind::loop; }
  /// Null if there is none. Valid until a variable is added.
  [[nodiscard]] Variable* variable(Symbol name) const;
  [[nodiscard]] Domain& domain_of(Symbol iname) const;
  /// Throws Error, naming the nearest loop, unless `name` is one.
  void expect_loop(Symbol name, const Statement& user) const;
  [[nodiscard]] std::vector<std::string> names() const;

  void add(Variable variable);
  void add(Domain domain);
  /// Adds a loop to the domain of `iname`, listed just after it.
  void add_beside(Symbol iname, Symbol added);
  /// `wanted`, or `wanted_0`, ...: a name that is neither declared nor used.
  [[nodiscard]] Symbol fresh(std::string_view wanted);

 private:
  struct Entry {
    Kind kind = Kind::none;
    std::size_t index = 0;
  };
  void enter(Symbol name, Entry entry);
  Outline& outline_;
  std::unordered_map<Symbol, Entry> entries_;
  std::unordered_map<Symbol, int> taken_;  ///< Names in use, each with its next suffix.
};

/// Throws Error with the statement as its place.
[[noreturn]] void refuse_statement(const Statement& statement, ErrorCode code, std::string message,
                                   std::string help = {});

/// Puts in fixed parameters and named constants, makes every use of a rule a call, and decides
/// which `min` and `max` are reductions.
void resolve_names(Outline& outline, const Scope& scope);

/// Turns `a[:, i]`, and whole arrays in calls, into slices over new loops.
void make_slices(Outline& outline, Scope& scope);

/// Gives the statements that ask for it copies of their loops. `rules` holds the outline's rules.
void duplicate_loops(Outline& outline, Scope& scope, const Kernel& rules);

/// The statements of `outline` with their rules expanded, and what each reads and writes.
struct StatementUse {
  Statement statement;  ///< Only its expressions, id and line, and in the end its loops.
  Symbols reads;
  Symbols writes;
};

/// Declares the names that are not yet, in alphabetical order, and types the sizes.
void infer_arguments(Outline& outline, Scope& scope, const std::vector<StatementUse>& uses);

/// `domain` as parts that share no constraint.
[[nodiscard]] std::vector<Domain> independent_parts(const Domain& domain);

/// Completes `within` and `origins`. Adds to what a statement reads the scalars that bound its
/// loops. `kernel` has everything but the statements.
void infer_loops(Outline& outline, const Kernel& kernel, std::vector<StatementUse>& uses);

/// Resolves globs and queries, and applies the rule of the single writer.
void infer_dependencies(Outline& outline, const Kernel& kernel,
                        const std::vector<StatementUse>& uses);

}  // namespace treadle
