#include "python/call.hpp"

#include <algorithm>
#include <complex>
#include <optional>
#include <string_view>
#include <utility>

#include "python/convert.hpp"
#include "python/interop.hpp"
#include "support/format.hpp"
#include "treadle/support/error.hpp"

namespace treadle::python {
namespace {

std::string_view text_view(nb::handle text) {
  Py_ssize_t size = 0;
  const char* data = PyUnicode_AsUTF8AndSize(text.ptr(), &size);
  if (data == nullptr) {
    nb::raise_python_error();
  }
  return {data, static_cast<std::size_t>(size)};
}

[[noreturn]] void refuse(const Kernel& kernel, Symbol name, nb::handle object,
                         std::string_view wanted) {
  throw Error(ErrorCode::argument_type,
              fmt::format("kernel '{}': argument '{}' must be {}, not {}", kernel.name(), name,
                          wanted, nb::inst_name(object).c_str()));
}

Number from_integer(nb::handle object) {
  if (std::int64_t value = 0; nb::try_cast(object, value)) {
    return Number::weak(value);
  }
  if (std::uint64_t value = 0; nb::try_cast(object, value)) {
    return Number::weak(value);
  }
  return Number::weak(nb::cast<double>(nb::float_(object)));
}

std::optional<Number> from_python_number(nb::handle object) {
  PyObject* raw = object.ptr();
  if (PyFloat_CheckExact(raw) != 0) {
    return Number::weak(PyFloat_AsDouble(raw));
  }
  if (PyBool_Check(raw) != 0) {
    return Number(raw == Py_True);
  }
  if (PyLong_Check(raw) != 0) {
    return from_integer(object);
  }
  if (PyComplex_CheckExact(raw) != 0) {
    return Number::weak(std::complex(PyComplex_RealAsDouble(raw), PyComplex_ImagAsDouble(raw)));
  }
  return std::nullopt;
}

PyTypeObject* numpy_type(const char* name) {
  return reinterpret_cast<PyTypeObject*>(
      nb::object(nb::module_::import_("numpy").attr(name)).release().ptr());
}

bool is_numpy_scalar(nb::handle object) {
  static PyTypeObject* const type = numpy_type("generic");
  return PyObject_TypeCheck(object.ptr(), type) != 0;
}

bool is_numpy_array(nb::handle object) {
  static PyTypeObject* const type = numpy_type("ndarray");
  return PyObject_TypeCheck(object.ptr(), type) != 0;
}

std::optional<Number> to_number(nb::handle object, const CommandQueue& queue) {
  if (auto number = from_python_number(object)) {
    return number;
  }
  if (is_numpy_scalar(object)) {
    static const nb::handle dtype = PyUnicode_InternFromString("dtype");
    const DType type = to_dtype(nb::getattr(object, dtype));
    Py_buffer view;
    if (PyObject_GetBuffer(object.ptr(), &view, PyBUF_SIMPLE) != 0) {
      nb::raise_python_error();
    }
    const std::unique_ptr<Py_buffer, void (*)(Py_buffer*)> release(&view, PyBuffer_Release);
    return Number(type, view.buf);
  }
  if (const auto array = to_array(object, queue); array && array->array.ndim() == 0) {
    const HostArray host = array->array.get();
    return Number(host.dtype(), host.data());
  }
  return std::nullopt;
}

/// The one axis of an array that is kept as separate arrays, if there is exactly one.
std::optional<std::size_t> separate_axis(const Variable& array) {
  if (std::ranges::count(array.axes, Axis::Kind::separate, &Axis::kind) != 1) {
    return std::nullopt;
  }
  return std::ranges::find(array.axes, Axis::Kind::separate, &Axis::kind) - array.axes.begin();
}

/// An input given as numbers in lists, or as one array for each index of a `sep` axis.
Array from_sequence(const Variable& declared, nb::handle object, const CommandQueue& queue) {
  std::vector<Array> parts;
  const std::optional<std::size_t> axis = separate_axis(declared);
  if (axis && nb::isinstance<nb::sequence>(object)) {
    for (const nb::handle part : object) {
      if (auto array = to_array(part, queue);
          array && array->array.ndim() + 1 == declared.axes.size()) {
        parts.push_back(std::move(array->array));
      }
    }
  }
  if (parts.empty() || parts.size() != nb::len(object)) {
    const nb::object numpy = nb::module_::import_("numpy");
    return Array::view(to_host_array(numpy.attr("asarray")(object, from_dtype(declared.dtype))));
  }
  Shape shape = parts[0].shape();
  shape.insert(shape.begin() + static_cast<std::ptrdiff_t>(*axis), std::ssize(parts));
  Array whole(queue, shape, parts[0].dtype());
  for (std::size_t k = 0; k < parts.size(); ++k) {
    whole.at(*axis, static_cast<std::int64_t>(k)).set(parts[k]);
  }
  return whole;
}

struct Reserved {
  nb::handle queue = nb::none();
  nb::handle wait_for = nb::none();
  nb::handle out_host = nb::none();
};

nb::object collect(const Kernel& kernel, Results& results, const CallArguments& given,
                   const Reserved& reserved, bool on_host) {
  const bool as_dict = kernel.options().return_dict;
  nb::object outputs = as_dict ? nb::object(nb::dict()) : nb::list();
  for (auto& [name, array] : results.outputs) {
    const auto place = std::ranges::find(given.arguments, name, &Argument::name);
    const nb::handle passed =
        place == given.arguments.end()
            ? nb::handle()
            : given.objects[static_cast<std::size_t>(place - given.arguments.begin())];
    const bool is_fetched = on_host && !(passed.is_valid() && is_numpy_array(passed));
    const nb::object output = is_fetched          ? to_numpy(std::move(array))
                              : passed.is_valid() ? nb::borrow(passed)
                                                  : from_array(std::move(array), reserved.queue);
    if (as_dict) {
      outputs[nb::str(name.str().c_str())] = output;
    } else {
      nb::borrow<nb::list>(outputs).append(output);
    }
  }
  return as_dict ? outputs : nb::tuple(outputs);
}

/// Takes the keywords that belong to the call and not to the kernel. Returns whether this is one.
bool reserve(Reserved& reserved, const Kernel& kernel, Symbol name, nb::handle value) {
  static const Symbol queue("queue");
  static const Symbol wait_for("wait_for");
  static const Symbol out_host("out_host");
  static const Symbol allocator("allocator");
  if ((name != queue && name != wait_for && name != out_host && name != allocator) ||
      kernel.find_variable(name) != nullptr) {
    return false;
  }
  if (name != allocator) {
    (name == queue      ? reserved.queue
     : name == wait_for ? reserved.wait_for
                        : reserved.out_host) = value;
  }
  return true;
}

nb::object call(const Kernel& kernel, const nb::args& positional, const nb::kwargs& keywords) {
  if (positional.size() > 1) {
    throw Error(ErrorCode::argument_type,
                fmt::format("kernel '{}' takes only the queue by position", kernel.name()),
                "name each argument, as in knl(queue, x=x)");
  }
  Reserved reserved;
  if (positional.size() == 1) {
    reserved.queue = positional[0];
  }
  std::vector<std::pair<Symbol, nb::handle>> named;
  named.reserve(keywords.size());
  for (const auto& [key, value] : keywords) {
    if (const Symbol name = text_view(key); !reserve(reserved, kernel, name, value)) {
      named.emplace_back(name, value);
    }
  }
  const bool is_plain_c =
      reserved.queue.is_none() && kernel.settings().target == Language::executable_c;
  const CommandQueue queue = is_plain_c ? CommandQueue::host() : to_queue(reserved.queue);
  if (!reserved.wait_for.is_none()) {
    queue.wait_for(to_events(reserved.wait_for));
  }
  CallArguments given;
  given.arguments.reserve(named.size());
  given.objects.reserve(named.size());
  for (const auto& [name, value] : named) {
    given.add(kernel, queue, name, value);
  }
  Results results = Executor(kernel, executor_options())(queue, given.arguments);
  const bool on_host = reserved.out_host.is_none()
                           ? is_plain_c || (given.has_host_array && !given.has_device_array)
                           : nb::cast<bool>(nb::bool_(reserved.out_host));
  // NumPy arrays are read with no further wait, so this is where a fault must show.
  if (on_host || (given.has_host_array && queue.backend() == Backend::cpu)) {
    std::optional<nb::gil_scoped_release> released;
    if (queue.backend() != Backend::cpu) {
      released.emplace();
    }
    queue.finish();
  }
  nb::object outputs = collect(kernel, results, given, reserved, on_host);
  return nb::make_tuple(
      is_plain_c ? nb::none() : from_event(std::move(results.event), reserved.queue), outputs);
}

/// `Kernel.executor`'s result.
struct PythonExecutor {
  Kernel kernel;
};

constexpr const char* call_text =
    "Runs the kernel and returns ``(event, outputs)``.\n\n"
    "Arguments go by keyword. ``wait_for`` lists events to wait for, and ``out_host`` chooses\n"
    "NumPy or device arrays for the outputs that the call makes.";

const Bindings bindings(Stage::features, [](nb::module_& module) {
  const auto signature =
      nb::sig("def __call__(self, queue: Any = None, /, **arguments: Any) -> tuple[Any, Any]");
  nb::class_<PythonExecutor>(module, "Executor", "Calls one kernel.")
      .def_ro("kernel", &PythonExecutor::kernel)
      .def(
          "__call__",
          [](const PythonExecutor& self, const nb::args& positional, const nb::kwargs& keywords) {
            return call(self.kernel, positional, keywords);
          },
          signature, call_text);
  nb::borrow<nb::class_<Kernel>>(nb::type<Kernel>())
      .def(
          "__call__",
          [](const Kernel& self, const nb::args& positional, const nb::kwargs& keywords) {
            return call(self, positional, keywords);
          },
          signature, call_text)
      .def(
          "executor",
          [](const Kernel& self, const nb::args&, const nb::kwargs&) {
            return PythonExecutor{self};
          },
          nb::sig(
              "def executor(self, context: Any = None, entrypoint: str | None = None) -> Executor"),
          "An object that is called as the kernel is, on any queue. The two share their caches.");
});

}  // namespace

void CallArguments::add(const Kernel& kernel, const CommandQueue& queue, Symbol name,
                        nb::handle object) {
  if (object.is_none()) {
    return;
  }
  objects.push_back(object);
  const Variable* declared = kernel.find_variable(name);
  if (declared == nullptr || !declared->is_argument()) {
    arguments.emplace_back(name, 0);  // The executor names the nearest valid argument.
    return;
  }
  if (declared->kind == VariableKind::value) {
    const std::optional<Number> number = to_number(object, queue);
    if (!number) {
      refuse(kernel, name, object, "a number");
    }
    arguments.emplace_back(name, *number);
    return;
  }
  if (declared->kind == VariableKind::image) {
    if (std::optional<Image> image = to_image(object, queue)) {
      has_device_array = true;
      arguments.emplace_back(name, *std::move(image));
      return;
    }
  }
  if (std::optional<ArrayArgument> array = to_array(object, queue)) {
    (array->origin == Origin::numpy ? has_host_array : has_device_array) = true;
    arguments.emplace_back(name, std::move(array->array));
    return;
  }
  const bool is_listed = nb::isinstance<nb::list>(object) || nb::isinstance<nb::tuple>(object) ||
                         (declared->axes.empty() && to_number(object, queue));
  if (!is_listed || kernel.is_written(name)) {
    refuse(kernel, name, object, "an array");
  }
  has_host_array = true;
  arguments.emplace_back(name, from_sequence(*declared, object, queue));
}

CallArguments to_arguments(const Kernel& kernel, const CommandQueue& queue,
                           const nb::dict& keywords) {
  CallArguments given;
  for (const auto& [key, value] : keywords) {
    given.add(kernel, queue, text_view(key), value);
  }
  return given;
}

ExecutorOptions executor_options() {
  return {.begin_long_work = []() -> void* { return PyEval_SaveThread(); },
          .end_long_work =
              [](void* state) { PyEval_RestoreThread(static_cast<PyThreadState*>(state)); }};
}

}  // namespace treadle::python
