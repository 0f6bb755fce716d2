#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <map>
#include <string>
#include <vector>

#include "python/bindings.hpp"
#include "treadle/ir/expr.hpp"

namespace treadle::python {
namespace {

/// What loopy's mappers call the node.
std::string kind_of(const Expr& node) {
  static const std::map<Op, std::string> names{{Op::variable, "variable"},
                                               {Op::subscript, "subscript"},
                                               {Op::flat, "linear_subscript"},
                                               {Op::member, "lookup"},
                                               {Op::call, "call"},
                                               {Op::cast, "type_cast"},
                                               {Op::reduce, "reduction"},
                                               {Op::slice, "sub_array_ref"},
                                               {Op::select, "if"},
                                               {Op::negate, "product"},
                                               {Op::bit_not, "bitwise_not"},
                                               {Op::logical_not, "logical_not"},
                                               {Op::add, "sum"},
                                               {Op::subtract, "sum"},
                                               {Op::multiply, "product"},
                                               {Op::divide, "quotient"},
                                               {Op::floor_divide, "floor_div"},
                                               {Op::modulo, "remainder"},
                                               {Op::power, "power"},
                                               {Op::minimum, "min"},
                                               {Op::maximum, "max"},
                                               {Op::shift_left, "left_shift"},
                                               {Op::shift_right, "right_shift"},
                                               {Op::bit_and, "bitwise_and"},
                                               {Op::bit_or, "bitwise_or"},
                                               {Op::bit_xor, "bitwise_xor"},
                                               {Op::logical_and, "logical_and"},
                                               {Op::logical_or, "logical_or"}};
  if (is_literal(node) || is_comparison(node->op)) {
    return is_literal(node) ? "constant" : "comparison";
  }
  return names.at(node->op);
}

void bind(nb::module_& module) {
  module.def("node_kind", kind_of);
  module.def("node_operands", [](const Expr& node) { return node->operands; });
  module.def("with_operands",
             [](const Expr& node, const Exprs& operands) { return with_operands(node, operands); });
  module.def("free_names", [](const Expr& node) {
    std::vector<std::string> names;
    for (const Symbol name : free_names(node)) {
      names.push_back(name.str());
    }
    return names;
  });
}

const Bindings bindings{Stage::features, bind};

}  // namespace
}  // namespace treadle::python
