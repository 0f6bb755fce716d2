#pragma once

#include <cstdint>
#include <unordered_map>

#include "lower/gpu/work.hpp"

namespace treadle::gpu {

/// A loop whose body is taken apart into what fills its buffers and what uses them.
struct BufferedLoop {
  For head;  ///< With no body.
  Block fills;
  Block uses;
  std::unordered_map<Symbol, std::int64_t> stage_sizes;  ///< Of each buffer, in elements.
  int stages = 2;
};

/// The first fills, then the loop in which the fills run ahead of the uses. Barriers at both ends
/// keep it apart from what surrounds it.
[[nodiscard]] Block run_ahead(Work& work, BufferedLoop loop);

}  // namespace treadle::gpu
