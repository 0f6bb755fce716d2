#pragma once

#include <optional>
#include <string>

#include "treadle/ir/kernel.hpp"

namespace treadle {

/// The loops of a statement as the reference order nests them, outermost first.
/// Cost: linear in the kernel at the first call, then in the statement's loops.
[[nodiscard]] Symbols reference_nest(const Kernel& kernel, const Statement& statement);

/// Two iterations of a loop that touch one element, one of them by writing.
struct Dependence {
  Symbol variable;
  Symbol source;  ///< Statement ids.
  Symbol sink;
};

/// A dependence between different iterations of `iname` at equal values of the loops `fixed`,
/// or one that cannot be ruled out. Atomic updates do not count, nor do temporaries that every
/// iteration writes before it reads them and that nothing reads after the loop.
/// Rules must be expanded. Cost: linear in the statements inside `iname`.
[[nodiscard]] std::optional<Dependence> carried_dependence(const Kernel& kernel, Symbol iname,
                                                           const Symbols& fixed = {});

/// Whether statement `later` depends on `earlier`, directly or through others.
[[nodiscard]] bool depends_on(const Kernel& kernel, Symbol later, Symbol earlier);

/// Whether the values that an array argument holds before the call can reach a result. If not,
/// it need not be passed. Rules must be expanded.
[[nodiscard]] bool needs_initial_values(const Kernel& kernel, Symbol array);

}  // namespace treadle
