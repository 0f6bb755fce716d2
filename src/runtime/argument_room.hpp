#pragma once

#include <cstddef>
#include <memory>
#include <type_traits>
#include <vector>

namespace treadle::runtime {

/// A list for the arguments of one call, on the stack unless there are many.
template <class T, std::size_t Few = 64>
class ArgumentRoom {
  static_assert(std::is_trivially_destructible_v<T>);

 public:
  /// Empty, with room for `most` entries, which never move.
  explicit ArgumentRoom(std::size_t most) : many_(most > Few ? most : 0) {
    first_ = most > Few ? many_.data() : few_.entries;
  }
  ArgumentRoom(const ArgumentRoom&) = delete;
  ArgumentRoom& operator=(const ArgumentRoom&) = delete;
  ~ArgumentRoom() = default;

  T& add(const T& entry) { return *std::construct_at(first_ + size_++, entry); }

  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] T* begin() const { return first_; }
  [[nodiscard]] T* end() const { return first_ + size_; }
  T& operator[](std::size_t index) const { return first_[index]; }

 private:
  union Uninitialised {
    Uninitialised() {}
    T entries[Few];
  };

  T* first_ = nullptr;
  std::size_t size_ = 0;
  Uninitialised few_;
  std::vector<T> many_;
};

}  // namespace treadle::runtime
