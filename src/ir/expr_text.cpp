#include <algorithm>
#include <cmath>

#include "ir/precedence.hpp"
#include "support/format.hpp"
#include "treadle/ir/expr.hpp"

namespace treadle {
namespace {

using enum Precedence;

std::string real_text(double value) {
  if (std::isnan(value)) {
    return "NAN";
  }
  if (std::isinf(value)) {
    return value < 0 ? "-1e999" : "1e999";
  }
  const std::string text = fmt::format("{}", value);
  return text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
}

std::string literal_text(const ExprNode& node) {
  if (node.type.is_bool()) {
    return node.integer != 0 ? "True" : "False";
  }
  std::string text;
  if (node.op == Op::integer) {
    text = node.type == uint64 ? fmt::to_string(static_cast<std::uint64_t>(node.integer))
                               : fmt::to_string(node.integer) + node.tag.str();
  } else if (node.op == Op::real) {
    text = real_text(node.number.real());
    if ((node.type == float32 || node.type == float64) && !std::isnan(node.number.real())) {
      return text + (node.type == float32 ? "f" : "d");
    }
  } else if (node.number.real() == 0 && !std::signbit(node.number.imag())) {
    text = real_text(node.number.imag()) + "j";
  } else {
    text = fmt::format("({} {} {}j)", real_text(node.number.real()),
                       std::signbit(node.number.imag()) ? '-' : '+',
                       real_text(std::abs(node.number.imag())));
  }
  return node.type.known() ? fmt::format("{}({})", node.type, text) : text;
}

class Writer {
 public:
  /// Writes `expr`, in parentheses if it binds more loosely than `least`.
  void write(const Expr& expr, Precedence least = conditional) {
    const std::size_t start = text_.size();
    if (write_node(*expr) < least) {
      text_.insert(start, 1, '(');
      text_ += ')';
    }
  }

  std::string take() { return std::move(text_); }

 private:
  Precedence write_list(std::string_view opening, const Exprs& operands, std::string_view closing) {
    text_ += opening;
    for (std::size_t k = 0; k < operands.size(); ++k) {
      text_ += k > 0 ? ", " : "";
      write(operands[k]);
    }
    text_ += closing;
    return primary;
  }

  Precedence write_prefixed(std::string_view sign, const Expr& operand, Precedence level) {
    text_ += sign;
    write(operand, level);
    return level;
  }

  Precedence write_infix(const ExprNode& node) {
    const auto [sign, op, level] = *std::ranges::find(infixes, node.op, &Infix::op);
    // Comparisons chain and powers group to the right.
    write(node.operands[0], level == comparison || level == exponent ? tighter(level) : level);
    const std::string_view space = op == Op::multiply || op == Op::power ? "" : " ";
    text_.append(space).append(sign).append(space);
    write(node.operands[1], right_of(level));
    return level;
  }

  static std::string reduction_head(const ExprNode& node) {
    const std::string loops =
        node.inames.size() == 1 ? node.inames[0].str() : "(" + join(node.inames) + ")";
    if (node.tag == Symbol("simul")) {
      return fmt::format("simul_reduce({}, {}, ", node.name, loops);
    }
    if (!node.tag.empty()) {
      return fmt::format("reduce${}({}, {}, ", node.tag, node.name, loops);
    }
    // `min(i, e)` would read as the lesser of two values.
    const bool is_ambiguous = node.name == Symbol("min") || node.name == Symbol("max") ||
                              node.name.str().starts_with("segmented");
    return is_ambiguous ? fmt::format("reduce({}, {}, ", node.name, loops)
                        : fmt::format("{}({}, ", node.name, loops);
  }

  Precedence write_node(const ExprNode& node) {
    const auto name = [&] {
      return node.name.str() + (node.tag.empty() ? "" : "$" + node.tag.str());
    };
    switch (node.op) {
      case Op::integer:
      case Op::real:
      case Op::complex: {
        const std::string literal = literal_text(node);
        text_ += literal;
        return literal.front() == '-' ? prefix : primary;
      }
      case Op::variable:
        text_ += name();
        return primary;
      case Op::subscript:
        return write_list(name() + "[", node.operands, node.operands.empty() ? "()]" : "]");
      case Op::flat:
        return write_list(name() + "[[", node.operands, "]]");
      case Op::member:
        write(node.operands[0], is_literal(node.operands[0]) ? tighter(primary) : primary);
        text_ += "." + node.name.str();
        return primary;
      case Op::call:
      case Op::intrinsic:
        return write_list(name() + "(", node.operands, ")");
      case Op::cast:
        return write_list(to_string(node.type) + "(", node.operands, ")");
      case Op::reduce:
        return write_list(reduction_head(node), node.operands, ")");
      case Op::slice:
        return write_prefixed("[" + join(node.inames) + "]: ", node.operands[0], conditional);
      case Op::select:
        write(node.operands[1], disjunction);
        write_prefixed(" if ", node.operands[0], disjunction);
        return write_prefixed(" else ", node.operands[2], conditional);
      case Op::negate:
        return write_prefixed("-", node.operands[0], prefix);
      case Op::bit_not:
        return write_prefixed("~", node.operands[0], prefix);
      case Op::logical_not:
        return write_prefixed("not ", node.operands[0], negation);
      case Op::minimum:
      case Op::maximum:
        return write_list(node.op == Op::minimum ? "min(" : "max(", node.operands, ")");
      case Op::group_id:
      case Op::local_id:
        text_ +=
            fmt::format("{}_id({})", node.op == Op::group_id ? "group" : "local", node.integer);
        return primary;
      case Op::checked:
        return write_list("checked(", node.operands, ")");
      default:
        return write_infix(node);
    }
  }

  std::string text_;
};

}  // namespace

std::string to_string(const Expr& expr) {
  if (expr.null()) {
    return "None";
  }
  Writer writer;
  writer.write(expr);
  return writer.take();
}

}  // namespace treadle
