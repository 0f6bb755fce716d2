#include <algorithm>

#include "support/format.hpp"
#include "transform/definition.hpp"
#include "transform/placement.hpp"
#include "treadle/analysis/iteration.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/transform/staging.hpp"

namespace treadle {
namespace {

constexpr std::int64_t cache_line_bytes = 64;

struct PrefetchArguments {
  Symbol array;
  Symbol iname;
  std::int64_t distance = 0;
  std::string within;
};

/// Whether `a` and `b` differ by less than a cache line along the last axis alone.
bool share_a_line(const Variable& array, const Expr& a, const Expr& b) {
  const std::int64_t bytes = array.dtype.known() ? array.dtype.bytes() : 8;
  for (std::size_t k = 0; k < a->operands.size(); ++k) {
    const std::optional<std::int64_t> apart = constant_index(a.operand(k) - b.operand(k));
    const std::int64_t most = k + 1 == a->operands.size() ? (cache_line_bytes - 1) / bytes : 0;
    if (!apart || std::abs(*apart) > most) {
      return false;
    }
  }
  return true;
}

/// `index` away from the edges at which it wraps or is clamped. A request may miss its array.
Expr unbent(const Expr& index, const Symbols& loops) {
  return rewrite(index, [&](const Expr& node) {
    const bool clamps =
        node.is(Op::minimum) || node.is(Op::maximum) ||
        (node.is(Op::call) && (node->name == Symbol("min") || node->name == Symbol("max")));
    if (clamps && node->operands.size() == 2) {
      return node.operand(mentions_any(node.operand(0), loops) ? 0 : 1);
    }
    return node.is(Op::modulo) ? node.operand(0) : node;
  });
}

/// Whether a loop of the statement takes `index` through its values one by one.
bool slides(const Kernel& kernel, const UseSite& use, const Expr& index) {
  return std::ranges::any_of(use.statement->within, [&](Symbol iname) {
    return linear_of(index).coefficient(iname) == 1 && extent_of(kernel, iname).most != 1;
  });
}

/// Whether `leader` came to the elements of `use` in earlier iterations, as in a stencil.
bool follows(const Kernel& kernel, const UseSite& use, const UseSite& leader) {
  std::int64_t lead = 0;
  for (std::size_t k = 0; k < use.indices.size(); ++k) {
    const auto apart = constant_index(leader.indices[k] - use.indices[k]);
    if (!apart || (*apart != 0 && !slides(kernel, use, use.indices[k]))) {
      return false;
    }
    lead = lead != 0 ? lead : *apart;
  }
  return lead > 0;
}

/// The subscripts with each sliding window, other than one over `iname`, at its far end.
Exprs at_window_ends(const Kernel& kernel, const UseSite& use, Symbol iname) {
  Substitution values;
  for (const Symbol other : use.loops) {
    for (const Expr& index : use.indices) {
      const std::int64_t step = linear_of(index).coefficient(other);
      if (other != iname && !contains(use.statement->within, other) && std::abs(step) == 1 &&
          slides(kernel, use, index)) {
        const LoopExtent extent = extent_of(kernel, other);
        values.emplace(other, step > 0 ? extent.last : extent.first);
      }
    }
  }
  return simplify_subscripts(substitute(subscript(use.expr->name, use.indices), values))->operands;
}

/// The element that a use reads `distance` iterations later. Lanes that walk along the last axis
/// read neighbours, so only the first of them is asked for.
Expr element_ahead(const Kernel& kernel, const UseSite& use, Symbol iname, std::int64_t distance) {
  Substitution values{{iname, variable(iname) + distance}};
  for (const Symbol other : use.loops) {
    if (other != iname && kernel.loop(other).tag.kind == TagKind::vector &&
        std::abs(linear_of(use.indices.back()).coefficient(other)) == 1) {
      values.emplace(other, extent_of(kernel, other).first);
    }
  }
  return simplify_subscripts(substitute(subscript(use.expr->name, use.indices), values));
}

Kernel add_hints(const Kernel& kernel, const PrefetchArguments& arguments) {
  const Variable& array = kernel.variable(arguments.array);
  const Symbol iname = whole_loop(kernel, arguments.iname).name;
  Uses uses(kernel, array.name, Uses::Writes::included);
  uses.keep_matching(arguments.within);
  uses.keep_if([&](const UseSite& use) { return mentions(all_of(use.indices), iname); });
  if (uses.chosen().empty()) {
    refuse(kernel, fmt::format("no subscript of '{}' depends on loop '{}'", array.name, iname));
  }
  KernelEditor editor(kernel);
  Exprs asked;
  std::vector<UseSite> straight = uses.chosen();
  for (UseSite& use : straight) {
    for (Expr& index : use.indices) {
      index = unbent(index, use.loops);
    }
    use.indices = at_window_ends(kernel, use, iname);
  }
  for (const UseSite& use : straight) {
    const Expr element = element_ahead(kernel, use, iname, arguments.distance);
    if (any_node(all_of(element->operands), [&](const Expr& node) {
          return (node.is(Op::subscript) || node.is(Op::flat)) && mentions(node, iname);
        })) {
      refuse(kernel, *use.statement,
             fmt::format("a subscript of '{}' would have to be read ahead itself", array.name));
    }
    if (std::ranges::any_of(asked,
                            [&](const Expr& e) { return share_a_line(array, e, element); }) ||
        std::ranges::any_of(straight,
                            [&](const UseSite& other) { return follows(kernel, use, other); })) {
      continue;
    }
    asked.push_back(element);
    Uses own = uses;
    own.keep_if([&](const UseSite& each) {
      return each.statement == use.statement && each.expr == use.expr;
    });
    const Symbols named = free_names(all_of(element->operands));
    const Placement place = place_ahead(kernel, own, {.wanted = named, .reads = named});
    const Statement hint{.id = editor.fresh_id(array.name.str() + "_cache_prefetch"),
                         .kind = StatementKind::prefetch,
                         .value = element,
                         .within = place.loops,
                         .depends_on = place.depends_on,
                         .derived = true,
                         .line = use.statement->line};
    Statement user = editor.finish().statement(use.statement->id);
    user.depends_on.push_back(hint.id);
    editor.insert_before(user.id, hint);
    editor.set(std::move(user));
  }
  return editor.finish();
}

const Definition<PrefetchArguments> prefetch_definition{
    "add_cache_prefetch",
    Role::schedule,
    "Asks the cache for the elements that a loop needs some iterations later.",
    add_hints,
    {{"array", &PrefetchArguments::array, Need::required},
     {"iname", &PrefetchArguments::iname, Need::required},
     {"distance", &PrefetchArguments::distance, Need::required},
     {"within", &PrefetchArguments::within}}};

struct StreamArguments {
  Names names;
};

template <bool of_stores>
Kernel stream(const Kernel& kernel, const StreamArguments& arguments) {
  KernelEditor editor(kernel);
  for (const Symbol name : arguments.names) {
    Variable array = kernel.variable(name);
    if (kernel.is_written(name) != of_stores) {
      refuse(kernel,
             fmt::format("{} is stored to '{}'", of_stores ? "nothing" : "something", name));
    }
    array.streaming = true;
    editor.set(std::move(array));
  }
  return editor.finish();
}

const Definition<StreamArguments> stream_definition{
    "stream_stores",
    Role::schedule,
    "Makes the stores to arrays bypass the cache.",
    stream<true>,
    {{"names", &StreamArguments::names, Need::required}}};

const Definition<StreamArguments> stream_loads_definition{
    "stream_loads",
    Role::schedule,
    "Marks inputs that are read only once, so that they push nothing else out of the cache.",
    stream<false>,
    {{"names", &StreamArguments::names, Need::required}}};

}  // namespace

Kernel add_cache_prefetch(const Kernel& kernel, Symbol array, Symbol iname, std::int64_t distance,
                          const std::string& within) {
  return prefetch_definition(kernel, {array, iname, distance, within});
}

Kernel stream_stores(const Kernel& kernel, const Names& names) {
  return stream_definition(kernel, {names});
}

Kernel stream_loads(const Kernel& kernel, const Names& names) {
  return stream_loads_definition(kernel, {names});
}

}  // namespace treadle
