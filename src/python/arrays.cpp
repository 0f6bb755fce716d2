#include <fmt/format.h>

#include <algorithm>

#include "python/convert.hpp"
#include "python/runtime.hpp"
#include "support/format.hpp"
#include "treadle/support/error.hpp"

namespace treadle::python {
namespace {

using namespace nb::literals;

Array on_queue(const Array& array, nb::handle queue) {
  return queue.is_none() ? array : array.with_queue(to_queue(queue));
}

Array required_array(nb::handle object, const CommandQueue& queue) {
  auto found = to_array(object, queue);
  return found ? std::move(found->array) : Array::view(to_host_array(object));
}

Buffer required_buffer(nb::handle object, const CommandQueue& queue) {
  auto buffer = to_buffer(object, queue);
  if (!buffer) {
    refuse_type("a buffer", object);
  }
  return *std::move(buffer);
}

Array allocate(const CommandQueue& queue, const Layout& layout, nb::handle allocator) {
  if (allocator.is_none() || layout.size() == 0) {
    return {queue, layout};
  }
  return {queue, required_buffer(allocator(layout.range().last), queue), layout};
}

Array make_array(nb::handle owner, nb::handle shape, nb::handle dtype, nb::handle order,
                 nb::handle allocator, nb::handle data, std::int64_t offset, nb::handle strides) {
  const CommandQueue queue = to_queue(owner);
  Layout layout =
      Layout::dense(dtype.is_none() ? float64 : to_dtype(dtype), to_shape(shape), to_order(order));
  if (!strides.is_none()) {
    layout.strides = to_shape(strides);
  }
  layout.offset = offset;
  return data.is_none() ? allocate(queue, layout, allocator)
                        : Array(queue, required_buffer(data, queue), std::move(layout));
}

/// NumPy's basic indexing: integers, slices, None and one ellipsis.
Array select(Array array, nb::handle index) {
  const nb::tuple parts =
      nb::isinstance<nb::tuple>(index) ? nb::borrow<nb::tuple>(index) : nb::make_tuple(index);
  std::size_t named = 0;
  for (const nb::handle part : parts) {
    named += part.is_none() || part.is(nb::ellipsis()) ? 0 : 1;
  }
  if (named > array.ndim()) {
    throw nb::index_error("too many indices for the array");
  }
  std::size_t skipped = array.ndim() - named;
  std::size_t axis = 0;
  for (const nb::handle part : parts) {
    if (part.is(nb::ellipsis())) {
      axis += std::exchange(skipped, 0);
    } else if (part.is_none()) {
      Layout layout = array.layout();
      layout.shape.insert(layout.shape.begin() + static_cast<std::ptrdiff_t>(axis), 1);
      layout.strides.insert(layout.strides.begin() + static_cast<std::ptrdiff_t>(axis++), 0);
      array = array.with_layout(std::move(layout));
    } else if (nb::isinstance<nb::slice>(part)) {
      const auto [first, last, step, count] =
          nb::borrow<nb::slice>(part).compute(array.shape()[axis]);
      array = array.slice(axis++, first, static_cast<std::int64_t>(count), step);
    } else if (PyIndex_Check(part.ptr()) != 0 && PySequence_Check(part.ptr()) == 0 &&
               !nb::isinstance<nb::bool_>(part)) {
      array = array.at(axis, to_integer(part));
    } else {
      refuse_type("an integer, a slice, None or ... as an index", part);
    }
  }
  return array;
}

nb::object get(const Array& self, nb::handle queue, nb::handle into) {
  // NumPy allocates faster than the pool, but pays for fresh pages where the pool does not.
  constexpr std::int64_t short_bytes = 1 << 16;
  if (queue.is_none() && into.is_none() && self.size() > 0 && self.nbytes() <= short_bytes &&
      self.layout().is_contiguous()) {
    return copy_to_numpy(self);
  }
  const Array array = on_queue(self, queue);
  std::optional<Array> host = into.is_none() ? std::nullopt : view_of_numpy(into);
  if (!into.is_none() && !host) {
    refuse_type("a NumPy array", into);
  }
  {
    const Unlocked unlocked(array.queue(), array.nbytes());
    if (host) {
      host->set(array);
    } else {
      host = to_device(CommandQueue::host(), array);
    }
    if (array.is_host() || array.size() == 0) {
      array.queue().finish();
    }
  }
  return into.is_none() ? to_numpy(*std::move(host)) : nb::borrow(into);
}

/// From dense host memory, whose address is `first`.
void upload(const Array& to, std::int64_t first) {
  const Unlocked unlocked(to.queue(), to.nbytes());
  enqueue_copy(to.queue(), to.buffer(),
               {reinterpret_cast<const std::byte*>(first),  // NOLINT(*-int-to-ptr)
                static_cast<std::size_t>(to.nbytes())},
               to.offset());
}

void set(const Array& self, nb::handle source, nb::handle queue, nb::handle /*async*/) {
  if (const auto bare = bare_numpy({}, source); bare && queue.is_none() &&
                                                bare->dtype == self.dtype() && self.is_writable() &&
                                                self.size() > 0 && self.layout().is_contiguous() &&
                                                std::ranges::equal(bare->shape, self.shape()) &&
                                                std::ranges::equal(bare->strides, self.strides())) {
    upload(self, bare->offset);
    return;
  }
  const Array to = on_queue(self, queue);
  const Array from = required_array(source, to.queue());
  const Unlocked unlocked(to.queue(), to.nbytes());
  to.set(from.size() == to.size() && from.shape() != to.shape() ? from.reshape(to.shape()) : from);
}

nb::object item(const Array& self) { return get(self, nb::none(), nb::none()).attr("item")(); }

Buffer data_of(const Array& self) {
  if (self.offset() == 0) {
    return self.buffer();
  }
  if (self.queue().backend() == Backend::opencl) {
    throw Error(ErrorCode::argument_value, "the array does not start at the start of its buffer",
                "use base_data and offset, or a copy()");
  }
  self.buffer().share_with(self.queue());
  return Buffer::borrow(self.context(), self.address(), self.buffer().size() - self.offset(),
                        self.buffer().memory());
}

/// For `f(2, 3)` and `f((2, 3))` alike.
Shape spread(const nb::args& items) { return to_shape(items.size() == 1 ? items[0] : items); }

struct Flags {
  bool c_contiguous;
  bool f_contiguous;
};

void bind_properties(nb::module_& module, nb::class_<Array>& array) {
  using Self = const Array&;
  nb::class_<Flags>(module, "ArrayFlags")
      .def_ro("c_contiguous", &Flags::c_contiguous)
      .def_ro("f_contiguous", &Flags::f_contiguous)
      .def_prop_ro("forc",
                   [](const Flags& self) { return self.c_contiguous || self.f_contiguous; });
  array.def_prop_ro("queue", &Array::queue, nb::rv_policy::copy)
      .def_prop_ro("context", &Array::context, nb::rv_policy::copy)
      .def_prop_ro("base_data", &Array::buffer, nb::rv_policy::copy)
      .def_prop_ro("data", data_of, "The buffer, from the first element on.")
      .def_prop_ro("gpudata", data_of)
      .def_prop_ro("ptr", [](Self self) { return from_pointer(self.address()); })
      .def_prop_ro("dtype", [](Self self) { return from_dtype(self.dtype()); })
      .def_prop_ro("shape", [](Self self) { return from_shape(self.shape()); })
      .def_prop_ro("strides", [](Self self) { return from_shape(self.strides()); })
      .def_prop_ro("offset", &Array::offset)
      .def_prop_ro("ndim", &Array::ndim)
      .def_prop_ro("size", &Array::size)
      .def_prop_ro("nbytes", &Array::nbytes)
      .def_prop_ro("itemsize", [](Self self) { return self.dtype().bytes(); })
      .def_prop_ro(
          "events", [](Self) { return nb::list(); },
          "Always empty: memory orders the queues itself.")
      .def_prop_ro("flags",
                   [](Self self) {
                     return Flags{self.layout().is_contiguous(),
                                  self.layout().is_contiguous(Order::column_major)};
                   })
      .def("__len__", [](Self self) {
        if (self.ndim() == 0) {
          throw nb::type_error("an array with no axes has no length");
        }
        return self.shape()[0];
      });
}

void bind_views(nb::class_<Array>& array) {
  using Self = const Array&;
  array.def("__getitem__", select, "index"_a.none())
      .def("with_queue", on_queue, "queue"_a.none())
      .def_prop_ro("T", [](Self self) { return self.transpose(); })
      .def("transpose",
           [](Self self, const nb::args& axes) {
             const Shape order = axes.size() == 1 && axes[0].is_none() ? Shape() : spread(axes);
             return self.transpose({order.begin(), order.end()});
           })
      .def(
          "reshape",
          [](Self self, const nb::args& shape, nb::handle order) {
            return self.reshape(spread(shape), to_order(order));
          },
          "shape"_a, "order"_a = "C")
      .def(
          "ravel",
          [](Self self, nb::handle letter) {
            const Order order = to_order(letter);
            return (self.layout().is_contiguous(order) ? self : self.copy(order))
                .reshape({-1}, order);
          },
          "order"_a = "C")
      .def(
          "view",
          [](Self self, nb::handle dtype) {
            return dtype.is_none() ? self : self.view_as(to_dtype(dtype));
          },
          "dtype"_a = nb::none())
      .def("squeeze", [](Self self) {
        Array result = self;
        for (std::size_t axis = self.ndim(); axis-- > 0;) {
          result = self.shape()[axis] == 1 ? result.at(axis, 0) : result;
        }
        return result;
      });
}

void bind_transfers(nb::class_<Array>& array) {
  using Self = const Array&;
  array
      .def("get", get, "queue"_a = nb::none(), "ary"_a = nb::none(),
           "Waits, and gives a NumPy array with a copy of the elements, or fills `ary`.")
      .def("set", set, "ary"_a, "queue"_a = nb::none(), "async_"_a = nb::none(),
           "Copies in an array of the same type and size.")
      .def(
          "copy",
          [](Self self, nb::handle queue) {
            const Array source = on_queue(self, queue);
            const Unlocked unlocked(source.nbytes() > (1 << 16));
            return to_device(source.queue(), source);
          },
          "queue"_a = nb::none())
      .def(
          "finish", [](Self self) { self.queue().finish(); },
          nb::call_guard<nb::gil_scoped_release>())
      .def("add_event",
           [](Self self, nb::handle event) {
             self.queue().wait_for(to_events(nb::make_tuple(event)));
           })
      .def("item", item)
      .def("__float__", [](Self self) { return nb::float_(item(self)); })
      .def("__int__", [](Self self) { return nb::int_(item(self)); })
      .def("__complex__", [](Self self) { return nb::handle(&PyComplex_Type)(item(self)); })
      .def("__bool__", [](Self self) { return nb::bool_(get(self, nb::none(), nb::none())); })
      .def(
          "__array__",
          [](Self self, nb::handle dtype, nb::handle copy) {
            if (!self.is_host() && copy.is(Py_False)) {
              throw Error(ErrorCode::argument_value,
                          "an array on a device becomes NumPy's only by a copy");
            }
            {
              const Unlocked unlocked(self.queue(), 0);
              self.queue().finish();
            }
            const nb::object host =
                copy.is(Py_True) ? get(self, nb::none(), nb::none()) : to_numpy(self);
            return dtype.is_none() ? host : host.attr("astype")(dtype, "copy"_a = false);
          },
          "dtype"_a = nb::none(), "copy"_a = nb::none())
      .def("__str__", [](Self self) { return nb::str(get(self, nb::none(), nb::none())); })
      .def("__repr__", [](Self self) {
        return nb::str("treadle.Array({}, dtype={}, device='{}')")
            .format(get(self, nb::none(), nb::none()), from_dtype(self.dtype()),
                    self.queue().device().id.c_str());
      });
}

/// Dense and uninitialised, with the model's shape, type and order.
Array array_like(const Array& model, const CommandQueue& queue, nb::handle allocator) {
  return allocate(queue, Layout::dense(model.dtype(), model.shape(), model.layout().order()),
                  allocator);
}

void bind_makers(nb::module_& module) {
  const auto give = [](Array array, bool clears, nb::handle queue) {
    if (clears) {
      const Unlocked unlocked(array.nbytes() > (1 << 16));
      set_to_zero(array);
    }
    return from_array(std::move(array), queue);
  };
  for (const bool clears : {false, true}) {
    module.def(
        clears ? "zeros" : "empty",
        [=](nb::handle queue, nb::handle shape, nb::handle dtype, nb::handle order,
            nb::handle allocator) {
          return give(make_array(queue, shape, dtype, order, allocator, nb::none(), 0, nb::none()),
                      clears, queue);
        },
        "queue"_a, "shape"_a, "dtype"_a = nb::none(), "order"_a = "C", "allocator"_a = nb::none(),
        clears ? "An array of zeros." : "An uninitialised array.");
    module.def(
        clears ? "zeros_like" : "empty_like",
        [=](nb::handle model, nb::handle queue, nb::handle allocator) {
          const nb::object owner =
              queue.is_none() ? nb::getattr(model, "queue", queue) : nb::borrow(queue);
          const CommandQueue chosen = to_queue(owner);
          return give(array_like(required_array(model, chosen), chosen, allocator), clears, owner);
        },
        "ary"_a, "queue"_a = nb::none(), "allocator"_a = nb::none(),
        clears ? "Zeros with the shape, type and order of `ary`."
               : "An uninitialised array with the shape, type and order of `ary`.");
  }
  module.def(
      "to_device",
      [](nb::handle queue, nb::handle source, nb::handle allocator, nb::handle) {
        const CommandQueue chosen = to_queue(queue);
        if (const auto bare = bare_numpy({}, source); bare && allocator.is_none()) {
          if (Layout layout = bare->layout(); layout.is_contiguous()) {
            Array array(chosen, layout);
            upload(array, bare->offset);
            return from_array(std::move(array), queue);
          }
        }
        const Array from = required_array(source, chosen);
        Array array = array_like(from, chosen, allocator);
        {
          const Unlocked unlocked(chosen, from.nbytes());
          array.set(from);
        }
        return from_array(std::move(array), queue);
      },
      "queue"_a, "ary"_a, "allocator"_a = nb::none(), "async_"_a = nb::none(),
      "A copy of an array, from the host or from any device, on the queue's device.");
}

}  // namespace

void bind_arrays(nb::module_& module) {
  nb::class_<Array> array(module, "Array", "A strided array on a device, spelled as PyOpenCL's is.",
                          nb::is_weak_referenceable());
  array.def(
      "__init__",
      [](Array* self, nb::handle queue, nb::handle shape, nb::handle dtype, nb::handle order,
         nb::handle allocator, nb::handle data, std::int64_t offset, nb::handle strides) {
        new (self) Array(make_array(queue, shape, dtype, order, allocator, data, offset, strides));
      },
      "cq"_a, "shape"_a, "dtype"_a, "order"_a = "C", "allocator"_a = nb::none(),
      "data"_a = nb::none(), "offset"_a = 0, "strides"_a = nb::none());
  bind_properties(module, array);
  bind_views(array);
  bind_transfers(array);
  bind_dlpack(module, array);
  bind_makers(module);
}

}  // namespace treadle::python
