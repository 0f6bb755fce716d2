#include <algorithm>
#include <map>
#include <set>

#include "support/format.hpp"
#include "transform/definition.hpp"
#include "transform/definitions.hpp"
#include "transform/placement.hpp"
#include "transform/rule_uses.hpp"
#include "treadle/analysis/integers.hpp"
#include "treadle/analysis/iteration.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/transform/rules.hpp"
#include "treadle/transform/variables.hpp"

namespace treadle {
namespace {

struct Arguments {
  Names inames;
  Names only;
};

/// The subscript that gives each iteration of a loop its own element, and how many there are.
struct Slot {
  Expr index;
  Expr extent;
};

Slot slot_for(const Kernel& kernel, Symbol iname) {
  const LoopExtent extent = extent_of(kernel, iname);
  const Expr count =
      extent.most ? Expr(*extent.most) : simplify_index(extent.last - extent.first + 1);
  if (!changing_reads(kernel, count).empty()) {
    refuse(kernel, fmt::format("the length of loop '{}' depends on data", iname));
  }
  return {simplify_index(variable(iname) - extent.first), count};
}

/// Gives a temporary more axes, at its front or its back, and each statement its subscripts.
Kernel widen(const Kernel& kernel, Variable temporary, const Exprs& extents, bool at_front,
             const std::function<Exprs(const Statement&)>& indices_in) {
  const Symbol name = temporary.name;
  if (temporary.initializer || !kernel.domains_using(name).empty()) {
    refuse(kernel, fmt::format("'{}' has an initializer or bounds a loop", name));
  }
  Exprs shape(temporary.axes.size());
  std::ranges::transform(temporary.axes, shape.begin(), &Axis::extent);
  shape.insert(at_front ? shape.begin() : shape.end(), extents.begin(), extents.end());
  temporary.axes = axes_of(shape);
  KernelEditor editor(kernel);
  editor.set(std::move(temporary));
  const Symbols rules = rules_naming(kernel, {name});
  for (const Statement* user : users_with_moved(kernel, {name})) {
    const Exprs more = indices_in(*user);
    const auto widened = [&](const Expr& node) {
      if (!is_access(node) || node->name != name) {
        return node;
      }
      if (node.is(Op::flat)) {
        refuse(kernel, *user, fmt::format("'{}' has a flat subscript", name));
      }
      Exprs indices = node->operands;
      indices.insert(at_front ? indices.begin() : indices.end(), more.begin(), more.end());
      return element_of(name, std::move(indices));
    };
    editor.set(map_expressions(expand_only(kernel, *user, rules),
                               [&](const Expr& expr) { return rewrite(expr, widened); }));
  }
  return without_unused_rules(editor.finish(), rules);
}

/// The temporaries, among those asked for, that are written inside a loop.
Symbols written_in(const Kernel& kernel, Symbol iname, const Symbols& only) {
  std::ranges::for_each(only, [&](Symbol name) { static_cast<void>(kernel.variable(name)); });
  Symbols names;
  for (const Statement* user : kernel.users_of(iname)) {
    add_all(names, contains(user->within, iname) ? written_names(*user) : Symbols{});
  }
  std::erase_if(names, [&](Symbol name) {
    return kernel.variable(name).is_argument() || (!only.empty() && !contains(only, name));
  });
  return names;
}

/// The axis on which every access to a temporary has `index`, if there is one.
std::optional<std::size_t> axis_with(const Kernel& kernel, Symbol name, const Expr& index) {
  const Uses uses(kernel, name, Uses::Writes::included);
  for (std::size_t axis = kernel.variable(name).axes.size(); axis-- > 0;) {
    if (std::ranges::all_of(uses.chosen(), [&](const UseSite& use) {
          return axis < use.indices.size() && constant_index(use.indices[axis] - index);
        })) {
      const auto differs = [&](const UseSite& use) {
        return use.indices[axis] != uses.chosen()[0].indices[axis];
      };
      return std::ranges::any_of(uses.chosen(), differs) ? std::nullopt : std::optional(axis);
    }
  }
  return std::nullopt;
}

Kernel privatize(const Kernel& kernel, const Arguments& arguments) {
  Kernel result = kernel;
  for (const Symbol iname : present_loops(kernel, arguments.inames)) {
    const Slot slot = slot_for(kernel, iname);
    for (const Symbol name : written_in(kernel, iname, arguments.only)) {
      const auto is_indexed = [&](const Statement* each) {
        return mentions(all_of(each->targets), iname);
      };
      if (!std::ranges::all_of(kernel.writers_of(name), is_indexed)) {
        expect_local_to(kernel, name, iname);
        result = widen(result, result.variable(name), {slot.extent}, false,
                       [&](const Statement&) { return Exprs{slot.index}; });
      }
    }
  }
  return result;
}

Kernel without_axis(const Kernel& kernel, Symbol name, std::size_t axis) {
  Variable temporary = kernel.variable(name);
  temporary.axes.erase(temporary.axes.begin() + static_cast<std::ptrdiff_t>(axis));
  for (Axis& each : temporary.axes) {
    each = {.extent = each.extent, .name = each.name};
  }
  const auto narrowed = [&](const Expr& node) {
    if (!is_access(node) || node->name != name) {
      return node;
    }
    if (!node.is(Op::subscript) || temporary.initializer) {
      refuse(kernel, fmt::format("'{}' has an initializer or a flat subscript", name));
    }
    Exprs indices = node->operands;
    indices.erase(indices.begin() + static_cast<std::ptrdiff_t>(axis));
    return element_of(name, std::move(indices));
  };
  KernelEditor editor(kernel);
  editor.set(temporary);
  map_users(kernel, editor, {name}, [&](const Expr& expr) { return rewrite(expr, narrowed); });
  return editor.finish();
}

Kernel unprivatize(const Kernel& kernel, const Arguments& arguments) {
  Kernel result = kernel;
  for (const Symbol iname : present_loops(kernel, arguments.inames)) {
    for (const Symbol name : written_in(kernel, iname, arguments.only)) {
      if (const std::optional<std::size_t> axis = axis_with(result, name, variable(iname))) {
        result = without_axis(result, name, *axis);
        expect_local_to(result, name, iname);
      } else if (std::ranges::any_of(result.writers_of(name), [&](const Statement* each) {
                   return mentions(all_of(each->targets), iname);
                 })) {
        refuse(kernel,
               fmt::format("not every access to '{}' has '{}' as one same subscript", name, iname));
      }
    }
  }
  return result;
}

/// A statement's loops by the hardware axis that each runs along. Lanes go by their names.
using AxisKey = std::tuple<TagKind, int, Symbol>;

std::map<AxisKey, Symbol> parallel_loops(const Kernel& kernel, const Statement& statement,
                                         bool is_shared_in_group) {
  std::map<AxisKey, Symbol> loops;
  for (const Symbol iname : statement.within) {
    const Tag tag = kernel.loop(iname).tag;
    if (tag.kind == TagKind::group ||
        (!is_shared_in_group && (tag.kind == TagKind::local || tag.is_lane()))) {
      loops.emplace(AxisKey{tag.kind, -tag.axis, tag.is_lane() ? iname : Symbol()}, iname);
    }
  }
  return loops;
}

Kernel in_global_memory(const Kernel& kernel, Variable temporary) {
  const std::vector<const Statement*> writers = kernel.writers_of(temporary.name);
  const bool is_local = temporary.address_space == AddressSpace::local ||
                        (temporary.address_space == AddressSpace::automatic &&
                         is_spread_over_group(kernel, temporary.name));
  std::map<AxisKey, Expr> extents;
  for (const Statement* writer : writers) {
    for (const auto& [key, iname] : parallel_loops(kernel, *writer, is_local)) {
      if (!mentions(all_of(writer->targets), iname) ||
          temporary.address_space != AddressSpace::automatic) {
        const Expr extent = slot_for(kernel, iname).extent;
        Expr& longest = extents.try_emplace(key, extent).first->second;
        longest = simplify_under(maximum(longest, extent), kernel.settings().assumptions);
      }
    }
  }
  temporary.address_space = AddressSpace::global;
  Exprs shape;
  std::ranges::transform(extents, std::back_inserter(shape),
                         [](const auto& e) { return e.second; });
  return widen(kernel, temporary, shape, true, [&](const Statement& user) {
    const std::map<AxisKey, Symbol> loops = parallel_loops(kernel, user, is_local);
    Exprs indices;
    for (const auto& entry : extents) {
      if (!loops.contains(entry.first)) {
        refuse(kernel, user,
               fmt::format("the statement lacks a parallel loop along which '{}' differs",
                           temporary.name));
      }
      indices.push_back(slot_for(kernel, loops.at(entry.first)).index);
    }
    return indices;
  });
}

Kernel save_and_reload(const Kernel& given, const Arguments& /*arguments*/) {
  const Kernel kernel = expand_subst(given);
  std::unordered_map<Symbol, int> launches = launch_numbers(kernel);
  Kernel result = kernel;
  for (const Variable* each : kernel.variables()) {
    std::set<int> used_in;
    for (const Statement* user : kernel.users_of(each->name)) {
      used_in.insert(launches[user->id]);
    }
    if (!each->is_argument() && each->address_space != AddressSpace::global &&
        kernel.is_written(each->name) && used_in.size() > 1) {
      result = in_global_memory(result, *each);
    }
  }
  return result;
}

const std::vector<Definition<Arguments>::Field> fields{
    {"privatizing_inames", &Arguments::inames, Need::required},
    {"only_var_names", &Arguments::only}};
const Definition<Arguments> privatize_definition{
    "privatize_temporaries_with_inames", Role::schedule,
    "Gives each iteration of some loops its own element of the temporaries written in them.",
    privatize, fields};
const Definition<Arguments> unprivatize_definition{
    "unprivatize_temporaries_with_inames", Role::schedule,
    "Removes the axes of temporaries that only tell the iterations of some loops apart.",
    unprivatize, fields};
const Definition<Arguments> save_definition{
    "save_and_reload_temporaries",
    Role::schedule,
    "Moves to global memory the temporaries that live across a global barrier.",
    save_and_reload,
    {}};

}  // namespace

Kernel privatize_temporaries_with_inames(const Kernel& kernel, const Names& inames,
                                         const Names& only_var_names) {
  return privatize_definition(kernel, {inames, only_var_names});
}

Kernel unprivatize_temporaries_with_inames(const Kernel& kernel, const Names& inames,
                                           const Names& only_var_names) {
  return unprivatize_definition(kernel, {inames, only_var_names});
}

Kernel save_and_reload_temporaries(const Kernel& kernel) { return save_definition(kernel, {}); }

}  // namespace treadle
