#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "treadle/runtime/cache.hpp"
#include "treadle/runtime/device.hpp"

namespace treadle {
struct Source;
}

/// What the back ends' compilers have in common.
namespace treadle::runtime {

/// The key of a source's binary. `toolchain` identifies the compiler, its flags and the device.
/// Nothing for a source that includes the user's files, since those may change.
[[nodiscard]] std::optional<CacheKey> key_for(const Source& source, std::string_view toolchain);

/// The binary from the disk cache, or else from `compile`.
[[nodiscard]] std::string cached_build(const Source& source, std::string_view toolchain,
                                       const std::function<std::string()>& compile);

/// Writes a source or a binary to $TREADLE_DUMP_DIR, if that is set, and gives the file's path.
std::optional<std::filesystem::path> dump(const Source& source, std::string_view extension,
                                          std::string_view contents);

[[noreturn]] void throw_build_failure(std::string_view compiler, std::string_view log);

/// A shared library that stays loaded, or null. Gives its functions by name.
struct Library {
  void* handle = nullptr;

  [[nodiscard]] static Library open(const std::string& name);
  /// Sets `function`, to null if the library lacks it, and tells whether it was found.
  template <class Pointer>
  bool find(Pointer& function, const char* name) const {
    function = reinterpret_cast<Pointer>(address(name));
    return function != nullptr;
  }
  [[nodiscard]] void* address(const char* name) const;
};

/// Throws the Error for a driver that was started before this process was forked.
[[noreturn]] void refuse_after_fork(std::string_view driver);

[[nodiscard]] inline bool is_pocl(const Device& device) {
  return device.platform->name == "Portable Computing Language";
}

}  // namespace treadle::runtime
