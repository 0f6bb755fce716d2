#pragma once

#include "analysis/conflict.hpp"
#include "treadle/support/error.hpp"

namespace treadle::lowering {

/// Throws `diagnostic`, completed with the two statements and with sizes and iterations at which
/// they meet, unless the exact solver finds that no pair is left in `conflict`. The message gets
/// the kernel's name in front, and the element in place of "{}". The note tells what the schedule
/// did to the loops `culprits`.
void refuse_if_real(const Survey& survey, Conflict& conflict, const Site& first, const Site& second,
                    const Symbols& culprits, Diagnostic diagnostic);

}  // namespace treadle::lowering
