#pragma once

#include <string>

#include "treadle/emit/emit.hpp"

namespace treadle::printing {

struct Launcher {
  std::string definitions;   ///< Follows the exported source in its file; on OpenCL, holds it.
  std::string declarations;  ///< The whole header.
};

/// The host's code for the exported `source` of `program`.
[[nodiscard]] Launcher print_launcher(const lowered::Program& program, const Source& source);

}  // namespace treadle::printing
