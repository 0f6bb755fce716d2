#pragma once

#include <functional>
#include <vector>

#include "transform/editing.hpp"

/// Seeing through substitution rules.
namespace treadle {

/// The rule that `expr` is a use of, or null.
[[nodiscard]] const Rule* rule_used(const Kernel& kernel, const Expr& expr);

/// The rule's body with the arguments of `use`. Rules inside it stay as they are.
[[nodiscard]] Expr instantiate(const Kernel& kernel, const Rule& rule, const Exprs& arguments);

/// Expands the uses of these rules alone.
[[nodiscard]] Expr expand_only(const Kernel& kernel, const Expr& expr, const Symbols& rules);
[[nodiscard]] Statement expand_only(const Kernel& kernel, const Statement& statement,
                                    const Symbols& rules);
[[nodiscard]] Statement expand_rules(const Kernel& kernel, const Statement& statement);

/// The rules whose expansion names one of `names`, or reduces over it. Cost: linear in the rules.
[[nodiscard]] Symbols rules_naming(const Kernel& kernel, const Symbols& names);

/// The statements that name one of `names`, themselves or in the rules that they use.
[[nodiscard]] std::vector<const Statement*> users_through_rules(const Kernel& kernel,
                                                                const Symbols& names);

/// Applies `map` to a rule's body, out of reach of the parameters: it neither replaces them nor
/// brings in a name that they capture. Throws Error if it would.
[[nodiscard]] Expr map_body(const Rule& rule, const ExprMap& map);

/// Removes those of `candidates` that no statement and no remaining rule uses.
[[nodiscard]] Kernel without_unused_rules(const Kernel& kernel, const Symbols& candidates);

}  // namespace treadle
