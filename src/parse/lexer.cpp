#include "parse/lexer.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "support/format.hpp"

namespace treadle {
namespace {

constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
constexpr std::string_view no_break_space = "\xC2\xA0";

constexpr bool is_digit(char c) { return c >= '0' && c <= '9'; }
constexpr bool is_letter(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_';
}
constexpr bool is_word(char c) { return is_letter(c) || is_digit(c); }
constexpr bool is_blank(char c) { return c == ' ' || c == '\t' || c == '\r' || c == '\f'; }

/// The blocks of alphabets, accents, subscripts, letter-like signs, ideographs and mathematical
/// letters, without what looks like a space, a quote or an operator.
constexpr auto further_letters = std::to_array<std::pair<char32_t, char32_t>>({{0xB5, 0xB5},
                                                                               {0xC0, 0xD6},
                                                                               {0xD8, 0xF6},
                                                                               {0xF8, 0x2AF},
                                                                               {0x300, 0x37D},
                                                                               {0x386, 0x167F},
                                                                               {0x1D00, 0x1FBC},
                                                                               {0x2080, 0x2089},
                                                                               {0x2090, 0x209C},
                                                                               {0x2102, 0x213F},
                                                                               {0x3041, 0xD7A3},
                                                                               {0x1D400, 0x1D7FF}});

/// The bytes of the letter in UTF-8 that `text` starts with; 0 if it starts with no letter.
std::size_t letter_length(std::string_view text) {
  if (text.empty() || is_letter(text[0])) {
    return text.empty() ? 0 : 1;
  }
  const auto lead = static_cast<unsigned char>(text[0]);
  const auto length = static_cast<std::size_t>(std::countl_one(lead));
  if (length < 2 || length > std::min<std::size_t>(text.size(), 4)) {
    return 0;
  }
  char32_t code = lead & (0x7FU >> length);
  for (const char c : text.substr(1, length - 1)) {
    if (std::countl_one(static_cast<unsigned char>(c)) != 1) {
      return 0;
    }
    code = code << 6U | (static_cast<unsigned char>(c) & 0x3FU);
  }
  const std::size_t shortest = code < 0x800 ? 2 : code < 0x10000 ? 3 : 4;
  const auto holds = [&](const auto& block) { return block.first <= code && code <= block.second; };
  return length == shortest && std::ranges::any_of(further_letters, holds) ? length : 0;
}

/// The bytes of the name that `text` starts with.
std::size_t name_length(std::string_view text) {
  std::size_t end = letter_length(text);
  for (std::size_t step = end; step > 0 && end < text.size(); end += step) {
    step = is_word(text[end]) ? 1 : letter_length(text.substr(end));
  }
  return end;
}

}  // namespace

bool is_identifier(std::string_view text) {
  return !text.empty() && name_length(text) == text.size();
}

Lexer::Lexer(std::string_view text, int first_line) : text_(text), first_line_(first_line) {
  if (text_.starts_with(byte_order_mark)) {
    text_.remove_prefix(byte_order_mark.size());
  }
  scan();
}

char Lexer::peek(std::size_t ahead) const {
  return position_ + ahead < text_.size() ? text_[position_ + ahead] : '\0';
}

void Lexer::skip_blanks() {
  bool continued = false;
  while (position_ < text_.size()) {
    const char c = peek();
    if (is_blank(c)) {
      ++position_;
    } else if (c == '#') {
      position_ = std::min(text_.find_first_of("\r\n", position_), text_.size());
    } else if (c == '\n' && (open_brackets_ > 0 || continued)) {
      ++position_;
      ++newlines_;
      continued = false;
    } else if (c == '\\' && (peek(1) == '\n' || is_blank(peek(1)))) {
      ++position_;
      continued = true;
    } else if (c == no_break_space[0] && peek(1) == no_break_space[1]) {
      position_ += no_break_space.size();
    } else {
      return;
    }
  }
}

Token::Kind Lexer::scan_number() {
  const bool hexadecimal = peek() == '0' && (peek(1) == 'x' || peek(1) == 'X');
  bool has_point = false;
  while (is_word(peek()) || (peek() == '.' && !std::exchange(has_point, true))) {
    const bool exponent =
        !hexadecimal && std::string_view("eEdD").find(peek()) != std::string::npos;
    position_ += exponent && (peek(1) == '+' || peek(1) == '-') && is_digit(peek(2)) ? 2 : 1;
  }
  return Token::Kind::number;
}

Token::Kind Lexer::scan_string() {
  const std::size_t start = position_++;
  while (peek() != text_[start]) {
    if (position_ >= text_.size() || peek() == '\n') {
      fail_at(text_.substr(start, 1), "this quote is never closed");
    }
    position_ += peek() == '\\' ? 2 : 1;
  }
  ++position_;
  return Token::Kind::string;
}

Token::Kind Lexer::scan_symbol() {
  static constexpr auto long_symbols =
      std::to_array<std::string_view>({"**", "//", "<=", ">=", "==", "!=", "<<", ">>", ":=", "->",
                                       "&&", "||", "/\\", "\\/", "..."});
  const char c = peek();
  if (c < '!' || c > '~') {
    std::size_t length = 1;
    while ((static_cast<unsigned char>(peek(length)) & 0xC0U) == 0x80U) {
      ++length;
    }
    fail_at(
        text_.substr(position_, length),
        fmt::format(
            "a character that is neither a letter nor printable ASCII (its first byte is 0x{:02X})",
            static_cast<unsigned char>(c)),
        "retype it; such characters may appear only in comments");
  }
  if (c == '(' || c == '[' || c == '{') {
    if (open_brackets_++ == 0) {
      outermost_bracket_ = position_;
    }
  } else if (c == ')' || c == ']' || c == '}') {
    open_brackets_ = std::max(open_brackets_ - 1, 0);
  } else if (!is_word(peek(1)) && !is_blank(peek(1))) {
    for (const std::string_view symbol : long_symbols) {
      if (text_.substr(position_).starts_with(symbol)) {
        position_ += symbol.size() - 1;
        break;
      }
    }
  }
  ++position_;
  return Token::Kind::symbol;
}

void Lexer::scan() {
  skip_blanks();
  const std::size_t start = position_;
  const char c = peek();
  token_newlines_ = newlines_;
  if (position_ >= text_.size()) {
    if (open_brackets_ > 0) {
      fail_at(text_.substr(outermost_bracket_, 1), "this bracket is never closed");
    }
    token_.kind = Token::Kind::end;
  } else if (const std::size_t length = name_length(text_.substr(start)); length > 0) {
    position_ += length;
    token_.kind = Token::Kind::name;
  } else if (is_digit(c) || (c == '.' && is_digit(peek(1)))) {
    token_.kind = scan_number();
  } else if (c == '\n') {
    ++position_;
    ++newlines_;
    token_.kind = Token::Kind::newline;
  } else {
    token_.kind = c == '"' || c == '\'' ? scan_string() : scan_symbol();
  }
  token_.text = text_.substr(start, position_ - start);
}

Token Lexer::following() const {
  Lexer ahead = *this;
  ahead.scan();
  return ahead.token_;
}

Token Lexer::take() {
  const Token taken = token_;
  taken_end_ = taken.text.data() + taken.text.size();
  scan();
  return taken;
}

bool Lexer::accept(std::string_view text) {
  if (!at(text)) {
    return false;
  }
  take();
  return true;
}

void Lexer::expect(std::string_view text) {
  if (!accept(text)) {
    fail_expecting(fmt::format("'{}'", text));
  }
}

std::string_view Lexer::expect_name(std::string_view what) {
  if (!at(Token::Kind::name)) {
    fail_expecting(what);
  }
  return take().text;
}

void Lexer::skip_newlines() {
  while (at(Token::Kind::newline)) {
    take();
  }
}

void Lexer::expect_line_end() {
  if (!at_line_end()) {
    fail_expecting("the end of the line",
                   at(";") ? "put each statement on a line of its own, with no ';'" : "");
  }
  skip_newlines();
}

void Lexer::expect_end() {
  skip_newlines();
  if (!at(Token::Kind::end)) {
    fail_expecting("nothing more");
  }
}

std::string_view Lexer::take_until(char closing) {
  const std::size_t start = position_;
  for (int depth = 0; depth > 0 || peek() != closing; ++position_) {
    if (position_ >= text_.size() || (peek() == '\n' && closing != '}')) {
      fail_at(token_.text, fmt::format("this '{}' has no closing '{}'", token_.text, closing));
    }
    depth += static_cast<int>(peek() == '{') - static_cast<int>(peek() == '}');
    newlines_ += static_cast<int>(peek() == '\n');
  }
  const std::string_view inside = text_.substr(start, position_ - start);
  open_brackets_ -= static_cast<int>(at("{"));
  ++position_;
  taken_end_ = text_.data() + position_;
  scan();
  return inside;
}

std::string_view Lexer::since(const Token& first) const {
  return {first.text.data(), std::max(taken_end_, first.text.data())};
}

void Lexer::fail_at(std::string_view where, std::string message, std::string help,
                    ErrorCode code) const {
  const auto offset = static_cast<std::size_t>(where.data() - text_.data());
  const std::string_view before = text_.substr(0, offset);
  std::size_t begin = before.rfind('\n') + 1;
  std::size_t end = std::min(text_.find_first_of("\r\n", offset), text_.size());
  // Generated lines can be megabytes long.
  constexpr std::size_t context = 120;
  begin = std::max(begin, offset - std::min(offset, context));
  end = std::min(end, offset + context);
  while (begin < offset && is_blank(text_[begin])) {
    ++begin;
  }
  const auto lines = static_cast<int>(std::ranges::count(before, '\n'));
  const auto length = std::max<std::size_t>(std::min(where.size(), end - offset), 1);
  throw Error({.code = code,
               .message = std::move(message),
               .place = show_place(first_line_ == 0 ? 0 : first_line_ + lines,
                                   text_.substr(begin, end - begin),
                                   static_cast<int>(offset - begin), static_cast<int>(length)),
               .help = std::move(help)});
}

void Lexer::fail_expecting(std::string_view what, std::string help) const {
  const std::string found =
      at_line_end() ? "the end of the line" : fmt::format("'{}'", token_.text.substr(0, 60));
  if (help.empty() && open_brackets_ > 0) {
    const std::string_view inside =
        text_.substr(outermost_bracket_, position_ - outermost_bracket_);
    if (const auto lines = std::ranges::count(inside, '\n'); lines > 0) {
      help = fmt::format("a '{}' is still open from {} line{} above", inside.front(), lines,
                         lines == 1 ? "" : "s");
    }
  }
  fail_at(token_.text, fmt::format("expected {}, but found {}", what, found), std::move(help));
}

}  // namespace treadle
