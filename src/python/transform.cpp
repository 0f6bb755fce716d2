#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "python/bindings.hpp"
#include "python/convert.hpp"
#include "treadle/analysis/counts.hpp"
#include "treadle/transform/callees.hpp"
#include "treadle/transform/grid.hpp"
#include "treadle/transform/kernels.hpp"
#include "treadle/transform/loops.hpp"
#include "treadle/transform/rules.hpp"
#include "treadle/transform/variables.hpp"

namespace treadle::python {
namespace {

using Flows = std::vector<std::tuple<std::string, std::size_t, std::size_t>>;

Kernel fuse(const std::vector<Kernel>& kernels, const std::vector<std::string>& suffixes,
            const Flows& flows) {
  FuseOptions options{.suffixes = suffixes};
  for (const auto& [name, from, to] : flows) {
    options.data_flow.push_back({name, from, to});
  }
  return fuse_kernels(kernels, options);
}

void bind_kernels(nb::module_& module) {
  module.def("merge", merge);
  module.def("fuse_kernels", fuse);
  module.def("make_copy_kernel", make_copy_kernel);
  module.def("einsum_text", [](const std::string& spec, nb::handle names) {
    return einsum_text(spec, to_names(names));
  });
  module.def("find_padding_multiple", [](const Kernel& kernel, const std::string& name, int axis,
                                         std::int64_t align_bytes, double allowed_waste) {
    return find_padding_multiple(kernel, name, axis, align_bytes, allowed_waste);
  });
  module.def("find_unused_axis_tag",
             [](const Kernel& kernel, const std::string& kind, const std::string& match) {
               return to_string(find_unused_axis_tag(kernel, kind, match));
             });
  module.def("iname_duplication_options", [](const Kernel& kernel) {
    nb::list options;
    for (const auto& [iname, within] : get_iname_duplication_options(kernel)) {
      options.append(nb::make_tuple(iname.str(), within));
    }
    return options;
  });
  module.def("grid_size", [](const Kernel& kernel) {
    const auto lengths = [](const Exprs& axes) {
      nb::list list;
      for (const Expr& length : axes) {
        list.append(from_expr(length));
      }
      return nb::tuple(list);
    };
    const GridSize size = get_grid_size_upper_bounds(kernel);
    return nb::make_tuple(lengths(size.groups), lengths(size.work_items));
  });
  module.def("matching_rules", [](const Kernel& kernel, const std::string& pattern) {
    nb::list names;
    for (const Rule& rule : find_rules_matching(kernel, pattern)) {
      names.append(rule.name.str());
    }
    return names;
  });
}

const char* text(CountGranularity granularity) {
  return granularity == CountGranularity::subgroup ? "subgroup" : "workitem";
}

nb::dict from_strides(const std::map<int, Expr>& strides) {
  nb::dict result;
  for (const auto& [axis, stride] : strides) {
    result[nb::int_(axis)] = from_expr(stride);
  }
  return result;
}

nb::list count_operations(const Kernel& kernel, bool within_subscripts, std::int64_t subgroup_size,
                          const std::string& within) {
  nb::list rows;
  for (const auto& [key, count] : get_op_map(kernel, {within_subscripts, subgroup_size, within})) {
    rows.append(
        nb::make_tuple(from_dtype(key.dtype), key.name, text(key.count_granularity), count));
  }
  return rows;
}

nb::list count_accesses(const Kernel& kernel, std::int64_t subgroup_size,
                        const std::string& within) {
  nb::list rows;
  for (const auto& [key, count] : get_mem_access_map(kernel, {true, subgroup_size, within})) {
    rows.append(nb::make_tuple(key.mtype == AddressSpace::local ? "local" : "global",
                               from_dtype(key.dtype), from_strides(key.lid_strides),
                               from_strides(key.gid_strides), key.is_store ? "store" : "load",
                               key.variable.str(), key.variable_tag.str(),
                               text(key.count_granularity), count));
  }
  return rows;
}

void bind_counts(nb::module_& module) {
  const auto add = [](Count a, const Count& b) { return a += b; };
  const auto add_number = [](Count a, std::int64_t b) {
    return b == 0 ? a : a += Count({}, {}) * b;
  };
  const auto show = [](const Count& count) { return to_string(count); };
  nb::class_<Count>(module, "Count", "A number that depends on a kernel's sizes.")
      .def(nb::init<>())
      .def("eval_with_dict",
           [](const Count& count, const nb::dict& values) {
             Sizes sizes;
             for (const Symbol name : count.parameters()) {
               if (values.contains(name.str())) {
                 sizes[name] = nb::cast<std::int64_t>(values[name.str().c_str()]);
               }
             }
             return count.evaluate(sizes);
           })
      .def("__add__", add, nb::is_operator())
      .def("__add__", add_number, nb::is_operator())
      .def("__radd__", add_number, nb::is_operator())
      .def("__mul__", &Count::operator*, nb::is_operator())
      .def("__rmul__", &Count::operator*, nb::is_operator())
      .def("__repr__", show);
  module.def("count_operations", count_operations);
  module.def("count_accesses", count_accesses);
  module.def("count_synchronizations", get_synchronization_map);
}

const Bindings kernels{Stage::features, bind_kernels};
const Bindings counts{Stage::features, bind_counts};

}  // namespace
}  // namespace treadle::python
