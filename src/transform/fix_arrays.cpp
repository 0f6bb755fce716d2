#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>

#include "support/format.hpp"
#include "transform/definition.hpp"
#include "transform/editing.hpp"
#include "transform/fixed/unroll.hpp"
#include "treadle/analysis/types.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/support/error.hpp"
#include "treadle/support/number.hpp"
#include "treadle/transform/fixed_arrays.hpp"
#include "treadle/transform/rules.hpp"
#include "treadle/transform/settings.hpp"

namespace treadle {
namespace {

struct Arguments : FixOptions {
  FixedArrays arrays;
};

const Variable& input_array(const Kernel& kernel, Symbol name) {
  const Variable& array = kernel.variable(name);
  if (array.kind == VariableKind::value) {
    refuse(kernel, fmt::format("'{}' is a value and not an array", name), "use fix_parameters");
  }
  if (!array.is_argument() || kernel.is_written(name)) {
    refuse(kernel, fmt::format("'{}' cannot be fixed, since it is not only an input", name));
  }
  return array;
}

/// The values in the array's type, if it has one. Floats are rounded to it.
HostArray typed_values(const Variable& array, const HostArray& values) {
  const DType from = values.dtype();
  const DType to = array.dtype.known() ? array.dtype : from;
  if (to == from) {
    return {to, values.shape(), values.data()};
  }
  const auto mismatch = [&](std::string_view reason) {
    return Error(ErrorCode::argument_type,
                 fmt::format("the values for '{}' are {}, but it is declared {}{}", array.name,
                             from, to, reason),
                 "declare it with the values' type, or convert them");
  };
  if ((from.is_complex() && !to.is_complex()) || from.is_vector() || from.is_record()) {
    throw mismatch("");
  }
  const HostArray converted(to, values.shape());
  try {
    for (std::int64_t k = 0, size = values.size(); k < size; ++k) {
      const Number value = Number(from, values.data() + k * from.bytes()).as(to);
      std::memcpy(converted.data() + k * to.bytes(), value.data(), to.bytes());
    }
  } catch (const Error& error) {
    throw mismatch(": " + error.diagnostic().message);
  }
  return converted;
}

/// Fixes the first size that one axis of the array decides. Nothing if there is none.
std::optional<Kernel> fix_one_size(const Kernel& kernel, const Variable& array,
                                   const Shape& shape) {
  for (std::size_t axis = 0; axis < std::min(shape.size(), array.axes.size()); ++axis) {
    const Expr& extent = array.axes[axis].extent;
    const Linear linear = extent.null() ? Linear{} : linear_of(extent);
    if (linear.terms.size() == 1 && linear.terms[0].atom.is(Op::variable)) {
      const auto& [size, factor] = linear.terms[0];
      return fix_parameters(kernel, {{size->name.str(), (shape[axis] - linear.constant) / factor}});
    }
  }
  return std::nullopt;
}

Variable as_table(const Variable& array, const HostArray& values) {
  const Shape& shape = values.shape();
  std::vector<std::string> declared;
  bool fits = shape.size() == array.axes.size();
  for (std::size_t axis = 0; axis < array.axes.size(); ++axis) {
    const Expr& extent = array.axes[axis].extent;
    declared.push_back(extent.null() ? "None" : to_string(extent));
    fits = fits && (extent.null() || constant_index(extent) == shape[axis]);
  }
  if (!fits) {
    throw Error(ErrorCode::shape,
                fmt::format("the values for '{}' have shape ({}), but the kernel needs ({})",
                            array.name, fmt::join(shape, ", "), fmt::join(declared, ", ")),
                "pass values of that shape, or fix the sizes in it first with fix_parameters");
  }
  const HostArray initializer = typed_values(array, values);
  return {.name = array.name,
          .kind = VariableKind::temporary,
          .dtype = initializer.dtype(),
          .axes = axes_of(Exprs(shape.begin(), shape.end())),
          .address_space = AddressSpace::global,
          .initializer = initializer,
          .read_only = true};
}

Kernel with_sizes_fixed(Kernel kernel, const FixedArrays& arrays) {
  for (bool progress = true; progress;) {
    progress = false;
    for (const auto& [name, values] : arrays) {
      if (auto fixed = fix_one_size(kernel, input_array(kernel, name), values.shape())) {
        kernel = *std::move(fixed);
        progress = true;
      }
    }
  }
  return kernel;
}

Kernel with_tables(const Kernel& kernel, const FixedArrays& arrays) {
  KernelEditor editor(kernel);
  for (const auto& [name, values] : arrays) {
    const Variable& array = kernel.variable(name);
    const Variable table = as_table(array, values);
    const auto is_flat = [&](const Expr& e) { return e.is(Op::flat) && e->name == array.name; };
    for (const Statement* statement : kernel.users_of(array.name)) {
      if (any_node(statement->value, is_flat) && strides_of(array) != strides_of(table)) {
        refuse(kernel, *statement,
               fmt::format("'{}' is read through a flat subscript, but is not row-major", name));
      }
    }
    editor.set(table);
  }
  return editor.finish();
}

/// For each access to a table, the loops whose unrolling would make it a constant.
std::vector<Symbols> loops_of_tables(const Kernel& kernel, const FixedArrays& arrays) {
  std::vector<Symbols> groups;
  for (const auto& entry : arrays) {
    const Symbol name = entry.first;
    const auto note = [&](const Expr& node) {
      if (node.is(Op::subscript) && node->name == name) {
        Symbols names = free_names(node);
        std::erase_if(names, [&](Symbol n) { return fixed::is_table(kernel.find_variable(n)); });
        groups.push_back(std::move(names));
      }
    };
    if (fixed::is_table(&kernel.variable(name))) {
      for (const Statement* statement : kernel.users_of(name)) {
        for_each_expression(*statement, [&](const Expr& expr) { visit(expr, note); });
      }
    }
  }
  return groups;
}

/// Drops the tables that nothing reads any more, and keeps the outputs that nothing writes.
Kernel tidied(const Kernel& before, const Kernel& after, const FixedArrays& arrays) {
  KernelEditor editor(after);
  for (const auto& entry : arrays) {
    if (after.users_of(entry.first).empty() && after.domains_using(entry.first).empty()) {
      editor.remove_variable(entry.first);
    }
  }
  for (const Variable* argument : after.arguments()) {
    if (before.is_written(argument->name) && !after.is_written(argument->name)) {
      Variable output = *argument;
      output.is_output = output.is_output.value_or(true);
      const DType type = infer_known_types(before).variable(output.name).dtype;
      output.dtype = type.known() ? type : after.variable(arrays.front().first).dtype;
      editor.set(std::move(output));
    }
  }
  return editor.finish();
}

Kernel fix(const Kernel& kernel, const Arguments& arguments) {
  const FixedArrays& arrays = arguments.arrays;
  for (const auto& [name, values] : arrays) {
    if (!values) {
      throw Error(ErrorCode::argument_value, fmt::format("fix_arrays(): '{}' has no values", name));
    }
  }
  const Kernel tabled = with_tables(with_sizes_fixed(expand_subst(kernel), arrays), arrays);
  const Symbols loops = fixed::unrollable_loops(tabled, loops_of_tables(tabled, arrays));
  return tidied(tabled, fixed::unroll(tabled, loops, arguments), arrays);
}

const Definition<Arguments> definition{
    "fix_arrays",
    Role::meaning,
    "Replaces input arrays by their values, so that zeros vanish and equal factors are shared.",
    fix,
    {{"factor_equal", &Arguments::factor_equal}, {"arrays", &Arguments::arrays, Need::keywords}}};

}  // namespace

Kernel fix_arrays(const Kernel& kernel, const FixedArrays& arrays, const FixOptions& options) {
  return definition(kernel, {options, arrays});
}

}  // namespace treadle
