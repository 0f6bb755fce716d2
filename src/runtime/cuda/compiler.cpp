#include <dlfcn.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <mutex>
#include <vector>

#include "runtime/build.hpp"
#include "runtime/cuda/api.hpp"
#include "support/environment.hpp"
#include "treadle/emit/emit.hpp"
#include "treadle/support/error.hpp"

namespace treadle {
namespace runtime::cuda {
namespace {

namespace fs = std::filesystem;

struct Nvrtc {
  using Size = Status (*)(Handle, std::size_t*);
  using Text = Status (*)(Handle, char*);
  Status (*version)(int*, int*) = nullptr;
  Status (*count_architectures)(int*) = nullptr;
  Status (*list_architectures)(int*) = nullptr;
  Status (*create)(Handle*, const char*, const char*, int, const char* const*,
                   const char* const*) = nullptr;
  Status (*compile)(Handle, int, const char* const*) = nullptr;
  Status (*destroy)(Handle*) = nullptr;
  const char* (*describe)(Status) = nullptr;
  Size log_size = nullptr, cubin_size = nullptr, ptx_size = nullptr;
  Text log = nullptr, cubin = nullptr, ptx = nullptr;

  bool has_own_cache = false;
  std::string identity;
  std::vector<int> architectures;
  std::vector<fs::path> include_folders;
};

std::mutex folders_mutex;
std::vector<fs::path> package_folders;

/// The shared library that holds an address.
fs::path file_of(const void* address) {
  Dl_info place{};
  return dladdr(address, &place) != 0 ? place.dli_fname : "";
}

/// The empty folder stands for the loader's own search.
std::vector<fs::path> folders_for(int major) {
  std::vector<fs::path> folders;
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"}) {
    if (const fs::path root = environment(variable); !root.empty()) {
      folders.insert(folders.end(), {root / "lib64", root / "lib"});
    }
  }
  folders.insert(folders.end(), {"", "/usr/local/cuda/lib64", "/opt/cuda/lib64",
                                 fmt::format("/usr/local/cuda-{}/lib64", major)});
  const std::lock_guard lock(folders_mutex);
  std::vector<fs::path> all_packages = package_folders;
  // In a wheel, this library's folder lies among the other packages.
  all_packages.push_back(file_of(&package_folders).parent_path() / "..");
  for (const fs::path& packages : all_packages) {
    folders.insert(folders.end(), {packages / fmt::format("nvidia/cu{}/lib", major),
                                   packages / "nvidia/cuda_nvrtc/lib"});
  }
  return folders;
}

Library find_library() {
  if (const std::string_view chosen = environment("TREADLE_NVRTC"); !chosen.empty()) {
    return Library::open(std::string(chosen));
  }
  // A driver loads only what a compiler of its own major version, or an older one, has made.
  constexpr int newest_known = 13;
  for (int major = cu().version != 0 ? cu().version / 1000 : newest_known; major >= 11; --major) {
    const std::string name =
        major == 11 ? "libnvrtc.so.11.2" : fmt::format("libnvrtc.so.{}", major);
    for (const fs::path& folder : folders_for(major)) {
      if (const Library library = Library::open(folder / name); library.handle != nullptr) {
        return library;
      }
    }
  }
  return {};
}

std::optional<Nvrtc> load() {
  const Library library = find_library();
  Nvrtc api;
  if (!(library.find(api.version, "nvrtcVersion") &&
        library.find(api.count_architectures, "nvrtcGetNumSupportedArchs") &&
        library.find(api.list_architectures, "nvrtcGetSupportedArchs") &&
        library.find(api.create, "nvrtcCreateProgram") &&
        library.find(api.compile, "nvrtcCompileProgram") &&
        library.find(api.destroy, "nvrtcDestroyProgram") &&
        library.find(api.describe, "nvrtcGetErrorString") &&
        library.find(api.log_size, "nvrtcGetProgramLogSize") &&
        library.find(api.log, "nvrtcGetProgramLog") &&
        library.find(api.cubin_size, "nvrtcGetCUBINSize") &&
        library.find(api.cubin, "nvrtcGetCUBIN") && library.find(api.ptx_size, "nvrtcGetPTXSize") &&
        library.find(api.ptx, "nvrtcGetPTX"))) {
    return std::nullopt;
  }
  int major = 0;
  int minor = 0;
  int count = 0;
  api.version(&major, &minor);
  api.has_own_cache = std::pair(major, minor) >= std::pair(12, 9);
  api.count_architectures(&count);
  api.architectures.resize(count);
  api.list_architectures(api.architectures.data());

  std::error_code ignored;
  const fs::path file = file_of(reinterpret_cast<void*>(api.version));
  api.identity = fmt::format("NVRTC {}.{} {}", major, minor, fs::file_size(file, ignored));
  // NVRTC opens its other half by name alone, which finds one that is loaded already.
  const fs::path folder = file.parent_path();
  static_cast<void>(
      Library::open(folder / fmt::format("libnvrtc-builtins.so.{}.{}", major, minor)));
  api.include_folders = {folder / "../include", folder / "../include/cccl",
                         folder / "../../cuda_runtime/include"};
  return api;
}

const std::optional<Nvrtc>& nvrtc() {
  static const auto* const api = new std::optional(load());
  return *api;
}

/// NVRTC reads no header of the C library, but has its functions built in. Source that was written
/// for nvcc gets these in their place.
constexpr std::array stand_in_names{"stdint.h", "float.h",  "math.h", "stdio.h",       "stdlib.h",
                                    "stddef.h", "assert.h", "cuda.h", "cuda_runtime.h"};
constexpr std::array<const char*, stand_in_names.size()> stand_in_texts{
    "typedef signed char int8_t; typedef unsigned char uint8_t;\n"
    "typedef short int16_t; typedef unsigned short uint16_t;\n"
    "typedef int int32_t; typedef unsigned uint32_t;\n"
    "typedef long long int64_t; typedef unsigned long long uint64_t;\n",
    "#define FLT_MAX 0x1.fffffep127f\n#define FLT_MIN 0x1p-126f\n#define FLT_EPSILON 0x1p-23f\n"
    "#define DBL_MAX 0x1.fffffffffffffp1023\n#define DBL_MIN 0x1p-1022\n#define DBL_EPSILON "
    "0x1p-52\n",
    "#define M_PI 3.14159265358979323846\n#define M_E 2.7182818284590452354\n"
    "#define INFINITY __int_as_float(0x7f800000)\n#define NAN __int_as_float(0x7fffffff)\n",
    "",
    "",
    "",
    "",
    "",
    ""};

void expect_success(const Nvrtc& api, Status status) {
  if (status != success) {
    throw Error(ErrorCode::compile, fmt::format("NVRTC failed: {}", api.describe(status)));
  }
}

std::string fetch(const Nvrtc& api, Handle program, Nvrtc::Size size_of, Nvrtc::Text get) {
  std::size_t size = 0;
  expect_success(api, size_of(program, &size));
  std::string text(size, '\0');
  if (size > 0) {
    expect_success(api, get(program, text.data()));
  }
  return text;
}

/// A GPU that is newer than the compiler gets PTX, which the driver finishes.
std::string architecture_for(const Nvrtc& api, const Source& source, int capability) {
  const auto newer = std::ranges::upper_bound(api.architectures, capability);
  if (newer == api.architectures.begin()) {
    throw Error(ErrorCode::compile,
                fmt::format("this NVRTC no longer compiles for sm_{}", capability),
                "install an older one, and name its library in TREADLE_NVRTC");
  }
  if (newer[-1] != capability) {
    return fmt::format("compute_{}", newer[-1]);
  }
  const bool is_specific = capability >= 90 && source.architecture_specific;
  return fmt::format("sm_{}{}", capability, is_specific ? "a" : "");
}

std::string run(const Nvrtc& api, const Source& source, const std::string& architecture,
                std::string& log) {
  std::vector<std::string> flags = source.compiler_flags;
  const auto lacks = [&](std::string_view word) {
    return std::ranges::none_of(flags, [&](const std::string& flag) {
      return !flag.starts_with("-D") && !flag.starts_with("-I") && flag.find(word) != flag.npos;
    });
  };
  if (lacks("-arch")) {
    flags.push_back("--gpu-architecture=" + architecture);
  }
  if (lacks("-std")) {
    flags.emplace_back("--std=c++17");
  }
  // Its cache repeats ours, and starts the driver, after which a forked child cannot use the GPU.
  if (api.has_own_cache && lacks("-no-cache")) {
    flags.emplace_back("--no-cache");
  }
  for (const fs::path& folder : api.include_folders) {
    flags.push_back("-I" + folder.string());
  }
  std::vector<const char*> options(flags.size());
  std::ranges::transform(flags, options.begin(), &std::string::c_str);

  Handle program = nullptr;
  expect_success(api, api.create(&program, source.text.c_str(), "kernel.cu", stand_in_names.size(),
                                 stand_in_texts.data(), stand_in_names.data()));
  const auto destroy = [&](Handle* handle) { api.destroy(handle); };
  const std::unique_ptr<Handle, decltype(destroy)> owned(&program, destroy);
  const Status status = api.compile(program, static_cast<int>(options.size()), options.data());
  log = fetch(api, program, api.log_size, api.log);
  std::erase(log, '\0');
  if (status != success) {
    throw_build_failure("NVRTC", log.empty() ? api.describe(status) : log);
  }
  std::string cubin = fetch(api, program, api.cubin_size, api.cubin);
  return cubin.empty() ? fetch(api, program, api.ptx_size, api.ptx) : cubin;
}

}  // namespace

std::string compile(const Source& source, int compute_capability, std::string& log) {
  const auto& api = nvrtc();
  if (!api) {
    throw Error(ErrorCode::compile,
                "CUDA code needs NVRTC, and no libnvrtc that fits the driver was found",
                "install the CUDA toolkit or pip's nvidia-cuda-nvrtc (nvidia-cuda-nvrtc-cu12 for "
                "CUDA 12), or name the library in TREADLE_NVRTC");
  }
  dump(source, "cu", source.text);
  const std::string architecture = architecture_for(*api, source, compute_capability);
  std::string binary = cached_build(source, api->identity + ' ' + architecture,
                                    [&] { return run(*api, source, architecture, log); });
  dump(source, "cubin", binary);
  return binary;
}

}  // namespace runtime::cuda

bool has_cuda_compiler() { return runtime::cuda::nvrtc().has_value(); }

void add_package_folder(const std::string& folder) {
  const std::lock_guard lock(runtime::cuda::folders_mutex);
  runtime::cuda::package_folders.emplace_back(folder);
}

std::string compile_cuda(const Source& source, int compute_capability) {
  std::string log;
  return runtime::cuda::compile(source, compute_capability, log);
}

}  // namespace treadle
