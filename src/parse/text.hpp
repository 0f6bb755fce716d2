#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace treadle {

[[nodiscard]] std::string_view trimmed(std::string_view text);

/// The trimmed parts between the separators that lie outside brackets, without the empty ones.
[[nodiscard]] std::vector<std::string_view> split_list(std::string_view text, char separator);

/// Nothing unless all of `text` is a decimal integer.
[[nodiscard]] std::optional<std::int64_t> parse_integer(std::string_view text);

/// Whether `text` has a character that `fits_glob` treats specially.
[[nodiscard]] bool is_glob(std::string_view text);

}  // namespace treadle
