#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "treadle/ir/kernel.hpp"

/// The one stored form of a kernel. docs/kernel-files.md describes it.
namespace treadle {

struct KernelFile {
  Kernel kernel;  ///< With the file's steps applied.
  /// Values for scalar arguments that the command line does not give, as written: {"n", "1000"}.
  std::vector<std::pair<Symbol, std::string>> defaults{};
};

/// Throws Error, with the line, for text that is not a kernel file of a known version.
[[nodiscard]] KernelFile parse_kernel_file(std::string_view text);
[[nodiscard]] KernelFile read_kernel_file(const std::filesystem::path& path);

/// The kernel's base and steps, whole: parsing the text gives an equal kernel.
[[nodiscard]] std::string to_file_text(const KernelFile& file);
/// A Python script that leaves an equal kernel in `variable`, with a line for each step.
[[nodiscard]] std::string to_python_text(const Kernel& kernel, std::string_view variable = "knl");
/// Replaces the file in one step, so that it is never half written.
void write_kernel_file(const std::filesystem::path& path, const KernelFile& file);

/// Steps in Python's spelling, one a line, with arrays and kernels in full.
[[nodiscard]] std::string to_file_text(const std::vector<Step>& steps);
[[nodiscard]] std::vector<Step> parse_steps(std::string_view text);

/// The kernel as it is now, without its history, in the notation of kernel files. Kernels with
/// the same text generate the same code, which makes it a key for caches.
[[nodiscard]] std::string canonical_text(const Kernel& kernel);

/// The kernel as it is now, for people to read.
[[nodiscard]] std::string to_string(const Kernel& kernel);

/// Whether both have the same `canonical_text`.
[[nodiscard]] bool operator==(const Kernel& a, const Kernel& b);
/// The same in every process.
[[nodiscard]] std::uint64_t hash_of(const Kernel& kernel);

}  // namespace treadle
