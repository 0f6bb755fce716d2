#include "treadle/support/error.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <vector>

namespace treadle {
namespace {

constexpr std::array code_names = std::to_array<std::string_view>({"syntax",
                                                                   "unknown_name",
                                                                   "definition",
                                                                   "type",
                                                                   "shape",
                                                                   "bounds",
                                                                   "unordered",
                                                                   "dependency_cycle",
                                                                   "race",
                                                                   "missing_barrier",
                                                                   "reordered",
                                                                   "uninitialized",
                                                                   "transform",
                                                                   "unknown_argument",
                                                                   "missing_argument",
                                                                   "argument_type",
                                                                   "argument_value",
                                                                   "limit",
                                                                   "unsupported",
                                                                   "device",
                                                                   "compile",
                                                                   "out_of_memory",
                                                                   "file",
                                                                   "mismatch",
                                                                   "interrupted",
                                                                   "internal"});
static_assert(code_names.size() == static_cast<std::size_t>(ErrorCode::internal) + 1);

void append_part(std::string& text, std::string_view label, std::string_view part) {
  if (part.empty()) {
    return;
  }
  text.append("\n  ").append(label);
  for (const char c : part) {
    text += c;
    if (c == '\n') {
      text += "  ";
    }
  }
}

std::string render(const Diagnostic& diagnostic) {
  std::string text = fmt::format("error[{}]: {}", to_string(diagnostic.code), diagnostic.message);
  append_part(text, "", diagnostic.place);
  append_part(text, "", diagnostic.witness);
  append_part(text, "note: ", diagnostic.note);
  append_part(text, "help: ", diagnostic.help);
  return text;
}

/// Insertions, deletions, replacements and swaps of neighbours.
std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> older(b.size() + 1);
  std::vector<std::size_t> old(b.size() + 1);
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (std::size_t i = 1; i <= a.size(); ++i) {
    older.swap(old);
    old.swap(row);
    row[0] = i;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      row[j] = std::min({old[j] + 1, row[j - 1] + 1, old[j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        row[j] = std::min(row[j], older[j - 2] + 1);
      }
    }
  }
  return row.back();
}

bool continues_character(char byte) { return (static_cast<unsigned char>(byte) & 0xC0U) == 0x80; }

std::size_t character_start(std::string_view text, std::size_t at) {
  while (at > 0 && at < text.size() && continues_character(text[at])) {
    --at;
  }
  return std::min(at, text.size());
}

}  // namespace

std::string_view to_string(ErrorCode code) { return code_names.at(static_cast<std::size_t>(code)); }

Error::Error(Diagnostic diagnostic)
    : std::runtime_error(render(diagnostic)), diagnostic_(std::move(diagnostic)) {}

Error::Error(ErrorCode code, std::string message, std::string help)
    : Error(Diagnostic{.code = code, .message = std::move(message), .help = std::move(help)}) {}

std::string show_place(int line, std::string_view text, int column, int length) {
  constexpr std::size_t reach = 120;  // Generated lines can be megabytes long.
  const std::size_t at = character_start(text, static_cast<std::size_t>(std::max(column, 0)));
  const std::size_t first = character_start(text, at > reach ? at - reach : 0);
  const std::size_t last = character_start(text, at + reach);
  const std::string label = line > 0 ? fmt::format("line {} ", line) : "";
  const std::string_view cut = first > 0 ? "..." : "";
  std::string shown(text.substr(first, last - first));
  std::ranges::replace_if(shown, [](unsigned char c) { return c < ' '; }, ' ');
  std::string place = fmt::format("{}| {}{}{}", label, cut, shown, last < text.size() ? "..." : "");
  if (length > 0) {
    const auto before = text.substr(first, at - first);
    const std::size_t indent =
        cut.size() + before.size() -
        static_cast<std::size_t>(std::ranges::count_if(before, continues_character));
    place += fmt::format("\n{:{}}| {:{}}{}", "", label.size(), "", indent,
                         std::string(std::min(static_cast<std::size_t>(length), reach), '^'));
  }
  return place;
}

std::string suggest(std::string_view name, std::span<const std::string> valid) {
  constexpr std::size_t longest_compared = 200;
  constexpr std::size_t most_listed = 12;
  const std::string* nearest = nullptr;
  std::size_t least = std::max<std::size_t>(2, name.size() / 2 + 1);
  for (const std::string& candidate : valid) {
    const std::size_t distance = edit_distance(
        name.substr(0, longest_compared), std::string_view(candidate).substr(0, longest_compared));
    if (distance < least) {
      least = distance;
      nearest = &candidate;
    }
  }
  if (nearest != nullptr) {
    return fmt::format("did you mean '{}'?", *nearest);
  }
  if (valid.empty()) {
    return {};
  }
  return fmt::format("valid names are {}{}",
                     fmt::join(valid.first(std::min(valid.size(), most_listed)), ", "),
                     valid.size() > most_listed ? ", ..." : "");
}

void internal_error(std::string_view what, std::source_location where) {
  const std::string_view file = where.file_name();
  throw Error(ErrorCode::internal,
              fmt::format("{} ({}:{})", what, file.substr(file.rfind('/') + 1), where.line()),
              "this is a bug in Treadle; please report it with the kernel");
}

}  // namespace treadle
