#pragma once

#include <atomic>
#include <bit>
#include <cstddef>
#include <mutex>
#include <utility>
#include <vector>

#include "support/symbol_map.hpp"

namespace treadle {

/// A flat copy of a SymbolMap that no longer changes. A look-up in a large map misses the cache at
/// each level, so the copy is made once there have been enough of them to pay for it.
template <class Result>
class Shortcut {
 public:
  /// `resolve` of the value for `key`, or null. Pass the same map and `resolve` each time.
  template <class T, class Resolve>
  const Result* find(const SymbolMap<T>& map, Symbol key, const Resolve& resolve) {
    if (!is_ready_.load(std::memory_order_acquire)) {
      constexpr std::size_t smallest = 64;
      if (map.size() < smallest ||
          look_ups_.fetch_add(1, std::memory_order_relaxed) < map.size() / 2) {
        const T* value = map.find(key);
        return value != nullptr ? resolve(*value) : nullptr;
      }
      std::call_once(built_, [&] {
        slots_.resize(std::bit_ceil(map.size() + map.size() / 2));
        map.for_each([&](Symbol name, const T& value) { slot(name) = {name, resolve(value)}; });
        is_ready_.store(true, std::memory_order_release);
      });
    }
    return slot(key).second;
  }

 private:
  std::pair<Symbol, const Result*>& slot(Symbol key) {
    const std::size_t mask = slots_.size() - 1;
    std::size_t k = key.hash() & mask;
    while (slots_[k].second != nullptr && slots_[k].first != key) {
      k = (k + 1) & mask;
    }
    return slots_[k];
  }

  std::atomic<bool> is_ready_ = false;
  std::atomic<std::size_t> look_ups_ = 0;
  std::once_flag built_;
  std::vector<std::pair<Symbol, const Result*>> slots_;
};

}  // namespace treadle
