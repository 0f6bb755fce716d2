#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "transform/convert.hpp"
#include "treadle/ir/kernel.hpp"
#include "treadle/transform/loops.hpp"

/// What the transformations share.
namespace treadle {

using SymbolSet = std::unordered_set<Symbol>;
using Renaming = std::unordered_map<Symbol, Symbol>;
using ExprMap = std::function<Expr(const Expr&)>;

/// Throws the Error for a transformation whose conditions do not hold.
[[noreturn]] void refuse(const Kernel& kernel, std::string_view message, std::string help = {});
[[noreturn]] void refuse(const Kernel& kernel, const Statement& statement, std::string_view message,
                         std::string help = {});

/// The statements that a match string selects. Empty text selects all, at no cost.
class Selection {
 public:
  Selection(const Kernel& kernel, const std::string& match);
  [[nodiscard]] bool has(const Statement& statement) const {
    return all_ || ids_.contains(statement.id);
  }

 private:
  bool all_;
  SymbolSet ids_;
};

/// `matching`, but a bare id is taken too. Throws Error if nothing is selected.
[[nodiscard]] std::vector<const Statement*> selected(const Kernel& kernel,
                                                     const std::string& match);

/// The present loops that `names` stand for. Throws Error for a name that never was a loop.
[[nodiscard]] Symbols present_loops(const Kernel& kernel, const Symbols& names);

/// A present loop. Throws Error, naming its parts, for one that was split.
[[nodiscard]] const Loop& whole_loop(const Kernel& kernel, Symbol iname);

/// `given`, which must be free, or else a fresh name like `fallback`.
[[nodiscard]] Symbol new_name(const Kernel& kernel, KernelEditor& editor, Symbol given,
                              std::string_view fallback);

/// `parse_tag`, and also `like.NAME`, `unused.g` and `unused.l` for the statements in `iname`.
[[nodiscard]] Tag resolve_tag(const Kernel& kernel, std::string_view text, Symbol iname = {});

/// Puts a statement inside more loops, in the reference order too.
void enter_loops(const Kernel& kernel, Statement& statement, const Symbols& inames);

/// Whether the work items of a group write different elements of a temporary, which makes it local.
[[nodiscard]] bool is_spread_over_group(const Kernel& kernel, Symbol temporary);

/// Whether an expression is made of untyped literals, loops and sizes, so that it takes the type of
/// the other operand.
[[nodiscard]] bool is_weak(const Kernel& kernel, const Expr& expr);

/// `simplify_index` on both sides of each comparison.
[[nodiscard]] Expr simplify_condition(const Expr& condition);

/// Simplifies the subscripts in `expr` as far as the constraints among their own loops allow.
[[nodiscard]] Expr simplify_subscripts(const Kernel& kernel, const Expr& expr);

/// Whether both lists of conditions hold at the same points, given `facts`.
[[nodiscard]] bool equivalent(const Exprs& a, const Exprs& b, const Exprs& facts);
/// `implies`, and where that fails, `prove`.
[[nodiscard]] bool follows(const Exprs& facts, const Expr& claim);

/// The statements that name one of `names`, and those that did until a copy took the access over.
[[nodiscard]] std::vector<const Statement*> users_with_moved(const Kernel& kernel,
                                                             const Symbols& names);

/// Applies `map` to `users_with_moved`, and to the bodies of the rules.
void map_users(const Kernel& kernel, KernelEditor& editor, const Symbols& names,
               const ExprMap& map);

/// Applies `map` to the extents, strides and offset.
[[nodiscard]] Variable map_layout(Variable variable, const ExprMap& map);

/// Renames variables, arrays, rules and loops in an expression.
[[nodiscard]] Expr rename_all(const Expr& expr, const Renaming& names);

/// As `split_list`, but with the empty pieces.
[[nodiscard]] std::vector<std::string> split_outside_brackets(std::string_view text,
                                                              char separator);

/// A scalar if there are no indices.
[[nodiscard]] Expr element_of(Symbol array, Exprs indices);
[[nodiscard]] Symbols ids_of(const std::vector<const Statement*>& statements);
[[nodiscard]] Exprs variables_named(const Symbols& names);
[[nodiscard]] bool contains_all(const Symbols& names, const Symbols& wanted);
[[nodiscard]] bool contains_any(const Symbols& names, const Symbols& wanted);
void add_all(Symbols& names, const Symbols& more);

template <class T>
void append(std::vector<T>& list, const std::vector<T>& more) {
  list.insert(list.end(), more.begin(), more.end());
}

template <class T>
[[nodiscard]] std::vector<T> joined(std::initializer_list<std::vector<T>> lists) {
  std::vector<T> all;
  for (const std::vector<T>& list : lists) {
    append(all, list);
  }
  return all;
}

/// One string, or a list of them.
struct Strings : std::vector<std::string> {};

template <>
struct Convert<Strings> {
  static std::string python_type() { return "str | Iterable[Any]"; }
  static Value to(const Strings& argument);
  static Strings from(const Value& value);
};

template <>
struct Convert<InameTags> {
  static std::string python_type() { return "str | Mapping[str, Any] | Iterable[Any]"; }
  static Value to(const InameTags& argument);
  static InameTags from(const Value& value);
};

}  // namespace treadle
