#include "transform/convert.hpp"

#include <algorithm>
#include <cctype>
#include <utility>

#include "support/format.hpp"
#include "treadle/parse/expression.hpp"
#include "treadle/support/error.hpp"
#include "treadle/transform/registry.hpp"

namespace treadle {
namespace {

[[noreturn]] void refuse(const Value& value, std::string_view wanted) {
  throw Error(ErrorCode::argument_type,
              fmt::format("expected {}, not {}", wanted, to_string(value)));
}

template <class T>
const T& held(const Value& value, std::string_view wanted) {
  const T* content = std::get_if<T>(&value.data);
  if (content == nullptr) {
    refuse(value, wanted);
  }
  return *content;
}

bool is_none(const Value& value) { return std::holds_alternative<std::monostate>(value.data); }

/// Types with no value of their own are held as None.
Value text_unless(bool is_absent, std::string text) {
  return is_absent ? Value{} : Value{std::move(text)};
}

const std::vector<std::string>& space_names() {
  static const std::vector<std::string> names{"auto", "private", "local", "global"};
  return names;
}

}  // namespace

const Value::List& entries_of(const Value& value, std::optional<std::size_t> length) {
  const auto& entries = held<Value::List>(value, "a list");
  if (length && entries.size() != *length) {
    refuse(value, fmt::format("{} entries", *length));
  }
  return entries;
}

// clang-format off
template <> std::string Convert<Value>::python_type() { return "Any"; }
template <> std::string Convert<bool>::python_type() { return "bool"; }
template <> std::string Convert<int>::python_type() { return "int"; }
template <> std::string Convert<std::int64_t>::python_type() { return "int"; }
template <> std::string Convert<double>::python_type() { return "float"; }
template <> std::string Convert<std::string>::python_type() { return "str"; }
template <> std::string Convert<Symbol>::python_type() { return "str"; }
template <> std::string Convert<Names>::python_type() { return "str | Iterable[str]"; }
template <> std::string Convert<DType>::python_type() { return "DTypeLike"; }
template <> std::string Convert<Expr>::python_type() { return "str | float"; }
template <> std::string Convert<AddressSpace>::python_type() { return "AddressSpace | str"; }
template <> std::string Convert<HostArray>::python_type() { return "ArrayLike"; }
template <> std::string Convert<Kernel>::python_type() { return "Kernel"; }

template <> Value Convert<Value>::to(const Value& argument) { return argument; }
template <> Value Convert<bool>::to(const bool& argument) { return {argument}; }
template <> Value Convert<int>::to(const int& argument) { return {std::int64_t{argument}}; }
template <> Value Convert<std::int64_t>::to(const std::int64_t& argument) { return {argument}; }
template <> Value Convert<double>::to(const double& argument) { return {argument}; }
template <> Value Convert<std::string>::to(const std::string& argument) { return {argument}; }
template <> Value Convert<Symbol>::to(const Symbol& argument) { return {argument.str()}; }
template <> Value Convert<Names>::to(const Names& argument) { return {join(argument, ",")}; }

template <> Value Convert<Value>::from(const Value& value) { return value; }
// clang-format on

template <>
Value Convert<DType>::to(const DType& argument) {
  return text_unless(!argument.known(), to_string(argument));
}

template <>
Value Convert<Expr>::to(const Expr& argument) {
  return text_unless(argument.null(), to_string(argument));
}

template <>
Value Convert<AddressSpace>::to(const AddressSpace& argument) {
  return {space_names().at(static_cast<std::size_t>(argument))};
}

template <>
Value Convert<HostArray>::to(const HostArray& argument) {
  return argument ? Value{argument} : Value{};
}

template <>
Value Convert<Kernel>::to(const Kernel& argument) {
  return {std::make_shared<const Kernel>(argument)};
}

template <>
bool Convert<bool>::from(const Value& value) {
  const auto* number = std::get_if<std::int64_t>(&value.data);
  return number != nullptr ? *number != 0 : held<bool>(value, "True or False");
}

template <>
std::int64_t Convert<std::int64_t>::from(const Value& value) {
  return held<std::int64_t>(value, "an integer");
}

template <>
int Convert<int>::from(const Value& value) {
  const std::int64_t number = Convert<std::int64_t>::from(value);
  if (!std::in_range<int>(number)) {
    refuse(value, "an integer of 32 bits");
  }
  return static_cast<int>(number);
}

template <>
double Convert<double>::from(const Value& value) {
  const auto* number = std::get_if<std::int64_t>(&value.data);
  return number != nullptr ? static_cast<double>(*number) : held<double>(value, "a number");
}

template <>
std::string Convert<std::string>::from(const Value& value) {
  return is_none(value) ? std::string() : held<std::string>(value, "a string");
}

template <>
Symbol Convert<Symbol>::from(const Value& value) {
  return Convert<std::string>::from(value);
}

template <>
Names Convert<Names>::from(const Value& value) {
  const auto* entries = std::get_if<Value::List>(&value.data);
  if (entries == nullptr) {
    return Convert<std::string>::from(value);
  }
  Names names;
  for (const Value& entry : *entries) {
    const Names inner = from(entry);
    names.insert(names.end(), inner.begin(), inner.end());
  }
  return names;
}

template <>
DType Convert<DType>::from(const Value& value) {
  if (is_none(value) || held<std::string>(value, "a type") == "auto") {
    return {};
  }
  const auto type = parse_dtype(held<std::string>(value, "a type"));
  if (!type) {
    refuse(value, "a type such as float32");
  }
  return *type;
}

template <>
Expr Convert<Expr>::from(const Value& value) {
  if (const auto* number = std::get_if<std::int64_t>(&value.data)) {
    return *number;
  }
  if (const auto* number = std::get_if<double>(&value.data)) {
    return *number;
  }
  return is_none(value) ? Expr() : parse_expression(held<std::string>(value, "an expression"));
}

template <>
AddressSpace Convert<AddressSpace>::from(const Value& value) {
  std::string name = held<std::string>(value, "an address space");
  std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
  const auto found = std::ranges::find(space_names(), name);
  if (found == space_names().end()) {
    refuse(value, "private, local or global");
  }
  return static_cast<AddressSpace>(found - space_names().begin());
}

template <>
HostArray Convert<HostArray>::from(const Value& value) {
  return is_none(value) ? HostArray() : held<HostArray>(value, "an array");
}

template <>
Kernel Convert<Kernel>::from(const Value& value) {
  return *held<std::shared_ptr<const Kernel>>(value, "a kernel");
}

}  // namespace treadle
