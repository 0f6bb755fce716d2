#include "treadle/analysis/call.hpp"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "analysis/call_types.hpp"
#include "support/format.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/support/error.hpp"

namespace treadle {
namespace {

std::string tuple_text(const Shape& shape) {
  return fmt::format("({}{})", fmt::join(shape, ", "), shape.size() == 1 ? "," : "");
}

Shape row_major_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (std::size_t axis = shape.size(); axis > 1; --axis) {
    strides[axis - 2] = strides[axis - 1] * std::max<std::int64_t>(shape[axis - 1], 1);
  }
  return strides;
}

/// The least value of at least 0 at which a function that does not fall reaches `target`.
std::optional<std::int64_t> search(const std::function<std::int64_t(std::int64_t)>& function,
                                   std::int64_t target) {
  std::int64_t low = 0;
  std::int64_t high = 1;
  for (; function(high) < target; high *= 2) {
    if (high > std::int64_t{1} << 40) {
      return std::nullopt;
    }
  }
  while (low < high) {
    const std::int64_t middle = low + (high - low) / 2;
    if (function(middle) < target) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

class Matcher {
 public:
  Matcher(const Kernel& kernel, const std::vector<GivenArgument>& given)
      : kernel_(kernel),
        declared_(kernel.arguments()),
        uses_(argument_uses(kernel)),
        given_(given) {}

  Call run() {
    place_given();
    for (std::size_t k = 0; k < declared_.size(); ++k) {
      take(k);
    }
    solve_sizes();
    for (std::size_t k = 0; k < declared_.size(); ++k) {
      if (!call_.arguments[k].is_array) {
        finish_size(k);
      }
    }
    for (std::size_t k = 0; k < declared_.size(); ++k) {
      if (call_.arguments[k].is_array) {
        finish_array(*declared_[k], call_.arguments[k], uses_[k]);
      }
    }
    check_assumptions();
    give_types();
    return std::move(call_);
  }

 private:
  /// `expr == value`, from the shape or the strides of `array`.
  struct Equation {
    Expr expr;
    std::int64_t value = 0;
    Symbol array;
  };

  [[noreturn]] void refuse(ErrorCode code, const std::string& message, std::string help = {},
                           std::string witness = {}) const {
    throw Error({.code = code,
                 .message = fmt::format("kernel '{}': {}", kernel_.name(), message),
                 .witness = std::move(witness),
                 .help = std::move(help)});
  }

  void place_given() {
    std::unordered_map<Symbol, std::size_t> places;
    for (std::size_t k = 0; k < declared_.size(); ++k) {
      places[declared_[k]->name] = k;
      call_.arguments.push_back({.name = declared_[k]->name,
                                 .is_array = declared_[k]->kind != VariableKind::value,
                                 .is_input = uses_[k].is_input,
                                 .is_output = uses_[k].is_output,
                                 .is_written = uses_[k].is_written});
    }
    types_.resize(declared_.size());
    for (std::size_t k = 0; k < given_.size(); ++k) {
      const Symbol name = given_[k].name;
      const auto place = places.find(name);
      if (place == places.end()) {
        std::vector<std::string> valid;
        for (const Variable* argument : declared_) {
          valid.push_back(argument->name.str());
        }
        refuse(ErrorCode::unknown_argument, fmt::format("there is no argument '{}'", name),
               suggest(name.str(), valid));
      }
      if (std::exchange(call_.arguments[place->second].given, static_cast<int>(k)) >= 0) {
        refuse(ErrorCode::argument_value, fmt::format("argument '{}' is given twice", name));
      }
    }
  }

  void take(std::size_t k) {
    const Variable& variable = *declared_[k];
    CallArgument& argument = call_.arguments[k];
    if (argument.given < 0) {
      if (argument.is_input && !uses_[k].is_size) {
        refuse(ErrorCode::missing_argument, fmt::format("argument '{}' is missing", argument.name),
               argument.is_written ? "the kernel reads it before it writes it, so pass its values"
                                   : fmt::format("pass {}=...", argument.name));
      }
      return;
    }
    const auto& value = given_[static_cast<std::size_t>(argument.given)].value;
    if (argument.is_array != std::holds_alternative<ArrayLayout>(value)) {
      refuse(ErrorCode::argument_type,
             fmt::format("argument '{}' must be {}", argument.name,
                         argument.is_array ? "an array, not a number" : "a number, not an array"));
    }
    if (argument.is_array) {
      take_array(variable, argument, std::get<ArrayLayout>(value));
      types_[k].dtype = argument.layout.dtype;
      return;
    }
    argument.value = std::get<Number>(value);
    const DType type = variable.dtype.known() ? variable.dtype : argument.value.dtype();
    if (uses_[k].is_size && type.is_integer() && !type.is_vector()) {
      call_.sizes[argument.name] = converted(argument, int64).to_integer();
    }
    if (!variable.dtype.known()) {
      const bool is_weak = argument.value.is_weak() && !type.is_bool();
      const bool is_small =
          is_weak && type == int64 && std::in_range<std::int32_t>(argument.value.to_integer());
      types_[k] = {is_small ? int32 : type, is_weak};
    }
  }

  void take_array(const Variable& variable, CallArgument& argument, ArrayLayout layout) {
    if (variable.dtype.known() && variable.dtype != layout.dtype) {
      refuse(ErrorCode::argument_type,
             fmt::format("argument '{}' has type {}, but must have {}", argument.name, layout.dtype,
                         variable.dtype),
             "convert it, or declare the argument without a type");
    }
    if (layout.strides.empty()) {
      layout.strides = row_major_strides(layout.shape);
    }
    const std::vector<Axis>& axes = variable.axes;
    if (axes.size() == 1 && axes[0].extent.null() && layout.shape.size() != 1 &&
        layout.strides == row_major_strides(layout.shape)) {
      // An array declared with no shape is only memory.
      layout.shape = {layout.shape.empty() ? 1 : layout.shape[0] * layout.strides[0]};
      layout.strides = {1};
    }
    if (axes.size() != layout.shape.size()) {
      refuse_shape(variable, layout.shape);
    }
    for (std::size_t axis = 0; axis < axes.size(); ++axis) {
      if (!axes[axis].extent.null()) {
        equations_.push_back({axes[axis].extent, layout.shape[axis], argument.name});
      }
      if (!axes[axis].stride.null()) {
        stride_equations_.push_back({axes[axis].stride, layout.strides[axis], argument.name});
      }
    }
    argument.layout = std::move(layout);
  }

  [[noreturn]] void refuse_shape(const Variable& variable, const Shape& shape) const {
    std::vector<std::string> extents;
    Exprs named;
    for (const Axis& axis : variable.axes) {
      extents.push_back(axis.extent.null() ? "any" : to_string(axis.extent));
      if (!axis.extent.null()) {
        named.push_back(axis.extent);
      }
    }
    refuse(ErrorCode::argument_value,
           fmt::format("argument '{}' has shape {}, but must have ({}{})", variable.name,
                       tuple_text(shape), fmt::join(extents, ", "), extents.size() == 1 ? "," : ""),
           "pass an array of that shape, or declare another for the argument",
           values_in(all_of(named)));
  }

  [[nodiscard]] std::string values_in(const Expr& expr) const {
    std::vector<std::string> values;
    for (const Symbol name : free_names(expr)) {
      if (const auto size = call_.sizes.find(name); size != call_.sizes.end()) {
        const auto source = sources_.find(name);
        values.push_back(fmt::format(
            "{} = {}{}", name, size->second,
            source == sources_.end() ? "" : fmt::format(" (from '{}')", source->second)));
      }
    }
    return values.empty() ? "" : fmt::format("with {}", fmt::join(values, ", "));
  }

  [[nodiscard]] Number converted(const CallArgument& argument, DType type) const {
    try {
      return argument.value.as(type);
    } catch (const Error& error) {
      refuse(error.code(),
             fmt::format("argument '{}': {}", argument.name, error.diagnostic().message));
    }
  }

  /// Solves for the one unknown of an equation. Returns whether there was one to solve for.
  bool solve(const Equation& equation) {
    Symbols unknown = free_names(equation.expr);
    std::erase_if(unknown, [&](Symbol name) { return call_.sizes.contains(name); });
    if (unknown.size() != 1) {
      return false;
    }
    const auto at = [&](std::int64_t guess) {
      return evaluate(equation.expr, [&](Symbol name) {
        return name == unknown[0] ? guess : call_.sizes.at(name);
      });
    };
    std::optional<std::int64_t> solution;
    const std::int64_t slope = linear_of(equation.expr).coefficient(unknown[0]);
    if (slope != 0 && at((equation.value - at(0)) / slope) == equation.value) {
      solution = (equation.value - at(0)) / slope;
    } else {
      solution = search(at, equation.value);
      if (solution && at(*solution + 1) == equation.value && at(*solution) == equation.value) {
        return false;  // Several sizes give this shape.
      }
    }
    if (solution) {
      call_.sizes[unknown[0]] = *solution;
      sources_[unknown[0]] = equation.array;
    }
    return solution.has_value();
  }

  void solve_sizes() {
    // An empty array fits many sizes, so the others are asked first.
    std::ranges::stable_partition(equations_, [](const Equation& e) { return e.value > 0; });
    equations_.insert(equations_.end(), stride_equations_.begin(), stride_equations_.end());
    for (bool progress = true; progress;) {
      progress = false;
      for (const Equation& equation : equations_) {
        progress = solve(equation) || progress;
      }
    }
    // What only places an array in memory is free to choose.
    for (std::size_t k = 0; k < declared_.size(); ++k) {
      const Variable& variable = *declared_[k];
      if (variable.offset.is(Op::variable)) {
        call_.sizes.try_emplace(variable.offset->name, 0);
      }
      std::int64_t dense = 1;
      for (auto axis = variable.axes.rbegin();
           call_.arguments[k].given < 0 && axis != variable.axes.rend() && is_known(axis->extent);
           ++axis) {
        if (axis->stride.is(Op::variable) && kernel_.domains_using(axis->stride->name).empty()) {
          dense = call_.sizes.try_emplace(axis->stride->name, dense).first->second;
        }
        dense *= std::max<std::int64_t>(call_.evaluate(axis->extent), 1);
      }
    }
  }

  [[nodiscard]] bool is_known(const Expr& expr) const {
    return !expr.null() && std::ranges::all_of(free_names(expr), [&](Symbol name) {
      return call_.sizes.contains(name);
    });
  }

  void finish_size(std::size_t k) {
    CallArgument& argument = call_.arguments[k];
    const auto size = call_.sizes.find(argument.name);
    if (size == call_.sizes.end()) {
      if (argument.given < 0 && argument.is_input) {
        refuse(
            ErrorCode::missing_argument,
            fmt::format("argument '{}' is missing, and the shapes do not decide it", argument.name),
            fmt::format("pass {}=...", argument.name));
      }
      if (argument.given < 0) {
        argument.value = 0;
      }
      return;
    }
    const DType declared = declared_[k]->dtype;
    if (argument.given < 0) {
      argument.value = size->second;
      types_[k].dtype = declared.known() ? DType{} : int32;
    }
    if (!std::in_range<std::int32_t>(size->second)) {
      types_[k].widens_loops = !kernel_.domains_using(argument.name).empty();
      if ((declared.known() ? declared : types_[k].dtype) == int32) {
        types_[k].dtype = int64;
      }
    }
  }

  void finish_array(const Variable& variable, CallArgument& argument, const ArgumentUse& use) {
    if (argument.given < 0 && !use.is_used && !use.is_output) {
      return;
    }
    Shape& shape = argument.layout.shape;
    Variable sized{.axes = variable.axes};
    for (std::size_t axis = 0; axis < variable.axes.size(); ++axis) {
      const Expr& extent = variable.axes[axis].extent;
      if (argument.given < 0 && extent.null()) {
        refuse(ErrorCode::missing_argument,
               fmt::format("argument '{}' is missing, and its shape is not known", argument.name),
               "pass an array for it, or declare its shape");
      }
      if (argument.given < 0) {
        shape.push_back(std::max<std::int64_t>(call_.evaluate(extent), 0));
      } else if (extent.null()) {
        sized.axes[axis].extent = shape[axis];
      } else if (std::max<std::int64_t>(call_.evaluate(extent), 0) != shape[axis]) {
        refuse_shape(variable, shape);
      }
    }
    for (const Expr& stride : strides_of(sized)) {
      argument.declared_strides.push_back(call_.evaluate(stride));
    }
    if (argument.given < 0) {
      argument.layout.strides = argument.declared_strides;
    }
  }

  void check_assumptions() const {
    for (const Expr& assumption : kernel_.settings().assumptions) {
      if (is_known(assumption) && call_.evaluate(assumption) == 0) {
        refuse(ErrorCode::argument_value,
               fmt::format("the call breaks the assumption {}", assumption),
               "call it with other sizes, or drop the assumption", values_in(assumption));
      }
    }
  }

  /// A weak integer would wrap around in a type that cannot hold it, so it keeps its own type if
  /// the kernel has such a one.
  void strengthen_large_integers() {
    for (std::size_t k = 0; k < declared_.size(); ++k) {
      const CallArgument& argument = call_.arguments[k];
      if (types_[k].is_weak && argument.value.dtype().is_integer()) {
        const auto fits = [&](DType type) {
          return !type.is_integer() || argument.value.fits(type.element());
        };
        types_[k].is_weak =
            std::ranges::all_of(
                types_,
                [&](const GivenType& other) { return other.is_weak || fits(other.dtype); }) &&
            std::ranges::all_of(kernel_.variables(),
                                [&](const Variable* other) { return fits(other->dtype); });
      }
    }
  }

  void give_types() {
    strengthen_large_integers();
    call_.kernel = typed_for_call(kernel_, types_);
    for (CallArgument& argument : call_.arguments) {
      const DType type = call_.kernel.variable(argument.name).dtype;
      if (argument.is_array) {
        argument.layout.dtype = type;
      } else {
        argument.value = converted(argument, type);
      }
    }
  }

  const Kernel& kernel_;
  const std::vector<const Variable*>& declared_;
  const std::vector<ArgumentUse>& uses_;
  const std::vector<GivenArgument>& given_;
  Call call_;
  std::vector<GivenType> types_;
  std::vector<Equation> equations_;
  std::vector<Equation> stride_equations_;
  std::unordered_map<Symbol, Symbol> sources_;  ///< The array that each size was solved from.
};

}  // namespace

std::int64_t Call::evaluate(const Expr& expr) const {
  return treadle::evaluate(expr, [&](Symbol name) {
    const auto size = sizes.find(name);
    if (size == sizes.end()) {
      throw Error(
          ErrorCode::argument_type,
          fmt::format("'{}' decides a size or a subscript, so it must be an integer", name));
    }
    return size->second;
  });
}

Call match_call(const Kernel& kernel, const std::vector<GivenArgument>& given) {
  return Matcher(kernel, given).run();
}

}  // namespace treadle
