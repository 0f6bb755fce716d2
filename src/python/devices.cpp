#include <fmt/format.h>
#include <nanobind/stl/string.h>

#include <algorithm>

#include "python/convert.hpp"
#include "python/runtime.hpp"
#include "runtime/driver.hpp"
#include "treadle/runtime/cache.hpp"
#include "treadle/runtime/module.hpp"
#include "treadle/support/error.hpp"
#include "treadle/support/parallel.hpp"

namespace treadle::python {
namespace {

using namespace nb::literals;

// OpenCL's values, which PyOpenCL's constants have.
constexpr unsigned type_default = 1;
constexpr unsigned type_cpu = 2;
constexpr unsigned type_gpu = 4;
constexpr unsigned type_all = 0xFFFFFFFF;
constexpr unsigned profiling_enable = 2;

unsigned type_of(const Device& device) { return device.target.is_gpu ? type_gpu : type_cpu; }

template <class T>
nb::list list_of(const std::vector<const T*>& items) {
  nb::list list;
  for (const T* item : items) {
    list.append(nb::cast(item, nb::rv_policy::reference));
  }
  return list;
}

std::vector<const Device*> devices_of_type(const Platform& platform, unsigned type) {
  std::vector<const Device*> devices = platform.devices;
  std::erase_if(devices,
                [&](const Device* one) { return (type & (type_of(*one) | type_default)) == 0; });
  return devices;
}

const std::vector<const Platform*>& opencl_platforms() {
  const auto& platforms = get_platforms(Backend::opencl);
  return platforms.empty() ? get_platforms(Backend::cpu) : platforms;
}

Context make_context(nb::handle devices, nb::handle type) {
  if (devices.is_none() && type.is_none()) {
    return create_some_context();
  }
  if (devices.is_none()) {
    for (const Platform* platform : opencl_platforms()) {
      if (const auto found = devices_of_type(*platform, nb::cast<unsigned>(type)); !found.empty()) {
        return Context(*found.front());
      }
    }
    throw Error(ErrorCode::device, "there is no device of that type",
                "'treadle devices' lists them");
  }
  if (!nb::isinstance<nb::list>(devices) && !nb::isinstance<nb::tuple>(devices)) {
    return to_context(devices);
  }
  if (nb::len(devices) != 1) {
    throw Error(ErrorCode::unsupported,
                fmt::format("a context has one device, not {}", nb::len(devices)),
                "make a context for each device");
  }
  return to_context(devices[0]);
}

void bind_hardware(nb::module_& module) {
  const auto get_info = [](nb::handle self, nb::handle key) { return nb::getattr(self, key); };
  nb::class_<Platform> platform(module, "Platform", "Devices that share a driver.");
  nb::class_<Device> device(module, "Device", "A processor that runs kernels. Sizes are in bytes.");
  compare_by(platform, [](const Platform& self) { return &self; });
  platform.def_ro("name", &Platform::name)
      .def_ro("vendor", &Platform::vendor)
      .def_ro("version", &Platform::version)
      .def("get_info", get_info)
      .def(
          "get_devices",
          [](const Platform& self, unsigned type) { return list_of(devices_of_type(self, type)); },
          "device_type"_a = type_all)
      .def("__repr__",
           [](const Platform& self) { return fmt::format("<treadle.Platform '{}'>", self.name); });

  compare_by(device, [](const Device& self) { return &self; });
  using Text = std::string Device::*;
  for (const auto& [name, field] : std::initializer_list<std::pair<const char*, Text>>{
           {"id", &Device::id},
           {"name", &Device::name},
           {"vendor", &Device::vendor},
           {"version", &Device::version},
           {"driver_version", &Device::driver_version},
           {"extensions", &Device::extensions}}) {
    device.def_ro(name, field);
  }
  using Measure = std::int64_t (*)(const Device&);
  using D = const Device&;
  using Size = std::int64_t;
  for (const auto& [name, measure] : std::initializer_list<std::pair<const char*, Measure>>{
           {"type", [](D self) -> Size { return type_of(self); }},
           {"int_ptr", [](D self) -> Size { return self.handle; }},
           {"max_compute_units", [](D self) -> Size { return self.target.cores; }},
           {"max_clock_frequency", [](D self) -> Size { return self.max_clock_frequency; }},
           {"max_work_group_size", [](D self) -> Size { return self.target.max_group_size; }},
           {"max_work_item_dimensions", [](D) -> Size { return 3; }},
           {"warp_size", [](D self) -> Size { return self.target.warp_size; }},
           {"compute_capability", [](D self) -> Size { return self.target.compute_capability; }},
           {"address_bits", [](D) -> Size { return 8 * sizeof(void*); }},
           {"mem_base_addr_align", [](D self) { return 8 * self.offset_alignment; }},
           {"global_mem_size", [](D self) { return self.global_mem_size; }},
           {"global_mem_cache_size",
            [](D self) { return std::max(self.target.l2_bytes, self.target.l3_bytes); }},
           {"local_mem_size", [](D self) { return self.target.local_memory_bytes; }},
           {"max_mem_alloc_size", [](D self) { return self.max_mem_alloc_size; }},
           {"max_constant_buffer_size", [](D self) { return self.max_constant_buffer_size; }},
           {"image2d_max_width", [](D self) { return self.max_image2d[0]; }},
           {"image2d_max_height", [](D self) { return self.max_image2d[1]; }},
           {"image3d_max_width", [](D self) { return self.max_image3d[0]; }},
           {"image3d_max_height", [](D self) { return self.max_image3d[1]; }},
           {"image3d_max_depth", [](D self) { return self.max_image3d[2]; }}}) {
    device.def_prop_ro(name, measure);
  }
  device.def_ro("image_support", &Device::image_support)
      .def_prop_ro(
          "platform", [](D self) { return self.platform; }, nb::rv_policy::reference)
      .def_prop_ro(
          "backend", [](D self) { return self.id.substr(0, self.id.find(':')); },
          "'cpu', 'opencl' or 'cuda'.")
      .def_prop_ro("is_gpu", [](D self) { return self.target.is_gpu; })
      .def_prop_ro("has_float64", [](D self) { return self.target.has_float64; })
      .def_prop_ro("max_work_item_sizes",
                   [](D self) { return nb::list(from_shape(self.max_work_item_sizes)); })
      .def("get_info", get_info)
      .def("__repr__",
           [](D self) { return fmt::format("<treadle.Device '{}': {}>", self.id, self.name); });

  module.def(
      "get_platforms", [] { return list_of(opencl_platforms()); },
      "OpenCL's platforms, or that of 'cpu' where there is none.");
  module.def(
      "get_devices", [] { return list_of(get_devices()); }, "Every device of every back end.");
  module.def(
      "find_device", [](const std::string& name) { return &find_device(name); }, "name"_a = "",
      nb::rv_policy::reference, "The device of this name, such as 'cuda:1'; by default the best.");
  module.def("thread_count", thread_count, "How many threads the 'cpu' device uses.");
}

void bind_context(nb::module_& module) {
  nb::class_<Context> context(module, "Context", "One device and the memory on it.");
  compare_by(context, [](const Context& self) { return self.driver().get(); });
  context
      .def(
          "__init__",
          [](Context* self, nb::handle devices, nb::handle, nb::handle type) {
            new (self) Context(make_context(devices, type));
          },
          "devices"_a = nb::none(), "properties"_a = nb::none(), "dev_type"_a = nb::none())
      .def_prop_ro("device", &Context::device, nb::rv_policy::reference)
      .def_prop_ro("devices", [](const Context& self) { return list_of<Device>({&self.device()}); })
      .def_prop_ro("num_devices", [](const Context&) { return 1; })
      .def_prop_ro("int_ptr", [](const Context& self) { return from_pointer(self.handle()); })
      .def("__repr__", [](const Context& self) {
        return fmt::format("<treadle.Context on '{}'>", self.device().id);
      });
  module.def(
      "create_some_context", [](nb::handle, nb::handle) { return create_some_context(); },
      "interactive"_a = nb::none(), "answers"_a = nb::none(),
      "A context on an OpenCL device, or on 'cpu' where there is none. It asks nothing.");
}

void bind_events(nb::module_& module) {
  using Profile = Event::Profile;
  nb::class_<Profile>(module, "Profile", "Nanoseconds on the device's clock.")
      .def_ro("queued", &Profile::start)
      .def_ro("submit", &Profile::start)
      .def_ro("start", &Profile::start)
      .def_ro("end", &Profile::end);
  const nb::call_guard<nb::gil_scoped_release> unlocked;
  nb::class_<Event>(module, "Event", "The end of a command.")
      .def("wait", &Event::wait, unlocked)
      .def("is_complete", &Event::is_complete, unlocked)
      .def_prop_ro(
          "command_execution_status", [](const Event& self) { return self.is_complete() ? 0 : 1; },
          unlocked)
      .def_prop_ro("profile", &Event::profile, unlocked,
                   "The times of a command on a queue that profiles.")
      .def("get_profiling_info",
           [](nb::handle self, nb::handle key) { return nb::getattr(self.attr("profile"), key); });
  module.def("wait_for_events", [](nb::handle events) {
    const std::vector<Event> all = to_events(events);
    const Unlocked unlocked;
    std::ranges::for_each(all, &Event::wait);
  });
  module.def(
      "enqueue_marker",
      [](nb::handle queue, nb::handle wait_for) {
        const CommandQueue chosen = to_queue(queue);
        chosen.wait_for(to_events(wait_for));
        return from_event(chosen.marker(), queue);
      },
      "queue"_a, "wait_for"_a = nb::none(),
      "An event for the end of these events and the commands so far.");
}

void bind_queue(nb::module_& module) {
  const auto finish = [](const CommandQueue& self) {
    const Unlocked unlocked(self, 0);
    self.finish();
  };
  nb::class_<CommandQueue> queue(
      module, "CommandQueue",
      "Runs commands in order, on a context or on a device by name: 'cpu', 'cuda', 'cuda:1',\n"
      "'opencl', 'opencl:0:1'. The default is $TREADLE_DEVICE, else a GPU, else 'cpu'.",
      nb::is_weak_referenceable());
  compare_by(queue, [](const CommandQueue& self) { return self.stream().get(); });
  queue
      .def(
          "__init__",
          [](CommandQueue* self, nb::handle context, nb::handle device, nb::handle properties) {
            const bool profiles =
                !properties.is_none() && (nb::cast<unsigned>(properties) & profiling_enable) != 0;
            new (self) CommandQueue(to_context(context.is_none() ? device : context),
                                    {.profiling = profiles});
          },
          "context"_a = nb::none(), "device"_a = nb::none(), "properties"_a = nb::none())
      .def_static(
          "from_cuda_stream",
          [](nb::handle stream, nb::handle context) {
            return CommandQueue::from_cuda(to_context(context), to_pointer(stream));
          },
          "stream"_a, "context"_a = "cuda",
          "Borrows a CUDA stream, given as an integer, which must outlive the queue.")
      .def_prop_ro("context", &CommandQueue::context, nb::rv_policy::copy)
      .def_prop_ro("device", &CommandQueue::device, nb::rv_policy::reference)
      .def_prop_ro("int_ptr", [](const CommandQueue& self) { return from_pointer(self.handle()); })
      .def_prop_ro(
          "properties",
          [](const CommandQueue& self) { return self.options().profiling ? profiling_enable : 0; })
      .def("finish", finish, "Waits for every command, and raises a kernel's fault.")
      .def("flush", &CommandQueue::flush)
      .def("__enter__", [](nb::object self) { return self; })
      .def("__exit__", [=](const CommandQueue& self, const nb::args&) { finish(self); })
      .def("__repr__", [](const CommandQueue& self) {
        return fmt::format("<treadle.CommandQueue on '{}'>", self.device().id);
      });
}

const Bindings bindings(Stage::runtime, [](nb::module_& module) {
  bind_hardware(module);
  bind_context(module);
  bind_events(module);
  bind_queue(module);
  bind_buffers(module);
  bind_arrays(module);
  module.def(
      "set_caching_enabled",
      [](nb::handle flag) { set_caching_enabled(nb::cast<bool>(nb::bool_(flag))); }, "flag"_a,
      "Turns the disk cache on or off.");
  module.def("caching_enabled", caching_enabled);
  module.def("cache_directory", [] { return cache_directory().string(); });
  nb::module_::import_("atexit").attr("register")(
      nb::cpp_function(runtime::Stream::synchronize_all));
  for (const nb::handle folder : nb::module_::import_("sys").attr("path")) {
    if (std::string text; nb::try_cast(folder, text) && text.ends_with("-packages")) {
      add_package_folder(text);
    }
  }
});

}  // namespace
}  // namespace treadle::python
