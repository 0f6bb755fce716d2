#include <algorithm>
#include <cstdlib>
#include <utility>

#include "lower/cpu/nest.hpp"
#include "lower/cpu/passes.hpp"
#include "lower/cpu/survey.hpp"

namespace treadle::cpu {
namespace {

/// The processor follows longer runs by itself.
constexpr std::int64_t longest_run_bytes = 256;
/// It also follows this many short ones.
constexpr std::int64_t most_followed_rows = 7;

/// The element that a later group touches in the place of `element`, if the nest touches many short
/// runs. Otherwise null.
Expr element_ahead(const Context& context, const std::vector<const For*>& loops,
                   const Expr& element) {
  const Indices& indices = context.indices();
  const Linear index = indices.expand(element.operand(0));
  const std::int64_t longest_run = longest_run_bytes / element->type.bytes();
  std::int64_t rows = 1;
  std::int64_t run = 1;
  for (const For* loop : loops) {
    const std::int64_t stride = std::abs(constant_stride(index, loop->iname).value_or(longest_run));
    const auto trips = static_cast<std::int64_t>(expected_trips(context, *loop));
    if (stride < longest_run) {
      run += stride * (trips - 1);
    } else {
      rows *= trips;
    }
  }
  const auto step = stride_along(index, context.group(0));
  if (!step || (step->terms.empty() && step->constant <= 0) || run > longest_run ||
      rows <= most_followed_rows) {
    return {};
  }
  const std::int64_t groups = step->terms.empty() ? ceil_div(longest_run, step->constant) : 1;
  return with_operands(element, {index_of(Linear(index).add(*step, groups))});
}

void prefetch_in(const Context& context, const std::vector<const For*>& loops, Block& block,
                 NameSet& served) {
  Block requests;
  for (Node& node : block) {
    for_each_body(node, [&](Block& body) { prefetch_in(context, loops, body, served); });
    const auto* assign = as<Assign>(node);
    if (assign == nullptr) {
      continue;
    }
    const auto request = [&](const Expr& part) {
      const bool is_plain =
          part.is(Op::flat) && !any_node(part.operand(0), [&](const Expr& inner) {
            return is_access(inner) &&
                   (!inner.is(Op::variable) ||
                    (context.is_private(inner->name) && !context.indices().is_loop(inner->name)));
          });
      const Expr ahead =
          is_plain && !served.contains(part->name) ? element_ahead(context, loops, part) : Expr{};
      if (!ahead.null()) {
        served.insert(part->name);
        requests.emplace_back(lowered::Prefetch{ahead});
      }
    };
    visit(assign->value, request);
    if (!assign->streaming) {
      request(assign->target);
    }
  }
  append(block, std::move(requests));
}

}  // namespace

void prefetch_next_groups(Context& context) {
  for (Node& node : context.body()) {
    if (is_innermost_nest(node) && as<For>(node)->tag.kind == TagKind::local) {
      NameSet served;
      prefetch_in(context, nest_loops(*as<For>(node)), as<For>(node)->body, served);
    }
  }
}

}  // namespace treadle::cpu
