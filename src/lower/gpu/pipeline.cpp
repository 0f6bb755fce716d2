#include "lower/gpu/passes.hpp"

namespace treadle::gpu {

void optimize(lowered::Program& /*program*/) {}

}  // namespace treadle::gpu
