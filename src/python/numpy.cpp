#include <array>

#include "python/convert.hpp"
#include "python/runtime.hpp"

#define NPY_NO_DEPRECATED_API NPY_1_25_API_VERSION
#include <numpy/arrayobject.h>

namespace treadle::python {
namespace {

void import_numpy() {
  if (PyArray_ImportNumPyAPI() < 0) {
    nb::raise_python_error();
  }
}

DType number_type(PyArray_Descr* description) {
  static std::array<DType, NPY_NTYPES_LEGACY> known;
  DType& type = known.at(description->type_num);
  if (!type.known()) {
    type = to_dtype(reinterpret_cast<PyObject*>(description));
  }
  return type;
}

Array view(nb::handle object, MemoryAccess access) {
  auto* array = reinterpret_cast<PyArrayObject*>(object.ptr());
  const int rank = PyArray_NDIM(array);
  Layout layout{to_dtype(reinterpret_cast<PyObject*>(PyArray_DESCR(array))),
                Shape(PyArray_DIMS(array), PyArray_DIMS(array) + rank),
                Shape(PyArray_STRIDES(array), PyArray_STRIDES(array) + rank)};
  return Array::view(PyArray_DATA(array), std::move(layout), keep_alive(object), access);
}

}  // namespace

std::optional<Array> view_of_numpy(nb::handle object) {
  import_numpy();
  if (PyArray_Check(object.ptr()) == 0) {
    return std::nullopt;
  }
  auto* array = reinterpret_cast<PyArrayObject*>(object.ptr());
  const bool has_fields = PyArray_TYPE(array) == NPY_VOID;
  if (has_fields ? !nb::cast<bool>(object.attr("dtype").attr("isnative"))
                 : PyArray_ISBYTESWAPPED(array)) {
    return view(object.attr("astype")(object.attr("dtype").attr("newbyteorder")("=")),
                MemoryAccess::read_only);
  }
  return view(object,
              PyArray_ISWRITEABLE(array) ? MemoryAccess::read_write : MemoryAccess::read_only);
}

std::optional<runtime::Passed> bare_numpy(Symbol name, nb::handle object) {
  import_numpy();
  auto* array = reinterpret_cast<PyArrayObject*>(object.ptr());
  if (PyArray_CheckExact(object.ptr()) == 0 || !PyArray_ISNUMBER(array) ||
      PyArray_ISBYTESWAPPED(array)) {
    return std::nullopt;
  }
  const auto rank = static_cast<std::size_t>(PyArray_NDIM(array));
  return runtime::Passed{.name = name,
                         .offset = reinterpret_cast<std::intptr_t>(PyArray_DATA(array)),
                         .dtype = number_type(PyArray_DESCR(array)),
                         .shape = {PyArray_DIMS(array), rank},
                         .strides = {PyArray_STRIDES(array), rank},
                         .is_writable = PyArray_ISWRITEABLE(array) != 0};
}

std::optional<Number> scalar_of(nb::handle object) {
  PyObject* raw = object.ptr();
  if (PyFloat_CheckExact(raw) != 0) {
    return Number::weak(PyFloat_AS_DOUBLE(raw));
  }
  if (std::int64_t value = 0; PyLong_CheckExact(raw) != 0 && nb::try_cast(object, value)) {
    return Number::weak(value);
  }
  import_numpy();
  if (PyArray_IsScalar(raw, Generic)) {
    const DType type =
        to_dtype(nb::steal(reinterpret_cast<PyObject*>(PyArray_DescrFromScalar(raw))));
    return Number(type, HostBytes(object, MemoryAccess::read_only).span().data());
  }
  if (const auto array = PyArray_IsZeroDim(raw) ? view_of_numpy(object) : std::nullopt) {
    return Number(array->dtype(), array->address());
  }
  if (PyBool_Check(raw) != 0) {
    return Number(raw == Py_True);
  }
  if (PyComplex_Check(raw) != 0) {
    return Number::weak(std::complex(PyComplex_RealAsDouble(raw), PyComplex_ImagAsDouble(raw)));
  }
  if (PyLong_Check(raw) == 0) {
    return PyFloat_Check(raw) != 0 ? std::optional(Number::weak(PyFloat_AsDouble(raw)))
                                   : std::nullopt;
  }
  if (std::int64_t value = 0; nb::try_cast(object, value)) {
    return Number::weak(value);
  }
  std::uint64_t large = 0;
  return nb::try_cast(object, large) ? Number::weak(large)
                                     : Number::weak(nb::cast<double>(nb::float_(object)));
}

nb::object copy_to_numpy(const Array& array) {
  import_numpy();
  nb::object result = nb::steal(PyArray_NewFromDescr(
      &PyArray_Type, reinterpret_cast<PyArray_Descr*>(from_dtype(array.dtype()).release().ptr()),
      static_cast<int>(array.ndim()), array.shape().data(), nullptr, nullptr, 0, nullptr));
  if (!result.is_valid()) {
    nb::raise_python_error();
  }
  const std::span bytes(PyArray_BYTES(reinterpret_cast<PyArrayObject*>(result.ptr())),
                        array.nbytes());
  const Unlocked unlocked(array.queue(), array.nbytes());
  enqueue_copy(array.queue(), std::as_writable_bytes(bytes), array.buffer(), array.offset());
  return result;
}

nb::object to_numpy(Array array) {
  import_numpy();
  if (!array.is_host()) {
    const Unlocked unlocked;
    const Layout::Range range = array.layout().range();
    const bool is_sparse = range.last - range.first != array.nbytes();
    Array host(CommandQueue::host(),
               is_sparse ? Layout::dense(array.dtype(), array.shape()) : array.layout());
    host.set(array);
    array = std::move(host);
  }
  static std::max_align_t nothing;  // NumPy takes a null pointer as a request to allocate.
  nb::object dtype = from_dtype(array.dtype());
  nb::object result = nb::steal(PyArray_NewFromDescr(
      &PyArray_Type, reinterpret_cast<PyArray_Descr*>(dtype.release().ptr()),
      static_cast<int>(array.ndim()), array.shape().data(), array.strides().data(),
      array.buffer().handle() != nullptr ? static_cast<void*>(array.address()) : &nothing,
      array.is_writable() ? NPY_ARRAY_WRITEABLE : 0, nullptr));
  if (!result.is_valid() ||
      PyArray_SetBaseObject(reinterpret_cast<PyArrayObject*>(result.ptr()),
                            nb::cast(array.buffer(), nb::rv_policy::copy).release().ptr()) < 0) {
    nb::raise_python_error();
  }
  return result;
}

}  // namespace treadle::python
