#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <string>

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

/// Takes no width or alignment: the code for them would be a tenth of all that is compiled.
template <treadle::Printable T>
struct fmt::formatter<T> {
  static constexpr auto parse(format_parse_context& context) { return context.begin(); }
  auto format(const T& value, format_context& context) const {
    const std::string& text = to_string(value);
    return std::copy(text.begin(), text.end(), context.out());
  }
};
