#include "parse/values.hpp"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <limits>
#include <optional>
#include <span>
#include <utility>

#include "parse/expression_parser.hpp"
#include "support/format.hpp"
#include "transform/convert.hpp"
#include "treadle/parse/kernel_file.hpp"
#include "treadle/support/number.hpp"
#include "treadle/transform/registry.hpp"

namespace treadle {
namespace {

std::optional<char> hexadecimal_byte(std::string_view digits) {
  unsigned char byte = 0;
  const char* end = digits.data() + digits.size();
  const bool is_valid =
      digits.size() == 2 && std::from_chars(digits.data(), end, byte, 16).ptr == end;
  return is_valid ? std::optional(static_cast<char>(byte)) : std::nullopt;
}

std::string unquoted(std::string_view quoted) {
  const std::string_view inside = quoted.substr(1, quoted.size() - 2);
  std::string text;
  text.reserve(inside.size());
  for (std::size_t k = 0; k < inside.size(); ++k) {
    if (inside[k] != '\\') {
      text += inside[k];
      continue;
    }
    const char code = inside[++k];
    const std::optional<char> byte =
        code == 'x' ? hexadecimal_byte(inside.substr(k + 1, 2)) : std::nullopt;
    k += byte ? 2 : 0;
    text += byte.value_or(code == 'n' ? '\n' : code == 't' ? '\t' : code == 'r' ? '\r' : code);
  }
  return text;
}

[[noreturn]] void refuse_array() {
  throw Error(ErrorCode::syntax, "this array is malformed",
              "write array([[1, 2], [3, 4]], float64), with rows of one length");
}

/// `array(type, shape, bytes)`, which keeps every bit.
HostArray array_of_bytes(const std::vector<Value>& parts) {
  const DType dtype = Convert<DType>::from(parts[0]);
  const Shape shape = Convert<std::vector<std::int64_t>>::from(parts[1]);
  const std::string digits = Convert<std::string>::from(parts[2]);
  std::int64_t bytes = dtype.bytes();
  for (const std::int64_t extent : shape) {
    if (__builtin_mul_overflow(bytes, extent, &bytes)) {
      refuse_array();
    }
  }
  if (!dtype.known() || digits.size() % 2 != 0 || std::cmp_not_equal(bytes, digits.size() / 2)) {
    refuse_array();
  }
  HostArray array(dtype, shape);
  for (std::size_t k = 0; 2 * k < digits.size(); ++k) {
    const std::optional<char> byte = hexadecimal_byte(std::string_view(digits).substr(2 * k, 2));
    if (!byte) {
      refuse_array();
    }
    array.data()[k] = static_cast<std::byte>(*byte);
  }
  return array;
}

void flatten(const Value& value, std::span<const std::int64_t> shape,
             std::vector<Number>& numbers) {
  const auto* entries = std::get_if<Value::List>(&value.data);
  if (shape.empty()) {
    const auto* whole = std::get_if<std::int64_t>(&value.data);
    numbers.push_back(whole != nullptr ? Number(*whole) : Number(Convert<double>::from(value)));
  } else if (entries == nullptr || std::ssize(*entries) != shape[0]) {
    refuse_array();
  } else {
    for (const Value& entry : *entries) {
      flatten(entry, shape.subspan(1), numbers);
    }
  }
}

/// `array(rows, type)`, as people write it.
HostArray array_of_rows(const Value& rows, DType dtype) {
  Shape shape;
  for (const auto* list = std::get_if<Value::List>(&rows.data); list != nullptr;
       list = list->empty() ? nullptr : std::get_if<Value::List>(&list->front().data)) {
    shape.push_back(std::ssize(*list));
  }
  std::vector<Number> numbers;
  flatten(rows, shape, numbers);
  if (!dtype.known()) {
    dtype = std::ranges::count(numbers, float64, &Number::dtype) > 0 ? float64 : int64;
  }
  HostArray array(dtype, shape);
  for (std::size_t k = 0; k < numbers.size(); ++k) {
    std::memcpy(array.data() + k * dtype.bytes(), numbers[k].as(dtype).data(), dtype.bytes());
  }
  return array;
}

HostArray array_of(const Step& call) {
  std::vector<Value> parts = call.positional;
  if (call.keywords.size() == 1 && call.keywords[0].first == "dtype") {
    parts.push_back(call.keywords[0].second);
  } else if (!call.keywords.empty() || parts.empty() || parts.size() > 3) {
    refuse_array();
  }
  return parts.size() == 3
             ? array_of_bytes(parts)
             : array_of_rows(parts.front(),
                             parts.size() == 2 ? Convert<DType>::from(parts[1]) : DType{});
}

class Reader {
 public:
  explicit Reader(Lexer& lexer) : lexer_(lexer) {}

  Value value() {
    const NestingGuard guard(depth_, lexer_);
    if (lexer_.at(Token::Kind::string)) {
      return {unquoted(lexer_.take().text)};
    }
    if (lexer_.at(Token::Kind::number) || lexer_.at("-")) {
      return number();
    }
    if (lexer_.at("[") || lexer_.at("(") || lexer_.at("{")) {
      return collection();
    }
    const Token start = lexer_.token();
    const std::string name = dotted_name("a value");
    if (lexer_.at("(")) {
      return constructed(start, arguments(name, {}));
    }
    if (name == "True" || name == "False") {
      return {name == "True"};
    }
    if (name == "NAN") {
      return {std::numeric_limits<double>::quiet_NaN()};
    }
    return name == "None" ? Value{} : Value{name};
  }

  Step call() {
    std::string_view kernel;
    if (lexer_.at(Token::Kind::name) && lexer_.following().text == "=") {
      kernel = lexer_.take().text;
      lexer_.take();
    }
    return arguments(dotted_name("a call, such as split_iname(\"i\", 16)"), kernel);
  }

 private:
  std::string dotted_name(std::string_view what) {
    std::string_view name = lexer_.expect_name(what);
    while (lexer_.accept(".")) {
      name = lexer_.expect_name("a name");
    }
    return std::string(name);
  }

  Value number() {
    const bool is_negative = lexer_.accept("-");
    if (!lexer_.at(Token::Kind::number)) {
      lexer_.fail_expecting("a number");
    }
    const Expr literal = read_number(lexer_);
    if (literal.is(Op::real)) {
      return {is_negative ? -literal->number.real() : literal->number.real()};
    }
    if (literal.is(Op::integer) && (literal->integer >= 0 || is_negative)) {
      const auto bits = static_cast<std::uint64_t>(literal->integer);
      return {static_cast<std::int64_t>(is_negative ? -bits : bits)};
    }
    return {(is_negative ? "-" : "") + to_string(literal)};
  }

  bool has_more(std::string_view closing, bool is_first) {
    if (!is_first && !lexer_.at(closing) && !lexer_.accept(",")) {
      lexer_.fail_expecting(fmt::format("',' or '{}'", closing), "put text in quotes");
    }
    return !lexer_.accept(closing);
  }

  Value collection() {
    const std::string_view opening = lexer_.take().text;
    const std::string_view closing = opening == "[" ? "]" : opening == "(" ? ")" : "}";
    Value::List entries;
    while (has_more(closing, entries.empty())) {
      entries.push_back(value());
      if (opening == "{" && lexer_.accept(":")) {
        entries.back() = Value{Value::List{entries.back(), value()}};
      }
    }
    return {std::move(entries)};
  }

  Step arguments(std::string name, std::string_view kernel) {
    Step step{std::move(name)};
    lexer_.expect("(");
    bool is_first = kernel.empty() || !lexer_.accept(kernel);
    while (has_more(")", std::exchange(is_first, false))) {
      const bool may_be_key = lexer_.at(Token::Kind::name) || lexer_.at(Token::Kind::string);
      if (may_be_key && lexer_.following().text == "=") {
        const Token key = lexer_.take();
        lexer_.take();
        step.keywords.emplace_back(
            key.kind == Token::Kind::name ? std::string(key.text) : unquoted(key.text), value());
      } else {
        step.positional.push_back(value());
      }
    }
    return step;
  }

  Value constructed(const Token& start, const Step& call) {
    if (call.name == "array") {
      return {array_of(call)};
    }
    if (call.name == "kernel" && call.positional.size() == 1) {
      return Convert<Kernel>::to(
          parse_kernel_file(Convert<std::string>::from(call.positional[0])).kernel);
    }
    if (call.name != "dict" || !call.positional.empty()) {
      lexer_.fail_at(start.text, fmt::format("'{}(...)' is not a value", call.name),
                     "put an expression in quotes");
    }
    return Convert<decltype(call.keywords)>::to(call.keywords);
  }

  Lexer& lexer_;
  int depth_ = 0;
};

}  // namespace

Value read_value(Lexer& lexer) { return Reader(lexer).value(); }

Step read_call(Lexer& lexer) { return Reader(lexer).call(); }

std::string full_text(const Value& value) {
  if (const auto* array = std::get_if<HostArray>(&value.data)) {
    std::string text =
        fmt::format("array(\"{}\", [{}], \"", array->dtype(), fmt::join(array->shape(), ", "));
    constexpr std::string_view digits = "0123456789abcdef";
    for (const std::byte byte : std::span(array->data(), array->bytes())) {
      text += digits[std::to_integer<std::size_t>(byte) / 16];
      text += digits[std::to_integer<std::size_t>(byte) % 16];
    }
    return text + "\")";
  }
  if (const auto* kernel = std::get_if<std::shared_ptr<const Kernel>>(&value.data)) {
    return fmt::format("kernel({})", to_string(Value{to_file_text(KernelFile{**kernel})}));
  }
  if (const auto* list = std::get_if<Value::List>(&value.data)) {
    std::string text;
    for (const Value& entry : *list) {
      text.append(text.empty() ? "" : ", ").append(full_text(entry));
    }
    return "[" + text + "]";
  }
  return to_string(value);
}

std::string full_text(const Step& step) {
  std::string text;
  for (const Value& value : step.positional) {
    text.append(text.empty() ? "" : ", ").append(full_text(value));
  }
  for (const auto& [name, value] : step.keywords) {
    text.append(text.empty() ? "" : ", ")
        .append(is_identifier(name) ? name : to_string(Value{name}));
    text.append("=").append(full_text(value));
  }
  return step.name + "(" + text + ")";
}

}  // namespace treadle
