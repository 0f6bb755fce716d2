#pragma once

#include "emit/printer.hpp"

namespace treadle::printing {

/// A `gpu::Intrinsic` that only CUDA has, as inline PTX.
[[nodiscard]] Code ptx_intrinsic(Printer& printer, const Expr& expr);

/// Whether the program has one that only its own architecture runs.
[[nodiscard]] bool is_architecture_specific(const lowered::Program& program);

[[nodiscard]] std::vector<TensorMap> tensor_maps_of(const lowered::Launch& launch);

}  // namespace treadle::printing
