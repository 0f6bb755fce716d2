#include "treadle/runtime/program.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "runtime/driver.hpp"
#include "treadle/emit/emit.hpp"
#include "treadle/support/error.hpp"

namespace treadle {
namespace {

using Kind = LaunchArgument::Kind;
using Parameter = runtime::Entry::Parameter;

std::string describe(Kind kind, std::int64_t bytes) {
  switch (kind) {
    case Kind::value:
      return bytes > 0 ? fmt::format("a value of {} bytes", bytes) : "a value";
    case Kind::memory:
      return "a buffer";
    case Kind::local:
      return "LocalMemory";
    default:
      return "an image";
  }
}

bool fits(const Parameter& parameter, const LaunchArgument& argument) {
  const Kind kind = argument.kind == Kind::written_image ? Kind::image : argument.kind;
  const std::int64_t bytes = kind == Kind::value ? argument.bytes : std::int64_t{sizeof(void*)};
  return parameter.kind.value_or(kind) == kind &&
         (parameter.bytes == 0 || parameter.bytes == bytes);
}

void check_sizes(std::string_view what, const Shape& sizes, std::int64_t least) {
  if (sizes.empty() || sizes.size() > 3 || std::ranges::min(sizes) < least) {
    throw Error(ErrorCode::argument_value,
                fmt::format("the {} is ({})", what, fmt::join(sizes, ", ")),
                fmt::format("give one to three numbers of at least {}", least));
  }
}

const Context& expect_cuda(const Context& context) {
  if (context.device().backend() != Backend::cuda) {
    throw Error(ErrorCode::device,
                fmt::format("CUDA source does not run on device '{}'", context.device().id));
  }
  return context;
}

}  // namespace

Grid opencl_grid(const Shape& global_size, const Shape& local_size) {
  check_sizes("global size", global_size, 0);
  Grid grid{.rank = static_cast<int>(global_size.size()), .any_group_size = local_size.empty()};
  std::ranges::copy(global_size, grid.groups.begin());
  if (local_size.empty()) {
    return grid;
  }
  check_sizes("local size", local_size, 1);
  if (!std::ranges::equal(global_size, local_size,
                          [](auto all, auto one) { return all % one == 0; })) {
    throw Error(ErrorCode::argument_value,
                fmt::format("work groups of local size ({}) do not divide the global size ({})",
                            fmt::join(local_size, ", "), fmt::join(global_size, ", ")),
                "round the global size up and guard the kernel, or use a smaller group");
  }
  std::ranges::copy(local_size, grid.group_size.begin());
  std::ranges::transform(global_size, local_size, grid.groups.begin(), std::divides());
  return grid;
}

Grid cuda_grid(const Shape& grid, const Shape& block, std::int64_t shared_bytes) {
  check_sizes("grid", grid, 0);
  check_sizes("block", block, 1);
  Grid result{.shared_bytes = std::max<std::int64_t>(shared_bytes, 0)};
  std::ranges::copy(grid, result.groups.begin());
  std::ranges::copy(block, result.group_size.begin());
  return result;
}

struct ProgramKernel::Signature {
  std::vector<Parameter> parameters;
  std::vector<DType> types;
};

ProgramKernel::ProgramKernel(Function function) : function_(std::move(function)) {
  if (auto parameters = function_.entry()->parameters()) {
    Signature signature{*std::move(parameters)};
    for (Parameter& parameter : signature.parameters) {
      const auto type = parameter.kind == Kind::value ? parse_dtype(parameter.type) : std::nullopt;
      signature.types.push_back(type.value_or(DType{}));
      parameter.bytes = type ? type->bytes() : parameter.bytes;
    }
    signature_ = std::make_shared<Signature>(std::move(signature));
  }
}

std::optional<std::size_t> ProgramKernel::num_args() const {
  return signature_ ? std::optional(signature_->parameters.size()) : std::nullopt;
}

DType ProgramKernel::type_of(std::size_t position) const {
  return position < num_args().value_or(0) ? signature_->types[position] : DType{};
}

Event ProgramKernel::launch(const CommandQueue& queue, const Grid& grid,
                            std::span<const LaunchArgument> arguments) const {
  if (num_args().value_or(arguments.size()) != arguments.size()) {
    throw Error(ErrorCode::argument_type,
                fmt::format("kernel '{}' takes {} arguments, but {} were given", function_.name(),
                            signature_->parameters.size(), arguments.size()));
  }
  for (std::size_t k = 0; k < num_args().value_or(0); ++k) {
    if (const Parameter& parameter = signature_->parameters[k]; !fits(parameter, arguments[k])) {
      throw Error(
          ErrorCode::argument_type,
          fmt::format("argument {} of kernel '{}' must be {}{}, but is {}", k + 1, function_.name(),
                      describe(parameter.kind.value_or(Kind::value), parameter.bytes),
                      parameter.type.empty() ? "" : fmt::format(" ({})", parameter.type),
                      describe(arguments[k].kind, arguments[k].bytes)),
          "give each argument the type of its parameter, as in np.int32(n)");
    }
  }
  return function_.launch(queue, grid, arguments);
}

Program& Program::build(const std::vector<std::string>& options) {
  if (context_.device().backend() == Backend::cpu) {
    throw Error(ErrorCode::unsupported, "hand-written programs do not run on the 'cpu' device",
                "use an OpenCL device (apt install pocl-opencl-icd gives one for the processor)");
  }
  module_.emplace(context_,
                  Source{.text = source_,
                         .compiler_flags = options,
                         .architecture_specific = context_.target().compute_capability == 90});
  return *this;
}

const Module& Program::built() const {
  if (!module_) {
    throw Error(ErrorCode::argument_value, "the program is not built", "call build() first");
  }
  return *module_;
}

ProgramKernel Program::kernel(const std::string& name) const {
  return ProgramKernel(built().function(name));
}

std::vector<std::string> Program::kernel_names() const { return built().names(); }

cuda::SourceModule::SourceModule(const Context& context, const std::string& source,
                                 const SourceOptions& options)
    : program_(expect_cuda(context),
               options.no_extern_c ? source
                                   : fmt::format("extern \"C\" {{\n#line 1\n{}\n}}\n", source)) {
  program_.build(options.options);
}

}  // namespace treadle
