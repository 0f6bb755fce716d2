#pragma once

#include "treadle/emit/emit.hpp"

/// Each runs its target's passes on a copy of the program and prints that.
namespace treadle::printing {

/// Functions with the `cpu` signature that `EntryPoint` describes.
[[nodiscard]] Source emit_cpu(const lowered::Program& program);
/// Exported C, whose functions take the launches' parameters.
[[nodiscard]] Source emit_c(const lowered::Program& program, const EmitOptions& options);
[[nodiscard]] Source emit_opencl(const lowered::Program& program, const EmitOptions& options);
[[nodiscard]] Source emit_cuda(const lowered::Program& program, const EmitOptions& options);

}  // namespace treadle::printing
