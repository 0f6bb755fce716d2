#include "parse/attributes.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>
#include <vector>

#include "parse/expression_parser.hpp"
#include "parse/text.hpp"
#include "support/format.hpp"
#include "treadle/parse/expression.hpp"

namespace treadle {
namespace {

constexpr auto scope_names = std::to_array<std::string_view>({"local", "global", "any"});

/// One `key=value` being read.
struct Attribute {
  const Lexer& lexer;
  std::string_view value;
  Draft& draft;
  Statement& statement = draft.statement;

  [[nodiscard]] std::vector<std::string_view> parts() const { return split_list(value, ':'); }

  void add_names(Symbols& names) const {
    for (const std::string_view part : parts()) {
      names.emplace_back(part);
    }
  }

  /// Drops `mark` from the front of the value, and tells whether it was there.
  bool starts_with(char mark) {
    const bool found = value.starts_with(mark);
    value.remove_prefix(found ? 1 : 0);
    return found;
  }

  [[nodiscard]] std::string_view word() const {
    if (value.empty() || value.find_first_of(" \t\n:*?[]{}=") != std::string_view::npos) {
      lexer.fail_at(value, "expected one name here", "separate attributes with commas");
    }
    return value;
  }

  [[nodiscard]] std::pair<std::string_view, SyncScope> scoped(std::string_view text) const {
    const std::size_t at = text.find('@');
    if (at == std::string_view::npos) {
      return {text, SyncScope::any};
    }
    const std::string_view scope = trimmed(text.substr(at + 1));
    const auto* found = std::ranges::find(scope_names, scope);
    if (found == scope_names.end()) {
      lexer.fail_at(text.substr(at), fmt::format("there is no scope '{}'", scope),
                    "write @local, @global or @any");
    }
    return {trimmed(text.substr(0, at)), static_cast<SyncScope>(found - scope_names.begin())};
  }
};

/// The sides of `left->right`; the second is empty if there is no arrow.
std::pair<std::string_view, std::string_view> around_arrow(std::string_view text) {
  const std::size_t arrow = text.find("->");
  return {trimmed(text.substr(0, arrow)),
          arrow == std::string_view::npos ? "" : trimmed(text.substr(arrow + 2))};
}

void read_priority(Attribute& a) {
  const std::optional<std::int64_t> priority = parse_integer(a.value);
  if (!priority || !std::in_range<int>(*priority)) {
    a.lexer.fail_at(a.value, "a priority is an integer");
  }
  a.statement.priority = static_cast<int>(*priority);
}

void read_memory_kind(Attribute& a) {
  if (a.value != "global" && a.value != "local") {
    a.lexer.fail_at(a.value, "mem_kind is 'local' or 'global'");
  }
  a.statement.fences_global_memory = a.value == "global";
}

void read_moved(Attribute& a, bool is_write) {
  for (const std::string_view part : a.parts()) {
    const auto [access, statement] = around_arrow(part);
    a.statement.moved.push_back({parse_expression(access), is_write, statement});
    if (!is_access(a.statement.moved.back().access)) {
      a.lexer.fail_at(access, "expected a variable or an element of an array");
    }
  }
}

struct Key {
  std::string_view name;
  void (*read)(Attribute&);
  bool needs_value = true;
};

constexpr auto keys = std::to_array<Key>({
    {"id", [](Attribute& a) { a.statement.id = a.word(); }},
    {"id_prefix", [](Attribute& a) { a.draft.id_prefix = a.word(); }},
    {"dep",
     [](Attribute& a) {
       a.draft.dependencies_are_final = a.starts_with('*') || a.draft.dependencies_are_final;
       a.add_names(a.statement.depends_on);
     }},
    {"dep_query", [](Attribute& a) { a.draft.dependency_query = a.value; }},
    {"inames",
     [](Attribute& a) {
       a.draft.loops_are_final = !a.starts_with('+');
       a.add_names(a.statement.within);
     }},
    {"dup",
     [](Attribute& a) {
       for (const std::string_view part : a.parts()) {
         a.draft.duplicates.emplace_back(around_arrow(part));
       }
     }},
    {"if",
     [](Attribute& a) {
       for (const std::string_view part : a.parts()) {
         a.statement.predicates.push_back(parse_expression(part));
       }
     }},
    {"nosync",
     [](Attribute& a) {
       for (const std::string_view part : a.parts()) {
         const auto [id, scope] = a.scoped(part);
         a.statement.no_sync_with.push_back({id, scope});
       }
     }},
    {"nosync_query", [](Attribute& a) { a.draft.no_sync_queries.emplace_back(a.scoped(a.value)); }},
    {"tags", [](Attribute& a) { a.add_names(a.statement.tags); }},
    {"groups", [](Attribute& a) { a.add_names(a.statement.groups); }},
    {"conflicts", [](Attribute& a) { a.add_names(a.statement.conflicts); }},
    {"conflicts_grp", [](Attribute& a) { a.add_names(a.statement.conflicts); }},
    {"priority", read_priority},
    {"mem_kind", read_memory_kind},
    {"atomic", [](Attribute& a) { a.statement.atomic = true; }, false},
    {"init", [](Attribute& a) { a.statement.atomic = true; }, false},
    // What transformations leave on a statement, for kernel files.
    {"origins",
     [](Attribute& a) {
       for (const std::string_view part : a.parts()) {
         const auto [iname, value] = around_arrow(part);
         a.statement.origins.push_back({iname, parse_expression(value)});
       }
     }},
    {"moved_read", [](Attribute& a) { read_moved(a, false); }},
    {"moved_write", [](Attribute& a) { read_moved(a, true); }},
    {"instruction", [](Attribute& a) { a.statement.instruction = a.value; }},
    {"derived", [](Attribute& a) { a.statement.derived = true; }, false},
    {"asynchronous", [](Attribute& a) { a.statement.asynchronous = true; }, false},
});

bool has_plain_origins(const Statement& statement) {
  return statement.origins.size() == statement.within.size() &&
         std::ranges::all_of(statement.origins, [&](const Origin& origin) {
           return origin.value.is(Op::variable) && origin.value->name == origin.iname &&
                  contains(statement.within, origin.iname);
         });
}

Symbols sorted(Symbols names) {
  std::ranges::sort(names);
  return names;
}

}  // namespace

void read_attributes(Lexer& lexer, Draft& draft) {
  for (const std::string_view entry : split_list(lexer.take_until('}'), ',')) {
    const std::size_t equals = std::min(entry.find('='), entry.size());
    const std::string_view name = trimmed(entry.substr(0, equals));
    const auto* key = std::ranges::find(keys, name, &Key::name);
    if (key == keys.end()) {
      std::vector<std::string> valid;
      for (const Key& each : keys) {
        valid.emplace_back(each.name);
      }
      lexer.fail_at(name, fmt::format("there is no attribute '{}'", name), suggest(name, valid),
                    ErrorCode::unknown_name);
    }
    if (key->needs_value && equals == entry.size()) {
      lexer.fail_at(name, fmt::format("the attribute '{}' needs a value", name),
                    fmt::format("write '{}=...', with ':' between several values", name));
    }
    Attribute attribute{lexer, trimmed(entry.substr(std::min(equals + 1, entry.size()))), draft};
    key->read(attribute);
  }
}

std::string attributes_text(const Statement& statement) {
  std::string text =
      fmt::format("{{id={}, inames={}, dep=*{}", statement.id, join(sorted(statement.within), ":"),
                  join(sorted(statement.depends_on), ":"));
  const auto add_if = [&](bool condition, std::string_view attribute) {
    if (condition) {
      text.append(", ").append(attribute);
    }
  };
  const auto add_list = [&](std::string_view key, const auto& values) {
    if (!values.empty()) {
      text += fmt::format(", {}={}", key, fmt::join(values, ":"));
    }
  };
  add_list("if", statement.predicates);
  add_list("tags", statement.tags);
  add_list("groups", statement.groups);
  add_list("conflicts", statement.conflicts);
  for (const auto& [id, scope] : statement.no_sync_with) {
    text += fmt::format(", nosync={}@{}", id, scope_names[static_cast<std::size_t>(scope)]);
  }
  add_if(statement.priority != 0, fmt::format("priority={}", statement.priority));
  add_if(statement.fences_global_memory, "mem_kind=global");
  add_if(statement.atomic, "atomic");
  add_if(statement.derived, "derived");
  add_if(statement.asynchronous, "asynchronous");
  add_if(!statement.instruction.empty(), "instruction=" + statement.instruction.str());
  if (!statement.derived && !has_plain_origins(statement)) {
    std::vector<std::string> origins;
    for (const auto& [iname, value] : statement.origins) {
      origins.push_back(fmt::format("{}->{}", iname, value));
    }
    // A statement that has loops and no origins needs an entry too.
    add_list("origins", origins.empty() ? std::vector<std::string>{"->0"} : origins);
  }
  for (const auto& [access, is_write, id] : statement.moved) {
    text += fmt::format(", moved_{}={}->{}", is_write ? "write" : "read", access, id);
  }
  return text + "}";
}

}  // namespace treadle
