#include "ops/array_kernels.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <memory>
#include <mutex>
#include <numeric>
#include <unordered_map>

namespace treadle::ops {
namespace {

struct KeyHash {
  std::size_t operator()(const KernelKey& key) const {
    const std::hash<std::string_view> hash;
    return hash(key.kind) + 31 * hash(key.formula) + static_cast<std::size_t>(key.types[0].scalar);
  }
};

struct Entry {
  std::string kind;  ///< What the key's views point to.
  std::string formula;
  Kernel kernel;
};

std::mutex mutex;

auto& entries() {
  // Never destroyed: at exit, a driver may be gone before the code that it compiled.
  static auto& all = *new std::unordered_map<KernelKey, std::unique_ptr<const Entry>, KeyHash>;
  return all;
}

}  // namespace

std::optional<Kernel> find_kernel(const KernelKey& key) {
  const std::lock_guard lock(mutex);
  const auto found = entries().find(key);
  return found != entries().end() ? std::optional(found->second->kernel) : std::nullopt;
}

void remember_kernel(const KernelKey& key, const Kernel& kernel) {
  constexpr std::size_t most = 1024;
  auto entry =
      std::make_unique<const Entry>(Entry{std::string(key.kind), std::string(key.formula), kernel});
  const KernelKey own{entry->kind, entry->formula, key.types, key.numbers};
  const std::lock_guard lock(mutex);
  if (entries().size() >= most) {
    entries().clear();
  }
  entries().emplace(own, std::move(entry));
}

void merge_axes(std::span<Array> arrays, Layout leader) {
  const auto is_dense = [](const Layout& layout) { return layout.is_contiguous(); };
  if (is_dense(leader) && std::ranges::all_of(arrays, is_dense, &Array::layout)) {
    for (Array& array : arrays) {
      array = array.with_layout(
          {array.dtype(), {array.size()}, {array.dtype().bytes()}, array.offset()});
    }
    return;
  }
  std::vector<std::size_t> axes(leader.shape.size());
  std::iota(axes.begin(), axes.end(), 0);
  std::erase_if(axes, [&](std::size_t axis) { return leader.shape[axis] == 1; });
  std::ranges::stable_sort(axes, std::greater(),
                           [&](auto axis) { return std::abs(leader.strides[axis]); });

  // A merged axis is known by the fastest of its parts.
  Shape shape;
  std::vector<std::size_t> kept;
  for (const std::size_t axis : axes) {
    const auto continues = [&](const Layout& layout) {
      return layout.strides[kept.back()] == layout.strides[axis] * leader.shape[axis];
    };
    if (!kept.empty() && continues(leader) &&
        std::ranges::all_of(arrays, continues, &Array::layout)) {
      shape.back() *= leader.shape[axis];
      kept.back() = axis;
    } else {
      shape.push_back(leader.shape[axis]);
      kept.push_back(axis);
    }
  }
  for (Array& array : arrays) {
    Layout merged{array.dtype(), shape, {}, array.offset()};
    for (const std::size_t axis : kept) {
      merged.strides.push_back(array.strides()[axis]);
    }
    array = array.with_layout(std::move(merged));
  }
}

Box::Box(std::size_t rank) {
  std::string bounds;
  for (std::size_t axis = 0; axis < rank; ++axis) {
    indices += fmt::format("{}i{}", axis == 0 ? "" : ", ", axis);
    extents += fmt::format("{}n{}", axis == 0 ? "" : ", ", axis);
    bounds += fmt::format("{0}0 <= i{1} < n{1}", axis == 0 ? "" : " and ", axis);
  }
  domain = fmt::format("{{[{}]: {}}}", indices, bounds);
}

}  // namespace treadle::ops
