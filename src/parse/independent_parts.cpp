#include <algorithm>
#include <numeric>
#include <utility>

#include "parse/inference.hpp"
#include "support/format.hpp"
#include "treadle/ir/linear.hpp"

namespace treadle {
namespace {

void check_form(const Domain& domain, const Expr& constraint) {
  if (constraint.null() || !is_comparison(constraint->op) || constraint.is(Op::not_equal) ||
      !std::ranges::all_of(constraint->operands, is_quasi_affine)) {
    throw Error(ErrorCode::definition,
                fmt::format("the bound '{}' of {} is not an affine comparison", constraint,
                            join(domain.inames)),
                "compute any other bound in an integer temporary, or pass it as a size");
  }
}

}  // namespace

std::vector<Domain> independent_parts(const Domain& domain) {
  const std::size_t count = domain.inames.size();
  std::unordered_map<Symbol, std::size_t> positions;
  for (std::size_t k = 0; k < count; ++k) {
    positions.emplace(domain.inames[k], k);
  }
  // Each loop points to an earlier one of its part, and the first to itself.
  std::vector<std::size_t> links(count);
  std::iota(links.begin(), links.end(), 0);
  const auto first_of = [&](std::size_t k) {
    while (links[k] != k) {
      k = links[k] = links[links[k]];
    }
    return k;
  };
  std::vector<std::size_t> owners;  // A loop that each constraint names, or `count`.
  for (const Expr& constraint : domain.constraints) {
    check_form(domain, constraint);
    std::size_t& owner = owners.emplace_back(count);
    for (const Symbol name : free_names(constraint)) {
      if (const auto found = positions.find(name); found != positions.end()) {
        const std::size_t first = first_of(found->second);
        const std::size_t other = owner == count ? first : first_of(owner);
        owner = links[std::max(first, other)] = std::min(first, other);
      }
    }
  }
  std::vector<Domain> parts(count);
  for (std::size_t k = 0; k < count; ++k) {
    parts[first_of(k)].inames.push_back(domain.inames[k]);
  }
  for (std::size_t k = 0; k < owners.size(); ++k) {
    const Expr& constraint = domain.constraints[k];
    if (owners[k] != count) {
      parts[first_of(owners[k])].constraints.push_back(constraint);
      continue;
    }
    const bool is_constant = free_names(constraint).empty();
    const bool is_false = is_constant && evaluate(constraint, {}) == 0;
    for (std::size_t loop = 0; loop < count; ++loop) {
      Exprs& constraints = parts[first_of(loop)].constraints;
      if (is_false) {
        constraints.push_back(Expr(0) <= variable(domain.inames[loop]));
        constraints.push_back(variable(domain.inames[loop]) < 0);
      } else if (!is_constant && first_of(loop) == loop) {
        constraints.push_back(constraint);
      }
    }
  }
  std::erase_if(parts, [](const Domain& part) { return part.inames.empty(); });
  return parts;
}

}  // namespace treadle
