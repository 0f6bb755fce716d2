#pragma once

#include <cstddef>
#include <exception>
#include <optional>
#include <span>

#include "python/interop.hpp"
#include "runtime/executor/passed.hpp"
#include "treadle/support/number.hpp"

/// What the runtime's bindings share.
namespace treadle::python {

/// Lets other Python threads run while it lives, if the work is worth the switch.
class Unlocked {
 public:
  explicit Unlocked(bool is_long = true) : state_(is_long ? PyEval_SaveThread() : nullptr) {}
  /// For a copy or a wait, which on a device lasts as long as the commands before it.
  Unlocked(const CommandQueue& queue, std::int64_t bytes)
      : Unlocked(queue.backend() != Backend::cpu || bytes > (1 << 16)) {}
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  ~Unlocked() {
    if (state_ != nullptr) {
      PyEval_RestoreThread(state_);
    }
  }

 private:
  PyThreadState* state_;
};

/// The bytes of a contiguous Python buffer, such as a NumPy array or scalar.
class HostBytes {
 public:
  /// Throws Error for any other object, and for a read-only one unless `access` is `read_only`.
  HostBytes(nb::handle object, MemoryAccess access);
  HostBytes(const HostBytes&) = delete;
  HostBytes& operator=(const HostBytes&) = delete;
  ~HostBytes() { PyBuffer_Release(&view_); }

  [[nodiscard]] std::span<std::byte> span() const {
    return {static_cast<std::byte*>(view_.buf), static_cast<std::size_t>(view_.len)};
  }

 private:
  Py_buffer view_{};
};

/// The C++ object behind one of our Python objects; null for any other.
template <class T>
[[nodiscard]] T* instance_of(nb::handle object) {
  static auto* const type = reinterpret_cast<PyTypeObject*>(nb::type<T>().ptr());
  const bool is_one = PyObject_TypeCheck(object.ptr(), type) != 0 && nb::inst_ready(object);
  return is_one ? nb::inst_ptr<T>(object) : nullptr;
}

/// As `nb::cast` of a temporary, without looking up the type and the address.
template <class Make>
[[nodiscard]] nb::object object_from(const Make& make) {
  using T = decltype(make());
  static const nb::handle type = nb::type<T>();
  nb::object object = nb::inst_alloc(type);
  new (nb::inst_ptr<T>(object)) T(make());
  nb::inst_mark_ready(object);
  return object;
}

/// What `work` gives, for a slot of a type that Python calls without nanobind.
template <class Work>
[[nodiscard]] PyObject* guarded(const Work& work) noexcept {
  try {
    return work().release().ptr();
  } catch (...) {
    // nanobind translates an exception only as it leaves one of its functions.
    const nb::object rethrow =
        nb::cpp_function([error = std::current_exception()] { std::rethrow_exception(error); });
    return PyObject_CallNoArgs(rethrow.ptr());
  }
}

/// Gives a bound class equality and a hash by what `identity` returns.
template <class T, class Identity>
void compare_by(nb::class_<T>& type, Identity identity) {
  type.def(
      "__eq__", [=](const T& a, const T& b) { return identity(a) == identity(b); },
      nb::is_operator());
  type.def("__hash__",
           [=](const T& a) { return reinterpret_cast<std::intptr_t>(identity(a)) >> 4; });
}

[[noreturn]] void refuse_type(std::string_view wanted, nb::handle object);

[[nodiscard]] std::int64_t to_integer(nb::handle object, std::string_view wanted = "an integer");
/// From an integer or a sequence of them.
[[nodiscard]] Shape to_shape(nb::handle object);
[[nodiscard]] nb::tuple from_shape(std::span<const std::int64_t> shape);
/// From "C" or "F".
[[nodiscard]] Order to_order(nb::handle object);
[[nodiscard]] inline std::uintptr_t from_pointer(const void* pointer) {
  return reinterpret_cast<std::uintptr_t>(pointer);
}
[[nodiscard]] inline void* to_pointer(nb::handle integer) {
  return reinterpret_cast<void*>(nb::cast<std::uintptr_t>(integer));  // NOLINT(*-int-to-ptr)
}

/// Nothing unless the object is a NumPy array.
[[nodiscard]] std::optional<Array> view_of_numpy(nb::handle object);
/// Nothing unless the object is a plain NumPy array of numbers in the machine's byte order.
[[nodiscard]] std::optional<runtime::Passed> bare_numpy(Symbol name, nb::handle object);
/// Waits, and copies a dense row-major array that has elements into memory of NumPy's own.
[[nodiscard]] nb::object copy_to_numpy(const Array& array);
/// A Python number, which is weak, or a NumPy scalar or array with no axes; else nothing.
[[nodiscard]] std::optional<Number> scalar_of(nb::handle object);

/// A view of an object that has `__dlpack__`. Its queue is `queue` if that
/// is on its device, and is ordered after the work that the producer has pending.
[[nodiscard]] Array view_of_dlpack(nb::handle object, const CommandQueue* queue);
void bind_dlpack(nb::module_& module, nb::class_<Array>& array);

void bind_buffers(nb::module_& module);
void bind_arrays(nb::module_& module);

}  // namespace treadle::python
