#include "schedule/products.hpp"

#include <algorithm>
#include <ranges>

#include "schedule/partition.hpp"
#include "schedule/restructure.hpp"
#include "transform/editing.hpp"
#include "transform/tile_writer.hpp"
#include "treadle/support/error.hpp"
#include "treadle/transform/products.hpp"
#include "treadle/transform/rules.hpp"

namespace treadle::schedule {
namespace {

/// Multiply-adds for each element read or written. With fewer, fusing a product with its neighbours
/// saves more than tiles do.
constexpr double least_intensity = 32;
constexpr std::size_t most_statements = 64;
/// What the temporaries between products may take, if the arguments take less.
constexpr double free_scratch_bytes = 256 << 20;

/// The statement's sums, or its step if it is an update, if there is much of that work.
Exprs heavy_sums(const Problem& problem, const Statement& statement, const Symbols& inames) {
  constexpr double least_work = 27 * least_intensity * least_intensity * least_intensity;
  Exprs sums;
  if (inames.size() < 3 || statement.kind != StatementKind::assign) {
    return sums;
  }
  visit(statement.value, [&](const Expr& part) {
    if (part.is(Op::reduce)) {
      sums.push_back(part);
    }
  });
  if (const Expr step = sums.empty() ? step_of(statement) : Expr(); !step.null()) {
    sums = {step};
  }
  return sums.empty() || instances_of(problem, inames) < least_work ? Exprs{} : sums;
}

Symbols all_loops_of(const Statement& statement) {
  return joined({statement.within, bound_inames(statement)});
}

/// A quick test for a large product.
bool may_hold_product(const Problem& problem, const Statement& statement) {
  const Symbols inames = all_loops_of(statement);
  return std::ranges::any_of(heavy_sums(problem, statement, inames),
                             [&](const Expr& sum) { return has_rows_and_columns(sum, inames); });
}

/// Scalars that hold a factor or a term of a heavy sum become part of it.
Kernel with_factors_inlined(const Problem& problem) {
  Kernel kernel = problem.kernel;
  Symbols summed;
  for (const Statement* statement : problem.typed.statements() | std::views::reverse) {
    const Symbols written = written_names(*statement);
    if (written.size() == 1 && contains(summed, written[0]) &&
        statement->targets[0].is(Op::variable) && bound_inames(*statement).empty() &&
        statement->predicates.empty() && !kernel.variable(written[0]).is_argument() &&
        kernel.writers_of(written[0]).size() == 1 && kernel.domains_using(written[0]).empty()) {
      kernel = expand_subst(assignment_to_subst(kernel, written[0]));
      add_all(summed, free_names(statement->value));
    }
    for (const Expr& sum : heavy_sums(problem, *statement, all_loops_of(*statement))) {
      add_all(summed, free_names(sum));
    }
  }
  return kernel;
}

double bytes_of_all(const Problem& problem, bool are_arguments) {
  double bytes = 0;
  for (const Variable* variable : problem.typed.variables()) {
    bytes += variable->is_argument() == are_arguments ? bytes_of(problem, *variable) : 0;
  }
  return bytes;
}

std::optional<Contraction> large_product(const Problem& problem, const Nest& nest) {
  if (nest.statements.size() > most_statements ||
      std::ranges::none_of(nest.statements, [&](auto* statement) {
        return may_hold_product(problem, *statement);
      })) {
    return std::nullopt;
  }
  auto found = find_contraction(problem.typed, nest.statements, nest.host_loops);
  if (!found || nest.statements.size() == problem.typed.statements().size()) {
    return found;
  }
  const double rows = instances_of(problem, found->rows);
  const double columns = instances_of(problem, found->columns);
  const double terms = instances_of(problem, found->summed);
  // Beside a long sum, a stored result costs little.
  const bool is_deep = terms >= 3 * least_intensity && std::min(rows, columns) > 12;
  return is_deep || (1 / rows + 1 / columns + 1 / terms) * least_intensity <= 1 ? found
                                                                                : std::nullopt;
}

}  // namespace

double instances_of(const Problem& problem, const Symbols& inames) {
  double count = 1;
  for (const Symbol iname : inames) {
    count *= static_cast<double>(problem.trip_count(iname));
  }
  return count;
}

bool lies_along_batch(const Problem& problem, const Contraction& contraction) {
  const double side =
      std::min(instances_of(problem, contraction.rows), instances_of(problem, contraction.columns));
  return side <= 2 * least_intensity && std::ranges::any_of(contraction.batch, [&](Symbol iname) {
           return problem.trip_count(iname) >= 16 &&
                  is_contiguous_along(problem.typed, contraction.left[0], iname) &&
                  is_contiguous_along(problem.typed, contraction.right[0], iname);
         });
}

double bytes_of(const Problem& problem, const Variable& array) {
  auto bytes = static_cast<double>(array.dtype.bytes());
  for (const Axis& axis : array.axes) {
    bytes *= axis.extent.null() ? 0 : static_cast<double>(problem.estimate(axis.extent));
  }
  return bytes;
}

Problem with_products_apart(const Problem& problem) {
  if (problem.typed.statements().size() > most_statements) {
    return problem;
  }
  try {
    const Problem inlined = with_kernel(problem, with_factors_inlined(problem));
    if (std::ranges::none_of(inlined.typed.statements(),
                             [&](auto* each) { return may_hold_product(inlined, *each); })) {
      return problem;
    }
    Problem apart = with_kernel(problem, separate_products(inlined.kernel));
    const double room = std::max(free_scratch_bytes, bytes_of_all(problem, true));
    const bool pays = bytes_of_all(apart, false) - bytes_of_all(problem, false) <= room &&
                      std::ranges::any_of(partition(apart).nests, [&](const Nest& nest) {
                        return is_large_product(apart, nest);
                      });
    return pays ? apart : problem;
  } catch (const Error&) {
    return problem;  // The products stay where they are.
  }
}

bool is_large_product(const Problem& problem, const Nest& nest) {
  return large_product(problem, nest).has_value();
}

std::optional<Kernel> map_product(const Kernel& kernel, const Problem& problem, const Nest& nest) {
  const auto contraction = large_product(problem, nest);
  if (!contraction) {
    return std::nullopt;
  }
  const auto map = problem.target.is_gpu ? tile_for_gpu : pack_for_cpu;
  return map(kernel, problem, *contraction, match_of(nest.statements));
}

}  // namespace treadle::schedule
