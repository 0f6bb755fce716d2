#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "treadle/analysis/contraction.hpp"

/// What the transformations of contractions share.
namespace treadle {

/// The contraction that the statements `within` consist of, inside the loops that they share with
/// others. Throws Error if they are none, or have a schedule.
[[nodiscard]] Contraction selected_contraction(const Kernel& kernel, const std::string& within);

/// The type of the total; unknown if the operands' are. Throws Error for an update of an argument
/// whose type is unknown, since each step must round to it.
[[nodiscard]] DType total_type(const Kernel& typed, const Contraction& contraction);

/// The ids of its statements.
[[nodiscard]] Symbols members_of(const Contraction& contraction);

/// What the statements that are added for it have in common: the id of the one that they go before,
/// their outer loops, their dependencies and their line.
[[nodiscard]] Statement model_for(const Kernel& kernel, const Contraction& contraction);

/// Removes the statement that gave the first value, and gives those that finish `total`.
[[nodiscard]] std::vector<Statement> finishing(const Kernel& kernel, KernelEditor& editor,
                                               const Contraction& contraction, const Expr& total);

/// The first value and the count of a loop that depends on no other.
[[nodiscard]] std::pair<Expr, Expr> whole_range(const Kernel& kernel, Symbol iname);

/// Adds a loop with the bounds of one that depends on no other.
[[nodiscard]] Symbol copy_loop(const Kernel& kernel, KernelEditor& editor, Symbol iname,
                               const std::string& suffix = {});

/// Declares `temporary` with these extents, under a fresh name that it returns.
[[nodiscard]] Symbol add_temporary(KernelEditor& editor, std::string_view stem,
                                   const Exprs& extents, Variable temporary);

struct HoistedSum {
  Symbol statement;
  Expr element;  ///< In terms of the loops as they were.
};

/// Adds a statement before `model`, in its loops and after its dependencies, that keeps `sum` in a
/// global array over copies of the loops `swept`. None of the sum's loops may depend on another.
[[nodiscard]] HoistedSum hoist_sum(KernelEditor& editor, const Statement& model, const Expr& sum,
                                   const Symbols& swept);

}  // namespace treadle
