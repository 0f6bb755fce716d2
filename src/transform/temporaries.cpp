#include <algorithm>

#include "support/format.hpp"
#include "transform/definition.hpp"
#include "transform/definitions.hpp"
#include "transform/placement.hpp"
#include "transform/rule_uses.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/transform/variables.hpp"

namespace treadle {
namespace {

struct Arguments : AliasOptions {
  Names names;
  AddressSpace space = AddressSpace::automatic;
  Symbol new_name;
  int axis = 0;
  bool aliased = true;
  std::optional<std::int64_t> most_bytes;
};

const Variable& temporary_named(const Kernel& kernel, Symbol name) {
  const Variable& temporary = kernel.variable(name);
  if (temporary.is_argument()) {
    refuse(kernel, fmt::format("'{}' is an argument, not a temporary", name));
  }
  return temporary;
}

Kernel set_space(const Kernel& kernel, const Arguments& arguments) {
  KernelEditor editor(kernel);
  for (const Symbol name : arguments.names) {
    Variable temporary = temporary_named(kernel, name);
    temporary.address_space = arguments.space;
    editor.set(std::move(temporary));
  }
  return editor.finish();
}

/// Makes the statements of `second` follow those of `first`, or checks that they do.
Kernel one_after_another(const Kernel& kernel, Symbol first, Symbol second, bool may_order) {
  const std::vector<const Statement*> earlier = users_through_rules(kernel, {first});
  const std::vector<const Statement*> later = users_through_rules(kernel, {second});
  const Symbols earlier_ids = ids_of(earlier);
  const SymbolSet after_later = descendants_of(kernel, later);
  const SymbolSet after_earlier = descendants_of(kernel, earlier);
  const auto any_in = [](const Symbols& ids, const SymbolSet& set) {
    return std::ranges::any_of(ids, [&](Symbol id) { return set.contains(id); });
  };
  if (any_in(earlier_ids, after_later) && !any_in(ids_of(later), after_earlier)) {
    return one_after_another(kernel, second, first, may_order);
  }
  Symbols shared;
  for (const Statement* each : later) {
    const Symbols before = ids_of(ancestors_of(kernel, {each}));
    if (!may_order && !contains_all(before, earlier_ids)) {
      refuse(kernel, *each, fmt::format("'{}' and '{}' may be alive at once", first, second),
             "add dependencies, or pass synchronize_for_exclusive_use=True");
    }
    for (const Statement* other : earlier) {
      std::ranges::copy_if(each->within, std::back_inserter(shared), [&](Symbol iname) {
        return contains(other->within, iname) && !contains(shared, iname) &&
               !kernel.loop(iname).tag.is_hardware();
      });
    }
  }
  const Kernel ordered = take_turns(kernel, second, earlier_ids, ids_of(later));
  for (const Symbol iname : shared) {
    expect_local_to(kernel, first, iname);
    expect_local_to(kernel, second, iname);
  }
  return ordered;
}

Kernel alias(const Kernel& kernel, const Arguments& arguments) {
  Kernel result = kernel;
  Symbols earlier;
  for (const Symbol name : arguments.names) {
    const Variable& temporary = temporary_named(kernel, name);
    if (temporary.initializer || !temporary.base_storage.empty() || contains(earlier, name)) {
      refuse(kernel, fmt::format("'{}' has an initializer or shares its memory already", name));
    }
    for (const Symbol other : earlier) {
      result = one_after_another(result, other, name, arguments.synchronize_for_exclusive_use);
    }
    earlier.push_back(name);
  }
  KernelEditor editor(result);
  const std::string prefix =
      arguments.base_name_prefix.empty() ? "temp_storage" : arguments.base_name_prefix;
  Symbol storage;
  while (storage.empty() ||
         std::ranges::count(kernel.variables(), storage, &Variable::base_storage) > 0) {
    storage = editor.fresh_name(prefix);
  }
  for (const Symbol name : arguments.names) {
    Variable temporary = kernel.variable(name);
    temporary.base_storage = storage;
    editor.set(std::move(temporary));
  }
  return editor.finish();
}

Kernel concatenate(const Kernel& kernel, const Arguments& arguments) {
  if (arguments.names.empty()) {
    refuse(kernel, "there are no arrays to concatenate");
  }
  KernelEditor editor(kernel);
  Variable whole = kernel.variable(arguments.names.front());
  whole.name = new_name(kernel, editor, arguments.new_name, "concatenated_array");
  const auto axis = static_cast<std::size_t>(arguments.axis);
  Substitution starts;
  Expr end = 0;
  for (const Symbol name : arguments.names) {
    const Variable& part = kernel.variable(name);
    bool fits = part.kind == whole.kind && part.dtype == whole.dtype && !part.initializer &&
                axis < part.axes.size() && part.axes.size() == whole.axes.size() &&
                !starts.contains(name);
    for (std::size_t k = 0; fits && k < part.axes.size(); ++k) {
      fits = !part.axes[k].extent.null() && part.axes[k].stride.null() &&
             (k == axis || part.axes[k].extent == whole.axes[k].extent);
    }
    if (!fits) {
      refuse(kernel, fmt::format("'{}' is not a dense array like '{}' but for its axis {}", name,
                                 arguments.names.front(), arguments.axis));
    }
    starts.emplace(name, end);
    end = simplify_index(end + part.axes[axis].extent);
    editor.remove_variable(name);
  }
  whole.axes[axis].extent = std::move(end);
  editor.set(whole);
  const auto moved = [&](const Expr& node) {
    if (!is_access(node) || !starts.contains(node->name)) {
      return node;
    }
    if (!node.is(Op::subscript)) {
      refuse(kernel, fmt::format("'{}' is used without a subscript on each axis", node->name));
    }
    Exprs indices = node->operands;
    indices.at(axis) = simplify_index(indices[axis] + starts.at(node->name));
    return subscript(whole.name, std::move(indices));
  };
  map_users(kernel, editor, arguments.names, [&](const Expr& e) { return rewrite(e, moved); });
  return editor.finish();
}

Kernel unchanged(const Kernel& kernel, const Arguments& /*arguments*/) { return kernel; }

const std::vector<Definition<Arguments>::Field> space_fields{
    {"temp_var_names", &Arguments::names, Need::required},
    {"address_space", &Arguments::space, Need::required}};
const Definition<Arguments> space_definition{"set_temporary_address_space", Role::schedule,
                                             "Puts temporaries in private, local or global memory.",
                                             set_space, space_fields};
const Definition<Arguments> old_space_definition{"set_temporary_scope", Role::schedule,
                                                 "An older name of set_temporary_address_space.",
                                                 set_space, space_fields};
const Definition<Arguments> alias_definition{
    "alias_temporaries",
    Role::schedule,
    "Lets temporaries that are never alive at once share their memory.",
    alias,
    {{"names", &Arguments::names, Need::required},
     {"base_name_prefix", &Arguments::base_name_prefix},
     {"synchronize_for_exclusive_use", &Arguments::synchronize_for_exclusive_use}}};
const Definition<Arguments> concatenate_definition{
    "concatenate_arrays",
    Role::meaning,
    "Makes arrays parts of one.",
    concatenate,
    {{"array_names", &Arguments::names, Need::required},
     {"new_name", &Arguments::new_name},
     {"axis_nr", &Arguments::axis}}};
const Definition<Arguments> allocate_definition{
    "allocate_temporaries_for_base_storage",
    Role::schedule,
    "Changes nothing: shared memory is laid out when code is generated.",
    unchanged,
    {{"only_address_space", &Arguments::space},
     {"aliased", &Arguments::aliased},
     {"max_nbytes", &Arguments::most_bytes}}};
const Definition<Arguments> describe_definition{
    "infer_arg_descr",
    Role::schedule,
    "Changes nothing: a callee takes its layouts from each call.",
    unchanged,
    {}};

}  // namespace

Kernel set_temporary_address_space(const Kernel& kernel, const Names& names,
                                   AddressSpace address_space) {
  return space_definition(kernel, {{}, names, address_space});
}

Kernel alias_temporaries(const Kernel& kernel, const Names& names, const AliasOptions& options) {
  return alias_definition(kernel, {options, names});
}

Kernel concatenate_arrays(const Kernel& kernel, const Names& array_names, Symbol new_name,
                          int axis_nr) {
  return concatenate_definition(kernel, {{}, array_names, {}, new_name, axis_nr});
}

}  // namespace treadle
