#include "python/interop.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <map>
#include <string>

#include "python/convert.hpp"
#include "python/runtime.hpp"
#include "runtime/driver.hpp"
#include "support/environment.hpp"
#include "treadle/support/error.hpp"

namespace treadle::python {
namespace {

/// The classes of PyOpenCL, which is never imported for our sake.
struct PyOpenCl {
  nb::handle context, queue, event, memory, image, svm;
  nb::handle int_ptr = PyUnicode_InternFromString("int_ptr");
};

nb::handle imported(const char* name) {
  return PyDict_GetItemString(PyImport_GetModuleDict(), name);
}

const PyOpenCl* pyopencl() {
  static const PyOpenCl* known = nullptr;
  if (known == nullptr) {
    if (const nb::handle module = imported("pyopencl"); module && nb::hasattr(module, "Image")) {
      const auto get = [&](const char* name) {
        return nb::getattr(module, name, module.attr("Event")).release();
      };
      known =
          new PyOpenCl{get("Context"), get("CommandQueue"), get("Event"), get("MemoryObjectHolder"),
                       get("Image"),   get("SVMPointer")};
    }
  }
  return known;
}

bool is_a(nb::handle object, nb::handle type) {
  return PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(type.ptr())) != 0;
}

bool is_pyopencl(nb::handle object, nb::handle PyOpenCl::* type) {
  return pyopencl() != nullptr && is_a(object, pyopencl()->*type);
}

nb::handle pyopencl_array_type() {
  static nb::handle type;
  if (!type) {
    if (const nb::handle module = imported("pyopencl.array")) {
      type = nb::getattr(module, "Array").release();
    }
  }
  return type;
}

void* handle_of(nb::handle object) { return to_pointer(nb::getattr(object, pyopencl()->int_ptr)); }

/// The queues that stand for others' objects. Only the latest are held, as each keeps its
/// context's memory and code alive.
template <class Make>
CommandQueue remembered(const void* key, const Make& make) {
  constexpr std::size_t most = 8;
  static auto& recent = *new std::deque<std::pair<const void*, CommandQueue>>;
  for (const auto& [known, queue] : recent) {
    if (known == key) {
      return queue;
    }
  }
  CommandQueue queue = make();
  recent.emplace_front(key, queue);
  if (recent.size() > most) {
    const CommandQueue oldest = recent.back().second;  // Dropped once the list is whole again.
    recent.pop_back();
  }
  return queue;
}

CommandQueue queue_named(std::string_view name) {
  static auto& queues = *new std::map<std::string, CommandQueue, std::less<>>;
  if (name.empty()) {
    name = environment("TREADLE_DEVICE");
  }
  const auto found = queues.find(name);
  return found != queues.end() ? found->second
                               : queues.emplace(name, CommandQueue(name)).first->second;
}

/// An owner whose release waits for `queue`. The object's library goes on to use it on a queue of
/// its own, which knows nothing of ours.
std::shared_ptr<void> release_after(const CommandQueue& queue) {
  return {nullptr, [stream = queue.stream()](void*) { stream->drain(); }};
}

/// A view that waits for `queue` when it is dropped.
Array awaited(const Array& array, const CommandQueue& queue) {
  auto both = std::make_shared<std::pair<Buffer, std::shared_ptr<void>>>(array.buffer(),
                                                                         release_after(queue));
  auto* memory = array.buffer().memory().get();
  return {array.queue(), Buffer({std::move(both), memory}), array.layout()};
}

Buffer buffer_of_pyopencl(nb::handle object, const Context& context, nb::handle owner) {
  return Buffer::borrow(context, handle_of(object), nb::cast<std::int64_t>(object.attr("size")),
                        keep_alive(owner));
}

Array view_of_pyopencl(nb::handle object, const CommandQueue& queue) {
  const nb::object own_queue = object.attr("queue");
  const nb::object context = object.attr("context");
  const bool is_here = handle_of(context) == queue.context().handle();
  const CommandQueue user = is_here ? queue : to_queue(own_queue.is_none() ? context : own_queue);
  user.wait_for(to_events(object.attr("events")));

  Layout layout{to_dtype(object.attr("dtype")), to_shape(object.attr("shape")),
                to_shape(object.attr("strides")),
                nb::cast<std::int64_t>(nb::int_(object.attr("offset")))};
  const nb::object data = object.attr("base_data");
  if (data.is_none()) {
    return {user, layout};
  }
  const bool is_svm = is_pyopencl(data, &PyOpenCl::svm);
  const nb::object memory = is_svm ? data.attr("as_buffer")(context) : data;
  Array array(
      user,
      buffer_of_pyopencl(memory, user.context(), is_svm ? nb::make_tuple(memory, data) : data),
      std::move(layout));
  const bool is_elsewhere = !own_queue.is_none() && handle_of(own_queue) != user.handle();
  if (is_elsewhere) {
    user.wait_for(std::array{to_queue(own_queue).marker()});
  }
  return is_elsewhere || is_svm ? awaited(array, user) : array;
}

/// Whether PyTorch or CuPy, which this array is of, now works on a stream that keeps no order
/// with ours.
bool is_on_side_stream(nb::handle object) {
  if (const nb::handle torch = imported("torch"); torch && is_a(object, torch.attr("Tensor"))) {
    return to_pointer(torch.attr("cuda")
                          .attr("current_stream")(object.attr("device"))
                          .attr("cuda_stream")) != nullptr;
  }
  if (const nb::handle cupy = imported("cupy"); cupy && is_a(object, cupy.attr("ndarray"))) {
    return to_pointer(cupy.attr("cuda").attr("get_current_stream")().attr("ptr")) != nullptr;
  }
  return true;
}

}  // namespace

void refuse_type(std::string_view wanted, nb::handle object) {
  throw Error(ErrorCode::argument_type,
              fmt::format("expected {}, not {}", wanted, nb::inst_name(object).c_str()));
}

HostBytes::HostBytes(nb::handle object, MemoryAccess access) {
  const bool is_written = access != MemoryAccess::read_only;
  if (PyObject_GetBuffer(object.ptr(), &view_,
                         PyBUF_ANY_CONTIGUOUS | (is_written ? PyBUF_WRITABLE : 0)) != 0) {
    PyErr_Clear();
    refuse_type(is_written ? "contiguous, writable host memory" : "contiguous host memory", object);
  }
}

std::int64_t to_integer(nb::handle object, std::string_view wanted) {
  const Py_ssize_t value = PyNumber_AsSsize_t(object.ptr(), nullptr);
  if (value == -1 && PyErr_Occurred() != nullptr) {
    PyErr_Clear();
    refuse_type(wanted, object);
  }
  return value;
}

Shape to_shape(nb::handle object) {
  const auto extent = [](nb::handle item) {
    return to_integer(item, "an integer or a tuple of integers");
  };
  if (PySequence_Check(object.ptr()) == 0) {
    return {extent(object)};
  }
  Shape shape;
  for (const nb::handle item : nb::tuple(object)) {
    shape.push_back(extent(item));
  }
  return shape;
}

nb::tuple from_shape(std::span<const std::int64_t> shape) {
  auto extents = nb::steal<nb::tuple>(PyTuple_New(std::ssize(shape)));
  if (!extents.is_valid()) {
    nb::raise_python_error();
  }
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    PyTuple_SET_ITEM(extents.ptr(), axis, nb::int_(shape[axis]).release().ptr());
  }
  return extents;
}

Order to_order(nb::handle object) {
  const std::string text = text_of(object);
  if (text != "C" && text != "F" && text != "c" && text != "f") {
    throw Error(ErrorCode::argument_value,
                fmt::format("the order must be 'C' or 'F', not '{}'", text));
  }
  return text == "C" || text == "c" ? Order::row_major : Order::column_major;
}

std::shared_ptr<void> keep_alive(nb::handle object) {
  return {object.inc_ref().ptr(), [](void* pointer) {
            if (nb::is_alive()) {
              const nb::gil_scoped_acquire locked;
              Py_DECREF(static_cast<PyObject*>(pointer));
            }
          }};
}

bool is_pyopencl_queue(nb::handle object) {
  return instance_of<CommandQueue>(object) == nullptr && is_pyopencl(object, &PyOpenCl::queue);
}

CommandQueue to_queue(nb::handle object) {
  if (const auto* queue = instance_of<CommandQueue>(object)) {
    return *queue;
  }
  if (object.is_none() || nb::isinstance<nb::str>(object)) {
    return queue_named(object.is_none() ? "" : nb::borrow<nb::str>(object).c_str());
  }
  if (is_pyopencl(object, &PyOpenCl::queue)) {
    void* handle = handle_of(object);
    return remembered(handle, [&] { return CommandQueue::from_opencl(handle); });
  }
  const Context context = to_context(object);
  return remembered(context.driver().get(), [&] { return CommandQueue(context); });
}

Target to_target(nb::handle object) {
  return nb::isinstance<nb::str>(object) ? named_target(text_of(object))
                                         : to_queue(object).target();
}

Context to_context(nb::handle object) {
  if (const auto* context = instance_of<Context>(object)) {
    return *context;
  }
  if (const auto* device = instance_of<Device>(object)) {
    return Context(*device);
  }
  if (is_pyopencl(object, &PyOpenCl::context)) {
    return Context::from_opencl(handle_of(object));
  }
  if (!object.is_none() && !nb::isinstance<nb::str>(object) &&
      instance_of<CommandQueue>(object) == nullptr && !is_pyopencl_queue(object)) {
    refuse_type("a queue, a context or the name of a device", object);
  }
  return to_queue(object).context();
}

std::optional<ArrayArgument> to_array(nb::handle object, const CommandQueue& queue) {
  if (const auto* array = instance_of<Array>(object)) {
    return ArrayArgument{*array, Origin::treadle};
  }
  if (auto array = view_of_numpy(object)) {
    return ArrayArgument{*std::move(array), Origin::numpy};
  }
  if (pyopencl() != nullptr && pyopencl_array_type() && is_a(object, pyopencl_array_type())) {
    return ArrayArgument{view_of_pyopencl(object, queue), Origin::pyopencl};
  }
  if (!nb::hasattr(object, "__dlpack__")) {
    return std::nullopt;
  }
  const Array array = view_of_dlpack(object, &queue);
  const bool must_wait = !array.is_host() && is_on_side_stream(object);
  return ArrayArgument{must_wait ? awaited(array, array.queue()) : array, Origin::dlpack};
}

std::optional<Image> to_image(nb::handle object, const CommandQueue& queue) {
  if (const auto* image = instance_of<Image>(object)) {
    return *image;
  }
  if (is_pyopencl(object, &PyOpenCl::image)) {
    return Image::from_opencl(queue.context(), handle_of(object));
  }
  return std::nullopt;
}

std::optional<Buffer> to_buffer(nb::handle object, const CommandQueue& queue) {
  if (const auto* buffer = instance_of<Buffer>(object)) {
    return *buffer;
  }
  if (!is_pyopencl(object, &PyOpenCl::memory) || is_pyopencl(object, &PyOpenCl::image)) {
    return std::nullopt;
  }
  const nb::object context = object.attr("context");
  const bool is_here = handle_of(context) == queue.context().handle();
  return buffer_of_pyopencl(object, is_here ? queue.context() : to_context(context), object);
}

std::vector<Event> to_events(nb::handle wait_for) {
  std::vector<Event> events;
  if (wait_for.is_none()) {
    return events;
  }
  for (const nb::handle item : nb::tuple(wait_for)) {
    if (const auto* event = instance_of<Event>(item)) {
      events.push_back(*event);
    } else if (is_pyopencl(item, &PyOpenCl::event)) {
      events.push_back(Event::from_opencl(handle_of(item)));
    } else if (!item.is_none()) {
      refuse_type("an event", item);
    }
  }
  return events;
}

nb::object from_array(Array array, nb::handle queue) {
  if (!is_pyopencl_queue(queue)) {
    return object_from([&] { return std::move(array); });
  }
  using namespace nb::literals;
  const nb::handle module = imported("pyopencl");
  nb::object data = nb::none();
  if (array.buffer().handle() != nullptr) {
    array.buffer().share_with(to_queue(queue));
    data = module.attr("Buffer").attr("from_int_ptr")(from_pointer(array.buffer().handle()));
  }
  nb::list events;  // Other queues of PyOpenCL's wait for these.
  events.append(from_event({}, queue));
  if (!pyopencl_array_type()) {
    nb::module_::import_("pyopencl.array");
  }
  return pyopencl_array_type()(queue, from_shape(array.shape()), from_dtype(array.dtype()),
                               "data"_a = data, "offset"_a = array.offset(),
                               "strides"_a = from_shape(array.strides()), "events"_a = events);
}

nb::object from_event(Event event, nb::handle queue) {
  if (!is_pyopencl_queue(queue)) {
    return nb::cast(std::move(event));
  }
  if (event.handle() == nullptr) {
    event = to_queue(queue).marker();
  }
  return pyopencl()->event.attr("from_int_ptr")(from_pointer(event.handle()));
}

}  // namespace treadle::python
