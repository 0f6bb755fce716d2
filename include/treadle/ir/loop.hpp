#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "treadle/ir/expr.hpp"

namespace treadle {

enum class TagKind : std::uint8_t {
  none,
  sequential,      ///< `for`, `ord`
  group,           ///< `g.N`
  local,           ///< `l.N`
  local_auto,      ///< `l.auto`
  unroll,          ///< `unr`
  unroll_hint,     ///< `unr_hint`, `unr_hint.N`
  ilp,             ///< `ilp`, `ilp.unr`: innermost and unrolled, with private values replicated.
  ilp_sequential,  ///< `ilp.seq`: the same, but kept as a loop.
  vector,          ///< `vec`: as `ilp`, and its iterations must be independent.
};

struct Tag {
  TagKind kind = TagKind::none;
  int axis = 0;  ///< The N of `g.N`, `l.N` and `unr_hint.N`.

  [[nodiscard]] bool is_hardware() const {
    return kind == TagKind::group || kind == TagKind::local || kind == TagKind::local_auto;
  }
  [[nodiscard]] bool is_lane() const {
    return kind == TagKind::ilp || kind == TagKind::ilp_sequential || kind == TagKind::vector;
  }
  friend bool operator==(const Tag&, const Tag&) = default;
};

/// Throws Error for an unknown tag. Empty text is no tag.
[[nodiscard]] Tag parse_tag(std::string_view text);
[[nodiscard]] std::string to_string(Tag tag);

struct Loop {
  Symbol name{};
  Tag tag{};
  int leading_slabs = 0;   ///< First iterations that are peeled, so that the bulk has no guard.
  int trailing_slabs = 0;  ///< Last ones.
  /// The loop as first written that this one was split or copied from. Empty for such a loop
  /// itself and for the loops that a transformation makes for its own statements.
  Symbol root{};
  /// Its place among the parts of `root`, compared lexicographically: a split appends 0 for the
  /// outer part and 1 for the inner.
  std::vector<int> path{};
  /// For messages: the step that made or last tagged it, such as `split_iname("i", 128)`.
  std::string cause{};
};

/// Loops with the constraints that tie them together. A constraint is a comparison of
/// quasi-affine expressions over these loops, other domains' loops, sizes and integer scalars.
struct Domain {
  Symbols inames{};
  Exprs constraints{};
};

/// A wish that each of `inames` be outside the next, wherever the statements leave a choice.
/// A name that was split stands for its parts.
struct Nesting {
  enum class Source : std::uint8_t {
    block,     ///< `for` blocks. Meaning.
    priority,  ///< `prioritize_loops` among loops as first written. Meaning; overrides blocks.
    schedule,  ///< Any other priority or interchange. Checked; overrides both.
  };
  Symbols inames{};
  Source source = Source::schedule;
  std::string cause{};
};

}  // namespace treadle
