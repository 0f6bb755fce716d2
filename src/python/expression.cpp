#include "treadle/parse/expression.hpp"

#include <nanobind/stl/string.h>

#include <string>
#include <utility>

#include "python/convert.hpp"
#include "treadle/support/error.hpp"

namespace treadle::python {
namespace {

using namespace nb::literals;

Expr operand_from(nb::handle object) {
  Expr operand = to_expr(object);
  if (operand.null()) {
    throw Error(ErrorCode::argument_type, "None cannot be part of an expression");
  }
  return operand;
}

Exprs operands_from(nb::handle objects) {
  Exprs operands;
  for (const nb::handle object : objects) {
    operands.push_back(operand_from(object));
  }
  return operands;
}

Symbol name_of(const Expr& expr) {
  if (!expr.is(Op::variable)) {
    throw Error(ErrorCode::argument_type,
                "only a name can be subscripted or called, not " + to_string(expr));
  }
  return expr->name;
}

void bind_operators(nb::class_<Expr>& type) {
  const std::initializer_list<std::pair<std::string, Op>> arithmetic{{"add", Op::add},
                                                                     {"sub", Op::subtract},
                                                                     {"mul", Op::multiply},
                                                                     {"truediv", Op::divide},
                                                                     {"floordiv", Op::floor_divide},
                                                                     {"mod", Op::modulo},
                                                                     {"pow", Op::power},
                                                                     {"lshift", Op::shift_left},
                                                                     {"rshift", Op::shift_right},
                                                                     {"and", Op::bit_and},
                                                                     {"or", Op::bit_or},
                                                                     {"xor", Op::bit_xor}};
  const std::initializer_list<std::pair<const char*, Op>> others{
      {"__lt__", Op::less},          {"__le__", Op::less_equal}, {"__gt__", Op::greater},
      {"__ge__", Op::greater_equal}, {"eq", Op::equal},          {"ne", Op::not_equal},
      {"and_", Op::logical_and},     {"or_", Op::logical_or},    {"minimum", Op::minimum},
      {"maximum", Op::maximum}};
  const auto define = [&](const std::string& name, Op op, bool is_reflected) {
    type.def(name.c_str(), [op, is_reflected](const Expr& self, nb::handle other) {
      return is_reflected ? binary(op, operand_from(other), self)
                          : binary(op, self, operand_from(other));
    });
  };
  for (const auto& [name, op] : arithmetic) {
    define("__" + name + "__", op, false);
    define("__r" + name + "__", op, true);
  }
  for (const auto& [name, op] : others) {
    define(name, op, false);
  }
  for (const auto& [name, op] :
       {std::pair("__neg__", Op::negate), {"__invert__", Op::bit_not}, {"not_", Op::logical_not}}) {
    type.def(name, [op = op](const Expr& self) { return unary(op, self); });
  }
  // NumPy's scalars then leave `scalar * expression` to this class, and keep their type.
  type.attr("__array_ufunc__") = nb::none();
  type.attr("__iter__") = nb::none();
}

void bind(nb::module_& module) {
  nb::class_<Expr> type(
      module, "Expr",
      "An expression of the kernel language. Python's operators build larger ones, "
      "but `==` tells whether two are the same: build that comparison with `eq`.");
  bind_operators(type);
  type.def(
          "__init__", [](Expr* self, nb::handle value) { new (self) Expr(operand_from(value)); },
          "value"_a)
      .def("__str__", [](const Expr& self) { return to_string(self); })
      .def("__repr__", [](const Expr& self) { return "Expr('" + to_string(self) + "')"; })
      .def(
          "__eq__",
          [](const Expr& self, nb::handle other) {
            return nb::isinstance<Expr>(other) ? self == nb::cast<const Expr&>(other)
                                               : to_string(self) == text_of(other);
          },
          "other"_a.none())
      .def("__hash__", [](const Expr& self) { return nb::hash(nb::cast(to_string(self))); })
      .def("__bool__",
           [](const Expr& self) -> bool {
             throw Error(ErrorCode::argument_type,
                         "'" + to_string(self) + "' has no truth value until the kernel runs",
                         "combine conditions with and_, or_ and not_, and choose with select");
           })
      .def("__reduce__",
           [](const Expr& self) {
             return nb::make_tuple(nb::type<Expr>(), nb::make_tuple(to_string(self)));
           })
      .def("__abs__", [](const Expr& self) { return call("abs", {self}); })
      .def("__getitem__",
           [](const Expr& self, nb::handle index) {
             return subscript(name_of(self), nb::isinstance<nb::tuple>(index)
                                                 ? operands_from(index)
                                                 : Exprs{operand_from(index)});
           })
      .def("__call__",
           [](const Expr& self, const nb::args& operands) {
             return call(name_of(self), operands_from(operands));
           })
      .def(
          "member", [](const Expr& self, const std::string& name) { return member(self, name); },
          "name"_a, "A lane of a vector or a field of a record.")
      .def(
          "astype", [](const Expr& self, nb::handle dtype) { return cast(to_dtype(dtype), self); },
          "dtype"_a)
      .def(
          "flat",
          [](const Expr& self, nb::handle index) {
            return flat(name_of(self), operand_from(index));
          },
          "index"_a, "`self[[index]]`, counted in elements from the array's first.")
      .def(
          "swept",
          [](const Expr& self, nb::handle inames) {
            return Expr({.op = Op::slice, .operands = {self}, .inames = to_names(inames)});
          },
          "inames"_a, "`[inames]: self`, a part of an array for a callee.")
      .def_prop_ro("name", [](const Expr& self) { return self->name.str(); });

  module.def(
      "select",
      [](nb::handle condition, nb::handle if_true, nb::handle if_false) {
        return select(operand_from(condition), operand_from(if_true), operand_from(if_false));
      },
      "condition"_a, "if_true"_a, "if_false"_a, "`if_true if condition else if_false`");
  module.def(
      "reduce",
      [](const std::string& operation, nb::handle inames, const nb::args& operands) {
        // The parser refuses an unknown operation, with the nearest name.
        const bool is_simultaneous = operation.starts_with("simul ");
        ExprNode node = *parse_expression(
            (is_simultaneous ? "simul_reduce(" + operation.substr(6) : "reduce(" + operation) +
            ", i, f())");
        node.inames = to_names(inames);
        node.operands = operands_from(operands);
        return Expr(std::move(node));
      },
      "operation"_a, "inames"_a, "operands"_a,
      "A reduction, such as `reduce(\"sum\", j, a[i, j])`.");
  module.def(
      "numpy_dtype", [](nb::handle type) { return from_dtype(to_dtype(type)); }, "type"_a.none());
}

const Bindings bindings{Stage::types, bind};

}  // namespace
}  // namespace treadle::python
