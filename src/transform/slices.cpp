#include "transform/slices.hpp"

#include <algorithm>

#include "support/format.hpp"
#include "treadle/analysis/iteration.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/support/error.hpp"
#include "treadle/transform/rules.hpp"

namespace treadle {
namespace {

bool is_unit(const Expr& extent) { return !extent.null() && constant_index(extent) == 1; }

const Expr& known(const Expr& extent, Symbol array) {
  if (extent.null()) {
    throw Error(ErrorCode::shape,
                fmt::format("a callee sees '{}' with other axes, and an extent is unknown", array),
                "declare the shapes");
  }
  return extent;
}

}  // namespace

Slice::Slice(const Kernel& caller, const Statement& call, const Expr& expr)
    : access_(expand_rules(caller, expr.is(Op::slice) ? expr.operand(0) : expr)) {
  const Variable* array = is_access(access_) ? caller.find_variable(access_->name) : nullptr;
  if (array == nullptr) {
    refuse(caller, call, fmt::format("the callee needs an array, and is given {}", expr),
           "pass a slice such as x[:] or [i]: x[i]");
  }
  if (expr.is(Op::slice)) {
    inames_ = expr->inames;
    for (const Symbol iname : inames_) {
      const LoopExtent extent = extent_of(caller, iname);
      firsts_.push_back(extent.first);
      shape_.push_back(simplify_index(extent.last - extent.first + 1));
    }
  } else if (expr.is(Op::variable) && !array->axes.empty()) {
    for (const Axis& axis : array->axes) {
      inames_.emplace_back(fmt::format("#{}", inames_.size()));
      firsts_.emplace_back(0);
      shape_.push_back(axis.extent);
    }
    access_ = subscript(array->name, variables_named(inames_));
  }
}

Expr Slice::at(const Exprs& indices) const {
  Substitution values;
  for (std::size_t k = 0; k < inames_.size(); ++k) {
    values.emplace(inames_[k], firsts_[k] + indices[k]);
  }
  return simplify_subscripts(substitute(access_, values));
}

Expr Slice::at(const Exprs& indices, const Exprs& shape) const {
  const bool is_reshaped =
      constant_size(shape) && constant_size(shape) == constant_size(shape_) && shape != shape_;
  if (indices.size() == shape_.size() && !is_reshaped) {
    return at(indices);
  }
  // Axes of length one take no part, so that the others can often be paired off.
  Exprs long_indices;
  Expr position = 0;
  for (std::size_t k = 0; k < indices.size(); ++k) {
    if (!is_unit(shape[k])) {
      position =
          long_indices.empty() ? indices[k] : position * known(shape[k], array()) + indices[k];
      long_indices.push_back(indices[k]);
    }
  }
  auto left = std::ranges::count_if(shape_, [](const Expr& extent) { return !is_unit(extent); });
  const bool are_paired = left == std::ssize(long_indices) && !is_reshaped;
  Exprs own(shape_.size(), 0);
  for (std::size_t k = shape_.size(); k-- > 0;) {
    if (is_unit(shape_[k])) {
      continue;
    }
    if (--left == 0 || are_paired) {
      own[k] = are_paired ? long_indices[left] : position;
    } else {
      own[k] = position % known(shape_[k], array());
      position = floor_divide(position, shape_[k]);
    }
  }
  return at(own);
}

std::optional<std::int64_t> constant_size(const Exprs& shape) {
  Expr size = 1;
  for (const Expr& extent : shape) {
    if (extent.null()) {
      return std::nullopt;
    }
    size = size * extent;
  }
  return constant_index(size);
}

}  // namespace treadle
