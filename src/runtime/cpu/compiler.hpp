#pragma once

#include <string>

#include "treadle/emit/emit.hpp"

namespace treadle::runtime {

/// The shared object for C source, from the disk cache or the system's compiler: $TREADLE_CC,
/// else $CC, else the first of cc, gcc and clang on the path. Sets `log` if the compiler ran.
[[nodiscard]] std::string compile_c(const Source& source, const Target& target, std::string& log);

/// Loads a shared object from memory, which no change to the cache's files can disturb.
/// The caller closes the handle with `dlclose`.
[[nodiscard]] void* load_shared_object(const Source& source, const std::string& bytes);

/// A field of the first processor in /proc/cpuinfo; empty if there is none.
[[nodiscard]] std::string processor_field(std::string_view name);

}  // namespace treadle::runtime
