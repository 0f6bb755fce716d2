#include <algorithm>
#include <optional>
#include <utility>

#include "parse/expression_parser.hpp"
#include "parse/inference.hpp"
#include "support/format.hpp"
#include "treadle/analysis/functions.hpp"
#include "treadle/ir/linear.hpp"

namespace treadle {
namespace {

bool is_range(const Expr& expr) { return expr.is(Op::call) && expr->name == range_marker(); }

class Slicer {
 public:
  Slicer(Scope& scope, const Statement& statement) : scope_(scope), statement_(statement) {}

  Expr sliced(const Expr& part) {
    Expr access = part;
    const Variable* array = scope_.variable(part->name);
    if (part.is(Op::variable) && array != nullptr && !array->infer_shape && !array->axes.empty()) {
      const Expr all = call(range_marker(), Exprs(3, call(range_marker(), {})));
      access = subscript(part->name, Exprs(array->axes.size(), all));
    }
    if (!access.is(Op::subscript) || std::ranges::none_of(access->operands, is_range)) {
      return part;
    }
    Exprs indices = access->operands;
    Symbols inames;
    for (std::size_t k = 0; k < indices.size(); ++k) {
      if (is_range(indices[k])) {
        inames.push_back(scope_.fresh("slice"));
        indices[k] = index_over(inames.back(), indices[k], part->name, k);
      }
    }
    return Expr({.op = Op::slice,
                 .operands = {with_operands(access, std::move(indices))},
                 .inames = std::move(inames)});
  }

 private:
  [[nodiscard]] Expr extent(Symbol name, std::size_t axis) const {
    const Variable* array = scope_.variable(name);
    if (array == nullptr || axis >= array->axes.size() || array->axes[axis].extent.null()) {
      refuse_statement(statement_, ErrorCode::shape,
                       fmt::format("this slice needs the extent of axis {} of '{}'", axis, name),
                       "declare the array's shape, or give both ends of the slice");
    }
    return array->axes[axis].extent;
  }

  /// Declares the loop that counts the elements of `range`, and gives the subscript.
  Expr index_over(Symbol iname, const Expr& range, Symbol array, std::size_t axis) {
    const auto given = [&](std::size_t k) { return !is_range(range.operand(k)); };
    const auto end_of = [&](std::size_t k) {
      const Expr& end = range.operand(k);
      return constant_index(end).value_or(0) < 0 ? extent(array, axis) + end : end;
    };
    const std::int64_t step = given(2) ? constant_index(range.operand(2)).value_or(0) : 1;
    if (step == 0) {
      refuse_statement(statement_, ErrorCode::definition,
                       "the step of a slice must be a constant other than 0");
    }
    const Expr start = given(0) ? end_of(0) : step > 0 ? Expr(0) : extent(array, axis) - 1;
    // Counting down to -1 reaches the first element, as in `range`.
    const bool stops = given(1) && (step > 0 || constant_index(range.operand(1)) != -1);
    const Expr stop = stops ? end_of(1) : step > 0 ? extent(array, axis) : Expr(-1);
    const Expr count = variable(iname);
    Expr index = simplify_index(start + step * count);
    const Expr bound = binary(step > 0 ? Op::less : Op::greater, index, simplify_index(stop));
    scope_.add(Domain{{iname}, {Expr(0) <= count, bound}});
    return index;
  }

  Scope& scope_;
  const Statement& statement_;
};

}  // namespace

void make_slices(Outline& outline, Scope& scope) {
  for (Draft& draft : outline.entries) {
    Statement& statement = draft.statement;
    const Expr value = statement.value;
    const bool calls_kernel = value.is(Op::call) && scope.kind(value->name) != Scope::Kind::rule &&
                              !is_builtin_function(value->name);
    if (calls_kernel) {
      Slicer slicer(scope, statement);
      for (Expr& target : statement.targets) {
        target = slicer.sliced(target);
      }
      statement.value = map_operands(value, [&](const Expr& part) { return slicer.sliced(part); });
    }
    for_each_expression(statement, [&](const Expr& expr) {
      if (any_node(expr, is_range)) {
        throw Error(
            {.code = ErrorCode::definition,
             .message = "a slice with ':' can only be passed to a callee, or take its result",
             .place = show_place(statement.line, join(written_names(statement)) + " = ..."),
             .help = "subscript the array with a loop"});
      }
    });
  }
}

}  // namespace treadle
