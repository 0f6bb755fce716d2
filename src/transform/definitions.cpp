#include "transform/definitions.hpp"

#include <algorithm>

#include "support/format.hpp"
#include "transform/placement.hpp"
#include "transform/rule_uses.hpp"
#include "treadle/analysis/dependences.hpp"
#include "treadle/analysis/iteration.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/transform/rules.hpp"

namespace treadle {
namespace {

/// Solves `written = read` for a loop of the writer that has no value yet.
void solve(const Statement& writer, const UseSite& use, const Expr& written, const Expr& read,
           Substitution& instance) {
  const Linear linear = linear_of(written);
  Symbols open = writer.within;
  std::erase_if(open, [&](Symbol iname) {
    return instance.contains(iname) || std::abs(linear.coefficient(iname)) != 1;
  });
  std::ranges::stable_partition(open, [&](Symbol iname) { return !contains(use.loops, iname); });
  if (!open.empty()) {
    const std::int64_t sign = linear.coefficient(open.front());
    const Expr rest = substitute(simplify_index(written - sign * variable(open.front())), instance);
    instance.emplace(open.front(), simplify_index(sign * (read - rest)));
  }
}

bool is_written_first(const Kernel& kernel, const UseSite& read, Symbol iname) {
  return std::ranges::any_of(ancestors_of(kernel, {read.statement}), [&](const Statement* writer) {
    if (!contains(written_names(*writer), read.expr->name) || !contains(writer->within, iname)) {
      return false;
    }
    if (writer->derived && !read.statement->derived) {
      return true;  // A fill covers its users.
    }
    const std::optional<Substitution> instance = writing_instance(kernel, *writer, read);
    return instance && substitute(variable(iname), *instance) == variable(iname);
  });
}

}  // namespace

std::optional<Substitution> writing_instance(const Kernel& kernel, const Statement& writer,
                                             const UseSite& read) {
  const Statement plain = expand_rules(kernel, writer);
  const auto target = std::ranges::find_if(plain.targets, [&](const Expr& each) {
    return each->name == read.expr->name && is_access(each);
  });
  if (target == plain.targets.end() || (*target)->op != read.expr->op ||
      (*target)->operands.size() != read.indices.size()) {
    return std::nullopt;
  }
  Substitution instance;
  Exprs claims = iteration_constraints(kernel, writer.within);
  for (std::size_t k = 0; k < read.indices.size(); ++k) {
    solve(writer, read, target->operand(k), read.indices[k], instance);
  }
  for (const Symbol iname : writer.within) {
    if (!instance.contains(iname) && !contains(read.loops, iname)) {
      return std::nullopt;
    }
  }
  for (Expr& claim : claims) {
    claim = substitute(claim, instance);
  }
  for (std::size_t k = 0; k < read.indices.size(); ++k) {
    if (!changing_reads(kernel, target->operand(k)).empty()) {
      return std::nullopt;
    }
    claims.push_back(equal(substitute(target->operand(k), instance), read.indices[k]));
  }
  for (const Expr& predicate : plain.predicates) {
    const Expr condition = substitute(predicate, instance);
    // A condition that one statement sets holds the same for all that follow it.
    const bool is_steady =
        std::ranges::all_of(changing_reads(kernel, condition),
                            [&](const Expr& e) { return kernel.writers_of(e->name).size() == 1; });
    const Exprs& own = read.statement->predicates;
    if (!is_steady ||
        (std::ranges::find(read.guards, condition) == read.guards.end() &&
         (condition != predicate || std::ranges::find(own, condition) == own.end()))) {
      claims.push_back(condition);
    }
  }
  const Exprs facts = facts_of(kernel, read);
  const bool exists = std::ranges::all_of(claims, [&](const Expr& e) { return follows(facts, e); });
  return exists ? std::optional(instance) : std::nullopt;
}

void expect_local_to(const Kernel& kernel, Symbol temporary, Symbol iname) {
  const Uses uses(kernel, temporary, Uses::Writes::included);
  for (const UseSite& use : uses.chosen()) {
    if (!contains(use.loops, iname)) {
      refuse(kernel, *use.statement,
             fmt::format("'{}' is used both inside and outside loop '{}'", temporary, iname));
    }
  }
  const auto doubtful = std::ranges::find_if(uses.chosen(), [&](const UseSite& use) {
    return !use.is_write && !is_written_first(kernel, use, iname);
  });
  if (doubtful != uses.chosen().end() && carried_dependence(expand_subst(kernel), iname)) {
    refuse(kernel, *doubtful->statement,
           fmt::format("'{}' may carry a value from one iteration of '{}' to another", temporary,
                       iname),
           "write it in each iteration before it is read");
  }
}

}  // namespace treadle
