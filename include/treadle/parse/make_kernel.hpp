#pragma once

#include <initializer_list>
#include <string>
#include <vector>

#include "treadle/parse/builder.hpp"

namespace treadle {

/// One piece of text, or several.
struct Texts : std::vector<std::string> {
  Texts() = default;
  Texts(const char* text) : vector(1, text) {}                         // NOLINT(*-explicit-*)
  Texts(const std::string& text) : vector(1, text) {}                  // NOLINT(*-explicit-*)
  Texts(std::vector<std::string> texts) : vector(std::move(texts)) {}  // NOLINT(*-explicit-*)
  Texts(std::initializer_list<std::string> texts) : vector(texts) {}
};

/// A kernel from text in the kernel language:
///
///   make_kernel("{[i]: 0 <= i < n}", "z[i] = a*x[i] + y[i]", {global_arg("x, y", float32, "n")})
///
/// Throws Error, with the place, for text that does not parse and for a malformed kernel.
/// Cost: linear in the text.
[[nodiscard]] Kernel make_kernel(const Texts& domains, const Texts& statements,
                                 const std::vector<Variable>& variables = {},
                                 KernelOptions options = {});

/// As `make_kernel`, for a kernel that others call.
[[nodiscard]] Kernel make_function(const Texts& domains, const Texts& statements,
                                   const std::vector<Variable>& variables = {},
                                   KernelOptions options = {});

}  // namespace treadle
