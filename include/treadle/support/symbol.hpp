#pragma once

#include <compare>
#include <cstddef>
#include <functional>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

namespace treadle {

/// An interned name. Copying, equality and hashing take constant time; order is the text's.
/// Hashes differ between runs, so never let the order of a hash table reach any output.
class Symbol {
 public:
  Symbol() = default;
  Symbol(std::string_view text);                                       // NOLINT(*-explicit-*)
  Symbol(const std::string& text) : Symbol(std::string_view(text)) {}  // NOLINT(*-explicit-*)
  Symbol(const char* text) : Symbol(std::string_view(text)) {}         // NOLINT(*-explicit-*)

  [[nodiscard]] const std::string& str() const { return text_ != nullptr ? *text_ : empty_text(); }
  [[nodiscard]] bool empty() const { return text_ == nullptr; }
  [[nodiscard]] std::size_t hash() const {
    const auto bits = reinterpret_cast<std::size_t>(text_) * 0x9E3779B97F4A7C15ULL;
    return bits ^ (bits >> 32U);
  }

  friend bool operator==(Symbol a, Symbol b) { return a.text_ == b.text_; }
  friend std::strong_ordering operator<=>(Symbol a, Symbol b) { return a.str() <=> b.str(); }

 private:
  static const std::string& empty_text();
  const std::string* text_ = nullptr;
};

using Symbols = std::vector<Symbol>;

/// A list of names that users may also write as "a, b, c".
struct Names : Symbols {
  Names() = default;
  Names(std::string_view text);                                      // NOLINT(*-explicit-*)
  Names(const std::string& text) : Names(std::string_view(text)) {}  // NOLINT(*-explicit-*)
  Names(const char* text) : Names(std::string_view(text)) {}         // NOLINT(*-explicit-*)
  Names(Symbols names) : Symbols(std::move(names)) {}                // NOLINT(*-explicit-*)
  Names(std::initializer_list<Symbol> names) : Symbols(names) {}
};

[[nodiscard]] bool contains(const Symbols& names, Symbol name);
/// Appends `name` unless it is there already.
void add_unique(Symbols& names, Symbol name);
[[nodiscard]] std::string join(const Symbols& names, std::string_view separator = ", ");

}  // namespace treadle

template <>
struct std::hash<treadle::Symbol> {
  std::size_t operator()(treadle::Symbol name) const noexcept { return name.hash(); }
};
