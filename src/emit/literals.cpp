#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>

#include "emit/parts.hpp"
#include "support/format.hpp"

namespace treadle::printing {
namespace {

Code with_sign(std::string text) {
  const Precedence precedence = text.front() == '-' ? Precedence::prefix : Precedence::postfix;
  return {std::move(text), precedence};
}

Code integer_literal(std::int64_t value, DType type) {
  switch (type.scalar) {
    case Scalar::boolean:
      return {value != 0 ? "1" : "0"};
    case Scalar::uint32:
      return {fmt::format("{}u", static_cast<std::uint32_t>(value))};
    case Scalar::uint64:
      return {fmt::format("{}ul", static_cast<std::uint64_t>(value))};
    default:
      break;
  }
  // C has no literal for the least value of a type.
  if (value == std::numeric_limits<std::int64_t>::min()) {
    return {"(-9223372036854775807l - 1)"};
  }
  if (type == int64) {
    return with_sign(fmt::format("{}l", value));
  }
  if (value == std::numeric_limits<std::int32_t>::min()) {
    return {"(-2147483647 - 1)"};
  }
  return with_sign(std::to_string(value));
}

/// The shortest digits that read back as the same number.
Code real_literal(double value, DType type) {
  const bool is_single = type == float32;
  if (is_single) {
    value = static_cast<float>(value);
  }
  if (!std::isfinite(value)) {
    // The only spelling that every compiler takes as a constant.
    return {fmt::format("({0}.0{1} / 0.0{1})",
                        std::isnan(value) ? 0
                        : value < 0       ? -1
                                          : 1,
                        is_single ? "f" : "")};
  }
  std::string digits =
      is_single ? fmt::to_string(static_cast<float>(value)) : fmt::to_string(value);
  if (digits.find_first_of(".e") == std::string::npos) {
    digits += ".0";
  }
  return with_sign(is_single ? digits + "f" : digits);
}

template <class T>
T load(const std::byte* data) {
  T value;
  std::memcpy(&value, data, sizeof value);
  return value;
}

std::int64_t load_integer(DType type, const std::byte* data) {
  switch (type.bytes()) {
    case 1:
      return type.is_signed() ? load<std::int8_t>(data) : load<std::uint8_t>(data);
    case 2:
      return type.is_signed() ? load<std::int16_t>(data) : load<std::uint16_t>(data);
    case 4:
      return load<std::int32_t>(data);
    default:
      return load<std::int64_t>(data);
  }
}

std::string element_initializer(DType type, const std::byte* data) {
  std::vector<std::string> parts;
  if (type.is_record()) {
    for (const RecordPart& part : parts_of(*type.record)) {
      parts.push_back(part.field == nullptr
                          ? "{0}"
                          : element_initializer(part.field->type, data + part.field->offset));
    }
  } else if (type.is_vector() || type.is_complex()) {
    const DType part = type.is_vector() ? type.element() : type.real_part();
    for (int k = 0; k < (type.is_vector() ? type.lanes : 2); ++k) {
      parts.push_back(element_initializer(part, data + k * part.bytes()));
    }
  } else if (type == float32 || type == float64) {
    return real_literal(type == float32 ? load<float>(data) : load<double>(data), type).text;
  } else {
    return integer_literal(load_integer(type, data), type).text;
  }
  return fmt::format("{{{}}}", fmt::join(parts, ", "));
}

}  // namespace

Code literal(Printer& printer, const Expr& expr) {
  DType type = expr->type;
  if (type.is_vector()) {
    return printer.expression(cast(type, with_type(expr, type.element())));
  }
  if (expr.is(Op::integer) && !type.is_float() && !type.is_complex()) {
    return integer_literal(expr->integer, type);
  }
  const std::complex<double> value =
      expr.is(Op::integer) ? static_cast<double>(expr->integer) : expr->number;
  if (!type.known()) {
    type = expr.is(Op::complex) ? complex128 : float64;
  }
  if (type.is_complex()) {
    return printer.call(
        library_function(printer, "make", type),
        {real(value.real(), type.real_part()), real(value.imag(), type.real_part())});
  }
  if (type == float32 || type == float64) {
    return real_literal(value.real(), type);
  }
  const bool fits_single = static_cast<float>(value.real()) == value.real();
  return printer.expression(
      cast(type, real(value.real(),
                      fits_single || !printer.program().target.has_float64 ? float32 : float64)));
}

std::string initializer(const HostArray& values) {
  constexpr std::int64_t per_line = 8;
  const DType type = values.dtype();
  std::string text = values.size() == 0 ? "0" : "";
  for (std::int64_t k = 0; k < values.size(); ++k) {
    if (k > 0) {
      text += k % per_line == 0 ? ",\n  " : ", ";
    }
    text += element_initializer(type, values.data() + k * type.bytes());
  }
  return text;
}

}  // namespace treadle::printing
