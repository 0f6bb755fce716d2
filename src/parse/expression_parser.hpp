#pragma once

#include <optional>
#include <string_view>

#include "parse/lexer.hpp"
#include "treadle/ir/expr.hpp"

namespace treadle {

/// Counts the levels of a recursive parser while it lives. Throws Error past the limit.
class NestingGuard {
 public:
  NestingGuard(int& depth, const Lexer& lexer);
  NestingGuard(const NestingGuard&) = delete;
  NestingGuard& operator=(const NestingGuard&) = delete;
  ~NestingGuard() { --depth_; }

 private:
  int& depth_;
};

enum class ExpressionPlace : std::uint8_t { statement, elsewhere };

/// Reads one expression from `lexer`.
///
/// In a statement, two things wait for the builder, which knows the loops and the shapes:
/// `min(i, e)` stays a call, since it may be a reduction, and `a:b:c` in a subscript is a call of
/// `range_marker()` with three operands, of which one that was left out is a call with none.
[[nodiscard]] Expr read_expression(Lexer& lexer, ExpressionPlace place);
[[nodiscard]] Symbol range_marker();

/// Reads the literal that the present token spells.
[[nodiscard]] Expr read_number(Lexer& lexer);

/// "i, j", up to a token that is no comma.
[[nodiscard]] Symbols read_name_list(Lexer& lexer, std::string_view what);

/// As `parse_dtype`, but "int", "uint", "float" and "complex" mean what they do to NumPy.
[[nodiscard]] std::optional<DType> parse_type_name(std::string_view name);

/// The number of operands that a reduction takes; 0 if `operation` is none.
[[nodiscard]] std::size_t reduction_arity(std::string_view operation);

}  // namespace treadle
