#include <algorithm>
#include <set>

#include "support/format.hpp"
#include "transform/definition.hpp"
#include "transform/loop_change.hpp"
#include "transform/rule_uses.hpp"
#include "treadle/analysis/accesses.hpp"
#include "treadle/analysis/iteration.hpp"

namespace treadle {
namespace {

struct Arguments : RenameOptions {
  Names old_inames;
  Symbol new_iname;
};

/// Refuses unless every statement runs over the same values after `old` has joined `target`.
void check_same_values(const Kernel& kernel, const Kernel& result, Symbol old, Symbol target,
                       const std::string& within) {
  const Selection selection(kernel, within);
  std::set<std::pair<Symbols, bool>> checked;
  for (const Statement* user : users_through_rules(kernel, {old, target})) {
    const bool moves = selection.has(*user);
    for (Symbols nest : nests_of(expand_rules(kernel, *user))) {
      if (!checked.emplace(nest, moves).second) {
        continue;
      }
      if (moves && contains_all(nest, {old, target})) {
        refuse(kernel, *user, fmt::format("the statement is in both '{}' and '{}'", old, target));
      }
      Exprs before = iteration_constraints(kernel, nest);
      for (Expr& constraint : before) {
        constraint = moves ? substitute(constraint, old, variable(target)) : constraint;
      }
      std::ranges::replace(nest, old, moves ? target : old);
      if (!equivalent(before, iteration_constraints(result, nest), kernel.settings().assumptions)) {
        refuse(kernel, *user,
               fmt::format("loops '{}' and '{}' do not run over the same values", old, target));
      }
    }
  }
}

/// The axes along which every access of a statement to `array` has the subscript `iname`.
std::set<std::size_t> axes_along(const Kernel& kernel, const Statement& statement, Symbol array,
                                 Symbol iname) {
  std::set<std::size_t> axes;
  for (std::size_t axis = 0; axis < kernel.variable(array).axes.size(); ++axis) {
    if (std::ranges::all_of(accesses_of(kernel, statement), [&](const Access& access) {
          return access.expr->name != array ||
                 (access.expr.is(Op::subscript) && access.expr.operand(axis) == variable(iname));
        })) {
      axes.insert(axis);
    }
  }
  return axes;
}

/// The checks see whether a fill is read too early in a loop that it comes to share. Of a buffer,
/// which has other writers, they know no such order, so each iteration must keep to its own part.
void check_buffers(const Kernel& kernel, const Kernel& result, Symbol target) {
  const auto was_in_target = [&](const Statement* each) {
    return contains(kernel.statement(each->id).within, target);
  };
  for (const Statement* copy : result.users_of(target)) {
    Symbols arrays = copy->derived ? read_names(*copy) : Symbols{};
    add_all(arrays, copy->derived ? written_names(*copy) : Symbols{});
    std::erase_if(arrays, [&](Symbol name) {
      const auto writers = result.writers_of(name);
      return writers.empty() || result.variable(name).is_argument() ||
             (writers.size() == 1 && writers[0]->derived);
    });
    for (const Symbol array : arrays) {
      for (const Statement* other : result.users_of(array)) {
        if (contains(other->within, target) && was_in_target(other) != was_in_target(copy) &&
            !std::ranges::any_of(axes_along(result, *copy, array, target), [&](std::size_t axis) {
              return axes_along(result, *other, array, target).contains(axis);
            })) {
          refuse(kernel, *other,
                 fmt::format("the statement needs all that '{}' does with '{}' before or after it, "
                             "so they cannot share loop '{}'",
                             copy->id, array, target));
        }
      }
    }
  }
}

Kernel rename_one(const Kernel& kernel, Symbol old, const Arguments& arguments) {
  const Loop& loop = whole_loop(kernel, old);
  const Symbol name = arguments.new_iname;
  Loop renamed = successor(loop, name, arguments.preserve_tags ? loop.tag : Tag{});
  renamed.leading_slabs = loop.leading_slabs;
  renamed.trailing_slabs = loop.trailing_slabs;
  const Loop* existing = kernel.find_loop(name);
  if (existing == nullptr) {
    KernelEditor names(kernel);
    renamed.name = new_loop_name(kernel, names, name, old.str());
  }
  const Kernel result = change_loops(kernel, {.groups = {{{old}, {renamed}}},
                                              .values = {{old, variable(renamed.name)}},
                                              .within = arguments.within});
  if (existing != nullptr) {
    check_same_values(kernel, result, old, name, arguments.within);
    check_buffers(kernel, result, name);
  }
  const bool keeps_tag = existing != nullptr && renamed.tag.kind != TagKind::none;
  return keeps_tag ? tag_inames(result, {{name.str(), to_string(renamed.tag)}}) : result;
}

Kernel rename(const Kernel& kernel, const Arguments& arguments) {
  if (!arguments.existing_ok && kernel.find_loop(arguments.new_iname) != nullptr) {
    refuse(kernel, fmt::format("there is a loop '{}' already", arguments.new_iname),
           "pass existing_ok=True to move the statements into it");
  }
  Kernel result = kernel;
  for (const Symbol old : arguments.old_inames) {
    if (old == arguments.new_iname) {
      refuse(kernel, fmt::format("'{}' is both an old name and the new one", old));
    }
    result = rename_one(result, old, arguments);
  }
  return result;
}

const Definition<Arguments> one_definition{
    "rename_iname",
    Role::schedule,
    "Renames a loop, or moves its statements into another over the same values.",
    rename,
    {{"old_iname", &Arguments::old_inames, Need::required},
     {"new_iname", &Arguments::new_iname, Need::required},
     {"existing_ok", &Arguments::existing_ok},
     {"within", &Arguments::within},
     {"preserve_tags", &Arguments::preserve_tags},
     {"raise_on_domain_mismatch", &Arguments::raise_on_domain_mismatch}}};

const Definition<Arguments> many_definition{
    "rename_inames",
    Role::schedule,
    "Makes one loop of several that run over the same values.",
    rename,
    {{"old_inames", &Arguments::old_inames, Need::required},
     {"new_iname", &Arguments::new_iname, Need::required},
     {"existing_ok", &Arguments::existing_ok},
     {"within", &Arguments::within},
     {"raise_on_domain_mismatch", &Arguments::raise_on_domain_mismatch},
     {"preserve_tags", &Arguments::preserve_tags}}};

}  // namespace

Kernel rename_iname(const Kernel& kernel, Symbol old_iname, Symbol new_iname,
                    const RenameOptions& options) {
  return one_definition(kernel, {options, Names{old_iname}, new_iname});
}

Kernel rename_inames(const Kernel& kernel, const Names& old_inames, Symbol new_iname,
                     const RenameOptions& options) {
  return many_definition(kernel, {options, old_inames, new_iname});
}

}  // namespace treadle
