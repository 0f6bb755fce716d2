#include <array>
#include <optional>
#include <string>
#include <utility>

#include "parse/attributes.hpp"
#include "parse/expression_parser.hpp"
#include "parse/outline.hpp"
#include "parse/text.hpp"
#include "support/format.hpp"

namespace treadle {
namespace {

Expr read_part(Lexer& lexer) { return read_expression(lexer, ExpressionPlace::statement); }

/// `<>` or `<float32>`; nothing if there is neither.
std::optional<DType> read_declaration(Lexer& lexer) {
  if (!lexer.at("<")) {
    return std::nullopt;
  }
  const std::string_view name = trimmed(lexer.take_until('>'));
  const std::optional<DType> type = name.empty() ? DType{} : parse_type_name(name);
  if (!type) {
    const auto known = std::to_array<std::string>(
        {"bool", "int32", "int64", "float32", "float64", "complex64", "complex128"});
    lexer.fail_at(name, fmt::format("there is no type '{}'", name), suggest(name, known),
                  ErrorCode::unknown_name);
  }
  return type;
}

void read_special(Lexer& lexer, Statement& statement) {
  const std::string_view name = lexer.expect_name("gbarrier, lbarrier or nop");
  if (name == "prefetch") {
    statement.kind = StatementKind::prefetch;
    statement.value = read_part(lexer);
  } else if (name == "nop") {
    statement.kind = StatementKind::nop;
  } else if (name == "gbarrier" || name == "lbarrier") {
    statement.kind = name[0] == 'g' ? StatementKind::global_barrier : StatementKind::local_barrier;
  } else {
    lexer.fail_at(name, fmt::format("there is no statement '... {}'", name),
                  suggest(name, std::to_array<std::string>({"gbarrier", "lbarrier", "nop"})));
  }
}

Rule read_rule(Lexer& lexer, const Expr& head, std::string_view head_text) {
  Rule rule{.name = head->name};
  bool is_valid = head.is(Op::variable) || head.is(Op::call);
  for (const Expr& parameter : head->operands) {
    is_valid =
        is_valid && parameter.is(Op::variable) && !contains(rule.parameters, parameter->name);
    rule.parameters.push_back(parameter->name);
  }
  if (!is_valid) {
    lexer.fail_at(head_text, "a rule needs a name of its own and distinct parameters",
                  "write 'f(a, b) := ...'");
  }
  rule.body = read_part(lexer);
  return rule;
}

/// Reads an assignment into `draft`, or else returns a rule.
std::optional<Rule> read_assignment(Lexer& lexer, Draft& draft) {
  Statement& statement = draft.statement;
  const bool is_enclosed = lexer.accept("(");
  while (!lexer.at("=") && !lexer.at(")") && (statement.targets.empty() || lexer.accept(","))) {
    const std::optional<DType> declared = read_declaration(lexer);
    const Token start = lexer.token();
    Expr target = read_part(lexer);
    const std::string_view text = lexer.since(start);
    if (statement.targets.empty() && !declared) {
      if (lexer.accept(":=")) {
        return read_rule(lexer, target, text);
      }
      if (target.is(Op::call) && (lexer.at_line_end() || lexer.at("{"))) {
        statement.value = std::move(target);
        return std::nullopt;
      }
    }
    if (!is_access(base_access(target))) {
      lexer.fail_at(text, "a statement must start with what it assigns to",
                    target.is(Op::call)
                        ? "write 'a[i] = ...' for an array, 'f(i) := ...' for a rule"
                        : "write 'a[i] = ...'");
    }
    if (declared) {
      draft.declares.resize(statement.targets.size());
      draft.declares.push_back(declared);
    }
    statement.targets.push_back(std::move(target));
  }
  if (is_enclosed) {
    lexer.expect(")");
  }
  lexer.expect("=");
  statement.value = read_part(lexer);
  return std::nullopt;
}

/// Whether the name here is a variable that is assigned to, whatever keyword it spells.
bool starts_assignment(const Lexer& lexer) {
  const std::string_view next = lexer.following().text;
  return next == "=" || next == "[" || next == "," || next == ":=" || next == ".";
}

/// Reads a line that opens or closes a block, if this is one.
bool read_block_line(Lexer& lexer, Outliner& outliner) {
  const std::string_view word = lexer.token().text;
  const bool is_keyword = word == "for" || word == "end" || word == "if" || word == "elif" ||
                          word == "else" || word == "with";
  if (!is_keyword || starts_assignment(lexer)) {
    return false;
  }
  const int line = lexer.line();
  lexer.take();
  if (word == "for") {
    outliner.begin_for(read_name_list(lexer, "a loop"), line);
    if (lexer.at("in") || lexer.at("=")) {
      lexer.fail_expecting("the end of the line", "a loop takes its bounds from its domain");
    }
  } else if (word == "if") {
    outliner.begin_if(read_part(lexer), line);
  } else if (word == "with") {
    Draft attributes;
    if (!lexer.at("{")) {
      lexer.fail_expecting("attributes in braces");
    }
    read_attributes(lexer, attributes);
    outliner.begin_with(attributes, line);
  } else if (word == "end") {
    outliner.end(line);
  } else {
    outliner.begin_branch(word == "elif" ? read_part(lexer) : Expr{}, line);
  }
  lexer.accept(":");
  return true;
}

void read_statement(Lexer& lexer, Outliner& outliner) {
  Draft draft;
  draft.statement.line = lexer.line();
  if (lexer.accept("...")) {
    read_special(lexer, draft.statement);
  } else if (std::optional<Rule> rule = read_assignment(lexer, draft)) {
    outliner.outline.rules.push_back(*std::move(rule));
    return;
  }
  if (lexer.at("{")) {
    read_attributes(lexer, draft);
  }
  outliner.add(std::move(draft));
}

}  // namespace

void read_statements(Lexer& lexer, Outliner& outliner) {
  lexer.skip_newlines();
  while (!lexer.at(Token::Kind::end)) {
    if (!read_block_line(lexer, outliner)) {
      read_statement(lexer, outliner);
    }
    lexer.expect_line_end();
  }
}

}  // namespace treadle
