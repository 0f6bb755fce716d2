#pragma once

#include "treadle/lower/program.hpp"

namespace treadle::gpu {

/// Runs the passes for OpenCL and CUDA on each launch.
void optimize(lowered::Program& program);

}  // namespace treadle::gpu
