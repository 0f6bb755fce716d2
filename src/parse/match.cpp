#include "treadle/parse/match.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <optional>
#include <string>

#include "parse/text.hpp"
#include "support/format.hpp"
#include "treadle/support/error.hpp"
#include "treadle/transform/rules.hpp"

namespace treadle {
namespace {

using Statements = std::vector<const Statement*>;

enum class Test : std::uint8_t { id, tag, reads, writes, iname, in_kernel, all, any, none };
constexpr auto test_names =
    std::to_array<std::string_view>({"id", "tag", "reads", "writes", "iname", "in_kernel"});

struct Match {
  Test test = Test::all;
  std::string_view pattern{};
  std::vector<Match> parts{};
};

class Parser {
 public:
  explicit Parser(std::string_view text) : text_(text) { advance(); }

  Match whole() {
    Match match = word_.empty() ? Match{} : joined(Test::any, 0);
    if (!word_.empty()) {
      fail("expected 'and' or 'or'");
    }
    return match;
  }

 private:
  void advance() {
    const std::size_t start = std::min(text_.find_first_not_of(" \t\r\n", end_), text_.size());
    end_ = std::min(text_.find_first_of(" \t\r\n()", start), text_.size());
    end_ += static_cast<std::size_t>(end_ == start && start < text_.size());
    word_ = text_.substr(start, end_ - start);
    if (word_ == ">" || word_ == "...") {
      fail("Treadle has no matches on chains of rules",
           "expand the outer rules first, or mark the use, as in f$tag(i), and name \"f$tag\"",
           ErrorCode::unsupported);
    }
  }

  bool accept(std::string_view word) {
    const bool found = word_ == word;
    if (found) {
      advance();
    }
    return found;
  }

  [[noreturn]] void fail(std::string_view message, std::string help = {},
                         ErrorCode code = ErrorCode::syntax) const {
    throw Error({.code = code,
                 .message = fmt::format("in a match: {}", message),
                 .place = show_place(0, text_, static_cast<int>(word_.data() - text_.data()),
                                     std::max(static_cast<int>(word_.size()), 1)),
                 .help = std::move(help)});
  }

  Match joined(Test test, int depth) {
    Match match{test};
    do {
      match.parts.push_back(test == Test::any ? joined(Test::all, depth) : single(depth));
    } while (accept(test == Test::any ? "or" : "and"));
    return match.parts.size() == 1 ? std::move(match.parts[0]) : std::move(match);
  }

  Match single(int depth) {
    constexpr int deepest = 200;
    if (depth > deepest) {
      fail(fmt::format("this is nested more than {} deep", deepest), {}, ErrorCode::limit);
    }
    if (accept("not")) {
      return {Test::none, {}, {single(depth + 1)}};
    }
    if (accept("(")) {
      Match inside = joined(Test::any, depth + 1);
      if (!accept(")")) {
        fail("expected ')'");
      }
      return inside;
    }
    const std::size_t colon = word_.find(':');
    if (colon == std::string_view::npos || colon + 1 == word_.size()) {
      fail("expected a test", "write one such as 'id:name' or 'writes:a'");
    }
    const std::string_view name = word_.substr(0, colon);
    const auto* found = std::ranges::find(test_names, name);
    if (found == test_names.end()) {
      fail(fmt::format("there is no test '{}'", name),
           suggest(name, std::vector<std::string>(test_names.begin(), test_names.end())));
    }
    Match match{static_cast<Test>(found - test_names.begin()), word_.substr(colon + 1)};
    advance();
    return match;
  }

  std::string_view text_;
  std::string_view word_;
  std::size_t end_ = 0;
};

Symbols names_read(const Kernel& kernel, const Statement& statement) {
  Symbols names = read_names(statement);
  if (!kernel.rules().empty()) {
    const auto expand = [&](const Expr& expr) { return expand_rules(kernel, expr); };
    for (const Symbol name : read_names(map_expressions(statement, expand))) {
      add_unique(names, name);
    }
  }
  return names;
}

bool holds(const Match& match, const Kernel& kernel, const Statement& statement) {
  const auto part_holds = [&](const Match& part) { return holds(part, kernel, statement); };
  const auto fits = [&](Symbol name) { return fits_glob(match.pattern, name.str()); };
  switch (match.test) {
    case Test::id:
      return fits(statement.id);
    case Test::tag:
      return std::ranges::any_of(statement.tags, fits);
    case Test::reads:
      return std::ranges::any_of(names_read(kernel, statement), fits);
    case Test::writes:
      return std::ranges::any_of(written_names(statement), fits);
    case Test::iname:
      return std::ranges::any_of(statement.within, fits) ||
             (!is_glob(match.pattern) &&
              std::ranges::any_of(kernel.parts_of(match.pattern),
                                  [&](Symbol part) { return contains(statement.within, part); }));
    case Test::in_kernel:
      return fits_glob(match.pattern, kernel.name());
    case Test::all:
      return std::ranges::all_of(match.parts, part_holds);
    case Test::any:
      return std::ranges::any_of(match.parts, part_holds);
    case Test::none:
      return !part_holds(match.parts[0]);
  }
  return false;
}

/// The statements that may match, where a look-up can tell.
std::optional<Statements> candidates(const Match& match, const Kernel& kernel) {
  if (match.test == Test::all) {
    for (const Match& part : match.parts) {
      if (std::optional<Statements> few = candidates(part, kernel)) {
        return few;
      }
    }
  }
  if (match.pattern.empty() || is_glob(match.pattern)) {
    return std::nullopt;
  }
  const Symbol name = match.pattern;
  if (match.test == Test::id) {
    const Statement* statement = kernel.find_statement(name);
    return statement != nullptr ? Statements{statement} : Statements{};
  }
  if (match.test == Test::writes) {
    return kernel.writers_of(name);
  }
  if ((match.test == Test::iname && kernel.find_loop(name) != nullptr) ||
      (match.test == Test::reads && kernel.rules().empty())) {
    return kernel.users_of(name);
  }
  return std::nullopt;
}

}  // namespace

bool fits_glob(std::string_view pattern, std::string_view text) {
  if (!is_glob(pattern)) {
    return pattern == text;
  }
  return fnmatch(std::string(pattern).c_str(), std::string(text).c_str(), FNM_NOESCAPE) == 0;
}

Statements matching(const Kernel& kernel, std::string_view match) {
  const Match parsed = Parser(match).whole();
  std::optional<Statements> few = candidates(parsed, kernel);
  Statements selected = few ? *std::move(few) : kernel.statements();
  std::erase_if(selected, [&](const Statement* each) { return !holds(parsed, kernel, *each); });
  return selected;
}

}  // namespace treadle
