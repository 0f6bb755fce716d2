#include "treadle/lower/lower.hpp"

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "lower/cpu/pipeline.hpp"
#include "lower/plan.hpp"
#include "support/format.hpp"
#include "treadle/analysis/types.hpp"
#include "treadle/support/error.hpp"
#include "treadle/transform/callees.hpp"
#include "treadle/transform/loops.hpp"
#include "treadle/transform/reductions.hpp"
#include "treadle/transform/rules.hpp"

namespace treadle {
namespace {

using lowering::Plan;

void check_writes(const Kernel& kernel) {
  for (const Variable* variable : kernel.variables()) {
    const bool is_constant = variable->read_only || variable->kind == VariableKind::value ||
                             variable->kind == VariableKind::constant_array;
    if (is_constant && kernel.is_written(variable->name)) {
      throw Error({.code = ErrorCode::definition,
                   .message = fmt::format(
                       "kernel '{}': '{}' is written, but it is {}", kernel.name(), variable->name,
                       variable->kind == VariableKind::value ? "passed by value" : "read-only"),
                   .place = place_of(*kernel.writers_of(variable->name).front()),
                   .help = "write to a temporary or to a GlobalArg"});
    }
  }
}

/// Puts a global barrier between each pair. It states no meaning, so the order is still checked.
Kernel with_global_barriers(const Plan& plan,
                            std::vector<std::pair<std::size_t, std::size_t>> pairs) {
  const Kernel& kernel = plan.kernel();
  const StatementGraph& graph = plan.survey.graph();
  KernelEditor editor(kernel);
  std::ranges::sort(pairs);
  pairs.erase(std::unique(pairs.begin(), pairs.end()), pairs.end());
  for (const auto& [source, sink] : pairs) {
    Statement barrier{.id = editor.fresh_id("gbarrier"),
                      .kind = StatementKind::global_barrier,
                      .within = graph[source].within,
                      .depends_on = {graph[source].id},
                      .derived = true};
    std::erase_if(barrier.within, [&](Symbol iname) {
      return kernel.loop(iname).tag.is_hardware() || !contains(graph[sink].within, iname);
    });
    Statement waiting = editor.finish().statement(graph[sink].id);
    waiting.depends_on.push_back(barrier.id);
    editor.set(std::move(waiting));
    editor.insert_before(graph[sink].id, std::move(barrier));
  }
  return editor.finish();
}

}  // namespace

lowered::Program lower(const Kernel& kernel, const Target& target, const LowerOptions& options) {
  Kernel plain = inline_callees(kernel);
  plain = plain.rules().empty() ? plain : expand_subst(plain);
  plain = infer_types(plain);
  plain = assign_automatic_axes(plain, target);
  plain = realize_reduction(plain);
  check_writes(plain);
  while (true) {
    Plan plan{Survey(plain), target, options};
    linearize(plan);
    lay_out_grids(plan);
    place_temporaries(plan);
    lowering::Hazards hazards = check_order(plan);
    if (!hazards.global.empty()) {
      plain = with_global_barriers(plan, std::move(hazards.global));
      continue;
    }
    check_reads(plan);
    share_storage(plan, hazards.local);
    place_barriers(plan, std::move(hazards.local));
    lowered::Program program = build_program(plan);
    if (options.without_barriers &&
        std::ranges::any_of(plan.scopes, &lowering::Scope::has_barrier)) {
      cpu::serialize_work_items(program);
    }
    if (std::getenv("TREADLE_SHOW_LOOP_TREE") != nullptr) {  // NOLINT(concurrency-mt-unsafe)
      fmt::print(stderr, "{}", to_string(program));
    }
    return program;
  }
}

}  // namespace treadle
