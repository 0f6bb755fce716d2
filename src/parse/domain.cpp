#include <algorithm>
#include <array>
#include <iterator>
#include <optional>
#include <string>
#include <utility>

#include "ir/precedence.hpp"
#include "parse/domain_parser.hpp"
#include "parse/expression_parser.hpp"
#include "parse/text.hpp"
#include "support/format.hpp"
#include "treadle/analysis/integers.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/parse/expression.hpp"

namespace treadle {
namespace {

/// isl's notation has exact division: `i < n/2` means `2i < n`.
struct Fraction {
  Expr numerator;
  std::int64_t denominator = 1;
};

Expr scaled(const Expr& value, std::int64_t factor) {
  return factor == 1 ? value : simplify_index(factor * value);
}

std::int64_t product(std::int64_t a, std::int64_t b) {
  return a == 1 || b == 1 ? a * b : evaluate(Expr(a) * b, {});
}

std::optional<Op> relation(std::string_view text) {
  const auto* found = std::ranges::find(infixes, text == "=" ? "==" : text, &Infix::text);
  return found != infixes.end() && is_comparison(found->op) ? std::optional(found->op)
                                                            : std::nullopt;
}

bool is_keyword(std::string_view text) {
  return text == "and" || text == "or" || text == "mod" || text == "not" || text == "exists";
}

constexpr const char* instead_of_union =
    "loop over a range that covers it, and put the condition in an 'if' block";

/// Appends `left op right`, with `i < min(a, b)` as two comparisons.
void add_comparison(Exprs& conditions, Op op, const Expr& left, const Expr& right) {
  const bool rising = op == Op::less || op == Op::less_equal;
  const bool falling = op == Op::greater || op == Op::greater_equal;
  if ((rising && right.is(Op::minimum)) || (falling && right.is(Op::maximum))) {
    add_comparison(conditions, op, left, right.operand(0));
    add_comparison(conditions, op, left, right.operand(1));
  } else if ((rising && left.is(Op::maximum)) || (falling && left.is(Op::minimum))) {
    add_comparison(conditions, op, left.operand(0), right);
    add_comparison(conditions, op, left.operand(1), right);
  } else {
    conditions.push_back(binary(op, left, right));
  }
}

class Parser {
 public:
  enum class Purpose : std::uint8_t { domain, conditions };
  Parser(Lexer& lexer, Purpose purpose) : lexer_(lexer), in_domain_(purpose == Purpose::domain) {}

  /// `[n] -> {[i]: ...}`
  Domain set(Symbols& sizes) {
    if (lexer_.accept("[")) {
      if (!lexer_.at("]")) {
        std::ranges::copy(read_name_list(lexer_, "a size"), std::back_inserter(sizes));
      }
      lexer_.expect("]");
      lexer_.skip_newlines();
      lexer_.expect("->");
      lexer_.skip_newlines();
    }
    if (!lexer_.accept("{")) {
      lexer_.fail_expecting("'{'", "a domain is written '{[i]: 0 <= i < n}'");
    }
    Domain domain;
    if (lexer_.at(Token::Kind::name) && lexer_.following().text == "[") {
      lexer_.take();
    }
    if (lexer_.accept("[")) {
      domain.inames = lexer_.at("]") ? Symbols{} : definitions(domain.constraints);
      lexer_.expect("]");
    }
    if (lexer_.accept(":") && !lexer_.at("}")) {
      append(domain.constraints, disjunction());
    }
    if (lexer_.at(";")) {
      refuse_union(lexer_.token().text);
    }
    if (!lexer_.accept("}")) {
      lexer_.fail_expecting("'and' or '}'");
    }
    // isl stops reading here, so kernels in use have stray braces.
    while (lexer_.accept("}")) {
    }
    return domain;
  }

  Exprs disjunction() {
    const NestingGuard guard(depth_, lexer_);
    Exprs conditions = conjunction();
    while (lexer_.at("or") || lexer_.at("||") || lexer_.at("|") || lexer_.at("\\/")) {
      refuse_union(lexer_.take().text);
      conditions = {all_of(conditions) || all_of(conjunction())};
    }
    return conditions;
  }

 private:
  static void append(Exprs& to, const Exprs& more) {
    to.insert(to.end(), more.begin(), more.end());
  }

  void refuse_union(std::string_view where) const {
    if (in_domain_) {
      lexer_.fail_at(where, "a domain cannot be a union", instead_of_union);
    }
  }

  /// Names, each of which may have a value: `i, j = i + 1`.
  Symbols definitions(Exprs& conditions) {
    Symbols names;
    do {
      const std::string_view name = lexer_.expect_name("a loop's name");
      if (contains(names, name)) {
        lexer_.fail_at(name, fmt::format("'{}' is listed twice", name));
      }
      names.emplace_back(name);
      if (lexer_.accept("=")) {
        const Fraction value = sum();
        conditions.push_back(equal(scaled(variable(name), value.denominator), value.numerator));
      }
    } while (lexer_.accept(",") && !lexer_.at("]"));
    return names;
  }

  Exprs conjunction() {
    Exprs conditions = condition();
    while (lexer_.accept("and") || lexer_.accept("&&") || lexer_.accept("&") ||
           lexer_.accept("/\\")) {
      append(conditions, condition());
    }
    return conditions;
  }

  /// Whether the parenthesis here encloses conditions, and not a term.
  [[nodiscard]] bool at_enclosed_conditions() const {
    Lexer ahead = lexer_;
    int depth = 0;
    do {
      const std::string_view text = ahead.take().text;
      depth += static_cast<int>(text == "(") - static_cast<int>(text == ")");
      if (relation(text) || text == "true" || text == "false") {
        return true;
      }
    } while (depth > 0 && !ahead.at(Token::Kind::end));
    return false;
  }

  Exprs condition() {
    const NestingGuard guard(depth_, lexer_);
    const Token start = lexer_.token();
    if (lexer_.accept("exists")) {
      return existential(start);
    }
    if (lexer_.accept("not")) {
      refuse_union(start.text);
      return {!all_of(condition())};
    }
    if (lexer_.accept("true") || lexer_.accept("True")) {
      return {};
    }
    if (lexer_.accept("false") || lexer_.accept("False")) {
      return {equal(1, 0)};
    }
    if (lexer_.at("(") && at_enclosed_conditions()) {
      lexer_.take();
      Exprs inside = disjunction();
      lexer_.expect(")");
      return inside;
    }
    return comparisons();
  }

  Exprs existential(const Token& start) {
    const bool enclosed = lexer_.accept("(");
    Exprs conditions;
    const Symbols names = definitions(conditions);
    lexer_.expect(":");
    append(conditions, disjunction());
    if (enclosed) {
      lexer_.expect(")");
    }
    std::optional<Exprs> result = eliminate_exists(conditions, names);
    if (!result) {
      lexer_.fail_at(lexer_.since(start), "this 'exists' describes a union", instead_of_union);
    }
    return *std::move(result);
  }

  std::vector<Fraction> terms() {
    std::vector<Fraction> all{sum()};
    while (lexer_.accept(",")) {
      all.push_back(sum());
    }
    return all;
  }

  /// `0 <= i, j < n`
  Exprs comparisons() {
    const Token start = lexer_.token();
    Exprs conditions;
    std::vector<Fraction> lefts = terms();
    if (!relation(lexer_.token().text)) {
      lexer_.fail_expecting("a comparison");
    }
    while (const std::optional<Op> op = relation(lexer_.token().text)) {
      if (const Token sign = lexer_.take(); op == Op::not_equal) {
        refuse_union(sign.text);
      }
      std::vector<Fraction> rights = terms();
      for (const Fraction& left : lefts) {
        for (const Fraction& right : rights) {
          add_comparison(conditions, *op, scaled(left.numerator, right.denominator),
                         scaled(right.numerator, left.denominator));
        }
      }
      lefts = std::move(rights);
    }
    for (const Expr& each : conditions) {
      if (in_domain_ && !std::ranges::all_of(each->operands, is_quasi_affine)) {
        lexer_.fail_at(lexer_.since(start), fmt::format("'{}' is not affine", each),
                       "multiply and divide only by constants; compute any other bound in an "
                       "integer temporary, or pass it as a size");
      }
    }
    return conditions;
  }

  Fraction sum() {
    const NestingGuard guard(depth_, lexer_);
    Fraction total = term();
    while (lexer_.at("+") || lexer_.at("-")) {
      const Op op = lexer_.take().text == "+" ? Op::add : Op::subtract;
      const Fraction next = term();
      total = {binary(op, scaled(total.numerator, next.denominator),
                      scaled(next.numerator, total.denominator)),
               product(total.denominator, next.denominator)};
    }
    return total;
  }

  [[nodiscard]] Expr whole(const Fraction& value) const {
    if (value.denominator != 1) {
      lexer_.fail_expecting("an integer before this", "round the quotient with floor(...)");
    }
    return value.numerator;
  }

  [[nodiscard]] std::int64_t divisor(const Token& start, const Fraction& value) const {
    const std::optional<std::int64_t> constant = constant_index(whole(value));
    if (!constant || *constant <= 0) {
      lexer_.fail_at(lexer_.since(start), "a divisor must be a positive constant");
    }
    return *constant;
  }

  Fraction term() {
    Fraction value = factor();
    while (true) {
      const Token start = lexer_.token();
      const bool juxtaposed = value.numerator.is(Op::integer) &&
                              (lexer_.at("(") || lexer_.at(Token::Kind::name)) &&
                              !is_keyword(start.text);
      if (juxtaposed || lexer_.accept("*")) {
        const Fraction next = factor();
        value = {value.numerator * next.numerator, product(value.denominator, next.denominator)};
      } else if (lexer_.accept("/")) {
        value.denominator = product(value.denominator, divisor(start, factor()));
      } else if (lexer_.accept("//")) {
        value = {floor_divide(whole(value), whole(factor()))};
      } else if (lexer_.accept("mod") || lexer_.accept("%")) {
        value = {whole(value) % whole(factor())};
      } else {
        return value;
      }
    }
  }

  /// `12`, or `2i` for `2*i`.
  Fraction number() {
    const std::string_view text = lexer_.token().text;
    const std::size_t digits = std::min(text.find_first_not_of("0123456789"), text.size());
    const std::optional<std::int64_t> value = parse_integer(text.substr(0, digits));
    const std::string_view rest = text.substr(digits);
    if (!value || (!rest.empty() && !is_identifier(rest))) {
      lexer_.fail_expecting("an integer of at most 64 bits");
    }
    lexer_.take();
    if (rest.empty()) {
      return {*value};
    }
    const Fraction unit = lexer_.at("(") ? function(rest) : Fraction{variable(rest)};
    return {*value * unit.numerator, unit.denominator};
  }

  static Expr floor_of(const Fraction& value) {
    return value.denominator == 1 ? value.numerator
                                  : floor_divide(value.numerator, value.denominator);
  }

  Fraction function(std::string_view name) {
    const Token start = lexer_.take();
    std::vector<Fraction> all = terms();
    lexer_.expect(")");
    if (name == "min" || name == "max") {
      Expr result = whole(all[0]);
      for (std::size_t k = 1; k < all.size(); ++k) {
        result = binary(name == "min" ? Op::minimum : Op::maximum, result, whole(all[k]));
      }
      return {result};
    }
    if ((name == "floord" || name == "ceild") && all.size() == 2) {
      all[0].denominator = product(all[0].denominator, divisor(start, all[1]));
    } else if ((name != "floor" && name != "ceil") || all.size() != 1) {
      lexer_.fail_at(name, fmt::format("a domain cannot call '{}' in this way", name),
                     "it has min(a, b), max(a, b), floor(a/2) and ceil(a/2)");
    }
    if (name.starts_with("ceil")) {
      all[0].numerator = simplify_index(all[0].numerator + (all[0].denominator - 1));
    }
    return {floor_of(all[0])};
  }

  Fraction factor() {
    const NestingGuard guard(depth_, lexer_);
    if (lexer_.at(Token::Kind::number)) {
      return number();
    }
    if (lexer_.accept("-")) {
      const Fraction value = factor();
      const std::optional<std::int64_t> constant = as_integer(value.numerator);
      return {constant ? simplify_index(-value.numerator) : -value.numerator, value.denominator};
    }
    if (lexer_.accept("+")) {
      return factor();
    }
    if (lexer_.at("(") || lexer_.at("[")) {
      const bool rounds = lexer_.take().text == "[";
      const Fraction inside = sum();
      lexer_.expect(rounds ? "]" : ")");
      return rounds ? Fraction{floor_of(inside)} : inside;
    }
    if (is_keyword(lexer_.token().text)) {
      lexer_.fail_expecting("a name or an integer");
    }
    const std::string_view name = lexer_.expect_name("a name or an integer");
    if (lexer_.at("[")) {
      lexer_.fail_at(name, fmt::format("a bound cannot read the array '{}'", name),
                     "read the element into a temporary, and name that in the domain");
    }
    return lexer_.at("(") ? function(name) : Fraction{variable(name)};
  }

  Lexer& lexer_;
  bool in_domain_;
  int depth_ = 0;
};

}  // namespace

Domain read_domain(Lexer& lexer, Symbols& sizes) {
  return Parser(lexer, Parser::Purpose::domain).set(sizes);
}

Exprs read_conditions(Lexer& lexer) {
  Parser parser(lexer, Parser::Purpose::conditions);
  if (lexer.at("[") || lexer.at("{")) {
    Symbols sizes;
    return parser.set(sizes).constraints;
  }
  return lexer.at_line_end() ? Exprs{} : parser.disjunction();
}

Domain parse_domain(std::string_view text) {
  Symbols sizes;
  return parse_domain(text, sizes);
}

Domain parse_domain(std::string_view text, Symbols& sizes) {
  Lexer lexer(text);
  lexer.skip_newlines();
  Domain domain = read_domain(lexer, sizes);
  lexer.expect_end();
  return domain;
}

Exprs parse_conditions(std::string_view text) {
  std::string line(text);
  std::ranges::replace(line, '\n', ' ');
  Lexer lexer(line);
  Exprs conditions = read_conditions(lexer);
  lexer.expect_end();
  return conditions;
}

}  // namespace treadle
