#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "treadle/ir/kernel.hpp"

namespace treadle {

/// Between a transformation's C++ argument and its Value. `from` throws Error for a value of
/// another kind. convert.cpp defines it for Value, bool, int, int64_t, double, std::string, Symbol,
/// Names, DType, Expr, AddressSpace, HostArray and Kernel; specialise it for other types.
template <class T>
struct Convert {
  static std::string python_type();
  static Value to(const T& argument);
  static T from(const Value& value);
};

/// The entries of a list; throws Error if `value` is none, or if `length` is given and differs.
[[nodiscard]] const Value::List& entries_of(const Value& value,
                                            std::optional<std::size_t> length = {});

template <class T>
struct Convert<std::optional<T>> {
  static std::string python_type() { return Convert<T>::python_type(); }
  static Value to(const std::optional<T>& argument) {
    return argument ? Convert<T>::to(*argument) : Value{};
  }
  static std::optional<T> from(const Value& value) {
    if (std::holds_alternative<std::monostate>(value.data)) {
      return std::nullopt;
    }
    return Convert<T>::from(value);
  }
};

template <class A, class B>
struct Convert<std::pair<A, B>> {
  static std::string python_type() {
    return "tuple[" + Convert<A>::python_type() + ", " + Convert<B>::python_type() + "]";
  }
  static Value to(const std::pair<A, B>& argument) {
    return {Value::List{Convert<A>::to(argument.first), Convert<B>::to(argument.second)}};
  }
  static std::pair<A, B> from(const Value& value) {
    const Value::List& entries = entries_of(value, 2);
    return {Convert<A>::from(entries[0]), Convert<B>::from(entries[1])};
  }
};

template <class T>
struct Convert<std::vector<T>> {
  static std::string python_type() { return "Iterable[" + Convert<T>::python_type() + "]"; }
  static Value to(const std::vector<T>& argument) {
    Value::List entries;
    entries.reserve(argument.size());
    for (const T& entry : argument) {
      entries.push_back(Convert<T>::to(entry));
    }
    return {std::move(entries)};
  }
  static std::vector<T> from(const Value& value) {
    std::vector<T> result;
    for (const Value& entry : entries_of(value)) {
      result.push_back(Convert<T>::from(entry));
    }
    return result;
  }
};

}  // namespace treadle
