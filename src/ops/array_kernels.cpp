#include "ops/array_kernels.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <memory>
#include <mutex>
#include <numeric>
#include <ranges>
#include <unordered_map>

#include "runtime/driver.hpp"
#include "support/spin_lock.hpp"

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
  KernelKey key;
  Kernel kernel;
};

struct Table {
  SpinLock lock;
  std::unordered_map<KernelKey, std::unique_ptr<const Entry>, KeyHash> entries;
  const Entry* latest = nullptr;
};

Table& table() {
  // Never destroyed: at exit, a driver may be gone before the code that it compiled.
  static auto& all = *new Table;
  return all;
}

}  // namespace

std::optional<Kernel> find_kernel(const KernelKey& key) {
  auto& [lock, entries, latest] = table();
  const std::lock_guard guard(lock);
  if (latest == nullptr || latest->key != key) {
    const auto found = entries.find(key);
    if (found == entries.end()) {
      return std::nullopt;
    }
    latest = found->second.get();
  }
  return latest->kernel;
}

void remember_kernel(const KernelKey& key, const Kernel& kernel) {
  constexpr std::size_t most = 1024;
  auto entry =
      std::make_unique<Entry>(Entry{std::string(key.kind), std::string(key.formula), key, kernel});
  entry->key.kind = entry->kind;
  entry->key.formula = entry->formula;
  auto& [lock, entries, latest] = table();
  decltype(Table::entries) dropped;
  const std::lock_guard guard(lock);
  if (entries.size() >= most) {
    dropped.swap(entries);
    latest = nullptr;
  }
  entries.emplace(entry->key, std::move(entry));
}

Operands::Operands(std::size_t most, const Shape& shape)
    : shape_(shape), passed_(most), flat_(most + 1) {}

void Operands::view(runtime::Passed& argument, Layout layout) {
  const Layout& kept = views_.emplace_front(std::move(layout));
  argument.shape = kept.shape;
  argument.strides = kept.strides;
}

void Operands::add(Symbol name, const Array& array) {
  if (first_ == nullptr) {
    first_ = &array;
  } else {
    runtime::expect_same_context(first_->queue(), array.context(), "an operand");
  }
  runtime::Passed& argument = passed_.add(runtime::Passed::of(name, array));
  if (array.shape() == shape_) {
    are_dense_ = are_dense_ && array.layout().is_contiguous();
  } else {
    view(argument, array.broadcast_to(shape_).layout());
    are_dense_ = are_dense_ && views_.front().is_contiguous();
  }
}

bool Operands::are_column_major() const {
  return !are_dense_ && std::ranges::all_of(passed_, [](const runtime::Passed& argument) {
    return !argument.is_array() || argument.layout().order() == Order::column_major;
  });
}

std::size_t Operands::merge_axes(const Array* leader, Order order) {
  auto arrays = passed_ | std::views::filter(&runtime::Passed::is_array);
  if (are_dense_) {
    const auto& size = flat_.add(std::reduce(shape_.begin(), shape_.end(), 1L, std::multiplies()));
    for (runtime::Passed& array : arrays) {
      array.shape = {&size, 1};
      array.strides = {&flat_.add(array.dtype.bytes()), 1};
    }
    return 1;
  }
  if (shape_.size() == 1) {
    return 1;
  }
  const Shape steps =
      leader != nullptr ? leader->strides() : Layout::dense(uint8, shape_, order).strides;
  std::vector<std::size_t> axes(shape_.size());
  std::iota(axes.begin(), axes.end(), 0);
  std::erase_if(axes, [&](std::size_t axis) { return shape_[axis] == 1; });
  std::ranges::stable_sort(axes, std::greater(), [&](auto axis) { return std::abs(steps[axis]); });

  // A merged axis is known by the fastest of its parts.
  Shape shape;
  std::vector<std::size_t> kept;
  for (const std::size_t axis : axes) {
    const auto continues = [&](std::span<const std::int64_t> strides) {
      return strides[kept.back()] == strides[axis] * shape_[axis];
    };
    if (!kept.empty() && continues(steps) &&
        std::ranges::all_of(arrays, continues, &runtime::Passed::strides)) {
      shape.back() *= shape_[axis];
      kept.back() = axis;
    } else {
      shape.push_back(shape_[axis]);
      kept.push_back(axis);
    }
  }
  for (runtime::Passed& array : arrays) {
    Layout merged{array.dtype, shape};
    for (const std::size_t axis : kept) {
      merged.strides.push_back(array.strides[axis]);
    }
    view(array, std::move(merged));
  }
  return shape.size();
}

std::vector<Array> Operands::call(const Kernel& kernel, const ExecutorOptions& options) const {
  return runtime::call(kernel, first_->queue(), passed_, options).made;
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
