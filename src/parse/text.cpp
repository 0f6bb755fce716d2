#include "parse/text.hpp"

#include <algorithm>
#include <charconv>

namespace treadle {

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view blanks = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
  return text.substr(0, text.find_last_not_of(blanks) + 1);
}

std::vector<std::string_view> split_list(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  std::size_t start = 0;
  int depth = 0;
  for (std::size_t k = 0; k <= text.size(); ++k) {
    if (k == text.size() || (text[k] == separator && depth <= 0)) {
      if (const std::string_view part = trimmed(text.substr(start, k - start)); !part.empty()) {
        parts.push_back(part);
      }
      start = k + 1;
    } else if (text[k] == '(' || text[k] == '[' || text[k] == '{') {
      ++depth;
    } else if (text[k] == ')' || text[k] == ']' || text[k] == '}') {
      --depth;
    }
  }
  return parts;
}

std::optional<std::int64_t> parse_integer(std::string_view text) {
  std::int64_t value = 0;
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, value);
  return error == std::errc{} && stop == end ? std::optional(value) : std::nullopt;
}

bool is_glob(std::string_view text) { return text.find_first_of("*?[") != std::string_view::npos; }

}  // namespace treadle
