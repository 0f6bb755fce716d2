#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "treadle/runtime/image.hpp"

namespace treadle {

struct Source;

namespace runtime {
class Binary;
class Entry;
}  // namespace runtime

/// One argument of a launch. It only points to what it is made from, which must last for the call.
struct LaunchArgument {
  enum class Kind : std::uint8_t { value, memory, image, written_image, local };
  Kind kind = Kind::value;
  const void* data = nullptr;  ///< The value's bytes, the Buffer or the Image.
  std::int64_t bytes = 0;      ///< The size of a value or of local memory; the offset in a buffer.

  [[nodiscard]] static LaunchArgument value(const void* data, std::int64_t bytes) {
    return {Kind::value, data, bytes};
  }
  /// `offset` is a multiple of `Device::offset_alignment`. A null buffer is a null pointer.
  [[nodiscard]] static LaunchArgument memory(const Buffer& buffer, std::int64_t offset = 0) {
    return {Kind::memory, &buffer, offset};
  }
  [[nodiscard]] static LaunchArgument image(const Image& image) { return {Kind::image, &image, 0}; }
  /// An image that the kernel writes, which on CUDA is a surface object.
  [[nodiscard]] static LaunchArgument written_image(const Image& image) {
    return {Kind::written_image, &image, 0};
  }
  /// For a `local` pointer of OpenCL C.
  [[nodiscard]] static LaunchArgument local(std::int64_t bytes) {
    return {Kind::local, nullptr, bytes};
  }
};

struct Grid {
  std::array<std::int64_t, 3> groups{1, 1, 1};  ///< Nothing runs if one is not positive.
  std::array<std::int64_t, 3> group_size{1, 1, 1};
  /// A rough count of one group's operations. On `cpu`, little work stays on the calling thread.
  std::int64_t work = std::int64_t{1} << 20;

  // For hand-written programs.
  int rank = 3;
  bool any_group_size = false;  ///< `groups` counts work items, and OpenCL forms the groups.
  std::array<std::int64_t, 3> offset{};  ///< OpenCL's global offset.
  std::int64_t shared_bytes = 0;         ///< CUDA's dynamic shared memory, besides the scratch.
};

/// The message for each fault number of a program, as in `lowered::Program::faults`.
using FaultMessages = std::shared_ptr<const std::vector<std::string>>;

/// An entry point of a module, which it keeps alive.
class Function {
 public:
  explicit Function(std::shared_ptr<runtime::Entry> entry) : entry_(std::move(entry)) {}

  /// With `faults`, the queue adds a fault word after the last argument. If the kernel sets it,
  /// the next wait throws Error with code `bounds` and that message.
  ///
  /// Throws Error for memory of another context, and for a grid or a group that is too large.
  /// The count and the sizes of the arguments are the caller's care. Allocates nothing.
  Event launch(const CommandQueue& queue, const Grid& grid,
               std::span<const LaunchArgument> arguments, const FaultMessages& faults = {}) const;
  /// The same, giving only what an event would be made from.
  std::shared_ptr<runtime::Marker> enqueue(const CommandQueue& queue, const Grid& grid,
                                           std::span<const LaunchArgument> arguments,
                                           const FaultMessages& faults) const;

  [[nodiscard]] const std::string& name() const;

  struct Resources {
    /// The most work items in a group, which the function's registers can hold below the device's.
    std::int64_t max_group_size = 0;
    std::int64_t local_bytes = 0;
    std::int64_t private_bytes = 0;  ///< Outside registers, for each work item.
    int registers = 0;               ///< On CUDA.
  };
  [[nodiscard]] const Resources& resources() const;
  [[nodiscard]] const std::shared_ptr<runtime::Entry>& entry() const { return entry_; }

 private:
  std::shared_ptr<runtime::Entry> entry_;
};

/// Compiled code, loaded on a device. Several threads may build at once.
class Module {
 public:
  /// Compiles, or takes the binary from the disk cache without starting a compiler.
  /// Throws Error with the compiler's log if the build fails, and if there is no compiler.
  Module(const Context& context, const Source& source);

  [[nodiscard]] const Context& context() const;
  /// One for each of the source's entry points, in order.
  [[nodiscard]] const std::vector<Function>& functions() const { return functions_; }
  /// Any function of the source. Throws Error if there is none of this name.
  [[nodiscard]] Function function(const std::string& name) const;
  /// The names of all its functions, where the driver tells them.
  [[nodiscard]] std::vector<std::string> names() const;
  /// What the compiler printed; empty for a binary from the cache.
  [[nodiscard]] const std::string& log() const;

 private:
  std::shared_ptr<runtime::Binary> binary_;
  std::vector<Function> functions_;
};

/// Whether NVRTC is installed. It needs no GPU.
[[nodiscard]] bool has_cuda_compiler();
/// Adds a folder of Python packages to the places where NVRTC is looked for, before its first use.
void add_package_folder(const std::string& folder);
/// The cubin of CUDA source for a compute capability such as 90, through the disk cache.
/// Needs no GPU. Throws Error as `Module` does.
[[nodiscard]] std::string compile_cuda(const Source& source, int compute_capability);

}  // namespace treadle
