#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "treadle/runtime/module.hpp"

/// Hand-written OpenCL C and CUDA.
namespace treadle {

/// The argument for a `local` pointer of OpenCL C.
struct LocalMemory {
  std::int64_t bytes = 0;
};

[[nodiscard]] inline LaunchArgument as_argument(const Buffer& buffer) {
  return LaunchArgument::memory(buffer);
}
/// A pointer to its first element; the kernel must know its strides.
[[nodiscard]] inline LaunchArgument as_argument(const Array& array) {
  return LaunchArgument::memory(array.buffer(), array.offset());
}
[[nodiscard]] inline LaunchArgument as_argument(const Image& image) {
  return LaunchArgument::image(image);
}
[[nodiscard]] inline LaunchArgument as_argument(const LocalMemory& local) {
  return LaunchArgument::local(local.bytes);
}
template <class T>
  requires std::is_trivially_copyable_v<T>
[[nodiscard]] LaunchArgument as_argument(const T& value) {
  return LaunchArgument::value(&value, sizeof value);
}

/// The grid for OpenCL's global and local sizes. With no local size, the driver chooses one.
/// Throws Error unless they have the same one to three axes and the local size divides the global.
[[nodiscard]] Grid opencl_grid(const Shape& global_size, const Shape& local_size = {});
/// The grid for CUDA's `<<<grid, block, shared_bytes>>>`.
[[nodiscard]] Grid cuda_grid(const Shape& grid, const Shape& block, std::int64_t shared_bytes = 0);

/// A function of a hand-written program, whose launches are checked against its parameters.
class ProgramKernel {
 public:
  explicit ProgramKernel(Function function);

  /// Throws Error for a wrong count, kind or size of arguments, as far as the driver tells them,
  /// and as `Function::launch` does.
  Event launch(const CommandQueue& queue, const Grid& grid,
               std::span<const LaunchArgument> arguments) const;

  /// Each argument is a Buffer, an Array, an Image, LocalMemory or a value of the parameter's size.
  template <class... Arguments>
  Event operator()(const CommandQueue& queue, const Grid& grid,
                   const Arguments&... arguments) const {
    return launch(queue, grid,
                  std::array<LaunchArgument, sizeof...(Arguments)>{as_argument(arguments)...});
  }

  [[nodiscard]] const Function& function() const { return function_; }
  /// Nothing if the driver does not tell.
  [[nodiscard]] std::optional<std::size_t> num_args() const;
  /// The type of a parameter that is passed by value; unknown if the driver does not tell.
  [[nodiscard]] DType type_of(std::size_t position) const;

 private:
  struct Signature;
  Function function_;
  std::shared_ptr<const Signature> signature_;
};

/// OpenCL C on an OpenCL device, or CUDA on a CUDA device.
class Program {
 public:
  Program(Context context, std::string source)
      : context_(std::move(context)), source_(std::move(source)) {}

  /// Compiles through the disk cache. Throws Error with the compiler's log if that fails, and on
  /// `cpu`, which runs only generated kernels.
  Program& build(const std::vector<std::string>& options = {});

  /// Throws Error if the program is not built or has no such kernel.
  [[nodiscard]] ProgramKernel kernel(const std::string& name) const;
  /// Empty on CUDA, whose driver does not tell.
  [[nodiscard]] std::vector<std::string> kernel_names() const;
  [[nodiscard]] const std::string& log() const { return built().log(); }
  [[nodiscard]] const Context& context() const { return context_; }

 private:
  [[nodiscard]] const Module& built() const;

  Context context_;
  std::string source_;
  std::optional<Module> module_;
};

namespace cuda {

struct SourceOptions {
  std::vector<std::string> options{};
  bool no_extern_c = false;  ///< Otherwise the source is wrapped in `extern "C"`, as in PyCUDA.
};

/// CUDA source, built at once. Throws Error as `Program::build` does, and for another device.
class SourceModule {
 public:
  SourceModule(const Context& context, const std::string& source,
               const SourceOptions& options = {});
  [[nodiscard]] ProgramKernel get_function(const std::string& name) const {
    return program_.kernel(name);
  }

 private:
  Program program_;
};

}  // namespace cuda
}  // namespace treadle
