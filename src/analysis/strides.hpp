#pragma once

#include <functional>
#include <utility>

#include "analysis/survey.hpp"
#include "treadle/ir/linear.hpp"

/// Subscripts that spell out a layout, such as `i*ld + j`.
namespace treadle {

/// `index` as `size*quotient + rest`, where the quotient gathers the products with `size`.
[[nodiscard]] std::pair<Linear, Linear> divide_index(const Expr& index, const Expr& size);

/// Calls `action` on each size that multiplies something in `index`, until it returns true.
bool any_stride(const Survey& survey, const Expr& index,
                const std::function<bool(const Expr&)>& action);

/// Conditions on the sizes, such as `m <= ld` for `a[i*ld + j]` with `j < m`, under which the rows
/// of a written argument do not overlap. Those that always hold are left out.
[[nodiscard]] const Exprs& stride_conditions(const Kernel& kernel);

}  // namespace treadle
