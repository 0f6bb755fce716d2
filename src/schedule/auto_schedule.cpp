#include "treadle/schedule/auto_schedule.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <numeric>
#include <tuple>
#include <unordered_set>

#include "schedule/strategy.hpp"
#include "support/format.hpp"
#include "treadle/analysis/accesses.hpp"
#include "treadle/analysis/iteration.hpp"
#include "treadle/analysis/types.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/lower/lower.hpp"
#include "treadle/support/error.hpp"
#include "treadle/transform/rules.hpp"

namespace treadle {
namespace schedule {
namespace {

/// What a size is taken for if nothing says otherwise.
constexpr std::int64_t unknown_size = 4096;
/// The length of a loop whose bounds come from data.
constexpr std::int64_t data_dependent_trips = 16;

std::vector<const Strategy*>& registered() {
  static std::vector<const Strategy*> all;
  return all;
}

/// The names that subscripts and loop bounds are computed from.
std::unordered_set<Symbol> index_sources(const Kernel& kernel) {
  std::unordered_set<Symbol> found;
  Symbols pending;
  const auto add = [&](const Expr& expr) {
    for (const Symbol name : free_names(expr)) {
      if (found.insert(name).second) {
        pending.push_back(name);
      }
    }
  };
  for (const Domain* domain : kernel.domains()) {
    std::ranges::for_each(domain->constraints, add);
  }
  for (const Statement* statement : kernel.statements()) {
    for (const Access& access : accesses_of(kernel, *statement)) {
      std::ranges::for_each(access.expr->operands, add);
    }
  }
  while (!pending.empty()) {
    const Symbol name = pending.back();
    pending.pop_back();
    for (const Statement* writer : kernel.writers_of(name)) {
      add(writer->value);
    }
  }
  return found;
}

/// With int32 for the untyped inputs that index, and float64 for the others.
Kernel with_assumed_types(const Kernel& kernel) {
  const std::vector<const Variable*>& arguments = kernel.arguments();
  if (std::ranges::all_of(arguments, &DType::known, &Variable::dtype)) {
    return infer_types(kernel);
  }
  const std::unordered_set<Symbol> indexing = index_sources(kernel);
  const std::vector<ArgumentUse>& uses = argument_uses(kernel);
  KernelEditor editor(kernel);
  for (std::size_t k = 0; k < arguments.size(); ++k) {
    if (!arguments[k]->dtype.known() && (uses[k].is_input || !uses[k].is_used)) {
      Variable typed = *arguments[k];
      typed.dtype = indexing.contains(typed.name) ? int32 : float64;
      editor.set(std::move(typed));
    }
  }
  return infer_types(editor.finish());
}

std::int64_t fine_class(std::int64_t size) {
  const std::int64_t coarse = size_class(size);
  const std::int64_t step = std::max<std::int64_t>(coarse / 16, 1);
  return size < 0 || size > coarse ? coarse : ceil_div(size, step) * step;
}

/// Up to 8,192, a step is at most the side of a tile.
std::int64_t tile_step(std::int64_t size) {
  const std::int64_t step = std::max<std::int64_t>(size_class(size) / 16, 1);
  return size <= 8192 ? std::min<std::int64_t>(step, 64) : step;
}

/// Each step has a class for its last size, for other multiples of 16 and of 8, and for the rest.
std::int64_t tile_class(std::int64_t size) {
  if (size < 0 || size > size_class(size)) {
    return size_class(size);
  }
  const std::int64_t last = ceil_div(size, tile_step(size)) * tile_step(size);
  return size == last ? last : last - (size % 8 == 0 ? std::gcd<std::int64_t>(size, 16) : 1);
}

}  // namespace

std::int64_t least_of_class(std::int64_t size) {
  return size % tile_step(size) == 0 ? size : size - size % tile_step(size) + 1;
}

Strategy::Strategy(std::string_view name, Rank rank, Schedule schedule, Candidates candidates)
    : name(name), rank(rank), schedule(schedule), candidates(candidates) {
  registered().push_back(this);
}

std::vector<const Strategy*> strategies() {
  std::vector<const Strategy*> all = registered();
  std::ranges::sort(all, {}, [](const Strategy* s) { return std::tuple(s->rank, s->name); });
  return all;
}

std::int64_t Problem::estimate(const Expr& expr) const {
  return evaluate(expr, [&](Symbol name) {
    if (const auto size = sizes.find(name); size != sizes.end()) {
      return size->second;
    }
    const Variable* variable = kernel.find_variable(name);
    return variable != nullptr && variable->approximately > 0 ? variable->approximately
                                                              : unknown_size;
  });
}

std::int64_t Problem::trip_count(Symbol iname) const {
  const LoopExtent extent = extent_of(kernel, iname);
  const Expr count = simplify_index(extent.last - extent.first + 1);
  const bool from_data = std::ranges::any_of(free_names(count), [&](Symbol name) {
    const Variable* variable = kernel.find_variable(name);
    return variable == nullptr || variable->kind != VariableKind::value;
  });
  const std::int64_t trips = from_data ? data_dependent_trips : estimate(count);
  return std::max<std::int64_t>(std::min(trips, extent.most.value_or(trips)), 1);
}

Problem make_problem(const Kernel& kernel, const Target& target, const Sizes& sizes) {
  Problem problem{kernel.rules().empty() ? kernel : expand_subst(kernel), {}, target, {}};
  problem.typed = with_assumed_types(problem.kernel);
  for (const auto& [name, size] : sizes) {
    problem.sizes[name] = size_class(size);
    problem.fine_sizes[name] = target.is_gpu ? tile_class(size) : fine_class(size);
  }
  return problem;
}

Sizes size_classes(const Call& call) {
  Sizes classes;
  for (const auto& [name, size] : call.sizes) {
    // The others are subscripts and flags, which may change from call to call.
    if (call.kernel.find_variable(name) == nullptr || !call.kernel.domains_using(name).empty() ||
        call.kernel.users_of(name).empty()) {
      classes[name] = call.kernel.loops().size() >= 3 ? tile_class(size) : fine_class(size);
    }
  }
  return classes;
}

Choice choose(const Problem& problem, const std::function<void(const Kernel&)>& accept) {
  Choice choice;
  for (const Strategy* strategy : strategies()) {
    try {
      if (std::optional<Kernel> scheduled = strategy->schedule(problem)) {
        accept(*scheduled);
        choice.kernel = std::move(scheduled);
        choice.strategy = strategy->name;
        break;
      }
    } catch (const Error& error) {
      choice.refusals.push_back(fmt::format("{}: {}", strategy->name, error.what()));
      if (std::getenv("TREADLE_SHOW_REFUSALS") != nullptr) {  // NOLINT(concurrency-mt-unsafe)
        fmt::print(stderr, "{}\n", choice.refusals.back());
      }
    }
  }
  return choice;
}

Choice choose_checked(const Problem& problem) {
  return choose(problem, [&](const Kernel& scheduled) {
    static_cast<void>(lower(with_assumed_types(scheduled), problem.target));
  });
}

}  // namespace schedule

std::int64_t size_class(std::int64_t size) {
  constexpr std::int64_t exact = 8;
  constexpr std::int64_t largest = std::int64_t{1} << 40;
  if (size < 0) {
    return -size_class(-std::max(size, -largest));
  }
  if (size <= exact) {
    return size;
  }
  return static_cast<std::int64_t>(
      std::bit_ceil(static_cast<std::uint64_t>(std::min(size, largest))));
}

bool has_schedule(const Kernel& kernel) {
  return std::ranges::any_of(kernel.loops(), [](const Loop* loop) {
    return loop->tag.kind != TagKind::none || !loop->path.empty();
  });
}

Kernel auto_schedule(const Kernel& kernel, const Target& target, const Sizes& sizes) {
  if (has_schedule(kernel)) {
    return kernel;
  }
  for (const auto& [name, size] : sizes) {
    static_cast<void>(kernel.variable(name));
  }
  return schedule::choose_checked(schedule::make_problem(kernel, target, sizes))
      .kernel.value_or(kernel);
}

}  // namespace treadle
