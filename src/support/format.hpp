#pragma once

#include <fmt/format.h>

#include "treadle/support/dtype.hpp"
#include "treadle/support/symbol.hpp"

// Lets fmt print names, types, expressions and tags.

namespace treadle {
inline const std::string& to_string(Symbol name) { return name.str(); }
class Expr;
struct Tag;
template <class T>
concept Printable = std::is_same_v<T, Symbol> || std::is_same_v<T, DType> ||
                    std::is_same_v<T, Expr> || std::is_same_v<T, Tag>;
}  // namespace treadle

template <treadle::Printable T>
struct fmt::formatter<T> : fmt::formatter<fmt::string_view> {
  auto format(const T& value, format_context& context) const {
    return formatter<fmt::string_view>::format(to_string(value), context);
  }
};
