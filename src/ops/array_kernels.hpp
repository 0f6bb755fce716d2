#pragma once

#include <array>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "treadle/ops/array_math.hpp"

/// What the operations on arrays share.
namespace treadle::ops {

/// All that an operation's kernel depends on. Making and comparing one allocates nothing.
struct KernelKey {
  std::string_view kind;
  std::string_view formula{};
  std::array<DType, 2> types{};
  std::array<std::int64_t, 3> numbers{};
  friend bool operator==(const KernelKey&, const KernelKey&) = default;
};

[[nodiscard]] std::optional<Kernel> find_kernel(const KernelKey& key);
void remember_kernel(const KernelKey& key, const Kernel& kernel);

/// The kernel that `make` gave for this key, which keeps its compiled code.
template <class Make>
[[nodiscard]] Kernel remembered_kernel(const KernelKey& key, const Make& make) {
  std::optional<Kernel> kernel = find_kernel(key);
  if (!kernel) {
    remember_kernel(key, kernel.emplace(make()));
  }
  return *std::move(kernel);
}

/// Turns arrays of the shape of `leader` into views with as few axes as they and it allow, at
/// least one, in its order from slowest to fastest. Elements keep their partners.
void merge_axes(std::span<Array> arrays, Layout leader);

/// "{[i0, i1]: 0 <= i0 < n0 and 0 <= i1 < n1}", "i0, i1" and "n0, n1".
struct Box {
  explicit Box(std::size_t rank);
  std::string domain;
  std::string indices;
  std::string extents;
};

}  // namespace treadle::ops
