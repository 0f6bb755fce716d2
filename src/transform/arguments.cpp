#include <algorithm>

#include "support/format.hpp"
#include "transform/definition.hpp"
#include "transform/rule_uses.hpp"
#include "treadle/transform/variables.hpp"

namespace treadle {
namespace {

struct Arguments {
  Symbol name;
  Symbol new_name;
  bool existing_ok = false;
  Names order;
};

const Variable& argument_named(const Kernel& kernel, Symbol name) {
  const Variable& argument = kernel.variable(name);
  if (!argument.is_argument()) {
    refuse(kernel, fmt::format("'{}' is a temporary, not an argument", name));
  }
  return argument;
}

Kernel rename(const Kernel& kernel, const Arguments& arguments) {
  const Variable& old = argument_named(kernel, arguments.name);
  KernelEditor editor(kernel);
  const Variable* existing =
      arguments.existing_ok ? kernel.find_variable(arguments.new_name) : nullptr;
  const Symbol name = existing != nullptr
                          ? existing->name
                          : new_name(kernel, editor, arguments.new_name, old.name.str());
  if (existing != nullptr &&
      (existing->kind != old.kind || existing->axes.size() != old.axes.size())) {
    refuse(kernel,
           fmt::format("'{}' and '{}' are not arguments of one kind and rank", old.name, name));
  }
  const ExprMap renamed = [&](const Expr& expr) { return rename_all(expr, {{old.name, name}}); };
  for (const Statement* statement : kernel.statements()) {
    editor.set(map_expressions(*statement, renamed));
  }
  map_users(kernel, editor, {old.name}, renamed);
  for (const Variable* each : kernel.variables()) {
    // Setting every variable anew keeps the order of the arguments.
    editor.remove_variable(each->name);
    Variable variable = map_layout(*each, renamed);
    variable.name = each == &old ? name : each->name;
    if (each != &old || existing == nullptr || existing == &old) {
      editor.set(std::move(variable));
    }
  }
  for (const Domain* each : kernel.domains_using(old.name)) {
    Domain domain = *each;
    std::ranges::transform(domain.constraints, domain.constraints.begin(), renamed);
    editor.replace_domain(each->inames.front(), std::move(domain));
  }
  Exprs& assumptions = editor.settings().assumptions;
  std::ranges::transform(assumptions, assumptions.begin(), renamed);
  return editor.finish();
}

Kernel set_order(const Kernel& kernel, const Arguments& arguments) {
  KernelEditor editor(kernel);
  for (const Symbol name : arguments.order) {
    editor.remove_variable(name);
    editor.set(argument_named(kernel, name));
  }
  for (const Variable* argument : kernel.arguments()) {
    if (const auto count = std::ranges::count(arguments.order, argument->name); count != 1) {
      refuse(kernel, fmt::format("argument '{}' is listed {} times", argument->name, count),
             "list every argument once");
    }
  }
  return editor.finish();
}

Kernel remove_unused(const Kernel& kernel, const Arguments& /*arguments*/) {
  Symbols sizes = free_names(all_of(kernel.settings().assumptions));
  Symbols unused;
  for (const Variable* each : kernel.variables()) {
    if (each->is_argument() && users_through_rules(kernel, {each->name}).empty() &&
        kernel.domains_using(each->name).empty()) {
      unused.push_back(each->name);
      continue;
    }
    static_cast<void>(map_layout(*each, [&](const Expr& expr) {
      add_all(sizes, free_names(expr));
      return expr;
    }));
  }
  KernelEditor editor(kernel);
  std::erase_if(unused, [&](Symbol name) { return contains(sizes, name); });
  for (const Symbol name : unused) {
    editor.remove_variable(name);
  }
  return without_unused_rules(editor.finish(), rules_naming(kernel, unused));
}

Kernel to_image(const Kernel& kernel, const Arguments& arguments) {
  Variable image = argument_named(kernel, arguments.name);
  if (kernel.is_written(image.name) || image.axes.empty() || image.axes.size() > 3) {
    refuse(kernel, fmt::format("'{}' is written, or does not have one to three axes", image.name));
  }
  image.kind = VariableKind::image;
  KernelEditor editor(kernel);
  editor.set(std::move(image));
  return editor.finish();
}

const Definition<Arguments> rename_definition{"rename_argument",
                                              Role::meaning,
                                              "Renames an argument.",
                                              rename,
                                              {{"old_name", &Arguments::name, Need::required},
                                               {"new_name", &Arguments::new_name, Need::required},
                                               {"existing_ok", &Arguments::existing_ok}}};
const Definition<Arguments> order_definition{"set_argument_order",
                                             Role::meaning,
                                             "Orders the arguments, and so the outputs of a call.",
                                             set_order,
                                             {{"arg_names", &Arguments::order, Need::required}}};
const Definition<Arguments> unused_definition{"remove_unused_arguments",
                                              Role::meaning,
                                              "Removes the arguments that nothing uses.",
                                              remove_unused,
                                              {}};
const Definition<Arguments> image_definition{"change_arg_to_image",
                                             Role::meaning,
                                             "Makes an array that is only read an image.",
                                             to_image,
                                             {{"name", &Arguments::name, Need::required}}};

}  // namespace

Kernel rename_argument(const Kernel& kernel, Symbol old_name, Symbol new_name, bool existing_ok) {
  return rename_definition(kernel, {old_name, new_name, existing_ok});
}

Kernel set_argument_order(const Kernel& kernel, const Names& arg_names) {
  return order_definition(kernel, {.order = arg_names});
}

Kernel remove_unused_arguments(const Kernel& kernel) { return unused_definition(kernel, {}); }

Kernel change_arg_to_image(const Kernel& kernel, Symbol name) {
  return image_definition(kernel, {name});
}

}  // namespace treadle
