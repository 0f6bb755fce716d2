#include <algorithm>
#include <cmath>
#include <map>
#include <memory>
#include <string_view>
#include <tuple>

#include "treadle/support/error.hpp"
#include "verify/machine.hpp"

namespace treadle::verify {
namespace {

/// The operands' leaves side by side, and as many totals.
struct State {
  Codes inputs;
  std::vector<Cell> totals;
  bool is_empty = true;

  /// Puts the totals aside, and takes up those kept for `key`.
  void turn_to(const Shape& key) {
    aside_[key_] = {totals, is_empty};
    key_ = key;
    if (const auto found = aside_.find(key); found != aside_.end()) {
      std::tie(totals, is_empty) = found->second;
    }
  }

 private:
  Shape key_;
  std::map<Shape, std::pair<std::vector<Cell>, bool>> aside_;
};

void keep_apart(Accumulator& accumulator, const std::function<void()>& turn) {
  const auto wrap = [&](auto& step) {
    step = [turn, step] {
      turn();
      return step();
    };
  };
  wrap(accumulator.reset);
  wrap(accumulator.update);
  for (Codes& result : accumulator.results) {
    std::ranges::for_each(result, wrap);
  }
}

Op operator_of(std::string_view name) {
  static const std::map<std::string_view, Op> operators{
      {"sum", Op::add},        {"product", Op::multiply}, {"min", Op::minimum},
      {"max", Op::maximum},    {"any", Op::bit_or},       {"all", Op::bit_and},
      {"argmin", Op::minimum}, {"argmax", Op::maximum}};
  if (name.starts_with("segmented(")) {
    name = name.substr(name.find('(') + 1);
    name.remove_suffix(1);
  }
  const auto found = operators.find(name);
  if (found == operators.end()) {
    internal_error("the interpreter met an unknown reduction");
  }
  return found->second;
}

Cell identity_of(Op op, DType type) {
  if (op != Op::minimum && op != Op::maximum) {
    return convert(integer_cell(op == Op::multiply || op == Op::bit_and ? 1 : 0), int64, type);
  }
  if (type.is_float() || type.is_complex()) {
    return float_cell(op == Op::minimum ? HUGE_VAL : -HUGE_VAL);
  }
  const std::uint64_t largest = type.is_signed() ? (1ULL << (8 * type.bytes() - 1)) - 1 : ~0ULL;
  return codec_of(type).narrow(
      integer_cell(static_cast<std::int64_t>(op == Op::minimum ? largest : ~largest)));
}

/// Totals stay wide until they are read: the order of a reduction is free, so the most accurate
/// result is the fairest reference.
Action plain_update(const std::shared_ptr<State>& state, Binary combine) {
  return [state, combine] {
    for (std::size_t lane = 0; lane < state->totals.size(); ++lane) {
      state->totals[lane] = combine(state->totals[lane], state->inputs[lane]());
    }
  };
}

/// The last operand is a flag that starts a new segment.
Action segmented_update(const std::shared_ptr<State>& state, Binary combine) {
  return [state, combine] {
    const std::int64_t flag = state->inputs.back()().integer;
    state->totals.back().integer |= flag;
    for (std::size_t lane = 0; lane + 1 < state->totals.size(); ++lane) {
      const Cell value = state->inputs[lane]();
      state->totals[lane] = flag != 0 ? value : combine(state->totals[lane], value);
    }
  };
}

/// A NaN beats any number, and the smallest index wins a tie.
Action extreme_update(const std::shared_ptr<State>& state, Op op, const std::vector<DType>& types) {
  return [state, beats = binary_operator(op == Op::minimum ? Op::less : Op::greater, types[0]),
          differs = binary_operator(Op::not_equal, types[0]),
          precedes = binary_operator(Op::less, types[1])] {
    const Cell value = state->inputs[0]();
    const Cell index = state->inputs[1]();
    const Cell best = state->totals[0];
    const auto wins = [&](Cell a, Cell b) {
      return beats(a, b).integer != 0 || differs(a, a).integer > differs(b, b).integer;
    };
    if (state->is_empty || wins(value, best) ||
        (!wins(best, value) && precedes(index, state->totals[1]).integer != 0)) {
      state->totals = {value, index};
    }
    state->is_empty = false;
  };
}

/// The operands as results. The only operand may be a reduction with several.
Accumulator operands_of(const Scope& scope, const Expr& reduction) {
  if (reduction->operands.size() == 1 && reduction.operand(0).is(Op::reduce) &&
      reduction.operand(0)->name == reduction->name) {
    return compile_reduction(scope, reduction.operand(0));
  }
  Accumulator operands;
  for (const Expr& operand : reduction->operands) {
    operands.types.push_back(operand->type);
    operands.results.push_back(compile(scope, operand));
  }
  return operands;
}

}  // namespace

Scope inside(Scope scope, const Expr& reduction) {
  Symbols inames = reduction->inames;
  std::ranges::sort(inames, {},
                    [&](Symbol iname) { return scope.machine->kernel.declaration_order(iname); });
  for (const Symbol iname : inames) {
    std::erase(scope.nest, iname);
    scope.nest.push_back(iname);
  }
  return scope;
}

Accumulator make_accumulator(const Scope& scope, const Expr& reduction, const Symbols& apart) {
  const std::string& name = reduction->name.str();
  const Op op = operator_of(name);
  Accumulator accumulator = operands_of(inside(scope, reduction), reduction);
  const auto state = std::make_shared<State>();
  std::vector<Cell> identities;
  for (std::size_t result = 0; result < accumulator.types.size(); ++result) {
    const DType type = accumulator.types[result].element();
    const Cell unset = convert(integer_cell(name.starts_with("arg") ? -1 : 0), int64, type);
    for (Code& code : accumulator.results[result]) {
      state->inputs.push_back(std::move(code));
      code = [state, at = identities.size(), narrow = codec_of(type).narrow] {
        return narrow(state->totals[at]);
      };
      identities.push_back(result == 0 ? identity_of(op, type) : unset);
    }
  }
  state->totals = identities;
  accumulator.reset = [state, identities] {
    state->totals = identities;
    state->is_empty = true;
  };
  const Binary combine = binary_operator(op, accumulator.types.front().element());
  accumulator.update = name.starts_with("arg") ? extreme_update(state, op, accumulator.types)
                       : name.starts_with("segmented") ? segmented_update(state, combine)
                                                       : plain_update(state, combine);
  if (!apart.empty()) {
    keep_apart(accumulator, [state, apart, machine = scope.machine] {
      state->turn_to(machine->values_of(apart));
    });
  }
  return accumulator;
}

Accumulator compile_reduction(const Scope& scope, const Expr& reduction) {
  if (scope.outside != nullptr && scope.outside->contains(reduction)) {
    return scope.outside->at(reduction);
  }
  Accumulator accumulator = make_accumulator(scope, reduction);
  Action loops = accumulator.update;
  Scope inner = inside(scope, reduction);
  for (std::size_t count = reduction->inames.size(); count > 0; --count) {
    loops = compile_loop(inner, std::move(loops));
    inner.nest.pop_back();
  }
  for (Codes& result : accumulator.results) {
    for (Code& code : result) {
      code = [reset = accumulator.reset, loops, read = std::move(code)] {
        reset();
        loops();
        return read();
      };
    }
  }
  return accumulator;
}

}  // namespace treadle::verify
