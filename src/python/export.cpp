#include "treadle/emit/export.hpp"

#include <nanobind/stl/string.h>

#include "python/bindings.hpp"
#include "python/interop.hpp"

namespace treadle::python {
namespace {

using namespace nb::literals;

const Bindings bindings(Stage::features, [](nb::module_& module) {
  nb::class_<ExportedKernel>(module, "ExportedKernel", "Two files that build with no Treadle.")
      .def_ro("source", &ExportedKernel::source)
      .def_ro("header", &ExportedKernel::header);
  module.def(
      "export_kernel",
      [](const Kernel& kernel, nb::handle device, bool wide_offsets) {
        const Target target = to_target(device);
        const nb::gil_scoped_release released;
        return export_kernel(kernel, target, {.wide_offsets = wide_offsets});
      },
      "kernel"_a, "target"_a = "c", nb::kw_only(), "wide_offsets"_a = false,
      "Source and a C header with the launcher `launch_<name>`, for 'c', 'opencl', 'cuda', 'sm_NN' "
      "or a queue's device.");
});

}  // namespace
}  // namespace treadle::python
