#include "treadle/emit/generate.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "python/bindings.hpp"
#include "python/interop.hpp"
#include "treadle/lower/lower.hpp"

namespace treadle::python {
namespace {

using namespace nb::literals;

void bind_result(nb::module_& module) {
  nb::class_<EntryPoint>(module, "GeneratedProgram", "One function of generated source.")
      .def_ro("name", &EntryPoint::name)
      .def_ro("declaration", &EntryPoint::declaration)
      .def_ro("dynamic_shared_bytes", &EntryPoint::scratch_bytes);

  nb::class_<CodeGenerationResult>(module, "CodeGenerationResult",
                                   "A kernel's source, for others to build and launch.")
      .def("device_code", &CodeGenerationResult::device_code, "One function for each launch.")
      .def("host_code", &CodeGenerationResult::host_code,
           "The function `launch_<name>`, which starts the launches in order.")
      .def(
          "all_code",
          [](const CodeGenerationResult& result) {
            return result.device_code() + "\n" + result.host_code();
          },
          "The device code, then the host code.")
      .def_prop_ro("device_programs",
                   [](const CodeGenerationResult& result) { return result.source().entry_points; });
}

void bind(nb::module_& module) {
  bind_result(module);
  const auto unlocked = nb::call_guard<nb::gil_scoped_release>();
  module.def(
      "generate_code_v2",
      [](const Kernel& kernel, nb::handle device) {
        const auto target = device.is_none() ? std::nullopt : std::optional(to_target(device));
        const nb::gil_scoped_release released;
        return target ? generate_code_v2(kernel, *target) : generate_code_v2(kernel);
      },
      "t_unit"_a, "target"_a = nb::none(),
      "Source in the language of the kernel's target, for a kind of device such as \"sm_90\", or "
      "for a queue's device.");
  module.def(
      "generate_code",
      [](const Kernel& kernel) { return nb::make_tuple(generate_code(kernel), nb::none()); },
      "kernel"_a, "The device code and None, as in loopy.");
  module.def("generate_header", &generate_header, "kernel"_a, unlocked,
             "The declaration of each function of the device code.");
  module.def(
      "runtime_source",
      [](const Kernel& kernel, nb::handle device) {
        const Target target = to_target(device);
        const nb::gil_scoped_release released;
        return emit(lower(kernel, target)).text;
      },
      "kernel"_a, "target"_a,
      "The source that Treadle itself compiles to run this schedule on a kind of device, or on a "
      "queue's.");
}

const Bindings bindings{Stage::features, bind};

}  // namespace
}  // namespace treadle::python
