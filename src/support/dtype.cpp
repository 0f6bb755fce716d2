#include "treadle/support/dtype.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <list>
#include <mutex>

#include "support/format.hpp"
#include "treadle/support/error.hpp"

namespace treadle {
namespace {

struct ScalarFacts {
  std::string_view name;
  std::string_view opencl_name;
};

constexpr std::array scalars = std::to_array<ScalarFacts>({
    {"unknown", ""},
    {"bool", ""},
    {"int8", "char"},
    {"int16", "short"},
    {"int32", "int"},
    {"int64", "long"},
    {"uint8", "uchar"},
    {"uint16", "ushort"},
    {"uint32", "uint"},
    {"uint64", "ulong"},
    {"float16", "half"},
    {"bfloat16", ""},
    {"float32", "float"},
    {"float64", "double"},
    {"complex64", ""},
    {"complex128", ""},
});
static_assert(scalars.size() == static_cast<std::size_t>(Scalar::record));

const ScalarFacts& facts(Scalar scalar) { return scalars.at(static_cast<std::size_t>(scalar)); }

std::optional<std::int64_t> parse_count(std::string_view text) {
  std::int64_t count = 0;
  const char* const end = text.data() + text.size();
  const auto result = std::from_chars(text.data(), end, count);
  return result.ec == std::errc{} && result.ptr == end && count >= 0 ? std::optional(count)
                                                                     : std::nullopt;
}

std::optional<DType> parse_vector(std::string_view name, std::string_view prefix, Scalar scalar) {
  if (prefix.empty() || !name.starts_with(prefix)) {
    return std::nullopt;
  }
  const std::int64_t lanes = parse_count(name.substr(prefix.size())).value_or(0);
  if (lanes == 2 || lanes == 3 || lanes == 4 || lanes == 8 || lanes == 16) {
    return DType{scalar}.with_lanes(static_cast<int>(lanes));
  }
  return std::nullopt;
}

/// "{x:float32@0;y:int32@4}8"
std::optional<DType> parse_record(std::string_view text) {
  constexpr std::ptrdiff_t most_records = 64;
  const std::size_t close = text.rfind('}');
  if (close == std::string_view::npos || std::ranges::count(text, '{') > most_records) {
    return std::nullopt;
  }
  Record record{.fields = {}, .bytes = parse_count(text.substr(close + 1)).value_or(0)};
  int depth = 0;
  for (std::size_t start = 1, at = 1; at <= close; ++at) {
    if (at < close && (text[at] != ';' || depth > 0)) {
      depth += static_cast<int>(text[at] == '{') - static_cast<int>(text[at] == '}');
      continue;
    }
    const std::string_view field = text.substr(start, at - start);
    const std::size_t colon = field.find(':');
    const std::size_t sign = field.rfind('@');
    if (sign == std::string_view::npos || colon == 0 || colon > sign) {
      return std::nullopt;
    }
    const auto type = parse_dtype(field.substr(colon + 1, sign - colon - 1));
    const auto offset = parse_count(field.substr(sign + 1));
    if (!type || !offset || *offset > record.bytes - type->bytes()) {
      return std::nullopt;
    }
    record.fields.push_back({field.substr(0, colon), *type, *offset});
    start = at + 1;
  }
  return record_type(record);
}

/// The narrowest float that NumPy mixes an integer into.
DType float_for(DType type) {
  if (!type.is_integer()) {
    return type;
  }
  return type.bytes() == 1 ? float16 : type.bytes() == 2 ? float32 : float64;
}

DType promote_scalars(DType a, DType b) {
  if (a.scalar > b.scalar) {
    std::swap(a, b);
  }
  if (a == b || a.is_bool()) {
    return b;
  }
  if (b.is_integer()) {
    if (a.is_signed() == b.is_signed()) {
      return b;
    }
    if (a.bytes() > b.bytes()) {
      return a;
    }
    return b == uint8 ? int16 : b == uint16 ? int32 : b == uint32 ? int64 : float64;
  }
  if (b.is_complex()) {
    return promote_scalars(a.real_part(), b.real_part()) == float64 ? complex128 : complex64;
  }
  if (b == bfloat16 && a == float16) {
    return float32;
  }
  return {std::max(float_for(a).scalar, b.scalar)};
}

}  // namespace

DType DType::real_part() const {
  if (!is_complex()) {
    return *this;
  }
  return (scalar == Scalar::complex64 ? float32 : float64).with_lanes(lanes);
}

DType record_type(const Record& record) {
  static std::mutex mutex;
  static auto* const records = new std::list<Record>;  // Types point into it for ever.
  const std::scoped_lock lock(mutex);
  const auto found = std::ranges::find(*records, record);
  return {Scalar::record, 1, found != records->end() ? &*found : &records->emplace_back(record)};
}

std::string to_string(DType type) {
  if (type.is_record()) {
    std::vector<std::string> fields;
    for (const Record::Field& field : type.record->fields) {
      fields.push_back(fmt::format("{}:{}@{}", field.name, field.type, field.offset));
    }
    return fmt::format("{{{}}}{}", fmt::join(fields, ";"), type.record->bytes);
  }
  const std::string_view name = facts(type.scalar).name;
  return type.is_vector() ? fmt::format("{}x{}", name, type.lanes) : std::string(name);
}

std::optional<DType> parse_dtype(std::string_view name) {
  if (name.empty()) {
    return std::nullopt;
  }
  if (name.front() == '{') {
    return parse_record(name);
  }
  // Scalars come first, since NumPy's "int8" and "float16" are vectors in OpenCL.
  for (std::size_t k = 1; k < scalars.size(); ++k) {
    if (name == scalars[k].name || name == scalars[k].opencl_name) {
      return DType{static_cast<Scalar>(k)};
    }
  }
  for (std::size_t k = 1; k < scalars.size(); ++k) {
    const auto scalar = static_cast<Scalar>(k);
    if (const auto type = parse_vector(name, scalars[k].opencl_name, scalar)) {
      return type;
    }
    if (name.starts_with(scalars[k].name)) {
      return parse_vector(name.substr(scalars[k].name.size()), "x", scalar);
    }
  }
  return std::nullopt;
}

DType promote(DType a, DType b) {
  if (a == b) {
    return a;
  }
  if (a.is_record() || b.is_record() || (a.is_vector() && b.is_vector() && a.lanes != b.lanes)) {
    throw Error(ErrorCode::type, fmt::format("{} and {} have no common type", a, b));
  }
  return promote_scalars(a.element(), b.element()).with_lanes(std::max(a.lanes, b.lanes));
}

}  // namespace treadle
