#pragma once

#include <optional>
#include <vector>

#include "analysis/survey.hpp"

namespace treadle {

/// Whether one of `writes` is proved to have written the element that `read` takes, in its own
/// iteration of `loops`.
[[nodiscard]] bool is_covered(Survey& survey, const Site& read,
                              const std::vector<const Site*>& writes, const Symbols& loops = {});

struct OrderedWrite {
  const Site* site = nullptr;
  Symbols shared;         ///< The sequential loops around both it and a read, outermost first.
  bool is_first = false;  ///< Within one iteration of these.
};

/// Conjunctions on the sizes, under each of which `read` certainly takes an element that none of
/// `writes` has written by then. It misses the cases that depend on data.
[[nodiscard]] std::vector<Exprs> unwritten_cases(Survey& survey, const Site& read,
                                                 const std::vector<OrderedWrite>& writes);

/// For each of a temporary's sites, loops across whose iterations no value passes through it: a
/// read takes a value from its own iteration of these, and a write is read only in its own.
/// Iterations of such a loop may run in any order, if each has the temporary to itself.
[[nodiscard]] std::vector<Symbols> confining_loops(Survey& survey, Symbol temporary);

/// The sites that write, and were not moved.
[[nodiscard]] std::vector<const Site*> writes_among(const Sites& sites);

}  // namespace treadle
