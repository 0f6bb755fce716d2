#include "support/format.hpp"
#include "transform/definition.hpp"
#include "transform/editing.hpp"
#include "treadle/transform/launches.hpp"
#include "treadle/transform/rules.hpp"

namespace treadle {
namespace {

struct Arguments {
  Symbol array;
  int axis = 0;
  std::string within;
};

Kernel transpose(const Kernel& input, const Arguments& arguments) {
  const Kernel kernel = expand_subst(input);
  const Variable& array = kernel.variable(arguments.array);
  const int rank = static_cast<int>(array.axes.size());
  if (kernel.is_written(array.name) || span_of(array).null()) {
    refuse(kernel, fmt::format("'{}' is written, or has no known shape", array.name),
           "use add_prefetch");
  }
  if (arguments.axis < 0 || arguments.axis >= rank) {
    refuse(kernel, fmt::format("'{}' has no axis {}", array.name, arguments.axis));
  }
  KernelEditor editor(kernel);
  Variable copy{.name = editor.fresh_name(array.name.str() + "_transposed"),
                .kind = VariableKind::temporary,
                .dtype = array.dtype,
                .address_space = AddressSpace::global};
  Domain domain;
  for (int axis = 0; axis < rank; ++axis) {
    const Expr& extent = array.axes[static_cast<std::size_t>(axis)].extent;
    const int level = axis == arguments.axis ? 0 : rank - axis - (axis > arguments.axis ? 0 : 1);
    copy.axes.push_back({.extent = extent, .level = level});
    domain.inames.push_back(editor.fresh_name(fmt::format("{}_axis_{}", array.name, axis)));
    append(domain.constraints,
           {variable(domain.inames.back()) >= 0, variable(domain.inames.back()) < extent});
  }
  const Exprs indices = variables_named(domain.inames);
  Statement fill{.id = editor.fresh_id(copy.name.str()),
                 .targets = {subscript(copy.name, indices)},
                 .value = subscript(array.name, indices),
                 .within = domain.inames,
                 .derived = true};
  const auto redirect = [&](const Expr& node) {
    if (node.is(Op::call) && node->name.str().starts_with("indexof")) {
      refuse(kernel, "indexof depends on the layout that would change");
    }
    return node.is(Op::subscript) && node->name == array.name ? with_name(node, copy.name) : node;
  };
  const Selection selection(kernel, arguments.within);
  Symbol first;
  for (const Statement* user : kernel.users_of(array.name)) {
    if (selection.has(*user)) {
      Statement statement =
          map_expressions(*user, [&](const Expr& e) { return rewrite(e, redirect); });
      statement.depends_on.push_back(fill.id);
      editor.set(std::move(statement));
      first = first.empty() ? user->id : first;
    }
  }
  if (first.empty()) {
    refuse(kernel, fmt::format("no statement reads '{}'", array.name));
  }
  editor.add_domain(std::move(domain));
  editor.set(std::move(copy));
  editor.insert_before(first, std::move(fill));
  return editor.finish();
}

const Definition<Arguments> definition{"transpose_input",
                                       Role::schedule,
                                       "Reads an input through a copy with another fastest axis.",
                                       transpose,
                                       {{"array", &Arguments::array, Need::required},
                                        {"axis", &Arguments::axis, Need::required},
                                        {"within", &Arguments::within}}};

}  // namespace

Kernel transpose_input(const Kernel& kernel, Symbol array, int axis, const std::string& within) {
  return definition(kernel, {array, axis, within});
}

}  // namespace treadle
