#include <algorithm>
#include <unordered_map>
#include <utility>

#include "lower/cpu/intrinsics.hpp"
#include "lower/cpu/passes.hpp"
#include "lower/cpu/survey.hpp"

namespace treadle::cpu {
namespace {

/// Clearing and adding up this many elements costs about as much as starting a thread's task.
constexpr std::int64_t always_copied = 1 << 10;
/// A thread's scratch memory reserves this much, but only the array's own length is ever touched.
constexpr std::int64_t largest_copy_bytes = 32 << 20;
/// What clearing an element and adding it to the array cost, in operations.
constexpr std::int64_t element_work = 4;

bool is_atomic_sum(const Node& node) {
  const auto* assign = as<Assign>(node);
  if (assign == nullptr || !assign->atomic || !assign->target.is(Op::flat)) {
    return false;
  }
  const Expr& value = assign->value;
  return (value.is(Op::add) &&
          (value.operand(0) == assign->target || value.operand(1) == assign->target)) ||
         (value.is(Op::subtract) && value.operand(0) == assign->target);
}

void privatize(Context& context, const lowered::Parameter& array, const Expr& size) {
  const Symbol copy = context.fresh(array.name);
  const std::int64_t capacity = as_integer(size).value_or(largest_copy_bytes / array.type.bytes());
  context.add_local({.name = copy, .type = array.type, .size = index_literal(capacity)});

  Block result;
  Exprs is_copied;
  if (capacity > always_copied) {
    const Expr groups =
        intrinsic(Intrinsic::last_group, {}, int64) - intrinsic(Intrinsic::first_group, {}, int64);
    const Expr& work = context.launch().work;
    const Expr worthwhile = work.null() ? truth(true)
                                        : cast(float64, size * index_literal(element_work)) <=
                                              cast(float64, groups) * cast(float64, work);
    result.emplace_back(
        declare_value(context.fresh("is_copied"), size <= index_literal(capacity) && worthwhile));
    is_copied.push_back(variable(written_name(result.back()), boolean));
  }
  map_nodes(context.body(), [&](Node&& node, Block& block) {
    if (written_name(node) != array.name) {
      block.push_back(std::move(node));
      return;
    }
    Block redirected = block_of(node);
    rename(redirected, {{array.name, copy}});
    append(block, is_copied.empty() ? std::move(redirected)
                                    : block_of(If{is_copied[0], std::move(redirected),
                                                  block_of(std::move(node))}));
  });

  const Expr zero = zero_of(array.type);
  For clear = context.new_loop("bin", index_literal(0), size);
  clear.body.emplace_back(Assign{flat(copy, index_variable(clear.iname), array.type), zero});
  For add = context.new_loop("bin", index_literal(0), size);
  const Expr own = flat(copy, index_variable(add.iname), array.type);
  const Expr shared = with_name(own, array.name);
  add.independent = false;
  add.body = guarded({not_equal(own, zero)},
                     block_of(Assign{.target = shared, .value = shared + own, .atomic = true}));

  append(result, guarded(is_copied, block_of(std::move(clear))));
  append(result, std::move(context.body()));
  append(result, guarded(is_copied, block_of(std::move(add))));
  context.body() = std::move(result);
}

}  // namespace

void privatize_atomics(Context& context) {
  std::unordered_map<Symbol, int> other_uses;
  lowered::visit(context.body(), [&](const Node& node) {
    if (is_atomic_sum(node)) {
      other_uses[written_name(node)] -= 2;
    }
  });
  if (other_uses.empty()) {
    return;
  }
  visit_parts(context.body(), [&](const Expr& part) {
    if (part.is(Op::flat) && other_uses.contains(part->name)) {
      ++other_uses[part->name];
    }
  });
  for (const lowered::Parameter& array : context.launch().parameters) {
    const auto uses = other_uses.find(array.name);
    if (uses == other_uses.end() || uses->second != 0 || !is_lane_type(array.type) ||
        array.type.bytes() < 4) {
      continue;
    }
    const Expr size = context.length_of(array.name);
    if (!size.null() && as_integer(size).value_or(1) * array.type.bytes() <= largest_copy_bytes) {
      privatize(context, array, size);
    }
  }
}

}  // namespace treadle::cpu
