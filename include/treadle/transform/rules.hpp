#pragma once

#include <string>

#include "treadle/ir/kernel.hpp"

/// Substitution rules, `f(x) := e`.
namespace treadle {

/// Replaces each use of a rule by its body, in the statements that `within` selects, and removes
/// the rules that are then unused. Throws Error for a rule that uses itself, for a wrong number
/// of arguments, and where a reduction in a rule would capture a loop of an argument.
/// Cost: none if there are no rules, else linear in the statements that use them.
[[nodiscard]] Kernel expand_subst(const Kernel& kernel, const std::string& within = {});

/// `expr` with every rule expanded.
[[nodiscard]] Expr expand_rules(const Kernel& kernel, const Expr& expr);

/// Makes a rule of what fits `pattern`, in which `parameters` stand for any expression and `*`
/// for one that is the same everywhere:
///
///   y[i] = a[i + 1]  =>  f(p) := a[p];  y[i] = f(i + 1)
///
/// Throws Error if nothing fits. Cost: linear in the kernel.
[[nodiscard]] Kernel extract_subst(const Kernel& kernel, Symbol subst_name,
                                   const std::string& pattern, const Names& parameters = {},
                                   const std::string& within = {});

struct AssignmentToSubstOptions {
  Names extra_arguments{};  ///< Loops that become further parameters of the rule.
  std::string within{};
  bool force_retain_argument = false;
};

///   t[i] = e(i);  y[j] = t[j + 1]  =>  t_subst(i) := e(i);  y[j] = t_subst(j + 1)
///
/// Throws Error unless each read has one assignment that reaches it, and what that assignment
/// reads is unchanged at the read. Cost: linear in the kernel.
[[nodiscard]] Kernel assignment_to_subst(const Kernel& kernel, Symbol lhs_name,
                                         const AssignmentToSubstOptions& options = {});

///   sum(i, e(i))  =>  red_i_arg(i) := e(i);  sum(i, red_i_arg(i))
[[nodiscard]] Kernel reduction_arg_to_subst_rule(const Kernel& kernel, const Names& inames,
                                                 const std::string& insn_match = {},
                                                 Symbol subst_rule_name = {});

/// The rules whose names fit a shell-style pattern.
[[nodiscard]] std::vector<Rule> find_rules_matching(const Kernel& kernel,
                                                    const std::string& pattern);

}  // namespace treadle
