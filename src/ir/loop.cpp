#include "treadle/ir/loop.hpp"

#include <fmt/format.h>

#include <array>
#include <charconv>

#include "treadle/support/error.hpp"

namespace treadle {
namespace {

struct Spelling {
  std::string_view text;  ///< An axis follows a final dot.
  TagKind kind;
};

/// The first spelling of a kind is the one printed.
constexpr std::array spellings = std::to_array<Spelling>({
    {"", TagKind::none},
    {"for", TagKind::sequential},
    {"ord", TagKind::sequential},
    {"g.", TagKind::group},
    {"l.auto", TagKind::local_auto},
    {"l.", TagKind::local},
    {"unr", TagKind::unroll},
    {"unr_hint", TagKind::unroll_hint},
    {"unr_hint.", TagKind::unroll_hint},
    {"ilp", TagKind::ilp},
    {"ilp.unr", TagKind::ilp},
    {"ilp.seq", TagKind::ilp_sequential},
    {"vec", TagKind::vector},
});

}  // namespace

Tag parse_tag(std::string_view text) {
  for (const auto& [spelling, kind] : spellings) {
    if (!spelling.ends_with('.')) {
      if (text == spelling) {
        return {kind};
      }
    } else if (text.starts_with(spelling)) {
      int axis = -1;
      const char* const end = text.data() + text.size();
      if (std::from_chars(text.data() + spelling.size(), end, axis).ptr == end && axis >= 0) {
        return {kind, axis};
      }
    }
  }
  const std::vector<std::string> valid{"g.0", "l.0",     "l.auto", "unr", "unr_hint",
                                       "ilp", "ilp.seq", "vec",    "for", "ord"};
  throw Error(ErrorCode::unknown_name, fmt::format("there is no loop tag '{}'", text),
              suggest(text, valid));
}

std::string to_string(Tag tag) {
  for (const auto& [spelling, kind] : spellings) {
    if (kind == tag.kind && spelling.ends_with('.')) {
      return fmt::format("{}{}", spelling, tag.axis);
    }
    if (kind == tag.kind && tag.axis == 0) {
      return std::string(spelling);
    }
  }
  internal_error("a tag has an axis that its kind does not take");
}

}  // namespace treadle
