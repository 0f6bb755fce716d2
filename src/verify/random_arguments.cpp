#include <algorithm>
#include <cmath>
#include <random>
#include <unordered_map>
#include <unordered_set>

#include "support/format.hpp"
#include "treadle/analysis/types.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/support/error.hpp"
#include "treadle/verify/auto_test.hpp"
#include "verify/arguments.hpp"
#include "verify/cell.hpp"

namespace treadle {
namespace {

using verify::Cell;

/// The integers of an input lie in [0, `end`).
struct IntegerRange {
  std::int64_t end = 10;
  bool ascends = false;  ///< It bounds a loop, as row pointers do.
};

HostArray draw(DType type, Shape shape, std::uint64_t seed, const IntegerRange& range) {
  HostArray array(type, std::move(shape));
  std::mt19937_64 bits(seed);
  const auto fraction = [&] { return static_cast<double>(bits() >> 11U) * 0x1p-53; };
  const std::int64_t count = array.size();
  const std::int64_t bytes = type.bytes();
  for (const auto& [scalar, offset] : verify::leaves_of(type)) {
    const verify::Codec codec = verify::codec_of(scalar);
    const int value_bits = 8 * static_cast<int>(scalar.bytes()) - 1;
    const double end = scalar.is_bool() ? 2
                                        : std::min<double>(static_cast<double>(range.end),
                                                           std::ldexp(1, value_bits));
    for (std::int64_t k = 0; k < count; ++k) {
      const double u = range.ascends
                           ? (static_cast<double>(k) + fraction()) / static_cast<double>(count)
                           : fraction();
      const Cell cell = scalar.is_complex() ? verify::float_cell({u, fraction()})
                        : scalar.is_float()
                            ? verify::float_cell(u)
                            : verify::integer_cell(static_cast<std::int64_t>(u * end));
      codec.store(array.data() + k * bytes + offset, cell);
    }
  }
  return array;
}

/// Follows each subscript back, through temporaries and loop bounds, to the inputs it comes from.
class RangeFinder {
 public:
  RangeFinder(const Kernel& kernel, const HostArguments& sizes) : kernel_(kernel) {
    const auto follow_subscripts = [&](const Expr& node) {
      const Variable* array = node.is(Op::subscript) ? kernel.find_variable(node->name) : nullptr;
      for (std::size_t k = 0;
           array != nullptr && k < std::min(array->axes.size(), node->operands.size()); ++k) {
        const auto given = sizes.find(node->name);
        const auto extent = given != sizes.end() && k < given->second.shape().size()
                                ? given->second.shape()[k]
                                : verify::try_evaluate(array->axes[k].extent, sizes);
        if (extent) {
          seen_.clear();
          follow(node.operand(k), {*extent});
        }
      }
    };
    for (const Statement* statement : kernel.statements()) {
      for_each_expression(*statement, [&](const Expr& expr) { visit(expr, follow_subscripts); });
    }
  }

  [[nodiscard]] IntegerRange range_of(Symbol name) const {
    return ranges_.contains(name) ? ranges_.at(name) : IntegerRange{};
  }

 private:
  void follow(const Expr& index, IntegerRange range) {
    const Linear linear = linear_of(index);
    const auto parts = static_cast<std::int64_t>(linear.terms.size());
    for (const auto& [atom, factor] : linear.terms) {
      if (is_access(atom) && factor > 0 && seen_.insert(atom->name).second) {
        const std::int64_t room = range.end - 1 - std::max<std::int64_t>(linear.constant, 0);
        follow_name(atom->name,
                    {std::max<std::int64_t>(room, 0) / factor / parts + 1, range.ascends});
      }
    }
  }

  void follow_name(Symbol name, IntegerRange range) {
    if (kernel_.find_loop(name) != nullptr) {
      for (const Expr& constraint : kernel_.domain_of(name).constraints) {
        for (const Symbol bound : mentions(constraint, name) ? free_names(constraint) : Symbols{}) {
          if (kernel_.find_loop(bound) == nullptr) {
            follow(variable(bound), {range.end, true});
          }
        }
      }
      return;
    }
    for (const Statement* writer : kernel_.writers_of(name)) {
      follow(writer->value, range);
    }
    IntegerRange& known = ranges_.emplace(name, range).first->second;
    known = {std::min(known.end, range.end), known.ascends || range.ascends};
  }

  const Kernel& kernel_;
  std::unordered_map<Symbol, IntegerRange> ranges_;
  std::unordered_set<Symbol> seen_;
};

HostArray integer_scalar(std::int64_t value) { return {int64, {}, &value}; }

/// Adds each size that an axis of a given array decides, with the sizes known so far.
void solve_sizes(const Variable& array, HostArguments& arguments) {
  const Shape shape = arguments.at(array.name).shape();
  for (std::size_t k = 0; k < std::min(shape.size(), array.axes.size()); ++k) {
    Linear extent = array.axes[k].extent.null() ? Linear{} : linear_of(array.axes[k].extent);
    std::erase_if(extent.terms, [&](const Linear::Term& term) {
      const std::optional<std::int64_t> known = verify::try_evaluate(term.atom, arguments);
      extent.constant += term.coefficient * known.value_or(0);
      return known.has_value();
    });
    if (extent.terms.size() == 1 && extent.terms[0].atom.is(Op::variable)) {
      arguments.emplace(extent.terms[0].atom->name,
                        integer_scalar((shape[k] - extent.constant) / extent.terms[0].coefficient));
    }
  }
}

[[noreturn]] void cannot_draw(const Kernel& kernel, Symbol name, std::string_view lack,
                              std::string help) {
  throw Error(
      ErrorCode::missing_argument,
      fmt::format("kernel '{}': cannot make up '{}', which has no {}", kernel.name(), name, lack),
      std::move(help));
}

void add_sizes(const Kernel& kernel, HostArguments& arguments) {
  for (const Variable* argument : kernel.arguments()) {
    if (arguments.contains(argument->name)) {
      solve_sizes(*argument, arguments);
    }
  }
  // A call finds these from the arrays, unless a loop names them too.
  Symbols strides;
  for (const Variable* argument : kernel.arguments()) {
    for (const Axis& axis : argument->axes) {
      if (axis.stride.is(Op::variable) && kernel.domains_using(axis.stride->name).empty()) {
        add_unique(strides, axis.stride->name);
      }
    }
  }
  for (std::size_t k = 0; k < kernel.arguments().size(); ++k) {
    const Variable& size = *kernel.arguments()[k];
    if (argument_uses(kernel)[k].is_size && !arguments.contains(size.name) &&
        !contains(strides, size.name)) {
      if (size.approximately == 0) {
        cannot_draw(kernel, size.name, "value", "give this size among the parameters");
      }
      arguments[size.name] = integer_scalar(size.approximately);
    }
  }
}

/// An array that is only updated from itself has a type by default.
Kernel with_all_types_possible(const Kernel& kernel, const HostArguments& given) {
  const bool is_complete = std::ranges::all_of(kernel.arguments(), [&](const Variable* argument) {
    return argument->dtype.known() ||
           (kernel.is_written(argument->name) && !given.contains(argument->name));
  });
  return is_complete ? infer_types(kernel) : infer_known_types(kernel);
}

}  // namespace

HostArray verify::random_array(DType type, Shape shape, std::uint64_t seed) {
  return draw(type, std::move(shape), seed, {});
}

HostArguments random_arguments(const Kernel& kernel, const HostArguments& given,
                               std::uint64_t seed) {
  const Kernel plain = with_all_types_possible(verify::as_first_written(kernel), given);
  HostArguments arguments = given;
  add_sizes(plain, arguments);
  const RangeFinder ranges(plain, arguments);
  std::mt19937_64 seeds(seed);
  for (std::size_t k = 0; k < plain.arguments().size(); ++k) {
    const Variable& input = *plain.arguments()[k];
    const ArgumentUse& use = argument_uses(plain)[k];
    if (!use.is_input || use.is_size || arguments.contains(input.name)) {
      continue;
    }
    if (!input.dtype.known()) {
      cannot_draw(plain, input.name, "type", "declare its type, or give its values");
    }
    const std::optional<Shape> shape = verify::declared_shape(input, arguments);
    if (!shape) {
      cannot_draw(plain, input.name, "known shape", "declare its shape, or give its values");
    }
    arguments[input.name] = draw(input.dtype, *shape, seeds(), ranges.range_of(input.name));
  }
  return arguments;
}

}  // namespace treadle
