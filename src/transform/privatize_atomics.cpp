#include <algorithm>

#include "support/format.hpp"
#include "transform/definition.hpp"
#include "transform/editing.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/transform/launches.hpp"
#include "treadle/transform/rules.hpp"

namespace treadle {
namespace {

struct Arguments {
  Symbol array;
  std::int64_t capacity = 4096;
  std::string within;
};

Symbols group_loops(const Kernel& kernel, const Statement& statement) {
  Symbols loops = statement.within;
  std::erase_if(loops, [&](Symbol iname) { return kernel.loop(iname).tag.kind != TagKind::group; });
  std::ranges::sort(loops);
  return loops;
}

std::vector<const Statement*> updates_of(const Kernel& kernel, const Arguments& arguments) {
  const Variable& array = kernel.variable(arguments.array);
  if (array.axes.size() != 1 || array.axes[0].extent.null() || arguments.capacity < 1) {
    refuse(kernel,
           fmt::format("'{}' needs one axis of known length, and a positive capacity", array.name));
  }
  const Selection selection(kernel, arguments.within);
  std::vector<const Statement*> updates = kernel.users_of(array.name);
  std::erase_if(updates, [&](const Statement* user) { return !selection.has(*user); });
  if (updates.empty()) {
    refuse(kernel, fmt::format("no statement updates '{}'", array.name));
  }
  for (const Statement* update : updates) {
    if (!is_atomic_sum(*update) || update->targets[0]->name != array.name ||
        group_loops(kernel, *update) != group_loops(kernel, *updates[0])) {
      refuse(kernel, *update,
             fmt::format("this is no atomic sum into '{}' in the same groups as the others",
                         array.name),
             "select the updates with `within`");
    }
  }
  return updates;
}

Kernel privatize(const Kernel& input, const Arguments& arguments) {
  const Kernel kernel = expand_subst(input);
  const std::vector<const Statement*> updates = updates_of(kernel, arguments);
  const Variable& array = kernel.variable(arguments.array);
  const Expr& extent = array.axes[0].extent;
  const std::int64_t length =
      std::min(arguments.capacity, constant_index(extent).value_or(arguments.capacity));
  const bool holds_all = constant_index(extent) == length;

  KernelEditor editor(kernel);
  const Symbol copy = editor.fresh_name(array.name.str() + "_copy");
  editor.set(Variable{.name = copy,
                      .kind = VariableKind::temporary,
                      .dtype = array.dtype,
                      .axes = axes_of({length}),
                      .for_atomic = true,
                      .address_space = AddressSpace::local,
                      .is_accumulator = true});
  const auto over_elements = [&](const char* purpose) {
    const Symbol iname = editor.fresh_name(fmt::format("{}_{}", array.name, purpose));
    editor.add_domain({{iname}, {variable(iname) >= 0, variable(iname) < length}});
    editor.set(Loop{.name = iname, .tag = {TagKind::local_auto}, .cause = current_step()});
    Statement statement{.id = editor.fresh_id(iname.str()),
                        .targets = {subscript(copy, {variable(iname)})},
                        .value = 0,
                        .within = group_loops(kernel, *updates[0]),
                        .derived = true,
                        .line = updates[0]->line};
    statement.within.push_back(iname);
    return statement;
  };
  Statement clear = over_elements("clear");
  Statement merge = over_elements("merge");
  const Expr counted = merge.targets[0];
  merge.targets = {with_name(counted, array.name)};
  merge.value = merge.targets[0] + counted;
  merge.predicates = {counted.operand(0) < extent, not_equal(counted, 0)};
  merge.atomic = true;

  for (const Statement* update : updates) {
    const Expr& element = update->targets[0];
    const Expr slot = variable(editor.fresh_name(array.name.str() + "_slot"));
    editor.set(Variable{.name = slot->name, .kind = VariableKind::temporary});
    Statement place = *update;
    place.id = editor.fresh_id(slot->name.str());
    place.targets = {slot};
    place.value = element.operand(0);
    place.atomic = false;
    Statement local = *update;
    local.targets = {subscript(copy, {slot})};
    local.value = map_operands(
        local.value, [&](const Expr& term) { return term == element ? local.targets[0] : term; });
    append(local.depends_on, {clear.id, place.id});
    editor.insert_before(update->id, std::move(place));
    merge.depends_on.push_back(local.id);
    for (const Symbol id : update->depends_on) {
      if (kernel.statement(id).kind == StatementKind::global_barrier) {
        add_unique(clear.depends_on, id);
      }
    }
    if (!holds_all) {
      const Expr fits = slot >= 0 && slot < minimum(extent, length);
      Statement rest = *update;
      rest.id = editor.fresh_id(update->id.str() + "_rest");
      rest.predicates.push_back(!fits);
      rest.depends_on.push_back(local.depends_on.back());
      local.predicates.push_back(fits);
      merge.depends_on.push_back(rest.id);
      editor.insert_before(update->id, std::move(rest));
    }
    editor.set(std::move(local));
  }
  for (const Statement* update : updates) {
    for (const Statement* dependent : kernel.dependents_of(update->id)) {
      if (!contains(merge.depends_on, dependent->id)) {
        Statement later = editor.finish().statement(dependent->id);
        add_unique(later.depends_on, merge.id);
        editor.set(std::move(later));
      }
    }
  }
  editor.insert_before(updates[0]->id, std::move(clear));
  editor.set(std::move(merge));
  return editor.finish();
}

const Definition<Arguments> definition{"privatize_atomics",
                                       Role::schedule,
                                       "Makes each group add to a local copy of an array.",
                                       privatize,
                                       {{"array", &Arguments::array, Need::required},
                                        {"capacity", &Arguments::capacity},
                                        {"within", &Arguments::within}}};

}  // namespace

bool is_atomic_sum(const Statement& statement) {
  if (!statement.atomic || statement.targets.size() != 1 ||
      !statement.targets[0].is(Op::subscript) || !statement.value.is(Op::add)) {
    return false;
  }
  const Expr& element = statement.targets[0];
  const Exprs& terms = statement.value->operands;
  return (terms[0] == element && !mentions(terms[1], element->name)) ||
         (terms[1] == element && !mentions(terms[0], element->name));
}

Kernel privatize_atomics(const Kernel& kernel, Symbol array, std::int64_t capacity,
                         const std::string& within) {
  return definition(kernel, {array, capacity, within});
}

}  // namespace treadle
