#include "runtime/cpu/compiler.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <filesystem>
#include <fstream>
#include <system_error>
#include <vector>

#include "runtime/build.hpp"
#include "support/environment.hpp"
#include "treadle/io/file.hpp"
#include "treadle/support/error.hpp"

namespace treadle::runtime {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

Words split(std::string_view text, char separator) {
  Words words;
  while (!text.empty()) {
    const std::size_t end = std::min(text.find(separator), text.size());
    if (end > 0) {
      words.emplace_back(text.substr(0, end));
    }
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return words;
}

/// Empty if there is no such program.
fs::path find_program(std::string_view name) {
  const bool has_folder = name.find('/') != std::string_view::npos;
  const char* path = std::getenv("PATH");
  for (const auto& folder : has_folder ? Words{""} : split(path ? path : "/usr/bin:/bin", ':')) {
    std::error_code failure;
    fs::path file = fs::path(folder) / name;
    if (access(file.c_str(), X_OK) == 0 && fs::is_regular_file(file, failure)) {
      return file;
    }
  }
  return {};
}

/// The program and its leading arguments, as in CC="ccache gcc".
Words find_compiler() {
  for (const char* variable : {"TREADLE_CC", "CC"}) {
    const std::string_view chosen = environment(variable);
    Words words = find_program(chosen).empty() ? split(chosen, ' ') : Words{std::string(chosen)};
    if (words.empty()) {
      continue;
    }
    words.front() = find_program(words.front());
    if (words.front().empty()) {
      throw Error(
          ErrorCode::compile,
          fmt::format("the C compiler '{}', which {} names, was not found", chosen, variable),
          fmt::format("set {} to an installed gcc or clang, or unset it", variable));
    }
    return words;
  }
  for (const char* name : {"cc", "gcc", "clang"}) {
    if (const fs::path found = find_program(name); !found.empty()) {
      return {found};
    }
  }
  throw Error(ErrorCode::compile,
              "the 'cpu' device needs a C compiler, and none of cc, gcc and clang is on the PATH",
              "install one (apt install gcc), or name it in TREADLE_CC");
}

Words machine_flags([[maybe_unused]] const Target& target) {
#if defined(__x86_64__)
  if (target.instruction_set == host_target().instruction_set) {
    return target.instruction_set == InstructionSet::avx512
               ? Words{"-march=native", "-mprefer-vector-width=512"}
               : Words{"-march=native"};
  }
  return target.instruction_set == InstructionSet::avx2 ? Words{"-march=haswell"} : Words{};
#else
  return {"-mcpu=native"};
#endif
}

/// What tells this compiler and processor from others, found without running the compiler.
std::string identify(const Words& command) {
  static const std::string processor = processor_field("model name") + processor_field("flags") +
                                       processor_field("CPU part") + processor_field("Features") +
                                       processor_field("cpu");
  std::string identity = processor;
  for (const std::string& word : command) {
    identity += '\n' + word;
    struct stat status{};
    if (!word.starts_with('-') && stat(find_program(word).c_str(), &status) == 0) {
      identity += fmt::format(" {} {}", status.st_size, status.st_mtime);
    }
  }
  return identity;
}

/// A private folder for one build, in the first usual place that has room.
class WorkFolder {
 public:
  WorkFolder() {
    constexpr std::uint64_t room = 32 << 20;
    for (const fs::path& place : std::array<fs::path, 5>{environment("TMPDIR"), "/tmp", "/dev/shm",
                                                         "/var/tmp", cache_directory()}) {
      struct statvfs disk{};
      std::string name = place / "treadle-XXXXXX";
      if (statvfs(place.c_str(), &disk) == 0 && disk.f_bavail * disk.f_frsize >= room &&
          mkdtemp(name.data()) != nullptr) {
        path = name;
        return;
      }
    }
    throw Error(ErrorCode::file, "there is no writable folder with room for the C compiler's files",
                "set TMPDIR to one with 32 MB free");
  }
  WorkFolder(const WorkFolder&) = delete;
  WorkFolder& operator=(const WorkFolder&) = delete;
  ~WorkFolder() {
    std::error_code ignored;
    fs::remove_all(path, ignored);
  }

  fs::path path;
};

std::vector<char*> pointers_to(Words& words) {
  std::vector<char*> pointers;
  for (std::string& word : words) {
    pointers.push_back(word.data());
  }
  pointers.push_back(nullptr);
  return pointers;
}

/// Runs a program with no shell, with its output in the file `log`. False if it says it failed.
bool run(Words command, const fs::path& folder, const fs::path& log) {
  Words variables{"TMPDIR=" + folder.string()};
  for (char** variable = environ; *variable != nullptr; ++variable) {
    if (!std::string_view(*variable).starts_with("TMPDIR=")) {
      variables.emplace_back(*variable);
    }
  }
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, log.c_str(), O_WRONLY | O_CREAT, 0600);
  posix_spawn_file_actions_adddup2(&files, STDOUT_FILENO, STDERR_FILENO);
  pid_t child = 0;
  const int failure = posix_spawn(&child, command.front().c_str(), &files, nullptr,
                                  pointers_to(command).data(), pointers_to(variables).data());
  posix_spawn_file_actions_destroy(&files);
  if (failure != 0) {
    throw Error(ErrorCode::compile,
                fmt::format("cannot start the C compiler '{}': {}", command.front(),
                            std::generic_category().message(failure)),
                "name a working one in TREADLE_CC");
  }
  // Where the application ignores SIGCHLD, the wait ends with no status.
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  if (WIFSIGNALED(status) && WTERMSIG(status) == SIGINT) {
    throw Error(ErrorCode::interrupted, "the C compiler was interrupted");
  }
  return status == 0;
}

/// The loader takes a path that it has seen before for the library that it loaded then, and
/// descriptors are reused. Each path is made unique with steps that lead nowhere.
std::string unique_path_of(int descriptor) {
  static std::atomic<std::uint64_t> count = 0;
  std::string path = "/proc/self/fd/";
  for (std::uint64_t bits = ++count; bits != 0; bits /= 2) {
    path += bits % 2 == 0 ? "./" : ".//";
  }
  return path + std::to_string(descriptor);
}

void* open_library(const std::string& path) { return dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL); }

void* load_from_memory(const std::string& bytes) {
  const int descriptor = memfd_create("treadle", MFD_CLOEXEC);
  if (descriptor < 0) {
    return nullptr;
  }
  const bool is_written = write(descriptor, bytes.data(), bytes.size()) == std::ssize(bytes);
  void* handle = is_written ? open_library(unique_path_of(descriptor)) : nullptr;
  close(descriptor);
  return handle;
}

}  // namespace

std::string processor_field(std::string_view name) {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line) && !line.empty();) {
    const std::size_t colon = line.find_first_not_of(" \t", name.size());
    if (line.starts_with(name) && colon != std::string::npos && line[colon] == ':') {
      return line.substr(std::min(colon + 2, line.size()));
    }
  }
  return {};
}

std::string compile_c(const Source& source, const Target& target, std::string& log) {
  dump(source, "c", source.text);
  Words command = find_compiler();
  command.insert(command.end(), {"-std=gnu11", "-O2", "-ffp-contract=fast", "-fno-math-errno",
                                 "-fno-strict-aliasing", "-fno-stack-protector", "-fPIC", "-shared",
                                 "-pipe", "-Werror=implicit-function-declaration"});
  std::ranges::copy(machine_flags(target), std::back_inserter(command));
  return cached_build(source, identify(command), [&] {
    const WorkFolder folder;
    const fs::path input = folder.path / "kernel.c";
    const fs::path output = folder.path / "kernel.so";
    write_file(input, {source.text});
    command.insert(command.end(), {input, "-o", output});
    std::ranges::copy(source.compiler_flags, std::back_inserter(command));
    command.emplace_back("-lm");
    const bool succeeded = run(command, folder.path, folder.path / "log");
    log = read_file(folder.path / "log");
    if (!succeeded || !fs::exists(output)) {
      throw_build_failure(fmt::format("the C compiler '{}'", command.front()), log);
    }
    return read_file(output);
  });
}

void* load_shared_object(const Source& source, const std::string& bytes) {
  // Profilers and debuggers can follow only a file that stays.
  const auto kept = dump(source, CacheKey{bytes}.str().substr(0, 4) + ".so", bytes);
  void* handle = kept ? open_library(*kept) : load_from_memory(bytes);
  if (handle == nullptr) {
    const WorkFolder folder;  // A system may lack /proc, or forbid executable memory files.
    write_file(folder.path / "kernel.so", {bytes});
    handle = open_library(folder.path / "kernel.so");
  }
  if (handle == nullptr) {
    throw Error(ErrorCode::compile, fmt::format("cannot load the compiled kernel: {}", dlerror()),
                "define each function that a preamble declares, or add its library to the "
                "build options");
  }
  return handle;
}

}  // namespace treadle::runtime
