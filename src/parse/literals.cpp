#include <algorithm>
#include <charconv>
#include <limits>
#include <string>

#include "ir/size_literal.hpp"
#include "parse/expression_parser.hpp"
#include "support/format.hpp"

namespace treadle {
namespace {

Expr integer_literal(const Lexer& lexer, std::string_view digits, int base) {
  std::uint64_t value = 0;
  const char* end = digits.data() + digits.size();
  const auto [stop, error] = std::from_chars(digits.data(), end, value, base);
  if (error == std::errc::result_out_of_range) {
    lexer.fail_at(lexer.token().text, "this integer does not fit in 64 bits",
                  "write it as a float");
  }
  if (error != std::errc{} || stop != end) {
    return {};
  }
  const auto bits = static_cast<std::int64_t>(value);
  return integer(bits, bits < 0 ? uint64 : DType{});
}

Expr float_literal(std::string_view text) {
  const std::size_t length = text.find_last_of("0123456789.") + 1;
  const std::string_view suffix = text.substr(length);
  std::string digits(text.substr(0, length));
  std::ranges::replace_if(digits, [](char c) { return c == 'd' || c == 'D'; }, 'e');
  double value = 0;
  const char* end = digits.data() + digits.size();
  const auto [stop, error] = std::from_chars(digits.data(), end, value);
  if (error == std::errc::invalid_argument || stop != end) {
    return {};
  }
  if (error == std::errc::result_out_of_range) {
    const bool tiny = digits.find('-') != std::string::npos;
    value = tiny ? 0.0 : std::numeric_limits<double>::infinity();
  }
  const auto has = [&](std::string_view letters) {
    return static_cast<std::size_t>(suffix.find_first_of(letters) != std::string_view::npos);
  };
  const std::size_t single = has("fF");
  const std::size_t sized = single | has("dD");
  const std::size_t imaginary = has("jJ");
  if (suffix.size() != sized + imaginary) {
    return {};
  }
  value = single != 0 ? static_cast<float>(value) : value;
  if (imaginary != 0) {
    return complex({0, value}, sized == 0 ? DType{} : single != 0 ? complex64 : complex128);
  }
  return real(value, sized == 0 ? DType{} : single != 0 ? float32 : float64);
}

}  // namespace

Expr read_number(Lexer& lexer) {
  const std::string_view text = lexer.token().text;
  Expr literal;
  if (text.starts_with("0x") || text.starts_with("0X")) {
    literal = integer_literal(lexer, text.substr(2), 16);
  } else if (text.find_first_not_of("0123456789") == std::string_view::npos) {
    literal = integer_literal(lexer, text, 10);
  } else if (text.ends_with('z')) {
    const bool is_wide = text.ends_with("lz");
    const Expr value = integer_literal(lexer, text.substr(0, text.size() - (is_wide ? 2 : 1)), 10);
    literal = value.null() || value->type.known()
                  ? Expr{}
                  : size_literal(value->integer, is_wide ? int64 : int32);
  } else {
    literal = float_literal(text);
  }
  if (literal.null()) {
    lexer.fail_at(text, fmt::format("'{}' is not a number", text),
                  "a number may end in f (float32), d (float64) or j; a product needs '*'");
  }
  lexer.take();
  return literal;
}

std::optional<DType> parse_type_name(std::string_view name) {
  for (const std::string_view prefix : {"np.", "numpy."}) {
    if (name.starts_with(prefix)) {
      name.remove_prefix(prefix.size());
    }
  }
  if (name == "int" || name == "uint") {
    return name == "int" ? int64 : uint64;
  }
  if (name == "float") {
    return float64;
  }
  return name == "complex" ? complex128 : parse_dtype(name);
}

}  // namespace treadle
