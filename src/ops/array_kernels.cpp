#include "ops/array_kernels.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <memory>
#include <mutex>
#include <numeric>
#include <ranges>
#include <unordered_map>

#include "runtime/driver.hpp"
#include "runtime/executor/plans.hpp"
#include "support/spin_lock.hpp"

namespace treadle::ops {
namespace {

struct KeyHash {
  std::size_t operator()(const KernelKey& key) const {
    auto hash =
        static_cast<std::size_t>(key.types[0].scalar) + 7 * key.numbers[0] + 11 * key.numbers[1];
    for (const std::string_view text : {key.kind, key.formula}) {
      for (const char letter : text) {
        hash = 33 * hash + static_cast<unsigned char>(letter);
      }
    }
    return hash;
  }
};

struct Entry {
  std::string kind;  ///< What the key's views point to.
  std::string formula;
  KernelKey key;
  Kernel kernel;
};

std::shared_ptr<const Entry> entry_for(const KernelKey& key, const MakeKernel& make) {
  constexpr std::size_t most = 1024;
  using Table = std::unordered_map<KernelKey, std::shared_ptr<const Entry>, KeyHash>;
  // Never destroyed: at exit, a driver may be gone before the code that it compiled.
  static auto& entries = *new Table;
  static SpinLock lock;
  if (const std::lock_guard guard(lock); entries.contains(key)) {
    return entries.at(key);
  }
  auto entry =
      std::make_shared<Entry>(Entry{std::string(key.kind), std::string(key.formula), key, make()});
  entry->key.kind = entry->kind;
  entry->key.formula = entry->formula;
  Table dropped;
  const std::lock_guard guard(lock);
  if (entries.size() >= most) {
    dropped.swap(entries);
  }
  return entries.try_emplace(entry->key, entry).first->second;
}

/// A kernel that this thread has called, which it can call again with no lock.
struct Recent {
  std::shared_ptr<const Entry> entry;
  runtime::Caller call{entry->kernel};
};

}  // namespace

std::optional<Array> call_kernel(const KernelKey& key, const MakeKernel& make,
                                 const CommandQueue& queue,
                                 std::span<const runtime::Passed> arguments,
                                 const ExecutorOptions& options) {
  thread_local std::array<std::unique_ptr<Recent>, 64> slots;
  std::unique_ptr<Recent>& slot = slots[KeyHash()(key) % slots.size()];
  // Out of its slot while it runs, since a call may make other calls.
  std::unique_ptr<Recent> recent = std::move(slot);
  if (!recent || recent->entry->key != key) {
    recent = std::make_unique<Recent>(Recent{entry_for(key, make)});
  }
  std::optional<Array> made = recent->call(queue, arguments, options);
  slot = std::move(recent);
  return made;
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
  Shape axes(shape_.size());
  std::iota(axes.begin(), axes.end(), 0);
  axes.erase(std::remove_if(axes.begin(), axes.end(), [&](auto axis) { return shape_[axis] == 1; }),
             axes.end());
  std::ranges::sort(axes, {}, [&](auto axis) { return std::pair(-std::abs(steps[axis]), axis); });

  // A merged axis is known by the fastest of its parts.
  Shape shape;
  Shape kept;
  for (const std::int64_t axis : axes) {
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
    for (const std::int64_t axis : kept) {
      merged.strides.push_back(array.strides[axis]);
    }
    view(array, std::move(merged));
  }
  return shape.size();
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
