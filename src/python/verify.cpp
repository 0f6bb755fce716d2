#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <optional>
#include <string>
#include <vector>

#include "python/bindings.hpp"
#include "python/convert.hpp"
#include "python/interop.hpp"
#include "treadle/verify/auto_test.hpp"

namespace treadle::python {
namespace {

/// Also lists Python's own numbers in `weak`.
HostArguments to_host_arguments(const nb::dict& values, Symbols& weak) {
  HostArguments arguments;
  for (const auto& [key, value] : values) {
    const Symbol name = text_of(key);
    const bool is_on_device = nb::hasattr(value, "get");
    arguments[name] = to_host_array(is_on_device ? value.attr("get")() : value);
    if (PyLong_CheckExact(value.ptr()) || PyFloat_CheckExact(value.ptr()) ||
        PyComplex_CheckExact(value.ptr())) {
      weak.push_back(name);
    }
  }
  return arguments;
}

nb::dict from_host_arguments(const Kernel& kernel, const HostArguments& values) {
  nb::dict arrays;
  for (const Variable* argument : kernel.arguments()) {
    if (values.contains(argument->name)) {
      arrays[argument->name.str().c_str()] = from_host_array(values.at(argument->name));
    }
  }
  return arrays;
}

void run_signal_handlers() {
  const nb::gil_scoped_acquire held;
  if (PyErr_CheckSignals() != 0) {
    nb::raise_python_error();
  }
}

nb::dict interpret_call(const Kernel& kernel, const nb::dict& values) {
  Symbols weak;
  const HostArguments arguments = to_host_arguments(values, weak);
  HostArguments outputs;
  {
    const nb::gil_scoped_release release;
    outputs = interpret(kernel, arguments, weak, run_signal_handlers);
  }
  return from_host_arguments(kernel, outputs);
}

nb::dict random_call(const Kernel& kernel, const nb::dict& values, std::uint64_t seed) {
  Symbols weak;
  return from_host_arguments(kernel,
                             random_arguments(kernel, to_host_arguments(values, weak), seed));
}

AutoTestResult auto_test_call(const Kernel& reference, nb::handle context, const Kernel& test,
                              const nb::kwargs& settings) {
  AutoTestOptions options{.op_count = nb::cast<std::vector<double>>(settings["op_count"]),
                          .op_label = to_texts(settings["op_label"]),
                          .do_check = nb::cast<bool>(settings["do_check"]),
                          .warmup_rounds = nb::cast<int>(settings["warmup_rounds"])};
  options.parameters = to_host_arguments(nb::cast<nb::dict>(settings["parameters"]), options.weak);
  const nb::object check = settings["check_result"];
  if (!check.is_none()) {
    options.check_result = [&](const HostArray& got, const HostArray& expected) {
      const nb::gil_scoped_acquire acquire;
      const nb::object verdict = check(from_host_array(got), from_host_array(expected));
      return nb::bool_(verdict[0]) ? std::nullopt : std::optional(text_of(verdict[1]));
    };
  }
  const CommandQueue queue = to_queue(context);
  const nb::gil_scoped_release release;
  return auto_test_vs_ref(reference, queue, test, options);
}

const Bindings bindings(Stage::features, [](nb::module_& module) {
  nb::class_<AutoTestResult>(module, "AutoTestResult")
      .def_ro("elapsed_wall", &AutoTestResult::elapsed_wall)
      .def_ro("ref_elapsed_wall", &AutoTestResult::ref_elapsed_wall)
      .def_ro("timing_rounds", &AutoTestResult::timing_rounds)
      .def_ro("rates", &AutoTestResult::rates)
      .def("__str__", [](const AutoTestResult& result) { return to_string(result); });
  module.def("interpret", interpret_call);
  module.def("random_arguments", random_call);
  module.def("auto_test_vs_ref", auto_test_call, nb::arg("reference"), nb::arg("context").none(),
             nb::arg("test"), nb::arg("settings"));
});

}  // namespace
}  // namespace treadle::python
