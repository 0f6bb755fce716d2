#pragma once

#include "treadle/analysis/contraction.hpp"
#include "treadle/transform/panels.hpp"

namespace treadle {

/// The nest of `pack_panels`. `part` is a loop of the batch whose iterations share the passes, or
/// 0.
[[nodiscard]] Kernel write_panel_nest(const Kernel& kernel, Contraction contraction,
                                      const PanelOptions& options, const Expr& part);

}  // namespace treadle
