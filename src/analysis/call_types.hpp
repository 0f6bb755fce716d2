#pragma once

#include <vector>

#include "treadle/ir/kernel.hpp"

namespace treadle {

/// The type that a call gives an argument; unknown if it leaves the argument as declared.
struct GivenType {
  DType dtype{};
  bool is_weak = false;
  bool widens_loops = false;  ///< A size that 32 bits cannot hold.
  friend bool operator==(const GivenType&, const GivenType&) = default;
};

/// `kernel` with rules expanded and every variable typed, given one entry for each argument. The
/// result is kept with `kernel`, and has no history.
[[nodiscard]] Kernel typed_for_call(const Kernel& kernel, const std::vector<GivenType>& types);

}  // namespace treadle
