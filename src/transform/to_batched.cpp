#include <algorithm>

#include "support/format.hpp"
#include "transform/definition.hpp"
#include "transform/editing.hpp"
#include "transform/slices.hpp"
#include "treadle/transform/callees.hpp"
#include "treadle/transform/kernels.hpp"
#include "treadle/transform/rules.hpp"

namespace treadle {
namespace {

struct Arguments : BatchOptions {
  Expr count;
  Names varying;
};

/// Other temporaries belong to one iteration of the outermost loop as they are.
bool needs_own_copy(const Variable& temporary) {
  Exprs shape(temporary.axes.size());
  std::ranges::transform(temporary.axes, shape.begin(), &Axis::extent);
  return !temporary.is_argument() && !temporary.initializer &&
         (temporary.address_space == AddressSpace::global || !constant_size(shape));
}

Variable batched(const Kernel& kernel, Variable array, const Expr& count) {
  bool is_size = !kernel.domains_using(array.name).empty();
  for (const Variable* other : kernel.variables()) {
    static_cast<void>(map_layout(*other, [&](const Expr& expr) {
      is_size = is_size || mentions(expr, array.name);
      return expr;
    }));
  }
  if (is_size || array.initializer || array.kind == VariableKind::image) {
    refuse(kernel, fmt::format("'{}' is a size, a table or an image, and cannot vary", array.name));
  }
  Axis axis{.extent = count};
  for (const Axis& other : array.axes) {
    axis.level = other.level < 0 ? axis.level : std::max(axis.level, other.level + 1);
    axis.stride = other.stride.null() ? axis.stride : span_of(array);
    axis.name = other.name.empty() ? axis.name : "ibatch";
  }
  array.axes.insert(array.axes.begin(), axis);
  array.kind = array.kind == VariableKind::value ? VariableKind::array : array.kind;
  return array;
}

Kernel batch(const Kernel& given, const Arguments& arguments) {
  const Kernel kernel = inline_callees(expand_subst(given));
  KernelEditor editor(kernel);
  if (arguments.count.null()) {
    refuse(kernel, "the number of batches is missing");
  }
  for (const Symbol name : free_names(arguments.count)) {
    const Variable* known = kernel.find_variable(name);
    if (known == nullptr || known->kind != VariableKind::value) {
      editor.set(Variable{.name = new_name(kernel, editor, name, {}),
                          .kind = VariableKind::value,
                          .dtype = kernel.settings().index_dtype});
    }
  }
  Symbols varying = arguments.varying;
  for (const Variable* each : kernel.variables()) {
    add_all(varying,
            !arguments.sequential && needs_own_copy(*each) ? Symbols{each->name} : Symbols{});
  }
  for (const Symbol name : varying) {
    editor.set(batched(kernel, kernel.variable(name), arguments.count));
  }

  const Symbol iname = editor.fresh_name(arguments.batch_iname_prefix);
  editor.add_domain({{iname}, {0 <= variable(iname), variable(iname) < arguments.count}});
  editor.set(
      Loop{.name = iname, .tag = {arguments.sequential ? TagKind::sequential : TagKind::none}});
  const auto in_batch = [&](const Expr& node) {
    if (!is_access(node) || !contains(varying, node->name)) {
      return node;
    }
    if (node.is(Op::flat)) {
      return flat(node->name,
                  variable(iname) * span_of(kernel.variable(node->name)) + node.operand(0));
    }
    Exprs indices{variable(iname)};
    append(indices, node->operands);
    return subscript(node->name, std::move(indices));
  };
  Symbols inner;
  for (const Statement* each : kernel.statements()) {
    Statement statement =
        map_expressions(*each, [&](const Expr& e) { return rewrite(e, in_batch); });
    for (const Origin& origin : statement.origins) {
      add_unique(inner, origin.iname);
    }
    statement.within.push_back(iname);
    statement.origins.push_back({iname, variable(iname)});
    editor.set(std::move(statement));
  }
  for (const Symbol other : inner) {
    editor.add_nesting({{iname, other}, Nesting::Source::block});
  }
  return editor.finish();
}

const Definition<Arguments> definition{"to_batched",
                                       Role::meaning,
                                       "Repeats the kernel for each entry of a new first axis.",
                                       batch,
                                       {{"nbatches", &Arguments::count, Need::required},
                                        {"batch_varying_args", &Arguments::varying, Need::required},
                                        {"batch_iname_prefix", &Arguments::batch_iname_prefix},
                                        {"sequential", &Arguments::sequential}}};

}  // namespace

Kernel to_batched(const Kernel& kernel, const Expr& nbatches, const Names& batch_varying_args,
                  const BatchOptions& options) {
  return definition(kernel, {options, nbatches, batch_varying_args});
}

}  // namespace treadle
