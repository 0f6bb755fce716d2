#include <algorithm>
#include <numeric>

#include "support/format.hpp"
#include "transform/definition.hpp"
#include "transform/rule_uses.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/parse/variables.hpp"
#include "treadle/transform/variables.hpp"

namespace treadle {
namespace {

struct Arguments {
  Names arrays;
  Strings tags;
  Names axis_names;
  int axis = 0;
  std::int64_t count = 0;
  std::string order = "C";
  Value arrays_and_axes;
  bool splits_loops = true;
  std::vector<std::pair<std::string, Value>> split_options;
};

const Variable& array_with_axis(const Kernel& kernel, Symbol name, int axis) {
  const Variable& array = kernel.variable(name);
  if (axis < 0 || axis >= std::ssize(array.axes)) {
    refuse(kernel, fmt::format("'{}' has {} axes, and no axis {}", name, array.axes.size(), axis));
  }
  return array;
}

/// Refuses if a statement depends on where the elements lie.
void expect_free_layout(const Kernel& kernel, const Variable& array) {
  for (const Statement* user : users_through_rules(kernel, {array.name})) {
    for_each_expression(expand_rules(kernel, *user), [&](const Expr& expr) {
      if (any_node(expr, [&](const Expr& e) { return e.is(Op::flat) && e->name == array.name; })) {
        refuse(kernel, *user,
               fmt::format("'{}' has a flat subscript, which fixes its layout", array.name));
      }
    });
  }
}

Kernel tag_axes(const Kernel& kernel, const Arguments& arguments) {
  KernelEditor editor(kernel);
  for (const Symbol name : arguments.arrays) {
    const Variable& array = kernel.variable(name);
    if (!array.is_argument()) {
      expect_free_layout(kernel, array);
    }
    Variable tagged = with_axis_tags(array, fmt::to_string(fmt::join(arguments.tags, ",")));
    for (const Axis& axis : tagged.axes) {
      for (const Symbol size : axis.stride.null() ? Symbols{} : free_names(axis.stride)) {
        if (!kernel.has_name(size)) {
          editor.set(value_arg(size, kernel.settings().index_dtype));
        }
      }
    }
    editor.set(std::move(tagged));
  }
  return editor.finish();
}

Kernel name_axes(const Kernel& kernel, const Arguments& arguments) {
  KernelEditor editor(kernel);
  for (const Symbol name : arguments.arrays) {
    Variable array = kernel.variable(name);
    if (array.axes.size() != arguments.axis_names.size()) {
      refuse(kernel, fmt::format("'{}' has {} axes, and {} names are given", name,
                                 array.axes.size(), arguments.axis_names.size()));
    }
    for (std::size_t k = 0; k < array.axes.size(); ++k) {
      array.axes[k].name = arguments.axis_names[k];
    }
    editor.set(std::move(array));
  }
  return editor.finish();
}

/// The inner axis takes the old one's place in memory, with the outer just above it.
Variable with_split_axis(Variable array, const Arguments& arguments) {
  const bool outer_first = arguments.order == "C";
  if (!outer_first && array.axes.front().level < 0) {
    int level = 0;
    for (auto axis = array.axes.rbegin(); axis != array.axes.rend(); ++axis) {
      axis->level = axis->kind == Axis::Kind::strided ? level++ : axis->level;
    }
  }
  const Axis old = array.axes[arguments.axis];
  const auto named = [&](const char* suffix) {
    return old.name.empty() ? Symbol() : Symbol(old.name.str() + suffix);
  };
  for (Axis& axis : array.axes) {
    axis.level += static_cast<int>(old.level >= 0 && axis.level > old.level);
  }
  const std::int64_t count = arguments.count;
  const Axis outer{.extent = old.extent.null()
                                 ? Expr()
                                 : simplify_index(floor_divide(old.extent + (count - 1), count)),
                   .stride = old.stride.null() ? Expr() : simplify_index(count * old.stride),
                   .level = old.level + static_cast<int>(old.level >= 0),
                   .name = named("_outer")};
  array.axes[arguments.axis].extent = count;
  array.axes[arguments.axis].name = named("_inner");
  array.axes.insert(array.axes.begin() + arguments.axis + (outer_first ? 0 : 1), outer);
  return array;
}

Kernel split_axis(const Kernel& kernel, const Arguments& arguments) {
  if (arguments.count < 1 || (arguments.order != "C" && arguments.order != "F")) {
    refuse(kernel, "an axis is split by a positive count, in order \"C\" or \"F\"");
  }
  KernelEditor editor(kernel);
  for (const Symbol name : arguments.arrays) {
    const Variable& array = array_with_axis(kernel, name, arguments.axis);
    expect_free_layout(kernel, array);
    if (array.initializer || array.axes[arguments.axis].kind != Axis::Kind::strided) {
      refuse(kernel, fmt::format("'{}' has an initializer, or the axis is sep or vec", name));
    }
    editor.set(with_split_axis(array, arguments));
  }
  const auto split = [&](const Expr& node) {
    if (!node.is(Op::subscript) || !contains(arguments.arrays, node->name)) {
      return node;
    }
    Exprs indices = node->operands;
    const Expr index = indices.at(arguments.axis);
    indices[arguments.axis] = index % arguments.count;
    indices.insert(indices.begin() + arguments.axis + (arguments.order == "C" ? 0 : 1),
                   floor_divide(index, arguments.count));
    return simplify_subscripts(kernel, with_operands(node, indices));
  };
  map_users(kernel, editor, arguments.arrays, [&](const Expr& e) { return rewrite(e, split); });
  return editor.finish();
}

/// Splits the loops that are, by themselves, the subscript on an axis.
Kernel split_loops_on(const Kernel& kernel, const Arguments& arguments) {
  Symbols inames;
  for (const Statement* user : users_through_rules(kernel, arguments.arrays)) {
    for_each_expression(expand_rules(kernel, *user), [&](const Expr& expr) {
      visit(expr, [&](const Expr& node) {
        if (node.is(Op::subscript) && contains(arguments.arrays, node->name)) {
          const Expr& index = node->operands.at(arguments.axis);
          if (index.is(Op::variable) && kernel.find_loop(index->name) != nullptr) {
            add_unique(inames, index->name);
          }
        }
      });
    });
  }
  Kernel result = kernel;
  for (const Symbol iname : inames) {
    result = apply_step(
        result, {"split_iname", {{iname.str()}, {arguments.count}}, arguments.split_options});
  }
  return result;
}

Kernel split_dimensions(const Kernel& kernel, const Arguments& arguments) {
  const Value::List& given = entries_of(arguments.arrays_and_axes);
  const bool is_one = !given.empty() && std::holds_alternative<std::string>(given[0].data);
  Kernel result = kernel;
  for (const Value& entry : is_one ? Value::List{arguments.arrays_and_axes} : given) {
    const Value::List& fields = entries_of(entry, entries_of(entry).size() == 3 ? 3 : 2);
    Arguments one = arguments;
    one.arrays = {Convert<Symbol>::from(fields[0])};
    one.axis = Convert<int>::from(fields[1]);
    one.order = fields.size() == 3 ? Convert<std::string>::from(fields[2]) : "C";
    static_cast<void>(array_with_axis(result, one.arrays[0], one.axis));
    result = split_axis(arguments.splits_loops ? split_loops_on(result, one) : result, one);
  }
  return result;
}

std::int64_t element_bytes(const Kernel& kernel, const Variable& array, std::int64_t align_bytes) {
  if (!array.dtype.known() || align_bytes < 1) {
    refuse(kernel,
           fmt::format("padding needs the type of '{}' and a positive alignment", array.name),
           "call add_dtypes first");
  }
  return array.dtype.bytes();
}

Kernel pad(const Kernel& kernel, const Arguments& arguments) {
  Variable array = array_with_axis(kernel, arguments.arrays.at(0), arguments.axis);
  expect_free_layout(kernel, array);
  const std::int64_t bytes = element_bytes(kernel, array, arguments.count);
  const std::int64_t unit = arguments.count / std::gcd(arguments.count, bytes);
  Exprs strides = strides_of(array);
  if (array.initializer || std::ranges::any_of(strides, &Expr::null)) {
    refuse(kernel, fmt::format("'{}' has an initializer or an unknown stride", array.name));
  }
  std::vector<std::size_t> order(strides.size());
  std::iota(order.rbegin(), order.rend(), 0);
  const auto usual = [&](std::size_t k) { return evaluate(strides[k], [](Symbol) { return 64; }); };
  std::ranges::stable_sort(order, {}, usual);
  // The slower axes move up to make room.
  auto axis = std::ranges::find(order, static_cast<std::size_t>(arguments.axis));
  strides[*axis] = simplify_index(unit * floor_divide(strides[*axis] + (unit - 1), unit));
  for (; axis + 1 != order.end(); ++axis) {
    strides[axis[1]] = simplify_index(strides[*axis] * array.axes[*axis].extent);
  }
  for (std::size_t k = 0; k < strides.size(); ++k) {
    array.axes[k].stride = array.axes[k].kind == Axis::Kind::strided ? strides[k] : Expr();
  }
  KernelEditor editor(kernel);
  editor.set(std::move(array));
  return editor.finish();
}

const std::vector<Definition<Arguments>::Field> tag_fields{
    {"ary_names", &Arguments::arrays, Need::required},
    {"dim_tags", &Arguments::tags, Need::required}};
const Definition<Arguments> tag_definition{"tag_array_axes", Role::meaning,
                                           "Says how arrays lie in memory, as in \"c,sep,vec\".",
                                           tag_axes, tag_fields};
const Definition<Arguments> old_tag_definition{
    "tag_data_axes", Role::meaning, "An older name of tag_array_axes.", tag_axes, tag_fields};
const Definition<Arguments> names_definition{
    "set_array_axis_names",
    Role::meaning,
    "Names the axes of arrays; the loops of a prefetch are named after them.",
    name_axes,
    {{"ary_names", &Arguments::arrays, Need::required},
     {"dim_names", &Arguments::axis_names, Need::required}}};
const Definition<Arguments> split_definition{"split_array_axis",
                                             Role::meaning,
                                             "Makes two axes of one.",
                                             split_axis,
                                             {{"array_names", &Arguments::arrays, Need::required},
                                              {"axis_nr", &Arguments::axis, Need::required},
                                              {"count", &Arguments::count, Need::required},
                                              {"order", &Arguments::order}}};
const Definition<Arguments> old_split_definition{
    "split_array_dim",
    Role::meaning,
    "Splits axes given as (array, axis) or (array, axis, order), and the loops that index them.",
    split_dimensions,
    {{"arrays_and_axes", &Arguments::arrays_and_axes, Need::required},
     {"count", &Arguments::count, Need::required},
     {"auto_split_inames", &Arguments::splits_loops},
     {"split_kwargs", &Arguments::split_options}}};
const Definition<Arguments> padding_definition{
    "add_padding",
    Role::meaning,
    "Rounds the stride of an axis up to a multiple of some bytes.",
    pad,
    {{"variable", &Arguments::arrays, Need::required},
     {"axis", &Arguments::axis, Need::required},
     {"align_bytes", &Arguments::count, Need::required}}};

}  // namespace

Kernel tag_array_axes(const Kernel& kernel, const Names& ary_names, const std::string& dim_tags) {
  return tag_definition(kernel, {.arrays = ary_names, .tags = {{dim_tags}}});
}

Kernel set_array_axis_names(const Kernel& kernel, const Names& ary_names, const Names& dim_names) {
  return names_definition(kernel, {.arrays = ary_names, .axis_names = dim_names});
}

Kernel split_array_axis(const Kernel& kernel, const Names& array_names, int axis_nr,
                        std::int64_t count, const std::string& order) {
  return split_definition(kernel,
                          {.arrays = array_names, .axis = axis_nr, .count = count, .order = order});
}

Kernel split_array_dim(const Kernel& kernel, Symbol array, int axis, std::int64_t count,
                       const std::string& order) {
  Arguments arguments{.count = count};
  arguments.arrays_and_axes = {Value::List{{array.str()}, {std::int64_t{axis}}, {order}}};
  return old_split_definition(kernel, arguments);
}

Kernel add_padding(const Kernel& kernel, Symbol variable, int axis, std::int64_t align_bytes) {
  return padding_definition(kernel, {.arrays = {variable}, .axis = axis, .count = align_bytes});
}

std::int64_t find_padding_multiple(const Kernel& kernel, Symbol variable, int axis,
                                   std::int64_t align_bytes, double allowed_waste) {
  const Variable& array = array_with_axis(kernel, variable, axis);
  const Expr stride = strides_of(array)[axis];
  const std::optional<std::int64_t> elements =
      stride.null() ? std::nullopt : constant_index(stride);
  if (!elements) {
    refuse(kernel, fmt::format("the stride of axis {} of '{}' is not a constant", axis, variable),
           "call fix_parameters first");
  }
  const std::int64_t step = std::abs(*elements) * element_bytes(kernel, array, align_bytes);
  for (std::int64_t multiple = 1;; ++multiple) {
    const std::int64_t used = multiple * step;
    const std::int64_t waste = ceil_div(used, align_bytes) * align_bytes - used;
    if (waste == 0 || static_cast<double>(waste) <= allowed_waste * static_cast<double>(used)) {
      return multiple;
    }
  }
}

}  // namespace treadle
