#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "treadle/support/error.hpp"

namespace treadle {

struct Token {
  enum class Kind : std::uint8_t { name, number, string, symbol, newline, end };
  Kind kind = Kind::end;
  std::string_view text{};  ///< A part of the lexer's text. A string has its quotes.
};

/// Tokens on demand. A line goes on inside brackets and after a backslash, and `#` starts a
/// comment. A copy is a place to come back to.
class Lexer {
 public:
  /// Line 0 stands for text that has no lines of its own, such as an argument.
  explicit Lexer(std::string_view text, int first_line = 0);

  [[nodiscard]] const Token& token() const { return token_; }
  [[nodiscard]] bool at(Token::Kind kind) const { return token_.kind == kind; }
  [[nodiscard]] bool at(std::string_view text) const { return token_.text == text; }
  [[nodiscard]] bool at_line_end() const {
    return at(Token::Kind::newline) || at(Token::Kind::end);
  }
  [[nodiscard]] Token following() const;
  /// The line of the present token.
  [[nodiscard]] int line() const { return first_line_ == 0 ? 0 : first_line_ + token_newlines_; }

  Token take();
  bool accept(std::string_view text);
  void expect(std::string_view text);
  /// `what` describes the name for the message, as in "a loop".
  std::string_view expect_name(std::string_view what);
  void expect_line_end();
  void expect_end();
  void skip_newlines();
  /// The text between the present token and the next `closing` outside braces, as it is.
  std::string_view take_until(char closing);

  /// Throws Error with carets under `where`, a part of the text.
  [[noreturn]] void fail_at(std::string_view where, std::string message, std::string help = {},
                            ErrorCode code = ErrorCode::syntax) const;
  /// Throws "expected `what`, but found ..." at the present token.
  [[noreturn]] void fail_expecting(std::string_view what, std::string help = {}) const;
  /// The text from the start of `first` to the end of the last token taken.
  [[nodiscard]] std::string_view since(const Token& first) const;

 private:
  void scan();
  void skip_blanks();
  [[nodiscard]] char peek(std::size_t ahead = 0) const;
  Token::Kind scan_number();
  Token::Kind scan_string();
  Token::Kind scan_symbol();

  std::string_view text_;
  int first_line_;
  std::size_t position_ = 0;
  const char* taken_end_ = nullptr;
  int newlines_ = 0;
  int token_newlines_ = 0;
  int open_brackets_ = 0;
  std::size_t outermost_bracket_ = 0;
  Token token_;
};

[[nodiscard]] bool is_identifier(std::string_view text);

}  // namespace treadle
