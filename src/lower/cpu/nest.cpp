#include "lower/cpu/nest.hpp"

#include <algorithm>
#include <ranges>
#include <utility>

namespace treadle::cpu {
namespace {

/// The `If` that `block` consists of, if nothing in it can change its condition.
const If* lone_guard(const Block& block) {
  const If* branch = block.size() == 1 ? as<If>(block[0]) : nullptr;
  if (branch == nullptr || !branch->else_body.empty() || reads_memory(branch->condition)) {
    return nullptr;
  }
  const Symbols names = free_names(branch->condition);
  const bool changes = any_of_nodes(block[0], [&](const Node& node) {
    return as<Assign>(node) != nullptr && contains(names, written_name(node));
  });
  return changes ? nullptr : branch;
}

const Block& under_guards(const Block& block) {
  const If* guard = lone_guard(block);
  return guard != nullptr ? under_guards(guard->then_body) : block;
}

}  // namespace

std::vector<const For*> nest_loops(const For& root) {
  std::vector<const For*> loops{&root};
  NameSet names{root.iname};
  while (true) {
    const Block& body = under_guards(loops.back()->body);
    const For* inner = body.size() == 1 ? as<For>(body[0]) : nullptr;
    const auto is_fixed = [&](const Expr& bound) {
      return !mentions_any(bound, names) && !reads_memory(bound);
    };
    if (inner == nullptr || !inner->independent || !is_fixed(inner->begin) ||
        !is_fixed(inner->end)) {
      return loops;
    }
    loops.push_back(inner);
    names.insert(inner->iname);
  }
}

bool is_innermost_nest(const Node& node) {
  const auto* loop = as<For>(node);
  return loop != nullptr && loop->independent && !has_loop(nest_loops(*loop).back()->body);
}

Nest take_apart(For root) {
  const std::size_t depth = nest_loops(root).size();
  Nest nest{.body = block_of(std::move(root))};
  while (nest.heads.size() < depth) {
    nest.heads.push_back(std::move(*as<For>(nest.body[0])));
    nest.body = std::exchange(nest.heads.back().body, {});
    while (const If* guard = lone_guard(nest.body)) {
      std::ranges::copy(conjuncts(guard->condition), std::back_inserter(nest.guards));
      nest.body = Block(std::move(as<If>(nest.body[0])->then_body));
    }
  }
  return nest;
}

void absorb_guards(const Context& context, For& head, Exprs& guards, const NameSet& inner) {
  const Indices& indices = context.indices();
  const auto absorb = [&](Linear slack) {
    const std::int64_t stride = constant_stride(slack, head.iname).value_or(0);
    if (stride == 0) {
      return false;
    }
    slack.add({.terms = {{index_variable(head.iname), 1}}}, -stride);
    const Expr steps = floor_divide(index_of(slack), index_literal(std::abs(stride)));
    if (stride < 0) {
      head.end = indices.simplify(minimum(head.end, steps + index_literal(1)));
    } else {
      head.begin = indices.simplify(maximum(head.begin, -steps));
    }
    return true;
  };
  std::erase_if(guards, [&](const Expr& guard) {
    if (mentions_any(guard, inner)) {
      return false;
    }
    if (guard.is(Op::equal)) {
      const auto below = indices.slack(guard.operand(0) <= guard.operand(1));
      // Around a quotient, the two slacks are not each other's negatives.
      const auto above = indices.slack(guard.operand(0) >= guard.operand(1));
      return below && above && absorb(*below) && absorb(*above);
    }
    const auto slack = indices.slack(guard);
    return slack && absorb(*slack);
  });
}

Block put_together(const Context& context, Nest nest) {
  Block body = std::move(nest.body);
  for (For& head : nest.heads | std::views::reverse) {
    if (!is_tile(head)) {
      absorb_guards(context, head, nest.guards, {});
    }
    const auto own = std::ranges::stable_partition(
        nest.guards, [&](const Expr& guard) { return !mentions(guard, head.iname); });
    head.body = guarded({own.begin(), own.end()}, std::move(body));
    nest.guards.erase(own.begin(), own.end());
    body = head.body.empty() ? Block{} : block_of(std::move(head));
  }
  return guarded(std::move(nest.guards), std::move(body));
}

void substitute(const Context& context, Nest& nest, const Substitution& values) {
  const Indices& indices = context.indices();
  for (Expr& guard : nest.guards) {
    guard = indices.fold(substitute(guard, values));
  }
  std::erase_if(nest.guards, [](const Expr& guard) { return as_integer(guard) == 1; });
  indices.fold(nest.body, values);
}

For strip_mine(Context& context, Nest& nest, std::size_t depth, std::int64_t size) {
  const For whole = nest.heads[depth];
  const Expr zero = index_literal(0);
  const Expr length = index_literal(size);
  For inner = context.new_loop(whole.iname, zero, length, TagKind::ilp);
  For outer = context.new_loop(
      whole.iname, zero, floor_divide(whole.end - whole.begin + length - index_literal(1), length));
  outer.tag = whole.tag;
  const Expr value =
      whole.begin + length * index_variable(outer.iname) + index_variable(inner.iname);
  if (trip_count(whole).value_or(1) % size != 0) {
    nest.guards.push_back(index_variable(whole.iname) < whole.end);
  }
  substitute(context, nest, {{whole.iname, value}});
  if (trip_count(outer) == 1) {
    nest.heads.erase(nest.heads.begin() + static_cast<std::ptrdiff_t>(depth));
  } else {
    nest.heads[depth] = std::move(outer);
  }
  return inner;
}

}  // namespace treadle::cpu
