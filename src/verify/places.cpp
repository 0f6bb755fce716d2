#include <algorithm>
#include <numeric>
#include <string>

#include "analysis/typer.hpp"
#include "support/format.hpp"
#include "treadle/analysis/types.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/support/error.hpp"
#include "verify/machine.hpp"

namespace treadle::verify {
namespace {

bool is_wide_operator(const Expr& expr) {
  return expr.is(Op::multiply) || expr.is(Op::floor_divide) || expr.is(Op::modulo) ||
         expr.is(Op::minimum) || expr.is(Op::maximum);
}

Code wide_operator(const Scope& scope, const Expr& expr) {
  return
      [apply = binary_operator(expr->op, int64), a = Index(scope, expr.operand(0)),
       b = Index(scope, expr.operand(1))] { return apply(integer_cell(a()), integer_cell(b())); };
}

Code compile_untyped(const Scope& scope, const Expr& expr) {
  return std::move(compile(scope, with_exact_indices(scope.machine->kernel, expr)).front());
}

/// An access, with what a message about it needs.
struct Site {
  Scope scope;
  Expr access;

  [[noreturn]] void fail(const Shape& subscripts) const {
    std::vector<std::string> values;
    for (const Symbol iname : scope.nest) {
      values.push_back(fmt::format("{} = {}", iname, scope.machine->integers[iname]));
    }
    throw Error({.code = ErrorCode::bounds,
                 .message = fmt::format("kernel '{}': {} lies outside its array",
                                        scope.machine->kernel.name(), access),
                 .place = place_of(*scope.statement),
                 .witness = fmt::format("the subscript is [{}] and the shape is ({}){}{}",
                                        fmt::join(subscripts, ", "),
                                        fmt::join(scope.machine->shapes[access->name], ", "),
                                        values.empty() ? "" : ", at ", fmt::join(values, ", ")),
                 .help = "correct the subscript, or the data that it comes from"});
  }
};

struct Subscript {
  Index index;
  std::uint64_t extent;
};

Place subscript_place(const Site& site, std::byte* data, DType type) {
  const Shape& shape = site.scope.machine->shapes[site.access->name];
  if (shape.size() != site.access->operands.size()) {
    throw Error({.code = ErrorCode::shape,
                 .message = fmt::format("{} needs {} subscripts", site.access, shape.size()),
                 .place = place_of(*site.scope.statement)});
  }
  std::vector<Subscript> axes;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    axes.push_back(
        {{site.scope, site.access.operand(axis)}, static_cast<std::uint64_t>(shape[axis])});
  }
  return {[site, axes = std::move(axes), data, bytes = type.bytes()] {
            std::uint64_t offset = 0;
            for (const Subscript& axis : axes) {
              const auto index = static_cast<std::uint64_t>(axis.index());
              if (index >= axis.extent) [[unlikely]] {
                Shape all;
                std::ranges::for_each(axes, [&](const auto& each) { all.push_back(each.index()); });
                site.fail(all);
              }
              offset = offset * axis.extent + index;
            }
            return data + offset * bytes;
          },
          type};
}

/// A flat subscript counts in the declared layout, while the elements here are row-major.
Place flat_place(const Site& site, std::byte* data, DType type) {
  struct Step {
    std::int64_t declared;
    std::int64_t dense;
    std::int64_t extent;
  };
  Machine& machine = *site.scope.machine;
  const Shape& shape = machine.shapes[site.access->name];
  const Exprs strides = strides_of(machine.kernel.variable(site.access->name));
  std::vector<Step> steps;
  std::int64_t dense = type.bytes();
  for (std::size_t axis = shape.size(); axis-- > 0; dense *= shape[axis]) {
    const bool is_declared = axis < strides.size() && !strides[axis].null();
    steps.push_back({is_declared ? Index(site.scope, strides[axis])() : dense / type.bytes(), dense,
                     shape[axis]});
  }
  std::ranges::sort(steps, std::greater{}, &Step::declared);
  return {[site, steps, data, is_empty = dense == 0,
           index = Index(site.scope, site.access.operand(0))] {
            std::int64_t rest = index();
            std::byte* element = data;
            for (const Step& step : steps) {
              if (step.declared > 0 && rest > 0) {
                const std::int64_t count = std::min(rest / step.declared, step.extent - 1);
                element += count * step.dense;
                rest -= count * step.declared;
              }
            }
            if (rest != 0 || is_empty) {
              site.fail({index()});
            }
            return element;
          },
          type};
}

}  // namespace

Index::Index(const Scope& scope, const Expr& index) {
  const Linear linear = linear_of(index);
  constant_ = linear.constant;
  auto& known = scope.machine->integers;
  for (const auto& [atom, coefficient] : linear.terms) {
    if (atom.is(Op::variable) && known.contains(atom->name)) {
      integers_.emplace_back(&known[atom->name], coefficient);
    } else {
      others_.emplace_back(
          is_wide_operator(atom) ? wide_operator(scope, atom) : compile_untyped(scope, atom),
          coefficient);
    }
  }
}

Code compile_constraint(const Scope& scope, const Expr& constraint) {
  return is_comparison(constraint->op) ? wide_operator(scope, constraint)
                                       : compile_untyped(scope, constraint);
}

std::pair<std::size_t, std::size_t> member_leaves(DType type, Symbol name) {
  std::size_t first = 0;
  if (type.is_record()) {
    for (const Record::Field& field : type.record->fields) {
      const std::size_t last = first + leaves_of(field.type).size();
      if (field.name == name) {
        return {first, last};
      }
      first = last;
    }
    internal_error("the interpreter met an unknown field");
  }
  const std::string& text = name.str();
  first = text.size() == 1 ? std::string_view("xyzw").find(text)
                           : std::stoul(text.substr(1), nullptr, text.size() == 2 ? 16 : 10);
  return {first, first + 1};
}

Place compile_place(const Scope& scope, const Expr& access) {
  Machine& machine = *scope.machine;
  if (access.is(Op::member)) {
    Place whole = compile_place(scope, access.operand(0));
    const Leaf first = leaves_of(whole.type).at(member_leaves(whole.type, access->name).first);
    const DType type = type_of(machine.kernel, access);
    return {[address = std::move(whole.address),
             offset = first.offset - leaves_of(type).front().offset] { return address() + offset; },
            type};
  }
  std::byte* data = machine.memory.at(access->name).data();
  const DType type = machine.kernel.variable(access->name).dtype;
  Place place =
      access->operands.empty() && machine.shapes[access->name].empty()
          ? Place{[data] { return data; }, type}
          : (access.is(Op::flat) ? flat_place : subscript_place)({scope, access}, data, type);
  const Symbols loops = loops_with_own_copy(machine, machine.kernel.variable(access->name));
  if (!loops.empty()) {
    place.address = [&machine, loops, data, type, name = access->name, first = place.address] {
      const auto copy = machine.copies[name]
                            .try_emplace(machine.values_of(loops), type, machine.shapes[name])
                            .first;
      return copy->second.data() + (first() - data);
    };
  }
  return place;
}

}  // namespace treadle::verify
