#pragma once

#include <string>

#include "treadle/ir/kernel.hpp"

namespace treadle {

/// `duplicate_inames` as a schedule alone: it never makes a second pass, so `lower` refuses it if
/// the results would change.
///
///   for i: f(i); g(i)  =>  for i: f(i)
///                          for i_0: g(i_0)
[[nodiscard]] Kernel distribute_loops(const Kernel& kernel, const Names& inames,
                                      const std::string& within);

}  // namespace treadle
