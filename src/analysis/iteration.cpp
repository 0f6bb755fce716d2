#include "treadle/analysis/iteration.hpp"

#include <algorithm>

#include "ir/chains.hpp"
#include "support/format.hpp"
#include "treadle/analysis/integers.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/support/error.hpp"

namespace treadle {
namespace {

/// The loops that `expr` names.
Symbols loops_in(const Kernel& kernel, const Expr& expr) {
  Symbols names = free_names(expr);
  std::erase_if(names, [&](Symbol name) { return kernel.find_loop(name) == nullptr; });
  return names;
}

std::vector<const Domain*> domains_of(const Kernel& kernel, const Symbols& inames) {
  std::vector<const Domain*> domains;
  for (const Symbol iname : inames) {
    const Domain* domain = &kernel.domain_of(iname);
    if (std::ranges::find(domains, domain) == domains.end()) {
      domains.push_back(domain);
    }
  }
  return domains;
}

/// The constraints of the domains of `inames`, and of those whose loops these name in turn.
/// Adds those loops to `inames`.
Exprs enclosing_constraints(const Kernel& kernel, Symbols& inames) {
  Exprs constraints;
  for (std::size_t done = 0; done < domains_of(kernel, inames).size(); ++done) {
    for (const Expr& constraint : domains_of(kernel, inames)[done]->constraints) {
      constraints.push_back(constraint);
      for (const Symbol iname : loops_in(kernel, constraint)) {
        add_unique(inames, iname);
      }
    }
  }
  return constraints;
}

/// Whether `constraints` bound a loop on both sides, given the sizes.
bool is_bounded(Symbol iname, const Exprs& constraints, const Symbols& inames) {
  // The usual case, with no solver: bounds that name no other loop.
  bool below = false;
  bool above = false;
  for (const Expr& constraint : constraints) {
    if (!is_comparison(constraint->op) || !mentions(constraint, iname) ||
        constraint.is(Op::not_equal) || std::ranges::any_of(inames, [&](Symbol other) {
          return other != iname && mentions(constraint, other);
        })) {
      continue;
    }
    const Linear gap = linear_of(constraint.operand(0)).add(linear_of(constraint.operand(1)), -1);
    const bool is_less = constraint.is(Op::less) || constraint.is(Op::less_equal);
    if (const std::int64_t coefficient = gap.coefficient(iname); coefficient != 0) {
      below = below || constraint.is(Op::equal) || (coefficient > 0) != is_less;
      above = above || constraint.is(Op::equal) || (coefficient > 0) == is_less;
    }
  }
  if (below && above) {
    return true;
  }
  const Bounds bounds = bounds_of(variable(iname), constraints, inames);
  return !bounds.lower.empty() && !bounds.upper.empty();
}

/// The parts of split loops that a statement lacks, although it has others.
Symbols missing_parts(const Kernel& kernel, const Symbols& inames) {
  Symbols all = inames;
  for (std::size_t k = 0; k < all.size(); ++k) {
    const Loop& part = kernel.loop(all[k]);
    for (const Expr& constraint : kernel.domain_of(part.name).constraints) {
      if (part.root.empty() || !mentions(constraint, part.name)) {
        continue;
      }
      for (const Symbol other : loops_in(kernel, constraint)) {
        if (kernel.loop(other).root == part.root) {
          add_unique(all, other);
        }
      }
    }
  }
  return {all.begin() + std::ssize(inames), all.end()};
}

}  // namespace

Exprs iteration_constraints(const Kernel& kernel, const Symbols& inames) {
  Exprs own;
  Symbols absent;
  for (const Domain* domain : domains_of(kernel, inames)) {
    for (const Expr& constraint : domain->constraints) {
      bool is_own = true;
      for (const Symbol iname : loops_in(kernel, constraint)) {
        if (!contains(inames, iname)) {
          is_own = false;
          add_unique(absent, iname);
        }
      }
      if (is_own) {
        own.push_back(constraint);
      }
    }
  }
  if (absent.empty()) {
    return own;
  }
  if (const Symbols missing = missing_parts(kernel, inames); !missing.empty()) {
    Symbols whole = inames;
    whole.insert(whole.end(), missing.begin(), missing.end());
    for (const Expr& constraint : project_out(iteration_constraints(kernel, whole), missing)) {
      if (std::ranges::find(own, constraint) == own.end()) {
        own.push_back(constraint);
      }
    }
    return own;
  }
  Symbols open = inames;
  // The domain of an inner loop may bound an outer one too, but need not as tightly as its own.
  std::erase_if(open, [&](Symbol iname) {
    Symbols around{iname};
    Exprs outer = enclosing_constraints(kernel, around);
    std::erase_if(outer, [&](const Expr& each) { return std::ranges::count(own, each) == 0; });
    return is_bounded(iname, outer, inames);
  });
  if (open.empty()) {
    return own;
  }
  Symbols others = inames;
  const Exprs all = enclosing_constraints(kernel, others);
  std::erase_if(others, [&](Symbol iname) { return contains(inames, iname); });
  for (const Expr& constraint : project_out(all, others)) {
    const bool is_false = constraint->operands.size() == 2 && free_names(constraint).empty();
    if ((is_false || mentions_any(constraint, open)) &&
        std::ranges::find(own, constraint) == own.end()) {
      own.push_back(constraint);
    }
  }
  return own;
}

Exprs facts_within(const Kernel& kernel, const Symbols& inames) {
  Exprs facts = iteration_constraints(kernel, inames);
  const Exprs& assumptions = kernel.settings().assumptions;
  facts.insert(facts.end(), assumptions.begin(), assumptions.end());
  return facts;
}

LoopExtent extent_of(const Kernel& kernel, Symbol iname) {
  Exprs facts = facts_within(kernel, {iname});
  const Bounds bounds = bounds_of(variable(iname), facts, {});
  if (bounds.lower.empty() || bounds.upper.empty()) {
    throw Error(ErrorCode::definition,
                fmt::format("kernel '{}': the loop '{}' has no {} bound", kernel.name(), iname,
                            bounds.lower.empty() ? "lower" : "upper"),
                "bound it on both sides in its domain");
  }
  LoopExtent extent{chained(Op::maximum, bounds.lower), chained(Op::minimum, bounds.upper), {}};
  if (const auto count = constant_index(extent.last - extent.first + 1)) {
    extent.most = std::max<std::int64_t>(*count, 0);
    return extent;
  }
  // A constant first value is worth a few idle iterations.
  const Range range = range_of(variable(iname), facts);
  if (range.lowest && range.highest) {
    return {*range.lowest, extent.last,
            std::max<std::int64_t>(*range.highest - *range.lowest + 1, 0)};
  }
  if (const auto farthest = range_of(variable(iname) - extent.first, facts).highest) {
    extent.most = std::max<std::int64_t>(*farthest + 1, 0);
  }
  return extent;
}

}  // namespace treadle
