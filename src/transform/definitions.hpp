#pragma once

#include <optional>

#include "transform/uses.hpp"

/// Which assignment gives a read its value. What is not proved counts as false.
namespace treadle {

/// The instance of `writer` that stores the element which `read` takes: the values of its loops in
/// terms of the reader's. Nothing unless that instance exists wherever the read happens. A loop
/// that both have, and that the subscripts do not decide, has the same value in both.
[[nodiscard]] std::optional<Substitution> writing_instance(const Kernel& kernel,
                                                           const Statement& writer,
                                                           const UseSite& read);

/// Refuses unless every statement that uses `temporary` is inside loop `iname`, and each iteration
/// writes what it reads of it.
void expect_local_to(const Kernel& kernel, Symbol temporary, Symbol iname);

}  // namespace treadle
