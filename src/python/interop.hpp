#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "python/bindings.hpp"
#include "treadle/runtime/image.hpp"

/// Queues, arrays and events from and to Python objects, ours and other libraries', with no copy.
/// `CommandQueue`, `Context`, `Array`, `Buffer`, `Image` and `Event` are also bound classes.
/// Everything here needs the GIL; what it returns may be used and dropped without.
namespace treadle::python {

/// The queue for one of ours or PyOpenCL's, for a context of either, for a device's name, or for
/// None (the default device). All but the first are remembered, so each costs a look-up.
/// Throws Error for anything else.
[[nodiscard]] CommandQueue to_queue(nb::handle object);
/// The kind of device that a string names, or the device of a queue.
[[nodiscard]] Target to_target(nb::handle object);
/// As `to_queue`, for the context.
[[nodiscard]] Context to_context(nb::handle object);
/// Whether the object is a queue of PyOpenCL's, for which results are PyOpenCL's too.
[[nodiscard]] bool is_pyopencl_queue(nb::handle object);

enum class Origin : std::uint8_t { treadle, numpy, pyopencl, dlpack };

struct ArrayArgument {
  Array array;
  Origin origin;
};

/// A view of the object's elements; nothing if it is no array (NumPy's scalars are none). It keeps
/// the memory alive, and `queue` is ordered after the work that the owner has pending on it.
///
/// Host memory gives an array on `cpu` whatever the queue: `to_device` uploads it, and `set`
/// copies results back. A NumPy array in the other byte order gives a read-only converted copy.
/// Throws Error for a type that Treadle lacks. Costs about 100 ns for NumPy's and ours.
[[nodiscard]] std::optional<ArrayArgument> to_array(nb::handle object, const CommandQueue& queue);
/// One of ours or PyOpenCL's; nothing for any other object.
[[nodiscard]] std::optional<Image> to_image(nb::handle object, const CommandQueue& queue);
[[nodiscard]] std::optional<Buffer> to_buffer(nb::handle object, const CommandQueue& queue);
/// From None or a sequence of our events and PyOpenCL's.
[[nodiscard]] std::vector<Event> to_events(nb::handle wait_for);

/// A NumPy array with the same strides: a view of an array on `cpu`, else a copy, after a wait.
/// A view does not wait, so a fault is reported only by `queue.finish()`.
[[nodiscard]] nb::object to_numpy(Array array);
/// An array or an event as the user of `queue` expects it: PyOpenCL's for its queue, else ours.
[[nodiscard]] nb::object from_array(Array array, nb::handle queue);
[[nodiscard]] nb::object from_event(Event event, nb::handle queue);

/// Holds a reference to the object, and takes the GIL to drop it.
[[nodiscard]] std::shared_ptr<void> keep_alive(nb::handle object);

}  // namespace treadle::python
