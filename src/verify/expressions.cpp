#include <algorithm>
#include <array>
#include <utility>

#include "support/format.hpp"
#include "treadle/analysis/functions.hpp"
#include "treadle/support/error.hpp"
#include "verify/machine.hpp"

namespace treadle::verify {
namespace {

/// Collects `make(lane)` for each leaf of `type`.
Codes each_leaf(DType type, const std::function<Code(std::size_t)>& make) {
  Codes codes;
  for (std::size_t lane = 0, count = leaves_of(type).size(); lane < count; ++lane) {
    codes.push_back(make(lane));
  }
  return codes;
}

/// The compiled operands of a node that works lane by lane.
class Operands {
 public:
  Operands(const Scope& scope, const Expr& expr) : lanes_(leaves_of(expr->type).size()) {
    for (const Expr& operand : expr->operands) {
      codes_.push_back(compile(scope, operand));
    }
  }

  /// Each may be taken once. A scalar serves every lane.
  Code take(std::size_t operand, std::size_t lane) {
    Codes& codes = codes_[operand];
    return codes.size() < lanes_ ? codes.front() : std::move(codes[lane]);
  }

 private:
  std::size_t lanes_;
  std::vector<Codes> codes_;
};

Codes literal(const Expr& expr) {
  const DType type = expr->type.element();
  const Cell value = expr.is(Op::integer) ? convert(integer_cell(expr->integer), int64, type)
                                          : convert(float_cell(expr->number),
                                                    expr.is(Op::real) ? float64 : complex128, type);
  return each_leaf(expr->type, [&](std::size_t) { return [value] { return value; }; });
}

Codes load(const Scope& scope, const Expr& access) {
  if (access.is(Op::variable) && scope.machine->kernel.find_loop(access->name) != nullptr) {
    const Code loop = [value = &scope.machine->integers[access->name]] {
      return integer_cell(*value);
    };
    return converted({loop}, int64, access->type);
  }
  const Place place = compile_place(scope, access);
  const std::vector<Leaf> leaves = leaves_of(place.type);
  Codes codes = each_leaf(place.type, [&](std::size_t lane) {
    return [address = place.address, offset = leaves[lane].offset,
            read = codec_of(leaves[lane].type).load] { return read(address() + offset); };
  });
  return converted(std::move(codes), place.type, access->type);
}

Codes member_of(const Scope& scope, const Expr& expr) {
  const Codes whole = compile(scope, expr.operand(0));
  const auto [first, last] = member_leaves(expr.operand(0)->type, expr->name);
  return {whole.begin() + static_cast<std::ptrdiff_t>(first),
          whole.begin() + static_cast<std::ptrdiff_t>(last)};
}

Codes all_operand_leaves(const Scope& scope, const Expr& expr) {
  Codes codes;
  for (const Expr& operand : expr->operands) {
    std::ranges::move(compile(scope, operand), std::back_inserter(codes));
  }
  return codes;
}

Codes random_bits(const Scope& scope, const Expr& expr) {
  const auto words = std::make_shared<const Codes>(all_operand_leaves(scope, expr));
  return each_leaf(expr->type, [&](std::size_t lane) {
    return [words, lane, generate = random_generator(expr->name)] {
      std::array<std::uint64_t, 8> values{};
      std::ranges::transform(*words, values.begin(),
                             [](const Code& word) { return word().integer; });
      return integer_cell(static_cast<std::int64_t>(generate(values.data(), lane)));
    };
  });
}

Codes function_call(const Scope& scope, const Expr& expr) {
  const BuiltinFunction* row = find_builtin(expr->name);
  if (row == nullptr) {
    throw Error({.code = ErrorCode::unsupported,
                 .message = fmt::format("the interpreter cannot run '{}', which is given as source",
                                        expr->name),
                 .place = place_of(*scope.statement),
                 .help = "call the kernel on a device, or write the function as a rule"});
  }
  if (row->typing == Typing::vector) {
    return all_operand_leaves(scope, expr);
  }
  if (row->typing == Typing::random) {
    return random_bits(scope, expr);
  }
  const DType type = expr.operand(0)->type.element();
  Operands operands(scope, expr);
  return each_leaf(expr->type, [&](std::size_t lane) {
    Codes inputs;
    for (std::size_t operand = 0; operand < expr->operands.size(); ++operand) {
      inputs.push_back(operands.take(operand, lane));
    }
    return [inputs = std::move(inputs), type, function = builtin_function(expr->name, type),
            narrow = codec_of(expr->type).narrow] {
      std::array<Cell, 3> values{};
      std::ranges::transform(inputs, values.begin(), [](const Code& input) { return input(); });
      return narrow(function(values.data(), type));
    };
  });
}

Code operation(const Expr& expr, Operands& operands, std::size_t lane) {
  Code a = operands.take(0, lane);
  const DType type = expr.operand(0)->type.element();
  if (expr->operands.size() == 1) {
    return [a = std::move(a), apply = unary_operator(expr->op, type),
            narrow = codec_of(expr->type).narrow] { return narrow(apply(a())); };
  }
  Code b = operands.take(1, lane);
  if (expr.is(Op::select)) {
    return [a = std::move(a), b = std::move(b), c = operands.take(2, lane)] {
      return a().integer != 0 ? b() : c();
    };
  }
  if (expr.is(Op::logical_and) || expr.is(Op::logical_or)) {
    return [a = std::move(a), b = std::move(b), decisive = expr.is(Op::logical_or)] {
      const Cell left = a();
      return (left.integer != 0) == decisive ? left : b();
    };
  }
  return [a = std::move(a), b = std::move(b), apply = binary_operator(expr->op, type),
          narrow = codec_of(expr->type).narrow] { return narrow(apply(a(), b())); };
}

}  // namespace

Codes converted(Codes values, DType from, DType to) {
  if (from.element() != to.element()) {
    for (Code& value : values) {
      value = [inner = std::move(value), from = from.element(), to = to.element()] {
        return convert(inner(), from, to);
      };
    }
  }
  if (to.lanes > from.lanes) {
    values.resize(to.lanes, Code(values.front()));
  }
  return values;
}

Codes compile(const Scope& scope, const Expr& typed) {
  if (is_literal(typed)) {
    return literal(typed);
  }
  if (is_access(typed)) {
    return load(scope, typed);
  }
  switch (typed->op) {
    case Op::member:
      return member_of(scope, typed);
    case Op::call:
      return function_call(scope, typed);
    case Op::cast:
      return converted(compile(scope, typed.operand(0)), typed.operand(0)->type, typed->type);
    case Op::reduce:
      return std::move(compile_reduction(scope, typed).results.front());
    default:
      Operands operands(scope, typed);
      return each_leaf(typed->type,
                       [&](std::size_t lane) { return operation(typed, operands, lane); });
  }
}

}  // namespace treadle::verify
