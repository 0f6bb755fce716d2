#include <algorithm>

#include "support/format.hpp"
#include "transform/definition.hpp"
#include "transform/loop_change.hpp"
#include "transform/rule_uses.hpp"
#include "treadle/analysis/integers.hpp"
#include "treadle/analysis/iteration.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/parse/expression.hpp"

namespace treadle {
namespace {

struct Arguments {
  Names old_inames;
  Names new_inames;
  Value equations;
  std::string map;
};

/// Each old loop in terms of the new ones, by elimination.
Substitution solve(const Kernel& kernel, const Symbols& old, const Exprs& conditions) {
  std::vector<Linear> rows;
  for (const Expr& condition : conditions) {
    if (condition.is(Op::equal)) {
      rows.push_back(linear_of(condition.operand(0) - condition.operand(1)));
    }
  }
  Substitution values;
  for (const Symbol iname : old) {
    const auto weight = [&](const Linear& row) {
      const std::int64_t size = std::abs(row.coefficient(iname));
      return std::pair(size == 0, size);
    };
    const auto pivot = std::ranges::min_element(rows, {}, weight);
    if (pivot == rows.end() || pivot->coefficient(iname) == 0) {
      refuse(kernel, fmt::format("the equations do not determine loop '{}'", iname));
    }
    const Linear row = std::move(*pivot);
    rows.erase(pivot);
    const std::int64_t factor = row.coefficient(iname);
    for (Linear& other : rows) {
      other = Linear().add(other, factor).add(row, -other.coefficient(iname));
    }
    const Expr multiple =
        simplify_index((factor < 0 ? -1 : 1) * (factor * variable(iname) - to_expr(row)));
    const Expr value = simplify_index(floor_divide(multiple, std::abs(factor)));
    for (auto& entry : values) {
      entry.second = simplify_index(substitute(entry.second, iname, value));
    }
    values.emplace(iname, value);
  }
  if (std::ranges::any_of(values,
                          [&](const auto& entry) { return mentions_any(entry.second, old); })) {
    refuse(kernel, fmt::format("the equations cannot be solved for {}", join(old)));
  }
  return values;
}

void expect_one_to_one(const Kernel& kernel, const Symbols& old, const Symbols& inames,
                       const Exprs& conditions) {
  Exprs facts = facts_within(kernel, old);
  std::optional<Exprs> reached;
  // Whether the elimination is exact depends on the loop that it begins with.
  for (std::size_t k = 0; k < inames.size() && !reached; ++k) {
    Symbols order = inames;
    std::ranges::rotate(order, order.end() - static_cast<std::ptrdiff_t>(k));
    reached = eliminate_exists(conditions, order);
  }
  if (!reached || !follows(facts, all_of(*reached))) {
    refuse(kernel, fmt::format("the map leaves out iterations of {}", join(old)));
  }
  Substitution others;
  Exprs same;
  for (const Symbol iname : inames) {
    others.emplace(iname, variable(iname.str() + "'"));
    same.push_back(equal(variable(iname), others.at(iname)));
  }
  for (const Expr& condition : conditions) {
    append(facts, {condition, substitute(condition, others)});
  }
  if (!std::ranges::all_of(same, [&](const Expr& claim) { return follows(facts, claim); })) {
    refuse(kernel, fmt::format("the map repeats iterations of {}", join(old)),
           "bound or determine each new loop");
  }
}

/// Refuses unless every other name in the conditions is a size, or a loop around the old ones.
void expect_names_in_reach(const Kernel& kernel, const Symbols& old, const Symbols& inames,
                           const Exprs& conditions) {
  for (const Symbol name : free_names(all_of(conditions))) {
    if (contains(old, name) || contains(inames, name)) {
      continue;
    }
    if (kernel.find_loop(name) == nullptr) {
      if (kernel.variable(name).kind != VariableKind::value) {
        refuse(kernel, fmt::format("'{}' is neither a loop nor a size", name));
      }
      continue;
    }
    expect_affine(kernel, {name});
    for (const Statement* user : users_through_rules(kernel, old)) {
      // The checks learn from the origins which loops a skew ties, so none may cancel there.
      if (std::ranges::any_of(user->origins, [&](const Origin& origin) {
            return mentions(origin.value, name) && mentions_any(origin.value, old) &&
                   kernel.loop(name).root != kernel.loop(old.front()).root;
          })) {
        refuse(kernel, *user, fmt::format("{} was mapped against '{}' before", join(old), name),
               "state both maps as one");
      }
      for (const Symbols& nest : nests_of(expand_rules(kernel, *user))) {
        if (contains_any(nest, old) && !contains(nest, name)) {
          refuse(kernel, *user,
                 fmt::format("the statement is in {} but not in '{}'", join(old), name));
        }
      }
    }
  }
}

Kernel map_loops(const Kernel& kernel, const Symbols& old, const Symbols& inames,
                 const Exprs& conditions) {
  if (old.empty() || inames.empty()) {
    refuse(kernel, "the map needs old loops and new ones");
  }
  expect_names_in_reach(kernel, old, inames, conditions);
  KernelEditor names(kernel);
  LoopChange change{.groups = {{old, {}}}};
  std::ranges::for_each(old, [&](Symbol iname) { static_cast<void>(whole_loop(kernel, iname)); });
  for (const Symbol iname : inames) {
    std::vector<Loop>& loops = change.groups[0].to;
    loops.push_back(successor(kernel.loop(old[0]), new_loop_name(kernel, names, iname, {}), {},
                              static_cast<int>(loops.size())));
  }
  expect_affine(kernel, old);
  change.values = solve(kernel, old, conditions);
  expect_one_to_one(kernel, old, inames, conditions);
  for (const Expr& condition : conditions) {
    change.constraints.push_back(simplify_condition(substitute(condition, change.values)));
  }
  std::erase_if(change.constraints, [](const Expr& each) { return implies({}, each); });
  for (const auto& [iname, value] : change.values) {
    // The loops that a fill's subscripts name tell lowering who shares its values.
    const auto is_other_loop = [&](Symbol name) { return kernel.find_loop(name) != nullptr; };
    if (std::ranges::any_of(free_names(value), is_other_loop) &&
        std::ranges::all_of(kernel.users_of(iname), &Statement::derived)) {
      refuse(kernel, fmt::format("'{}' is the loop of a fill, which cannot be skewed", iname),
             "map the loops before the prefetch or the buffer is made");
    }
  }
  return change_loops(kernel, change);
}

Kernel map_by_equations(const Kernel& kernel, const Arguments& arguments) {
  const auto* several = std::get_if<Value::List>(&arguments.equations.data);
  Exprs conditions;
  for (const Value& equation : several != nullptr ? *several : Value::List{arguments.equations}) {
    if (const auto* text = std::get_if<std::string>(&equation.data)) {
      append(conditions, parse_conditions(*text));
    } else {
      const auto [left, right] = Convert<std::pair<Expr, Expr>>::from(equation);
      conditions.push_back(equal(left, right));
    }
  }
  return map_loops(kernel, arguments.old_inames, arguments.new_inames, conditions);
}

/// The names of a tuple such as "[a, b = i + 1]", whose equations go to `conditions`.
Symbols tuple_names(const Kernel& kernel, const std::string& text, Exprs& conditions) {
  const std::size_t open = text.find('[');
  const std::size_t close = text.rfind(']');
  if (open == std::string::npos || close == std::string::npos || close < open) {
    refuse(kernel, fmt::format("'{}' is not a list of loops in brackets", text));
  }
  Symbols names;
  for (const std::string& entry :
       split_outside_brackets(text.substr(open + 1, close - open - 1), ',')) {
    const std::vector<std::string> sides = split_outside_brackets(entry, '=');
    // isl writes a loop that keeps its name as `i' = i`.
    const bool stays = sides.size() == 2 && sides[0] == sides[1] + "'";
    names.emplace_back(sides[stays ? 1 : 0]);
    append(conditions, sides.size() > 1 && !stays ? parse_conditions(entry) : Exprs{});
  }
  return names;
}

Kernel map_by_relation(const Kernel& kernel, const Arguments& arguments) {
  const std::string& text = arguments.map;
  const std::size_t open = text.find('{');
  const std::size_t arrow = text.find("->", open);
  const std::size_t close = text.rfind('}');
  if (arrow == std::string::npos || close == std::string::npos || close < arrow) {
    refuse(kernel, fmt::format("'{}' is not a map", text), "write {[i] -> [a, b]: conditions}");
  }
  const std::size_t colon = std::min(text.find(':', arrow), close);
  Exprs conditions =
      colon < close ? parse_conditions(text.substr(colon + 1, close - colon - 1)) : Exprs{};
  const Symbols from = tuple_names(kernel, text.substr(open, arrow - open), conditions);
  Symbols to = tuple_names(kernel, text.substr(arrow, colon - arrow), conditions);
  Symbols old = from;
  std::erase_if(old, [&](Symbol iname) { return contains(to, iname); });
  std::erase_if(to, [&](Symbol iname) { return contains(from, iname); });
  return map_loops(kernel, old, to, conditions);
}

const Definition<Arguments> equations_definition{
    "affine_map_inames",
    Role::schedule,
    "Replaces loops by others that affine equations tie to them.",
    map_by_equations,
    {{"old_inames", &Arguments::old_inames, Need::required},
     {"new_inames", &Arguments::new_inames, Need::required},
     {"equations", &Arguments::equations, Need::required}}};
const Definition<Arguments> map_definition{"map_domain",
                                           Role::schedule,
                                           "Replaces loops by their image under a one-to-one map.",
                                           map_by_relation,
                                           {{"transform_map", &Arguments::map, Need::required}}};

}  // namespace

Kernel affine_map_inames(const Kernel& kernel, const Names& old_inames, const Names& new_inames,
                         const std::vector<std::string>& equations) {
  return equations_definition(kernel, {old_inames, new_inames, Convert<Strings>::to({equations})});
}

Kernel map_domain(const Kernel& kernel, const std::string& transform_map) {
  return map_definition(kernel, {.map = transform_map});
}

}  // namespace treadle
