#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "transform/reduction/expansion.hpp"

namespace treadle::reduction {

/// A reduction over `lower <= j <= upper`, where only `upper` changes as the sweep goes on.
struct Scan {
  Symbols sweep;  ///< One loop, or the parts that it was split into, outermost first.
  Expr lower;
  Expr upper;
  std::int64_t stride = 1;  ///< What `upper` grows by in each iteration of the sweep.
  Exprs others{};           ///< Further constraints on `j`, which do not name the sweep.
};

struct ScanMatch {
  std::optional<Scan> scan;
  std::string obstacle{};  ///< Why there is none.
};

/// The loops of the site that the bounds of the reduction `node` name, as they were before any
/// split.
[[nodiscard]] Symbols possible_sweeps(const Kernel& kernel, const Site& site, const Expr& node);
[[nodiscard]] ScanMatch find_scan(const Kernel& kernel, const Site& site, const Expr& node,
                                  Symbol sweep);

/// `node` marked to be realised as a scan. It stays a reduction if a later step prevents that.
[[nodiscard]] Expr as_scan(const Expr& node, Symbol sweep);
/// The sweep that `node` is marked with, if any.
[[nodiscard]] Symbol sweep_of(const Expr& node);

[[nodiscard]] Values realize_scan(Expansion& expansion, const Scan& scan, const Expr& node,
                                  const Operation& operation, const Site& site);

}  // namespace treadle::reduction
