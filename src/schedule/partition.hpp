#pragma once

#include <string>
#include <vector>

#include "schedule/nest.hpp"

namespace treadle::schedule {

/// A kernel as a sequence of nests, some of them inside loops of the host.
struct Partition {
  /// The parts of the kernel or of a host loop's body, in order, as match strings.
  struct Sequence {
    Symbols host_loops;
    std::vector<std::string> parts;
  };
  std::vector<Nest> nests;  ///< In the order in which they first run.
  std::vector<Sequence> sequences;
};

/// The match string that selects these statements.
[[nodiscard]] std::string match_of(const std::vector<const Statement*>& statements);

/// A loop goes to the host if what is inside it has much more parallelism than the whole.
[[nodiscard]] Partition partition(const Problem& problem);

/// The statements as nests inside the loops `outer`, in order, with no further loop on the host.
[[nodiscard]] std::vector<Nest> nests_of(const Problem& problem,
                                         const std::vector<const Statement*>& statements,
                                         const Symbols& outer);

/// Copies the loops that have several places in the kernel, so that each can be scheduled alone.
[[nodiscard]] Kernel separate_loops(const Problem& problem);

}  // namespace treadle::schedule
