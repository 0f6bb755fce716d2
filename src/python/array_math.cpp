#include "treadle/ops/array_math.hpp"

#include <fmt/format.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <forward_list>
#include <memory>

#include "python/call.hpp"
#include "python/convert.hpp"
#include "python/runtime.hpp"
#include "treadle/ops/random.hpp"
#include "treadle/support/error.hpp"

namespace treadle::python {
namespace {

using namespace nb::literals;

/// Another library's array gets a view in `views`. As for a kernel's argument, host memory is
/// uploaded where the queue is elsewhere.
std::optional<Operand> to_operand(nb::handle object, const CommandQueue& queue,
                                  std::forward_list<Array>& views) {
  if (const auto* array = instance_of<Array>(object)) {
    return *array;
  }
  if (const auto number = scalar_of(object)) {
    return *number;
  }
  const auto other = to_array(object, queue);
  if (!other) {
    return std::nullopt;
  }
  const bool is_elsewhere = other->array.is_host() && queue.backend() != Backend::cpu;
  return views.emplace_front(is_elsewhere ? to_device(queue, other->array)
                                          : other->array.with_queue(queue));
}

Operand required_operand(nb::handle object, const CommandQueue& queue,
                         std::forward_list<Array>& views) {
  const auto operand = to_operand(object, queue, views);
  if (!operand) {
    refuse_type("an array or a number", object);
  }
  return *operand;
}

Number required_number(nb::handle object) {
  const auto number = scalar_of(object);
  if (!number) {
    refuse_type("a number", object);
  }
  return *number;
}

Array view_on(nb::handle object, nb::handle queue) {
  const nb::object owner =
      queue.is_none() ? nb::getattr(object, "queue", nb::str("cpu")) : nb::borrow(queue);
  const CommandQueue chosen = to_queue(owner);
  const auto found = to_array(object, chosen);
  if (!found) {
    refuse_type("an array", object);
  }
  return found->array.with_queue(chosen);
}

/// The array of ours or of another library, on `queue` unless that is None.
class ArrayOn {
 public:
  ArrayOn(nb::handle object, nb::handle queue)
      : array_(queue.is_none() ? instance_of<Array>(object) : nullptr) {
    if (array_ == nullptr) {
      view_ = std::make_unique<Array>(view_on(object, queue));
      array_ = view_.get();
    }
  }

  const Array& operator*() const { return *array_; }

 private:
  const Array* array_;
  std::unique_ptr<Array> view_;
};

nb::object apply_binary(std::string_view formula, const Array& self, nb::handle other) {
  std::forward_list<Array> views;
  const auto operand = to_operand(other, self.queue(), views);
  if (!operand) {
    return nb::not_implemented();
  }
  return object_from(
      [&] { return elementwise(formula, {self, *operand}, {.executor = executor_options()}); });
}

void assign(const Array& target, nb::handle value) {
  const bool is_list = nb::isinstance<nb::list>(value) || nb::isinstance<nb::tuple>(value);
  const nb::object source =
      is_list ? nb::module_::import_("numpy").attr("asarray")(value) : nb::borrow(value);
  std::forward_list<Array> views;
  fill(target, required_operand(source, target.queue(), views), executor_options());
}

template <class Objects>
Array apply(std::string_view formula, const Objects& objects, nb::handle out, nb::handle dtype,
            nb::handle queue) {
  if (const auto* only = objects.size() == 1 ? instance_of<Array>(objects[0]) : nullptr;
      only != nullptr && out.is_none() && queue.is_none()) {
    return elementwise(formula, {*only}, {nullptr, to_dtype(dtype), executor_options()});
  }
  const auto first = std::find_if(objects.begin(), objects.end(), [](nb::handle object) {
    return instance_of<Array>(object) != nullptr || !scalar_of(object);
  });
  if (first == objects.end() && out.is_none()) {
    throw Error(ErrorCode::argument_type, "an operation needs an array among its operands");
  }
  const ArrayOn chosen(out.is_none() ? *first : out, queue);
  const Array& leader = *chosen;
  std::forward_list<Array> views;
  std::vector<Operand> operands;
  operands.reserve(objects.size());
  for (auto object = objects.begin(); object != objects.end(); ++object) {
    operands.push_back(object == first && out.is_none()
                           ? leader
                           : required_operand(*object, leader.queue(), views));
  }
  return elementwise(formula, operands,
                     {out.is_none() ? nullptr : &leader, to_dtype(dtype), executor_options()});
}

/// Python's look-up of `__add__` and its like takes a fifth of an operation on a few elements.
template <char Sign>
PyObject* operate_directly(PyObject* left, PyObject* right) noexcept {
  static constexpr std::array forward{'a', Sign, 'b'};
  static constexpr std::array reflected{'b', Sign, 'a'};
  return guarded([&] {
    const auto* self = instance_of<Array>(left);
    const auto* other = self == nullptr ? instance_of<Array>(right) : nullptr;
    return self != nullptr    ? apply_binary({forward.data(), forward.size()}, *self, right)
           : other != nullptr ? apply_binary({reflected.data(), reflected.size()}, *other, left)
                              : nb::not_implemented();
  });
}

void bind_operators(nb::class_<Array>& array) {
  using Pairs = std::initializer_list<std::pair<const char*, const char*>>;
  const auto def_binary = [&](const std::string& name, const std::string& formula) {
    array.def(
        name.c_str(),
        [formula](const Array& self, nb::handle other) {
          return apply_binary(formula, self, other);
        },
        "other"_a.none(), nb::is_operator());
  };
  for (const auto& [name, sign] : Pairs{{"add", "+"},
                                        {"sub", "-"},
                                        {"mul", "*"},
                                        {"truediv", "/"},
                                        {"floordiv", "//"},
                                        {"mod", "%"},
                                        {"pow", "**"},
                                        {"and", "&"},
                                        {"or", "|"},
                                        {"xor", "^"},
                                        {"lshift", "<<"},
                                        {"rshift", ">>"}}) {
    const std::string formula = fmt::format("a{}b", sign);
    def_binary(fmt::format("__{}__", name), formula);
    def_binary(fmt::format("__r{}__", name), fmt::format("b{}a", sign));
    array.def(fmt::format("__i{}__", name).c_str(), [formula](nb::object self, nb::handle other) {
      const auto& target = nb::cast<const Array&>(self);
      std::forward_list<Array> views;
      update(target, formula, required_operand(other, target.queue(), views), executor_options());
      return self;
    });
  }
  for (const auto& [name, formula] : Pairs{{"__eq__", "a==b"},
                                           {"__ne__", "a!=b"},
                                           {"__lt__", "a<b"},
                                           {"__le__", "a<=b"},
                                           {"__gt__", "a>b"},
                                           {"__ge__", "a>=b"}}) {
    def_binary(name, formula);
  }
  const auto unary = [](const char* formula) {
    return [formula](const Array& self) {
      return elementwise(formula, {self}, {.executor = executor_options()});
    };
  };
  const auto of_complex = [&](const char* formula, const char* otherwise) {
    return [=](const Array& self) {
      return unary(self.dtype().is_complex() ? formula : otherwise)(self);
    };
  };
  array.def("__neg__", unary("-a"))
      .def("__pos__", unary("a"))
      .def("__abs__", unary("abs(a)"))
      .def("__invert__",
           [=](const Array& self) { return unary(self.dtype().is_bool() ? "not a" : "~a")(self); })
      .def("conj", of_complex("conj(a)", "a"))
      .def_prop_ro("real", of_complex("real(a)", "a"))
      .def_prop_ro("imag", [=](const Array& self) {
        return self.dtype().is_complex() ? unary("imag(a)")(self) : zeros_like(self);
      });
  PyNumberMethods& slots = *reinterpret_cast<PyTypeObject*>(array.ptr())->tp_as_number;
  slots.nb_add = operate_directly<'+'>;
  slots.nb_subtract = operate_directly<'-'>;
  slots.nb_multiply = operate_directly<'*'>;
  slots.nb_true_divide = operate_directly<'/'>;
  array.attr("conjugate") = array.attr("conj");
  // NumPy's scalars and arrays then leave a mixed operation to us.
  array.attr("__array_priority__") = 100;
}

void bind_methods(nb::module_& module, nb::class_<Array>& array) {
  array
      .def(
          "fill",
          [](nb::object self, nb::handle value, nb::handle queue, nb::handle wait_for) {
            const Array target = view_on(self, queue);
            target.queue().wait_for(to_events(wait_for));
            assign(target, value);
            return self;
          },
          "value"_a, "queue"_a = nb::none(), "wait_for"_a = nb::none(),
          "Sets every element, and returns the array.")
      .def("__setitem__",
           [](nb::handle self, nb::handle index, nb::handle value) {
             assign(nb::cast<Array>(self.attr("__getitem__")(index)), value);
           })
      .def(
          "astype",
          [](nb::handle self, nb::handle dtype, nb::handle queue) {
            return object_from(
                [&] { return astype(*ArrayOn(self, queue), to_dtype(dtype), executor_options()); });
          },
          "dtype"_a, "queue"_a = nb::none(),
          nb::sig("def astype(self, dtype: object, queue: object | None = None) -> Array"));

  using Whole = Array (*)(const Array&, const ArrayOptions&);
  for (const auto& [name, reduce] : std::initializer_list<std::pair<const char*, Whole>>{
           {"sum", sum}, {"min", min}, {"max", max}, {"any", any}, {"all", all}}) {
    const auto call = [reduce = reduce](nb::handle object, nb::handle dtype, nb::handle queue) {
      return reduce(*ArrayOn(object, queue),
                    {.dtype = to_dtype(dtype), .executor = executor_options()});
    };
    const char* text = "Reduces all the elements to an array with no axes.";
    module.def(fmt::format("array_{}", name).c_str(), call, "a"_a, "dtype"_a = nb::none(),
               "queue"_a = nb::none(), text);
    // NumPy's functions call the method with its own two keywords.
    array.def(
        name,
        [call](nb::handle self, nb::handle axis, nb::handle dtype, nb::handle out,
               nb::handle queue) {
          if (!axis.is_none() || !out.is_none()) {
            throw Error(ErrorCode::unsupported, "an array's reductions take neither axis nor out",
                        "write a kernel, such as y[i] = sum(j, a[i, j])");
          }
          return call(self, dtype, queue);
        },
        "axis"_a = nb::none(), "dtype"_a = nb::none(), "out"_a = nb::none(), "queue"_a = nb::none(),
        text);
  }
  for (const auto& [name, reduce] : {std::pair{"array_dot", &dot}, {"array_vdot", &vdot}}) {
    module.def(
        name,
        [reduce = reduce](nb::handle a, nb::handle b, nb::handle dtype, nb::handle queue) {
          return reduce(*ArrayOn(a, queue), *ArrayOn(b, queue),
                        {.dtype = to_dtype(dtype), .executor = executor_options()});
        },
        "a"_a, "b"_a, "dtype"_a = nb::none(), "queue"_a = nb::none(),
        "The sum of the products of all the elements.");
  }
}

const Bindings bindings(Stage::features, [](nb::module_& module) {
  auto array = nb::borrow<nb::class_<Array>>(nb::type<Array>());
  bind_operators(array);
  bind_methods(module, array);
  module.def("elementwise", apply<nb::args>, "formula"_a, "operands"_a, "out"_a = nb::none(),
             "dtype"_a = nb::none(), "queue"_a = nb::none(),
             "Evaluates a formula such as 'a*sin(b) + c', whose names are the operands in order.");
  module.def("unary_function", [](const std::string& name, const std::string& formula) {
    return nb::cpp_function(
        [formula](nb::handle a, nb::handle queue, nb::handle out) {
          return object_from([&] { return apply(formula, std::array{a}, out, nb::none(), queue); });
        },
        nb::name(name.c_str()), "a"_a, "queue"_a = nb::none(), "out"_a = nb::none(),
        (formula + ", for each element.").c_str());
  });
  module.def("binary_function", [](const std::string& name, const std::string& formula) {
    return nb::cpp_function(
        [formula](nb::handle a, nb::handle b, nb::handle queue, nb::handle out) {
          return object_from(
              [&] { return apply(formula, std::array{a, b}, out, nb::none(), queue); });
        },
        nb::name(name.c_str()), "a"_a, "b"_a, "queue"_a = nb::none(), "out"_a = nb::none(),
        (formula + ", for each element.").c_str());
  });
  module.def("arange", [](nb::handle queue, std::int64_t count, nb::handle start, nb::handle step,
                          nb::handle dtype) {
    return from_array(arange(to_queue(queue), count, required_number(start), required_number(step),
                             to_dtype(dtype), executor_options()),
                      queue);
  });
  module.def("numpy_dtype", [](nb::handle name) { return from_dtype(to_dtype(name)); });
  nb::class_<PhiloxGenerator>(module, "PhiloxGenerator")
      .def("__init__",
           [](PhiloxGenerator* self, std::uint64_t seed) {
             new (self) PhiloxGenerator(seed, executor_options());
           })
      .def(
          "fill_uniform",
          [](PhiloxGenerator& self, nb::handle object, nb::handle low, nb::handle high,
             nb::handle queue) {
            self.fill_uniform(*ArrayOn(object, queue), required_number(low), required_number(high));
          },
          "array"_a, "low"_a, "high"_a, "queue"_a.none())
      .def(
          "fill_normal",
          [](PhiloxGenerator& self, nb::handle object, double mean, double deviation,
             nb::handle queue) { self.fill_normal(*ArrayOn(object, queue), mean, deviation); },
          "array"_a, "mean"_a, "deviation"_a, "queue"_a.none());
});

}  // namespace
}  // namespace treadle::python
