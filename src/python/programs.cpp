#include <fmt/format.h>
#include <nanobind/stl/string.h>

#include <algorithm>
#include <variant>
#include <vector>

#include "python/call.hpp"
#include "python/convert.hpp"
#include "python/runtime.hpp"
#include "treadle/emit/emit.hpp"
#include "treadle/runtime/program.hpp"
#include "treadle/support/error.hpp"

namespace treadle::python {
namespace {

using namespace nb::literals;

struct PythonKernel {
  ProgramKernel kernel;
  std::vector<DType> scalar_types{};  ///< From `set_scalar_arg_dtypes`.
  nb::object arguments = nb::none();  ///< From `set_args`.

  [[nodiscard]] DType type_of(std::size_t k) const {
    return k < scalar_types.size() && scalar_types[k].known() ? scalar_types[k] : kernel.type_of(k);
  }
};

/// The arguments of one launch, with the copies and views that they point to.
class Converted {
 public:
  Converted(const PythonKernel& kernel, const CommandQueue& queue, const nb::tuple& objects)
      : kernel_(kernel), queue_(queue), count_(objects.size()) {
    arguments.reserve(count_);
    for (const nb::handle object : objects) {
      arguments.push_back(convert(object));
    }
  }

  std::vector<LaunchArgument> arguments;

 private:
  template <class T>
  const T& hold(T value) {
    held_.reserve(count_);  // So that nothing moves afterwards.
    return std::get<T>(held_.emplace_back(std::move(value)));
  }

  LaunchArgument by_value(const Number& number) {
    const std::size_t k = arguments.size();
    const bool is_stated = k < kernel_.scalar_types.size() && kernel_.scalar_types[k].known();
    if (number.is_weak() && !kernel_.type_of(k).known()) {
      throw Error(ErrorCode::argument_type,
                  fmt::format("argument {} of kernel '{}' is a Python number, which has no size",
                              k + 1, kernel_.kernel.function().name()),
                  "pass a buffer, or a typed number such as np.int32(n)");
    }
    const Number& held =
        hold(number.is_weak() || is_stated ? number.as(kernel_.type_of(k)) : number);
    return LaunchArgument::value(held.data(), held.dtype().bytes());
  }

  LaunchArgument convert(nb::handle object) {
    if (const auto* buffer = instance_of<Buffer>(object)) {
      static_cast<void>(buffer->context());  // Refuses one that was released.
      return as_argument(*buffer);
    }
    if (const auto* array = instance_of<Array>(object)) {
      return as_argument(*array);
    }
    if (const auto number = scalar_of(object)) {
      return by_value(*number);
    }
    if (const auto* local = instance_of<LocalMemory>(object)) {
      return as_argument(*local);
    }
    if (auto buffer = object.is_none() ? Buffer() : to_buffer(object, queue_)) {
      return as_argument(hold(*std::move(buffer)));
    }
    if (auto image = to_image(object, queue_)) {
      return as_argument(hold(*std::move(image)));
    }
    if (auto array = to_array(object, queue_); array && array->origin != Origin::numpy) {
      return as_argument(hold(std::move(array->array)));
    }
    refuse_type(
        fmt::format("a buffer, an array on the device or a number as argument {} of kernel '{}'",
                    arguments.size() + 1, kernel_.kernel.function().name()),
        object);
  }

  const PythonKernel& kernel_;
  const CommandQueue& queue_;
  std::size_t count_;
  std::vector<std::variant<Number, Buffer, Image, Array>> held_;
};

Event launch(const PythonKernel& self, const CommandQueue& queue, const Grid& grid,
             const nb::tuple& objects) {
  const Converted converted(self, queue, objects);
  // An OpenCL driver may compile or run the kernel within the call.
  const Unlocked unlocked(queue.backend() == Backend::opencl);
  return self.kernel.launch(queue, grid, converted.arguments);
}

nb::object launch_opencl(const PythonKernel& self, nb::handle queue, nb::handle global_size,
                         nb::handle local_size, const nb::args& objects, nb::handle offset,
                         nb::handle wait_for, bool counts_groups, bool) {
  const CommandQueue chosen = to_queue(queue);
  chosen.wait_for(to_events(wait_for));
  Shape global = to_shape(global_size);
  Shape local = local_size.is_none() ? Shape() : to_shape(local_size);
  if (counts_groups && !local.empty()) {
    global.resize(std::max(global.size(), local.size()), 1);
    local.resize(global.size(), 1);
    std::ranges::transform(global, local, global.begin(), std::multiplies());
  }
  Grid grid = opencl_grid(global, local);
  if (!offset.is_none()) {
    Shape start = to_shape(offset);
    start.resize(grid.offset.size());
    std::ranges::copy(start, grid.offset.begin());
  }
  return from_event(launch(self, chosen, grid, objects), queue);
}

/// PyCUDA's call, apart from the kernel so that it has the same cost and its own signature.
struct CudaFunction : PythonKernel {
  CommandQueue queue;
};

void launch_cuda(const CudaFunction& self, const nb::args& objects, nb::handle block,
                 nb::handle grid, std::int64_t shared, nb::handle stream) {
  launch(self, stream.is_none() ? self.queue : to_queue(stream),
         cuda_grid(grid.is_none() ? Shape{1} : to_shape(grid), to_shape(block), shared), objects);
}

void bind_kernels(nb::module_& module) {
  using Self = const PythonKernel&;
  nb::class_<LocalMemory>(module, "LocalMemory", "The argument for a `local` pointer, in bytes.")
      .def(
          "__init__",
          [](LocalMemory* self, nb::handle size) { new (self) LocalMemory{to_integer(size)}; },
          "size"_a)
      .def_ro("size", &LocalMemory::bytes);
  nb::class_<PythonKernel>(module, "ProgramKernel", "A function of a hand-written program.")
      .def("__call__", launch_opencl, "queue"_a, "global_size"_a, "local_size"_a.none(), "args"_a,
           "global_offset"_a = nb::none(), "wait_for"_a = nb::none(), "g_times_l"_a = false,
           "allow_empty_ndrange"_a = true)
      .def(
          "set_scalar_arg_dtypes",
          [](PythonKernel& self, nb::handle types) {
            self.scalar_types.clear();
            for (const nb::handle type : nb::tuple(types)) {
              self.scalar_types.push_back(to_dtype(type));
            }
          },
          "Numbers are converted to these types; None leaves an argument as it is.")
      .def("set_args",
           [](PythonKernel& self, const nb::args& objects) { self.arguments = objects; })
      .def_ro("args", &PythonKernel::arguments)
      .def("get_work_group_info",
           [](nb::handle self, nb::handle key, nb::handle) { return nb::getattr(self, key); })
      .def_prop_ro("function_name", [](Self self) { return self.kernel.function().name(); })
      .def_prop_ro("num_args", [](Self self) { return self.kernel.num_args().value_or(0); })
      .def_prop_ro("work_group_size",
                   [](Self self) { return self.kernel.function().resources().max_group_size; })
      .def_prop_ro("local_mem_size",
                   [](Self self) { return self.kernel.function().resources().local_bytes; })
      .def_prop_ro("private_mem_size",
                   [](Self self) { return self.kernel.function().resources().private_bytes; })
      .def_prop_ro("num_regs",
                   [](Self self) { return self.kernel.function().resources().registers; });
  nb::class_<CudaFunction, PythonKernel>(module, "CudaFunction", "A function of a CUDA module.")
      .def("__call__", launch_cuda, "args"_a, "block"_a, "grid"_a = nb::none(), "shared"_a = 0,
           "stream"_a = nb::none());
}

const Bindings bindings(Stage::features, [](nb::module_& module) {
  bind_kernels(module);
  nb::class_<Program>(module, "Program", "Hand-written source on a device.")
      .def("__init__",
           [](Program* self, nb::handle context, const std::string& source) {
             new (self) Program(to_context(context), source);
           })
      .def("build",
           [](Program& self, nb::handle options) {
             const std::vector<std::string> flags = to_texts(options);
             Program built = self;
             {
               const Unlocked unlocked;
               built.build(flags);
             }
             self = std::move(built);
           })
      .def("kernel", [](const Program& self,
                        const std::string& name) { return PythonKernel{self.kernel(name)}; })
      .def_prop_ro(
          "kernel_names",
          [](const Program& self) { return fmt::to_string(fmt::join(self.kernel_names(), ";")); })
      .def_prop_ro("log", &Program::log)
      .def_prop_ro("context", &Program::context, nb::rv_policy::copy);
  nb::class_<cuda::SourceModule>(module, "SourceModule", "CUDA source, built.")
      .def("__init__",
           [](cuda::SourceModule* self, nb::handle queue, const std::string& source,
              nb::handle options, bool no_extern_c) {
             const Context context = to_context(queue);
             const cuda::SourceOptions chosen{to_texts(options), no_extern_c};
             const Unlocked unlocked;
             new (self) cuda::SourceModule(context, source, chosen);
           })
      .def("get_function",
           [](const cuda::SourceModule& self, const std::string& name, nb::handle queue) {
             return CudaFunction{{self.get_function(name)}, to_queue(queue)};
           });
  module.def("has_cuda_compiler", has_cuda_compiler,
             "Whether NVRTC is installed. It needs no GPU.");
  module.def("compile_cuda", [](const std::string& text, int capability, bool is_specific,
                                nb::handle options) {
    const Source source{
        .text = text, .compiler_flags = to_texts(options), .architecture_specific = is_specific};
    const std::string cubin = [&] {
      const Unlocked unlocked;
      return compile_cuda(source, capability);
    }();
    return nb::bytes(cubin.data(), cubin.size());
  });
  module.def("default_queue", to_queue, "device"_a.none(),
             "The queue that stands in for a device's name or a context.");
});

}  // namespace
}  // namespace treadle::python
