#include <algorithm>
#include <unordered_set>

#include "emit/c_dialect.hpp"
#include "emit/dialects.hpp"
#include "support/format.hpp"

namespace treadle::printing {
namespace {

using lowered::Parameter;

/// What the host passes on or computes with: the kernel's arguments in order, then the rest.
std::vector<Parameter> host_parameters(const lowered::Program& program) {
  std::unordered_set<Symbol> loops;
  lowered::visit(program.host, [&](const lowered::Node& node) {
    if (const auto* loop = std::get_if<lowered::For>(&node)) {
      loops.insert(loop->iname);
    }
  });
  std::vector<Parameter> parameters;
  std::unordered_map<Symbol, std::size_t> places;
  for (const lowered::Launch& launch : program.launches) {
    for (const Parameter& parameter : launch.parameters) {
      if (loops.contains(parameter.name)) {
        continue;
      }
      const auto [place, is_new] = places.try_emplace(parameter.name, parameters.size());
      if (is_new) {
        parameters.push_back(parameter);
      }
      parameters[place->second].is_written |= parameter.is_written;
    }
  }
  return parameters;
}

/// The C function that starts the launches of `device`. It is the only launch of `host`.
class HostDialect final : public CDialect {
 public:
  HostDialect(const lowered::Program& host, const lowered::Program& device, const Source& source)
      : CDialect(host, {.exported = true}), device_(device), source_(source) {}

 private:
  [[nodiscard]] Backend backend() const { return device_.target.backend; }

  std::int64_t function(const lowered::Launch& launch, const std::string& function_name) override {
    std::vector<std::string> parameters;
    if (backend() == Backend::opencl) {
      define("driver", [] { return "#define CL_TARGET_OPENCL_VERSION 120\n#include <CL/cl.h>"; });
      parameters = {"cl_command_queue tr_queue", "const cl_kernel* tr_functions"};
    } else if (backend() == Backend::cuda) {
      define("driver", [] { return "#include <cuda.h>"; });
      parameters = {"CUstream tr_queue", "const CUfunction* tr_functions"};
    }
    for (const Parameter& parameter : launch.parameters) {
      const bool is_handle = backend() != Backend::cpu && parameter.kind != Parameter::Kind::value;
      parameters.push_back(is_handle
                               ? fmt::format("{} {}", handle_type(parameter), name(parameter.name))
                               : declaration(parameter));
    }
    if (backend() == Backend::cpu) {
      for (const EntryPoint& entry : source_.entry_points) {
        define("declaration " + entry.name, [&] { return entry.declaration; });
      }
    }
    open(fmt::format("int {}({})", function_name,
                     parameters.empty() ? "void" : fmt::to_string(fmt::join(parameters, ", "))));
    line("int tr_status = 0;");
    block(launch.body);
    line("return tr_status;");
    close();
    return 0;
  }

  [[nodiscard]] std::string_view handle_type(const Parameter& parameter) const {
    if (backend() == Backend::opencl) {
      return "cl_mem";
    }
    return parameter.kind == Parameter::Kind::image ? "CUtexObject" : "CUdeviceptr";
  }

  void statement(const lowered::Node& node) override {
    const auto* start = std::get_if<lowered::Start>(&node);
    if (start == nullptr) {
      CDialect::statement(node);
      return;
    }
    const lowered::Launch& launch = device_.launches[start->index];
    std::vector<std::string> arguments;
    arguments.reserve(launch.parameters.size());
    for (const Parameter& parameter : launch.parameters) {
      arguments.push_back(name(parameter.name));
    }
    if (backend() == Backend::cpu) {
      line(fmt::format("{}({});", source_.entry_points[start->index].name,
                       fmt::join(arguments, ", ")));
      return;
    }
    std::vector<std::string> groups;
    for (const Expr& count : launch.groups) {
      groups.push_back(count.null() ? "1" : index(count).text);
    }
    open();
    line(fmt::format("const long tr_groups[] = {{{}}};", fmt::join(groups, ", ")));
    open("if (tr_groups[0] > 0 && tr_groups[1] > 0 && tr_groups[2] > 0)");
    if (backend() == Backend::opencl) {
      enqueue_on_opencl(start->index, arguments);
    } else {
      launch_on_cuda(start->index, arguments);
    }
    close();
    close();
  }

  void attempt(std::string_view call) {
    line(fmt::format("if ((tr_status = {}) != 0) return tr_status;", call));
  }

  void enqueue_on_opencl(std::size_t number, const std::vector<std::string>& arguments) {
    const auto& size = device_.launches[number].group_size;
    line(fmt::format("const size_t tr_size[] = {{{}}};", fmt::join(size, ", ")));
    line(fmt::format(
        "const size_t tr_items[] = {{{} * tr_groups[0], {} * tr_groups[1], {} * tr_groups[2]}};",
        size[0], size[1], size[2]));
    for (std::size_t k = 0; k < arguments.size(); ++k) {
      attempt(fmt::format("clSetKernelArg(tr_functions[{0}], {1}, sizeof {2}, &{2})", number, k,
                          arguments[k]));
    }
    attempt(fmt::format(
        "clEnqueueNDRangeKernel(tr_queue, tr_functions[{}], 3, 0, tr_items, tr_size, 0, 0, 0)",
        number));
  }

  void launch_on_cuda(std::size_t number, const std::vector<std::string>& arguments) {
    const std::int64_t shared_bytes = source_.entry_points[number].scratch_bytes;
    std::string pointers;
    for (const std::string& argument : arguments) {
      pointers += fmt::format("(void*)&{}, ", argument);
    }
    line(fmt::format("void* tr_arguments[] = {{{}0}};", pointers));
    if (shared_bytes > 0) {
      attempt(
          fmt::format("cuFuncSetAttribute(tr_functions[{}], "
                      "CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, {})",
                      number, shared_bytes));
    }
    attempt(fmt::format(
        "cuLaunchKernel(tr_functions[{}], tr_groups[0], tr_groups[1], tr_groups[2], {}, {}, "
        "tr_queue, tr_arguments, 0)",
        number, fmt::join(device_.launches[number].group_size, ", "), shared_bytes));
  }

  const lowered::Program& device_;
  const Source& source_;
};

}  // namespace

std::string emit_host(const lowered::Program& program, const Source& source) {
  KernelEditor without_preambles;
  without_preambles.settings().name = program.kernel.name();
  const lowered::Program host{.kernel = without_preambles.finish(),
                              .target = named_target("c"),
                              .offset_type = program.offset_type,
                              .launches = {{.name = "launch_" + program.kernel.name(),
                                            .parameters = host_parameters(program),
                                            .body = program.host}}};
  return HostDialect(host, program, source).print().text;
}

}  // namespace treadle::printing
