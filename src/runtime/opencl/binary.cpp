#include <fmt/format.h>

#include <algorithm>
#include <sstream>

#include "runtime/build.hpp"
#include "runtime/opencl/api.hpp"
#include "treadle/emit/emit.hpp"
#include "treadle/support/error.hpp"

namespace treadle::runtime::opencl {
namespace {

using OwnedProgram = Owned<cl_program, &Api::ReleaseProgram>;

constexpr std::string_view tell_parameters = "-cl-kernel-arg-info ";

class ClBinary final : public Binary {
 public:
  ClBinary(Context owner, const Source& source)
      : Binary(std::move(owner)),
        device_(id_of(context.device())),
        flags_(fmt::format("{}{}", tell_parameters, fmt::join(source.compiler_flags, " "))) {
    dump(source, "cl", source.text);
    const Device& device = context.device();
    const auto key =
        key_for(source, fmt::format("{}\n{}\n{}\n{}", device.platform->version, device.name,
                                    device.version, device.driver_version));
    const auto cached = key ? load_cached(*key) : std::nullopt;
    const bool is_hand_written = source.entry_points.empty();
    if (cached && !cached->empty() && load(*cached) && (!is_hand_written || tells_parameters())) {
      return;
    }
    compile(source.text);
    // Asking PoCL for a binary makes it compile every kernel once more. An empty entry puts that
    // off until the source has shown that it comes back.
    const bool is_dear = is_pocl(device);
    if (key && caching_enabled()) {
      store_cached(*key, is_dear && !cached ? std::string() : binary());
    }
  }

  std::shared_ptr<Entry> find(const std::string& name, std::int64_t /*scratch_bytes*/) override {
    if (const auto all = names(); std::ranges::find(all, name) == all.end()) {
      return nullptr;
    }
    auto entry = std::make_shared<KernelEntry>(context, name);
    entry->kernel.reset(create("make a kernel", cl().CreateKernel, program_.get(), name.c_str()));
    const auto size = [&](cl_kernel_work_group_info key) {
      return static_cast<std::int64_t>(
          info<cl_ulong>(cl().GetKernelWorkGroupInfo, entry->kernel.get(), device_, key));
    };
    // NVIDIA's driver answers 256 for every kernel, and runs larger groups all the same.
    const bool is_truthful = !context.device().vendor.starts_with("NVIDIA");
    entry->resources = {.max_group_size = is_truthful ? size(CL_KERNEL_WORK_GROUP_SIZE)
                                                      : context.target().max_group_size,
                        .local_bytes = size(CL_KERNEL_LOCAL_MEM_SIZE),
                        .private_bytes = size(CL_KERNEL_PRIVATE_MEM_SIZE)};
    return entry;
  }

  [[nodiscard]] std::vector<std::string> names() const override {
    std::istringstream list(
        info<std::string>(cl().GetProgramInfo, program_.get(), CL_PROGRAM_KERNEL_NAMES));
    std::vector<std::string> all;
    for (std::string name; std::getline(list, name, ';');) {
      all.push_back(name);
    }
    return all;
  }

 private:
  cl_int build() {
    return cl().BuildProgram(program_.get(), 1, &device_, flags_.c_str(), nullptr, nullptr);
  }

  /// False if the driver does not take the binary.
  bool load(const std::string& binary) {
    const auto* bytes = reinterpret_cast<const unsigned char*>(binary.data());
    const std::size_t size = binary.size();
    cl_int status = CL_SUCCESS;
    program_.reset(cl().CreateProgramWithBinary(context_of(context), 1, &device_, &size, &bytes,
                                                nullptr, &status));
    return status == CL_SUCCESS && build() == CL_SUCCESS;
  }

  /// A program that was built from a binary need not, and its calls would then go unchecked.
  bool tells_parameters() {
    for (const std::string& name : names()) {
      if (const auto all = find(name, 0)->parameters(); all && !all->empty()) {
        return all->front().kind.has_value();
      }
    }
    return true;
  }

  void compile(const std::string& text) {
    const char* start = text.c_str();
    program_.reset(create("take the source", cl().CreateProgramWithSource, context_of(context), 1U,
                          &start, nullptr));
    const cl_int status = build();
    log =
        info<std::string>(cl().GetProgramBuildInfo, program_.get(), device_, CL_PROGRAM_BUILD_LOG);
    // With that option, NVIDIA's driver writes invalid PTX for a kernel that has no parameters.
    if (status != CL_SUCCESS && log.find("ptxas") != std::string::npos &&
        flags_.starts_with(tell_parameters)) {
      flags_.erase(0, tell_parameters.size());
      compile(text);
      return;
    }
    if (status == CL_INVALID_BUILD_OPTIONS) {
      log += fmt::format("\ninvalid build options: {}", flags_);
    } else if (status != CL_BUILD_PROGRAM_FAILURE) {
      check(status, "build a program");
    }
    if (status != CL_SUCCESS) {
      throw_build_failure(fmt::format("the OpenCL compiler of '{}'", context.device().id), log);
    }
  }

  [[nodiscard]] std::string binary() const {
    const auto devices =
        info<std::vector<void*>>(cl().GetProgramInfo, program_.get(), CL_PROGRAM_DEVICES);
    const auto sizes = info<std::vector<std::size_t>>(cl().GetProgramInfo, program_.get(),
                                                      CL_PROGRAM_BINARY_SIZES);
    std::vector<std::string> binaries(sizes.size());
    std::vector<char*> places;
    for (std::size_t k = 0; k < sizes.size(); ++k) {
      binaries[k].resize(sizes[k]);
      places.push_back(binaries[k].data());
    }
    const std::size_t own = std::ranges::find(devices, device_) - devices.begin();
    const cl_int status =
        cl().GetProgramInfo(program_.get(), CL_PROGRAM_BINARIES, places.size() * sizeof(char*),
                            static_cast<void*>(places.data()), nullptr);
    return status == CL_SUCCESS && own < binaries.size() ? binaries[own] : std::string();
  }

  cl_device_id device_;
  std::string flags_;
  OwnedProgram program_;
};

}  // namespace

std::optional<std::vector<Entry::Parameter>> KernelEntry::parameters() const {
  using Kind = LaunchArgument::Kind;
  std::vector<Parameter> all(info<cl_uint>(cl().GetKernelInfo, kernel.get(), CL_KERNEL_NUM_ARGS));
  for (cl_uint k = 0; k < all.size(); ++k) {
    cl_kernel_arg_address_qualifier space = 0;
    if (cl().GetKernelArgInfo(kernel.get(), k, CL_KERNEL_ARG_ADDRESS_QUALIFIER, sizeof space,
                              &space, nullptr) != CL_SUCCESS) {
      break;
    }
    all[k].type =
        info<std::string>(cl().GetKernelArgInfo, kernel.get(), k, CL_KERNEL_ARG_TYPE_NAME);
    const bool is_image =
        all[k].type.find("image") != std::string::npos && all[k].type.ends_with("_t");
    all[k].kind = is_image                                 ? Kind::image
                  : space == CL_KERNEL_ARG_ADDRESS_LOCAL   ? Kind::local
                  : space == CL_KERNEL_ARG_ADDRESS_PRIVATE ? Kind::value
                                                           : Kind::memory;
  }
  return all;
}

std::shared_ptr<Binary> build(const Context& context, const Source& source) {
  return std::make_shared<ClBinary>(context, source);
}

}  // namespace treadle::runtime::opencl
