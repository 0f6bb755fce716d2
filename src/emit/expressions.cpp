#include <algorithm>
#include <utility>

#include "emit/parts.hpp"
#include "emit/printer.hpp"
#include "support/format.hpp"
#include "treadle/support/error.hpp"

namespace treadle::printing {
namespace {

/// Whether the operands of an index that cannot overflow cannot either. Those of `%`, of a mask or
/// of a check may, as in a hash.
bool keeps_range(Op op) {
  switch (op) {
    case Op::modulo:
    case Op::shift_right:
    case Op::bit_and:
    case Op::bit_or:
    case Op::bit_xor:
    case Op::call:
    case Op::checked:
      return false;
    default:
      return true;
  }
}

Code checked(Printer& printer, const Expr& expr) {
  const DType offset = printer.program().offset_type;
  const bool is_wide =
      offset.bytes() == 8 || std::ranges::any_of(expr->operands, [](const Expr& e) {
        return e->type.known() && e->type.bytes() == 8;
      });
  const DType type = is_wide ? int64 : int32;
  const std::string key = "checked_" + mangled(type);
  if (!printer.is_defined(key)) {
    const std::string number = printer.type_name(type);
    printer.helper(key, type, fmt::format("{0} i, {0} extent, int number, int* fault", number),
                   fmt::format("if (__builtin_expect(({0})i < ({0})extent, 1)) return i;\n"
                               "*fault = number;\n"
                               "return 0;",
                               printer.type_name(unsigned_twin(type))));
  }
  const std::string index = printer.text(expr.operand(0));
  return {fmt::format("tr_{}({}, {}, {}, &tr_fault)", key, index,
                      printer.index(expr.operand(1)).text, expr->integer + 1)};
}

}  // namespace

Code Printer::expression(const Expr& expr) {
  if (!wraps_around_ && !keeps_range(expr->op)) {
    wraps_around_ = true;
    Code code = Printer::expression(expr);
    wraps_around_ = false;
    return code;
  }
  switch (expr->op) {
    case Op::integer:
    case Op::real:
    case Op::complex:
      return literal(*this, expr);
    case Op::variable:
      return {name(expr->name)};
    case Op::flat: {
      std::string element = name(expr->name) + '[';
      return {std::move(element.append(index(expr.operand(0)).text) += ']')};
    }
    case Op::subscript:
      return read_image(expr);
    case Op::member:
      return member_of(*this, expr);
    case Op::group_id:
    case Op::local_id:
      return hardware_id(expr->op, static_cast<int>(expr->integer));
    case Op::checked:
      return checked(*this, expr);
    case Op::intrinsic:
      return intrinsic(expr);
    case Op::reduce:
    case Op::slice:
      internal_error(fmt::format("'{}' was not lowered", expr));
    default:
      return operation(*this, expr);
  }
}

Code Printer::index(const Expr& expr) {
  const bool outer = std::exchange(wraps_around_, false);
  Code code = expression(expr);
  wraps_around_ = outer;
  return code;
}

Code Printer::condition(const Expr& expr) {
  if (expr.is(Op::logical_and) && !expr->type.is_vector()) {
    Code left = condition(expr.operand(0));
    return infix(std::move(left), "&&", condition(expr.operand(1)), Precedence::logical_and);
  }
  return reads_data(expr) ? expression(expr) : index(expr);
}

bool Printer::reads_data(const Expr& expr) const {
  return any_node(expr, [&](const Expr& node) {
    return node.is(Op::flat) ||
           (node.is(Op::variable) && function_.assigned_scalars.contains(node->name));
  });
}

std::string Printer::address(const Expr& element) {
  if (element.is(Op::member) && element.operand(0)->type.is_vector()) {
    // C gives no address for a lane.
    const Expr& vector = element.operand(0);
    return fmt::format("(({}{}*){} + {})", space_qualifier(space_of(element)),
                       type_name(vector->type.element()), address(vector),
                       selected_lanes(element->name, vector->type.lanes).front());
  }
  return "&" + (element.is(Op::flat) ? Printer::expression(element).text : text(element));
}

Code Printer::call(std::string_view function, const Exprs& operands) {
  std::string result(function);
  result += '(';
  for (const Expr& operand : operands) {
    result.append(&operand == operands.data() ? "" : ", ").append(text(operand));
  }
  return {std::move(result += ')')};
}

Code Printer::intrinsic(const Expr& expr) {
  internal_error(fmt::format("the dialect has no intrinsic '{}'", expr->name));
}

Code Printer::read_image(const Expr& element) {
  const Variable& image = program_.kernel.variable(element->name);
  Expr offset = element.operand(0);
  for (std::size_t axis = 1; axis < element->operands.size(); ++axis) {
    Expr extent = axis < image.axes.size() ? image.axes[axis].extent : Expr{};
    if (extent.null()) {
      extent = variable(lowered::extent_parameter(image.name, axis), program_.offset_type);
    }
    offset = offset * extent + element.operand(axis);
  }
  return expression(flat(image.name, offset, element->type));
}

bool Printer::has_vector_operator(Op /*op*/, DType /*type*/) { return false; }

}  // namespace treadle::printing
