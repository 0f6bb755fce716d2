#pragma once

#include <filesystem>
#include <string_view>

#include "treadle/support/host_array.hpp"

/// NumPy's .npy files, in versions 1 to 3.
namespace treadle {

/// Fortran order and either byte order give the same row-major array. A structured type whose
/// fields are OpenCL's lanes (`s0`, `s1`, ... or `x`, `y`, ...) is a vector, any other a record.
/// Throws Error for a file that is cut off or malformed, or that holds objects or text.
[[nodiscard]] HostArray read_npy(const std::filesystem::path& path);

/// `read_npy` on a file's bytes. Messages call the file `name`.
[[nodiscard]] HostArray parse_npy(std::string_view bytes, std::string_view name);

/// Writes the whole file or nothing. Throws Error for bfloat16, which NumPy lacks.
void write_npy(const std::filesystem::path& path, const HostArray& array);
/// The same for dense row-major elements anywhere in host memory.
void write_npy(const std::filesystem::path& path, DType dtype, const Shape& shape,
               const void* data);

}  // namespace treadle
