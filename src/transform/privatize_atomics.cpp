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
  Value capacity{std::int64_t{4096}};  ///< A number, or one for each axis.
  std::string within;
};

Symbols group_loops(const Kernel& kernel, const Statement& statement) {
  Symbols loops = statement.within;
  std::erase_if(loops, [&](Symbol iname) { return kernel.loop(iname).tag.kind != TagKind::group; });
  std::ranges::sort(loops);
  return loops;
}

/// The extents of the copy.
Shape lengths_of(const Kernel& kernel, const Variable& array, const Value& capacity) {
  Shape lengths = std::holds_alternative<Value::List>(capacity.data)
                      ? Shape(Convert<std::vector<std::int64_t>>::from(capacity))
                      : Shape{Convert<std::int64_t>::from(capacity)};
  if (lengths.empty() || lengths.size() != array.axes.size() || std::ranges::min(lengths) < 1 ||
      std::ranges::any_of(array.axes, &Expr::null, &Axis::extent)) {
    refuse(kernel, fmt::format("'{}' needs axes of known length, and a positive capacity for each",
                               array.name));
  }
  for (std::size_t axis = 0; axis < lengths.size(); ++axis) {
    lengths[axis] =
        std::min(lengths[axis], constant_index(array.axes[axis].extent).value_or(lengths[axis]));
  }
  return lengths;
}

std::vector<const Statement*> updates_of(const Kernel& kernel, const Arguments& arguments) {
  const Variable& array = kernel.variable(arguments.array);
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
  const Shape lengths = lengths_of(kernel, array, arguments.capacity);
  const bool holds_all = std::ranges::equal(array.axes, lengths, [](const Axis& axis, auto length) {
    return constant_index(axis.extent) == length;
  });

  KernelEditor editor(kernel);
  const Symbol copy = editor.fresh_name(array.name.str() + "_copy");
  editor.set(Variable{.name = copy,
                      .kind = VariableKind::temporary,
                      .dtype = array.dtype,
                      .axes = axes_of(Exprs(lengths.begin(), lengths.end())),
                      .for_atomic = true,
                      .address_space = AddressSpace::local,
                      .is_accumulator = true});
  const auto over_elements = [&](const char* purpose) {
    Statement statement{.id = editor.fresh_id(fmt::format("{}_{}", array.name, purpose)),
                        .value = 0,
                        .within = group_loops(kernel, *updates[0]),
                        .derived = true,
                        .line = updates[0]->line};
    Exprs indices;
    for (const std::int64_t length : lengths) {
      const Symbol iname = editor.fresh_name(fmt::format("{}_{}", array.name, purpose));
      editor.add_domain({{iname}, {variable(iname) >= 0, variable(iname) < length}});
      editor.set(Loop{.name = iname, .tag = {TagKind::local_auto}, .cause = current_step()});
      statement.within.push_back(iname);
      indices.push_back(variable(iname));
    }
    statement.targets = {subscript(copy, indices)};
    return statement;
  };
  Statement clear = over_elements("clear");
  Statement merge = over_elements("merge");
  const Expr counted = merge.targets[0];
  merge.targets = {with_name(counted, array.name)};
  merge.value = merge.targets[0] + counted;
  for (std::size_t axis = 0; axis < lengths.size(); ++axis) {
    merge.predicates.push_back(counted.operand(axis) < array.axes[axis].extent);
  }
  merge.predicates.push_back(not_equal(counted, 0));
  merge.atomic = true;

  for (const Statement* update : updates) {
    const Expr& element = update->targets[0];
    Statement local = *update;
    Exprs slots;
    Exprs bounds;
    Symbols places;
    for (std::size_t axis = 0; axis < lengths.size(); ++axis) {
      const Expr slot = variable(editor.fresh_name(array.name.str() + "_slot"));
      editor.set(Variable{.name = slot->name, .kind = VariableKind::temporary});
      Statement place = *update;
      place.id = editor.fresh_id(slot->name.str());
      place.targets = {slot};
      place.value = element.operand(axis);
      place.atomic = false;
      places.push_back(place.id);
      editor.insert_before(update->id, std::move(place));
      slots.push_back(slot);
      append(bounds, {slot >= 0, slot < minimum(array.axes[axis].extent, lengths[axis])});
    }
    local.targets = {subscript(copy, slots)};
    local.value = map_operands(
        local.value, [&](const Expr& term) { return term == element ? local.targets[0] : term; });
    local.depends_on.push_back(clear.id);
    append(local.depends_on, places);
    merge.depends_on.push_back(local.id);
    for (const Symbol id : update->depends_on) {
      if (kernel.statement(id).kind == StatementKind::global_barrier) {
        add_unique(clear.depends_on, id);
      }
    }
    if (!holds_all) {
      const Expr fits = all_of(bounds);
      Statement rest = *update;
      rest.id = editor.fresh_id(update->id.str() + "_rest");
      rest.predicates.push_back(!fits);
      append(rest.depends_on, places);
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
  return definition(kernel, {array, {capacity}, within});
}

Kernel privatize_atomics(const Kernel& kernel, Symbol array, const Shape& capacity,
                         const std::string& within) {
  return definition(kernel, {array, Convert<std::vector<std::int64_t>>::to(capacity), within});
}

}  // namespace treadle
