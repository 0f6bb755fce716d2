#pragma once

#include <optional>
#include <string>

#include "schedule/nest.hpp"
#include "treadle/analysis/contraction.hpp"

/// The schedules of matrix products, for kernels that hold more than one contraction.
namespace treadle::schedule {

/// The problem with a nest of its own for each large product; as it is if it has none.
[[nodiscard]] Problem with_products_apart(const Problem& problem);

/// Whether the nest is a contraction that uses each element often enough to be worth a launch.
[[nodiscard]] bool is_large_product(const Problem& problem, const Nest& nest);

/// `kernel`, which has the problem's loops, with tiles for such a nest. Nothing for any other.
[[nodiscard]] std::optional<Kernel> map_product(const Kernel& kernel, const Problem& problem,
                                                const Nest& nest);

// Each schedules the statements `within`, which are `contraction` in the problem's typed kernel.
[[nodiscard]] std::optional<Kernel> pack_for_cpu(const Kernel& kernel, const Problem& problem,
                                                 const Contraction& contraction,
                                                 const std::string& within);
[[nodiscard]] std::optional<Kernel> tile_for_gpu(const Kernel& kernel, const Problem& problem,
                                                 const Contraction& contraction,
                                                 const std::string& within);

/// Whether the matrices are small and interleaved, so that lanes do better along the batch.
[[nodiscard]] bool lies_along_batch(const Problem& problem, const Contraction& contraction);

/// The product of the usual lengths of some loops.
[[nodiscard]] double instances_of(const Problem& problem, const Symbols& inames);

/// The usual bytes of an array; 0 if its shape is unknown.
[[nodiscard]] double bytes_of(const Problem& problem, const Variable& array);

}  // namespace treadle::schedule
