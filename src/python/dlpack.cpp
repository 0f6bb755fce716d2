#include <fmt/format.h>
#include <nanobind/ndarray.h>

#include <algorithm>
#include <array>

#include "python/convert.hpp"
#include "python/runtime.hpp"
#include "runtime/driver.hpp"
#include "support/format.hpp"
#include "treadle/support/error.hpp"

namespace treadle::python {
namespace {

using Code = nb::dlpack::dtype_code;

constexpr std::array scalar_types{boolean,  int8,    int16,   int32,     int64,
                                  uint8,    uint16,  uint32,  uint64,    float16,
                                  bfloat16, float32, float64, complex64, complex128};

/// The start of DLPack's DLManagedTensorVersioned, whose version and copy flag nanobind passes
/// over.
struct Envelope {
  static constexpr std::uint64_t is_copied = 2;

  /// Null for a capsule from before DLPack 1.0.
  static Envelope* in(nb::handle capsule) {
    const char* name = "dltensor_versioned";
    return PyCapsule_IsValid(capsule.ptr(), name) != 0
               ? static_cast<Envelope*>(PyCapsule_GetPointer(capsule.ptr(), name))
               : nullptr;
  }

  std::uint32_t major, minor;
  void* manager;
  void (*deleter)(Envelope*);
  std::uint64_t flags;
};

/// A read-only buffer of ours is so only for kernels.
bool is_read_only(const Array& array) {
  return !array.is_writable() && (array.is_host() || array.buffer().memory()->is_borrowed);
}

/// Both protocols ask for a null pointer where there are no elements.
std::byte* first_element(const Array& array) {
  return array.size() > 0 ? array.address() : nullptr;
}

nb::dlpack::dtype dlpack_type(DType type) {
  const Code code = type.is_bool()       ? Code::Bool
                    : type.is_signed()   ? Code::Int
                    : type.is_unsigned() ? Code::UInt
                    : type.is_complex()  ? Code::Complex
                    : type == bfloat16   ? Code::Bfloat
                                         : Code::Float;
  return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * type.bytes()), 1};
}

std::pair<int, int> dlpack_device(const Array& array) {
  const Device& device = array.queue().device();
  return {device.backend() == Backend::cuda     ? nb::device::cuda::value
          : device.backend() == Backend::opencl ? nb::device::opencl::value
                                                : nb::device::cpu::value,
          device.backend() == Backend::cuda ? static_cast<int>(device.handle) : 0};
}

/// Orders the consumer's stream after ours. None and 1 name the legacy default stream, and -1 asks
/// for no order.
void hand_over(const Array& array, nb::handle stream) {
  array.buffer().share_with(array.queue());
  if (stream.is_none() || nb::cast<std::int64_t>(stream) != -1) {
    array.queue().precede_cuda_stream(stream.is_none() ? nullptr : to_pointer(stream));
  }
}

template <class... Traits>
nb::object capsule_of(const Array& array, nb::handle max_version) {
  const std::vector<std::size_t> shape(array.shape().begin(), array.shape().end());
  Shape strides = array.strides();
  for (std::int64_t& stride : strides) {
    if (stride % array.dtype().bytes() != 0) {
      throw nb::buffer_error("DLPack needs strides of whole elements");
    }
    stride /= array.dtype().bytes();
  }
  const auto [kind, number] = dlpack_device(array);
  nb::ndarray<nb::array_api, Traits...> tensor(first_element(array), shape.size(), shape.data(),
                                               nb::cast(array.buffer(), nb::rv_policy::copy),
                                               strides.data(), dlpack_type(array.dtype()), kind,
                                               number);
  return tensor.cast().attr("__dlpack__")(nb::arg("max_version") = max_version);
}

nb::object export_dlpack(Array array, nb::handle stream, nb::handle max_version, nb::handle device,
                         nb::handle copy) {
  const auto [kind, number] = dlpack_device(array);
  const bool moves = !device.is_none() && !device.equal(nb::make_tuple(kind, number));
  if (moves && (nb::cast<int>(device[0]) != nb::device::cpu::value || copy.is(Py_False))) {
    throw nb::buffer_error("the array is on another device than the one asked for");
  }
  const bool copies = moves || copy.is(Py_True);
  if (copies) {
    const Unlocked unlocked;
    array = to_device(moves ? CommandQueue::host() : array.queue(), array);
  }
  if (array.queue().backend() == Backend::opencl) {
    throw nb::buffer_error("NumPy, PyTorch and CuPy cannot use OpenCL memory; get() copies it");
  }
  if (array.dtype().is_vector() || array.dtype().is_record()) {
    throw nb::buffer_error("DLPack takes only scalar types; view the array as one");
  }
  hand_over(array, stream);
  nb::object capsule = is_read_only(array) ? capsule_of<nb::ro>(array, max_version)
                                           : capsule_of<>(array, max_version);
  if (Envelope* envelope = Envelope::in(capsule)) {
    envelope->flags |= copies ? Envelope::is_copied : 0;
  } else if (is_read_only(array)) {
    throw nb::buffer_error("a read-only array needs DLPack 1.0, which can say so");
  }
  return capsule;
}

/// What Numba and `cupy.asarray` read.
nb::dict cuda_array_interface(const Array& array) {
  if (array.queue().backend() != Backend::cuda) {
    throw nb::attribute_error("the array is not on a CUDA device");
  }
  array.buffer().share_with(array.queue());
  nb::dict interface;
  interface["version"] = 3;
  interface["shape"] = from_shape(array.shape());
  interface["strides"] = from_shape(array.strides());
  interface["typestr"] = from_dtype(array.dtype()).attr("str");
  interface["descr"] = from_dtype(array.dtype()).attr("descr");
  interface["data"] = nb::make_tuple(from_pointer(first_element(array)), is_read_only(array));
  interface["stream"] = std::max<std::uintptr_t>(from_pointer(array.queue().handle()), 1);
  return interface;
}

nb::object ask_for_capsule(nb::handle object, const CommandQueue& queue) {
  nb::dict keywords;
  if (queue.backend() == Backend::cuda) {
    keywords["stream"] = std::max<std::uintptr_t>(from_pointer(queue.handle()), 1);
  }
  try {
    return object.attr("__dlpack__")(nb::arg("max_version") = nb::make_tuple(1, 0), **keywords);
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) {
      throw;
    }
    return object.attr("__dlpack__")(**keywords);  // From before DLPack 1.0.
  }
}

CommandQueue queue_for(nb::handle object, const CommandQueue* preferred) {
  const nb::object device = object.attr("__dlpack_device__")();
  const int kind = nb::cast<int>(nb::int_(device[0]));
  const int number = nb::cast<int>(device[1]);
  if (kind == nb::device::cpu::value || kind == nb::device::cuda_host::value) {
    return preferred && preferred->backend() == Backend::cpu ? *preferred : CommandQueue::host();
  }
  if (kind != nb::device::cuda::value && kind != nb::device::cuda_managed::value) {
    throw Error(ErrorCode::unsupported,
                fmt::format("the array is on DLPack's device type {}, which is neither the host "
                            "nor CUDA",
                            kind),
                "copy it to the host first");
  }
  const bool fits =
      preferred && preferred->backend() == Backend::cuda && preferred->device().handle == number;
  return fits ? *preferred : to_queue(nb::str(fmt::format("cuda:{}", number).c_str()));
}

}  // namespace

Array view_of_dlpack(nb::handle object, const CommandQueue* preferred) {
  const CommandQueue queue = queue_for(object, preferred);
  const nb::object capsule = ask_for_capsule(object, queue);
  const Envelope* envelope = Envelope::in(capsule);
  if (envelope != nullptr && envelope->major != 1) {
    throw Error(ErrorCode::unsupported,
                fmt::format("the array comes in version {} of DLPack, not 1", envelope->major));
  }
  // What is written to a copy would be lost.
  const bool is_copy = envelope != nullptr && (envelope->flags & Envelope::is_copied) != 0;
  nb::ndarray<> writable;
  const bool is_writable = !is_copy && nb::try_cast(capsule, writable, false);
  const auto tensor =
      is_writable ? nb::ndarray<nb::ro>(writable) : nb::cast<nb::ndarray<nb::ro>>(capsule, false);
  const auto* type = std::ranges::find(scalar_types, tensor.dtype(), dlpack_type);
  if (type == scalar_types.end()) {
    throw Error(ErrorCode::argument_type, "the array's type is none of NumPy's numbers or bfloat16",
                "convert it first");
  }
  Layout layout{*type};
  for (std::size_t axis = 0; axis < tensor.ndim(); ++axis) {
    layout.shape.push_back(static_cast<std::int64_t>(tensor.shape(axis)));
    layout.strides.push_back(tensor.stride(axis) * type->bytes());
  }
  return Array::view(queue, const_cast<void*>(tensor.data()), std::move(layout),
                     std::make_shared<nb::ndarray<nb::ro>>(tensor),
                     is_writable ? MemoryAccess::read_write : MemoryAccess::read_only);
}

void bind_dlpack(nb::module_& module, nb::class_<Array>& array) {
  using namespace nb::literals;
  array.def("__dlpack__", export_dlpack, nb::kw_only(), "stream"_a = nb::none(),
            "max_version"_a = nb::none(), "dl_device"_a = nb::none(), "copy"_a = nb::none());
  array.def("__dlpack_device__", [](const Array& self) {
    const auto [kind, number] = dlpack_device(self);
    return nb::make_tuple(kind, number);
  });
  array.def_prop_ro("__cuda_array_interface__", cuda_array_interface);
  module.def(
      "from_dlpack",
      [](nb::handle object, nb::handle queue) {
        if (!nb::hasattr(object, "__dlpack__")) {
          refuse_type("an array with __dlpack__", object);
        }
        if (queue.is_none()) {
          return view_of_dlpack(object, nullptr);
        }
        const CommandQueue chosen = to_queue(queue);
        return view_of_dlpack(object, &chosen).with_queue(chosen);
      },
      "array"_a, "queue"_a = nb::none(),
      "A view of a NumPy, PyTorch or CuPy array, with no copy, whose operations go to `queue`.");
}

}  // namespace treadle::python
