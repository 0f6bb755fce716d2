#pragma once

#include <algorithm>
#include <array>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <iterator>
#include <vector>

namespace treadle {

/// An integer for each axis of an array: its extents, its strides or a subscript. It is used as a
/// `std::vector` is and converts to and from one, but allocates nothing for up to four axes.
class Shape {
 public:
  using value_type = std::int64_t;
  using iterator = value_type*;
  using const_iterator = const value_type*;

  Shape() = default;
  explicit Shape(std::size_t rank, value_type value = 0) { resize(rank, value); }
  template <std::input_iterator Iterator>
  Shape(Iterator first, const Iterator& last) {
    for (; first != last; ++first) {
      push_back(static_cast<value_type>(*first));
    }
  }
  Shape(std::initializer_list<value_type> values) : Shape(values.begin(), values.end()) {}
  Shape(const std::vector<value_type>& values) : Shape(values.begin(), values.end()) {}
  operator std::vector<value_type>() const { return {begin(), end()}; }

  [[nodiscard]] std::size_t size() const { return many_.empty() ? count_ : many_.size(); }
  [[nodiscard]] bool empty() const { return size() == 0; }
  [[nodiscard]] iterator data() { return many_.empty() ? few_.data() : many_.data(); }
  [[nodiscard]] const_iterator data() const { return many_.empty() ? few_.data() : many_.data(); }
  [[nodiscard]] iterator begin() { return data(); }
  [[nodiscard]] const_iterator begin() const { return data(); }
  [[nodiscard]] iterator end() { return data() + size(); }
  [[nodiscard]] const_iterator end() const { return data() + size(); }
  [[nodiscard]] auto rbegin() { return std::reverse_iterator(end()); }
  [[nodiscard]] auto rbegin() const { return std::reverse_iterator(end()); }
  [[nodiscard]] auto rend() { return std::reverse_iterator(begin()); }
  [[nodiscard]] auto rend() const { return std::reverse_iterator(begin()); }
  value_type& operator[](std::size_t axis) { return data()[axis]; }
  const value_type& operator[](std::size_t axis) const { return data()[axis]; }
  [[nodiscard]] value_type& front() { return *begin(); }
  [[nodiscard]] const value_type& front() const { return *begin(); }
  [[nodiscard]] value_type& back() { return *rbegin(); }
  [[nodiscard]] const value_type& back() const { return *rbegin(); }

  void push_back(value_type value) {
    if (many_.empty() && count_ < few_.size()) {
      few_[count_++] = value;
      return;
    }
    many_.insert(many_.end(), few_.begin(), few_.begin() + count_);
    many_.push_back(value);
    count_ = 0;
  }
  void pop_back() {
    if (many_.empty()) {
      --count_;
    } else {
      many_.pop_back();
    }
  }
  void resize(std::size_t rank, value_type value = 0) {
    while (size() > rank) {
      pop_back();
    }
    while (size() < rank) {
      push_back(value);
    }
  }
  void insert(const_iterator place, value_type value) { insert(place, 1, value); }
  void insert(const_iterator place, std::size_t count, value_type value) {
    const std::ptrdiff_t axis = place - begin();
    resize(size() + count, value);
    std::rotate(begin() + axis, end() - count, end());
  }
  void erase(iterator place) { erase(place, place + 1); }
  void erase(iterator first, iterator last) {
    resize(static_cast<std::size_t>(std::shift_left(first, end(), last - first) - begin()));
  }

  friend bool operator==(const Shape& a, const Shape& b) {
    return std::ranges::equal(a, b, std::equal_to());
  }
  friend std::strong_ordering operator<=>(const Shape& a, const Shape& b) {
    return std::lexicographical_compare_three_way(a.begin(), a.end(), b.begin(), b.end());
  }

 private:
  std::array<value_type, 4> few_{};
  std::size_t count_ = 0;  ///< Of `few_`; 0 while `many_` is in use.
  std::vector<value_type> many_;
};

}  // namespace treadle
