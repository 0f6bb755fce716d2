#include "treadle/parse/expression.hpp"

#include <array>
#include <limits>
#include <string>
#include <utility>

#include "analysis/literals.hpp"
#include "analysis/spellings.hpp"
#include "ir/precedence.hpp"
#include "parse/expression_parser.hpp"
#include "support/format.hpp"
#include "treadle/support/limits.hpp"

namespace treadle {
namespace {

using enum Precedence;

const Infix* infix_at(const Lexer& lexer) {
  const std::string_view text = lexer.token().text;
  for (const Infix& infix : infixes) {
    if (!text.empty() && text[0] == infix.text[0] && text == infix.text) {
      return &infix;
    }
  }
  return nullptr;
}

Expr negated(const Expr& operand) {
  constexpr auto lowest = std::numeric_limits<std::int64_t>::min();
  if (operand.is(Op::real)) {
    return real(-operand->number.real(), operand->type);
  }
  if (operand.is(Op::integer) && operand->integer == lowest && operand->type == uint64) {
    return integer(lowest);
  }
  if (operand.is(Op::integer) && operand->integer != lowest && !operand->type.known() &&
      operand->tag.empty()) {
    return integer(-operand->integer);
  }
  return unary(Op::negate, operand);
}

/// A cast of a plain literal is the way to write a typed one.
Expr cast_or_literal(DType type, const Expr& operand) {
  const bool is_literal = operand.is(Op::integer) && type.is_integer() && !type.is_vector() &&
                          (operand->type == uint64 ? type == uint64 : fits(operand->integer, type));
  return is_literal ? integer(operand->integer, type) : cast(type, operand);
}

/// The type that a function of this name casts to: "float32", but not "half" or "long".
std::optional<DType> cast_named(std::string_view name) {
  const bool plausible = name == "int" || name == "float" || name == "bool" || name.back() <= '9';
  const std::optional<DType> type = plausible ? parse_type_name(name) : std::nullopt;
  return type && (name.back() > '9' || to_string(*type) == name) ? type : std::nullopt;
}

class Parser {
 public:
  Parser(Lexer& lexer, ExpressionPlace place)
      : lexer_(lexer), in_statement_(place == ExpressionPlace::statement) {}

  Expr expression(Precedence lowest = conditional) {
    const NestingGuard guard(depth_, lexer_);
    Expr left = operand();
    for (const Infix* infix = infix_at(lexer_); infix != nullptr && infix->level >= lowest;
         infix = infix_at(lexer_)) {
      lexer_.take();
      if (infix->level == conditional) {
        left = choice(std::move(left));
      } else if (infix->level == comparison) {
        left = comparisons(infix->op, std::move(left));
      } else {
        left = binary(infix->op, std::move(left), expression(right_of(infix->level)));
      }
    }
    if (lexer_.at("&&") || lexer_.at("||")) {
      lexer_.fail_expecting("an operator", "write 'and' for '&&' and 'or' for '||'");
    }
    if (lexer_.at("?")) {
      lexer_.fail_expecting("an operator", "write a choice as 'x if condition else y'");
    }
    if (lexer_.at("(") && left.is(Op::member)) {
      lexer_.fail_expecting("an operator", fmt::format("call '{}' by its name alone", left->name));
    }
    return left;
  }

 private:
  Expr choice(Expr if_true) {
    Expr condition = expression(disjunction);
    lexer_.expect("else");
    return select(std::move(condition), std::move(if_true), expression());
  }

  Expr comparisons(Op first, Expr left) {
    Expr right = expression(right_of(comparison));
    Expr all = binary(first, left, right);
    for (const Infix* next = infix_at(lexer_); next != nullptr && next->level == comparison;
         next = infix_at(lexer_)) {
      lexer_.take();
      expect_repeatable(right);
      left = std::exchange(right, expression(right_of(comparison)));
      all = all && binary(next->op, left, right);
    }
    return all;
  }

  Expr operand() {
    if (lexer_.at(Token::Kind::symbol)) {
      if (lexer_.accept("-")) {
        return negated(expression(prefix));
      }
      if (lexer_.accept("+")) {
        return expression(prefix);
      }
      if (lexer_.accept("~")) {
        return unary(Op::bit_not, expression(prefix));
      }
    } else if (lexer_.accept("not")) {
      return unary(Op::logical_not, expression(negation));
    }
    Expr result = atom();
    while (lexer_.accept(".")) {
      result = member(std::move(result), lexer_.expect_name("a lane or a field"));
    }
    return result;
  }

  Expr atom() {
    if (lexer_.at(Token::Kind::number)) {
      return read_number(lexer_);
    }
    if (lexer_.at(Token::Kind::name) && !lexer_.at("and") && !lexer_.at("or") &&
        !lexer_.at("else")) {
      return named();
    }
    if (lexer_.accept("(")) {
      Expr inside = expression();
      lexer_.expect(")");
      return inside;
    }
    if (lexer_.at("[")) {
      return slice();
    }
    lexer_.fail_expecting("an expression",
                          lexer_.at("=") ? "there is no '+=' or the like: write 'x = x + y'" : "");
  }

  Expr slice() {
    Symbols inames = loop_list();
    lexer_.expect(":");
    const Token start = lexer_.token();
    Expr part = expression(prefix);
    if (!is_access(part)) {
      lexer_.fail_at(lexer_.since(start), "a slice must be of an array", "write '[i]: a[i]'");
    }
    return Expr({.op = Op::slice, .operands = {std::move(part)}, .inames = std::move(inames)});
  }

  Expr named() {
    const Token name = lexer_.take();
    const Symbol tag = lexer_.accept("$") ? Symbol(lexer_.expect_name("a tag")) : Symbol{};
    if (lexer_.at("(")) {
      return application(name, tag);
    }
    ExprNode node{.op = Op::variable, .name = name.text, .tag = tag};
    if (lexer_.accept("[")) {
      subscripts(node);
    } else if (name.text == "True" || name.text == "False") {
      return truth(name.text == "True");
    } else if (name.text == "NAN") {
      return real(std::numeric_limits<double>::quiet_NaN());
    } else if (tag.empty()) {
      return variable(node.name);
    }
    return Expr(std::move(node));
  }

  void subscripts(ExprNode& node) {
    const bool was_in_subscript = std::exchange(in_subscript_, true);
    node.op = Op::subscript;
    if (lexer_.accept("[")) {
      node.op = Op::flat;
      node.operands = {expression()};
      lexer_.expect("]");
    } else if (lexer_.at("(") && lexer_.following().text == ")") {
      lexer_.take();
      lexer_.take();
    } else {
      while (!lexer_.at("]") && (node.operands.empty() || separator("]"))) {
        node.operands.push_back(index());
      }
    }
    lexer_.expect("]");
    in_subscript_ = was_in_subscript;
    if (lexer_.at("[")) {
      lexer_.fail_at(lexer_.token().text, "an array takes all its subscripts in one bracket",
                     "write 'a[i, j]'");
    }
  }

  /// Takes a comma, and tells whether an entry follows it.
  bool separator(std::string_view closing) {
    if (!lexer_.accept(",")) {
      lexer_.fail_expecting(fmt::format("',' or '{}'", closing));
    }
    return !lexer_.at(closing);
  }

  Expr index() {
    const auto bound = [&] {
      const bool absent = lexer_.at(":") || lexer_.at(",") || lexer_.at("]");
      return absent ? call(range_marker(), {}) : expression();
    };
    Expr first = in_statement_ && lexer_.at(":") ? bound() : expression();
    if (!in_statement_ || !lexer_.at(":")) {
      return first;
    }
    Exprs parts{first};
    while (parts.size() < 3) {
      parts.push_back(lexer_.accept(":") ? bound() : call(range_marker(), {}));
    }
    return call(range_marker(), std::move(parts));
  }

  /// The operands up to the closing parenthesis.
  Exprs operands() {
    Exprs all;
    while (!lexer_.at(")") && (all.empty() || separator(")"))) {
      all.push_back(expression());
    }
    lexer_.take();
    return all;
  }

  /// `i`, `(i, j)` or `[i, j]`.
  Symbols loop_list() {
    const std::string_view closing = lexer_.at("(") ? ")" : lexer_.at("[") ? "]" : "";
    if (closing.empty()) {
      return {lexer_.expect_name("a loop, or loops in parentheses")};
    }
    lexer_.take();
    Symbols inames = lexer_.at(closing) ? Symbols{} : read_name_list(lexer_, "a loop");
    lexer_.expect(closing);
    return inames;
  }

  /// Whether `(i, ...` or `[` follows, which no expression starts with.
  [[nodiscard]] bool at_loop_tuple() const {
    Lexer ahead = lexer_;
    return ahead.at("[") ||
           (ahead.accept("(") && ahead.take().kind == Token::Kind::name && ahead.at(","));
  }

  std::string operation_name() {
    const Token start = lexer_.token();
    std::string operation(lexer_.expect_name("a reduction, such as 'sum'"));
    if (lexer_.accept("(")) {
      operation += fmt::format("({})", lexer_.expect_name("a reduction, such as 'sum'"));
      lexer_.expect(")");
    }
    if (reduction_arity(operation) == 0) {
      const auto known = std::to_array<std::string>(
          {"sum", "product", "min", "max", "any", "all", "argmin", "argmax", "segmented(sum)"});
      lexer_.fail_at(lexer_.since(start), fmt::format("there is no reduction '{}'", operation),
                     suggest(operation, known), ErrorCode::unknown_name);
    }
    return operation;
  }

  Expr reduction(const Token& start, std::string_view operation, Symbol tag) {
    ExprNode node{.op = Op::reduce, .name = operation, .inames = loop_list(), .tag = tag};
    if (!lexer_.accept(",")) {
      lexer_.fail_expecting("','", fmt::format("write '{}(i, expression)'", operation));
    }
    node.operands = operands();
    const std::size_t arity = reduction_arity(operation);
    const bool takes_results = node.operands.size() == 1 &&
                               (node.operands[0].is(Op::reduce) || node.operands[0].is(Op::call));
    if (node.operands.size() != arity && !takes_results) {
      lexer_.fail_at(lexer_.since(start), fmt::format("'{}' takes its loops and then {} operand{}",
                                                      operation, arity, arity == 1 ? "" : "s"));
    }
    return Expr(std::move(node));
  }

  Expr extremum(const Token& name) {
    const Exprs all = operands();
    if (all.size() < 2) {
      lexer_.fail_at(lexer_.since(name), fmt::format("'{}' takes two operands or more", name.text));
    }
    const bool may_reduce = in_statement_ && !in_subscript_ && name.text.size() == 3 &&
                            all.size() == 2 && all[0].is(Op::variable);
    if (may_reduce) {
      return call(name.text, all);
    }
    Expr result = all[0];
    for (std::size_t k = 1; k < all.size(); ++k) {
      result = binary(name.text.starts_with("min") ? Op::minimum : Op::maximum, result, all[k]);
    }
    return result;
  }

  Exprs exactly(std::size_t count, const Token& name) {
    Exprs all = operands();
    if (all.size() != count) {
      lexer_.fail_at(lexer_.since(name), fmt::format("'{}' takes {} operand{}", name.text, count,
                                                     count == 1 ? "" : "s"));
    }
    return all;
  }

  Expr application(const Token& name, Symbol tag) {
    const std::string_view text = name.text;
    lexer_.take();
    if (text == "reduce" || text == "simul_reduce") {
      const std::string operation = operation_name();
      lexer_.expect(",");
      return reduction(name, operation, text == "reduce" ? tag : "simul");
    }
    if (text == "minimum" || text == "maximum" ||
        ((text == "min" || text == "max") && !at_loop_tuple())) {
      return extremum(name);
    }
    if (reduction_arity(text) != 0) {
      return reduction(name, text, tag);
    }
    if (text == "if") {
      const Exprs all = exactly(3, name);
      return select(all[0], all[1], all[2]);
    }
    if (const std::optional<DType> type = cast_named(text)) {
      return cast_or_literal(*type, exactly(1, name)[0]);
    }
    if (text == "cse") {
      const Exprs all = operands();
      return all.empty() ? call(text, all) : all[0];
    }
    return Expr({.op = Op::call, .name = text, .operands = operands(), .tag = tag});
  }

  Lexer& lexer_;
  bool in_statement_;
  bool in_subscript_ = false;
  int depth_ = 0;
};

}  // namespace

NestingGuard::NestingGuard(int& depth, const Lexer& lexer) : depth_(depth) {
  if (depth >= limits::expression_depth) {
    lexer.fail_at(lexer.token().text,
                  fmt::format("this is nested more than {} deep", limits::expression_depth),
                  "keep parts of it in temporaries", ErrorCode::limit);
  }
  ++depth_;
}

Symbol range_marker() {
  static const Symbol marker = ":";
  return marker;
}

std::size_t reduction_arity(std::string_view operation) {
  if (operation == "sum" || operation == "product" || operation == "min" || operation == "max" ||
      operation == "any" || operation == "all") {
    return 1;
  }
  const bool has_two = operation == "argmin" || operation == "argmax" ||
                       operation == "segmented(sum)" || operation == "segmented(product)" ||
                       operation == "segmented(min)" || operation == "segmented(max)";
  return has_two ? 2 : 0;
}

Symbols read_name_list(Lexer& lexer, std::string_view what) {
  Symbols names{lexer.expect_name(what)};
  while (lexer.accept(",") && lexer.at(Token::Kind::name)) {
    names.emplace_back(lexer.take().text);
  }
  return names;
}

Expr read_expression(Lexer& lexer, ExpressionPlace place) {
  return Parser(lexer, place).expression();
}

Expr parse_expression(std::string_view text) {
  Lexer lexer(text);
  lexer.skip_newlines();
  Expr result = read_expression(lexer, ExpressionPlace::elsewhere);
  lexer.expect_end();
  return result;
}

}  // namespace treadle
