#include "schedule/restructure.hpp"

#include <algorithm>
#include <unordered_map>

#include "schedule/expose_scans.hpp"
#include "schedule/lanes.hpp"
#include "schedule/partition.hpp"
#include "schedule/products.hpp"
#include "transform/editing.hpp"
#include "treadle/analysis/accesses.hpp"
#include "treadle/analysis/iteration.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/support/error.hpp"
#include "treadle/transform/launches.hpp"
#include "treadle/transform/loops.hpp"
#include "treadle/transform/reductions.hpp"
#include "treadle/transform/rules.hpp"
#include "treadle/transform/staging.hpp"

namespace treadle::schedule {
namespace {

/// Operations that take as long as writing an element to memory and reading it back.
constexpr double round_trip_cost = 32;
/// The size of an expression past which it is no longer grown.
constexpr double largest_inlined = 400;
constexpr std::size_t most_fused_statements = 32;

class InliningChoice {
 public:
  explicit InliningChoice(const Problem& problem) : problem_(problem), kernel_(problem.typed) {}

  Names run() {
    Names chosen;
    for (const Statement* statement : kernel_.statements()) {
      const Symbols written = written_names(*statement);
      if (written.size() == 1 && is_candidate(*statement, written[0]) &&
          pays(*statement, written[0])) {
        chosen.push_back(written[0]);
      }
    }
    return chosen;
  }

 private:
  [[nodiscard]] bool is_candidate(const Statement& writer, Symbol name) const {
    const Variable& temporary = kernel_.variable(name);
    // A scalar inside loops is in a register already.
    return !temporary.is_argument() && (!temporary.axes.empty() || writer.within.empty()) &&
           obstacle_to_inlining(problem_.kernel, name).empty();
  }

  bool pays(const Statement& writer, Symbol name) {
    double cost = operations_of(writer.value);
    for (const Access& access : accesses_of(kernel_, writer)) {
      const auto inlined = costs_.find(access.name());
      cost += access.is_write                 ? 0
              : inlined != costs_.end()       ? inlined->second
              : access.expr->operands.empty() ? 0
                                              : 1;
    }
    double reads = 0;
    double places = 0;
    bool bends = false;
    for (const Statement* reader : kernel_.users_of(name)) {
      Exprs seen;
      for (const Access& access : accesses_of(kernel_, *reader)) {
        if (access.name() == name && !access.is_write) {
          ++places;
          if (std::ranges::count(seen, access.expr) == 0) {
            seen.push_back(access.expr);
            reads += instances_of(problem_, access.inames);
          }
          bends =
              bends || any_node(access.expr, [](const Expr& node) { return node.is(Op::modulo); });
        }
      }
    }
    const double written = instances_of(problem_, writer.within);
    const double bytes = written * static_cast<double>(kernel_.variable(name).dtype.bytes());
    const bool is_costly_to_keep =
        problem_.target.is_gpu || bytes > static_cast<double>(problem_.target.l2_bytes);
    const double extra = writer.within.empty() ? 0 : cost * (reads / written - 1);
    const double budget =
        is_costly_to_keep && (problem_.target.is_gpu || !bends) ? round_trip_cost : 1;
    if (places == 0 || extra > budget || cost * places > largest_inlined) {
      return false;
    }
    costs_[name] = cost;
    return true;
  }

  const Problem& problem_;
  const Kernel& kernel_;
  std::unordered_map<Symbol, double> costs_;  ///< Of one element of each temporary that is inlined.
};

/// Inlining one temporary can keep the next from being inlined.
Kernel inline_what_stays_legal(const Kernel& kernel, const Names& names) {
  Names legal;
  Kernel trial = kernel;
  for (const Symbol name : names) {
    if (obstacle_to_inlining(trial, name).empty()) {
      trial = KernelEditor(inline_temporaries(trial, {name})).finish();
      legal.push_back(name);
    }
  }
  return legal.empty() ? kernel : inline_temporaries(kernel, legal);
}

bool shares_an_array(const Nest& first, const Nest& second) {
  return std::ranges::any_of(first.accesses, [&](const NestAccess& a) {
    return a.footprint() * 8 > first.parallelism() &&
           std::ranges::any_of(second.accesses,
                               [&](const NestAccess& b) { return a.expr->name == b.expr->name; });
  });
}

/// How many outer loops of two nests run over the same values.
std::size_t matching_depth(const Kernel& kernel, const Nest& first, const Nest& second) {
  const std::vector<const NestLoop*> a = first.free_loops();
  const std::vector<const NestLoop*> b = second.free_loops();
  std::size_t depth = 0;
  for (; depth < std::min(a.size(), b.size()); ++depth) {
    const LoopExtent x = extent_of(kernel, a[depth]->name);
    const LoopExtent y = extent_of(kernel, b[depth]->name);
    if (a[depth] != &first.loops[depth] || b[depth] != &second.loops[depth] ||
        !(x.first == y.first) || !(x.last == y.last)) {
      break;
    }
  }
  return depth;
}

/// Whether `wide` wants its lanes along its loop at `depth`, where `other` would have to gather,
/// and neither has little to do.
bool lanes_clash(const Target& target, const Nest& wide, const Nest& other, std::size_t depth) {
  const auto gathers = [&](const NestAccess& access) {
    return std::abs(access.stride(&other.loops[depth])) > lane_count(other, target) &&
           4 * access.footprint() > wide.operations() / 8;
  };
  return rank_lanes(wide, target).front() == Lanes{&wide.loops[depth]} &&
         4 * wide.operations() > other.operations() &&
         std::ranges::any_of(other.accesses, gathers) &&
         rank_lanes(other, target).front() != Lanes{&other.loops[depth]};
}

/// The kernel with the outer loops of `second` made those of `first`, as far as they stay free.
std::optional<Kernel> fused(const Problem& problem, const Kernel& kernel, const Nest& first,
                            const Nest& second) {
  std::optional<Kernel> best;
  double parallelism = 1;
  for (std::size_t k = 0; k < matching_depth(problem.kernel, first, second); ++k) {
    if (lanes_clash(problem.target, first, second, k) ||
        lanes_clash(problem.target, second, first, k)) {
      break;
    }
    const Symbol kept = first.loops[k].name;
    const Kernel trial =
        rename_iname(best.value_or(kernel), second.loops[k].name, kept, {.existing_ok = true});
    if (carried_dependence(trial, kept, first.host_loops)) {
      break;
    }
    best = trial;
    parallelism *= static_cast<double>(first.loops[k].trips);
  }
  const double enough =
      std::min({4.0 * problem.target.cores, first.parallelism(), second.parallelism()});
  return parallelism >= enough ? best : std::nullopt;
}

/// On a GPU, a transposition needs its loops to itself, for the tiles in local memory.
bool stays_apart(const Problem& problem, const Nest& nest) {
  const Lanes lanes = problem.target.is_gpu ? rank_lanes(nest, problem.target).front() : Lanes{};
  return is_large_product(problem, nest) ||
         (lanes.size() == 1 && lanes[0]->is_free && crossing_loop(nest, lanes[0]) != nullptr);
}

/// Neighbouring nests that touch the same arrays share their outer loops, so the second finds in
/// the cache what the first left there.
Problem fuse_nests(Problem problem) {
  if (problem.kernel.statements().size() > most_fused_statements) {
    return problem;
  }
  for (std::size_t next = 1; problem.kernel.statements().size() > 1;) {
    const Partition parts = partition(problem);
    std::optional<Kernel> kernel;
    for (; next < parts.nests.size() && !kernel; next += kernel ? 0 : 1) {
      const Nest& first = parts.nests[next - 1];
      const Nest& second = parts.nests[next];
      if (first.host_loops == second.host_loops && first.scans.empty() && second.scans.empty() &&
          shares_an_array(first, second) && !stays_apart(problem, first) &&
          !stays_apart(problem, second)) {
        kernel = fused(problem, problem.kernel, first, second);
      }
    }
    if (!kernel) {
      break;
    }
    problem = with_kernel(problem, *kernel);
  }
  return problem;
}

/// The uses of the functions in `expr`, each as a pattern in which `parameter` stands for the
/// innermost loop around it.
void add_functions(const Expr& expr, Symbol loop, Symbol parameter,
                   std::vector<std::pair<Expr, Symbol>>& uses) {
  constexpr double costly = 12;
  const auto is_reduction = [](const Expr& node) { return node.is(Op::reduce); };
  if ((expr.is(Op::call) || expr.is(Op::power)) && mentions(expr, loop) &&
      operations_of(expr) >= costly && !any_node(expr, is_reduction)) {
    uses.emplace_back(substitute(expr, loop, variable(parameter)), loop);
  } else if (!expr.is(Op::select) && !expr.is(Op::logical_and) && !expr.is(Op::logical_or)) {
    for (const Expr& operand : expr->operands) {
      add_functions(operand, expr.is(Op::reduce) ? expr->inames.back() : loop, parameter, uses);
    }
  }
}

/// A costly function that two walks along a row both evaluate is kept for the row.
Kernel keep_functions(const Problem& problem, Kernel kernel, const Nest& nest) {
  const Symbol parameter = KernelEditor(kernel).fresh_name("place");
  std::vector<std::pair<Expr, Symbol>> uses;
  for (const Statement* typed : nest.statements) {
    const Statement& statement = problem.kernel.statement(typed->id);
    if (statement.predicates.empty() && !statement.value.null() && !statement.within.empty()) {
      add_functions(statement.value, reference_nest(problem.typed, *typed).back(), parameter, uses);
    }
  }
  const auto is_walk = [&](Symbol iname) {
    const auto loop = std::ranges::find(nest.loops, iname, &NestLoop::name);
    return loop != nest.loops.end() && !loop->in_band && loop->is_static &&
           loop->parent != nullptr && loop->parent == nest.band_end() &&
           8 * loop->trips * nest.element_bytes <= problem.target.l2_bytes;
  };
  for (const auto& [pattern, first] : uses) {
    Symbols walks;
    for (const auto& [other, loop] : uses) {
      if (other == pattern && is_walk(loop) &&
          extent_of(kernel, loop).last == extent_of(kernel, first).last) {
        add_unique(walks, loop);
      }
    }
    if (walks.size() > 1) {
      const Symbol rule = KernelEditor(kernel).fresh_name("kept");
      kernel =
          extract_subst(kernel, rule, to_string(pattern), {parameter}, match_of(nest.statements));
      return precompute(kernel, rule.str(), walks);
    }
  }
  return kernel;
}

/// The axis of `access` that moves with the lanes, if it is read often enough for a copy to pay.
std::optional<int> axis_to_pack(const Problem& problem, const Nest& nest, const NestAccess& access,
                                const NestLoop* lanes) {
  const Variable& array = problem.typed.variable(access.expr->name);
  const Expr span = span_of(array);
  const auto moves = [&](const Expr& index) { return mentions(index, lanes->name); };
  const Exprs& indices = access.expr->operands;
  const auto is_in_order = [&](const NestAccess& other) {
    return other.expr->name == array.name && other.stride(lanes) == 1;
  };
  // A warp finds short records in a few lines of the cache.
  const bool is_near = problem.target.is_gpu && std::abs(access.stride(lanes)) <= 32 / access.bytes;
  if (is_near || !is_worth_packing(nest, access, lanes) || array.kind != VariableKind::array ||
      span.null() || problem.typed.is_written(array.name) ||
      std::ranges::count_if(indices, moves) != 1 ||
      std::ranges::any_of(nest.accesses, is_in_order) ||
      4 * static_cast<double>(problem.estimate(span)) > access.visits()) {
    return std::nullopt;
  }
  const auto axis = std::ranges::find_if(indices, moves);
  return linear_of(*axis).coefficient(lanes->name) == 1 ? std::optional<int>(axis - indices.begin())
                                                        : std::nullopt;
}

Kernel stage_values(const Problem& problem) {
  // Below this, a further launch costs more than it saves.
  const double least_work = problem.target.is_gpu ? 2e7 : 2e4;
  Kernel kernel = problem.kernel;
  Symbols packed;
  for (const Nest& nest : partition(problem).nests) {
    if (is_large_product(problem, nest) &&
        (!problem.target.is_gpu || map_product(problem.kernel, problem, nest))) {
      continue;
    }
    const Lanes lanes = rank_lanes(nest, problem.target).front();
    if (lanes.size() > 1 && !problem.target.is_gpu &&
        nest.statements.size() <= most_fused_statements) {
      kernel = keep_functions(problem, kernel, nest);
    }
    for (std::size_t k = 0; k < nest.accesses.size() && lanes.size() == 1; ++k) {
      const Symbol name = nest.accesses[k].expr->name;
      const auto axis = axis_to_pack(problem, nest, nest.accesses[k], lanes[0]);
      if (axis && !contains(packed, name) && nest.operations() > least_work) {
        kernel = transpose_input(kernel, name, *axis, match_of(nest.statements));
        packed.push_back(name);
      }
    }
  }
  return kernel;
}

}  // namespace

Problem packed(const Problem& problem) { return with_kernel(problem, stage_values(problem)); }

Problem with_kernel(const Problem& problem, const Kernel& kernel) {
  // Copies of one kernel share their lists.
  if (&kernel.statements() == &problem.kernel.statements()) {
    return problem;
  }
  Problem changed = make_problem(kernel, problem.target, {});
  changed.sizes = problem.sizes;
  changed.fine_sizes = problem.fine_sizes;
  return changed;
}

Problem restructured(const Problem& problem) {
  Problem result =
      with_kernel(problem, inline_what_stays_legal(problem.kernel, InliningChoice(problem).run()));
  result = expose_scans(with_products_apart(result));
  const Kernel hoisted = hoist_reductions(result.kernel);
  if (hoisted.statements().size() > result.kernel.statements().size()) {
    result = with_kernel(result, hoisted);
  }
  result = with_kernel(result, separate_loops(result));
  return fuse_nests(std::move(result));
}

}  // namespace treadle::schedule
