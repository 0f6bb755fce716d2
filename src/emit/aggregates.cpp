#include <algorithm>
#include <numeric>

#include "emit/names.hpp"
#include "emit/parts.hpp"
#include "lower/gpu/intrinsics.hpp"
#include "support/format.hpp"
#include "treadle/support/error.hpp"

namespace treadle::printing {
namespace {

std::string field_name(const Record& record, Symbol field) {
  Symbols names;
  for (const Record::Field& each : record.fields) {
    names.push_back(each.name);
  }
  return safe_names(names).at(
      static_cast<std::size_t>(std::ranges::find(names, field) - names.begin()));
}

/// The body of a helper that returns a vector of these lanes.
std::string returning(Printer& printer, DType type, const std::vector<std::string>& lanes) {
  return fmt::format("const {} result = {{{}}};\nreturn result;", printer.type_name(type),
                     fmt::join(lanes, ", "));
}

/// The literal that fills every lane of `operand`, or null.
Expr uniform_literal(const Expr& operand) {
  if (is_literal(operand)) {
    return with_type(operand, operand->type.element());
  }
  const bool is_filled = operand.is(Op::cast) && is_literal(operand.operand(0)) &&
                         operand.operand(0)->type == operand->type.element();
  return is_filled ? operand.operand(0) : Expr{};
}

}  // namespace

std::vector<int> selected_lanes(Symbol selector, int lanes) {
  const std::string_view text = selector.str();
  std::vector<int> selected;
  if (text == "lo" || text == "hi" || text == "even" || text == "odd") {
    const int half = (lanes + 1) / 2;
    const int first = text == "hi" ? half : static_cast<int>(text == "odd");
    const int step = text == "lo" || text == "hi" ? 1 : 2;
    for (int k = 0; k < half; ++k) {
      selected.push_back(std::min(first + k * step, lanes - 1));
    }
    return selected;
  }
  const bool is_numbered = text.starts_with('s') || text.starts_with('S');
  const std::string_view digits = is_numbered ? "0123456789abcdef" : "xyzw";
  for (const char c : text.substr(is_numbered ? 1 : 0)) {
    const std::size_t lane = digits.find(static_cast<char>(c | ' '));
    if (lane >= static_cast<std::size_t>(lanes)) {
      internal_error(fmt::format("a vector of {} lanes has no '{}'", lanes, selector));
    }
    selected.push_back(static_cast<int>(lane));
  }
  return selected;
}

Code member_of(Printer& printer, const Expr& expr) {
  const DType whole = expr.operand(0)->type;
  Code aggregate = printer.expression(expr.operand(0));
  if (!whole.is_vector()) {
    const std::string field =
        whole.is_record() ? field_name(*whole.record, expr->name) : expr->name.str().substr(0, 2);
    return {enclosed(std::move(aggregate), Precedence::postfix) + "." + field};
  }
  const std::vector<int> selected = selected_lanes(expr->name, whole.lanes);
  if (selected.size() == 1) {
    return printer.lane(std::move(aggregate), whole, selected.front());
  }
  std::vector<std::string> lanes;
  lanes.reserve(selected.size());
  for (const int lane : selected) {
    lanes.push_back(printer.lane({"a"}, whole, lane).text);
  }
  const std::string function =
      printer.helper(fmt::format("{}_of_{}", expr->name, mangled(whole)), expr->type,
                     printer.type_name(whole) + " a", returning(printer, expr->type, lanes));
  return {fmt::format("{}({})", function, aggregate.text)};
}

bool is_memory_intrinsic(const Expr& expr) {
  return gpu::is(expr, gpu::Intrinsic::wide) || gpu::is(expr, gpu::Intrinsic::is_aligned);
}

Code memory_intrinsic(Printer& printer, const Expr& expr) {
  const Expr& first = expr.operand(0);
  if (gpu::is(expr, gpu::Intrinsic::is_aligned)) {
    return {fmt::format("(unsigned long){} % {} == 0", printer.name(first->name),
                        expr.operand(1)->integer),
            Precedence::comparison};
  }
  const std::string type = printer.type_name(expr->type);
  return {fmt::format("*({}{}*){}", printer.space_qualifier(printer.space_of(first)), type,
                      printer.address(first)),
          Precedence::prefix};
}

Code vector_of(Printer& printer, DType type, const Exprs& lanes) {
  const std::string key = "make_" + mangled(type);
  if (!printer.is_defined(key)) {
    const std::string element = printer.type_name(type.element());
    std::vector<std::string> names;
    names.reserve(type.lanes);
    for (int k = 0; k < type.lanes; ++k) {
      names.push_back(fmt::format("a{}", k));
    }
    printer.helper(key, type, fmt::format("{} {}", element, fmt::join(names, ", " + element + " ")),
                   returning(printer, type, names));
  }
  return printer.call("tr_" + key, lanes);
}

Code Printer::lane_by_lane(const Expr& expr) {
  // A literal exponent, divisor or shift stays inside the helper, where it picks a cheaper form.
  const bool keeps_literal = expr->operands.size() == 2 && !uniform_literal(expr.operand(1)).null();
  const Exprs arguments(expr->operands.begin(), expr->operands.end() - (keeps_literal ? 1 : 0));
  std::string key = fmt::format("{}_{}", expr.is(Op::call) ? expr->name.str() : name_of(expr->op),
                                mangled(expr->type));
  for (const Expr& argument : arguments) {
    key += argument->type == expr->type ? "_v" : "_" + mangled(argument->type);
  }
  if (keeps_literal) {
    key += fmt::format("_{}", number_of(text(uniform_literal(expr.operand(1)))));
  }

  if (!is_defined(key)) {
    const bool outer = std::exchange(wraps_around_, true);
    std::vector<std::string> parameters;
    for (const Expr& argument : arguments) {
      parameters.push_back(fmt::format("{} a{}", type_name(argument->type), parameters.size()));
    }
    const DType element = expr->type.element();
    std::vector<std::string> lanes;
    for (int k = 0; k < expr->type.lanes; ++k) {
      Exprs operands;
      for (const Expr& argument : arguments) {
        const Code whole{fmt::format("a{}", operands.size())};
        const DType type = argument->type;
        operands.push_back(
            verbatim(type.is_vector() ? lane(whole, type, k).text : whole.text, type.element()));
      }
      if (keeps_literal) {
        operands.push_back(uniform_literal(expr.operand(1)));
      }
      const Code value = operation(*this, with_type(with_operands(expr, operands), element));
      lanes.push_back(element.is_complex() ? value.text : c_cast(type_name(element), value).text);
    }
    helper(key, expr->type, fmt::to_string(fmt::join(parameters, ", ")),
           returning(*this, expr->type, lanes));
    wraps_around_ = outer;
  }
  return call("tr_" + key, arguments);
}

std::vector<RecordPart> parts_of(const Record& record) {
  std::vector<const Record::Field*> fields;
  fields.reserve(record.fields.size());
  for (const Record::Field& field : record.fields) {
    fields.push_back(&field);
  }
  std::ranges::stable_sort(fields, {}, &Record::Field::offset);
  std::vector<RecordPart> parts;
  std::int64_t end = 0;
  for (const Record::Field* field : fields) {
    if (field->offset < end) {
      throw Error(ErrorCode::unsupported,
                  fmt::format("the field '{}' overlaps another of its record", field->name),
                  "give each field bytes of its own");
    }
    if (field->offset > end) {
      parts.push_back({.padding_bytes = field->offset - end});
    }
    parts.push_back({.field = field});
    end = field->offset + field->type.bytes();
  }
  if (record.bytes > end) {
    parts.push_back({.padding_bytes = record.bytes - end});
  }
  return parts;
}

std::string record_struct(Printer& printer, DType type) {
  const std::string key = mangled(type);
  printer.define(key, [&] {
    const Record& record = *type.record;
    std::string members;
    bool is_aligned = true;
    for (const auto& [field, padding_bytes] : parts_of(record)) {
      if (field == nullptr) {
        members +=
            fmt::format("  unsigned char tr_padding{}[{}];\n", members.size(), padding_bytes);
        continue;
      }
      is_aligned = is_aligned && std::gcd(field->offset, record.bytes) % field->type.bytes() == 0;
      members += fmt::format("  {} {};\n", printer.type_name(field->type),
                             field_name(record, field->name));
    }
    return fmt::format("typedef struct {}{{\n{}}} tr_{};",
                       is_aligned ? "" : "__attribute__((packed)) ", members, key);
  });
  return "tr_" + key;
}

}  // namespace treadle::printing
