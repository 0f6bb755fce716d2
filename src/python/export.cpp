#include "treadle/emit/export.hpp"

#include <nanobind/stl/string.h>

#include "python/bindings.hpp"

namespace treadle::python {
namespace {

using namespace nb::literals;

const Bindings bindings(Stage::features, [](nb::module_& module) {
  nb::class_<ExportedKernel>(module, "ExportedKernel", "Two files that build with no Treadle.")
      .def_ro("source", &ExportedKernel::source)
      .def_ro("header", &ExportedKernel::header);
  module.def(
      "export_kernel",
      [](const Kernel& kernel, const std::string& target, bool wide_offsets) {
        return export_kernel(kernel, named_target(target), {.wide_offsets = wide_offsets});
      },
      "kernel"_a, "target"_a = "c", nb::kw_only(), "wide_offsets"_a = false,
      nb::call_guard<nb::gil_scoped_release>(),
      "Source and a C header with the launcher `launch_<name>`, for 'c', 'opencl', 'cuda' or "
      "'sm_NN'.");
});

}  // namespace
}  // namespace treadle::python
