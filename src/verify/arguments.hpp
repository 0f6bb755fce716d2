#pragma once

#include <optional>
#include <vector>

#include "treadle/analysis/call.hpp"
#include "treadle/verify/interpret.hpp"

namespace treadle::verify {

/// The kernel with no schedule, rule or callee.
[[nodiscard]] Kernel as_first_written(const Kernel& kernel);

[[nodiscard]] Number to_number(const HostArray& scalar, bool is_weak = false);

/// `match_call` on host arguments.
[[nodiscard]] Call match_host_call(const Kernel& kernel, const HostArguments& arguments,
                                   const Symbols& weak);

/// The value of `expr` if it names only integer scalars among `arguments`.
[[nodiscard]] std::optional<std::int64_t> try_evaluate(const Expr& expr,
                                                       const HostArguments& arguments);

/// Nothing if an extent cannot be evaluated.
[[nodiscard]] std::optional<Shape> declared_shape(const Variable& array,
                                                  const HostArguments& arguments);

/// An array drawn as `random_arguments` draws one that is no subscript.
[[nodiscard]] HostArray random_array(DType type, Shape shape, std::uint64_t seed);

}  // namespace treadle::verify
