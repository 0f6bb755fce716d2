#pragma once

#include <filesystem>
#include <initializer_list>
#include <string>
#include <string_view>

namespace treadle {

/// The bytes of a file or a pipe. Throws Error, with the system's reason, if it cannot be read.
[[nodiscard]] std::string read_file(const std::filesystem::path& path);

/// Writes `parts` one after the other, so that `path` holds either all of them or what it held
/// before. A symbolic link is followed; a pipe or a device is written directly.
/// Throws Error, with the system's reason, on failure.
void write_file(const std::filesystem::path& path, std::initializer_list<std::string_view> parts);

}  // namespace treadle
