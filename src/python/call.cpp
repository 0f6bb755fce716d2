#include "python/call.hpp"

#include <algorithm>
#include <array>
#include <numeric>
#include <optional>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "python/convert.hpp"
#include "python/interop.hpp"
#include "python/runtime.hpp"
#include "runtime/executor/plan.hpp"
#include "support/format.hpp"
#include "treadle/support/error.hpp"

namespace treadle::python {
namespace {

/// Keywords are nearly always the same string objects from call to call.
Symbol symbol_of(nb::handle text) {
  // Each holds its string, so that no other gets that address.
  static std::array<std::pair<nb::handle, Symbol>, 251> recent;
  auto& [known, symbol] = recent[from_pointer(text.ptr()) % recent.size()];
  if (!known.is(text)) {
    symbol = text_of(text);
    std::exchange(known, text.inc_ref()).dec_ref();
  }
  return symbol;
}

nb::handle text_for(Symbol name) {
  static auto& texts = *new std::unordered_map<Symbol, nb::handle>;
  nb::handle& text = texts[name];
  if (!text.is_valid()) {
    text = nb::str(name.str().c_str()).release();
  }
  return text;
}

[[noreturn]] void refuse(const Kernel& kernel, Symbol name, nb::handle object,
                         std::string_view wanted) {
  throw Error(ErrorCode::argument_type,
              fmt::format("kernel '{}': argument '{}' must be {}, not {}", kernel.name(), name,
                          wanted, nb::inst_name(object).c_str()));
}

std::optional<Number> to_number(nb::handle object, const CommandQueue& queue) {
  if (auto number = scalar_of(object)) {
    return number;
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

/// The arrays that `object` lists for the indices of a `sep` axis; none if it is something else.
std::vector<ArrayArgument> separate_parts(const Variable& declared, nb::handle object,
                                          const CommandQueue& queue) {
  const bool is_object_array =
      nb::hasattr(object, "dtype") && text_of(object.attr("dtype")) == "object";
  std::vector<ArrayArgument> parts;
  if (is_object_array || nb::isinstance<nb::list>(object) || nb::isinstance<nb::tuple>(object)) {
    for (const nb::handle part : object) {
      std::optional<ArrayArgument> array = to_array(part, queue);
      if (!array || array->array.ndim() + 1 != declared.axes.size()) {
        return {};
      }
      parts.push_back(*std::move(array));
    }
  }
  return parts;
}

Array joined(const std::vector<ArrayArgument>& parts, std::size_t axis, const CommandQueue& queue) {
  Shape shape = parts[0].array.shape();
  shape.insert(shape.begin(), std::ssize(parts));
  const Array stack(queue, shape, parts[0].array.dtype());
  for (std::size_t k = 0; k < parts.size(); ++k) {
    stack.at(0, static_cast<std::int64_t>(k)).set(parts[k].array);
  }
  std::vector<int> order(shape.size() - 1);
  std::iota(order.begin(), order.end(), 1);
  order.insert(order.begin() + static_cast<std::ptrdiff_t>(axis), 0);
  return stack.transpose(order);
}

struct Reserved {
  nb::handle queue = nb::none();
  nb::handle wait_for = nb::none();
  nb::handle out_host = nb::none();
};

/// Gathers the results of a call as the caller expects them.
class Outputs {
 public:
  Outputs(const Kernel& kernel, const CallArguments& given, nb::handle queue, bool on_host)
      : kernel_(kernel),
        given_(given),
        queue_(queue),
        on_host_(on_host),
        as_dict_(kernel.options().return_dict),
        all_(as_dict_ ? nb::object(nb::dict()) : nb::list()) {}

  nb::object collect(Results& results) {
    for (auto& [name, array] : results.outputs) {
      const auto place = std::ranges::find(given_.arguments, name, &Argument::name);
      const std::optional<std::size_t> axis = separate_axis(kernel_.variable(name));
      const CallArguments::Source none;
      const CallArguments::Source& source =
          place == given_.arguments.end()
              ? none
              : given_.sources[static_cast<std::size_t>(place - given_.arguments.begin())];
      if (axis && (&source == &none || !source.parts.empty())) {
        add_parts(name, array, *axis, source);
      } else {
        add(name.str(), std::move(array), source.object, source.is_numpy);
      }
    }
    return as_dict_ ? all_ : nb::tuple(all_);
  }

 private:
  /// An array with a `sep` axis is one result for each index, as in loopy.
  void add_parts(Symbol name, const Array& whole, std::size_t axis,
                 const CallArguments::Source& source) {
    for (std::size_t k = 0; std::cmp_less(k, whole.shape()[axis]); ++k) {
      const std::string part_name = fmt::format("{}_s{}", name, k);
      const Array part = whole.at(axis, static_cast<std::int64_t>(k));
      if (source.parts.empty()) {
        add(part_name, part, {}, false);
      } else {
        source.parts[k].array.set(part);
        add(part_name, part, nb::object(source.object[k]), source.parts[k].origin == Origin::numpy);
      }
    }
  }

  void add(const std::string& name, Array array, nb::handle passed, bool is_numpy) {
    const nb::object output = on_host_ && !is_numpy ? to_numpy(std::move(array))
                              : passed.is_valid()   ? nb::borrow(passed)
                                                    : from_array(std::move(array), queue_);
    if (as_dict_) {
      all_[nb::str(name.c_str())] = output;
    } else {
      nb::borrow<nb::list>(all_).append(output);
    }
  }

  const Kernel& kernel_;
  const CallArguments& given_;
  nb::handle queue_;
  bool on_host_;
  bool as_dict_;
  nb::object all_;
};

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

/// On `cpu`, all the events of a queue that does not profile are alike, so one object serves.
nb::object event_object(Event event, const CommandQueue& queue) {
  if (queue.backend() != Backend::cpu || queue.options().profiling) {
    return nb::cast(std::move(event));
  }
  static const void* stream = nullptr;  // Kept alive by the event.
  static nb::handle latest;
  if (stream != queue.stream().get()) {
    const nb::handle earlier = std::exchange(latest, nb::cast(std::move(event)).release());
    stream = queue.stream().get();
    earlier.dec_ref();
  }
  return nb::borrow(latest);
}

/// A call on numbers, NumPy's arrays and ours, which it takes without converting them.
class PlainCall {
 public:
  explicit PlainCall(std::size_t most) : passed_(most), numbers_(most), objects_(most) {}

  /// Returns false for any other object.
  bool add(Symbol name, nb::handle object) {
    if (object.is_none()) {
      return true;
    }
    if (const auto bare = bare_numpy(name, object)) {
      has_host_array_ = true;
      passed_.add(*bare);
    } else if (const auto* array = instance_of<Array>(object)) {
      has_device_array_ = true;
      passed_.add(runtime::Passed::of(name, *array));
    } else if (const auto number = scalar_of(object)) {
      passed_.add({name, &numbers_.add(*number)});
    } else {
      return false;
    }
    objects_.add(object);
    return true;
  }

  /// Null, with nothing done, unless an earlier call was like this one.
  nb::object run(const Kernel& kernel, const CommandQueue& queue) {
    runtime::Outcome outcome = runtime::call_again(kernel, queue, passed_, executor_options());
    if (!outcome.plan) {
      return {};
    }
    if (has_host_array_) {
      queue.finish();
    }
    const nb::object outputs = collect(kernel, outcome);
    const nb::object event = event_object(std::move(outcome.event), queue);
    return checked(PyTuple_Pack(2, event.ptr(), outputs.ptr()));
  }

 private:
  static nb::object checked(PyObject* made) {
    if (made == nullptr) {
      nb::raise_python_error();
    }
    return nb::steal(made);
  }

  nb::object collect(const Kernel& kernel, runtime::Outcome& outcome) const {
    const bool as_dict = kernel.options().return_dict;
    const auto& outputs = outcome.plan->outputs;
    nb::object all = checked(as_dict ? PyDict_New() : PyTuple_New(std::ssize(outputs)));
    auto made = std::make_move_iterator(outcome.made.begin());
    for (std::size_t k = 0; k < outputs.size(); ++k) {
      nb::object output = outputs[k].given >= 0 ? nb::borrow(objects_[outputs[k].given])
                          : has_host_array_ && !has_device_array_ ? to_numpy(*made++)
                                                                  : nb::cast(*made++);
      if (as_dict) {
        all[text_for(outputs[k].name)] = output;
      } else {
        PyTuple_SET_ITEM(all.ptr(), k, output.release().ptr());
      }
    }
    return all;
  }

  runtime::PassedList passed_;
  runtime::ArgumentRoom<Number, 32> numbers_;
  runtime::ArgumentRoom<nb::handle> objects_;
  bool has_host_array_ = false;
  bool has_device_array_ = false;
};

/// The quick way for a repeated call. Null if it does not apply.
nb::object call_plainly(const Kernel& kernel, const nb::tuple& positional,
                        const nb::dict& keywords) {
  const auto* queue = positional.size() == 1
                          ? instance_of<CommandQueue>(PyTuple_GET_ITEM(positional.ptr(), 0))
                          : nullptr;
  if (queue == nullptr) {
    return {};
  }
  PlainCall plain(keywords.size());
  for (const auto& [key, value] : keywords) {
    if (!plain.add(symbol_of(key), value)) {
      return {};
    }
  }
  return plain.run(kernel, *queue);
}

nb::object call(const Kernel& kernel, const nb::tuple& positional, const nb::dict& keywords) {
  if (nb::object result = call_plainly(kernel, positional, keywords); result.is_valid()) {
    return result;
  }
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
    if (const Symbol name = symbol_of(key); !reserve(reserved, kernel, name, value)) {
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
  given.sources.reserve(named.size());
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
  nb::object outputs = Outputs(kernel, given, reserved.queue, on_host).collect(results);
  return nb::make_tuple(
      is_plain_c ? nb::none() : from_event(std::move(results.event), reserved.queue), outputs);
}

/// `Kernel.executor`'s result.
struct PythonExecutor {
  Kernel kernel;
};

const Kernel& kernel_of(const Kernel& kernel) { return kernel; }
const Kernel& kernel_of(const PythonExecutor& executor) { return executor.kernel; }

/// Makes `object(...)` skip the look-up of `__call__` and the repacking of its arguments, which
/// cost as much as a small kernel.
template <class Callable>
PyObject* call_directly(PyObject* self, PyObject* positional, PyObject* keywords) noexcept {
  return guarded([&] {
    return call(kernel_of(*nb::inst_ptr<Callable>(self)), nb::borrow<nb::tuple>(positional),
                keywords != nullptr ? nb::borrow<nb::dict>(keywords) : nb::dict());
  });
}

template <class Callable>
void call_without_lookup() {
  reinterpret_cast<PyTypeObject*>(nb::type<Callable>().ptr())->tp_call = call_directly<Callable>;
}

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
  call_without_lookup<Kernel>();
  call_without_lookup<PythonExecutor>();
});

}  // namespace

void CallArguments::add(const Kernel& kernel, const CommandQueue& queue, Symbol name,
                        nb::handle object) {
  if (object.is_none()) {
    return;
  }
  Source& source = sources.emplace_back(Source{object});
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
  const auto note = [&](Origin origin) {
    (origin == Origin::numpy ? has_host_array : has_device_array) = true;
  };
  if (const std::optional<std::size_t> axis = separate_axis(*declared)) {
    source.parts = separate_parts(*declared, object, queue);
    if (!source.parts.empty()) {
      note(source.parts[0].origin);
      arguments.emplace_back(name, joined(source.parts, *axis, queue));
      return;
    }
  }
  if (std::optional<ArrayArgument> array = to_array(object, queue)) {
    note(array->origin);
    source.is_numpy = array->origin == Origin::numpy;
    arguments.emplace_back(name, std::move(array->array));
    return;
  }
  const bool is_listed = nb::isinstance<nb::list>(object) || nb::isinstance<nb::tuple>(object) ||
                         (declared->axes.empty() && to_number(object, queue));
  if (!is_listed || kernel.is_written(name)) {
    refuse(kernel, name, object, "an array");
  }
  note(Origin::numpy);
  const nb::object numpy = nb::module_::import_("numpy");
  arguments.emplace_back(name,
                         to_host_array(numpy.attr("asarray")(object, from_dtype(declared->dtype))));
}

CallArguments to_arguments(const Kernel& kernel, const CommandQueue& queue,
                           const nb::dict& keywords) {
  CallArguments given;
  for (const auto& [key, value] : keywords) {
    given.add(kernel, queue, symbol_of(key), value);
  }
  return given;
}

ExecutorOptions executor_options() {
  return {.begin_long_work = []() -> void* { return PyEval_SaveThread(); },
          .end_long_work =
              [](void* state) { PyEval_RestoreThread(static_cast<PyThreadState*>(state)); }};
}

}  // namespace treadle::python
