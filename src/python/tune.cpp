#include "treadle/tune/tune.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <unistd.h>

#include <algorithm>

#include "python/call.hpp"
#include "python/convert.hpp"
#include "python/interop.hpp"
#include "python/tune.hpp"
#include "treadle/support/error.hpp"
#include "treadle/transform/registry.hpp"
#include "treadle/tune/explain.hpp"

namespace treadle::python {
namespace {

using nb::literals::operator""_a;

/// The queue may also be given by its keyword, unless the kernel has an argument of that name.
nb::object device_of(nb::handle subject, nb::handle device, const nb::dict& keywords) {
  const bool is_argument = nb::isinstance<Kernel>(subject) &&
                           nb::cast<const Kernel&>(subject).find_variable("queue") != nullptr;
  return device.is_none() && !is_argument ? keywords.attr("pop")("queue", nb::none())
                                          : nb::borrow(device);
}

Kernel schedule_for(const Kernel& kernel, nb::handle given, const nb::kwargs& keywords) {
  const nb::object device = device_of(nb::find(kernel), given, keywords);
  Sizes sizes;
  for (const auto& [name, value] : keywords) {
    if (PyIndex_Check(value.ptr()) != 0 && !nb::hasattr(value, "__len__")) {
      sizes[text_of(name)] = nb::cast<std::int64_t>(nb::int_(value));
    }
  }
  // A kind of device, such as "sm_90", need not be present.
  const std::string name = nb::isinstance<nb::str>(device) ? text_of(device) : "";
  const bool is_kind =
      name.starts_with("sm_") || name.starts_with("avx") || name == "neon" || name == "c";
  const CommandQueue queue = is_kind ? CommandQueue::host() : to_queue(device);
  const Target target = is_kind ? named_target(name) : queue.target();
  return sizes.size() < keywords.size()
             ? auto_schedule(kernel, queue, to_arguments(kernel, queue, keywords).arguments, target)
             : auto_schedule(kernel, target, sizes);
}

/// Ctrl-C ends the search. Any other exception from a signal's handler goes on.
bool is_not_interrupted(const TuneProgress& /*progress*/) {
  const nb::gil_scoped_acquire held;
  if (PyErr_CheckSignals() == 0) {
    return true;
  }
  if (PyErr_ExceptionMatches(PyExc_KeyboardInterrupt) == 0) {
    nb::raise_python_error();
  }
  PyErr_Clear();
  return false;
}

/// An option of `tune`, unless the kernel has an argument of that name.
template <class T>
void take_option(const Kernel& kernel, const nb::dict& keywords, const char* name, T& option) {
  if (keywords.contains(name) && kernel.find_variable(name) == nullptr) {
    if (!keywords[name].is_none() && !nb::try_cast(keywords[name], option)) {
      throw Error(ErrorCode::argument_type,
                  std::string(name) + " cannot be " + nb::repr(keywords[name]).c_str());
    }
    nb::del(keywords[name]);
  }
}

Kernel tune_on(const Kernel& kernel, nb::handle device, double budget, const nb::kwargs& keywords) {
  TuneOptions options = tune_options(budget);
  take_option(kernel, keywords, "progress", options.progress_bar);
  take_option(kernel, keywords, "remember", options.remember);
  const CommandQueue queue = to_queue(device);
  const CallArguments given = to_arguments(kernel, queue, keywords);
  const nb::gil_scoped_release released;
  return tune(kernel, queue, given.arguments, options);
}

Explanation explain_on(const Kernel& kernel, nb::handle device, const nb::kwargs& keywords) {
  const CommandQueue queue = to_queue(device);
  const CallArguments given = to_arguments(kernel, queue, keywords);
  const nb::gil_scoped_release released;
  return explain(kernel, queue, given.arguments);
}

/// A sparse matrix tunes and explains itself, on its own device.
nb::object method_of_matrix(nb::handle matrix, nb::handle device, const char* name) {
  if (!nb::isinstance(matrix, nb::module_::import_("treadle.sparse").attr("Matrix"))) {
    throw Error(ErrorCode::argument_type, std::string(name) +
                                              "() takes a kernel or a sparse matrix first, not " +
                                              nb::inst_name(matrix).c_str());
  }
  const std::string own = to_queue(matrix.attr("queue")).device().id;
  if (!device.is_none() && to_queue(device).device().id != own) {
    throw Error(ErrorCode::argument_value, "the matrix is on another device, " + own,
                "leave out the queue");
  }
  return matrix.attr(name);
}

nb::object tune_any(nb::handle subject, nb::handle given, double budget,
                    const nb::kwargs& keywords) {
  const nb::object device = device_of(subject, given, keywords);
  return nb::isinstance<Kernel>(subject)
             ? nb::cast(tune_on(nb::cast<const Kernel&>(subject), device, budget, keywords))
             : method_of_matrix(subject, device, "tune")("budget"_a = budget, **keywords);
}

nb::object explain_any(nb::handle subject, nb::handle given, const nb::kwargs& keywords) {
  const nb::object device = device_of(subject, given, keywords);
  return nb::isinstance<Kernel>(subject)
             ? nb::cast(explain_on(nb::cast<const Kernel&>(subject), device, keywords))
             : method_of_matrix(subject, device, "explain")(**keywords);
}

void bind_explanation(nb::module_& module) {
  const auto text = [](const Explanation& self) { return to_string(self); };
  nb::class_<DeviceLimits>(module, "DeviceLimits", "What simple kernels reach on a device.")
      .def_ro("bytes_per_second", &DeviceLimits::bytes_per_second)
      .def_ro("operations_per_second", &DeviceLimits::operations_per_second)
      .def_ro("launch_seconds", &DeviceLimits::launch_seconds);
  nb::class_<Explanation>(module, "Explanation",
                          "A kernel's schedule, its rate and what bounds it.")
      .def_prop_ro("schedule",
                   [](const Explanation& self) {
                     std::vector<std::string> steps;
                     for (const Step& step : self.schedule) {
                       steps.push_back(to_string(step));
                     }
                     return steps;
                   })
      .def_ro("is_automatic", &Explanation::is_automatic)
      .def_ro("notes", &Explanation::notes)
      .def_ro("operations", &Explanation::operations)
      .def_ro("bytes", &Explanation::bytes)
      .def_ro("launches", &Explanation::launches)
      .def_ro("is_estimate", &Explanation::is_estimate)
      .def_ro("seconds", &Explanation::seconds)
      .def_ro("limits", &Explanation::limits)
      .def_prop_ro("bound_by", [](const Explanation& self) { return to_string(self.bound_by); })
      .def_ro("share_of_limit", &Explanation::share_of_limit)
      .def(
          "svg", [](const Explanation& self) { return to_svg(self); }, "The roofline as SVG text.")
      .def("__str__", text)
      .def("__repr__", text);
}

const Bindings bindings(Stage::features, [](nb::module_& module) {
  bind_explanation(module);
  module.def("auto_schedule", schedule_for, nb::arg(), nb::arg().none() = nb::none(), "arguments"_a,
             "The kernel with a schedule for a queue's device. Nothing is measured.\n\n"
             "Keywords give the usual sizes, or all the arguments of a call.");
  module.def(
      "tune", tune_any, nb::arg(), nb::arg().none() = nb::none(), "budget"_a = TuneOptions{}.budget,
      "arguments"_a,
      "The kernel or sparse matrix with the fastest schedule found in ``budget`` seconds.\n\n"
      "Keywords are the arguments of a call, which are left as they are, or its sizes alone.\n"
      "``progress`` turns the bar on or off, and ``remember=False`` searches again. Ctrl-C keeps "
      "the best so far.");
  module.def("explain", explain_any, nb::arg(), nb::arg().none() = nb::none(), "arguments"_a,
             "Runs the kernel on copies of the arguments, and tells what bounds it.");
});

}  // namespace

TuneOptions tune_options(double budget) {
  return {.budget = budget,
          .progress_bar = isatty(STDERR_FILENO) != 0,
          .keep_going = is_not_interrupted};
}

}  // namespace treadle::python
